//! Decides what a damaged read or a trainer's death costs the records that it concerns.
//!
//! `history` has the ladder on which the records in hand at a death are narrowed down to one.

use std::ops::Range;

use croupier_proto::limits;
use croupier_proto::text::shorten;
use croupier_proto::v1::{Damage, DamageKind};
use uuid::Uuid;

use super::change::{EVERYTHING, JobChange, LeaseChange};
use super::history::{Company, History, NARROWED_CRASHES};
use super::job::{Context, Job};
use super::ranges::size;
use super::state::Lease;

/// How much is known of a trainer's last moment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Death {
    /// It may have gone on after its last report.
    TimedOut,
    /// Its last report left exactly the records in hand.
    Reported,
}

impl Job {
    /// Ends the attempt at the part of lease `id` that its trainer will not consume.
    pub(super) fn take_damage(
        &mut self,
        cx: &mut Context,
        trainer: Uuid,
        id: u64,
        damage: &Damage,
    ) {
        let range: Range<u64> = damage.span.unwrap_or_default().into();
        let Some(lease) = self.state().lease(trainer, id) else {
            return;
        };
        let held = (!range.is_empty()).then(|| lease.remaining.overlapping(&range).next());
        let Some(first) = held.flatten().map(|held| held.start.max(range.start)) else {
            return;
        };
        let (history, cause) = (lease.history, shorten(&damage.cause, limits::CAUSE_BYTES));
        let failures = history.failures.saturating_add(1);
        if damage.kind() == DamageKind::Unreadable
            && let Some((file, _)) = self.plan.file_holding(self.order.id_at(first))
        {
            self.record_lease(cx, trainer, id, LeaseChange::Parked { range, file });
            self.note_unreadable(cx, trainer, id, file, cause);
        } else if damage.kind() == DamageKind::GivenUp {
            self.warn_of_failure(cx, Some(trainer), first, &cause);
            self.record_lease(cx, trainer, id, LeaseChange::GivenUp { range, cause });
        } else if failures >= self.max_failures(cx) {
            self.warn_of_failure(cx, Some(trainer), first, &cause);
            self.record_lease(cx, trainer, id, LeaseChange::Failed { range, cause });
        } else {
            let change = LeaseChange::Lost {
                range,
                failures,
                crashes: history.crashes,
            };
            self.record_lease(cx, trainer, id, change);
        }
    }

    /// Takes all leases from a trainer that has died, or is stuck.
    pub(super) fn revoke(&mut self, cx: &mut Context, trainer: Uuid, death: Death, cause: &str) {
        let held = self.state().leases_of(trainer).count();
        if held == 0 {
            return;
        }
        let cause = shorten(cause, limits::CAUSE_BYTES);
        let text = format!("took back {held} leases: {cause}");
        cx.output.notices.push(self.warning_about(trainer, text));

        let (exposed, max_failures) = (self.exposed(trainer), self.max_failures(cx));
        self.take_back_processed(cx, trainer);
        let leases = self.state().leases_of(trainer);
        let leases: Vec<_> = leases.map(|(id, lease)| (id, lease.clone())).collect();
        let steps = match self.trainers[&trainer].group {
            // A group reads too many records at once for its death to point to any of them.
            true => Vec::from_iter(leases.iter().map(|(_, lease)| lease.history.crashes)),
            false => steps_after(&leases, death, max_failures),
        };
        let mut has_found_culprit = false;
        for ((id, lease), crashes) in leases.into_iter().zip(steps) {
            let (range, failures) = (EVERYTHING, lease.history.failures);
            let after = History {
                crashes,
                ..lease.history
            };
            let change = if crashes > lease.history.crashes && after.strikes() >= max_failures {
                let first = lease.remaining.first().map_or(0, |first| first.start);
                self.warn_of_failure(cx, Some(trainer), first, &cause);
                has_found_culprit = true;
                let cause = cause.clone();
                LeaseChange::Failed { range, cause }
            } else {
                LeaseChange::Lost {
                    range,
                    failures,
                    crashes,
                }
            };
            self.record_lease(cx, trainer, id, LeaseChange::TakenBack);
            self.record_lease(cx, trainer, id, change);
        }
        self.expect_repeats(cx, trainer, self.expected_repeats(trainer) + exposed);
        if has_found_culprit {
            self.record(cx, JobChange::SuspectsCleared);
        }
    }
}

/// Each lease's step on the ladder, after their trainer's death.
fn steps_after(leases: &[(u64, Lease)], death: Death, max_failures: u32) -> Vec<u32> {
    let records = |lease: &Lease| size(lease.remaining.iter());
    // A first attempt is delivered before the master hears of its start.
    let was_in_hand =
        |lease: &Lease| death == Death::Reported || (lease.started && lease.history.crashes > 0);
    let leases = || leases.iter().map(|(_, lease)| lease);
    let in_hand = || leases().filter(|lease| was_in_hand(lease));
    let unsuspected = in_hand().filter(|lease| !lease.history.is_suspect());
    let unsuspected: u64 = unsuspected.map(records).sum();
    let is_only_suspect = in_hand().filter(|lease| lease.history.is_suspect()).count() == 1;
    let is_only_record = leases().map(records).sum::<u64>() == 1;
    let step = |lease: &Lease| {
        let (history, crashes) = (lease.history, lease.history.crashes);
        let may_strike = match history.company(max_failures) {
            Company::None => is_only_record,
            _ => is_only_suspect,
        };
        match crashes {
            _ if !was_in_hand(lease) => crashes.max(1),
            _ if is_only_record && death == Death::Reported => {
                crashes.max(NARROWED_CRASHES).saturating_add(1)
            }
            NARROWED_CRASHES.. => crashes.saturating_add(may_strike.into()),
            _ if history.is_suspect() => history.narrowed(records(lease)),
            _ => history.narrowed(unsuspected),
        }
    };
    leases().map(step).collect()
}
