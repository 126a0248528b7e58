//! Tells the queue when the connection of a caller without heartbeats has ended.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use croupier_proto::limits;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::Service;
use crate::queue::Command;

/// The connection that a request came on. The server puts it in the request's extensions.
#[derive(Clone, Debug)]
pub(crate) struct Connection {
    pub id: u64,
    pub ended: CancellationToken,
    /// The jobs and trainers that have asked for a lease on it.
    callers: Arc<Mutex<BTreeSet<(String, Uuid)>>>,
}

impl Default for Connection {
    fn default() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            ended: CancellationToken::new(),
            callers: Arc::default(),
        }
    }
}

impl Connection {
    pub(super) fn of<T>(request: &tonic::Request<T>) -> Self {
        request.extensions().get().cloned().unwrap_or_default()
    }
}

impl Service {
    pub(super) fn watch(&self, connection: &Connection, job: &str, trainer: Uuid) {
        let mut callers = connection.callers.lock();
        if callers.len() >= limits::TRAINERS || !callers.insert((job.to_owned(), trainer)) {
            return;
        }
        let (service, job) = (self.clone(), job.to_owned());
        let (id, ended) = (connection.id, connection.ended.clone());
        tokio::spawn(async move {
            ended.cancelled().await;
            // If this fails, the task timeout still frees the lease.
            let _ = service.ask(&job, Command::Disconnected(trainer, id)).await;
        });
    }
}
