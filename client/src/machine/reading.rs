//! Decides which of the leases' chunks is read next, and what a failed read means.

use std::sync::Arc;

use croupier_proto::Error;
use croupier_proto::v1::DamageKind;

use super::leases::Leases;
use super::unreadable::Unreadable;
use crate::read_ahead::{CHUNKS_AHEAD, Chunks, ReadFailure, Records, Slot};

/// How many leases beyond those being interleaved have their first chunks read.
const NEXT_TO_INTERLEAVE: usize = 4;

/// What must be done about a failed read.
pub(super) enum FailureAction {
    /// Tell the master that the chunk's records were not read.
    Report(String, DamageKind),
    /// Hand everything back, and give the caller this error.
    Stop(Error),
}

#[derive(Debug)]
pub(super) struct Reading {
    pub chunks: Chunks,
    /// The chunk that the caller waits for. It is read even if the budget is spent.
    needed: Option<Arc<Slot>>,
    unreadable: Unreadable,
    must_wake: bool,
}

impl Reading {
    pub fn new(budget_bytes: usize) -> Self {
        Self {
            chunks: Chunks::new(budget_bytes),
            needed: None,
            unreadable: Unreadable::default(),
            must_wake: false,
        }
    }

    /// There may be a chunk to read, or room for one.
    #[inline]
    pub fn wake(&mut self) {
        self.must_wake = true;
    }

    /// Whether [`wake`](Self::wake) was called since the last call.
    #[inline]
    pub fn take_wake(&mut self) -> bool {
        std::mem::take(&mut self.must_wake)
    }

    /// Says which chunk the caller waits for, if any.
    pub fn set_needed(&mut self, slot: Option<Arc<Slot>>) {
        self.needed = slot;
        self.wake();
    }

    /// Other trainers have read `files`. Retries those that this trainer could not open.
    pub fn recheck(&mut self, files: &[String]) {
        self.must_wake |= self.unreadable.recheck(files);
    }

    #[inline]
    pub fn is_rechecking(&self) -> bool {
        !self.unreadable.rechecks.is_empty()
    }

    /// Begins the next read, for a caller that takes from `width` leases at once.
    pub fn begin(&mut self, leases: &Leases, width: usize) -> Option<Arc<Slot>> {
        let is_free = |slot: &&Arc<Slot>| !slot.is_begun() && !self.chunks.must_queue(slot);
        let mut urgent = self.unreadable.rechecks.iter().chain(&self.needed);
        let slot = match urgent.find(is_free).cloned() {
            Some(needed) => needed,
            None if leases.is_prefetch_paused => return None,
            None => {
                let ahead = first_ahead(leases, width, is_free)?.clone();
                self.chunks.has_room_for(&ahead).then_some(ahead)?
            }
        };
        self.chunks.begin(&slot);
        self.needed.take_if(|needed| needed.is_begun());
        Some(slot)
    }

    /// Takes in the result of a read.
    pub fn finish(
        &mut self,
        slot: &Arc<Slot>,
        result: Result<Records, ReadFailure>,
        leases: &Leases,
    ) -> Option<FailureAction> {
        let others_can_read = self.unreadable.read_done(slot);
        let failure = match result.and_then(|records| slot.check(records)) {
            Ok(records) => {
                self.chunks.finish(slot, Some(records));
                return None;
            }
            Err(failure) => failure,
        };
        self.chunks.finish(slot, None);
        Some(match failure {
            ReadFailure::Unreadable(cause) if others_can_read => {
                FailureAction::Stop(Error::BadData(format!(
                    "this trainer cannot open a file that another has read: {cause}"
                )))
            }
            _ if !leases.need(slot) => return None,
            ReadFailure::Damage(cause) => FailureAction::Report(cause, DamageKind::Unspecified),
            ReadFailure::Unreadable(cause) => {
                self.unreadable.insert(slot);
                FailureAction::Report(cause, DamageKind::Unreadable)
            }
            ReadFailure::Trainer(error) => FailureAction::Stop(error),
        })
    }
}

/// The first suitable chunk, in the order in which the caller will come to them.
///
/// With a width of 16, that order is the first chunk of each of 20 runs, then the second of each,
/// then the third: 60 chunks. With a width of 1, it is the next 64 chunks.
fn first_ahead(
    leases: &Leases,
    width: usize,
    suits: impl Fn(&&Arc<Slot>) -> bool,
) -> Option<&Arc<Slot>> {
    if width == 1 {
        let parts = leases.unread().flat_map(|lease| &lease.parts);
        return parts.take(CHUNKS_AHEAD).map(|part| &part.slot).find(suits);
    }
    let runs_ahead = width + NEXT_TO_INTERLEAVE;
    let row = |depth| {
        let runs = leases.runs().take(runs_ahead);
        runs.filter_map(move |run| leases[run].iter().flat_map(|lease| &lease.parts).nth(depth))
    };
    let parts = (0..CHUNKS_AHEAD / runs_ahead).flat_map(row);
    parts.map(|part| &part.slot).find(suits)
}
