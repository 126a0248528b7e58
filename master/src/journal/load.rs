//! Loads the snapshot, replays the journal, and verifies both.
//!
//! Loading checks every checksum, that each change was possible, and that each record ends up in
//! exactly one queue. State that fails, or has a newer version, is refused and left untouched.
//! Versions 1 and 2 are read through types of their own, and replaced at the first commit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::format::{HEAD, Head, LoadError, VERSION, Value};
use super::{ENTRY_OVERHEAD_BYTES, Journal, Layout};
use crate::queue::{Change, JobId, JobState, Millis, Queue, Settings, version_1, version_2};
use crate::store::{Contents, Op, Write};
use croupier_plan::Plan;

/// The stored state, loaded for a new term of leadership.
#[derive(Debug)]
pub struct Loaded {
    /// The jobs, as they were stored.
    pub queue: Queue,
    /// Stores the queue's changes from here on.
    pub journal: Journal,
    /// Writes that delete orphans. Make them before the first commit, which may reuse those keys.
    pub cleanup: Vec<Write>,
}

impl Journal {
    /// Builds the queue and its journal from a store's `contents`, which may be empty.
    pub fn load(
        contents: &Contents,
        layout: Layout,
        settings: Settings,
        now: Millis,
    ) -> Result<Loaded, LoadError> {
        let (head, version) = match contents.get(HEAD) {
            Some(bytes) => Head::decode(bytes)?,
            None if contents.is_empty() => (Head::default(), VERSION),
            None => return Err(LoadError::damaged(HEAD, "is missing")),
        };
        let mut journal = Self {
            layout,
            head,
            snapshot_bytes: 0,
            journal_bytes: 0,
        };
        let jobs = match version {
            1 => journal.replay::<version_1::JobState, version_1::Change>(contents)?,
            2 => journal.replay::<version_2::JobState, Change>(contents)?,
            _ => journal.replay::<JobState, Change>(contents)?,
        };
        if version < VERSION {
            // A journal holds one version, so the first commit must replace it with a snapshot.
            journal.journal_bytes = usize::MAX;
        }
        let mut cleanup = jobs.remove_orphans(head, contents)?;
        if contents.is_empty() {
            // The head is written before any page, so pages without a head always mean damage.
            cleanup.push(Op::Put(HEAD.to_owned(), head.encode()));
        }
        let planned = jobs.states.into_iter().map(|(id, state)| {
            let plan = read_plan(contents, id, &state)?;
            Ok((id, state, plan))
        });
        let queue = Queue::new(
            settings,
            jobs.created,
            planned.collect::<Result<Vec<_>, _>>()?,
            now,
        );
        Ok(Loaded {
            queue,
            journal,
            cleanup: layout.pack(cleanup),
        })
    }

    /// `S` and `C` are a job's state and a change, as the stored version has them.
    fn replay<S, C>(&mut self, contents: &Contents) -> Result<Jobs, LoadError>
    where
        S: DeserializeOwned + Into<JobState>,
        C: DeserializeOwned + Into<Change>,
    {
        let Head {
            generation,
            entries,
        } = self.head;
        let mut jobs = Jobs::default();
        if generation > 0 {
            let snapshot = Value::Snapshot(generation);
            let states: BTreeMap<JobId, S>;
            ((jobs.created, states), self.snapshot_bytes) = snapshot.read(contents)?;
            let states = states.into_iter().map(|(id, state)| (id, state.into()));
            jobs.states = states.collect();
            if generation.max(jobs.created) > u64::MAX / 2 || !jobs.are_consistent() {
                return Err(LoadError::damaged(&snapshot.prefix(), "contradicts itself"));
            }
        }
        for entry in (0..entries).map(|number| Value::Entry(generation, number)) {
            let (changes, bytes): (Vec<C>, _) = entry.read(contents)?;
            self.journal_bytes += bytes + ENTRY_OVERHEAD_BYTES;
            if !changes.into_iter().all(|change| jobs.apply(change.into())) {
                return Err(LoadError::damaged(
                    &entry.prefix(),
                    "holds an impossible change",
                ));
            }
        }
        if !jobs.are_consistent() {
            return Err(LoadError::damaged("the journal", "contradicts itself"));
        }
        Ok(jobs)
    }
}

fn read_plan(contents: &Contents, job: JobId, state: &JobState) -> Result<Arc<Plan>, LoadError> {
    let value = Value::Plan(job);
    let plan = Plan::from_bytes(&value.read_encoded(contents)?, None)
        .ok()
        .filter(|plan| plan.info().records == state.records);
    plan.map(Arc::new)
        .ok_or_else(|| LoadError::damaged(&value.prefix(), "does not fit its job"))
}

#[derive(Default)]
struct Jobs {
    created: JobId,
    states: BTreeMap<JobId, JobState>,
}

impl Jobs {
    /// Returns whether the change was possible.
    fn apply(&mut self, change: Change) -> bool {
        match change {
            Change::Created {
                job,
                name,
                records,
                settings,
                at,
            } => {
                let possible = job == self.created && JobState::can_hold(records);
                if possible {
                    self.created += 1;
                    self.states
                        .insert(job, JobState::new(name, records, settings, at));
                }
                possible
            }
            Change::Job(job, change) => {
                let state = self
                    .states
                    .get_mut(&job)
                    .filter(|state| state.allows(&change));
                state.map(|state| state.apply(&change)).is_some()
            }
            Change::Deleted(job) => self.states.remove(&job).is_some(),
        }
    }

    fn are_consistent(&self) -> bool {
        let mut names = BTreeSet::new();
        (self.states.iter()).all(|(id, state)| {
            *id < self.created && names.insert(&state.name) && state.is_consistent()
        })
    }

    /// Deletes what a commit that was cut short has left behind.
    fn remove_orphans(&self, head: Head, contents: &Contents) -> Result<Vec<Op>, LoadError> {
        let mut orphans = BTreeSet::new();
        for key in contents.keys().filter(|key| *key != HEAD) {
            let value = Value::of_key(key)
                .ok_or_else(|| LoadError::damaged(key, "is not a key that Croupier writes"))?;
            let is_live = match value {
                Value::Plan(job) => self.states.contains_key(&job),
                Value::Snapshot(generation) => generation == head.generation,
                Value::Entry(generation, number) => {
                    generation == head.generation && number < head.entries
                }
            };
            if !is_live {
                orphans.insert(value);
            }
        }
        Ok(orphans
            .into_iter()
            .map(|orphan| Op::DeletePrefix(orphan.prefix()))
            .collect())
    }
}
