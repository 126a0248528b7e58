//! How a caller acknowledges its records, and what it hears of them.

use super::{Acting, Doing, Then};
use crate::trainers::checker::{Ids, Violation, require};
use crate::trainers::events::PeerEvent;
use crate::trainers::peers::process::{Life, Work};

impl Acting<'_> {
    /// Another thread is done with one of the open batches.
    pub fn commit_one(&mut self) -> Result<(), Violation> {
        let open = &mut self.caller.open;
        if open.is_empty() || self.caller.is_leaving || self.process.life != Life::Working {
            return Ok(());
        }
        let is_free = matches!(self.caller.doing, Doing::Resting | Doing::Taking(_));
        if self.caller.is_pipeline && !is_free {
            let delay = self.env.rng.within(1..=self.env.scenario.longest_work + 50);
            self.process.after(self.env, delay, PeerEvent::Commit);
            return Ok(());
        }
        let (batch, receipt) = open.swap_remove(self.env.rng.index(open.len()));
        let batch = batch.expect("explicit commits take batches");
        if self.caller.is_pipeline {
            let ids: Ids = batch.ids().iter().copied().collect();
            let ids = ids - self.env.checker.given_up_in(&receipt);
            match self.process.outcome_of(self.env, ids, 0) {
                Work::GoesOn => {}
                Work::Dies => {
                    self.caller.doing = Doing::Resting;
                    return Ok(());
                }
                Work::Raises => {
                    self.raise();
                    return Ok(());
                }
            }
        }
        self.env.note(format_args!(
            "peer {} commits {:?}",
            self.process.number,
            batch.ids()
        ));
        self.env.checker.acknowledged(&receipt);
        let result = self.machine.ack(&batch);
        require!(Sanity, result.is_ok(), "a commit was refused: {result:?}");
        self.caller.unconfirmed.push((Some(batch), receipt));
        if self.env.rng.one_in(3) {
            self.machine.flush();
        }
        Ok(())
    }

    pub(super) fn acknowledge_all(&mut self) {
        for (batch, receipt) in self.caller.open.drain(..) {
            self.env.checker.acknowledged(&receipt);
            self.caller.unconfirmed.push((batch, receipt));
        }
    }

    pub(super) fn commit(&mut self, then: Then) {
        let promise = self.env.checker.commit_begins(self.process.number);
        let deliveries = self.caller.unconfirmed.len();
        self.caller.doing = Doing::Committing(self.machine.flush(), promise, deliveries, then);
    }

    /// Reads what `commit_batch` and `commit` would return, now that a commit is confirmed.
    pub(super) fn hear_verdicts(&mut self, deliveries: usize) -> Result<(), Violation> {
        let (caller, checker) = (&mut *self.caller, &mut self.env.checker);
        let number = self.process.number;
        if caller.is_leaving {
            return Ok(());
        }
        for (batch, receipt) in caller.unconfirmed.drain(..deliveries) {
            if let Some(batch) = batch {
                let uncounted = self.machine.uncounted(&batch).into_iter().collect();
                checker.told_uncounted(number, &receipt, uncounted)?;
            }
            caller.since_commit.push(receipt);
        }
        if caller.open.is_empty() && caller.unconfirmed.is_empty() {
            let receipts = std::mem::take(&mut caller.since_commit);
            checker.told_whether_all_count(number, &receipts, !self.machine.take_uncounted())?;
        }
        Ok(())
    }
}
