//! A job's commands, and the order in which a tick applies the rules.

use croupier_plan::Plan;
use croupier_proto::{Error, Position};
use uuid::Uuid;

use super::change::JobChange;
use super::command::{Command, Reply};
use super::job::{Context, Job};
use super::output::Notice;
use super::state::{JobSettings, SaveGrant};
use super::types::{Millis, Ticket};

impl Job {
    /// Runs one command. `Ok(None)` means that the reply is held, and `tick` will send it.
    pub(super) fn handle(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        command: Command,
    ) -> Result<Option<Reply>, Error> {
        let reply = match command {
            Command::Heartbeat(trainer, request) => {
                self.heartbeat(cx, ticket, trainer, *request).map(|()| None)
            }
            Command::Poll(trainer, poll) => self.poll(cx, ticket, trainer, poll),
            Command::Report(trainer, report) => self
                .lone_report(cx, trainer, &report)
                .map(|()| Some(Reply::Done)),
            Command::Disconnected(trainer, connection) => {
                self.note_disconnection(cx, trainer, connection);
                Ok(Some(Reply::Done))
            }
            Command::SetDataset(plan, settings) => self.join(cx, &plan, settings).map(Some),
            Command::SetPasses(passes) => {
                if self.state().passes != Some(passes) {
                    self.record(cx, JobChange::Passes(passes));
                }
                Ok(Some(Reply::Done))
            }
            Command::Restore(request, position) => self.restore(cx, request, &position).map(Some),
            Command::SkipPass(pass) => self.skip_pass(cx, pass).map(Some),
            Command::ListFailed(pass, offset) => self.list_failed(pass, offset).map(Some),
            Command::RetryFailed(pass) => self.retry_failed(cx, pass).map(Some),
            Command::RequestSaveModel(trainer, duration) => {
                Ok(Some(self.grant_save(cx, trainer, duration)))
            }
            Command::Status => Ok(Some(Reply::Status(vec![self.status(cx.now)]))),
            Command::Position => Ok(Some(Reply::Position(self.position()))),
            Command::Plan => Ok(Some(Reply::Plan(self.plan.clone()))),
            Command::Delete => Err(Error::Internal("only the queue deletes jobs".to_owned())),
        };
        // Advance now, so that the next command in this batch does not see a pass with nothing
        // left.
        self.advance(cx);
        reply
    }

    /// Applies timeouts, deals and answers. Returns when the next tick is due.
    pub(super) fn tick(&mut self, cx: &mut Context) -> Option<Millis> {
        self.expire(cx);
        self.try_unreadable(cx);
        self.advance(cx);
        // Check again, because `advance` may have begun a new pass, which restarts every wait.
        self.expire(cx);
        self.deal(cx);
        self.deal_to_groups(cx);
        self.ask_to_share(cx);
        self.answer(cx);
        self.next_deadline(cx)
    }

    pub(super) fn advance(&mut self, cx: &mut Context) {
        if self.state().todo().next().is_none()
            && self.state().holders.is_empty()
            && !self.all_failed()
        {
            self.end_pass(cx);
        }
    }

    pub(super) fn end_pass(&mut self, cx: &mut Context) {
        let ledger = self.describe(&self.state().ledger, cx.now);
        let text = format!(
            "pass finished in {} ms: {} records done, {} dealt again, {} failed, {} skipped",
            ledger.duration_ms, ledger.done, ledger.redealt, ledger.failed, ledger.skipped
        );
        // A tiny source of a mix finishes passes so often that logging each would flood the log.
        if self.source.is_none() || ledger.failed > 0 {
            cx.output.notices.push(Notice {
                warning: ledger.failed > 0,
                ..self.notice(text)
            });
        }
        self.record(cx, JobChange::PassEnded { at: cx.now });
    }

    fn join(&mut self, cx: &mut Context, plan: &Plan, asked: JobSettings) -> Result<Reply, Error> {
        if let Some(difference) = self.plan.difference(plan) {
            return Err(Error::DatasetMismatch(format!(
                "job {:?} has another data set: {difference}. Use another job name, or delete the job",
                self.state().name
            )));
        }
        let old = self.state().settings;
        let new = JobSettings {
            task_timeout: asked.task_timeout.or(old.task_timeout),
            max_failures: asked.max_failures.or(old.max_failures),
            temporary: old.temporary,
        };
        if new != old {
            self.record(cx, JobChange::Settings(new));
        }
        self.heard_at = cx.now;
        Ok(Reply::Pass(self.state().pass()))
    }

    pub(super) fn position(&self) -> Position {
        let mut position = Position::new(self.plan.info(), self.state().pass());
        for consumed in self.state().unconsumed().gaps(&(0..self.state().records)) {
            position.insert(consumed);
        }
        position
    }

    fn restore(
        &mut self,
        cx: &mut Context,
        request: Uuid,
        position: &Position,
    ) -> Result<Reply, Error> {
        position.check_dataset(self.plan.info())?;
        if !self.state().restores.contains(&request) {
            let (pass, consumed) = (position.pass(), position.offsets().collect());
            self.record(
                cx,
                JobChange::Restored {
                    request,
                    pass,
                    consumed,
                    at: cx.now,
                },
            );
            let text = format!("restored, with {} records consumed", position.consumed());
            cx.output.notices.push(self.notice(text));
            self.advance(cx);
        }
        Ok(Reply::Pass(self.state().pass()))
    }

    fn skip_pass(&mut self, cx: &mut Context, pass: u64) -> Result<Reply, Error> {
        let current = self.state().pass();
        if pass > current {
            return Err(Error::PassNotStarted(format!(
                "cannot skip pass {pass}: the job is at pass {current}"
            )));
        }
        if pass == current {
            self.end_pass(cx);
        }
        Ok(Reply::Pass(self.state().pass()))
    }

    fn grant_save(&mut self, cx: &mut Context, trainer: Uuid, duration: Millis) -> Reply {
        let left = self
            .grant_ends_at()
            .map_or(0, |end| end.saturating_sub(cx.now));
        if left > 0
            && self
                .state()
                .save_grant
                .is_some_and(|grant| grant.trainer != trainer)
        {
            return Reply::Granted(false);
        }
        self.granted_at = cx.now;
        self.record(
            cx,
            JobChange::SaveGrant(Some(SaveGrant {
                trainer,
                duration: duration.max(left),
            })),
        );
        Reply::Granted(true)
    }
}
