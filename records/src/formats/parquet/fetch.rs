//! Reads ranges of a file in few requests.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use crate::error::Result;
use crate::limits::{MAX_CHUNK_BYTES, too_large};
use crate::source::Source;

/// A chunk's rows, and the pages that reach over its ends.
const MAX_HELD_BYTES: u64 = 3 * MAX_CHUNK_BYTES as u64;
/// One request reads past at most this many requests' worth of bytes that nobody wants.
const MOST_GAPS: u64 = 32;

/// Serves one chunk's read. Every range must lie in the file.
pub(super) struct Fetcher {
    source: Box<dyn Source>,
    /// By offset. None lies within another.
    held: BTreeMap<u64, Bytes>,
    held_bytes: u64,
    /// What the last request outside those brought.
    passing: (u64, Bytes),
}

impl Fetcher {
    pub fn new(source: Box<dyn Source>) -> Fetcher {
        Fetcher {
            source,
            held: BTreeMap::new(),
            held_bytes: 0,
            passing: (0, Bytes::new()),
        }
    }

    pub fn request_cost(&self) -> u64 {
        self.source.request_cost() as u64
    }

    /// Fetches `ranges` for later calls. Those that lie close together share a request.
    pub fn hold(&mut self, ranges: impl IntoIterator<Item = Range<u64>>) -> Result<()> {
        let is_missing =
            |range: &Range<u64>| range.start + (self.held_at(range.start).len() as u64) < range.end;
        let mut ranges: Vec<_> = ranges.into_iter().filter(is_missing).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        let (mut rest, cost) = (&ranges[..], self.request_cost());
        while let Some(first) = rest.first() {
            let (mut run, mut gaps, mut count) = (first.clone(), 0, 1);
            while let Some(next) = rest.get(count)
                && let gap = next.start.saturating_sub(run.end)
                && gap <= cost
                && gaps + gap <= MOST_GAPS * cost
            {
                (run.end, gaps, count) = (run.end.max(next.end), gaps + gap, count + 1);
            }
            let bytes = self.get(run.clone(), run.end)?;
            if 2 * gaps <= bytes.len() as u64 {
                self.keep(run.start, bytes);
            } else {
                for range in &rest[..count] {
                    let within =
                        (range.start - run.start) as usize..(range.end - run.start) as usize;
                    self.keep(range.start, Bytes::copy_from_slice(&bytes[within]));
                }
            }
            rest = &rest[count..];
        }
        Ok(())
    }

    /// The bytes of `range`. If that takes a request, it reads on to `ahead`.
    pub fn get(&mut self, range: Range<u64>, ahead: u64) -> Result<Bytes> {
        let length = (range.end - range.start) as usize;
        let held = self.held_at(range.start);
        if held.len() >= length {
            return Ok(held.slice(..length));
        }
        let passing = rest_from(range.start, self.passing.0, &self.passing.1);
        if passing.len() >= length {
            return Ok(passing.slice(..length));
        }
        let whole = range.end.max(ahead) - range.start;
        if self.held_bytes + whole > MAX_HELD_BYTES {
            return Err(too_large(range.start, "the pages of a few rows run"));
        }
        let known = if held.len() > passing.len() {
            held
        } else {
            passing
        };
        let mut bytes = Vec::with_capacity(whole as usize);
        bytes.extend_from_slice(&known);
        let (offset, missing) = (
            range.start + known.len() as u64,
            whole as usize - known.len(),
        );
        self.source.append(offset, missing, &mut bytes)?;
        self.passing = (range.start, bytes.into());
        Ok(self.passing.1.slice(..length))
    }

    fn held_at(&self, offset: u64) -> Bytes {
        let piece = self.held.range(..=offset).next_back();
        piece.map_or_else(Bytes::new, |(start, bytes)| {
            rest_from(offset, *start, bytes)
        })
    }

    fn keep(&mut self, start: u64, bytes: Bytes) {
        if self.held_at(start).len() >= bytes.len() {
            return;
        }
        let end = start + bytes.len() as u64;
        let is_covered = |offset: &u64, piece: &mut Bytes| offset + piece.len() as u64 <= end;
        for (_, piece) in self.held.extract_if(start..end, is_covered) {
            self.held_bytes -= piece.len() as u64;
        }
        self.held_bytes += bytes.len() as u64;
        self.held.insert(start, bytes);
    }
}

/// What `bytes`, which lie at `start`, have from `offset` on.
fn rest_from(offset: u64, start: u64, bytes: &Bytes) -> Bytes {
    match offset.checked_sub(start) {
        Some(skipped) if skipped < bytes.len() as u64 => bytes.slice(skipped as usize..),
        _ => Bytes::new(),
    }
}
