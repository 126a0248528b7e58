//! Reads ranges of a file in few requests.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use crate::error::Result;
use crate::formats::buffers;
use crate::formats::columnar::encoding::chunk_too_large;
use crate::limits::MAX_BLOCK_BYTES;
use crate::places::remote::RANGE_BYTES;
use crate::places::source::Source;

/// Room for a chunk's rows, and for the pages that reach over the chunk's ends.
const MAX_HELD_BYTES: u64 = 2 * MAX_BLOCK_BYTES as u64;
/// The gaps within one request add up to at most this many times the cost of a request.
const MOST_GAPS: u64 = 32;
const CONCURRENT_REQUESTS: usize = 16;

/// One read of `span`, which covers the `wanted` ranges and the gaps between them.
struct Request<'a> {
    span: Range<u64>,
    wanted: &'a [Range<u64>],
    gap_bytes: u64,
}

/// Serves one chunk's read. Every range must lie in the file.
pub(super) struct Fetcher {
    source: Box<dyn Source>,
    /// The prefetched pieces, by offset. No piece lies within another.
    held: BTreeMap<u64, Bytes>,
    held_bytes: u64,
    /// The offset and the bytes of the latest request, which the next one replaces.
    latest: (u64, Bytes),
}

impl Fetcher {
    pub fn new(source: Box<dyn Source>) -> Fetcher {
        Fetcher {
            source,
            held: BTreeMap::new(),
            held_bytes: 0,
            latest: (0, Bytes::new()),
        }
    }

    pub fn request_cost(&self) -> u64 {
        self.source.request_cost() as u64
    }

    /// Fetches `ranges` for later calls. Those that lie close together share a request.
    pub fn prefetch(&mut self, ranges: impl IntoIterator<Item = Range<u64>>) -> Result<()> {
        let is_missing =
            |range: &Range<u64>| range.start + (self.held_at(range.start).len() as u64) < range.end;
        let mut ranges: Vec<_> = ranges.into_iter().filter(is_missing).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        let requests = coalesce(&ranges, self.request_cost());
        for batch in requests.chunks(CONCURRENT_REQUESTS) {
            let mut gathered = self.gather(batch)?;
            for Request {
                span,
                wanted,
                gap_bytes,
            } in batch
            {
                if let Some(bytes) = gathered.remove(&span.start) {
                    self.latest = (span.start, bytes.into());
                }
                let bytes = self.get(span.clone(), span.end)?;
                if 2 * gap_bytes <= bytes.len() as u64 {
                    self.keep(span.start, bytes);
                    continue;
                }
                for range in *wanted {
                    let within =
                        (range.start - span.start) as usize..(range.end - span.start) as usize;
                    self.keep(range.start, Bytes::copy_from_slice(&bytes[within]));
                }
            }
        }
        Ok(())
    }

    /// Makes the short `requests` at once, if that is faster, and returns their bytes by offset.
    /// The source splits a long request into concurrent ones by itself.
    fn gather(&mut self, requests: &[Request]) -> Result<BTreeMap<u64, Vec<u8>>> {
        let is_new = |offset| self.held_at(offset).is_empty() && self.latest_at(offset).is_empty();
        let spans: Vec<_> = (requests.iter().map(|request| request.span.clone()))
            .filter(|span| span.end - span.start <= RANGE_BYTES && is_new(span.start))
            .collect();
        let bytes: u64 = spans.iter().map(|span| span.end - span.start).sum();
        if spans.len() < 2
            || self.held_bytes + bytes > MAX_HELD_BYTES
            || !self.source.gathers_records()
        {
            return Ok(BTreeMap::new());
        }
        let answers = self.source.gather(&spans).transpose()?.unwrap_or_default();
        Ok(spans.iter().map(|span| span.start).zip(answers).collect())
    }

    /// The bytes of `range`. A request for them also reads ahead, up to the offset `ahead`.
    pub fn get(&mut self, range: Range<u64>, ahead: u64) -> Result<Bytes> {
        let length = (range.end - range.start) as usize;
        let held = self.held_at(range.start);
        if held.len() >= length {
            return Ok(held.slice(..length));
        }
        let latest = self.latest_at(range.start);
        if latest.len() >= length {
            return Ok(latest.slice(..length));
        }
        let whole = range.end.max(ahead) - range.start;
        if self.held_bytes + whole > MAX_HELD_BYTES {
            return Err(chunk_too_large(range.start, "the pages of a few rows"));
        }
        let known = if held.len() > latest.len() {
            held
        } else {
            latest
        };
        let mut bytes = buffers::take(whole as usize);
        bytes.extend_from_slice(&known);
        let (offset, missing) = (
            range.start + known.len() as u64,
            whole as usize - known.len(),
        );
        self.source.append(offset, missing, &mut bytes)?;
        self.latest = (range.start, buffers::lend(bytes));
        Ok(self.latest.1.slice(..length))
    }

    fn held_at(&self, offset: u64) -> Bytes {
        let piece = self.held.range(..=offset).next_back();
        piece.map_or_else(Bytes::new, |(start, bytes)| {
            rest_from(offset, *start, bytes)
        })
    }

    fn latest_at(&self, offset: u64) -> Bytes {
        rest_from(offset, self.latest.0, &self.latest.1)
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

/// Joins sorted `ranges` whose gaps are cheaper to read than another request of `cost` bytes.
fn coalesce(mut ranges: &[Range<u64>], cost: u64) -> Vec<Request<'_>> {
    let mut requests = Vec::new();
    while let Some(first) = ranges.first() {
        let (mut span, mut gap_bytes, mut count) = (first.clone(), 0, 1);
        while let Some(next) = ranges.get(count)
            && let gap = next.start.saturating_sub(span.end)
            && gap <= cost
            && gap_bytes + gap <= MOST_GAPS * cost
        {
            (span.end, gap_bytes, count) = (span.end.max(next.end), gap_bytes + gap, count + 1);
        }
        let wanted;
        (wanted, ranges) = ranges.split_at(count);
        requests.push(Request {
            span,
            wanted,
            gap_bytes,
        });
    }
    requests
}

/// The part of `bytes` from the file offset `offset` on. `bytes` lie at the file offset `start`.
fn rest_from(offset: u64, start: u64, bytes: &Bytes) -> Bytes {
    match offset.checked_sub(start) {
        Some(skipped) if skipped < bytes.len() as u64 => bytes.slice(skipped as usize..),
        _ => Bytes::new(),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    /// A file whose bytes follow from their offsets. It counts the round trips.
    struct Store {
        gathers: bool,
        round_trips: Arc<AtomicUsize>,
    }

    fn content(range: &Range<u64>) -> Vec<u8> {
        range.clone().map(|offset| (offset % 251) as u8).collect()
    }

    impl Source for Store {
        fn size(&self) -> u64 {
            1 << 20
        }

        fn request_cost(&self) -> usize {
            100
        }

        fn append(&mut self, offset: u64, length: usize, out: &mut Vec<u8>) -> Result<()> {
            self.round_trips.fetch_add(1, Relaxed);
            out.extend(content(&(offset..offset + length as u64)));
            Ok(())
        }

        fn gather(&mut self, ranges: &[Range<u64>]) -> Option<Result<Vec<Vec<u8>>>> {
            self.round_trips.fetch_add(1, Relaxed);
            Some(Ok(ranges.iter().map(content).collect()))
        }

        fn gathers_records(&self) -> bool {
            self.gathers
        }
    }

    #[test]
    fn distant_columns_share_a_round_trip_unless_that_would_bypass_a_cache() {
        let pair = |column: u64| [0, 90].map(|gap| column * 1000 + gap..column * 1000 + gap + 10);
        let ranges: Vec<_> = (0..20).flat_map(pair).collect();
        for (gathers, expected) in [(true, 2), (false, 20)] {
            let round_trips = Arc::<AtomicUsize>::default();
            let mut fetcher = Fetcher::new(Box::new(Store {
                gathers,
                round_trips: round_trips.clone(),
            }));
            fetcher.prefetch(ranges.clone()).unwrap();
            for range in &ranges {
                assert_eq!(fetcher.get(range.clone(), 0).unwrap(), content(range));
            }
            assert_eq!(round_trips.load(Relaxed), expected);
        }
    }
}
