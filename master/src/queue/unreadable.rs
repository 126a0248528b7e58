//! Finds out whether a file that a trainer cannot open is gone, or only that trainer's trouble.
//!
//! The file's ranges are parked, and one of its records is dealt as a *trial* to each live trainer
//! in turn. One that reads it frees the rest. If round after round finds nobody, they fail.
//! None of this is stored: a new master starts the rounds afresh.

use std::collections::BTreeSet;
use std::ops::Range;

use uuid::Uuid;

use super::Millis;
use super::job::{Job, Step};
use super::ranges::clip;
use super::state::{EVERYTHING, JobChange};
use super::trainer::Trainer;

/// The most files that one reply names as read by others.
const FILES_TOLD: usize = 64;
/// The most files that are tried at a time, which bounds the work of a turn. The rest wait.
const FILES_ON_TRIAL: usize = 128;

/// What is known of a file with parked ranges.
#[derive(Debug, Default)]
pub(super) struct UnreadableFile {
    since: Millis,
    /// It lies ahead during the pause between two rounds.
    round_begins: Millis,
    failed_this_round: BTreeSet<Uuid>,
    failed_ever: BTreeSet<Uuid>,
    /// The trainer and the lease of the trial that is under way.
    trial: Option<(Uuid, u64)>,
    cause: String,
}

impl UnreadableFile {
    pub fn new(now: Millis) -> Self {
        Self {
            since: now,
            round_begins: now,
            ..Self::default()
        }
    }

    pub fn restart(&mut self, now: Millis) {
        (self.since, self.round_begins) = (now, now);
    }
}

impl Job {
    /// `trainer` could not open `file` for lease `id`.
    pub(super) fn note_unreadable(
        &mut self,
        step: &mut Step,
        trainer: Uuid,
        id: u64,
        file: usize,
        cause: String,
    ) {
        if self.unreadable.is_empty() {
            let text = format!("cannot open a file, so others will try it: {cause}");
            step.output.notices.push(self.warning_about(trainer, text));
        }
        let entry = self.unreadable.entry(file);
        let known = entry.or_insert_with(|| UnreadableFile::new(step.now));
        let was_trial = known.trial.take_if(|trial| *trial == (trainer, id));
        // Any other read may have been made before this round began.
        if was_trial.is_some() || known.round_begins == known.since {
            known.failed_this_round.insert(trainer);
        }
        known.failed_ever.insert(trainer);
        known.cause = cause;
    }

    /// `trainer` has read from lease `id`. If that is a trial, its file is readable.
    pub(super) fn note_read(&mut self, step: &mut Step, trainer: Uuid, id: u64) {
        let mut files = self.unreadable.iter().take(FILES_ON_TRIAL);
        let found = files.find(|(_, known)| known.trial == Some((trainer, id)));
        let file = found.map(|(file, _)| *file);
        let Some((file, known)) = file.and_then(|file| self.unreadable.remove_entry(&file)) else {
            return;
        };
        if self.state().parked.contains_key(&file) {
            let range = EVERYTHING;
            self.record(step, JobChange::Unparked { file, range });
        }
        let name = self.plan.file_name(file).unwrap_or_default().to_owned();
        for other in known.failed_ever.into_iter().filter(|id| *id != trainer) {
            if let Some(told) = self.trainers.get_mut(&other)
                && !told.polled
                && told.read_by_others.len() < FILES_TOLD
            {
                told.read_by_others.push(name.clone());
                self.touch(step, other);
            }
        }
    }

    /// `trainer` has consumed `range` of lease `id`, so the time for its files starts afresh.
    /// That frees nothing, since the records may have been read before their file went away.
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
    pub(super) fn try_unreadable(&mut self, step: &mut Step) {
        if self.unreadable.is_empty() {
            return;
        }
        let pass = self.state().pass();
        let wanting = self
            .trainers
            .iter()
            .filter(|(_, known)| known.wants(pass) && !known.group);
        let mut wanting: Vec<_> = wanting
            .map(|(id, _)| *id)
            .filter(|&id| self.lost_leases(id).next().is_none())
            .collect();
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
            let first = parked.and_then(|parked| Some(parked.ranges.first_range_value()?.0.start));
            if known.trial.is_none() && known.round_begins <= step.now {
                let Some(first) = first else { continue };
                let has_not_tried = |id: &Uuid| !known.failed_this_round.contains(id);
                if let Some(at) = wanting.iter().position(has_not_tried) {
                    let (trainer, range) = (wanting[at], first..first + 1);
                    let change = JobChange::Unparked {
                        file,
                        range: range.clone(),
                    };
                    self.record(step, change);
                    known.trial = self.grant(step, trainer, range).map(|id| (trainer, id));
                    if known.trial.is_none() || !self.trainers[&trainer].wants(pass) {
                        wanting.remove(at);
                    }
                } else if self.all_have_tried(step, &known) {
                    if known.round_begins >= known.since.saturating_add(self.longest_blip(step)) {
                        let cause = known.cause;
                        self.warn_of_failure(step, None, first, &cause);
                        self.record(step, JobChange::ParkedFailed { file, cause });
                        continue;
                    }
                    known.failed_this_round.clear();
                    known.round_begins = step.now + round_pause(step);
                }
            }
            self.unreadable.insert(file, known);
        }
    }

    /// When the rounds must be looked at again.
    pub(super) fn next_trial_at(&self, step: &Step) -> Option<Millis> {
        let on_trial = self.unreadable.values().take(FILES_ON_TRIAL);
        let begins = on_trial.map(|known| known.round_begins);
        // A round under way can end just because a trainer has been idle for too long.
        let later = |at| {
            if at > step.now {
                at
            } else {
                step.now + round_pause(step)
            }
        };
        begins.map(later).min()
    }

    fn all_have_tried(&self, step: &Step, known: &UnreadableFile) -> bool {
        let (pass, timeout) = (self.state().pass(), self.task_timeout(step));
        let may_yet_try = |trainer: &Trainer| {
            let is_idle = trainer.blocked_since.is_none()
                && trainer.progress_at.saturating_add(timeout) <= step.now;
            !trainer.closed && !is_idle && trainer.pass.is_some_and(|asked| asked <= pass)
        };
        let tried = &known.failed_this_round;
        let mut trainers = self.trainers.iter();
        !tried.is_empty()
            && trainers.all(|(id, trainer)| tried.contains(id) || !may_yet_try(trainer))
    }

    /// For how long a file must stay unreadable.
    fn longest_blip(&self, step: &Step) -> Millis {
        let failures = self.max_failures(step).into();
        step.settings.trainer_timeout.saturating_mul(failures)
    }
}

fn round_pause(step: &Step) -> Millis {
    (step.settings.trainer_timeout / 10).max(1)
}
