//! Runs the queue in *turns*: feed it commands, store its changes, and only then send the replies.
//!
//! The dealer needs no runtime and reads no clock, so the driver and the simulator both run it.

use std::sync::Arc;

use croupier_proto::Error;

use crate::journal::{self, Journal, Loaded};
use crate::queue::{Command, JobId, Millis, Output, Queue, Reply, Settings, Ticket};
use crate::store::{Store, StoreError, Write};
use croupier_plan::Plan;

/// The queue and its journal, for one term of leadership.
#[derive(Debug)]
pub struct Dealer {
    queue: Queue,
    journal: Journal,
    last_turn: Millis,
    deadline: Option<Millis>,
    /// A longer gap between turns means that this master stalled and could not hear its trainers,
    /// so all timeouts start afresh.
    stall_after: Millis,
}

/// What one turn has decided. Commit it before the next turn, or end the term.
#[derive(Debug)]
#[must_use]
pub struct Turn {
    writes: Vec<Write>,
    output: Output,
}

impl Dealer {
    /// Removes what the last term left half written, and starts all timeouts afresh.
    pub async fn begin(
        loaded: Loaded,
        settings: Settings,
        store: &mut dyn Store,
        clock: impl Fn() -> Millis,
    ) -> Result<Self, StoreError> {
        for write in loaded.cleanup {
            store.write(write).await?;
        }
        Ok(Self::new(loaded.queue, loaded.journal, settings, clock()))
    }

    fn new(mut queue: Queue, journal: Journal, settings: Settings, now: Millis) -> Self {
        queue.resume(now);
        Self {
            queue,
            journal,
            last_turn: now,
            // The stored leases' timeouts are already running, so a stall before the first turn
            // counts.
            deadline: Some(now),
            stall_after: settings.trainer_timeout / 4,
        }
    }

    /// The jobs, as of the last turn.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// See [`Queue::reserve`].
    pub(crate) fn reserve(&mut self, job: &str) -> Result<Option<JobId>, Error> {
        self.queue.reserve(job)
    }

    /// Takes all waiting commands, each with its job's name.
    pub fn turn(
        &mut self,
        now: Millis,
        commands: impl IntoIterator<Item = (Ticket, impl AsRef<str>, Command)>,
    ) -> Turn {
        let gap = now - std::mem::replace(&mut self.last_turn, now);
        if self.deadline.is_some() && gap > self.stall_after {
            tracing::warn!(
                "the master or its store stalled for {gap} ms, so all timeouts start afresh"
            );
            self.queue.resume(now);
        }
        for (ticket, job, command) in commands {
            self.queue.handle(now, ticket, job.as_ref(), command);
        }
        let output = self.queue.tick(now);
        self.deadline = output.deadline;
        let left: Vec<_> = plans_left(&output).map(|(id, _)| *id).collect();
        let mut writes = self.journal.commit_leaving(&self.queue, &output, &left);
        if writes.is_empty() && output.replies.iter().any(|(_, reply)| needs_fence(reply)) {
            writes.push(Write::new());
        }
        Turn { writes, output }
    }

    /// When a turn is due without a command. While any timeout runs, turns come often enough to
    /// tell a frozen master from a quiet one.
    pub fn next_turn(&self) -> Option<Millis> {
        self.deadline
            .map(|deadline| deadline.min(self.last_turn + self.stall_after / 4))
    }
}

impl Turn {
    /// The turn's output. No reply in it may be sent before the commit.
    pub fn preview(&self) -> &Output {
        &self.output
    }

    /// Stores the turn's changes, and then returns its replies.
    pub async fn commit(self, store: &mut dyn Store) -> Result<Output, StoreError> {
        for write in self.writes {
            store.write(write).await?;
        }
        if !store.is_leading() {
            return Err(lease_ran_out());
        }
        Ok(self.output)
    }
}

/// The plans of deleted jobs that are too large for a turn to remove from the store.
pub(crate) fn plans_left(output: &Output) -> impl Iterator<Item = &(JobId, Arc<Plan>)> {
    let dropped = output.dropped_plans.iter();
    dropped.filter(|(_, plan)| journal::is_large(plan))
}

/// Whether the store must confirm the lead before `reply` is sent, even with nothing to store. A
/// master whose clock stood still, as in a paused virtual machine, learns only from the store that
/// another leads. An empty write makes that check. Only a status may skip it.
fn needs_fence(reply: &Result<Reply, Error>) -> bool {
    !matches!(reply, Ok(Reply::Status(_)))
}

pub(crate) fn lease_ran_out() -> StoreError {
    StoreError::TermEnded("its lease on the store ran out".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::queue::tests::{CRAMPED, JOB, Player, SETTINGS, TRAINER_TIMEOUT, Table};

    #[test]
    fn a_lease_that_is_sent_again_waits_for_a_write() {
        let table = Table::new(10, 10);
        let loaded = Journal::load(&table.contents, CRAMPED, SETTINGS, table.now).unwrap();
        let mut dealer = Dealer::new(loaded.queue, loaded.journal, SETTINGS, table.now);
        let poll = || crate::queue::Poll {
            name: String::new(),
            pass: 0,
            finished: 0,
            max_records: 10,
            wait: 0,
            closing: false,
            connection: 1,
        };
        let poll = || Command::Poll(uuid::Uuid::from_u128(1), poll());
        let mut turn = |command| dealer.turn(table.now, [(1, JOB, command)]);
        drop(turn(poll()));
        let again = turn(poll());
        assert!(again.output.changes_nothing());
        assert_eq!(again.writes.len(), 1);
        assert!(turn(Command::Status).writes.is_empty());
    }

    #[test]
    fn only_the_store_lets_a_master_confirm_a_commit_end_a_pass_or_deny_a_job() {
        let (mut table, mut player) = (Table::new(10, 10), Player::new(1));
        let [lease] = table.take(&mut player);
        player.consume(&lease, 0..10);
        let commit = player.heartbeat(false);
        table.ask(commit).unwrap();
        let loaded = Journal::load(&table.contents, CRAMPED, SETTINGS, table.now).unwrap();
        let mut dealer = Dealer::new(loaded.queue, loaded.journal, SETTINGS, table.now);
        for job in [JOB, "deleted"] {
            let turn = dealer.turn(table.now, [(1, job, player.heartbeat(false))]);
            assert!(turn.output.changes_nothing() && turn.output.replies.len() == 1);
            assert_eq!(turn.writes.len(), 1);
        }
    }

    #[test]
    fn a_master_that_freezes_before_its_first_turn_expires_nobody() {
        let mut table = Table::new(10, 10);
        let [_lease] = table.take(&mut Player::new(1));
        let loaded = Journal::load(&table.contents, CRAMPED, SETTINGS, table.now).unwrap();
        let mut dealer = Dealer::new(loaded.queue, loaded.journal, SETTINGS, table.now);
        let thawed = table.now + 2 * TRAINER_TIMEOUT;
        drop(dealer.turn(thawed, [(1, JOB, Command::Status)]));
        assert_eq!(dealer.queue().inspect(thawed, JOB).unwrap().0.pending, 10);
    }
}
