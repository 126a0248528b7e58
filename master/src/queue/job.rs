//! One job's data, and the only way to change its stored state.

use std::collections::BTreeMap;
use std::sync::Arc;

use croupier_plan::{PassOrder, Plan};
use croupier_proto::limits;
use croupier_proto::v1::SourceStatus;
use uuid::Uuid;

use super::change::{JobChange, LeaseChange};
use super::output::{Change, Notice, Output};
use super::state::{Holder, JobState, Lease};
use super::trainer::Trainer;
use super::trainers::Trainers;
use super::types::{JobId, Millis, Settings};
use super::unreadable_file::UnreadableFile;

/// What a job is given for each command and each tick.
pub(super) struct Context<'a> {
    pub now: Millis,
    pub settings: &'a Settings,
    pub output: &'a mut Output,
}

#[derive(Debug)]
pub(super) struct Job {
    pub id: JobId,
    pub plan: Arc<Plan>,
    /// Private, so that it changes only through `record`.
    state: JobState,
    pub order: PassOrder,
    /// Has an entry for every holder of a lease.
    pub trainers: Trainers,
    /// Has an entry for every file with parked ranges.
    pub unreadable: BTreeMap<usize, UnreadableFile>,
    /// When any trainer was last heard from.
    pub heard_at: Millis,
    /// When the save grant's period began, or began afresh.
    pub granted_at: Millis,
    /// Records reported since this queue began, for rates.
    pub consumed: u64,
    /// The job's counts as a source of a mix. Not stored, since every heartbeat repeats them.
    pub source: Option<SourceStatus>,
    /// When the job's next tick is due, as entered in the queue's agenda.
    pub due: Option<Millis>,
}

impl Job {
    pub fn new(id: JobId, state: JobState, plan: Arc<Plan>, now: Millis) -> Self {
        let mut trainers = Trainers::default();
        for (holder, leases) in &state.holders {
            let trainer = Trainer {
                polled: leases.values().any(|lease| lease.holder == Holder::Poller),
                is_holder: true,
                suspicion: suspicion(state.leases_of(*holder)),
                ..Trainer::new(now)
            };
            trainers.insert(*holder, trainer);
        }
        let parked = state.parked.keys();
        Self {
            id,
            unreadable: parked
                .map(|file| (*file, UnreadableFile::new(now)))
                .collect(),
            order: PassOrder::new(plan.clone(), state.pass()),
            plan,
            trainers,
            state,
            heard_at: now,
            granted_at: now,
            consumed: 0,
            source: None,
            due: None,
        }
    }

    pub fn state(&self) -> &JobState {
        &self.state
    }

    /// Applies a change to the state, and adds it to the output for the journal to store.
    pub fn record(&mut self, cx: &mut Context, change: JobChange) {
        self.state.apply(&change);
        match change {
            JobChange::Lease { trainer, id, .. } => {
                let state = &self.state;
                let lease = state.lease(trainer, id);
                let is_suspect = lease.is_some_and(|it| it.history.is_suspect());
                self.trainers.update(trainer, |known| {
                    known.is_holder = state.holders.contains_key(&trainer);
                    known.has_processed_all &= lease.is_none_or(|it| known.has_processed(id, it));
                    if is_suspect || known.suspicion > 0 {
                        known.suspicion = suspicion(known.unprocessed(state, trainer));
                    }
                });
            }
            JobChange::SuspectsCleared => {
                for holder in self.state.holders.keys() {
                    self.trainers.update(*holder, |known| {
                        known.suspicion = suspicion(known.unprocessed(&self.state, *holder));
                    });
                }
            }
            JobChange::PassEnded { .. }
            | JobChange::Restored { .. }
            | JobChange::PassReopened { .. } => {
                self.unreadable.clear();
                self.order = PassOrder::new(self.plan.clone(), self.state.pass());
                self.trainers.update_all(|trainer| {
                    (trainer.is_holder, trainer.suspicion) = (false, 0);
                    trainer.restart_wait(cx.now);
                });
            }
            JobChange::Settings(_)
            | JobChange::Passes(_)
            | JobChange::ReportedDone(_)
            | JobChange::ReportedFailed { .. }
            | JobChange::Settled { .. }
            | JobChange::RepeatsExpected { .. }
            | JobChange::FailedRetried
            | JobChange::SaveGrant(_)
            | JobChange::Unparked { .. }
            | JobChange::ParkedFailed { .. } => {}
        }
        cx.output.changes.push(Change::Job(self.id, change));
    }

    pub fn record_lease(&mut self, cx: &mut Context, trainer: Uuid, id: u64, change: LeaseChange) {
        self.record(
            cx,
            JobChange::Lease {
                trainer,
                id,
                change,
            },
        );
    }

    pub fn notice(&self, text: String) -> Notice {
        let (job, pass) = (self.state.name.clone(), self.state.pass());
        Notice {
            warning: false,
            job,
            pass,
            trainer: None,
            task: None,
            text,
        }
    }

    pub fn warning_about(&self, trainer: Uuid, text: String) -> Notice {
        let label = self
            .trainers
            .get(&trainer)
            .map(|known| known.label(trainer));
        Notice {
            warning: true,
            trainer: label,
            ..self.notice(text)
        }
    }

    /// Whether every record of the pass has failed. Such a pass waits for an operator.
    pub fn all_failed(&self) -> bool {
        self.state.ledger.failed == self.state.records
    }

    pub fn max_failures(&self, cx: &Context) -> u32 {
        let own = self.state().settings.max_failures;
        own.unwrap_or(cx.settings.max_failures)
    }

    pub fn task_timeout(&self, cx: &Context) -> Millis {
        self.state()
            .settings
            .task_timeout
            .unwrap_or(cx.settings.task_timeout)
    }

    /// A broken data set can fail a million times, so each cause is logged once a pass.
    pub fn warn_of_failure(
        &self,
        cx: &mut Context,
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
            cx.output.notices.push(Notice {
                warning: true,
                task: Some(offset),
                ..notice
            });
        }
    }
}

pub(super) fn suspicion<'a>(leases: impl Iterator<Item = (u64, &'a Lease)>) -> u32 {
    let histories = leases.map(|(_, lease)| lease.history);
    let suspects = histories.filter(|history| history.is_suspect());
    suspects.map(|history| history.crashes).max().unwrap_or(0)
}
