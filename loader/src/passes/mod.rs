//! Decides where a Loader's next iteration starts. It has no clock, and reads no data.
//!
//! A *look* is an iteration that is asked for one batch only, as by `next(iter(loader))`. A look
//! consumes nothing: the next iteration starts where the look did. But a loop may take every batch
//! that way, and must get new ones. Only the *caller*, the place in the user's code, tells the two
//! apart: a look from a caller that has looked before goes on to the next batch.
//!
//! ```text
//! line 10: next(iter(loader))     batch 0
//! line 10 again                   batch 1    the same caller, so a loop
//! line 20: next(iter(loader))     batch 0    a new caller starts where the looks began
//! line 10 again                   batch 2    the loop goes on where it stopped
//! ```

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use croupier_proto::Error;
use serde::{Deserialize, Serialize};

/// Tracks a Loader's iterations. `S` is a Loader's state: where a method returns one, the Loader
/// must move to that state.
#[derive(Debug)]
pub struct Passes<S> {
    looks: Option<Looks<S>>,
    habits: Habits,
}

/// The part of `Passes` that a copy of the Loader keeps.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Habits {
    /// The latest iteration came from `steps`, which goes on where it stopped.
    is_stepping: bool,
    /// The pass that `passes` has last yielded, and whether the Loader has been used since.
    yielded: Option<(u64, bool)>,
    /// If a loaded state is from the end of a pass, that pass.
    ended: Option<u64>,
    /// `set_epoch` has asked for the `ended` pass, so the next iteration is empty.
    is_spent: bool,
}

/// The looks since the Loader was last used in any other way.
#[derive(Debug)]
struct Looks<S> {
    /// The state and the pass in which the first look began, and `Habits::ended` at that time.
    origin: S,
    pass: u64,
    ended: Option<u64>,
    /// If the first look skipped the rest of an unfinished pass: where `steps` would have gone on.
    unfinished: Option<S>,
    /// The latest look's iterator may still be asked for more.
    is_open: bool,
    /// The latest look came from a caller that had looked before, and so counts as a step.
    is_loop: bool,
    callers: BTreeSet<i64>,
    /// Where a looping caller goes on, after a new caller's look has moved the Loader back.
    farthest: Option<S>,
}

impl<S: Clone> Passes<S> {
    /// Starts afresh, or for a copy of a Loader, from the bytes of [`carried`](Self::carried).
    pub fn new(carried: &[u8]) -> Self {
        Self {
            looks: None,
            habits: postcard::from_bytes(carried).unwrap_or_default(),
        }
    }

    /// What a copy of the Loader keeps.
    pub fn carried(&self) -> Vec<u8> {
        postcard::to_stdvec(&self.habits).expect("numbers always encode")
    }

    /// Whether the latest iteration came from `steps`.
    pub fn is_stepping(&self) -> bool {
        self.habits.is_stepping
    }

    /// The pass and the state at which the looks began, if only looks have happened since.
    pub fn look_origin(&self) -> Option<(u64, S)> {
        let looks = self.looks.as_ref()?;
        Some((looks.pass, looks.origin.clone()))
    }

    /// `caller` is about to begin an iteration, which would start at `upcoming`.
    pub fn before_iteration(&mut self, caller: i64, upcoming: S) -> Option<S> {
        let looks = self.looks.as_mut()?;
        (looks.is_open, looks.is_loop) = (true, !looks.callers.insert(caller));
        if looks.is_loop {
            return looks.farthest.take();
        }
        looks.farthest.get_or_insert(upcoming);
        Some(looks.origin.clone())
    }

    /// `caller` has begun an iteration at `origin`, in `pass`. Any iteration may prove to be a
    /// look.
    pub fn begin(&mut self, caller: i64, pass: u64, origin: S, unfinished: Option<S>) {
        self.looks.get_or_insert(Looks {
            origin,
            pass,
            ended: self.habits.ended,
            unfinished,
            is_open: true,
            is_loop: false,
            callers: [caller].into(),
            farthest: None,
        });
        self.use_from_here(false);
    }

    /// `steps` has begun an iteration.
    pub fn begin_stepping(&mut self) {
        self.use_from_here(true);
    }

    /// Forgets the looks, because the latest iteration is no look or the saved states are outdated.
    pub fn forget_looks(&mut self) {
        self.looks = None;
    }

    /// The latest iteration will not be asked for more.
    pub fn close_iteration(&mut self) {
        if let Some(looks) = &mut self.looks {
            looks.is_open = false;
        }
    }

    /// Returns the state from before the looks. With `goes_on`, that state is inside any unfinished
    /// pass that the looks skipped.
    pub fn undo_looks(&mut self, goes_on: bool) -> Option<S> {
        let looks = self.looks.take()?;
        self.habits.ended = looks.ended;
        Some(looks.unfinished.filter(|_| goes_on).unwrap_or(looks.origin))
    }

    /// Undoes the looks before a `peek`, unless the latest look may still be asked for more.
    pub fn before_peek(&mut self) -> Option<S> {
        let is_open = self.looks.as_ref()?.is_open;
        (!is_open).then(|| self.undo_looks(true))?
    }

    /// The state to save in place of the Loader's own, if a mere look has moved the Loader.
    pub fn state_to_save(&self) -> Option<S> {
        let looks = (self.looks.as_ref()).filter(|looks| !looks.is_open && !looks.is_loop)?;
        Some(looks.unfinished.as_ref().unwrap_or(&looks.origin).clone())
    }

    /// The data set has another length now, which the earlier states do not fit.
    pub fn restart_looks_at(&mut self, origin: S) {
        if let Some(looks) = &mut self.looks {
            (looks.origin, looks.unfinished, looks.farthest) = (origin, None, None);
        }
    }

    /// Before `set_epoch`: undoes the looks if `epoch` is their pass, and otherwise lets them
    /// stand.
    pub fn before_set_epoch(&mut self, epoch: u64) -> Option<S> {
        let looks = self.looks.as_ref()?;
        let is_theirs = epoch == looks.pass || Some(epoch) == looks.ended;
        let origin = is_theirs.then(|| self.undo_looks(false)).flatten();
        self.looks = None;
        origin
    }

    /// Whether the Loader must move to `epoch`: yes, unless a loaded state has just ended that
    /// pass.
    pub fn set_epoch(&mut self, epoch: u64) -> bool {
        let habits = &mut self.habits;
        (habits.is_spent, habits.is_stepping) = (habits.ended == Some(epoch), false);
        habits.ended = habits.ended.filter(|_| habits.is_spent);
        !habits.is_spent
    }

    /// Whether the coming iteration is empty, because `set_epoch` named a pass that had just ended.
    pub fn take_spent(&mut self) -> bool {
        std::mem::take(&mut self.habits.is_spent)
    }

    /// A state was loaded, which stands after `step` steps of `pass`.
    pub fn load(&mut self, pass: u64, step: u64) {
        self.use_from_here(self.habits.is_stepping);
        self.habits.ended = pass.checked_sub(1).filter(|_| step == 0);
        (self.habits.is_spent, self.looks) = (false, None);
    }

    /// Refuses to let `passes` go on in a pass whose batches may not have been trained on.
    pub fn check_may_go_on(&self, pass: u64, step: u64) -> Result<(), Error> {
        if self.habits.is_stepping || self.habits.yielded.is_some_and(|(it, _)| it == pass) {
            return Ok(());
        }
        Err(Error::InvalidArgument(format!(
            "an earlier loop stopped after {step} batches of pass {pass}. Call \
             loader.set_epoch({pass}) to start that pass again, or \
             loader.load_state_dict(loader.state_dict()) if they were trained on"
        )))
    }

    /// `passes` yields `pass`.
    pub fn yield_pass(&mut self, pass: u64) {
        self.habits.yielded = Some((pass, false));
    }

    /// Whether `passes` has yielded `pass`, and nothing has read or moved the Loader since.
    pub fn is_unread(&self, pass: u64) -> bool {
        self.habits.yielded == Some((pass, false))
    }

    fn use_from_here(&mut self, is_stepping: bool) {
        let habits = &mut self.habits;
        habits.yielded = habits.yielded.map(|(pass, _)| (pass, true));
        (habits.is_stepping, habits.ended) = (is_stepping, None);
    }
}
