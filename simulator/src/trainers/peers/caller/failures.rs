//! What a caller does about bad records, and about files that it cannot read.

use croupier_master::queue::Command;

use super::{Acting, Then};
use crate::trainers::checker::{Ids, Violation, require};
use crate::trainers::counts::Count;

impl Acting<'_> {
    /// Gives up the records that every caller rejects, and at random some others.
    pub(super) fn give_up_some(&mut self, ids: Ids) -> Result<(), Violation> {
        let env = &mut *self.env;
        let mut bad = ids & env.scenario.rejected;
        if env.rng.per_mille(env.rates.random_action / 8) {
            bad |= ids.iter().filter(|_| env.rng.one_in(2)).collect();
        }
        if !bad.any() {
            return Ok(());
        }
        let number = self.process.number;
        env.note(format_args!("peer {number} gives up {bad:?}"));
        env.count(Count::GiveUps);
        env.checker.gave_up(number, bad);
        let ids: Vec<_> = bad.iter().collect();
        let result = self.machine.give_up(&ids, "rejected");
        require!(Sanity, result.is_ok(), "giving up was refused: {result:?}");
        Ok(())
    }

    /// An exception leaves the block that holds the client.
    pub(super) fn raise(&mut self) {
        self.env.count(Count::Exceptions);
        self.machine.crash("an exception");
        self.leave();
    }

    /// It has been told that others can read what it cannot.
    pub(super) fn stop_blind(&mut self) {
        self.env.count(Count::BlindStops);
        self.machine.close();
        self.leave();
    }

    /// Goes on to the next pass, unless it first asks for the failures of this one again.
    pub(super) fn leave_pass(&mut self, pass: u64) {
        let ledgers = self.machine.failed_passes();
        let has_failures = ledgers.iter().any(|ledger| ledger.pass == pass);
        if has_failures && self.env.rng.per_mille(2 * self.env.rates.random_action) {
            self.come_back();
            let asked = self.env.rng.pick(&[None, Some(pass)]);
            self.commit(Then::Ask(Command::RetryFailed(asked)));
        } else {
            self.next_pass();
        }
    }
}
