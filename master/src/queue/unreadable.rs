//! Finds out whether a file that one trainer cannot open is gone, or fails only for that trainer.
//!
//! The file's ranges are *parked*, and one of its records is dealt as a *trial* to each live
//! trainer in turn. If any trainer reads the record, all the ranges return to todo. If every
//! trainer fails, round after round, the ranges fail. The rounds are not stored: a new master
//! starts them afresh.
//!
//! Example, with a trainer timeout of 10 s and `max_failures` of 3:
//!
//! ```text
//! A cannot open the file of 100..200   100..200 is parked, and B is dealt 100..101
//! either B reads the record            101..200 is todo again, and A is told
//! or B cannot open the file            the round ends, and the next begins 1 s later
//! all fail a round begun after 30 s    100..200 fails (30 s = 3 x 10 s)
//! ```

use std::ops::Range;

use uuid::Uuid;

use super::change::{EVERYTHING, JobChange};
use super::job::{Context, Job};
use super::ranges::clip;
use super::trainer::Trainer;
use super::types::Millis;
use super::unreadable_file::UnreadableFile;

/// The most files that one reply names as read by others.
const FILES_PER_REPLY: usize = 64;
/// The most files that are tried at a time, which bounds the work of a turn. The rest wait.
const FILES_ON_TRIAL: usize = 128;

impl Job {
    /// `trainer` could not open `file` for lease `id`.
    pub(super) fn note_unreadable(
        &mut self,
        cx: &mut Context,
        trainer: Uuid,
        id: u64,
        file: usize,
        cause: String,
    ) {
        if self.unreadable.is_empty() {
            let text = format!("cannot open a file, so others will try it: {cause}");
            cx.output.notices.push(self.warning_about(trainer, text));
        }
        let entry = self.unreadable.entry(file);
        let known = entry.or_insert_with(|| UnreadableFile::new(cx.now));
        let was_trial = known.trial.take_if(|trial| *trial == (trainer, id));
        // After the first round only trials count: another read may predate this round.
        if was_trial.is_some() || known.round_begins == known.since {
            known.failed_this_round.insert(trainer);
        }
        known.failed_ever.insert(trainer);
        known.cause = cause;
    }

    /// `trainer` has read from lease `id`. If that is a trial, its file is readable.
    pub(super) fn note_read(&mut self, cx: &mut Context, trainer: Uuid, id: u64) {
        let mut files = self.unreadable.iter().take(FILES_ON_TRIAL);
        let found = files.find(|(_, known)| known.trial == Some((trainer, id)));
        let file = found.map(|(file, _)| *file);
        let Some((file, known)) = file.and_then(|file| self.unreadable.remove_entry(&file)) else {
            return;
        };
        if self.state().parked.contains_key(&file) {
            let range = EVERYTHING;
            self.record(cx, JobChange::Unparked { file, range });
        }
        let name = self.plan.file_name(file).unwrap_or_default().to_owned();
        for other in known.failed_ever.into_iter().filter(|id| *id != trainer) {
            self.trainers.update(other, |other| {
                if !other.polled && other.read_by_others.len() < FILES_PER_REPLY {
                    other.read_by_others.push(name.clone());
                }
            });
        }
    }

    /// Restarts the clock of each unreadable file that `range` of lease `id` was consumed from.
    /// Nothing is unparked, since the records may have been read before their file went away.
    pub(super) fn note_consumed(
        &mut self,
        now: Millis,
        trainer: Uuid,
        id: u64,
        range: &Range<u64>,
    ) {
        let lease = self.state().lease(trainer, id);
        let Some(lease) = lease.filter(|_| !self.unreadable.is_empty()) else {
            return;
        };
        let parts = lease.remaining.overlapping(range);
        for part in parts.map(|part| clip(part, range)).collect::<Vec<_>>() {
            for piece in self.order.pieces(part) {
                if let Some((file, _)) = self.plan.file_holding(piece.first_id)
                    && let Some(known) = self.unreadable.get_mut(&file)
                {
                    known.restart(now);
                }
            }
        }
    }

    /// Deals the trials that are due, and ends the rounds that are complete.
    pub(super) fn try_unreadable(&mut self, cx: &mut Context) {
        if self.unreadable.is_empty() {
            return;
        }
        let pass = self.state().pass();
        let mut wanting = self.ready_for_lease(false);
        let max_failures = self.max_failures(cx);
        wanting.sort_unstable();
        let files: Vec<_> = self
            .unreadable
            .keys()
            .take(FILES_ON_TRIAL)
            .copied()
            .collect();
        for file in files {
            let Some(mut known) = self.unreadable.remove(&file) else {
                continue;
            };
            let state = self.state();
            known
                .trial
                .take_if(|(trainer, id)| state.lease(*trainer, *id).is_none());
            let parked = state.parked.get(&file);
            let first = parked.and_then(|parked| parked.ranges.first_range_value());
            let first = first.map(|(range, history)| (range.start, history.company(max_failures)));
            if known.trial.is_none() && known.round_begins <= cx.now {
                let Some((first, company)) = first else {
                    continue;
                };
                let may_try = |id: &Uuid| {
                    !known.failed_this_round.contains(id)
                        && self.trainers[id].hand().takes(company, max_failures)
                };
                if let Some(at) = wanting.iter().position(may_try) {
                    let (trainer, range) = (wanting[at], first..first + 1);
                    let change = JobChange::Unparked {
                        file,
                        range: range.clone(),
                    };
                    self.record(cx, change);
                    known.trial = self.grant(cx, trainer, range).map(|id| (trainer, id));
                    if known.trial.is_none() || !self.trainers[&trainer].wants(pass) {
                        wanting.remove(at);
                    }
                } else if self.all_have_tried(cx, &known) {
                    if known.round_begins >= known.since.saturating_add(self.unreadable_timeout(cx))
                    {
                        let cause = known.cause;
                        self.warn_of_failure(cx, None, first, &cause);
                        self.record(cx, JobChange::ParkedFailed { file, cause });
                        continue;
                    }
                    known.failed_this_round.clear();
                    known.round_begins = cx.now + round_pause(cx);
                }
            }
            self.unreadable.insert(file, known);
        }
    }

    /// When the rounds must be looked at again.
    pub(super) fn next_trial_at(&self, cx: &Context) -> Option<Millis> {
        let on_trial = self.unreadable.values().take(FILES_ON_TRIAL);
        let begins = on_trial.map(|known| known.round_begins);
        // A round under way can end just because a trainer has been idle for too long.
        let later = |at| {
            if at > cx.now {
                at
            } else {
                cx.now + round_pause(cx)
            }
        };
        begins.map(later).min()
    }

    fn all_have_tried(&self, cx: &Context, known: &UnreadableFile) -> bool {
        let (pass, timeout) = (self.state().pass(), self.task_timeout(cx));
        let may_yet_try = |trainer: &Trainer| {
            let is_idle = trainer.blocked_since.is_none()
                && !trainer.missed_a_lease
                && trainer.progress_at.saturating_add(timeout) <= cx.now;
            !trainer.closed && !is_idle && trainer.pass.is_some_and(|asked| asked <= pass)
        };
        let tried = &known.failed_this_round;
        let mut trainers = self.trainers.iter();
        !tried.is_empty()
            && trainers.all(|(id, trainer)| tried.contains(id) || !may_yet_try(trainer))
    }

    /// For how long a file must stay unreadable before its records fail.
    fn unreadable_timeout(&self, cx: &Context) -> Millis {
        let failures = self.max_failures(cx).into();
        cx.settings.trainer_timeout.saturating_mul(failures)
    }
}

fn round_pause(cx: &Context) -> Millis {
    (cx.settings.trainer_timeout / 10).max(1)
}
