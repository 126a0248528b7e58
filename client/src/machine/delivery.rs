//! Fills the caller's next batch from the leases, and remembers the last batch until it is
//! acknowledged.
//!
//! With batches of 4, automatic commits, and leases of offsets 0..6 and 50..56, read one by one:
//!
//! ```text
//! call     acknowledges    gathers         result
//! first    nothing         0..4            delivers 0..4
//! second   0..4            4..6            waits for the second lease's chunk
//!   ...                    50..52          delivers 4..6 and 50..52
//! third    4..6, 50..52    52..56          delivers 52..56
//! ```

use uuid::Uuid;

use super::lease::HeldLease;
use super::leases::Leases;
use super::link::Link;
use super::time::Millis;
use crate::Batch;
use crate::read_ahead::Records;

/// A batch reserves room for at most this many records before they arrive.
const RESERVED_RECORDS: usize = 1 << 16;
/// A caller that loops on `next_record` counts as blocked for this long after each call.
const STILL_BLOCKED_MS: Millis = 1500;
/// About the longest time between two reports.
const PACE_WINDOW_MS: Millis = 1000;

#[derive(Debug)]
pub(super) struct Delivery {
    trainer: Uuid,
    auto_commit: bool,
    /// The batch being filled, and the leases that it draws on.
    gathered: Batch,
    gathered_from: Vec<u64>,
    /// The leases of the last delivery, if the caller's return will acknowledge it.
    in_hand: Vec<u64>,
    /// How many records the caller last asked for.
    pub batch_size: usize,
    /// When the caller last found nothing at all to take.
    pub starved_at: Option<Millis>,
    /// The last call ended by telling the caller to wait.
    pub told_to_wait: bool,
    /// When the current measurement of the pace began, and how many records were delivered since.
    window: (Option<Millis>, u64),
    pace: Option<u64>,
}

impl Delivery {
    pub fn new(trainer: Uuid, auto_commit: bool) -> Self {
        Self {
            trainer,
            auto_commit,
            gathered: Batch::default(),
            gathered_from: Vec::new(),
            in_hand: Vec::new(),
            batch_size: 1,
            starved_at: None,
            told_to_wait: false,
            window: (None, 0),
            pace: None,
        }
    }

    /// How many records the batch being filled holds.
    #[inline]
    pub fn gathered(&self) -> usize {
        self.gathered.len()
    }

    /// How many more records the batch needs.
    #[inline]
    pub fn missing(&self) -> usize {
        self.batch_size.saturating_sub(self.gathered())
    }

    /// Whether the caller is waiting for the master to deal it something.
    pub fn is_blocked(&self, now: Millis, leases: &Leases) -> bool {
        let is_recent = |at| now <= at + STILL_BLOCKED_MS;
        self.starved_at.is_some_and(is_recent) && leases.untaken() == 0
    }

    /// About how many records the caller takes between two reports. Until that has been timed, the
    /// estimate is the number taken so far, or one batch if that is more.
    pub fn pace(&mut self, now: Millis) -> u64 {
        let (began, delivered) = &mut self.window;
        // The time before the first record, or of a pause, says nothing of the caller's speed.
        if *delivered == 0 {
            *began = None;
        } else if now >= *began.get_or_insert(now) + PACE_WINDOW_MS {
            // The pace falls by half at most, since a slow caller may soon be quick again.
            self.pace = Some(self.pace.map_or(0, |pace| pace / 2).max(*delivered));
            self.window = (Some(now), 0);
        }
        (self.pace).unwrap_or(self.window.1.max(self.batch_size as u64))
    }

    #[inline]
    pub fn end_wait(&mut self) {
        (self.starved_at, self.told_to_wait) = (None, false);
    }

    /// Adds up to `most` records of the lease's next chunk to the batch. Returns whether they
    /// were the last of the chunk.
    #[inline]
    pub fn gather(&mut self, lease: &mut HeldLease, most: usize) -> bool {
        if !lease.is_gathered() {
            self.gathered_from.push(lease.id);
        }
        if self.gathered.is_empty() {
            self.gathered.reserve(self.batch_size.min(RESERVED_RECORDS));
        }
        let push = |id, records: &Records, index| self.gathered.push(id, records, index);
        lease.take(most as u64, push)
    }

    /// Hands the batch to the caller, even if it is not full.
    pub fn deliver(&mut self, pass: u64, leases: &mut Leases) -> Batch {
        let mut batch = Batch {
            pass,
            trainer: self.trainer,
            ..std::mem::take(&mut self.gathered)
        };
        self.window.1 += batch.len() as u64;
        batch.spans.reserve_exact(self.gathered_from.len());
        while let Some(id) = self.gathered_from.pop() {
            let Some(lease) = leases.find(id) else {
                continue;
            };
            let offsets = lease.deliver();
            lease.intact(offsets, |offsets| batch.spans.push((id, offsets)));
            if self.auto_commit {
                self.in_hand.push(id);
            }
        }
        self.end_wait();
        batch
    }

    /// Shows the lease's next record to `show`, without a batch. Also returns whether that was the
    /// last of its chunk.
    #[inline]
    pub fn deliver_one<R>(
        &mut self,
        lease: &mut HeldLease,
        show: impl FnOnce(u64, &[u8]) -> R,
    ) -> (Option<R>, bool) {
        let (mut show, mut shown) = (Some(show), None);
        let ends_chunk = lease.take(1, |id, records: &Records, index| {
            shown = show.take().map(|show| show(id, records.get(index)));
        });
        lease.deliver();
        if self.auto_commit {
            self.in_hand.push(lease.id);
        }
        (self.batch_size, self.window.1) = (1, self.window.1 + 1);
        self.end_wait();
        (shown, ends_chunk)
    }

    /// Acknowledges the last delivery, unless commits are explicit.
    #[inline]
    pub fn ack_in_hand(&mut self, leases: &mut Leases, link: &mut Link) {
        while let Some(id) = self.in_hand.pop() {
            leases.acknowledge(id, link, HeldLease::ack_delivered);
        }
    }

    pub fn hand_back_in_hand(&mut self, leases: &mut Leases) {
        while let Some(id) = self.in_hand.pop() {
            if let Some(lease) = leases.find(id) {
                lease.hand_back_open();
            }
        }
    }

    /// Drops the batch being filled, and hands back the undelivered rest of each lease that the
    /// batch drew on. Returns whether a batch was being filled.
    pub fn hand_back_gathered(&mut self, leases: &mut Leases) -> bool {
        if self.gathered_from.is_empty() {
            return false;
        }
        let gathered = leases.iter_mut().filter(|lease| lease.is_gathered());
        gathered.for_each(HeldLease::hand_back_undelivered);
        self.gathered = Batch::default();
        self.gathered_from.clear();
        true
    }
}
