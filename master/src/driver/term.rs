//! One term of leadership: gives the dealer its clock, its callers and its log.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use croupier_proto::text::printable;
use tokio::time::Instant;

use super::backlog::{Backlog, large_plan};
use super::envelope::{Envelope, Replier};
use crate::dealer::{Dealer, plans_left};
use crate::journal::{Journal, Layout};
use crate::queue::{Millis, Notice, Queue, Settings, Ticket};
use crate::store::{Store, StoreError};

pub(super) struct Term<'a> {
    store: &'a mut dyn Store,
    dealer: Dealer,
    backlog: Backlog,
    clock: Clock,
    waiting: HashMap<Ticket, Replier>,
    tickets: Ticket,
}

impl<'a> Term<'a> {
    pub async fn begin(store: &'a mut dyn Store, settings: Settings) -> Result<Self, StoreError> {
        let contents = store.load().await?;
        let clock = Clock::start();
        let load = move || Journal::load(&contents, Layout::default(), settings, clock.now());
        let loaded = tokio::task::spawn_blocking(load)
            .await
            .map_err(|error| {
                StoreError::Fatal(format!("loading the stored state stopped: {error}"))
            })?
            .map_err(|error| StoreError::Fatal(error.to_string()))?;
        Ok(Self {
            dealer: Dealer::begin(loaded, settings, store, || clock.now()).await?,
            store,
            backlog: Backlog::default(),
            clock,
            waiting: HashMap::new(),
            tickets: 0,
        })
    }

    pub fn queue(&self) -> &Queue {
        self.dealer.queue()
    }

    /// Runs the commands in `batch`, stores their changes in one commit, and replies. Then makes
    /// one write of the backlog.
    pub async fn turn(&mut self, batch: &mut Vec<Envelope>) -> Result<(), StoreError> {
        let admitted = self.backlog.admit(batch, &mut self.dealer);
        let mut spent: Vec<_> = admitted.iter().filter_map(large_plan).cloned().collect();
        let commands = admitted.into_iter().map(|envelope| {
            self.tickets += 1;
            self.waiting.insert(self.tickets, envelope.replier);
            (self.tickets, envelope.job, envelope.command)
        });
        let turn = self.dealer.turn(self.clock.now(), commands);
        let output = turn.commit(self.store).await?;
        for (id, plan) in plans_left(&output) {
            self.backlog.remove(*id, plan);
            spent.push(plan.clone());
        }
        drop(output.dropped_plans);
        if !spent.is_empty() {
            // These may be the last references, and freeing a large plan takes a while.
            tokio::task::spawn_blocking(move || drop(spent));
        }
        for (ticket, reply) in output.replies {
            if let Some(replier) = self.waiting.remove(&ticket) {
                // A caller that has gone will ask again.
                let _ = replier.send(reply);
            }
        }
        output.notices.iter().for_each(log);
        self.backlog.advance(self.store).await
    }

    /// Waits until a turn is due without a command.
    pub async fn next_turn(&mut self) -> Result<(), StoreError> {
        let Some(due) = self.dealer.next_turn() else {
            return self.backlog.ready().await;
        };
        let due = self.clock.instant(due);
        let ready = tokio::time::timeout_at(due, self.backlog.ready()).await;
        ready.unwrap_or(Ok(()))
    }
}

fn log(notice: &Notice) {
    let (job, pass, task) = (printable(&notice.job), notice.pass, notice.task);
    let (trainer, text) = (
        notice.trainer.as_deref().map(printable),
        printable(&notice.text),
    );
    if notice.warning {
        tracing::warn!(job, pass, task, trainer, "{text}");
    } else {
        tracing::info!(job, pass, task, trainer, "{text}");
    }
}

/// Wall time at the start plus monotonic time since, so that setting the clock expires nobody.
#[derive(Clone, Copy)]
struct Clock {
    started: Instant,
    started_at: Millis,
}

impl Clock {
    fn start() -> Self {
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            started: Instant::now(),
            started_at: wall.as_millis() as Millis,
        }
    }

    fn now(self) -> Millis {
        self.started_at + self.started.elapsed().as_millis() as Millis
    }

    fn instant(self, at: Millis) -> Instant {
        self.started + Duration::from_millis(at.saturating_sub(self.started_at))
    }
}
