//! A store in memory, whose every step a test controls.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::queue::tests::apply;
use crate::store::{Backend, Contents, Store, StoreError, Write};

#[derive(Default)]
pub(super) struct Held {
    pub contents: Contents,
    /// Another master that leads.
    pub rival: Option<String>,
    /// Writes wait until this is cleared.
    pub stalled: bool,
    pub writes_begun: usize,
    pub resignations: usize,
    pub ended: CancellationToken,
}

#[derive(Clone, Default)]
pub(super) struct Memory(pub Arc<watch::Sender<Held>>);

impl Memory {
    pub fn change(&self, change: impl FnOnce(&mut Held)) {
        self.0.send_modify(change);
    }

    pub async fn until(&self, holds: impl FnMut(&Held) -> bool) {
        drop(self.0.subscribe().wait_for(holds).await);
    }

    /// Holds up the next write, and gives the count of begun writes that includes it.
    pub fn stall(&self) -> usize {
        self.change(|state| state.stalled = true);
        self.0.borrow().writes_begun + 1
    }
}

#[async_trait]
impl Backend for Memory {
    async fn lead(
        &mut self,
        leader: &watch::Sender<Option<String>>,
    ) -> Result<Box<dyn Store>, StoreError> {
        leader.send_replace(self.0.borrow().rival.clone());
        self.until(|state| state.rival.is_none()).await;
        self.change(|state| state.ended = CancellationToken::new());
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Store for Memory {
    async fn load(&mut self) -> Result<Contents, StoreError> {
        Ok(self.0.borrow().contents.clone())
    }

    async fn write(&mut self, write: Write) -> Result<(), StoreError> {
        self.change(|state| state.writes_begun += 1);
        self.until(|state| !state.stalled).await;
        self.change(|state| apply(&mut state.contents, &write));
        Ok(())
    }

    fn is_leading(&self) -> bool {
        self.0.borrow().rival.is_none()
    }

    fn ended(&self) -> CancellationToken {
        self.0.borrow().ended.clone()
    }

    async fn resign(self: Box<Self>) {
        self.change(|state| state.resignations += 1);
    }
}
