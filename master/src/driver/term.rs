//! One term of leadership: feed the queue, store its changes, and only then reply.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use croupier_proto::text::printable;
use tokio::time::Instant;

use super::{Envelope, Replier, lease_ran_out};
use crate::journal::{Journal, Layout, Loaded};
use crate::queue::{Millis, Notice, Queue, Settings, Ticket};
use crate::store::{Store, StoreError};

pub(super) struct Term<'a> {
    store: &'a mut dyn Store,
    queue: Queue,
    journal: Journal,
    clock: Clock,
    waiting: HashMap<Ticket, Replier>,
    tickets: Ticket,
    last_turn: Millis,
    deadline: Option<Millis>,
    /// A longer time between turns means that trainers could not be heard.
    stall: Millis,
}

impl<'a> Term<'a> {
    pub async fn begin(store: &'a mut dyn Store, settings: Settings) -> Result<Self, StoreError> {
        let contents = store.load().await?;
        let clock = Clock::start();
        let load = move || Journal::load(&contents, Layout::default(), settings, clock.now());
        let Loaded {
            mut queue,
            journal,
            cleanup,
        } = tokio::task::spawn_blocking(load)
            .await
            .map_err(|error| {
                StoreError::Fatal(format!("loading the stored state stopped: {error}"))
            })?
            .map_err(|error| StoreError::Fatal(error.to_string()))?;
        for write in cleanup {
            store.write(write).await?;
        }
        let now = clock.now();
        queue.resume(now);
        Ok(Self {
            store,
            queue,
            journal,
            clock,
            waiting: HashMap::new(),
            tickets: 0,
            last_turn: now,
            deadline: None,
            stall: settings.trainer_timeout / 4,
        })
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// Empties `batch`, and stores all that comes of it in one commit.
    pub async fn turn(&mut self, batch: &mut Vec<Envelope>) -> Result<(), StoreError> {
        let now = self.clock.now();
        let gap = now - std::mem::replace(&mut self.last_turn, now);
        if self.deadline.is_some() && gap > self.stall {
            tracing::warn!(
                "the master or its store stalled for {gap} ms, so all timeouts start afresh"
            );
            self.queue.resume(now);
        }
        for Envelope {
            job,
            command,
            replier,
        } in batch.drain(..)
        {
            self.tickets += 1;
            self.waiting.insert(self.tickets, replier);
            self.queue.handle(now, self.tickets, &job, command);
        }
        let output = self.queue.settle(now);
        self.deadline = output.deadline;
        for write in self.journal.commit(&self.queue, &output) {
            self.store.write(write).await?;
        }
        if !self.store.is_leading() {
            return Err(lease_ran_out());
        }
        for (ticket, reply) in output.replies {
            if let Some(replier) = self.waiting.remove(&ticket) {
                // A caller that has gone will ask again.
                let _ = replier.send(reply);
            }
        }
        output.notices.iter().for_each(log);
        Ok(())
    }

    /// Waits until a turn is due without a command. While any timeout runs, turns come often
    /// enough to tell a frozen master from a quiet one.
    pub fn next_turn(&self) -> impl Future<Output = ()> + use<> {
        let due = self.deadline.map(|deadline| {
            self.clock
                .instant(deadline.min(self.last_turn + self.stall / 4))
        });
        async move {
            match due {
                Some(due) => tokio::time::sleep_until(due).await,
                None => std::future::pending().await,
            }
        }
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
