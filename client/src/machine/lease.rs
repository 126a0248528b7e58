//! One lease, from its arrival to its last report.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use croupier_proto::v1::{Damage, DamageKind, Lease, LeaseReport};
use croupier_proto::{Error, Permutation};
use rangemap::RangeSet;

use crate::read_ahead::{Chunks, Records, Slot};

/// The records that are left to take from one piece, which is a lease's part of one chunk.
#[derive(Debug)]
pub(super) struct Remainder {
    pub slot: Arc<Slot>,
    offsets: Range<u64>,
    /// The place in `order` of the first of `offsets`.
    place: u64,
    order: Permutation,
}

/// Maps one piece's offsets to record ids, even after the piece's chunk is freed.
#[derive(Debug)]
pub(super) struct Placement {
    ids: Range<u64>,
    order: Permutation,
    places: Range<u64>,
    first_offset: u64,
}

impl Placement {
    pub fn id_at(&self, offset: u64) -> Option<u64> {
        let place = self.places.start + offset.checked_sub(self.first_offset)?;
        (place < self.places.end).then(|| self.ids.start + self.order.at(place))
    }
}

/// A lease that this trainer holds. Its records are first *taken* for a batch, then *delivered*
/// with the batch, then acknowledged.
///
/// For a lease of offsets 0..100, of which 80..100 was handed back for another trainer:
///
/// ```text
/// 0 ............. 20 ............. 40 ............. 50 ............. 80 ............. 100
///   acknowledged     delivered        taken for the    untaken          handed back
///                                     next batch
///    resolved_until = 20, delivered_until = 40, taken_until = 50, end = 80
/// ```
#[derive(Debug)]
pub(super) struct HeldLease {
    pub id: u64,
    pub pass: u64,
    pub retry: bool,
    /// The master has taken the lease back. The trainer keeps it until its delivered records are
    /// committed.
    pub is_lost: bool,
    pub started: bool,
    /// The lease that ends where this one starts, in a file that is compressed as a whole.
    pub continues: Option<u64>,
    /// The first heartbeat that reported this lease as finished.
    pub finished_in: Option<u64>,
    /// What is left to take, by chunk. No part is empty.
    pub parts: VecDeque<Remainder>,
    /// How many records the parts hold.
    pub untaken: u64,
    pub placements: Arc<[Placement]>,
    dealt: Range<u64>,
    /// The offsets from here on are handed back.
    end: u64,
    taken_until: u64,
    delivered_until: u64,
    /// An offset is resolved once it is acknowledged or damaged. All below this one are.
    resolved_until: u64,
    /// The resolved offsets above `resolved_until`.
    resolved: RangeSet<u64>,
    damaged: Vec<Damage>,
    /// How many of `damaged` the last heartbeat reported.
    reported: usize,
    /// How many records were resolved at that heartbeat.
    resolved_when_reported: u64,
    given_up: RangeSet<u64>,
    /// Offsets that the caller has finished working on, and will acknowledge later.
    processed: RangeSet<u64>,
}

impl HeldLease {
    pub fn new(lease: Lease, chunks: &mut Chunks) -> Result<Self, Error> {
        let malformed =
            || Error::Internal(format!("the master sent a malformed lease, {}", lease.id));
        let dealt: Range<u64> = lease.span.unwrap_or_default().into();
        let mut parts = VecDeque::with_capacity(lease.pieces.len());
        let mut placements = Vec::with_capacity(lease.pieces.len());
        let mut end = dealt.start;
        // The master tests whether a file is readable by dealing one of its records again. A copy
        // of the chunk that is still in memory would pass that test without opening the file.
        let may_be_trial =
            lease.retry && !lease.suspect && dealt.end == dealt.start.wrapping_add(1);
        for piece in lease.pieces {
            let within = piece
                .first_slot
                .checked_add(piece.records)
                .is_some_and(|end| end <= piece.chunk_records);
            if piece.records == 0
                || !within
                || piece.first_id.checked_add(piece.chunk_records).is_none()
            {
                return Err(malformed());
            }
            let offsets = end..end.checked_add(piece.records).ok_or_else(malformed)?;
            end = offsets.end;
            let (place, order) = (piece.first_slot, piece.order());
            placements.push(Placement {
                ids: piece.first_id..piece.first_id + piece.chunk_records,
                order,
                places: place..place + piece.records,
                first_offset: offsets.start,
            });
            let is_part = piece.records < piece.chunk_records;
            parts.push_back(Remainder {
                slot: match may_be_trial {
                    true => chunks.new_slot(piece, &lease.root),
                    false => chunks.slot_for(piece, &lease.root, is_part),
                },
                offsets,
                place,
                order,
            });
        }
        if end != dealt.end {
            return Err(malformed());
        }
        Ok(Self {
            id: lease.id,
            pass: lease.pass,
            retry: lease.retry,
            is_lost: false,
            started: false,
            continues: None,
            finished_in: None,
            parts,
            untaken: end - dealt.start,
            end,
            taken_until: dealt.start,
            delivered_until: dealt.start,
            resolved_until: dealt.start,
            resolved: RangeSet::new(),
            damaged: Vec::new(),
            reported: 0,
            resolved_when_reported: 0,
            given_up: RangeSet::new(),
            processed: RangeSet::new(),
            placements: placements.into(),
            dealt,
        })
    }

    /// Whether this lease starts where `earlier` ends, in a file that is compressed as a whole.
    pub fn is_continuation_of(&self, earlier: &HeldLease) -> bool {
        let (Some(last), Some(first)) = (earlier.parts.back(), self.parts.front()) else {
            return false;
        };
        let (last, first) = (&last.slot, &first.slot);
        earlier.end == self.dealt.start
            && last.piece.first_id + last.piece.chunk_records == first.piece.first_id
            && last.streamed_file().is_some()
            && last.streamed_file() == first.streamed_file()
    }

    #[inline]
    pub fn next_chunk(&self) -> Option<&Arc<Slot>> {
        self.parts.front().map(|part| &part.slot)
    }

    #[inline]
    pub fn is_ready(&self) -> bool {
        self.next_chunk()
            .is_some_and(|slot| slot.records.get().is_some())
    }

    /// Shows up to `most` records of the next chunk to `each`, by id and by index.
    /// Returns whether that was the last of the chunk.
    #[inline]
    pub fn take(&mut self, most: u64, mut each: impl FnMut(u64, &Records, usize)) -> bool {
        let Some(part) = self.parts.front_mut() else {
            return false;
        };
        let Some(records) = part.slot.records.get() else {
            return false;
        };
        let count = most.min(part.offsets.end - part.offsets.start);
        for place in part.place..part.place + count {
            let (number, index) = records.locate(&part.order, place);
            each(part.slot.piece.first_id + number, records, index);
        }
        part.place += count;
        part.offsets.start += count;
        self.taken_until = part.offsets.start;
        self.untaken -= count;
        self.started = true;
        let emptied = part.offsets.is_empty();
        if emptied {
            self.parts.pop_front();
        }
        emptied
    }

    /// Whether records were taken for a batch that is not delivered yet.
    #[inline]
    pub fn is_gathered(&self) -> bool {
        self.delivered_until < self.taken_until
    }

    /// Counts all taken records as delivered. The returned offsets may include damaged ones.
    #[inline]
    pub fn deliver(&mut self) -> Range<u64> {
        std::mem::replace(&mut self.delivered_until, self.taken_until)..self.taken_until
    }

    /// Calls `each` with the parts of `offsets` that are not damaged.
    pub fn intact(&self, offsets: Range<u64>, mut each: impl FnMut(Range<u64>)) {
        if self.damaged.is_empty() {
            return each(offsets);
        }
        let damaged: RangeSet<u64> = self
            .damaged
            .iter()
            .filter_map(|damage| damage.span)
            .map(Into::into)
            .collect();
        damaged.gaps(&offsets).for_each(each);
    }

    #[inline]
    pub fn ack_delivered(&mut self) {
        self.resolve(0..self.delivered_until);
    }

    pub fn ack(&mut self, offsets: Range<u64>) {
        self.resolve(offsets.start..offsets.end.min(self.delivered_until));
    }

    /// Returns whether the caller has now got through all of the lease.
    pub fn mark_processed(&mut self, offsets: Range<u64>) -> bool {
        if !offsets.is_empty() {
            self.processed.insert(offsets);
        }
        let open = self.open_offsets();
        self.untaken == 0 && open.iter().all(|it| self.processed.gaps(it).count() == 0)
    }

    #[inline]
    fn resolve(&mut self, offsets: Range<u64>) {
        if offsets.start <= self.resolved_until {
            self.resolved_until = self.resolved_until.max(offsets.end);
        } else if !offsets.is_empty() {
            self.resolved.insert(offsets);
        }
        while !self.resolved.is_empty()
            && let Some(next) = self
                .resolved
                .first()
                .filter(|next| next.start <= self.resolved_until)
                .cloned()
        {
            self.resolved_until = self.resolved_until.max(next.end);
            self.resolved.remove(next);
        }
    }

    #[inline]
    pub fn is_finished(&self) -> bool {
        self.resolved_until >= self.end
    }

    /// Whether any record of this lease is delivered and not yet acknowledged.
    pub fn is_open(&self) -> bool {
        self.resolved_until < self.delivered_until
    }

    /// The offsets that are delivered and not yet acknowledged.
    pub fn open_offsets(&self) -> Vec<Range<u64>> {
        match self.is_open() {
            true => (self
                .resolved
                .gaps(&(self.resolved_until..self.delivered_until)))
            .collect(),
            false => Vec::new(),
        }
    }

    pub fn delivered_offsets(&self) -> Range<u64> {
        self.dealt.start..self.delivered_until
    }

    /// The parts of `offsets` that were delivered, and that the caller has not given up.
    pub fn committable(&self, offsets: Range<u64>) -> Vec<Range<u64>> {
        let offsets = offsets.start.max(self.dealt.start)..offsets.end.min(self.delivered_until);
        match offsets.is_empty() {
            true => Vec::new(),
            false => self.given_up.gaps(&offsets).collect(),
        }
    }

    /// Whether the last heartbeat reported every offset that is resolved by now.
    pub fn is_reported(&self) -> bool {
        self.resolved_count() == self.resolved_when_reported
    }

    fn resolved_count(&self) -> u64 {
        let later = self.resolved.iter().map(|range| range.end - range.start);
        self.resolved_until - self.dealt.start + later.sum::<u64>()
    }

    /// The offset of record `id`, if it is delivered and not acknowledged.
    pub fn open_offset(&self, id: u64) -> Option<u64> {
        let mut pieces = self
            .placements
            .iter()
            .filter(|piece| piece.ids.contains(&id));
        let offset = pieces.find_map(|piece| {
            let place = piece.order.place_of(id - piece.ids.start);
            let is_inside = piece.places.contains(&place);
            is_inside.then(|| piece.first_offset + place - piece.places.start)
        })?;
        let is_open = (self.resolved_until..self.delivered_until).contains(&offset);
        (is_open && !self.resolved.contains(&offset)).then_some(offset)
    }

    /// Reports delivered records as failed.
    pub fn give_up(&mut self, offsets: Range<u64>, cause: &str) {
        self.given_up.insert(offsets.clone());
        self.exclude(offsets, cause, DamageKind::GivenUp);
    }

    /// The master has stored the last report, and has removed the given-up records from the lease.
    /// Later reports need not list those records, and so stay short.
    pub fn report_stored(&mut self) {
        // In a lost lease, the master would take a span over given-up records for their commit.
        if self.is_lost {
            return;
        }
        let mut unreported = self.damaged.split_off(std::mem::take(&mut self.reported));
        self.damaged
            .retain(|damage| damage.kind() != DamageKind::GivenUp);
        self.damaged.append(&mut unreported);
    }

    fn exclude(&mut self, offsets: Range<u64>, cause: &str, kind: DamageKind) {
        self.damaged.push(Damage {
            span: Some(offsets.clone().into()),
            cause: cause.to_owned(),
            kind: kind.into(),
        });
        self.resolve(offsets);
    }

    /// Reports the lease's untaken records in `slot` as damaged.
    pub fn damage(&mut self, slot: &Arc<Slot>, cause: &str, kind: DamageKind) {
        while let Some(at) = self
            .parts
            .iter()
            .position(|part| Arc::ptr_eq(&part.slot, slot))
            && let Some(Remainder { offsets, .. }) = self.parts.remove(at)
        {
            self.untaken -= offsets.end - offsets.start;
            self.exclude(offsets, cause, kind);
        }
    }

    /// Hands back up to `most` untaken records from the lease's end, and returns how many.
    pub fn hand_back(&mut self, most: u64) -> u64 {
        let mut left = most;
        while let Some(part) = self.parts.back_mut().filter(|_| left > 0) {
            let count = left.min(part.offsets.end - part.offsets.start);
            left -= count;
            part.offsets.end -= count;
            self.end = part.offsets.end;
            if part.offsets.is_empty() {
                self.parts.pop_back();
            }
        }
        self.untaken -= most - left;
        most - left
    }

    /// Hands back all that the caller has not been given.
    pub fn hand_back_undelivered(&mut self) {
        self.parts.clear();
        self.untaken = 0;
        self.taken_until = self.delivered_until;
        self.end = self.delivered_until;
    }

    /// Hands back the lease from the first of `ids` on, if `ids` were the last records delivered.
    pub fn undeliver(&mut self, ids: &[u64]) {
        let offsets = ids.iter().filter_map(|&id| self.open_offset(id));
        if let Some((first, last)) = offsets.clone().min().zip(offsets.max())
            && last + 1 == self.delivered_until
        {
            self.delivered_until = first;
            self.hand_back_undelivered();
        }
    }

    /// Hands back the lease from its first unacknowledged offset on.
    pub fn hand_back_open(&mut self) {
        if let Some(open) = self.open_offsets().first() {
            self.resolved.remove(open.start..u64::MAX);
            self.delivered_until = open.start;
            self.hand_back_undelivered();
        }
    }

    pub fn report(&mut self) -> LeaseReport {
        (self.reported, self.resolved_when_reported) = (self.damaged.len(), self.resolved_count());
        let mut consumed = Vec::new();
        let resolved = std::iter::once(self.dealt.start..self.resolved_until)
            .chain(self.resolved.iter().cloned());
        for offsets in resolved.filter(|offsets| !offsets.is_empty()) {
            self.intact(offsets, |offsets| consumed.push(offsets.into()));
        }
        LeaseReport {
            id: self.id,
            started: self.started,
            read: self.is_ready() || self.taken_until > self.dealt.start,
            consumed,
            damaged: self.damaged.clone(),
            keep_until: (self.end < self.dealt.end).then_some(self.end),
            handed_back: Vec::new(),
            processed: self.processed.iter().cloned().map(Into::into).collect(),
            finished: self.is_finished(),
            lost: self.is_lost,
            in_hand: (self.open_offsets().iter())
                .map(|range| range.end - range.start)
                .sum(),
        }
    }
}
