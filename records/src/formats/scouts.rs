//! Fetches a remote file's chunk headers ahead of its scan, many at a time.
//!
//! Each header tells only where the next one is. So scouts start at even distances, search for
//! something that looks like a header, and follow the chain from there. The scan still follows the
//! true chain by itself, and takes from the scouts only the bytes at the offsets that it comes to.
//! A scout that is misled therefore costs requests, and cannot change the index.

use std::collections::HashMap;
use std::ops::Range;

use memchr::memmem;

use super::paddle::{HEADER_BYTES, MAGIC};
use crate::error::Result;
use crate::source::Source;

type HeaderBytes = [u8; HEADER_BYTES];

const MOST_SCOUTS: u64 = 32;
/// With all scouts searching, this fills the room that a scan has for reading ahead.
const WINDOW_BYTES: u64 = 512 << 10;
/// A scout downloads about a chunk to find its first header, so it must get a few more for that.
const CHUNKS_PER_SCOUT: Range<u64> = 4..64;
/// With larger chunks a search is long, and a request for each is fast enough.
const LARGEST_CHUNK: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Scouts {
    headers: HashMap<u64, HeaderBytes>,
    /// Where the stretch ends that they have been over.
    covered: u64,
}

struct Scout {
    offset: u64,
    /// Where it gives up, if it has yet to find a header.
    searches_to: Option<u64>,
}

impl Scouts {
    /// The bytes at `offset`, if a scout has been there.
    pub fn header(&self, offset: u64) -> Option<HeaderBytes> {
        self.headers.get(&offset).copied()
    }

    /// Goes over the stretch from the header at `start`, if chunks of about `usual` bytes make that
    /// worthwhile. `chunk_size` gives the size of a chunk whose header is plausible.
    pub fn explore(
        &mut self,
        source: &mut dyn Source,
        start: u64,
        usual: u64,
        chunk_size: fn(&[u8]) -> Option<u64>,
    ) -> Result<()> {
        // Smaller chunks are read through.
        if start < self.covered || !(source.request_cost() as u64..=LARGEST_CHUNK).contains(&usual)
        {
            return Ok(());
        }
        let size = source.size();
        let share = ((size - start) / usual).div_ceil(MOST_SCOUTS);
        let share = share.clamp(CHUNKS_PER_SCOUT.start, CHUNKS_PER_SCOUT.end);
        let end = size.min(start + MOST_SCOUTS * share * usual);
        let window = WINDOW_BYTES.min(usual);
        // If the chunks are alike, the first window has a header in its middle.
        let others = (start..end)
            .step_by((share * usual) as usize)
            .skip(1)
            .map(|guess| Scout {
                offset: guess - window / 2,
                searches_to: Some(guess + 2 * usual),
            });
        let first = Scout {
            offset: start,
            searches_to: None,
        };
        let mut scouts: Vec<_> = std::iter::once(first).chain(others).collect();
        self.headers.clear();
        self.covered = end;
        for _ in 0..4 * share + 2 * usual / window {
            scouts.retain(|scout| {
                scout.offset < scout.searches_to.map_or(end, |limit| limit.min(end))
                    && scout.offset + HEADER_BYTES as u64 <= size
                    && !self.headers.contains_key(&scout.offset)
            });
            if scouts.is_empty() {
                break;
            }
            let range = |scout: &Scout| {
                let length = scout.searches_to.map_or(0, |_| window) + HEADER_BYTES as u64;
                scout.offset..size.min(scout.offset + length)
            };
            let ranges: Vec<_> = scouts.iter().map(range).collect();
            let Some(answers) = source.gather(&ranges) else {
                break;
            };
            for (scout, bytes) in scouts.iter_mut().zip(answers?) {
                let found = memmem::find_iter(&bytes, &MAGIC.to_le_bytes()).find_map(|at| {
                    let header: HeaderBytes = *bytes[at..].first_chunk()?;
                    let offset = scout.offset + at as u64;
                    let next = offset + chunk_size(&header)?;
                    (next <= size).then_some((offset, header, next))
                });
                match found {
                    Some((offset, header, next)) => {
                        self.headers.insert(offset, header);
                        (scout.offset, scout.searches_to) = (next, None);
                    }
                    None if scout.searches_to.is_some() => scout.offset += window,
                    None => scout.offset = end,
                }
            }
        }
        Ok(())
    }
}
