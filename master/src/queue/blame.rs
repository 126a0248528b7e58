//! Decides which records to blame for a damaged read or for a trainer's death.
//!
//! A dead trainer cannot say which record killed it. So the records that it held are dealt again in
//! ever smaller lots, until one record is left. `history` defines the steps of this ladder.
//!
//! Example: offset 700 kills every trainer before it can report, and `max_failures` is 3.
//!
//! ```text
//! death  lease held  crashes  what happens to those records
//! 1      0..1000     0 -> 1   dealt as usual
//! 2      0..1000     1 -> 2   now suspects, dealt in lots of 256
//! 3      512..768    2 -> 3   dealt in lots of 16
//! 4      688..704    3 -> 4   dealt one at a time
//! 5      700..701    4 -> 5   first strike: dealt only to a trainer that holds nothing else
//! 6      700..701    5 -> 6   second strike
//! 7      700..701    6 -> 7   third strike: the record fails, and other suspects are cleared
//! ```
//!
//! Fewer deaths are needed if the lease is small, or if the trainer reports its own crash.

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

/// How much the master knows about what a trainer was doing when it died.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Death {
    /// The trainer timed out. It may have read further than its last report says.
    TimedOut,
    /// The trainer reported its own crash, and kept exactly the records that it was working on.
    Reported,
}

impl Job {
    /// Removes a damaged range from lease `id`. The range is parked, failed or dealt again.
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

/// The new `History::crashes` of each of a dead trainer's leases.
fn steps_after(leases: &[(u64, Lease)], death: Death, max_failures: u32) -> Vec<u32> {
    let records = |lease: &Lease| size(lease.remaining.iter());
    // On a first attempt, a trainer delivers records before the master hears that the lease has
    // started. So `started` is reliable only for a range that has seen a crash.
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
