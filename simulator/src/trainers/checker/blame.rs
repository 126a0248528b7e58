//! Keeps the evidence against each record, and says which records may have failed.

use std::collections::BTreeMap;

use super::{Checker, Ids, Violation};

/// A deadly record may cost this many crashes beyond the cap, while it is narrowed down.
const NARROWING: u32 = 3;

/// What has gone wrong in one round, as the master could know it.
#[derive(Default)]
pub(super) struct Evidence {
    /// For each record, how often its bytes were reported as wrong.
    damage: BTreeMap<u64, u32>,
    /// For each record, at how many deaths it may have been alone in hand.
    in_hand: BTreeMap<u64, u32>,
    /// Trainers that timed out or left by an exception, while they held records.
    deaths: u64,
    /// For each deadly record, how many callers it has ended.
    kills: BTreeMap<u64, u32>,
    pub given_up: Ids,
    /// Reported as unreadable.
    pub unread: Ids,
    /// For each file with such records, the time of the first report, or of any later consumption.
    unread_since: BTreeMap<usize, u64>,
    /// For each trainer, the files that it has reported.
    tried: BTreeMap<usize, Ids>,
    /// Unreadable for long enough, and for everybody who asked for work.
    gone: Ids,
}

fn charge(counts: &mut BTreeMap<u64, u32>, ids: Ids) {
    for id in ids.iter() {
        *counts.entry(id).or_default() += 1;
    }
}

fn reaching(counts: &BTreeMap<u64, u32>, least: u32) -> Ids {
    let reached = counts.iter().filter(|(_, count)| **count >= least);
    reached.map(|(id, _)| *id).collect()
}

impl Evidence {
    /// Records that are retried may be dealt again, and are narrowed down afresh.
    pub fn forgive(&mut self) {
        self.given_up = Ids::NONE;
        self.kills.clear();
    }

    /// An attempt that is under way is no failure.
    pub fn dealt(&mut self, ids: Ids) {
        self.gone -= ids;
    }
}

impl Checker {
    /// The attempt at `ids` has ended badly.
    fn strike(&mut self, at: usize, ids: Ids) {
        self.leases[at].held -= ids;
        self.progress_count += ids.count();
    }

    pub(super) fn reported_damaged(&mut self, at: usize, ids: Ids) -> Result<(), Violation> {
        let lease = &self.leases[at];
        let sound = ids - (self.trainers[lease.trainer].damaged - lease.delivered);
        require!(
            Blame,
            !sound.any(),
            "trainer {} calls {sound:?} damaged",
            lease.trainer
        );
        charge(&mut self.round.evidence.damage, ids);
        self.strike(at, ids);
        Ok(())
    }

    pub(super) fn reported_unreadable(&mut self, at: usize, ids: Ids) -> Result<(), Violation> {
        let lease = &self.leases[at];
        let sound = ids - (self.trainers[lease.trainer].unreadable - lease.delivered);
        require!(
            Blame,
            !sound.any(),
            "trainer {} calls {sound:?} unreadable",
            lease.trainer
        );
        let evidence = &mut self.round.evidence;
        evidence.unread |= ids;
        for (number, &file) in self.files.iter().enumerate() {
            if (file & ids).any() {
                evidence.unread_since.entry(number).or_insert(self.now);
                *evidence.tried.entry(lease.trainer).or_default() |= file;
            }
        }
        self.strike(at, ids);
        Ok(())
    }

    pub(super) fn reported_given_up(&mut self, at: usize, ids: Ids) -> Result<(), Violation> {
        let lease = &self.leases[at];
        let wanted = ids - lease.given_up;
        require!(
            Blame,
            !wanted.any(),
            "trainer {} gives up {wanted:?}, and its caller did not",
            lease.trainer
        );
        self.round.evidence.given_up |= ids;
        // They come again only by a retry, which `deal` sees to.
        self.leases[at].forfeited |= ids;
        self.strike(at, ids);
        Ok(())
    }

    /// These records were consumed, so their files were not gone until now.
    pub(super) fn proved_readable(&mut self, ids: Ids) {
        for (&number, since) in &mut self.round.evidence.unread_since {
            if (self.files[number] & ids).any() {
                *since = self.now;
            }
        }
    }

    /// A trainer has timed out, or has left by an exception.
    pub(super) fn died(&mut self, trainer: usize) {
        let (leases, polls) = (self.leases_of(trainer), self.trainers[trainer].polls);
        self.round.evidence.deaths += u64::from(!leases.is_empty());
        for at in leases {
            let Self { leases, round, .. } = self;
            let held = leases[at].held;
            if held.count() == 1 && (polls || leases[at].is_started) {
                charge(&mut round.evidence.in_hand, held);
            }
            self.strike(at, held);
        }
    }

    /// A caller has been handed a deadly record of this round.
    pub(super) fn killed_by(&mut self, record: Ids) -> Result<(), Violation> {
        charge(&mut self.round.evidence.kills, record);
        let searches = 1 + (self.may_have_failed() & (self.rules.deadly - record)).count();
        let most = self.rules.max_failures + NARROWING * searches as u32;
        require!(
            Blame,
            !(self.round.is_calm
                && (reaching(&self.round.evidence.kills, most + 1) & record).any()),
            "{record:?} has ended more than {most} trainers, with no other fault"
        );
        Ok(())
    }

    /// Notes the files that may count as gone by now.
    pub(super) fn judge_files(&mut self) {
        let patience = u64::from(self.rules.max_failures) * self.rules.trainer_timeout;
        let (pending, evidence) = (self.pending(), &mut self.round.evidence);
        for (&number, &since) in &evidence.unread_since {
            let file = self.files[number];
            let has_tried =
                |trainer| (evidence.tried.get(&trainer)).is_some_and(|&tried| (tried & file).any());
            let is_passed_over = |(trainer, known): (usize, &super::Trainer)| {
                (known.idle_since).is_some_and(|since| since < self.now)
                    && self.now < known.heard_at + self.rules.trainer_timeout
                    && !has_tried(trainer)
            };
            if since + patience <= self.now && !self.trainers.iter().enumerate().any(is_passed_over)
            {
                evidence.gone |= (file & evidence.unread) - pending;
            }
        }
    }

    /// The records that may have failed for a fault of their own, and those that may have
    /// failed only for being in hand at deaths.
    fn grounds(&self) -> (Ids, Ids) {
        let (evidence, cap) = (&self.round.evidence, self.rules.max_failures);
        let open = self.all - self.round.done - self.round.skipped - self.pending();
        let faulty = reaching(&evidence.damage, cap) | evidence.given_up | evidence.gone;
        (
            faulty & open,
            (reaching(&evidence.in_hand, cap) - faulty) & open,
        )
    }

    pub(super) fn may_have_failed(&self) -> Ids {
        let (faulty, suspects) = self.grounds();
        faulty | suspects
    }

    /// The master says that `failed` records have failed, all of them among `among`.
    pub(super) fn check_blame(&self, failed: u64, among: Ids) -> Result<(), Violation> {
        let (evidence, (faulty, suspects)) = (&self.round.evidence, self.grounds());
        let (faulty, suspects) = (faulty & among, suspects & among);
        let bound = evidence.deaths / u64::from(self.rules.max_failures);
        require!(
            Blame,
            failed <= faulty.count() + suspects.count().min(bound),
            "{failed} records have failed, though only {faulty:?} are at fault, and {suspects:?} \
             were in hand often enough at {} deaths",
            evidence.deaths
        );
        require!(
            Ledger,
            failed >= evidence.given_up.count(),
            "{failed} records have failed, though {:?} were given up",
            evidence.given_up
        );
        Ok(())
    }
}
