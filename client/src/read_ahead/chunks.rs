//! The chunks that are needed, and the memory that they take.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use croupier_proto::Error;
use croupier_proto::v1::Piece;
use croupier_records::buffer_size;

use super::records::{Records, is_reordered};

/// How many chunks are read ahead, if the budget allows.
pub const CHUNKS_AHEAD: usize = 64;
/// The most chunks kept for leases or lanes that may yet come.
const MAX_RECENT_CHUNKS: usize = 256;

/// Why a chunk could not be read.
#[derive(Debug)]
pub enum ReadFailure {
    /// The chunk itself is bad, so any trainer would fail on it.
    Damage(String),
    /// This trainer cannot open the chunk's file, though other trainers may be able to.
    Unreadable(String),
    /// This trainer is at fault, so its caller gets the error.
    Trainer(Error),
}

/// One chunk, shared by the leases or lanes that need it. Its memory counts against the budget
/// until the last of them drops the slot.
#[derive(Debug)]
pub struct Slot {
    /// Names the chunk, and the range of its records that its first user asked for.
    pub piece: Piece,
    /// What comes before the file's name, as the master sees it.
    pub root: String,
    pub records: OnceLock<Records>,
    /// Set if a Loader has given up reading the chunk. A lease reports the failure instead.
    pub failure: OnceLock<ReadFailure>,
    /// Only the records that `piece` names are kept.
    pub(super) is_slice: bool,
    /// The bytes that the chunk counts against the budget. Zero until its read begins.
    charge: AtomicUsize,
    total: Arc<AtomicUsize>,
}

impl Slot {
    /// Whether the chunk is read, being read or given up.
    pub fn is_begun(&self) -> bool {
        self.charge.load(Relaxed) > 0
            || self.records.get().is_some()
            || self.failure.get().is_some()
    }

    /// Returns `records` if they are as many as the index says.
    pub fn check(&self, records: Records) -> Result<Records, ReadFailure> {
        let expected = self.piece.chunk_records;
        if records.count().is_none_or(|count| count == expected) {
            return Ok(records);
        }
        Err(ReadFailure::Damage(format!(
            "the chunk of record {} does not hold its {expected} records",
            self.piece.first_id
        )))
    }

    /// The part of the whole chunk's `records` that this slot keeps: all, unless it is a slice.
    pub fn keep(&self, records: Records) -> Result<Records, ReadFailure> {
        let records = self.check(records)?;
        Ok(if self.is_slice {
            records.slice(&self.piece)
        } else {
            records
        })
    }

    /// The chunk's file, if that is compressed as a whole.
    pub fn streamed_file(&self) -> Option<&str> {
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
pub struct Chunks {
    budget: usize,
    /// The part of the budget that decoders take.
    pub overhead: usize,
    memory: Arc<AtomicUsize>,
    /// Chunks that several leases or lanes may share, by their first id.
    shared: BTreeMap<u64, Weak<Slot>>,
    /// Shared chunks that were read, or found damaged, kept in case another lease or lane wants
    /// them. They are dropped first when memory is short.
    recent: VecDeque<Arc<Slot>>,
    reading: Vec<Arc<Slot>>,
    /// Bytes in memory for each stored byte of the last chunk.
    inflation: Option<f64>,
}

impl Chunks {
    pub fn new(budget: usize) -> Self {
        Self {
            budget,
            overhead: 0,
            memory: Arc::default(),
            shared: BTreeMap::new(),
            recent: VecDeque::new(),
            reading: Vec::new(),
            inflation: None,
        }
    }

    /// The slot of `piece`'s chunk. With `is_shared`, later calls for that chunk reuse a new slot.
    pub fn slot_for(&mut self, piece: Piece, root: &str, is_shared: bool) -> Arc<Slot> {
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
        let slot = self.new_slot(piece, root);
        if is_shared {
            self.shared.retain(|_, slot| slot.strong_count() > 0);
            self.shared.insert(first_id, Arc::downgrade(&slot));
        }
        slot
    }

    /// A slot that nothing else shares.
    pub fn new_slot(&self, piece: Piece, root: &str) -> Arc<Slot> {
        self.make_slot(piece, root, false)
    }

    /// A slot that keeps only the records that `piece` names.
    pub fn new_slice(&self, piece: Piece, root: &str) -> Arc<Slot> {
        self.make_slot(piece, root, true)
    }

    fn make_slot(&self, piece: Piece, root: &str, is_slice: bool) -> Arc<Slot> {
        let records = if piece.chunk.is_none() {
            Records::Numbers.into()
        } else {
            OnceLock::new()
        };
        Arc::new(Slot {
            piece,
            root: root.to_owned(),
            records,
            failure: OnceLock::new(),
            is_slice,
            charge: AtomicUsize::new(0),
            total: self.memory.clone(),
        })
    }

    /// Whether reading `slot` would keep within the budget.
    pub fn has_room_for(&mut self, slot: &Slot) -> bool {
        self.make_room(self.estimate(slot))
    }

    /// Whether `bytes` more keep within the budget, once chunks that nothing needs are let go.
    pub fn make_room(&mut self, bytes: usize) -> bool {
        if self.inflation.is_none() && !self.reading.is_empty() {
            return false;
        }
        while (self.memory() + self.overhead).saturating_add(bytes) > self.budget {
            if self.recent.pop_front().is_none() {
                return false;
            }
        }
        true
    }

    /// Whether `slot` must wait for another read of its file. A file that is compressed as a whole
    /// has one reader at a time, or each would decompress it from the start.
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
        let chunk_bytes = match records {
            Records::Slice { chunk_bytes, .. } | Records::Table { chunk_bytes, .. } => chunk_bytes,
            _ => records.memory(),
        };
        self.inflation = Some(chunk_bytes as f64 / stored_size(&slot.piece) as f64);
        slot.charge(records.memory());
        slot.records.get_or_init(|| records);
        self.keep_for_others(slot);
    }

    /// Ends a read that will not be tried again.
    pub fn give_up(&mut self, slot: &Arc<Slot>, failure: ReadFailure) {
        self.finish(slot, None);
        // Each lane that shares a damaged chunk would otherwise find that out for itself.
        if let ReadFailure::Damage(_) = slot.failure.get_or_init(|| failure) {
            self.keep_for_others(slot);
        }
    }

    fn keep_for_others(&mut self, slot: &Arc<Slot>) {
        if slot.piece.records < slot.piece.chunk_records && !slot.is_slice {
            if self.recent.len() == MAX_RECENT_CHUNKS {
                self.recent.pop_front();
            }
            self.recent.push_back(slot.clone());
        }
    }

    pub fn forget_recent(&mut self) {
        self.recent.clear();
    }

    pub fn budget(&self) -> usize {
        self.budget
    }

    /// The memory that chunks take now, those being read included.
    pub fn memory(&self) -> usize {
        self.memory.load(Relaxed)
    }

    /// Whether a chunk has been read, so that estimates allow for compression.
    pub fn has_measured(&self) -> bool {
        self.inflation.is_some()
    }

    /// About how much memory `piece`'s whole chunk takes once it is read.
    pub fn decoded_size(&self, piece: &Piece) -> usize {
        (stored_size(piece) as f64 * self.inflation.unwrap_or(1.0)) as usize
    }

    /// The peak memory of reading `slot`: the chunk, its Parquet pages, and any copy of the chunk.
    pub fn estimate(&self, slot: &Slot) -> usize {
        let (piece, bytes) = (&slot.piece, self.decoded_size(&slot.piece));
        let copy = match slot.is_slice {
            true => (bytes as f64 * piece.records as f64 / piece.chunk_records as f64) as usize,
            false => bytes * usize::from(is_reordered(piece, bytes)),
        };
        let has_pages = (piece.chunk.as_ref()).is_some_and(|it| it.format.starts_with("parquet"));
        // Pages are held both compressed and decompressed, and are freed before the copy is made.
        (bytes + copy.max(2 * bytes * usize::from(has_pages))).max(1)
    }
}

/// The memory that a chunk's stored bytes are read into.
fn stored_size(piece: &Piece) -> usize {
    let size = piece.chunk.as_ref().map_or(0, |chunk| chunk.size);
    buffer_size(size.clamp(1, u32::MAX.into()) as usize)
}
