//! An open file, wherever it is kept.

use std::io::{self, BufRead, Read};
use std::ops::Range;

use crate::error::{Error, Result};

/// Bytes that can be read at any offset.
pub(crate) trait Source: Send {
    fn size(&self) -> u64;

    /// How many bytes take about as long to transfer as a request takes to make.
    fn request_cost(&self) -> usize;

    /// Appends exactly `length` bytes, which lie within the size.
    fn append(&mut self, offset: u64, length: usize, out: &mut Vec<u8>) -> Result<()>;

    /// Reads ranges all at once. `None` if that is no faster than reading them in turn.
    fn gather(&mut self, _ranges: &[Range<u64>]) -> Option<Result<Vec<Vec<u8>>>> {
        None
    }

    /// Whether [`gather`](Self::gather) suits reading records: it overlaps the requests, and
    /// bypasses no cache.
    fn gathers_records(&self) -> bool {
        false
    }
}

/// Reports how far into a source reading has come.
pub(crate) struct Watched<'a> {
    pub source: Box<dyn Source>,
    pub reached: &'a (dyn Fn(u64) + Sync),
}

impl Source for Watched<'_> {
    fn size(&self) -> u64 {
        self.source.size()
    }

    fn request_cost(&self) -> usize {
        self.source.request_cost()
    }

    fn append(&mut self, offset: u64, length: usize, out: &mut Vec<u8>) -> Result<()> {
        self.source.append(offset, length, out)?;
        (self.reached)(offset + length as u64);
        Ok(())
    }

    fn gather(&mut self, ranges: &[Range<u64>]) -> Option<Result<Vec<Vec<u8>>>> {
        // Report only the first range's start, since the other ranges are read ahead of the scan.
        (self.reached)(ranges.first().map_or(0, |range| range.start));
        self.source.gather(ranges)
    }
}

/// A source read from start to end. Its I/O errors wrap an [`Error`].
pub(crate) struct Sequential<'a> {
    source: Box<dyn Source + 'a>,
    next: u64,
    buffer: Vec<u8>,
    used: usize,
}

impl<'a> Sequential<'a> {
    pub fn new(source: Box<dyn Source + 'a>) -> Self {
        Sequential {
            source,
            next: 0,
            buffer: Vec::new(),
            used: 0,
        }
    }
}

impl BufRead for Sequential<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.used == self.buffer.len() && self.next < self.source.size() {
            let wanted = (4 * self.source.request_cost()).max(64 << 10);
            let length = (self.source.size() - self.next).min(wanted as u64);
            self.buffer.clear();
            self.used = 0;
            self.source
                .append(self.next, length as usize, &mut self.buffer)
                .map_err(io::Error::other::<Error>)?;
            self.next += length;
        }
        Ok(&self.buffer[self.used..])
    }

    fn consume(&mut self, amount: usize) {
        self.used += amount;
    }
}

impl Read for Sequential<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let amount = self.fill_buf()?.read(out)?;
        self.consume(amount);
        Ok(amount)
    }
}

pub(crate) fn check_size(actual: u64, indexed: u64) -> Result<()> {
    if actual != indexed {
        return Err(Error::resized(actual, indexed));
    }
    Ok(())
}
