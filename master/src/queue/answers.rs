//! Answers each held request once there is news for its trainer, or its hold has run out.

use std::collections::BTreeSet;

use croupier_proto::v1::{Failure, HeartbeatResponse, Standing, Verdict};
use croupier_proto::{Error, limits};
use uuid::Uuid;

use super::command::Reply;
use super::history::Company;
use super::job::{Context, Job};
use super::trainer::{Request, Trainer, Viewpoint};
use super::types::Millis;

/// The most ledgers in one heartbeat's reply.
const FAILED_PASSES: usize = 8;

/// Facts about the current pass, from which each trainer's `Standing` (its verdict) is derived.
struct PassSummary {
    pass: u64,
    /// The `Company` of the least restricted range in todo. `None` if there is nothing to deal.
    todo: Option<Company>,
    max_failures: u32,
    all_failed: bool,
    stalled: bool,
    // These two fields are set only once todo is empty.
    stalemate: bool,
    only_holder: Option<Uuid>,
}

impl PassSummary {
    fn standing(&self, viewpoint: &Viewpoint, is_only_holder: bool) -> Standing {
        let takes_todo =
            (self.todo).is_some_and(|todo| viewpoint.hand.takes(todo, self.max_failures));
        let verdict = match viewpoint.pass {
            None => Verdict::Unspecified,
            Some(asked) if asked < self.pass => Verdict::PassFinished,
            Some(_) if self.all_failed => Verdict::AllTasksFailed,
            Some(asked) if asked > self.pass && self.stalled => Verdict::PassStalled,
            Some(asked) if asked > self.pass => Verdict::PassNotStarted,
            Some(_) if takes_todo => Verdict::Dealing,
            Some(_) => Verdict::NoMoreTasks,
        };
        // These flags matter only to a blocked caller. Setting them would wake other trainers.
        let waits = verdict == Verdict::NoMoreTasks && viewpoint.is_blocked;
        Standing {
            pass: self.pass,
            verdict: verdict.into(),
            awaits_commits: waits && (self.stalemate || is_only_holder),
            withheld: waits && self.todo.is_some(),
        }
    }
}

fn is_news(standing: Standing, viewpoint: &Viewpoint) -> bool {
    match standing.verdict() {
        Verdict::NoMoreTasks | Verdict::PassNotStarted if viewpoint.polled => false,
        _ => !viewpoint.has_seen(standing),
    }
}

impl Job {
    fn summarise(&self, cx: &Context) -> PassSummary {
        let passed = |at: Option<Millis>| at.is_some_and(|at| at <= cx.now);
        let (todo, holders) = (self.easiest_todo(cx), &self.state().holders);
        let is_dealt = todo.is_none() && self.state().parked.is_empty();
        PassSummary {
            pass: self.state().pass(),
            todo,
            max_failures: self.max_failures(cx),
            all_failed: self.all_failed(),
            stalled: passed(self.stalls_at(cx)),
            stalemate: is_dealt && passed(self.stalemate_at(cx)),
            only_holder: holders
                .keys()
                .next()
                .copied()
                .filter(|_| is_dealt && holders.len() == 1),
        }
    }

    /// The trainers whose requests may be due: those that were updated, those whose time is up,
    /// and those whose standing may have changed.
    fn answer_candidates(&mut self, now: Millis, summary: &PassSummary) -> BTreeSet<Uuid> {
        let mut candidates = self.trainers.take_updated();
        let indexes = self.trainers.indexes();
        for (_, ids) in indexes.request_deadlines.range(..=now) {
            candidates.extend(ids);
        }
        for (viewpoint, ids) in indexes.viewpoints.range(..) {
            if is_news(summary.standing(&viewpoint, false), &viewpoint) {
                candidates.extend(ids);
            }
        }
        candidates.extend(summary.only_holder);
        candidates
    }

    /// The standing to answer a trainer with. `None` unless the trainer has a request that is due.
    fn due_standing(&self, now: Millis, id: Uuid, summary: &PassSummary) -> Option<Standing> {
        let trainer = self.trainers.get(&id)?;
        let (request, viewpoint) = (trainer.request.as_ref()?, trainer.viewpoint()?);
        let standing = summary.standing(&viewpoint, summary.only_holder == Some(id));
        let is_due = is_news(standing, &viewpoint)
            || !request.leases.is_empty()
            || request.share_with > 0
            || !trainer.read_by_others.is_empty()
            || request.until <= now
            || self.lost_leases(id).next().is_some();
        is_due.then_some(standing)
    }

    pub(super) fn answer(&mut self, cx: &mut Context) {
        let summary = self.summarise(cx);
        for id in self.answer_candidates(cx.now, &summary) {
            let Some(standing) = self.due_standing(cx.now, id, &summary) else {
                continue;
            };
            let lost = self.lost_leases(id).collect();
            let request = self.trainers.update(id, |trainer| trainer.request.take());
            let Some(mut request) = request.flatten() else {
                continue;
            };
            // A restore or a timeout may have taken back leases that were already in the reply.
            request
                .leases
                .retain(|lease| self.state().lease(id, lease.id).is_some());
            let ticket = request.ticket;
            let reply = if self.trainers[&id].polled {
                self.poll_reply(&self.trainers[&id], request, standing)
            } else {
                self.heartbeat_reply(id, request, standing, lost)
            };
            cx.output.replies.push((ticket, reply));
        }
    }

    pub(super) fn refuse_waiting(&mut self, cx: &mut Context, error: &Error) {
        self.trainers.update_all(|trainer| {
            if let Some(request) = trainer.request.take() {
                cx.output.replies.push((request.ticket, Err(error.clone())));
            }
        });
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
        let read_by_others = self
            .trainers
            .update(id, |trainer| std::mem::take(&mut trainer.read_by_others));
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
            uncounted: request.uncounted,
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
