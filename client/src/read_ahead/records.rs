//! A chunk's records, as they are kept in memory.

use std::sync::Arc;

use bytes::Bytes;
use croupier_proto::Permutation;
use croupier_proto::v1::Piece;
use croupier_records::{Block, Table};
use prefetch_index::prefetch_index;

/// Shuffled records this small, in chunks this small, are copied into the pass's order when they
/// are read. The caller would otherwise suffer a cache miss at each record.
const REORDERED_RECORD_BYTES: u64 = 1 << 10;
const REORDERED_CHUNK_BYTES: usize = 2 << 20;
const NUMBERS_IN_CACHE_LINE: usize = 16;

/// A chunk's records.
#[derive(Debug)]
pub enum Records {
    /// Read from a file, in file order.
    Block(Block),
    /// Read from a file and put in the pass's order, with each record's number in the chunk.
    Shuffled(Block, Vec<u32>),
    /// Some consecutive records of the pass's order. The rest of the chunk was let go.
    Slice {
        /// The records.
        block: Block,
        /// The first record's place in the chunk's shuffled order.
        first_place: u64,
        /// The memory that the whole chunk took.
        chunk_bytes: usize,
    },
    /// A table's columns. The records have no bytes, so only a reader that asks gets this form.
    Table {
        table: Arc<Table>,
        /// If the rows are in the pass's order, the first row's place in the chunk's order.
        first_place: Option<u64>,
        /// The memory that the whole chunk took.
        chunk_bytes: usize,
    },
    /// Sent by the master, in file order.
    List(Vec<Bytes>),
    /// The data set is only a length, so every record is empty.
    Numbers,
}

impl Records {
    pub(super) fn from_table(table: Table) -> Self {
        Self::Table {
            chunk_bytes: table.memory(),
            table: table.into(),
            first_place: None,
        }
    }

    /// The whole chunk of `piece`, in the pass's order if that makes it quicker to take.
    pub(super) fn reordered(self, piece: &Piece) -> Self {
        match &self {
            Self::Block(block) if is_reordered(piece, block.size()) => {
                let numbers = piece.order().all();
                Self::Shuffled(block.select(&numbers), numbers)
            }
            // A batch would otherwise suffer a cache miss at each column of each row.
            Self::Table {
                table, chunk_bytes, ..
            } if has_small_shuffled_records(piece, *chunk_bytes) => Self::Table {
                table: table.select(piece.order().all()).into(),
                first_place: Some(0),
                chunk_bytes: *chunk_bytes,
            },
            _ => self,
        }
    }

    /// A copy of only those records that `piece` names.
    pub(super) fn slice(&self, piece: &Piece) -> Self {
        let (order, first_place) = (piece.order(), piece.first_slot);
        let numbers = (first_place..first_place + piece.records).map(|place| order.at(place));
        let chunk_bytes = self.memory();
        match self {
            Self::Table { table, .. } => Self::Table {
                table: table.select(numbers.map(|it| it as u32).collect()).into(),
                first_place: Some(first_place),
                chunk_bytes,
            },
            _ => Self::Slice {
                block: Block::copied(numbers.map(|number| self.get(number as usize))),
                first_place,
                chunk_bytes,
            },
        }
    }

    /// For the record at `place` in `order`: its number in the chunk, and its index here.
    ///
    /// If the chunk's order is 2, 0, 3, 1, then place 2 is record number 3. Its index is:
    ///
    /// ```text
    /// 3  in a Block, which is in file order
    /// 2  in Shuffled, which is in the pass's order
    /// 0  in a Slice whose first_place is 2
    /// ```
    #[inline]
    pub fn locate(&self, order: &Permutation, place: u64) -> (u64, usize) {
        if let Self::Shuffled(block, numbers) = self {
            let index = place as usize;
            block.prefetch_after(index);
            prefetch_index(numbers, index + NUMBERS_IN_CACHE_LINE);
            return (numbers[index].into(), index);
        }
        let number = order.at(place);
        match self {
            Self::Slice { first_place, .. }
            | Self::Table {
                first_place: Some(first_place),
                ..
            } => (number, (place - first_place) as usize),
            _ => (number, number as usize),
        }
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        match self {
            Self::Block(block) | Self::Shuffled(block, _) | Self::Slice { block, .. } => {
                block.get(index)
            }
            Self::List(list) => &list[index],
            Self::Table { .. } | Self::Numbers => &[],
        }
    }

    #[inline]
    pub fn bytes(&self, index: usize) -> Bytes {
        match self {
            Self::Block(block) | Self::Shuffled(block, _) | Self::Slice { block, .. } => {
                block.bytes(index)
            }
            Self::List(list) => list[index].clone(),
            Self::Table { .. } | Self::Numbers => Bytes::new(),
        }
    }

    /// How many records the chunk turned out to hold, if that is known.
    pub(super) fn count(&self) -> Option<u64> {
        match self {
            Self::Block(block) | Self::Shuffled(block, _) => Some(block.len() as u64),
            Self::List(list) => Some(list.len() as u64),
            Self::Table { table, .. } => Some(table.rows() as u64),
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
            Self::Table { table, .. } => table.memory(),
            Self::Numbers => 0,
        }
    }
}

pub(super) fn is_reordered(piece: &Piece, bytes: usize) -> bool {
    bytes <= REORDERED_CHUNK_BYTES && has_small_shuffled_records(piece, bytes)
}

fn has_small_shuffled_records(piece: &Piece, bytes: usize) -> bool {
    piece.shuffle_key.is_some()
        && bytes as u64 <= piece.chunk_records.saturating_mul(REORDERED_RECORD_BYTES)
}
