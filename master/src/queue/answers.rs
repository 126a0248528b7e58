//! Answers the requests that have news, or have been held long enough.

use croupier_proto::v1::{Failure, HeartbeatResponse, Standing, Verdict};
use croupier_proto::{Error, limits};
use uuid::Uuid;

use super::job::{Job, Step};
use super::trainer::{Request, Trainer};
use super::{Millis, Reply};

/// The most ledgers in one heartbeat's reply.
const FAILED_PASSES: usize = 8;

/// What every trainer's standing depends on, worked out once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Outlook {
    pub has_todo: bool,
    all_failed: bool,
    stalled: bool,
    // The rest matter only once todo is empty.
    settled: bool,
    stalemate: bool,
    only_holder: Option<Uuid>,
}

impl Job {
    fn outlook(&self, step: &Step) -> Outlook {
        let passed = |at: Option<Millis>| at.is_some_and(|at| at <= step.now);
        let (has_todo, holders) = (self.state().has_todo(), &self.state().holders);
        let is_dealt = !has_todo && self.state().parked.is_empty();
        Outlook {
            has_todo,
            all_failed: self.all_failed(),
            stalled: passed(self.stalls_at(step)),
            settled: is_dealt && self.none_can_spare(),
            stalemate: is_dealt && passed(self.stalemate_at(step)),
            only_holder: holders
                .keys()
                .next()
                .copied()
                .filter(|_| is_dealt && holders.len() == 1),
        }
    }

    pub(super) fn answer(&mut self, step: &mut Step) {
        let outlook = self.outlook(step);
        let mut due = Vec::new();
        for id in self.take_to_answer(step.now, outlook) {
            let Some(
                trainer @ Trainer {
                    request: Some(request),
                    ..
                },
            ) = self.trainers.get(&id)
            else {
                continue;
            };
            let standing = self.standing(id, trainer, &outlook);
            let news = match standing.verdict() {
                Verdict::NoMoreTasks | Verdict::PassNotStarted if trainer.polled => false,
                _ => request.seen != Some(standing),
            };
            let news = news
                || !request.leases.is_empty()
                || request.share_with > 0
                || !trainer.read_by_others.is_empty();
            if news || request.until <= step.now || self.lost_leases(id).next().is_some() {
                due.push((id, standing));
            } else {
                self.attention.hold(id, request.until);
            }
        }
        for (id, standing) in due {
            let lost = self.lost_leases(id).collect();
            let Some(mut request) = self.trainer(id, step.now).request.take() else {
                continue;
            };
            // A restore or a timeout may have come after these were put in the reply.
            request
                .leases
                .retain(|lease| self.state().lease(id, lease.id).is_some());
            let ticket = request.ticket;
            let reply = if self.trainers[&id].polled {
                self.poll_reply(&self.trainers[&id], request, standing)
            } else {
                self.heartbeat_reply(id, request, standing, lost)
            };
            step.output.replies.push((ticket, reply));
        }
    }

    pub(super) fn refuse_waiting(&mut self, step: &mut Step, error: &Error) {
        let waiting = self
            .trainers
            .values_mut()
            .filter_map(|trainer| trainer.request.take());
        step.output
            .replies
            .extend(waiting.map(|request| (request.ticket, Err(error.clone()))));
    }

    fn standing(&self, id: Uuid, trainer: &Trainer, outlook: &Outlook) -> Standing {
        let pass = self.state().pass();
        let verdict = match trainer.pass {
            None => Verdict::Unspecified,
            Some(asked) if asked < pass => Verdict::PassFinished,
            Some(_) if outlook.all_failed => Verdict::AllTasksFailed,
            Some(asked) if asked > pass && outlook.stalled => Verdict::PassStalled,
            Some(asked) if asked > pass => Verdict::PassNotStarted,
            Some(_) if outlook.has_todo => Verdict::Dealing,
            Some(_) => Verdict::NoMoreTasks,
        };
        // Only a blocked caller cares, and the others should not be woken for it.
        let waits = verdict == Verdict::NoMoreTasks && trainer.blocked_since.is_some();
        Standing {
            pass,
            verdict: verdict.into(),
            settled: waits && outlook.settled,
            awaits_commits: waits && (outlook.stalemate || outlook.only_holder == Some(id)),
        }
    }

    fn explain(&self, verdict: Verdict) -> String {
        let (name, pass) = (&self.state().name, self.state().pass());
        match verdict {
            Verdict::AllTasksFailed => format!(
                "every task of pass {pass} of job {name:?} failed: {}. Mend the cause and run `croupier job retry --job NAME`",
                Failure::summary(&self.describe(&self.state().ledger, 0).failures)
            ),
            Verdict::PassStalled => format!(
                "every trainer of job {name:?} waits for a later pass, but pass {pass} is unfinished, with {} of {} \
                 records done. Read it to its end, or call skip_pass({pass})",
                self.state().ledger.done,
                self.state().records
            ),
            _ => String::new(),
        }
    }

    fn poll_reply(
        &self,
        trainer: &Trainer,
        request: Request,
        standing: Standing,
    ) -> Result<Reply, Error> {
        if let Some(lease) = request.leases.into_iter().next() {
            return Ok(Reply::Lease(lease));
        }
        let verdict = standing.verdict();
        let error = verdict.to_error(
            trainer.pass.unwrap_or(0),
            standing.pass,
            &self.explain(verdict),
        );
        Err(error.unwrap_or_else(|| {
            Error::NoMoreTasks("the job has just changed; ask again".to_owned())
        }))
    }

    fn heartbeat_reply(
        &mut self,
        id: Uuid,
        request: Request,
        standing: Standing,
        lost: Vec<u64>,
    ) -> Result<Reply, Error> {
        let known = self.trainers.get_mut(&id);
        let read_by_others = known.map(|trainer| std::mem::take(&mut trainer.read_by_others));
        let trainer = &self.trainers[&id];
        if trainer.blocked_since.is_some() && standing.verdict() == Verdict::Dealing {
            let held = self.state().leases_of(id).count();
            limits::check(
                "leases that await one trainer's commits",
                held + 1,
                limits::LEASES,
            )?;
        }
        let since = request
            .seen
            .map(|seen| seen.pass)
            .into_iter()
            .chain(trainer.pass)
            .min()
            .unwrap_or(standing.pass);
        let ledgers = &self.state().ledgers;
        let ended_since = ledgers.range(ledgers.partition_point(|ledger| ledger.pass < since)..);
        let failed_passes = ended_since
            .filter(|ledger| ledger.failed > 0)
            .take(FAILED_PASSES);
        Ok(Reply::Heartbeat(Box::new(HeartbeatResponse {
            leases: request.leases,
            lost,
            share_with: request.share_with,
            standing: Some(standing),
            explanation: self.explain(standing.verdict()),
            failed_passes: failed_passes
                .map(|ledger| self.describe(ledger, ledger.ended))
                .collect(),
            dataset: request.describe.then(|| self.plan.info().clone()),
            read_by_others: read_by_others.unwrap_or_default(),
        })))
    }
}
