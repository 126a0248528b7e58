//! Describes a job for people and programs.

use croupier_proto::message;
use croupier_proto::v1::{self, Failure, JobStatus, TrainerStatus};

use super::job::Job;
use super::ledger::Ledger;
use super::ranges::size;
use super::types::Millis;

impl Job {
    pub(super) fn status(&self, now: Millis) -> JobStatus {
        let state = self.state();
        let live = self.trainers.iter().filter(|(_, trainer)| !trainer.closed);
        let reader = (self.trainers.iter()).find(|(_, it)| it.reads_without_leases && !it.closed);
        let unleased = reader.map_or(0, |_| size(state.fresh.iter()));
        let mut trainers: Vec<_> = live
            .map(|(&id, trainer)| {
                message!(TrainerStatus {
                    id: id.to_string(),
                    name: trainer.label(id),
                    leases: state.leases_of(id).count() as u32,
                    pending: state
                        .leases_of(id)
                        .map(|(_, lease)| size(lease.remaining.iter()))
                        .sum::<u64>()
                        + unleased * u64::from(trainer.reads_without_leases),
                    consumed: trainer.consumed,
                    waits: trainer.waits,
                    silent_ms: now.saturating_sub(trainer.heard_at),
                    idle_ms: now.saturating_sub(trainer.progress_at),
                    waiting_for_pass: trainer
                        .blocked_since
                        .and(trainer.pass)
                        .filter(|pass| *pass >= state.pass()),
                })
            })
            .collect();
        trainers.sort_by(|a, b| a.name.cmp(&b.name));
        let so_far = self.describe(&state.ledger, now);
        message!(JobStatus {
            name: state.name.clone(),
            dataset: Some(self.plan.info().clone()),
            pass: so_far.pass,
            elapsed_ms: so_far.duration_ms,
            todo: size(state.todo()) - unleased,
            pending: size(state.pending()) + unleased,
            done: so_far.done,
            failed: so_far.failed,
            redealt: so_far.redealt,
            trainers,
            consumed: self.consumed,
            source: self.source.clone(),
            passes: state.passes,
            finished: state.is_finished(),
            suspects: size(state.suspects()),
            processed: self.processed(),
            failures: so_far.failures,
            ledgers: state
                .ledgers
                .iter()
                .map(|ledger| self.describe(ledger, ledger.ended))
                .collect(),
        })
    }

    /// A ledger as callers see it, with its duration counted up to `ended`.
    pub(super) fn describe(&self, ledger: &Ledger, ended: Millis) -> v1::Ledger {
        let causes = ledger.causes.iter();
        let mut failures: Vec<_> = causes
            .map(|cause| {
                message!(Failure {
                    cause: cause.text.clone(),
                    ranges: cause.ranges,
                    records: cause.records,
                })
            })
            .collect();
        failures.sort_by(|a, b| {
            b.records
                .cmp(&a.records)
                .then_with(|| a.cause.cmp(&b.cause))
        });
        message!(v1::Ledger {
            pass: ledger.pass,
            done: ledger.done,
            redealt: ledger.redealt,
            failed: ledger.failed,
            given_up: size(ledger.given_up.iter()),
            skipped: self.state().records - ledger.done - ledger.failed,
            duration_ms: ended.saturating_sub(ledger.began),
            failures,
        })
    }
}
