//! What a caller does about bad records, and about files that it cannot read.

use croupier_master::queue::Command;

use super::{Acting, Then};
use crate::checker::{Ids, Receipt, Violation, require};
use crate::stage::Count;

impl Acting<'_> {
    /// Gives up the records that every caller rejects, and on a whim some others.
    pub(super) fn give_up_some(&mut self, receipt: &Receipt, ids: Ids) -> Result<(), Violation> {
        let stage = &mut *self.stage;
        let mut bad = ids & stage.scenario.rejected;
        if stage.dice.per_mille(stage.rates.whim / 8) {
            bad |= ids.iter().filter(|_| stage.dice.one_in(2)).collect();
        }
        if !bad.any() {
            return Ok(());
        }
        let number = self.process.number;
        stage.note(format_args!("peer {number} gives up {bad:?}"));
        stage.count(Count::GiveUps);
        stage.checker.gave_up(receipt, bad);
        let ids: Vec<_> = bad.iter().collect();
        let result = self.machine.give_up(&ids, "rejected");
        require!(Sanity, result.is_ok(), "giving up was refused: {result:?}");
        Ok(())
    }

    /// An exception leaves the block that holds the client.
    pub(super) fn raise(&mut self) {
        self.stage.count(Count::Exceptions);
        self.machine.crash("an exception");
        self.leave();
    }

    /// It has been told that others can read what it cannot.
    pub(super) fn stop_blind(&mut self) {
        self.stage.count(Count::BlindStops);
        self.machine.close();
        self.leave();
    }

    /// Goes on to the next pass, unless it first asks for the failures of this one again.
    pub(super) fn leave_pass(&mut self, pass: u64) {
        let ledgers = self.machine.failed_passes();
        let has_failures = ledgers.iter().any(|ledger| ledger.pass == pass);
        if has_failures && self.stage.dice.per_mille(2 * self.stage.rates.whim) {
            self.come_back();
            let asked = self.stage.dice.pick(&[None, Some(pass)]);
            self.commit(Then::Ask(Command::RetryFailed(asked)));
        } else {
            self.next_pass();
        }
    }
}
