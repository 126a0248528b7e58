//! Fetches a remote file's chunk headers ahead of its scan, many at a time.
//!
//! Each header tells only where the next one is. So probes start at even distances, search for
//! something that looks like a header, and follow the chain from there. The scan still follows the
//! true chain by itself, and takes from the probes only the bytes at the offsets that it comes to.
//! A probe that is misled therefore costs requests, and cannot change the index.

use std::collections::HashMap;
use std::ops::Range;

use memchr::memmem;

use super::header::{HEADER_BYTES, MAGIC, plausible_size};
use crate::error::Result;
use crate::places::source::Source;

type HeaderBytes = [u8; HEADER_BYTES];

const MOST_PROBES: u64 = 32;
/// What one probe downloads at a time. All 32 together fill a remote scan's 16 MiB for read-ahead.
const WINDOW_BYTES: u64 = 512 << 10;
/// A probe downloads about a chunk to find its first header, so it must cover several to pay off.
const CHUNKS_PER_PROBE: Range<u64> = 4..64;
/// With larger chunks a search is long, and a request for each is fast enough.
const MAX_CHUNK_BYTES_TO_PROBE: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct HeaderPrefetch {
    headers: HashMap<u64, HeaderBytes>,
    /// The end of the range whose headers have been fetched.
    covered: u64,
}

struct Probe {
    offset: u64,
    /// The offset at which the probe gives up searching. `None` once it has found a header.
    searches_to: Option<u64>,
}

impl HeaderPrefetch {
    /// The bytes at `offset`, if they were fetched.
    pub fn header(&self, offset: u64) -> Option<HeaderBytes> {
        self.headers.get(&offset).copied()
    }

    /// Fetches the headers that follow the one at `start`, if chunks of about `usual` bytes make
    /// that worthwhile.
    pub fn fetch_from(&mut self, source: &mut dyn Source, start: u64, usual: u64) -> Result<()> {
        // Chunks smaller than a request's cost are cheaper to read straight through.
        if start < self.covered
            || !(source.request_cost() as u64..=MAX_CHUNK_BYTES_TO_PROBE).contains(&usual)
        {
            return Ok(());
        }
        let size = source.size();
        let share = ((size - start) / usual).div_ceil(MOST_PROBES);
        let share = share.clamp(CHUNKS_PER_PROBE.start, CHUNKS_PER_PROBE.end);
        let end = size.min(start + MOST_PROBES * share * usual);
        let window = WINDOW_BYTES.min(usual);
        // If the chunks are alike, the first window has a header in its middle.
        let others = (start..end)
            .step_by((share * usual) as usize)
            .skip(1)
            .map(|guess| Probe {
                offset: guess - window / 2,
                searches_to: Some(guess + 2 * usual),
            });
        let first = Probe {
            offset: start,
            searches_to: None,
        };
        let mut probes: Vec<_> = std::iter::once(first).chain(others).collect();
        self.headers.clear();
        self.covered = end;
        for _ in 0..4 * share + 2 * usual / window {
            probes.retain(|probe| {
                probe.offset < probe.searches_to.map_or(end, |limit| limit.min(end))
                    && probe.offset + HEADER_BYTES as u64 <= size
                    && !self.headers.contains_key(&probe.offset)
            });
            if probes.is_empty() {
                break;
            }
            let range = |probe: &Probe| {
                let length = probe.searches_to.map_or(0, |_| window) + HEADER_BYTES as u64;
                probe.offset..size.min(probe.offset + length)
            };
            let ranges: Vec<_> = probes.iter().map(range).collect();
            let Some(answers) = source.gather(&ranges) else {
                break;
            };
            for (probe, bytes) in probes.iter_mut().zip(answers?) {
                let found = memmem::find_iter(&bytes, &MAGIC.to_le_bytes()).find_map(|at| {
                    let header: HeaderBytes = *bytes[at..].first_chunk()?;
                    let offset = probe.offset + at as u64;
                    let next = offset + plausible_size(&header)?;
                    (next <= size).then_some((offset, header, next))
                });
                match found {
                    Some((offset, header, next)) => {
                        self.headers.insert(offset, header);
                        (probe.offset, probe.searches_to) = (next, None);
                    }
                    None if probe.searches_to.is_some() => probe.offset += window,
                    None => probe.offset = end,
                }
            }
        }
        Ok(())
    }
}
