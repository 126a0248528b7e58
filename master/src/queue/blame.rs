//! Decides what a damaged read or a trainer's death costs the records that it concerns.
//!
//! A death is narrowed down over three crashes. After the first, a trainer has the start of a
//! lease stored before it delivers from it. After the second, leases are short and read unmixed.
//! After the third they hold one record, and from then on each death counts against one record.

use std::ops::Range;

use croupier_proto::limits;
use croupier_proto::text::shorten;
use croupier_proto::v1::{Damage, DamageKind};
use uuid::Uuid;

use super::history::{History, NARROWED_CRASHES};
use super::job::{Context, Job};
use super::ranges::size;
use super::state::{EVERYTHING, Lease, LeaseChange};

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
        } else if damage.kind() == DamageKind::GivenUp || failures >= self.max_failures(cx) {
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
        let leases = self.state().leases_of(trainer);
        let leases: Vec<_> = leases.map(|(id, lease)| (id, lease.clone())).collect();
        if leases.is_empty() {
            return;
        }
        let cause = shorten(cause, limits::CAUSE_BYTES);
        let text = format!("took back {} leases: {cause}", leases.len());
        cx.output.notices.push(self.warning_about(trainer, text));

        let held = size(leases.iter().flat_map(|(_, lease)| lease.remaining.iter()));
        let had_one_record = death == Death::Reported && held == 1;
        let blamed = self.most_suspect(trainer, &leases);
        let is_group = self.trainers[&trainer].group;
        for (id, lease) in leases {
            let History {
                failures, crashes, ..
            } = lease.history;
            let crashes = match crashes {
                // A group reads too many records at once for its death to point to any of them.
                _ if is_group => crashes,
                _ if had_one_record => crashes.max(NARROWED_CRASHES).saturating_add(1),
                // A first attempt is delivered before the master hears of its start.
                0 => 1,
                _ if !lease.started => crashes,
                NARROWED_CRASHES.. if blamed != Some(id) => crashes,
                _ => crashes.saturating_add(1),
            };
            let is_blamed = crashes > lease.history.crashes;
            let range = EVERYTHING;
            let change =
                if is_blamed && crashes.saturating_sub(NARROWED_CRASHES) >= self.max_failures(cx) {
                    let first = lease.remaining.first().map_or(0, |first| first.start);
                    self.warn_of_failure(cx, Some(trainer), first, &cause);
                    let cause = cause.clone();
                    LeaseChange::Failed { range, cause }
                } else {
                    LeaseChange::Lost {
                        range,
                        failures,
                        crashes,
                    }
                };
            self.record_lease(cx, trainer, id, change);
        }
    }

    /// The one-record lease that a trainer's death counts against, if any.
    ///
    /// A caller whose commits lag can have several in hand. The newest is blamed first, and is then
    /// dealt ahead of the others, so that it can prove healthy. Blame then passes to a record
    /// that was in hand both times.
    fn most_suspect(&mut self, trainer: Uuid, leases: &[(u64, Lease)]) -> Option<u64> {
        let lone = leases
            .iter()
            .filter(|(_, lease)| lease.started && lease.history.crashes >= NARROWED_CRASHES);
        let lone: Vec<_> = lone
            .filter_map(|(id, lease)| Some((*id, lease.remaining.first()?.start, lease.history)))
            .collect();
        let reading = self.trainers[&trainer].reading_alone;
        if reading.is_some_and(|reading| lone.iter().all(|(id, ..)| *id != reading)) {
            return None;
        }
        let evidence = |(id, offset, history): &(u64, u64, History)| {
            (history.crashes, self.died_together.contains(offset), *id)
        };
        let (.., blamed) = lone.iter().map(evidence).max()?;
        if lone.len() > 1 {
            let offsets = lone.iter().map(|(_, offset, _)| *offset);
            self.died_together.extend(offsets);
        }
        Some(blamed)
    }
}
