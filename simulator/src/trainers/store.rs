//! The store as one term sees it: each write waits until the simulation gives its outcome.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use async_trait::async_trait;
use croupier_master::queue::Millis;
use croupier_master::store::{Contents, Op, Store, StoreError, Write};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub struct Exchange {
    /// The master's own clock.
    pub now: Millis,
    pub believes_it_leads: bool,
    pub write: Option<Write>,
    pub outcome: Option<Result<(), StoreError>>,
}

#[derive(Clone, Default)]
pub struct Port(pub Arc<Mutex<Exchange>>);

#[async_trait]
impl Store for Port {
    async fn write(&mut self, write: Write) -> Result<(), StoreError> {
        self.0.lock().write = Some(write);
        poll_fn(|_| {
            self.0
                .lock()
                .outcome
                .take()
                .map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    fn is_leading(&self) -> bool {
        self.0.lock().believes_it_leads
    }

    async fn load(&mut self) -> Result<Contents, StoreError> {
        unreachable!("only the driver loads")
    }

    fn ended(&self) -> CancellationToken {
        unreachable!("only the driver waits for the term's end")
    }

    async fn resign(self: Box<Self>) {
        unreachable!("only the driver resigns")
    }
}

pub fn apply(contents: &mut Contents, write: Write) {
    for op in write {
        match op {
            Op::Put(key, value) => drop(contents.insert(key, value)),
            Op::DeletePrefix(prefix) => contents.retain(|key, _| !key.starts_with(&prefix)),
        }
    }
}

/// The keys that a write puts.
pub fn keys(write: &Write) -> impl Iterator<Item = &str> {
    write.iter().filter_map(|op| match op {
        Op::Put(key, _) => Some(key.as_str()),
        Op::DeletePrefix(_) => None,
    })
}
