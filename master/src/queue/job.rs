//! One job: its commands, and the order in which it settles.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use croupier_proto::v1::SourceStatus;
use croupier_proto::{Error, Position};
use uuid::Uuid;

use super::attention::Attention;
use super::state::{JobChange, JobSettings, JobState, LeaseChange, SaveGrant};
use super::trainer::Trainer;
use super::unreadable::UnreadableFile;
use super::{Change, Command, JobId, Millis, Notice, Output, Reply, Settings, Ticket};
use croupier_plan::{PassOrder, Plan};

/// What a job is given each time it runs.
pub(super) struct Step<'a> {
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
    pub trainers: BTreeMap<Uuid, Trainer>,
    /// Has an entry for every file with parked ranges.
    pub unreadable: BTreeMap<usize, UnreadableFile>,
    /// The offsets of one-record leases that were in hand with others at a death.
    pub died_together: BTreeSet<u64>,
    pub attention: Attention,
    /// When any trainer was last heard from.
    pub heard_at: Millis,
    /// When the save grant's period began, or began afresh.
    pub granted_at: Millis,
    /// Records reported since this queue began, for rates.
    pub consumed: u64,
    /// Its account as a source of a mix. It is not stored, since every heartbeat brings it.
    pub source: Option<SourceStatus>,
    /// Its place in the queue's agenda.
    pub due: Option<Millis>,
}

impl Job {
    pub fn new(id: JobId, state: JobState, plan: Arc<Plan>, now: Millis) -> Self {
        let trainers = state.holders.iter().map(|(trainer, leases)| {
            (
                *trainer,
                Trainer {
                    polled: leases.values().any(|lease| lease.polled),
                    ..Trainer::new(now)
                },
            )
        });
        let parked = state.parked.keys();
        Self {
            id,
            unreadable: parked
                .map(|file| (*file, UnreadableFile::new(now)))
                .collect(),
            order: PassOrder::new(plan.clone(), state.pass()),
            plan,
            trainers: trainers.collect(),
            state,
            died_together: BTreeSet::new(),
            attention: Attention::default(),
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

    /// Makes a change, and has it stored.
    pub fn record(&mut self, step: &mut Step, change: JobChange) {
        self.state.apply(&change);
        match change {
            JobChange::Lease { trainer, .. } => self.touch(step, trainer),
            JobChange::PassEnded { .. }
            | JobChange::Restored { .. }
            | JobChange::PassReopened { .. } => {
                self.unreadable.clear();
                self.died_together.clear();
                self.order = PassOrder::new(self.plan.clone(), self.state.pass());
                self.restart_waits(step.now);
                self.attention.widen();
            }
            JobChange::Settings(_) => self.attention.widen(),
            JobChange::FailedRetried
            | JobChange::SaveGrant(_)
            | JobChange::Unparked { .. }
            | JobChange::ParkedFailed { .. } => {}
        }
        step.output.changes.push(Change::Job(self.id, change));
    }

    pub fn record_lease(&mut self, step: &mut Step, trainer: Uuid, id: u64, change: LeaseChange) {
        self.record(
            step,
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

    /// `None` means that the reply comes from `settle`.
    pub fn handle(
        &mut self,
        step: &mut Step,
        ticket: Ticket,
        command: Command,
    ) -> Result<Option<Reply>, Error> {
        let reply = match command {
            Command::Heartbeat(trainer, request) => self
                .heartbeat(step, ticket, trainer, *request)
                .map(|()| None),
            Command::Poll(trainer, poll) => self.poll(step, ticket, trainer, poll),
            Command::Report(trainer, report) => self
                .lone_report(step, trainer, &report)
                .map(|()| Some(Reply::Done)),
            Command::SetDataset(plan, settings) => self.join(step, &plan, settings).map(Some),
            Command::Restore(request, position) => self.restore(step, request, &position).map(Some),
            Command::SkipPass(pass) => self.skip_pass(step, pass).map(Some),
            Command::ListFailed(pass, offset) => self.list_failed(pass, offset).map(Some),
            Command::RetryFailed(pass) => self.retry_failed(step, pass).map(Some),
            Command::RequestSaveModel(trainer, duration) => {
                Ok(Some(self.grant_save(step, trainer, duration)))
            }
            Command::Status => Ok(Some(Reply::Status(vec![self.status(step.now)]))),
            Command::Position => Ok(Some(Reply::Position(self.position()))),
            Command::Plan => Ok(Some(Reply::Plan(self.plan.clone()))),
            Command::Delete => Err(Error::Internal("only the queue deletes jobs".to_owned())),
        };
        // At once, so that the next command in this batch does not see a pass that is empty.
        self.advance(step);
        reply
    }

    /// Returns when it must be called again.
    pub fn settle(&mut self, step: &mut Step) -> Option<Millis> {
        self.expire(step);
        self.try_unreadable(step);
        self.advance(step);
        // A new pass starts every wait afresh.
        self.expire(step);
        self.deal(step);
        self.deal_to_groups(step);
        self.ask_to_share(step);
        self.answer(step);
        self.next_deadline(step)
    }

    /// Nothing is left to do and nothing was done, so the pass waits for an operator.
    pub fn all_failed(&self) -> bool {
        self.state.ledger.failed == self.state.records
    }

    fn advance(&mut self, step: &mut Step) {
        if self.state.todo().next().is_none() && self.state.holders.is_empty() && !self.all_failed()
        {
            self.end_pass(step);
        }
    }

    fn end_pass(&mut self, step: &mut Step) {
        let ledger = self.describe(&self.state.ledger, step.now);
        let text = format!(
            "pass finished in {} ms: {} records done, {} dealt again, {} failed, {} skipped",
            ledger.duration_ms, ledger.done, ledger.redealt, ledger.failed, ledger.skipped
        );
        // A tiny source of a mix finishes passes all the time.
        if self.source.is_none() || ledger.failed > 0 {
            step.output.notices.push(Notice {
                warning: ledger.failed > 0,
                ..self.notice(text)
            });
        }
        self.record(step, JobChange::PassEnded { at: step.now });
    }

    fn join(&mut self, step: &mut Step, plan: &Plan, asked: JobSettings) -> Result<Reply, Error> {
        if let Some(difference) = self.plan.difference(plan) {
            return Err(Error::DatasetMismatch(format!(
                "job {:?} has another data set: {difference}. Use another job name, or delete the job",
                self.state.name
            )));
        }
        let old = self.state.settings;
        let new = JobSettings {
            task_timeout: asked.task_timeout.or(old.task_timeout),
            max_failures: asked.max_failures.or(old.max_failures),
            temporary: old.temporary,
        };
        if new != old {
            self.record(step, JobChange::Settings(new));
        }
        self.heard_at = step.now;
        Ok(Reply::Pass(self.state.pass()))
    }

    pub fn position(&self) -> Position {
        let mut position = Position::new(self.plan.info(), self.state.pass());
        for consumed in self.state.unconsumed().gaps(&(0..self.state.records)) {
            position.insert(consumed);
        }
        position
    }

    fn restore(
        &mut self,
        step: &mut Step,
        request: Uuid,
        position: &Position,
    ) -> Result<Reply, Error> {
        position.check_dataset(self.plan.info())?;
        if !self.state.restores.contains(&request) {
            let (pass, consumed) = (position.pass(), position.offsets().collect());
            self.record(
                step,
                JobChange::Restored {
                    request,
                    pass,
                    consumed,
                    at: step.now,
                },
            );
            if self.source.is_none() {
                let text = format!("restored, with {} records consumed", position.consumed());
                step.output.notices.push(self.notice(text));
            }
            self.advance(step);
        }
        Ok(Reply::Pass(self.state.pass()))
    }

    fn skip_pass(&mut self, step: &mut Step, pass: u64) -> Result<Reply, Error> {
        let current = self.state.pass();
        if pass > current {
            return Err(Error::PassNotStarted(format!(
                "cannot skip pass {pass}: the job is at pass {current}"
            )));
        }
        if pass == current {
            self.end_pass(step);
        }
        Ok(Reply::Pass(self.state.pass()))
    }

    fn grant_save(&mut self, step: &mut Step, trainer: Uuid, duration: Millis) -> Reply {
        let left = self
            .grant_ends_at()
            .map_or(0, |end| end.saturating_sub(step.now));
        if left > 0
            && self
                .state
                .save_grant
                .is_some_and(|grant| grant.trainer != trainer)
        {
            return Reply::Granted(false);
        }
        self.granted_at = step.now;
        self.record(
            step,
            JobChange::SaveGrant(Some(SaveGrant {
                trainer,
                duration: duration.max(left),
            })),
        );
        Reply::Granted(true)
    }
}
