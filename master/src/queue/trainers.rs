//! A job's trainers, with an index for each question that the rules ask of them all.
//!
//! A trainer can be changed only through [`Trainers::update`], which keeps the indexes up to date.
//! So a heartbeat costs about the same among ten trainers or ten thousand.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use uuid::Uuid;

use super::index::Index;
use super::trainer::{Trainer, Viewpoint};
use super::types::Millis;

/// A job's trainers. Dereferences to a read-only map from ids to trainers.
#[derive(Debug, Default)]
pub(super) struct Trainers {
    by_id: BTreeMap<Uuid, Trainer>,
    indexes: Indexes,
    /// Trainers with a request that were updated since the job last answered requests.
    updated: BTreeSet<Uuid>,
}

/// Declares each index once, beside the entry that a trainer has in it, if any.
macro_rules! indexes {
    (|$id:ident, $trainer:ident| $($(#[$doc:meta])* $name:ident: $key:ty => $value:ty = $entry:expr;)*) => {
        #[derive(Debug, Default, PartialEq, Eq)]
        pub(super) struct Indexes {
            $($(#[$doc])* pub $name: Index<$key, $value>,)*
            /// How many trainers have not left.
            pub live: usize,
        }

        /// One trainer's entries in the indexes. The default stands for an absent trainer.
        #[derive(Default)]
        struct Entries {
            $($name: Option<($key, $value)>,)*
            is_live: bool,
        }

        impl Entries {
            fn of($id: Uuid, $trainer: &Trainer) -> Self {
                Self { $($name: $entry,)* is_live: !$trainer.closed }
            }
        }

        impl Indexes {
            fn replace(&mut self, old: Entries, new: Entries) {
                $(self.$name.replace(old.$name, new.$name);)*
                self.live = self.live + usize::from(new.is_live) - usize::from(old.is_live);
            }
        }
    };
}

indexes! { |id, trainer|
    /// Trainers that want a lease, by pass and by whether they are groups, longest blocked first.
    wanting: (u64, bool) => (Millis, Uuid) = trainer.wanted_pass().map(|pass| {
        ((pass, trainer.group), (trainer.blocked_since.unwrap_or(Millis::MAX), id))
    });
    /// Trainers whose callers are blocked, by pass, and since when.
    blocked: u64 => (Millis, Uuid) = trainer.blocked().map(|(pass, since)| (pass, (since, id)));
    /// Those of `blocked` that want a lease.
    blocked_wanting: u64 => Uuid =
        trainer.blocked_since.and(trainer.wanted_pass()).map(|pass| (pass, id));
    /// Those of `blocked` that hold a lease.
    blocked_holders: u64 => (Millis, Uuid) =
        trainer.blocked().filter(|_| trainer.is_holder).map(|(pass, since)| (pass, (since, id)));
    /// Holders, by when they last made progress.
    holders: Millis => Uuid = trainer.is_holder.then_some((trainer.progress_at, id));
    /// Holders whose connection has ended, by when.
    disconnected: Millis => Uuid =
        trainer.disconnected_at.filter(|_| trainer.is_holder).map(|at| (at, id));
    /// Holders with records to spare, by whether they have a request, most records first.
    sparing: bool => (Reverse<u64>, Uuid) = (trainer.is_holder && trainer.spare > 0)
        .then_some((trainer.request.is_some(), (Reverse(trainer.spare), id)));
    /// Trainers that were asked to share and have not answered, by when they were asked.
    asked_to_share: Millis => Uuid = trainer.asked_to_share_at.map(|at| (at, id));
    /// Trainers that can time out, by when they were last heard from.
    silent: Millis => Uuid = trainer.can_time_out().then_some((trainer.heard_at, id));
    /// Trainers with a request, by when it is answered even without news.
    request_deadlines: Millis => Uuid = trainer.request.as_ref().map(|request| (request.until, id));
    /// Trainers with a request, by their `Viewpoint`.
    viewpoints: Viewpoint => Uuid = trainer.viewpoint().map(|viewpoint| (viewpoint, id));
}

impl Deref for Trainers {
    type Target = BTreeMap<Uuid, Trainer>;

    fn deref(&self) -> &Self::Target {
        &self.by_id
    }
}

impl Trainers {
    pub fn indexes(&self) -> &Indexes {
        &self.indexes
    }

    pub fn insert(&mut self, id: Uuid, trainer: Trainer) {
        self.remove(id);
        self.indexes
            .replace(Entries::default(), Entries::of(id, &trainer));
        self.by_id.insert(id, trainer);
    }

    pub fn remove(&mut self, id: Uuid) {
        if let Some(trainer) = self.by_id.remove(&id) {
            self.indexes
                .replace(Entries::of(id, &trainer), Entries::default());
        }
    }

    /// Changes a trainer. Returns `None` if there is no such trainer.
    pub fn update<T>(&mut self, id: Uuid, change: impl FnOnce(&mut Trainer) -> T) -> Option<T> {
        let trainer = self.by_id.get_mut(&id)?;
        let old = Entries::of(id, trainer);
        let result = change(trainer);
        self.indexes.replace(old, Entries::of(id, trainer));
        if trainer.request.is_some() {
            self.updated.insert(id);
        }
        Some(result)
    }

    pub fn update_all(&mut self, mut change: impl FnMut(&mut Trainer)) {
        for id in self.by_id.keys().copied().collect::<Vec<_>>() {
            self.update(id, &mut change);
        }
    }

    /// The trainers that were updated while they had a request, since the last call.
    pub fn take_updated(&mut self) -> BTreeSet<Uuid> {
        std::mem::take(&mut self.updated)
    }

    /// The trainers that want a lease of `pass`, longest blocked first. `groups` selects either
    /// groups of ranks or single trainers.
    pub fn wanting(&self, pass: u64, groups: bool) -> impl Iterator<Item = Uuid> {
        self.indexes.wanting.get((pass, groups)).map(|(_, id)| id)
    }

    /// The indexes as they would be if they were built now.
    #[cfg(test)]
    pub fn rebuilt_indexes(&self) -> Indexes {
        let mut indexes = Indexes::default();
        for (id, trainer) in &self.by_id {
            indexes.replace(Entries::default(), Entries::of(*id, trainer));
        }
        indexes
    }
}
