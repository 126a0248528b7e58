//! Takes in what trainers report. Every report can be repeated, or arrive late.

use std::collections::BTreeSet;
use std::ops::Range;

use croupier_proto::v1::{DamageKind, HeartbeatRequest, LeaseReport};
use croupier_proto::{Error, limits};
use uuid::Uuid;

use super::blame::Death;
use super::command::{Poll, Reply};
use super::groups::GROUP_RANGES;
use super::job::{Context, Job};
use super::state::{EVERYTHING, LeaseChange};
use super::trainer::{Request, Trainer};
use super::types::{Millis, Ticket};

/// The longest that a reply is held. The next heartbeat follows the reply, so an idle trainer is
/// heard from at least once a second.
const USUAL_HOLD_MS: Millis = 800;
/// The same for a trainer that reports its progress without waiting for the reply.
const LONG_HOLD_MS: Millis = 1500;

impl Job {
    pub(super) fn heartbeat(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        id: Uuid,
        heartbeat: HeartbeatRequest,
    ) -> Result<(), Error> {
        if !heartbeat.fingerprint.is_empty()
            && heartbeat.fingerprint != self.plan.info().fingerprint
        {
            let name = &self.state().name;
            return Err(Error::DatasetMismatch(format!(
                "job {name:?} was created again, with another data set"
            )));
        }
        if self
            .trainers
            .get(&id)
            .is_some_and(|trainer| trainer.sequence > heartbeat.sequence)
        {
            return Err(Error::Unavailable(
                "a later heartbeat has replaced this one".to_owned(),
            ));
        }
        let added: usize = heartbeat
            .leases
            .iter()
            .map(|report| report.damaged.len() + report.consumed.len() + report.handed_back.len())
            .sum();
        // A group is dealt a whole position's gaps, and its lanes then split them further.
        let allowed = if heartbeat.group { GROUP_RANGES } else { 0 };
        let held = self.ranges_held(id).saturating_sub(allowed);
        limits::check(
            "separate ranges pending with one trainer",
            added.max(held),
            limits::RANGES,
        )?;
        self.note_request(cx, id, heartbeat.name, false)?;
        // A long document gives tokens for many steps before its record is consumed.
        let source_moved = heartbeat.source.is_some() && heartbeat.source != self.source;
        if source_moved {
            self.source = heartbeat.source;
        }
        self.trainers.update(id, |trainer| {
            trainer.group = heartbeat.group;
            if source_moved {
                trainer.progress_at = cx.now;
            }
        });
        if let Some(cause) = unknown_format(&heartbeat.leases) {
            self.take_back(cx, id, |_| true);
            return Err(Error::BadData(format!(
                "this trainer is too old for the job's files; upgrade Croupier on it: {cause}"
            )));
        }

        let mut listed = BTreeSet::new();
        for report in &heartbeat.leases {
            let was_held = self.state().lease(id, report.id).is_some();
            self.apply_report(cx, id, report);
            // A finished lease is reported again if the first report's reply was still held.
            let is_lost = !was_held && !report.finished;
            if is_lost || self.state().lease(id, report.id).is_some() {
                listed.insert(report.id);
            }
        }
        let forgotten = |lease: u64| lease <= heartbeat.newest_lease && !listed.contains(&lease);
        self.trainers.update(id, |trainer| {
            trainer.reading_alone = heartbeat.reading_alone
        });
        if heartbeat.closing && !heartbeat.crash.is_empty() {
            self.take_back(cx, id, |lease| !listed.contains(&lease));
            let cause = format!("its trainer crashed on it: {}", heartbeat.crash);
            self.revoke(cx, id, Death::Reported, &cause);
        }
        self.take_back(cx, id, |lease| heartbeat.closing || forgotten(lease));

        let leases = self.undelivered(id, heartbeat.newest_lease);
        let hold = if heartbeat.hold && !heartbeat.closing {
            longest_hold(cx, heartbeat.hold_long)
        } else {
            0
        };
        let want = if heartbeat.closing {
            0
        } else {
            (heartbeat.want as usize).min(limits::LEASES_PER_REPLY)
        };
        self.trainers.update(id, |trainer| {
            trainer.sequence = heartbeat.sequence;
            trainer.closed = heartbeat.closing;
            trainer.waits = heartbeat.waits;
            trainer.missed_a_lease = !leases.is_empty();
            trainer.spare = heartbeat.spare.max(u64::from(!leases.is_empty()));
            trainer.ask(
                cx.now,
                heartbeat.pass,
                heartbeat.blocked && leases.is_empty() && !heartbeat.closing,
            );
            trainer.request = Some(Request {
                ticket,
                until: cx.now + hold,
                newest: heartbeat.newest_lease,
                listed: listed.into_iter().collect(),
                want: want.saturating_sub(leases.len()),
                max_records: u64::MAX,
                leases,
                share_with: 0,
                seen: heartbeat.seen,
                describe: heartbeat.fingerprint.is_empty(),
            });
        });
        Ok(())
    }

    pub(super) fn poll(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        id: Uuid,
        poll: Poll,
    ) -> Result<Option<Reply>, Error> {
        self.note_request(cx, id, poll.name, true)?;
        self.trainers.update(id, |trainer| trainer.group = false);
        self.consume(cx, id, poll.finished, EVERYTHING);
        // A poll for an earlier pass may be a late copy, while the caller works on its lease.
        let pass = self.state().pass();
        self.take_back(cx, id, |_| poll.closing || poll.pass > pass);

        let leases = if poll.pass == pass {
            self.undelivered(id, 0)
        } else {
            Vec::new()
        };
        let until = cx.now + poll.wait.min(longest_hold(cx, false));
        self.trainers.update(id, |trainer| {
            trainer.closed = poll.closing;
            trainer.spare = 0;
            trainer.missed_a_lease = !leases.is_empty();
            trainer.ask(cx.now, Some(poll.pass), leases.is_empty() && !poll.closing);
            trainer.request = (!poll.closing).then(|| Request {
                ticket,
                until,
                newest: poll.finished,
                want: usize::from(leases.is_empty()),
                max_records: poll.max_records.max(1),
                leases,
                ..Request::default()
            });
        });
        Ok(poll.closing.then_some(Reply::Done))
    }

    /// A report that comes by itself, from a caller without heartbeats.
    pub(super) fn lone_report(
        &mut self,
        cx: &mut Context,
        id: Uuid,
        report: &LeaseReport,
    ) -> Result<(), Error> {
        if self.state().lease(id, report.id).is_none() {
            let repeated = report.id > 0
                && self
                    .trainers
                    .get(&id)
                    .is_some_and(|known| known.last_finished == report.id);
            return repeated.then_some(()).ok_or_else(|| {
                Error::LeaseLost(format!(
                    "lease {} is from an earlier attempt, pass or restore; drop it and go on",
                    report.id
                ))
            });
        }
        self.apply_report(cx, id, report);
        let finished = self.state().lease(id, report.id).is_none();
        self.heard_at = cx.now;
        self.trainers.update(id, |trainer| {
            trainer.heard_at = cx.now;
            if finished {
                trainer.last_finished = report.id;
            }
        });
        Ok(())
    }

    /// Notes that a trainer is alive, and lets go of the request that its new one replaces.
    fn note_request(
        &mut self,
        cx: &mut Context,
        id: Uuid,
        name: String,
        polled: bool,
    ) -> Result<(), Error> {
        if !self.trainers.contains_key(&id) {
            if self.trainers.len() >= limits::TRAINERS {
                // Those that have left are only remembered in case a late request of theirs comes.
                let left = self.trainers.iter().filter(|(_, trainer)| {
                    trainer.closed && trainer.request.is_none() && !trainer.is_holder
                });
                for id in left.map(|(id, _)| *id).collect::<Vec<_>>() {
                    self.trainers.remove(id);
                }
            }
            limits::check(
                "trainers in this job",
                self.trainers.len() + 1,
                limits::TRAINERS,
            )?;
            self.trainers.insert(id, Trainer::new(cx.now));
        }
        self.heard_at = cx.now;
        let replaced = self.trainers.update(id, |trainer| {
            trainer.name = name;
            trainer.polled = polled;
            trainer.asked_to_share_at = None;
            trainer.heard_at = cx.now;
            trainer.request.take()
        });
        if let Some(replaced) = replaced.flatten() {
            let error = Error::Unavailable(
                "a later request from this trainer has replaced this one".to_owned(),
            );
            cx.output.replies.push((replaced.ticket, Err(error)));
        }
        Ok(())
    }

    fn holds(&self, trainer: Uuid, id: u64, range: &Range<u64>) -> bool {
        !range.is_empty()
            && self
                .state()
                .lease(trainer, id)
                .is_some_and(|lease| lease.remaining.overlaps(range))
    }

    fn apply_report(&mut self, cx: &mut Context, trainer: Uuid, report: &LeaseReport) {
        if report.read {
            self.note_read(cx, trainer, report.id);
        }
        for span in &report.consumed {
            self.consume(cx, trainer, report.id, (*span).into());
        }
        for damage in &report.damaged {
            self.take_damage(cx, trainer, report.id, damage);
        }
        let unwanted = report.keep_until.unwrap_or(u64::MAX)..u64::MAX;
        let spans = report.handed_back.iter().map(|span| Range::from(*span));
        for range in spans.chain([unwanted]) {
            if self.holds(trainer, report.id, &range) {
                self.record_lease(cx, trainer, report.id, LeaseChange::HandedBack(range));
            }
        }
        if report.started
            && self
                .state()
                .lease(trainer, report.id)
                .is_some_and(|lease| !lease.started)
        {
            self.record_lease(cx, trainer, report.id, LeaseChange::Started);
        }
    }

    fn consume(&mut self, cx: &mut Context, trainer: Uuid, id: u64, range: Range<u64>) {
        if !self.holds(trainer, id, &range) {
            return;
        }
        self.note_read(cx, trainer, id);
        self.note_consumed(cx.now, trainer, id, &range);
        let before = self.state().ledger.done;
        self.record_lease(cx, trainer, id, LeaseChange::Consumed(range));
        let consumed = self.state().ledger.done - before;
        self.consumed = self.consumed.wrapping_add(consumed);
        self.trainers.update(trainer, |trainer| {
            trainer.consumed += consumed;
            trainer.progress_at = cx.now;
            trainer.blocked_since = None;
        });
    }

    /// Returns a trainer's chosen leases to todo, counting no failure.
    fn take_back(&mut self, cx: &mut Context, trainer: Uuid, chosen: impl Fn(u64) -> bool) {
        let ids: Vec<_> = self
            .state()
            .leases_of(trainer)
            .map(|(id, _)| id)
            .filter(|&id| chosen(id))
            .collect();
        for id in ids {
            self.record_lease(cx, trainer, id, LeaseChange::HandedBack(EVERYTHING));
        }
    }
}

/// Trainers of the first release report a format that they do not know as damage.
fn unknown_format(reports: &[LeaseReport]) -> Option<&str> {
    let mut damage = reports.iter().flat_map(|report| &report.damaged);
    let found = damage.find(|damage| {
        damage.kind() == DamageKind::Unspecified && damage.cause.contains(": unknown format \"")
    });
    Some(&found?.cause)
}

fn longest_hold(cx: &Context, is_long: bool) -> Millis {
    let hold = if is_long { LONG_HOLD_MS } else { USUAL_HOLD_MS };
    hold.min(cx.settings.trainer_timeout / 4)
}
