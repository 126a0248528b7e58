//! Lists a pass's failed records, and deals them again.

use croupier_proto::Error;

use super::change::JobChange;
use super::command::Reply;
use super::failed_ranges::{FailedRanges, PAGE_RECORDS};
use super::job::{Context, Job};
use super::ledger::Ledger;
use super::ranges::{clip, size};

impl Job {
    pub(super) fn list_failed(&self, pass: u64, offset: u64) -> Result<Reply, Error> {
        let list = &self.listed_ledger(pass)?.list;
        let rest = offset.min(self.state().records)..u64::MAX;
        let ranges = list.ranges.overlapping(&rest).take(PAGE_RECORDS + 1);
        Ok(Reply::Failed(Box::new(FailedRanges {
            plan: self.plan.clone(),
            pass,
            ranges: ranges
                .map(|(range, at)| (clip(range, &rest), *at))
                .collect(),
            causes: list.causes.clone(),
        })))
    }

    pub(super) fn retry_failed(
        &mut self,
        cx: &mut Context,
        pass: Option<u64>,
    ) -> Result<Reply, Error> {
        let pass = pass.unwrap_or_else(|| self.pass_to_retry());
        let records = self.listed_ledger(pass)?.failed;
        if records > 0 {
            if pass < self.state().pass() {
                self.check_reopening(pass)?;
                self.record(cx, JobChange::PassReopened { at: cx.now });
            }
            self.record(cx, JobChange::FailedRetried);
            let text = format!("{records} failed records will be dealt again");
            cx.output.notices.push(self.notice(text));
        }
        let pass = self.state().pass();
        Ok(Reply::Retried { pass, records })
    }

    /// The previous pass if it can be reopened, or else the current one.
    fn pass_to_retry(&self) -> u64 {
        let current = self.state().pass();
        let can_reopen =
            |&pass: &u64| self.listed_ledger(pass).is_ok() && self.check_reopening(pass).is_ok();
        current.checked_sub(1).filter(can_reopen).unwrap_or(current)
    }

    fn listed_ledger(&self, pass: u64) -> Result<&Ledger, Error> {
        let (state, current) = (self.state(), self.state().pass());
        if pass > current {
            return Err(Error::PassNotStarted(format!(
                "pass {pass} has not started; the job is at pass {current}"
            )));
        }
        let mut ledgers = state.ledgers.iter().chain([&state.ledger]);
        let ledger = ledgers.rfind(|ledger| ledger.pass == pass);
        ledger.filter(|ledger| ledger.is_listed()).ok_or_else(|| {
            Error::InvalidArgument(format!(
                "job {:?} no longer knows which records failed in pass {pass}: that pass is too \
                 old, ended under an earlier version, or was passed over by a restore",
                state.name
            ))
        })
    }

    /// Refuses to reopen `pass` once any work on a later pass has begun, because a job can be at
    /// only one pass at a time.
    fn check_reopening(&self, pass: u64) -> Result<(), Error> {
        let (state, current) = (self.state(), self.state().pass());
        let mut live = self.trainers.values().filter(|trainer| !trainer.closed);
        let obstacle = if pass + 1 < current {
            format!("the job has gone on to pass {current}")
        } else if size(state.fresh.iter()) < state.records {
            format!("records of pass {current} have been dealt")
        } else if live.any(|trainer| trainer.pass > Some(pass)) {
            format!("a trainer has asked for pass {current} or a later one")
        } else {
            return Ok(());
        };
        Err(Error::InvalidArgument(format!(
            "cannot retry pass {pass} of job {:?}: {obstacle}. Each later pass tries the failed \
             records again",
            state.name
        )))
    }
}
