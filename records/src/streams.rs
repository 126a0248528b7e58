//! Open decoders of files that are compressed as a whole, so that reading goes on where it stood.

use crate::error::{Error, ErrorKind, Result};
use crate::index::Chunk;
use crate::input::Input;
use crate::sync::{Condvar, Mutex};

/// A trainer interleaves up to 16 files, and a file gets a further decoder when reads overtake
/// one another.
const USUAL_IDLE_DECODERS: usize = 48;
/// Each holds a file open, and a process is often allowed only 1,024.
const MAX_IDLE_DECODERS: usize = 512;

#[derive(Default)]
pub(crate) struct Streams {
    pool: Mutex<Pool>,
    returned: Condvar,
}

#[derive(Default)]
struct Pool {
    /// Least recently used first.
    idle: Vec<(Place, Input<'static>)>,
    /// Where each decoder that is in use will stand afterwards.
    busy: Vec<Place>,
    /// The most places that a reader has said it reads in turns.
    expected: usize,
    /// The bytes asked of all decoders, those skipped on the way to a chunk included.
    decompressed: u64,
}

#[derive(Clone, PartialEq)]
struct Place {
    location: String,
    file_size: u64,
    offset: u64,
}

impl Place {
    fn leads_to(&self, goal: &Place) -> bool {
        self.offset <= goal.offset
            && self.file_size == goal.file_size
            && self.location == goal.location
    }
}

/// A decoder in use. Dropping it wakes those who wait, however the read ended.
struct Loan<'a> {
    streams: &'a Streams,
    end: Place,
    reusable: Option<Input<'static>>,
}

impl Streams {
    /// Keeps enough decoders to read at this many places in turns.
    pub fn expect(&self, places: usize) {
        let mut pool = self.pool.lock();
        pool.expected = pool.expected.max(places);
    }

    pub fn decompressed(&self) -> u64 {
        self.pool.lock().decompressed
    }

    /// Hands a chunk's bytes to `decode`. `open` makes a decoder at the start of the file.
    pub fn read<T>(
        &self,
        location: &str,
        file_size: u64,
        chunk: &Chunk,
        open: impl FnOnce() -> Input<'static>,
        decode: impl FnOnce(Vec<u8>) -> Result<T>,
    ) -> Result<T> {
        let start = Place {
            location: location.to_owned(),
            file_size,
            offset: chunk.offset,
        };
        let (mut loan, nearest) = self.borrow(start, chunk.size);
        let mut input = nearest.unwrap_or_else(open);
        let bytes = advance(&mut input, chunk).map_err(|error| match error.kind() {
            // The file was whole when indexed, and the text must not depend on where we started.
            ErrorKind::Damaged => {
                Error::changed(chunk.offset, "it no longer decompresses this far")
            }
            _ => error,
        })?;
        // A decoder that gave wrong bytes may hold a file that has since been put right.
        let decoded = decode(bytes)?;
        loan.reusable = Some(input);
        Ok(decoded)
    }

    /// Takes the decoder that is nearest before `start`, waiting for it if it is in use.
    fn borrow(&self, start: Place, size: u64) -> (Loan<'_>, Option<Input<'static>>) {
        let mut pool = self.pool.lock();
        let nearest = loop {
            let idle = (pool.idle.iter().map(|(place, _)| place).enumerate())
                .filter(|(_, place)| place.leads_to(&start))
                .max_by_key(|(_, place)| place.offset);
            let idle_offset = idle.map_or(0, |(_, place)| place.offset);
            let nearer = |place: &Place| place.leads_to(&start) && place.offset > idle_offset;
            if !pool.busy.iter().any(nearer) {
                break idle.map(|(number, _)| number);
            }
            self.returned.wait(&mut pool);
        };
        let end = Place {
            offset: start.offset.saturating_add(size),
            ..start
        };
        let from = nearest.map_or(0, |number| pool.idle[number].0.offset);
        pool.decompressed = pool.decompressed.saturating_add(end.offset - from);
        pool.busy.push(end.clone());
        let loan = Loan {
            streams: self,
            end,
            reusable: None,
        };
        (loan, nearest.map(|number| pool.idle.remove(number).1))
    }
}

fn advance(input: &mut Input, chunk: &Chunk) -> Result<Vec<u8>> {
    input.skip(chunk.offset - input.position())?;
    let bytes = input.take(chunk.size as usize)?;
    if bytes.len() as u64 != chunk.size {
        return Err(Error::changed(chunk.offset, "it ends early"));
    }
    Ok(bytes)
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let mut pool = self.streams.pool.lock();
        if let Some(number) = pool.busy.iter().position(|place| *place == self.end) {
            pool.busy.swap_remove(number);
        }
        if let Some(input) = self.reusable.take() {
            // Decoders at the ends of their files take up room too, until they are the oldest.
            let most = pool.expected.saturating_mul(3);
            if pool.idle.len() >= most.clamp(USUAL_IDLE_DECODERS, MAX_IDLE_DECODERS) {
                pool.idle.remove(0);
            }
            pool.idle.push((self.end.clone(), input));
        }
        self.streams.returned.notify_all();
    }
}
