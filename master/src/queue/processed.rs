//! Records that a trainer has processed but will commit later.
//!
//! A worker that commits once a minute holds many records that it has already survived. Those
//! records are not blamed if the worker dies, and do not stop it from being dealt more suspects.

use std::collections::BTreeMap;
use std::ops::Range;

use croupier_proto::v1::LeaseReport;
use rangemap::RangeSet;
use uuid::Uuid;

use super::change::{EVERYTHING, LeaseChange};
use super::job::{Context, Job, suspicion};
use super::ranges::clip;
use super::state::{JobState, Lease};
use super::trainer::Trainer;

impl Trainer {
    /// Whether all that is left of lease `id` is processed.
    pub fn has_processed(&self, id: u64, lease: &Lease) -> bool {
        self.processed.get(&id).is_some_and(|processed| {
            (lease.remaining.iter()).all(|range| processed.gaps(range).next().is_none())
        })
    }

    /// The leases of this trainer, whose id is `own`, that it is still working on.
    pub fn unprocessed<'a>(
        &self,
        state: &'a JobState,
        own: Uuid,
    ) -> impl Iterator<Item = (u64, &'a Lease)> {
        (state.leases_of(own)).filter(|(id, lease)| !self.has_processed(*id, lease))
    }
}

impl Job {
    pub(super) fn note_processed(&mut self, cx: &Context, trainer: Uuid, reports: &[LeaseReport]) {
        let mut processed = BTreeMap::<_, RangeSet<u64>>::new();
        for report in reports.iter().filter(|it| !it.processed.is_empty()) {
            let ranges = report.processed.iter().map(|span| Range::from(*span));
            processed.insert(report.id, ranges.filter(|it| !it.is_empty()).collect());
        }
        if processed.is_empty() && self.trainers[&trainer].processed.is_empty() {
            return;
        }
        let before = self.processed_by(trainer);
        (self.trainers).update(trainer, |known| known.processed = processed);
        let unprocessed = || self.trainers[&trainer].unprocessed(self.state(), trainer);
        let hand = (unprocessed().next().is_none(), suspicion(unprocessed()));
        (self.trainers).update(trainer, |known| {
            (known.has_processed_all, known.suspicion) = hand;
        });
        if let news @ 1.. = self.processed_by(trainer).saturating_sub(before) {
            self.note_progress(cx, trainer, news);
        }
    }

    /// Returns a dead trainer's processed records to todo, cleared of all suspicion.
    pub(super) fn take_back_processed(&mut self, cx: &mut Context, trainer: Uuid) {
        for (id, ranges) in self.trainers[&trainer].processed.clone() {
            let Some(lease) = self.state().lease(trainer, id) else {
                continue;
            };
            let failures = lease.history.failures;
            self.record_lease(cx, trainer, id, LeaseChange::TakenBack);
            for range in ranges {
                let change = LeaseChange::Lost {
                    range,
                    failures,
                    crashes: 0,
                };
                self.record_lease(cx, trainer, id, change);
            }
        }
    }

    /// How many of the pending records are processed.
    pub(super) fn processed(&self) -> u64 {
        let holders = self.state().holders.keys();
        holders.map(|holder| self.processed_by(*holder)).sum()
    }

    fn processed_by(&self, trainer: Uuid) -> u64 {
        let leases = self.trainers[&trainer].processed.keys();
        (leases.map(|id| self.processed_within(trainer, *id, &EVERYTHING))).sum()
    }

    /// How many offsets of `bounds` are held under lease `id`, and processed.
    pub(super) fn processed_within(&self, trainer: Uuid, id: u64, bounds: &Range<u64>) -> u64 {
        let processed = (self.trainers.get(&trainer)).and_then(|it| it.processed.get(&id));
        let Some((processed, lease)) = processed.zip(self.state().lease(trainer, id)) else {
            return 0;
        };
        let parts = processed.intersection(&lease.remaining);
        let parts = parts.map(|part| clip(&part, bounds));
        parts.map(|part| part.end.saturating_sub(part.start)).sum()
    }
}
