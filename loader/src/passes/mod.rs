//! Decides where a Loader's next iteration starts. It has no clock, and reads no data.
//!
//! A *look* is an iteration that is asked for one batch only, as by `next(iter(loader))`. It costs
//! nothing: what follows starts where the look did. But a loop may take every batch that way, and
//! must get new ones. Only the caller tells them apart: a look from a place that has looked before
//! goes on.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use croupier_proto::Error;
use serde::{Deserialize, Serialize};

/// `S` is a Loader's state. Where a method returns one, the Loader must move there.
#[derive(Debug)]
pub struct Passes<S> {
    looks: Option<Looks<S>>,
    habits: Habits,
}

/// What a copy of the Loader keeps.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Habits {
    /// The latest iteration came from `steps`, which goes on where it stopped.
    is_stepping: bool,
    /// The pass that `passes` has last yielded, and whether the Loader has been used since.
    yielded: Option<(u64, bool)>,
    /// If a loaded state is from the end of a pass, that pass.
    ended: Option<u64>,
    /// `set_epoch` has asked for that pass, so the next iteration is empty.
    is_spent: bool,
}

/// The looks since the Loader was last used in any other way.
#[derive(Debug)]
struct Looks<S> {
    /// Where the first began, in which pass, and the pass that a loaded state had ended.
    origin: S,
    pass: u64,
    ended: Option<u64>,
    /// In an unfinished pass that the first look skipped: where `steps` would have gone on.
    unfinished: Option<S>,
    /// The latest one's iterator may still be asked for more.
    is_open: bool,
    /// The latest came from a place that had looked before, and so counts as a step.
    is_loop: bool,
    callers: BTreeSet<i64>,
    /// Where a repeating caller goes on, while another has moved the Loader back.
    farthest: Option<S>,
}

impl<S: Clone> Passes<S> {
    /// A fresh Loader's, or with the bytes of [`carried`](Self::carried), a copy's.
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

    /// The pass and the state at which the looks began, if all that came since were looks.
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

    /// `caller` has begun an iteration at `origin`, in `pass`. Any may turn out to be a look.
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

    /// The latest iteration is no look, or its states no longer mean anything.
    pub fn forget_looks(&mut self) {
        self.looks = None;
    }

    /// The latest iteration will not be asked for more.
    pub fn close_iteration(&mut self) {
        if let Some(looks) = &mut self.looks {
            looks.is_open = false;
        }
    }

    /// Takes the looks back. A caller that `goes_on` also gets back a pass that they skipped.
    pub fn undo_looks(&mut self, goes_on: bool) -> Option<S> {
        let looks = self.looks.take()?;
        self.habits.ended = looks.ended;
        Some(looks.unfinished.filter(|_| goes_on).unwrap_or(looks.origin))
    }

    /// `peek` takes back the looks, unless the latest may still turn into a loop.
    pub fn before_peek(&mut self) -> Option<S> {
        let is_open = self.looks.as_ref()?.is_open;
        (!is_open).then(|| self.undo_looks(true))?
    }

    /// The state to save in place of the Loader's own, if that counts a mere look.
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

    /// `set_epoch` takes back the looks at that pass, and keeps any others.
    pub fn before_set_epoch(&mut self, epoch: u64) -> Option<S> {
        let looks = self.looks.as_ref()?;
        let is_theirs = epoch == looks.pass || Some(epoch) == looks.ended;
        let origin = is_theirs.then(|| self.undo_looks(false)).flatten();
        self.looks = None;
        origin
    }

    /// Whether the Loader moves to `epoch`. It does not if a loaded state has just ended that pass.
    pub fn set_epoch(&mut self, epoch: u64) -> bool {
        let habits = &mut self.habits;
        (habits.is_spent, habits.is_stepping) = (habits.ended == Some(epoch), false);
        habits.ended = habits.ended.filter(|_| habits.is_spent);
        !habits.is_spent
    }

    /// Whether the iteration that is about to begin is the empty rest of that pass.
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
