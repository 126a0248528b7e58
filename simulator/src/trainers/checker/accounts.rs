//! Compares what the master says of a job with the checker's own books.

use std::collections::BTreeMap;

use croupier_proto::v1::JobStatus;
use uuid::Uuid;

use super::{Checker, Dealt, Ids, View, Violation, number_of};
use crate::trainers::counts::Count;

impl Checker {
    /// A master has loaded the store, and must find the job as the last turn left it.
    pub fn loaded(&mut self, now: u64, view: Option<View>) -> Result<(), Violation> {
        let lasting = |view: &Option<View>| {
            let (status, position) = view.clone()?;
            let counts = [status.todo, status.done, status.failed, status.redealt];
            Some((
                counts,
                pending_by_trainer(&status),
                position,
                status.ledgers,
            ))
        };
        let (found, told) = (lasting(&view), lasting(&self.last_view));
        require!(
            Stored,
            found == told,
            "the store holds {found:?}, and not {told:?}"
        );
        (self.now, self.resumed_at) = (now, now);
        for trainer in &mut self.trainers {
            (trainer.sequence, trainer.idle_since) = (0, None);
        }
        Ok(())
    }

    pub(super) fn pending(&self) -> Ids {
        (self.live.iter()).fold(Ids::NONE, |ids, &at| ids | self.leases[at].held)
    }

    /// Takes in a status, and the new leases that it includes.
    pub(super) fn audit(&mut self, status: &JobStatus, dealt: Vec<Dealt>) -> Result<(), Violation> {
        let (pass, shown) = (self.round.pass, pending_by_trainer(status));
        let has_ended = status.pass == pass + 1;
        require!(
            PassCounter,
            has_ended || (status.pass == pass && !self.round.is_skipped),
            "the counter went from {pass} to {}",
            status.pass
        );
        // A timeout takes all of a trainer's leases, so it is left with those just dealt.
        for trainer in self.held_by_trainer().into_keys() {
            let new = dealt.iter().filter(|lease| lease.trainer == trainer);
            let new: u64 = new.map(|lease| lease.ids.len() as u64).sum();
            if shown.get(&trainer).copied().unwrap_or(0) == new && !self.round.is_skipped {
                self.revoke(trainer)?;
            }
        }
        self.judge_files();
        if has_ended {
            self.end_round(status)?;
        }
        for lease in dealt {
            self.deal(lease)?;
        }
        self.live.retain(|&at| self.leases[at].held.any());

        let held = self.held_by_trainer();
        self.check_counts(status.done, status.failed, status.redealt)?;
        require!(
            Ledger,
            shown == held,
            "trainers are said to hold {shown:?}, and hold {held:?}"
        );
        require!(
            Ledger,
            status.pending == self.pending().count()
                && status.todo + status.pending + status.done + status.failed
                    == (self.all - self.round.skipped).count(),
            "the queues do not add up: {status:?}"
        );
        require!(
            PassEnds,
            status.todo + status.pending > 0 || status.done == 0,
            "nothing is left of pass {pass}, and it goes on"
        );
        Ok(())
    }

    fn held_by_trainer(&self) -> BTreeMap<usize, u64> {
        let mut held = BTreeMap::new();
        let live = self.live.iter().map(|&at| &self.leases[at]);
        for lease in live.filter(|lease| lease.held.any()) {
            *held.entry(lease.trainer).or_default() += lease.held.count();
        }
        held
    }

    fn revoke(&mut self, trainer: usize) -> Result<(), Violation> {
        let (known, rules) = (&self.trainers[trainer], self.rules);
        let lasted = |since: u64, timeout| since.max(self.resumed_at) + timeout <= self.now;
        let others = (self.trainers.iter().enumerate()).filter(|(other, _)| *other != trainer);
        let awaited_since = others.filter_map(|(_, other)| other.waiting_since).min();
        let kept_waiting = |since: u64, timeout| {
            awaited_since.is_some_and(|awaited| lasted(awaited.max(since), timeout))
        };
        require!(
            Timeouts,
            (!known.polls && lasted(known.heard_at, rules.trainer_timeout))
                || kept_waiting(known.progress_at, rules.task_timeout)
                || (known.disconnected_at)
                    .is_some_and(|at| kept_waiting(at, rules.trainer_timeout)),
            "trainer {trainer} lost its leases at {}, though heard at {}, with progress at {}",
            self.now,
            known.heard_at,
            known.progress_at
        );
        for at in self.leases_of(trainer) {
            let lease = &mut self.leases[at];
            lease.forfeited |= lease.held;
            lease.taken_back = lease.held;
            self.round.most_redealt += lease.held.count();
        }
        self.died(trainer);
        self.count(Count::Revocations, 1);
        Ok(())
    }

    fn check_counts(&mut self, done: u64, failed: u64, redealt: u64) -> Result<(), Violation> {
        self.check_blame(failed, self.all)?;
        let round = &self.round;
        require!(
            Ledger,
            done == round.done.count(),
            "{done} records are said to be done, and trainers reported {:?}",
            round.done
        );
        require!(
            Ledger,
            round.failed <= failed,
            "failed records went from {} to {failed}",
            round.failed
        );
        let bounds = round.least_redealt..=round.most_redealt;
        require!(
            Ledger,
            bounds.contains(&redealt),
            "{redealt} records are said to be dealt again, and not {bounds:?}"
        );
        self.round.failed = failed;
        Ok(())
    }

    fn end_round(&mut self, status: &JobStatus) -> Result<(), Violation> {
        let pass = self.round.pass;
        let ledger = status.ledgers.last().cloned().unwrap_or_default();
        let (missing, causes) = (
            self.all - self.round.done - self.round.skipped,
            ledger.failures.iter(),
        );
        require!(
            Ledger,
            ledger.pass == pass
                && status.ledgers.is_sorted_by(|a, b| a.pass < b.pass)
                && ledger.done + ledger.failed + ledger.skipped == self.rules.records
                && ledger.failed == causes.map(|cause| cause.records).sum::<u64>(),
            "pass {pass} ended with {ledger:?}"
        );
        if !self.round.is_skipped {
            require!(
                NoLoss,
                ledger.failed == missing.count(),
                "pass {pass} ended without {missing:?}: {ledger:?}"
            );
            require!(
                PassCounter,
                ledger.done > 0 || self.round.skipped.any(),
                "pass {pass} ended with nothing done"
            );
            self.check_blame(ledger.failed, missing)?;
            let innocent = missing - self.round.doomed - self.rules.deadly;
            require!(
                Blame,
                !(self.round.is_calm && innocent.any()),
                "{innocent:?} failed in pass {pass}, for the fault of other records"
            );
            let deadly = missing & self.rules.deadly;
            self.count(Count::DeadlyFailed, deadly.count());
        }
        self.check_counts(ledger.done, ledger.failed, ledger.redealt)?;
        self.count(Count::PassesEnded, 1);
        self.count(Count::PassesWithFailures, (ledger.failed > 0).into());
        self.count(Count::Skips, self.round.is_skipped.into());
        let ran_its_course = !self.round.is_skipped || ledger.failed == self.rules.records;
        self.has_ended_calm_pass |= self.round.is_calm && ran_its_course;
        let ended = self.begin_round(pass + 1, Ids::NONE);
        self.ended.insert(pass, ended);
        Ok(())
    }
}

fn pending_by_trainer(status: &JobStatus) -> BTreeMap<usize, u64> {
    let number = |id: &str| number_of(Uuid::parse_str(id).expect("a trainer's id is a UUID"));
    let holders = status.trainers.iter().filter(|trainer| trainer.pending > 0);
    holders
        .map(|trainer| (number(&trainer.id), trainer.pending))
        .collect()
}
