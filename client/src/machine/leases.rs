//! The leases that a trainer holds: how many it wants, and what it reports or hands back.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut, Range, RangeInclusive};
use std::sync::Arc;

use croupier_proto::text::shorten;
use croupier_proto::v1::{DamageKind, Lease, LeaseReport};
use croupier_proto::{Error, limits};
use croupier_records::without_secrets;
use rangemap::RangeSet;

use super::lease::HeldLease;
use super::link::Link;
use crate::read_ahead::{Chunks, Slot};

/// How many leases are held beyond those being read: at first, and at most.
const AHEAD: RangeInclusive<usize> = 3..=48;
/// How many extra leases a steady trainer asks for, so that it asks only once in eight leases.
const STEADY_EXTRA: usize = 7;
/// A trainer with this many unread leases asks for no more, however few runs they make.
const MAX_UNREAD: usize = 256;

#[derive(Debug)]
pub(super) struct Leases {
    /// Sorted by id.
    held: Vec<HeldLease>,
    newest: u64,
    ahead: usize,
    /// Leases were lost, so the caller may be stuck: fetch nothing until it returns.
    pub is_prefetch_paused: bool,
    /// The trainer has handed back part of this pass for others, and must not fetch that part again
    /// just to read ahead.
    has_shared: bool,
    /// A lease was lost while the caller had records of it in hand.
    lost_open_records: bool,
}

impl Leases {
    pub fn new() -> Self {
        Self {
            held: Vec::new(),
            newest: 0,
            ahead: *AHEAD.start(),
            is_prefetch_paused: false,
            has_shared: false,
            lost_open_records: false,
        }
    }

    /// The id of the newest lease that was ever received.
    pub fn newest(&self) -> u64 {
        self.newest
    }

    #[inline]
    pub fn find(&mut self, id: u64) -> Option<&mut HeldLease> {
        let at = self.held.binary_search_by_key(&id, |lease| lease.id).ok()?;
        Some(&mut self.held[at])
    }

    /// The leases that have records left to take.
    pub fn unread(&self) -> impl Iterator<Item = &HeldLease> {
        self.held.iter().filter(|lease| lease.untaken > 0)
    }

    /// The indexes of the unread leases, in runs. A run is one lease, or several that follow each
    /// other in a file that is compressed as a whole. Reading two of a run at once would
    /// decompress their file twice, so only the first is read.
    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let mut next = 0;
        let is_run = |a: &HeldLease, b: &HeldLease| {
            b.continues == Some(a.id) && a.untaken.min(b.untaken) > 0
        };
        self.held.chunk_by(is_run).filter_map(move |run| {
            next += run.len();
            (run[0].untaken > 0).then(|| next - run.len()..next)
        })
    }

    /// How many records are left to take.
    pub fn untaken(&self) -> u64 {
        self.held.iter().map(|lease| lease.untaken).sum()
    }

    /// Whether the master waits for records that the caller has, and has not acknowledged.
    pub fn has_open_records(&self) -> bool {
        self.held
            .iter()
            .any(|lease| lease.is_open() && !lease.is_lost)
    }

    /// Whether any lease has records left to take from this chunk.
    pub fn need(&self, slot: &Arc<Slot>) -> bool {
        let mut parts = self.held.iter().flat_map(|lease| &lease.parts);
        parts.any(|part| Arc::ptr_eq(&part.slot, slot))
    }

    /// How many more leases to ask for, if `width` runs are read at once.
    ///
    /// With a width of 16, 3 leases ahead and 17 runs unread, a trainer asks for 16 + 3 - 17 = 2. A
    /// steady trainer asks for 2 + 7 = 9.
    pub fn wanted(&self, width: usize, is_steady: bool) -> usize {
        let unread = self.unread().count();
        if self.is_prefetch_paused || (self.has_shared && unread > 0) {
            return 0;
        }
        let wanted = match (width + self.ahead).saturating_sub(self.runs().count()) {
            missing @ 1.. if is_steady => missing + STEADY_EXTRA,
            missing => missing,
        };
        wanted.min(MAX_UNREAD.saturating_sub(unread))
    }

    /// The caller ran out while the master had more, so ask further ahead from now on.
    pub fn hold_more_ahead(&mut self) {
        self.ahead = (self.ahead * 2).min(*AHEAD.end());
    }

    /// Takes in a lease. One that is not of the caller's `pass` is handed back at once.
    pub fn add(
        &mut self,
        lease: Lease,
        pass: Option<u64>,
        chunks: &mut Chunks,
        link: &mut Link,
    ) -> Result<(), Error> {
        if lease.id <= self.newest {
            return Ok(());
        }
        self.newest = lease.id;
        let is_wanted = pass == Some(lease.pass) && !self.is_prefetch_paused;
        let is_suspect = lease.suspect;
        let mut held = HeldLease::new(lease, chunks)?;
        if !is_wanted {
            held.hand_back_undelivered();
            link.make_urgent();
        }
        // The master's next suspect lease waits for this one, so it must not queue in a run.
        let earlier = self.held.last().filter(|_| !is_suspect);
        held.continues = earlier
            .filter(|it| held.is_continuation_of(it))
            .map(|it| it.id);
        self.held.push(held);
        Ok(())
    }

    pub fn remove(&mut self, chosen: impl Fn(&HeldLease) -> bool) {
        self.held.retain(|lease| !chosen(lease));
    }

    /// Applies `ack` to lease `id`, if that is still held. A lease's end is reported at once.
    #[inline]
    pub fn acknowledge(&mut self, id: u64, link: &mut Link, ack: impl FnOnce(&mut HeldLease)) {
        let Some(lease) = self.find(id) else { return };
        ack(lease);
        link.records_consumed();
        if lease.is_finished() && lease.finished_in.is_none() {
            link.lease_finished();
        }
    }

    /// Acknowledges all that was delivered.
    pub fn ack_all(&mut self, link: &mut Link) {
        for at in 0..self.held.len() {
            self.acknowledge(self.held[at].id, link, HeldLease::ack_delivered);
        }
    }

    /// Reports records as failed. They must be delivered, and not yet acknowledged.
    pub fn give_up(&mut self, ids: &[u64], cause: &str, link: &mut Link) -> Result<(), Error> {
        let mut by_lease = BTreeMap::<_, RangeSet<u64>>::new();
        for &id in ids {
            // A record that was dealt again can be in hand twice. Neither copy may be committed.
            let mut is_known = self.lost_open_records;
            for lease in self.held.iter().filter(|lease| lease.is_open()) {
                if let Some(at) = lease.open_offset(id) {
                    by_lease.entry(lease.id).or_default().insert(at..at + 1);
                    is_known = true;
                }
            }
            if !is_known {
                return Err(Error::InvalidArgument(format!(
                    "cannot fail record {id}: this client has not delivered it, or it is \
                     acknowledged already"
                )));
            }
        }
        let cause = shorten(&without_secrets(cause), limits::CAUSE_BYTES);
        for (id, ranges) in by_lease {
            for offsets in ranges {
                self.acknowledge(id, link, |lease| lease.give_up(offsets, &cause));
            }
        }
        Ok(())
    }

    /// Reports the records that are left to take from `slot` as damaged or unreadable.
    pub fn damage(&mut self, slot: &Arc<Slot>, cause: &str, kind: DamageKind) {
        let cause = shorten(cause, limits::CAUSE_BYTES);
        for lease in &mut self.held {
            lease.damage(slot, &cause, kind);
        }
    }

    /// Hands back all that is not delivered.
    pub fn leave_pass(&mut self) {
        self.held
            .iter_mut()
            .for_each(HeldLease::hand_back_undelivered);
        (self.has_shared, self.lost_open_records) = (false, false);
    }

    /// How many untaken records could go to `others` other trainers. This trainer keeps an equal
    /// share, and at least the caller's next batch, so that no range bounces between trainers for
    /// ever.
    ///
    /// With 100 untaken records and 3 others, an equal share is 25, so 75 are spare. If the next
    /// batch needs 32, only 68 are.
    pub fn spare(&self, others: u64, next_batch: u64) -> u64 {
        let untaken = self.untaken();
        untaken.saturating_sub(untaken.div_ceil(others + 1).max(next_batch))
    }

    /// Hands back the last `records` untaken records, for other trainers.
    pub fn share(&mut self, mut records: u64) {
        self.has_shared = true;
        for lease in self.held.iter_mut().rev() {
            records -= lease.hand_back(records);
        }
    }

    /// What heartbeat `sequence` says of each lease.
    pub fn reports(&mut self, sequence: u64) -> Vec<LeaseReport> {
        for lease in self.held.iter_mut().filter(|lease| lease.is_finished()) {
            lease.finished_in.get_or_insert(sequence);
        }
        self.held.iter_mut().map(HeldLease::report).collect()
    }

    /// The master has stored the last reports, and has taken back the `lost` leases.
    pub fn reports_stored(&mut self, lost: &[u64], link: &mut Link) {
        for lease in &mut self.held {
            if lease.finished_in.is_none() && lost.contains(&lease.id) {
                (lease.is_lost, self.is_prefetch_paused) = (true, true);
                self.lost_open_records |= lease.is_open();
                lease.hand_back_undelivered();
                if !lease.is_reported() {
                    link.make_urgent();
                }
            }
            lease.report_stored();
        }
    }
}

impl Deref for Leases {
    type Target = [HeldLease];

    #[inline]
    fn deref(&self) -> &[HeldLease] {
        &self.held
    }
}

impl DerefMut for Leases {
    #[inline]
    fn deref_mut(&mut self) -> &mut [HeldLease] {
        &mut self.held
    }
}
