//! A decoded chunk.

use std::{fmt, ops::Range};

use bytes::Bytes;
use prefetch_index::prefetch_index;

const CACHE_LINE_BYTES: usize = 64;

/// The records of one chunk, in one buffer. They start out in file order.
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
            buffer: buffer.into(),
            spans,
        }
    }

    /// Hands its buffer to a new `owner`, without a copy.
    pub(crate) fn owned_by(self, owner: impl FnOnce(Vec<u8>) -> Bytes) -> Block {
        let buffer = owner(self.buffer.into());
        Block { buffer, ..self }
    }

    /// Lists the records of these `numbers` in place of its own order. No data moves.
    /// Panics unless all are below [`len`](Self::len).
    pub fn reorder(&mut self, numbers: &[u32]) {
        let span_of = |&number| self.spans[number as usize];
        self.spans = numbers.iter().map(span_of).collect();
    }

    /// Starts to bring the front of a record, if there is one, into the processor's cache.
    #[inline]
    pub fn prefetch(&self, index: usize) {
        if let Some(span) = self.spans.get(index) {
            for line in 0..3 {
                let at = span.start as usize + line * CACHE_LINE_BYTES;
                prefetch_index(&self.buffer[..], at.min(span.end as usize));
            }
        }
    }

    /// How many records it holds.
    #[inline]
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// Whether it holds no records.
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

    /// How many bytes of memory it takes.
    pub fn memory(&self) -> usize {
        size_of::<Block>() + self.allocated + self.spans.capacity() * size_of::<Span>()
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Block of {} records", self.len())
    }
}
