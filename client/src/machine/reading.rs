//! Decides which chunk is read next, and takes in the results.

use std::sync::Arc;

use croupier_proto::text::shorten;
use croupier_proto::v1::DamageKind;
use croupier_proto::{Error, limits};

use super::Machine;
use crate::read_ahead::{CHUNKS_AHEAD, ReadFailure, Records, Slot};

/// How many leases beyond the mix have their first chunks read.
const NEXT_IN_MIX: usize = 4;

impl Machine {
    /// A chunk to read now. Each must come back through [`read_done`](Self::read_done).
    pub fn next_read(&mut self) -> Option<Arc<Slot>> {
        let is_free = |slot: &&Arc<Slot>| !slot.is_begun() && !self.chunks.must_queue(slot);
        let mut urgent = self.unreadable.rechecks.iter().chain(&self.needed);
        let slot = match urgent.find(is_free).cloned() {
            Some(needed) => needed,
            None if self.halted => return None,
            None => {
                let ahead = self.first_ahead(is_free)?.clone();
                self.chunks.has_room_for(&ahead).then_some(ahead)?
            }
        };
        self.chunks.begin(&slot);
        self.needed.take_if(|needed| needed.is_begun());
        Some(slot)
    }

    /// Whether a lease still needs this chunk.
    pub fn needs(&self, slot: &Arc<Slot>) -> bool {
        self.leases
            .iter()
            .flat_map(|lease| &lease.parts)
            .any(|part| Arc::ptr_eq(&part.slot, slot))
    }

    /// Takes the result of a read. There may then be another to begin.
    pub fn read_done(&mut self, slot: &Arc<Slot>, result: Result<Records, ReadFailure>) {
        let others_can_read = self.unreadable.read_done(slot);
        let failure = match result.and_then(|records| slot.check(records)) {
            Ok(records) => return self.chunks.finish(slot, Some(records)),
            Err(failure) => failure,
        };
        self.chunks.finish(slot, None);
        match failure {
            ReadFailure::Unreadable(cause) if others_can_read => self.stop(Error::BadData(
                format!("this trainer cannot open a file that another has read: {cause}"),
            )),
            _ if !self.needs(slot) => {}
            ReadFailure::Damage(cause) => self.report_unread(slot, &cause, DamageKind::Unspecified),
            ReadFailure::Unreadable(cause) => {
                self.unreadable.insert(slot);
                self.report_unread(slot, &cause, DamageKind::Unreadable);
            }
            ReadFailure::Trainer(error) => self.stop(error),
        }
    }

    fn report_unread(&mut self, slot: &Arc<Slot>, cause: &str, kind: DamageKind) {
        let cause = shorten(cause, limits::CAUSE_BYTES);
        for lease in &mut self.leases {
            lease.damage(slot, &cause, kind);
        }
        self.leases_changed();
        self.hurry();
    }

    /// Hands everything back, and keeps `error` for the caller.
    fn stop(&mut self, error: Error) {
        self.pause();
        self.broken = Some(error);
    }

    /// The first suitable chunk, in the order in which the caller will come to them.
    fn first_ahead(&self, suits: impl Fn(&&Arc<Slot>) -> bool) -> Option<&Arc<Slot>> {
        let unread = self.leases.iter().filter(|lease| lease.untaken > 0);
        if self.width() == 1 {
            return unread
                .flat_map(|lease| &lease.parts)
                .take(CHUNKS_AHEAD)
                .map(|part| &part.slot)
                .find(suits);
        }
        let mixed = self.width() + NEXT_IN_MIX;
        let row = |depth| {
            unread
                .clone()
                .take(mixed)
                .filter_map(move |lease| lease.parts.get(depth))
        };
        (0..CHUNKS_AHEAD / mixed)
            .flat_map(row)
            .map(|part| &part.slot)
            .find(suits)
    }
}
