//! A decoded chunk.

use std::{fmt, ops::Range};

use bytes::Bytes;
use prefetch_index::prefetch_index;

use crate::formats::buffers;

const CACHE_LINE_BYTES: usize = 64;
const PREFETCHED_RECORDS: usize = 12;

/// The records of one chunk, in one buffer.
pub struct Block {
    buffer: Bytes,
    allocated: usize,
    spans: Vec<Span>,
}

/// Where a record lies in its block's buffer, which is always below 4 GiB.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    start: u32,
    end: u32,
}

impl Span {
    #[inline]
    pub(crate) fn new(range: Range<usize>) -> Span {
        Span {
            start: range.start as u32,
            end: range.end as u32,
        }
    }

    #[inline]
    fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

impl Block {
    pub(crate) fn new(buffer: Vec<u8>, spans: Vec<Span>) -> Block {
        Block {
            allocated: buffer.capacity(),
            buffer: buffers::lend(buffer),
            spans,
        }
    }

    /// A copy of the records with these `numbers`, one after another.
    pub fn select(&self, numbers: &[u32]) -> Block {
        // Finding all places first lets each record be fetched well before it is copied.
        let mut spans: Vec<_> = numbers.iter().map(|&at| self.spans[at as usize]).collect();
        let mut buffer = buffers::take(spans.iter().map(|span| span.range().len()).sum());
        for at in 0..spans.len() {
            if let Some(later) = spans.get(at + PREFETCHED_RECORDS) {
                let lines = later.range().step_by(CACHE_LINE_BYTES).take(2);
                for offset in lines.chain([later.end as usize]) {
                    prefetch_index(&self.buffer[..], offset);
                }
            }
            let start = buffer.len();
            buffer.extend_from_slice(&self.buffer[spans[at].range()]);
            spans[at] = Span::new(start..buffer.len());
        }
        Block::new(buffer, spans)
    }

    /// Some records of one chunk, copied into one buffer.
    pub fn copied<'a>(records: impl Iterator<Item = &'a [u8]>) -> Block {
        let records: Vec<_> = records.collect();
        let mut end = 0;
        let span = |record: &&[u8]| {
            end += record.len();
            Span::new(end - record.len()..end)
        };
        let mut buffer = buffers::take(records.iter().map(|record| record.len()).sum());
        records.iter().for_each(|it| buffer.extend_from_slice(it));
        Block::new(buffer, records.iter().map(span).collect())
    }

    /// The bytes of the block's records, and of any framing between them.
    pub fn size(&self) -> usize {
        self.buffer.len()
    }

    /// Prefetches the bytes after a record into the processor's cache. The hardware does that for
    /// one block, but not for many blocks that are read alternately.
    #[inline]
    pub fn prefetch_after(&self, index: usize) {
        prefetch_index(&self.spans, index + CACHE_LINE_BYTES / size_of::<Span>());
        let end = self.spans[index].end as usize;
        for line in 1..=3 {
            prefetch_index(&self.buffer[..], end + line * CACHE_LINE_BYTES);
        }
    }

    /// The number of records.
    #[inline]
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// Whether the block has no records.
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// Borrows a record. Panics unless `index` is below [`len`](Self::len).
    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        &self.buffer[self.spans[index].range()]
    }

    /// Shares a record without a copy, which keeps the whole buffer alive.
    /// Panics unless `index` is below [`len`](Self::len).
    #[inline]
    pub fn bytes(&self, index: usize) -> Bytes {
        self.buffer.slice(self.spans[index].range())
    }

    /// Borrows each record in turn.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.spans.iter().map(|span| &self.buffer[span.range()])
    }

    /// The block's memory, in bytes.
    pub fn memory(&self) -> usize {
        size_of::<Block>() + self.allocated + self.spans.capacity() * size_of::<Span>()
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Block of {} records", self.len())
    }
}
