//! Takes in what trainers report. Every report can be repeated, or arrive late.

use std::collections::BTreeSet;
use std::ops::Range;

use croupier_proto::v1::{DamageKind, HeartbeatRequest, LeaseReport};
use croupier_proto::{Error, limits};
use uuid::Uuid;

use super::blame::Death;
use super::groups::GROUP_RANGES;
use super::job::{Job, Step};
use super::state::{EVERYTHING, LeaseChange};
use super::trainer::{Request, Trainer};
use super::{Millis, Poll, Reply, Ticket};

/// The longest that a reply is held. The next heartbeat follows it, so they come every second.
const HOLD: Millis = 800;
/// The same for a trainer that reports its progress without waiting for the reply.
const LONG_HOLD_MS: Millis = 1500;

impl Job {
    pub(super) fn heartbeat(
        &mut self,
        step: &mut Step,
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
        self.greet(step, id, heartbeat.name, false)?;
        self.trainer(id, step.now).group = heartbeat.group;
        if heartbeat.source.is_some() && heartbeat.source != self.source {
            // A long document gives tokens for many steps before its record is consumed.
            self.trainer(id, step.now).progress_at = step.now;
            self.source = heartbeat.source;
        }
        if let Some(cause) = unknown_format(&heartbeat.leases) {
            self.take_back(step, id, |_| true);
            return Err(Error::BadData(format!(
                "this trainer is too old for the job's files; upgrade Croupier on it: {cause}"
            )));
        }

        let mut listed = BTreeSet::new();
        for report in &heartbeat.leases {
            let was_held = self.state().lease(id, report.id).is_some();
            self.apply_report(step, id, report);
            // A finished lease is reported again if the first report's reply was still held.
            let is_lost = !was_held && !report.finished;
            if is_lost || self.state().lease(id, report.id).is_some() {
                listed.insert(report.id);
            }
        }
        let forgotten = |lease: u64| lease <= heartbeat.newest_lease && !listed.contains(&lease);
        self.trainer(id, step.now).reading_alone = heartbeat.reading_alone;
        if heartbeat.closing && !heartbeat.crash.is_empty() {
            self.take_back(step, id, |lease| !listed.contains(&lease));
            let cause = format!("its trainer crashed on it: {}", heartbeat.crash);
            self.revoke(step, id, Death::Reported, &cause);
        }
        self.take_back(step, id, |lease| heartbeat.closing || forgotten(lease));

        let leases = self.undelivered(id, heartbeat.newest_lease);
        let hold = if heartbeat.hold && !heartbeat.closing {
            longest_hold(step, heartbeat.hold_long)
        } else {
            0
        };
        let want = if heartbeat.closing {
            0
        } else {
            (heartbeat.want as usize).min(limits::LEASES_PER_REPLY)
        };
        let trainer = self.trainer(id, step.now);
        trainer.sequence = heartbeat.sequence;
        trainer.closed = heartbeat.closing;
        trainer.waits = heartbeat.waits;
        trainer.spare = heartbeat.spare.max(u64::from(!leases.is_empty()));
        trainer.ask(
            step.now,
            heartbeat.pass,
            heartbeat.blocked && leases.is_empty() && !heartbeat.closing,
        );
        trainer.request = Some(Request {
            ticket,
            until: step.now + hold,
            newest: heartbeat.newest_lease,
            listed: listed.into_iter().collect(),
            want: want.saturating_sub(leases.len()),
            max_records: u64::MAX,
            leases,
            share_with: 0,
            seen: heartbeat.seen,
            describe: heartbeat.fingerprint.is_empty(),
        });
        Ok(())
    }

    pub(super) fn poll(
        &mut self,
        step: &mut Step,
        ticket: Ticket,
        id: Uuid,
        poll: Poll,
    ) -> Result<Option<Reply>, Error> {
        self.greet(step, id, poll.name, true)?;
        self.trainer(id, step.now).group = false;
        self.consume(step, id, poll.finished, EVERYTHING);
        // A poll for an earlier pass may be a late copy, while the caller works on its lease.
        let pass = self.state().pass();
        self.take_back(step, id, |_| poll.closing || poll.pass > pass);

        let leases = if poll.pass == pass {
            self.undelivered(id, 0)
        } else {
            Vec::new()
        };
        let until = step.now + poll.wait.min(longest_hold(step, false));
        let trainer = self.trainer(id, step.now);
        trainer.closed = poll.closing;
        trainer.spare = 0;
        trainer.ask(
            step.now,
            Some(poll.pass),
            leases.is_empty() && !poll.closing,
        );
        if poll.closing {
            return Ok(Some(Reply::Done));
        }
        trainer.request = Some(Request {
            ticket,
            until,
            newest: poll.finished,
            want: usize::from(leases.is_empty()),
            max_records: poll.max_records.max(1),
            leases,
            ..Request::default()
        });
        Ok(None)
    }

    /// A report that comes by itself, from a caller without heartbeats.
    pub(super) fn lone_report(
        &mut self,
        step: &mut Step,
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
        self.apply_report(step, id, report);
        let finished = self.state().lease(id, report.id).is_none();
        self.heard_at = step.now;
        let trainer = self.trainer(id, step.now);
        trainer.heard_at = step.now;
        if finished {
            trainer.last_finished = report.id;
        }
        Ok(())
    }

    pub(super) fn trainer(&mut self, id: Uuid, now: Millis) -> &mut Trainer {
        self.trainers.entry(id).or_insert_with(|| Trainer::new(now))
    }

    /// Notes that a trainer is alive, and lets go of the request that its new one replaces.
    fn greet(
        &mut self,
        step: &mut Step,
        id: Uuid,
        name: String,
        polled: bool,
    ) -> Result<(), Error> {
        if !self.trainers.contains_key(&id) {
            if self.trainers.len() >= limits::TRAINERS {
                // Those that have left are only remembered in case a late request of theirs comes.
                let holders = &self.state().holders;
                let left = self.trainers.iter().filter(|(id, trainer)| {
                    trainer.closed && trainer.request.is_none() && !holders.contains_key(id)
                });
                for id in left.map(|(id, _)| *id).collect::<Vec<_>>() {
                    self.trainers.remove(&id);
                }
            }
            limits::check(
                "trainers in this job",
                self.trainers.len() + 1,
                limits::TRAINERS,
            )?;
        }
        self.heard_at = step.now;
        self.touch(step, id);
        let trainer = self.trainer(id, step.now);
        trainer.name = name;
        trainer.polled = polled;
        trainer.asked_to_share_at = None;
        trainer.heard_at = step.now;
        if let Some(replaced) = trainer.request.take() {
            let error = Error::Unavailable(
                "a later request from this trainer has replaced this one".to_owned(),
            );
            step.output.replies.push((replaced.ticket, Err(error)));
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

    fn apply_report(&mut self, step: &mut Step, trainer: Uuid, report: &LeaseReport) {
        if report.read {
            self.note_read(step, trainer, report.id);
        }
        for span in &report.consumed {
            self.consume(step, trainer, report.id, (*span).into());
        }
        for damage in &report.damaged {
            self.take_damage(step, trainer, report.id, damage);
        }
        let unwanted = report.keep_until.unwrap_or(u64::MAX)..u64::MAX;
        let spans = report.handed_back.iter().map(|span| Range::from(*span));
        for range in spans.chain([unwanted]) {
            if self.holds(trainer, report.id, &range) {
                self.record_lease(step, trainer, report.id, LeaseChange::HandedBack(range));
            }
        }
        if report.started
            && self
                .state()
                .lease(trainer, report.id)
                .is_some_and(|lease| !lease.started)
        {
            self.record_lease(step, trainer, report.id, LeaseChange::Started);
        }
    }

    fn consume(&mut self, step: &mut Step, trainer: Uuid, id: u64, range: Range<u64>) {
        if !self.holds(trainer, id, &range) {
            return;
        }
        self.note_read(step, trainer, id);
        self.note_consumed(step.now, trainer, id, &range);
        let before = self.state().ledger.done;
        self.record_lease(step, trainer, id, LeaseChange::Consumed(range));
        let consumed = self.state().ledger.done - before;
        self.consumed = self.consumed.wrapping_add(consumed);
        let trainer = self.trainer(trainer, step.now);
        trainer.consumed += consumed;
        trainer.progress_at = step.now;
        trainer.blocked_since = None;
    }

    /// Returns a trainer's chosen leases to todo, counting no failure.
    fn take_back(&mut self, step: &mut Step, trainer: Uuid, chosen: impl Fn(u64) -> bool) {
        let ids: Vec<_> = self
            .state()
            .leases_of(trainer)
            .map(|(id, _)| id)
            .filter(|&id| chosen(id))
            .collect();
        for id in ids {
            self.record_lease(step, trainer, id, LeaseChange::HandedBack(EVERYTHING));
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

fn longest_hold(step: &Step, is_long: bool) -> Millis {
    let hold = if is_long { LONG_HOLD_MS } else { HOLD };
    hold.min(step.settings.trainer_timeout / 4)
}
