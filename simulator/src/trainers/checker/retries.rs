//! Follows a retry of failed records, in this pass or in the one that has just ended.

use croupier_proto::Position;

use super::{Checker, Ids, Property, Round, Violation};
use crate::trainers::counts::Count;

/// A retry that the master has granted.
pub struct Retry {
    pub asked: Option<u64>,
    pub pass: u64,
    pub records: u64,
    /// The job just after it.
    pub position: Position,
}

impl Checker {
    pub(super) fn retried(&mut self, retry: &Retry) -> Result<(), Violation> {
        let Retry { asked, pass, .. } = *retry;
        require!(
            Ledger,
            retry.records == 0 || asked.is_none_or(|asked| asked == pass),
            "a retry of pass {asked:?} was answered for pass {pass}"
        );
        if let Some(asked) = asked.filter(|asked| *asked != pass) {
            let failed = self.ended.get(&asked).map_or(0, |round| round.failed);
            require!(
                Ledger,
                failed == 0,
                "none of the {failed} failed records of pass {asked} was retried"
            );
            return Ok(());
        }
        if pass != self.round.pass {
            self.reopen(pass, &retry.position)?;
        }
        let failed = std::mem::take(&mut self.round.failed);
        require!(
            Ledger,
            retry.records == failed,
            "{} records of pass {pass} were retried, and {failed} had failed",
            retry.records
        );
        self.round.count_repeats(failed);
        self.round.evidence.forgive();
        Ok(())
    }

    /// The counter goes back, and exactly the failed records of that pass are left to do.
    fn reopen(&mut self, pass: u64, position: &Position) -> Result<(), Violation> {
        let later = self.round.done | self.pending();
        require!(
            PassCounter,
            pass + 1 == self.round.pass && !later.any() && self.round.failed == 0,
            "pass {pass} was reopened in pass {}, with work on {later:?}",
            self.round.pass
        );
        let Some(ended) = self.ended.remove(&pass) else {
            return Err(Property::PassCounter.broken(format!("pass {pass} never ended")));
        };
        self.begin_round(pass, Ids::NONE);
        self.restored_round = self.round();
        self.round = Round {
            is_calm: false,
            is_skipped: false,
            first_lease: self.leases.len(),
            ..ended
        };
        let open = self.all - self.ids_at(position)?;
        require!(
            NoLoss,
            open.count() == self.round.failed && !(open - self.may_have_failed()).any(),
            "a retry of {} failed records has reopened {open:?}",
            self.round.failed
        );
        self.round.skipped = self.all - self.round.done - open;
        self.count(Count::Reopenings, 1);
        Ok(())
    }
}
