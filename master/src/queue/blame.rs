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

use super::Notice;
use super::job::{Job, Step};
use super::ranges::size;
use super::state::{EVERYTHING, History, LeaseChange};

/// From this many crashes on, a range is read unmixed, in leases of at most `SUSPECT_RECORDS`.
pub(super) const SUSPECT_CRASHES: u32 = 2;
const SUSPECT_RECORDS: u64 = 256;
/// From this many crashes on, a range is dealt one record at a time.
const NARROWED_CRASHES: u32 = 3;

impl History {
    pub(super) fn is_suspect(&self) -> bool {
        self.crashes >= SUSPECT_CRASHES
    }

    /// The most records that one lease on this range may hold.
    pub(super) fn longest_lease(&self) -> u64 {
        match self.crashes {
            NARROWED_CRASHES.. => 1,
            SUSPECT_CRASHES.. => SUSPECT_RECORDS,
            _ => u64::MAX,
        }
    }
}

/// How much is known of a trainer's last moment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Death {
    /// It may have gone on after its last report.
    TimedOut,
    /// Its last report left exactly the records in hand.
    Reported,
}

impl Job {
    pub(super) fn max_failures(&self, step: &Step) -> u32 {
        let own = self.state().settings.max_failures;
        own.unwrap_or(step.settings.max_failures)
    }

    /// Ends the attempt at the part of lease `id` that its trainer will not consume.
    pub(super) fn take_damage(&mut self, step: &mut Step, trainer: Uuid, id: u64, damage: &Damage) {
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
            self.record_lease(step, trainer, id, LeaseChange::Parked { range, file });
            self.note_unreadable(step, trainer, id, file, cause);
        } else if damage.kind() == DamageKind::GivenUp || failures >= self.max_failures(step) {
            self.warn_of_failure(step, Some(trainer), first, &cause);
            self.record_lease(step, trainer, id, LeaseChange::Failed { range, cause });
        } else {
            let change = LeaseChange::Lost {
                range,
                failures,
                crashes: history.crashes,
            };
            self.record_lease(step, trainer, id, change);
        }
    }

    /// Takes all leases from a trainer that has died, or is stuck.
    pub(super) fn revoke(&mut self, step: &mut Step, trainer: Uuid, death: Death, cause: &str) {
        let leases = self.state().leases_of(trainer);
        let leases: Vec<_> = leases.map(|(id, lease)| (id, lease.clone())).collect();
        if leases.is_empty() {
            return;
        }
        let cause = shorten(cause, limits::CAUSE_BYTES);
        let text = format!("took back {} leases: {cause}", leases.len());
        step.output.notices.push(self.warning_about(trainer, text));

        let held = size(leases.iter().flat_map(|(_, lease)| lease.remaining.iter()));
        let had_one_record = death == Death::Reported && held == 1;
        // A trainer that does not say which record it works on reads its leases in order.
        let newest = leases
            .iter()
            .rfind(|(_, lease)| lease.started && lease.history.crashes >= NARROWED_CRASHES);
        let alone = self.trainers[&trainer].reading_alone;
        let alone = alone.or(newest.map(|(id, _)| *id));
        for (id, lease) in leases {
            let History {
                failures, crashes, ..
            } = lease.history;
            let crashes = match crashes {
                _ if had_one_record => crashes.max(NARROWED_CRASHES).saturating_add(1),
                // A first attempt is delivered before the master hears of its start.
                0 => 1,
                _ if !lease.started => crashes,
                NARROWED_CRASHES.. if alone != Some(id) => crashes,
                _ => crashes.saturating_add(1),
            };
            let is_blamed = crashes > lease.history.crashes;
            let range = EVERYTHING;
            let change = if is_blamed
                && crashes.saturating_sub(NARROWED_CRASHES) >= self.max_failures(step)
            {
                let first = lease.remaining.first().map_or(0, |first| first.start);
                self.warn_of_failure(step, Some(trainer), first, &cause);
                let cause = cause.clone();
                LeaseChange::Failed { range, cause }
            } else {
                LeaseChange::Lost {
                    range,
                    failures,
                    crashes,
                }
            };
            self.record_lease(step, trainer, id, change);
        }
    }

    /// A broken data set can fail a million times, so each cause is logged once a pass.
    pub(super) fn warn_of_failure(
        &self,
        step: &mut Step,
        trainer: Option<Uuid>,
        offset: u64,
        cause: &str,
    ) {
        let causes = &self.state().ledger.causes;
        if causes.len() < limits::CAUSES && causes.iter().all(|known| known.text != cause) {
            let text = format!("gave up on records: {cause}");
            let notice = match trainer {
                Some(trainer) => self.warning_about(trainer, text),
                None => self.notice(text),
            };
            step.output.notices.push(Notice {
                warning: true,
                task: Some(offset),
                ..notice
            });
        }
    }
}
