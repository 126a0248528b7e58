//! Applies what trainers report. Any report may be repeated, or arrive late.
//!
//! A client uses one call, `Heartbeat`, to report, to ask for leases and to wait. Each heartbeat
//! carries the trainer's whole state, so the next one makes up for any that is lost.
//!
//! | The heartbeat says | The master |
//! |---|---|
//! | What happened to each lease | Applies what is new; names lost leases and uncounted commits |
//! | The newest lease id received | Resends later leases; takes back unlisted earlier ones |
//! | Which leases are started, or a crash | Suspects those records if the trainer dies |
//! | How many more leases it wants | Deals them, first to blocked callers |
//! | That its caller is blocked | Starts the holders' task timeout; may ask one to share |
//! | How many records it could spare | Asks the holders with the most to share first |
//! | The standing that it last saw | Holds the reply until there is news, or the hold ends |
//! | A rising sequence number | Refuses a late request, and releases a held one |

use std::collections::BTreeSet;
use std::ops::Range;

use croupier_proto::v1::{HeartbeatRequest, LeaseReport, Uncounted};
use croupier_proto::{Error, limits};
use uuid::Uuid;

use super::blame::Death;
use super::change::{EVERYTHING, JobChange, LeaseChange};
use super::command::{Poll, Reply};
use super::groups::GROUP_RANGES;
use super::job::{Context, Job};
use super::trainer::{Request, Trainer};
use super::types::{Millis, Ticket};

/// The longest that a reply is held. The next heartbeat follows the reply, so an idle trainer is
/// heard from at least once a second.
const USUAL_HOLD_MS: Millis = 800;
/// The longest hold with `hold_long`. Such a trainer sends its next report without waiting for the
/// reply, usually before the hold ends, and so needs about one heartbeat for each task.
const LONG_HOLD_MS: Millis = 1500;
/// If a caller's first connection ends this soon after its lease was dealt, the caller probably
/// connects anew for each call, and has not died.
const BRIEF_CONNECTION_MS: Millis = 500;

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
            trainer.reads_without_leases |= !heartbeat.progress.is_empty();
            if source_moved {
                trainer.progress_at = cx.now;
            }
        });
        if let Some(passes) = heartbeat.passes
            && self.state().passes < Some(passes)
        {
            self.record(cx, JobChange::Passes(passes));
        }

        for report in &heartbeat.progress {
            self.follow(cx, id, report);
        }

        let changes = cx.output.changes.len();
        let (listed, uncounted) = self.apply_reports(cx, id, &heartbeat.leases);
        self.note_processed(cx, id, &heartbeat.leases);
        self.note_exposure(cx, id, &heartbeat.leases, heartbeat.pace, heartbeat.closing);
        let reported: BTreeSet<_> = heartbeat.leases.iter().map(|report| report.id).collect();
        let is_dropped = |lease: u64| lease <= heartbeat.newest_lease && !reported.contains(&lease);
        if heartbeat.closing && !heartbeat.crash.is_empty() {
            self.take_back(cx, id, |lease| !reported.contains(&lease));
            let cause = format!("its trainer crashed on it: {}", heartbeat.crash);
            self.revoke(cx, id, Death::Reported, &cause);
        } else if heartbeat.closing {
            self.expect_repeats(cx, id, self.expected_repeats(id) + self.exposed(id));
            self.take_back(cx, id, |_| true);
        }
        self.take_back(cx, id, is_dropped);
        // Dropping old claims is not worth a write of its own, so it waits for another change.
        if heartbeat.closing || cx.output.changes.len() > changes {
            self.settle(cx, id, |lease| heartbeat.closing || is_dropped(lease));
        }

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
            trainer.spare = heartbeat.spare.max(u64::from(!leases.is_empty()));
            trainer.ask(cx.now, heartbeat.pass, heartbeat.blocked, &leases);
            trainer.request = Some(Request {
                ticket,
                until: cx.now + hold,
                newest: heartbeat.newest_lease,
                listed,
                uncounted,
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
        self.trainers.update(id, |trainer| {
            trainer.group = false;
            let earlier = Some(trainer.connection).filter(|id| *id > 0);
            trainer.reconnects = earlier.map(|earlier| earlier != poll.connection);
            trainer.connection = poll.connection;
        });
        let finished = LeaseReport {
            id: poll.finished,
            consumed: vec![EVERYTHING.into()],
            ..LeaseReport::default()
        };
        self.apply_lone_report(cx, id, &finished);
        if poll.closing {
            self.settle(cx, id, |_| true);
        }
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
            trainer.ask(cx.now, Some(poll.pass), true, &leases);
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

    pub(super) fn note_disconnection(&mut self, cx: &Context, id: Uuid, connection: u64) {
        self.trainers.update(id, |trainer| {
            let was_brief = cx.now < trainer.progress_at + BRIEF_CONNECTION_MS;
            if trainer.connection == connection && !trainer.reconnects.unwrap_or(was_brief) {
                trainer.disconnected_at.get_or_insert(cx.now);
                trainer.blocked_since = None;
            }
        });
    }

    /// Applies a report that a caller without heartbeats sends outside a poll.
    pub(super) fn lone_report(
        &mut self,
        cx: &mut Context,
        id: Uuid,
        report: &LeaseReport,
    ) -> Result<(), Error> {
        let was_held = self.state().lease(id, report.id).is_some();
        self.apply_lone_report(cx, id, report);
        let is_over = self.state().lease(id, report.id).is_none();
        if was_held {
            self.heard_at = cx.now;
            self.trainers.update(id, |trainer| {
                trainer.heard_at = cx.now;
                trainer.last_finished = if is_over {
                    report.id
                } else {
                    trainer.last_finished
                };
            });
        }
        let is_repeated =
            || (self.trainers.get(&id)).is_some_and(|it| it.last_finished == report.id);
        let is_accepted = match report.consumed.is_empty() {
            true => was_held || (report.id > 0 && is_repeated()),
            false => self.has_won(id, report.id),
        };
        is_accepted.then_some(()).ok_or_else(|| {
            Error::LeaseLost(format!(
                "lease {} does not count in full: another attempt came first, or the pass has \
                 ended or was restored. Drop it and go on",
                report.id
            ))
        })
    }

    fn apply_lone_report(&mut self, cx: &mut Context, trainer: Uuid, report: &LeaseReport) {
        let changes = cx.output.changes.len();
        self.make_way(cx, trainer, std::slice::from_ref(report));
        self.apply_report(cx, trainer, report);
        // A polling caller works on one lease at a time, so its earlier claims can be dropped.
        if cx.output.changes.len() > changes && !report.consumed.is_empty() {
            self.expect_repeats(cx, trainer, 0);
            self.settle(cx, trainer, |lease| lease < report.id);
        }
    }

    /// Returns the leases that the trainer believes it still holds, and its uncounted commits.
    fn apply_reports(
        &mut self,
        cx: &mut Context,
        trainer: Uuid,
        reports: &[LeaseReport],
    ) -> (Vec<u64>, Vec<Uncounted>) {
        let (mut listed, mut uncounted) = (Vec::new(), Vec::new());
        self.make_way(cx, trainer, reports);
        for report in reports {
            let was_held = self.state().lease(trainer, report.id).is_some();
            self.apply_report(cx, trainer, report);
            // A finished lease is reported again if the first report's reply was still held.
            let is_news = !was_held && !report.finished && !report.lost;
            if is_news || self.state().lease(trainer, report.id).is_some() {
                listed.push(report.id);
            }
            uncounted.extend(self.uncounted(trainer, report));
        }
        (listed, uncounted)
    }

    /// Notes how many records would be delivered twice if the trainer died now. Also lowers the
    /// ledger's estimate of repeats for leases that the trainer has already lost.
    fn note_exposure(
        &mut self,
        cx: &mut Context,
        trainer: Uuid,
        reports: &[LeaseReport],
        pace: Option<u64>,
        is_closing: bool,
    ) {
        let (mut held, mut taken_back) = (0_u64, 0_u64);
        for report in reports {
            if self.state().lease(trainer, report.id).is_some() {
                held = held.saturating_add(report.in_hand);
            } else if self
                .late_parts(trainer, report.id, EVERYTHING)
                .next()
                .is_some()
            {
                taken_back = taken_back.saturating_add(report.in_hand);
            }
        }
        let expected = self.expected_repeats(trainer).min(taken_back);
        self.expect_repeats(cx, trainer, expected);
        let to_come = if is_closing { Some(0) } else { pace };
        let exposure = to_come.map(|to_come| held.saturating_add(to_come));
        (self.trainers).update(trainer, |known| known.exposure = exposure);
    }

    /// Notes that a trainer is alive, and answers its previous request, if that is still held.
    fn note_request(
        &mut self,
        cx: &mut Context,
        id: Uuid,
        name: String,
        polled: bool,
    ) -> Result<(), Error> {
        if !self.trainers.contains_key(&id) {
            if self.trainers.len() >= limits::TRAINERS {
                // Make room. Closed trainers are kept only to recognise their late requests.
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
            trainer.disconnected_at = None;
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

    fn apply_report(&mut self, cx: &mut Context, trainer: Uuid, report: &LeaseReport) {
        if report.read {
            self.note_read(cx, trainer, report.id);
        }
        for span in &report.consumed {
            self.commit(cx, trainer, report.id, (*span).into());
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

fn longest_hold(cx: &Context, is_long: bool) -> Millis {
    let hold = if is_long { LONG_HOLD_MS } else { USUAL_HOLD_MS };
    hold.min(cx.settings.trainer_timeout / 4)
}
