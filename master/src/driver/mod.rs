//! The one task that owns the queue: it wins the lead, loads the state, serves, and resigns.
//!
//! A request takes this path:
//!
//! ```text
//! 1. The service checks the request, and puts a command in the driver's bounded inbox.
//! 2. The driver gives the queue all waiting commands, and the queue ticks.
//! 3. The journal turns the resulting changes into one commit, usually one write.
//! 4. Once the commit is durable, and this master still leads, the replies go out.
//! ```
//!
//! Commands that arrive during a write share the next one, so a busier master makes larger writes
//! rather than more of them. A master that loses the lead drops its queue, and loads the state
//! again before it next leads.

mod backlog;
mod envelope;
mod linger;
mod term;

use std::sync::Arc;

use croupier_proto::Error;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use self::envelope::Envelope;
use self::linger::{LINGER, linger};
use self::term::Term;
use crate::dealer::lease_ran_out;
use crate::indexer::Indexer;
use crate::queue::{Command, Reply, Settings};
use crate::store::{Backend, Store, StoreError};

/// How many commands may wait for the store. More than a job can have trainers.
const INBOX: usize = 32_768;

/// Whether this master deals.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Leading,
    Standby { leader: Option<String> },
}

/// Sends commands to the driver's queue, and tells whether this master leads.
#[derive(Clone)]
pub(crate) struct Handle {
    inbox: mpsc::Sender<Envelope>,
    leading: watch::Receiver<bool>,
    leader: watch::Receiver<Option<String>>,
}

impl Handle {
    /// Runs `command`, and returns its reply once the changes behind the reply are stored.
    pub async fn ask(&self, job: &str, command: Command) -> Result<Reply, Error> {
        let (replier, reply) = oneshot::channel();
        let sent = self.inbox.try_send(Envelope {
            job: job.to_owned(),
            command,
            replier,
        });
        if matches!(sent, Err(TrySendError::Full(_))) {
            return Err(Error::Unavailable(format!(
                "{INBOX} requests are waiting for the master's store"
            )));
        }
        drop(sent);
        reply
            .await
            .unwrap_or_else(|_| Err(Error::Unavailable("this master is not leading".to_owned())))
    }

    pub fn role(&self) -> Role {
        if *self.leading.borrow() {
            Role::Leading
        } else {
            Role::Standby {
                leader: self.leader.borrow().clone(),
            }
        }
    }

    /// Follows whether this master leads. It closes when the driver stops.
    pub fn leading(&self) -> watch::Receiver<bool> {
        self.leading.clone()
    }
}

pub(crate) struct Driver {
    settings: Settings,
    indexer: Arc<Indexer>,
    inbox: mpsc::Receiver<Envelope>,
    leading: watch::Sender<bool>,
    leader: watch::Sender<Option<String>>,
}

impl Driver {
    pub fn new(settings: Settings, indexer: Arc<Indexer>) -> (Self, Handle) {
        let (sender, inbox) = mpsc::channel(INBOX);
        let (leading, leader) = (watch::Sender::new(false), watch::Sender::new(None));
        let handle = Handle {
            inbox: sender,
            leading: leading.subscribe(),
            leader: leader.subscribe(),
        };
        (
            Self {
                settings,
                indexer,
                inbox,
                leading,
                leader,
            },
            handle,
        )
    }

    /// Runs until `shutdown`, or until a fault that waiting will not cure.
    pub async fn run(
        mut self,
        mut backend: Box<dyn Backend>,
        shutdown: CancellationToken,
    ) -> Result<(), StoreError> {
        loop {
            let campaign = shutdown.run_until_cancelled(backend.lead(&self.leader));
            let mut store = match refusing(&mut self.inbox, campaign).await {
                None => return Ok(()),
                Some(Ok(store)) => store,
                Some(Err(StoreError::TermEnded(_))) => continue,
                Some(Err(fatal)) => return Err(fatal),
            };
            self.leader.send_replace(None);
            let ended = store.ended();
            let end = tokio::select! {
                biased;
                () = shutdown.cancelled() => None,
                Err(error) = self.lead(&mut *store) => Some(error),
                () = ended.cancelled() => Some(lease_ran_out()),
            };
            self.leading.send_replace(false);
            refusing(&mut self.inbox, store.resign()).await;
            match end {
                None => return Ok(()),
                Some(StoreError::TermEnded(why)) => {
                    tracing::warn!("this master is now a standby: {why}")
                }
                Some(fatal) => return Err(fatal),
            }
        }
    }

    /// Callers wait while the state loads, since no other master can serve them.
    async fn lead(
        &mut self,
        store: &mut dyn Store,
    ) -> Result<std::convert::Infallible, StoreError> {
        let mut term = Term::begin(store, self.settings).await?;
        self.indexer.cache_later(term.queue().plans());
        self.leading.send_replace(true);
        tracing::info!(jobs = term.queue().plans().count(), "this master leads");
        let mut batch = Vec::new();
        loop {
            term.turn(&mut batch).await?;
            tokio::select! {
                biased;
                1.. = self.inbox.recv_many(&mut batch, INBOX) => {}
                due = term.next_turn() => due?,
            }
            linger(&mut self.inbox, &mut batch, LINGER).await;
        }
    }
}

/// Turns all callers away until `work` is done.
async fn refusing<T>(inbox: &mut mpsc::Receiver<Envelope>, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        tokio::select! {
            biased;
            done = &mut work => return done,
            Some(envelope) = inbox.recv() => drop(envelope),
        }
    }
}

#[cfg(test)]
mod tests;
