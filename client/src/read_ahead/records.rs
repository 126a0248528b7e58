//! A chunk's records, as they are kept in memory.

use bytes::Bytes;
use croupier_proto::Permutation;
use croupier_proto::v1::Piece;
use croupier_records::{Block, Storage};
use prefetch_index::prefetch_index;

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
    /// Some consecutive records of the pass's order. The rest of the chunk was let go.
    Slice {
        /// The records.
        block: Block,
        /// The place of the first in the chunk's order.
        first_place: u64,
        /// The memory that the whole chunk took.
        chunk_bytes: usize,
    },
    /// Sent by the master, in file order.
    List(Vec<Bytes>),
    /// The data set is only a length, so every record is empty.
    Numbers,
}

impl Records {
    /// `block` is what [`Storage::read`] gave for `piece`, so its count of records is verified.
    pub(super) fn from_block(block: Block, piece: &Piece, storage: &Storage) -> Self {
        if !is_reordered(piece, block.size()) {
            return Self::Block(block);
        }
        let numbers = piece.order().all();
        Self::Shuffled(storage.reorder(&block, &numbers), numbers)
    }

    /// A copy of only those records that `piece` names.
    pub(super) fn slice(&self, piece: &Piece) -> Self {
        let (order, first_place) = (piece.order(), piece.first_slot);
        let places = first_place..first_place + piece.records;
        Self::Slice {
            block: Block::copied(places.map(|place| self.get(order.at(place) as usize))),
            first_place,
            chunk_bytes: self.memory(),
        }
    }

    /// For the record at `place` in `order`: its number in the chunk, and its index here.
    #[inline]
    pub(crate) fn locate(&self, order: &Permutation, place: u64) -> (u64, usize) {
        if let Self::Shuffled(block, numbers) = self {
            let index = place as usize;
            block.prefetch_after(index);
            prefetch_index(numbers, index + NUMBERS_IN_CACHE_LINE);
            return (numbers[index].into(), index);
        }
        let number = order.at(place);
        match self {
            Self::Slice { first_place, .. } => (number, (place - first_place) as usize),
            _ => (number, number as usize),
        }
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> &[u8] {
        match self {
            Self::Block(block) | Self::Shuffled(block, _) | Self::Slice { block, .. } => {
                block.get(index)
            }
            Self::List(list) => &list[index],
            Self::Numbers => &[],
        }
    }

    #[inline]
    pub(crate) fn bytes(&self, index: usize) -> Bytes {
        match self {
            Self::Block(block) | Self::Shuffled(block, _) | Self::Slice { block, .. } => {
                block.bytes(index)
            }
            Self::List(list) => list[index].clone(),
            Self::Numbers => Bytes::new(),
        }
    }

    /// How many records the chunk turned out to hold, if that is known.
    pub(super) fn count(&self) -> Option<u64> {
        match self {
            Self::Block(block) | Self::Shuffled(block, _) => Some(block.len() as u64),
            Self::List(list) => Some(list.len() as u64),
            Self::Slice { .. } | Self::Numbers => None,
        }
    }

    pub(super) fn memory(&self) -> usize {
        match self {
            Self::Block(block) | Self::Slice { block, .. } => block.memory(),
            Self::Shuffled(block, numbers) => block.memory() + size_of_val(&numbers[..]),
            Self::List(list) => list
                .iter()
                .map(|record| record.len() + size_of::<Bytes>())
                .sum(),
            Self::Numbers => 0,
        }
    }
}

pub(super) fn is_reordered(piece: &Piece, bytes: usize) -> bool {
    piece.shuffle_key.is_some()
        && bytes <= REORDERED_CHUNK_BYTES
        && bytes as u64 <= piece.chunk_records.saturating_mul(REORDERED_RECORD_BYTES)
}
