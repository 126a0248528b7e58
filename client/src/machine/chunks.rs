//! The chunks that leases need, and the memory that they take.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use croupier_proto::Permutation;
use croupier_proto::v1::Piece;
use croupier_records::{Block, Storage, buffer_size};
use prefetch_index::prefetch_index;

/// The most chunks kept for leases that may yet come.
const RECENT: usize = 256;

/// Shuffled records this small, in chunks this small, are copied into the pass's order when they
/// are read. The caller would otherwise wait for memory at each one.
const REORDERED_RECORD_BYTES: u64 = 1 << 10;
const REORDERED_CHUNK_BYTES: usize = 2 << 20;
const NUMBERS_IN_CACHE_LINE: usize = 16;

/// A chunk's records.
#[derive(Debug)]
pub enum Records {
    /// Read from a file, in its order.
    Block(Block),
    /// Read from a file and put in the pass's order, with each one's number in the file's.
    Shuffled(Block, Vec<u32>),
    /// Sent by the master, in file order.
    List(Vec<Bytes>),
    /// The data set is only a length, so every record is empty.
    Numbers,
}

impl Records {
    pub(crate) fn from_block(block: Block, piece: &Piece, storage: &Storage) -> Self {
        if !is_reordered(piece, block.size()) || block.len() as u64 != piece.chunk_records {
            return Self::Block(block);
        }
        let numbers = piece.order().all();
        Self::Shuffled(storage.reorder(&block, &numbers), numbers)
    }

    /// For the record at `place` in `order`: its number in the chunk, and its index here.
    #[inline]
    pub(super) fn locate(&self, order: &Permutation, place: u64) -> (u64, usize) {
        if let Self::Shuffled(block, numbers) = self {
            let index = place as usize;
            block.prefetch_after(index);
            prefetch_index(numbers, index + NUMBERS_IN_CACHE_LINE);
            return (numbers[index].into(), index);
        }
        let number = order.at(place);
        (number, number as usize)
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> &[u8] {
        match self {
            Self::Block(block) | Self::Shuffled(block, _) => block.get(index),
            Self::List(list) => &list[index],
            Self::Numbers => &[],
        }
    }

    #[inline]
    pub(super) fn bytes(&self, index: usize) -> Bytes {
        match self {
            Self::Block(block) | Self::Shuffled(block, _) => block.bytes(index),
            Self::List(list) => list[index].clone(),
            Self::Numbers => Bytes::new(),
        }
    }

    pub(super) fn count(&self) -> Option<u64> {
        match self {
            Self::Block(block) | Self::Shuffled(block, _) => Some(block.len() as u64),
            Self::List(list) => Some(list.len() as u64),
            Self::Numbers => None,
        }
    }

    fn memory(&self) -> usize {
        match self {
            Self::Block(block) => block.memory(),
            Self::Shuffled(block, numbers) => block.memory() + size_of_val(&numbers[..]),
            Self::List(list) => list
                .iter()
                .map(|record| record.len() + size_of::<Bytes>())
                .sum(),
            Self::Numbers => 0,
        }
    }
}

fn is_reordered(piece: &Piece, bytes: usize) -> bool {
    piece.shuffle_key.is_some()
        && bytes <= REORDERED_CHUNK_BYTES
        && bytes as u64 <= piece.chunk_records.saturating_mul(REORDERED_RECORD_BYTES)
}

/// One chunk, shared by the leases that need it. Its memory counts until the last one lets go.
#[derive(Debug)]
pub struct Slot {
    /// Names the chunk. Its slots are those of the first lease that needed it.
    pub piece: Piece,
    /// What comes before the file's name, as the master sees it.
    pub root: String,
    pub(super) records: OnceLock<Records>,
    /// Zero until its read begins.
    charge: AtomicUsize,
    total: Arc<AtomicUsize>,
}

impl Slot {
    /// Whether it is read or being read.
    pub(super) fn is_begun(&self) -> bool {
        self.charge.load(Relaxed) > 0 || self.records.get().is_some()
    }

    /// The memory that its stored bytes are read into.
    fn stored_size(&self) -> usize {
        let size = self.piece.chunk.as_ref().map_or(0, |chunk| chunk.size);
        buffer_size(size.clamp(1, u32::MAX.into()) as usize)
    }

    fn streamed_file(&self) -> Option<&str> {
        self.piece
            .chunk
            .as_ref()
            .filter(|chunk| chunk.streamed)
            .map(|chunk| chunk.file.as_str())
    }

    fn charge(&self, bytes: usize) {
        self.total.fetch_add(bytes, Relaxed);
        self.total
            .fetch_sub(self.charge.swap(bytes, Relaxed), Relaxed);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.charge(0);
    }
}

#[derive(Debug)]
pub(super) struct Chunks {
    budget: usize,
    memory: Arc<AtomicUsize>,
    /// Chunks that several leases may share, by their first id.
    shared: BTreeMap<u64, Weak<Slot>>,
    /// Shared chunks that were read. They make way for any that a lease needs.
    recent: VecDeque<Arc<Slot>>,
    reading: Vec<Arc<Slot>>,
    /// Bytes in memory for each stored byte of the last chunk.
    inflation: Option<f64>,
}

impl Chunks {
    pub fn new(budget: usize) -> Self {
        Self {
            budget,
            memory: Arc::default(),
            shared: BTreeMap::new(),
            recent: VecDeque::new(),
            reading: Vec::new(),
            inflation: None,
        }
    }

    pub fn slot_for(&mut self, piece: Piece, root: &str) -> Arc<Slot> {
        let first_id = piece.first_id;
        let same = |slot: &Arc<Slot>| {
            slot.piece.chunk == piece.chunk
                && slot.piece.chunk_records == piece.chunk_records
                && slot.piece.shuffle_key == piece.shuffle_key
        };
        if let Some(slot) = self
            .shared
            .get(&first_id)
            .and_then(Weak::upgrade)
            .filter(same)
        {
            return slot;
        }
        let is_part = piece.records < piece.chunk_records;
        let slot = self.new_slot(piece, root);
        if is_part {
            self.shared.retain(|_, slot| slot.strong_count() > 0);
            self.shared.insert(first_id, Arc::downgrade(&slot));
        }
        slot
    }

    /// A slot that no other lease shares.
    pub fn new_slot(&self, piece: Piece, root: &str) -> Arc<Slot> {
        let records = if piece.chunk.is_none() {
            Records::Numbers.into()
        } else {
            OnceLock::new()
        };
        Arc::new(Slot {
            piece,
            root: root.to_owned(),
            records,
            charge: AtomicUsize::new(0),
            total: self.memory.clone(),
        })
    }

    /// Whether reading `slot` would keep within the budget.
    pub fn has_room_for(&mut self, slot: &Slot) -> bool {
        if self.inflation.is_none() && !self.reading.is_empty() {
            return false;
        }
        while self
            .memory
            .load(Relaxed)
            .saturating_add(self.estimate(slot))
            > self.budget
        {
            if self.recent.pop_front().is_none() {
                return false;
            }
        }
        true
    }

    /// A file that is compressed as a whole has one reader, or each would start from its top.
    pub fn must_queue(&self, slot: &Slot) -> bool {
        let file = slot.streamed_file();
        file.is_some()
            && self
                .reading
                .iter()
                .any(|other| other.streamed_file() == file)
    }

    pub fn begin(&mut self, slot: &Arc<Slot>) {
        slot.charge(self.estimate(slot));
        self.reading.push(slot.clone());
    }

    pub fn finish(&mut self, slot: &Arc<Slot>, records: Option<Records>) {
        self.reading.retain(|other| !Arc::ptr_eq(other, slot));
        let Some(records) = records else {
            slot.charge(0);
            return;
        };
        self.inflation = Some(records.memory() as f64 / slot.stored_size() as f64);
        slot.charge(records.memory());
        slot.records.get_or_init(|| records);
        if slot.piece.records < slot.piece.chunk_records {
            if self.recent.len() == RECENT {
                self.recent.pop_front();
            }
            self.recent.push_back(slot.clone());
        }
    }

    pub fn forget_recent(&mut self) {
        self.recent.clear();
    }

    /// The memory that reading it takes.
    fn estimate(&self, slot: &Slot) -> usize {
        let bytes = (slot.stored_size() as f64 * self.inflation.unwrap_or(1.0)) as usize;
        let copies = 1 + usize::from(is_reordered(&slot.piece, bytes));
        (bytes * copies).max(1)
    }
}
