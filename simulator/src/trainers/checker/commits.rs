//! The rule for commits: which one is a record's first, and what each trainer is told of its own.

use std::ops::Range;

use croupier_proto::v1::LeaseReport;

use super::{Checker, Ids, Receipt, Violation};
use crate::trainers::counts::Count;

impl Checker {
    /// The records at `offsets` that a lease has lost in this round, and has not reported.
    fn late_in(&self, at: usize, offsets: Range<u64>) -> Ids {
        let lease = &self.leases[at];
        match lease.taken_back.any() && lease.round == self.round() {
            true => lease.ids_in(offsets) & lease.taken_back,
            false => Ids::NONE,
        }
    }

    /// A late commit ends every lease that holds one of its records.
    pub(super) fn make_way(&mut self, trainer: usize, report: &LeaseReport) {
        let Some(&at) = self.trainers[trainer].leases.get(&report.id) else {
            return;
        };
        let spans = report.consumed.iter();
        let late = spans.fold(Ids::NONE, |late, span| {
            late | self.late_in(at, (*span).into())
        });
        let mut displaced = 0;
        for &other in &self.live {
            let lease = &mut self.leases[other];
            if (lease.held & late).any() {
                lease.forfeited |= lease.held;
                lease.taken_back = std::mem::take(&mut lease.held);
                displaced += 1;
            }
        }
        self.count(Count::Displacements, displaced);
    }

    /// The master stores a commit of `offsets`.
    pub(super) fn commit(&mut self, at: usize, offsets: Range<u64>) -> Result<(), Violation> {
        let late = self.late_in(at, offsets.clone());
        if late.any() {
            let withdrawn = late & self.may_have_failed();
            self.round.failed = self.round.failed.saturating_sub(withdrawn.count());
        }
        let lease = &mut self.leases[at];
        let ids = (lease.ids_in(offsets) & lease.held) | late;
        let unused = ids - (lease.acknowledged - lease.given_up);
        require!(
            NoLoss,
            !unused.any(),
            "trainer {} reports {unused:?}, which its caller has not acknowledged",
            lease.trainer
        );
        let won = ids - self.round.done;
        lease.held -= ids;
        lease.taken_back -= ids;
        lease.won |= won;
        self.round.done |= won;
        self.round.evidence.given_up -= won;
        self.round.count_repeats((ids - won).count());
        if (ids - late).any() {
            self.trainers[lease.trainer].progress_at = self.now;
            self.proved_readable(ids - late);
        }
        self.progress_count += u64::from(won.any());
        self.count(Count::LateCommits, (late & won).count());
        self.count(Count::SecondCommits, (ids - won).count());
        Ok(())
    }

    /// The records of a delivery that did not win, and those that its caller gave up.
    fn outcome_of(&self, receipt: &Receipt) -> Result<(Ids, Ids), Violation> {
        let (mut lost, mut given_up) = (Ids::NONE, Ids::NONE);
        for &(at, record) in &receipt.0 {
            let lease = &self.leases[at];
            let may_count = lease.held | self.late_in(at, 0..u64::MAX);
            require!(
                Commits,
                !((record - lease.given_up) & may_count).any(),
                "trainer {} has a verdict on {record:?}, and its commit is not stored",
                lease.trainer
            );
            lost |= record - lease.won;
            given_up |= record & lease.given_up;
        }
        Ok((lost, given_up))
    }

    /// A caller hears which records of a committed batch do not count. A record has one first
    /// commit, so this also holds that no two callers are told yes.
    pub fn told_uncounted(
        &mut self,
        trainer: usize,
        receipt: &Receipt,
        uncounted: Ids,
    ) -> Result<(), Violation> {
        let (lost, given_up) = self.outcome_of(receipt)?;
        require!(
            Commits,
            uncounted - given_up == lost - given_up,
            "trainer {trainer} was told that {uncounted:?} do not count, and {lost:?} do not"
        );
        self.count(Count::ToldNo, uncounted.count());
        Ok(())
    }

    /// A caller hears whether all of these deliveries count, but for what it gave up.
    pub fn told_whether_all_count(
        &self,
        trainer: usize,
        receipts: &[Receipt],
        yes: bool,
    ) -> Result<(), Violation> {
        let (mut any_lost, mut any_kept_and_lost) = (false, false);
        for receipt in receipts {
            let (lost, given_up) = self.outcome_of(receipt)?;
            any_lost |= lost.any();
            any_kept_and_lost |= (lost - given_up).any();
        }
        require!(
            Commits,
            if yes { !any_kept_and_lost } else { any_lost },
            "trainer {trainer} was told {yes} of {receipts:?}"
        );
        Ok(())
    }
}
