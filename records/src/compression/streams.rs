//! The pool of open decoders, for files that are compressed as a whole.
//!
//! Such a file can be decompressed only from its start. So a decoder stays open after a read, and
//! the next read borrows the one that stands nearest before its chunk. With idle decoders at 3 and
//! 9 MiB of one file's content:
//!
//! ```text
//! read 4..5 MiB    borrows the decoder at 3, skips 1 MiB, and returns it at 5
//! read 9..10 MiB   borrows the decoder at 9, and skips nothing
//! read 1..2 MiB    both are too far on, so a third decoder starts from 0
//! ```
//!
//! A zstd decoder also keeps *history*: the part of its window that it has filled. All decoders
//! share 4 GiB for that, which is two windows of 2 GiB or 32 of 128 MiB. Past that, the least
//! recently used decoder is closed, and its file starts over when it is next read.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::compression::input::Input;
use crate::compression::{MAX_HISTORY_BYTES, USUAL_HISTORY_BYTES};
use crate::error::{Error, ErrorKind, Result};
use crate::formats::options::ReadOptions;
use crate::indexes::index::{Chunk, FileIndex};
use crate::sync::{Condvar, Mutex};

/// A trainer interleaves up to 16 files, and a file gets a further decoder when reads overtake
/// one another.
const USUAL_IDLE_DECODERS: usize = 48;
/// Each decoder holds a file open, and a process is often allowed only 1,024.
const MAX_IDLE_DECODERS: usize = 512;

/// The budget for all decoders' history. One read at a time may exceed it, so that reads cannot all
/// wait for each other.
const HISTORY_BYTES: usize = 2 * MAX_HISTORY_BYTES;
/// Reading fails once evictions have made it repeat this many times the history budget in bytes.
const MAX_WASTE_IN_BUDGETS: u64 = 8;
/// Each byte of progress forgives this many bytes that were decompressed a second time.
const WASTE_ALLOWED_PER_BYTE: u64 = 4;

/// What a decoder takes beside a zstd window: its tables, and the compressed bytes in hand.
const DECODER_BYTES: usize = 256 << 10;
/// Damage counts as permanent once this many reads of a file have met it. The number is even, since
/// a failed read from the data cache is followed by one from the store.
const READS_OF_DAMAGE: u32 = 4;
/// Damage is forgotten after this long, in case it was a passing fault in transfer.
const DAMAGE_REMEMBERED_FOR: Duration = Duration::from_secs(600);
const MAX_DAMAGED_FILES: usize = 1024;

/// The most memory that a decoder of this file can be expected to take, if it needs one.
pub fn decoder_bytes(index: &FileIndex) -> u64 {
    let window = match ReadOptions::parse(&index.format) {
        Ok((name, options)) if name.ends_with("+zstd") => {
            options.history.unwrap_or(USUAL_HISTORY_BYTES)
        }
        Ok((name, _)) if name.contains('+') => 0,
        _ => return 0,
    };
    DECODER_BYTES as u64 + index.chunks.size().min(window as u64)
}

pub(crate) struct Streams {
    history_budget: usize,
    pool: Mutex<Pool>,
    returned: Condvar,
}

impl Default for Streams {
    fn default() -> Streams {
        Streams {
            history_budget: HISTORY_BYTES,
            pool: Mutex::default(),
            returned: Condvar::default(),
        }
    }
}

#[derive(Default)]
struct Pool {
    /// Least recently used first.
    idle: Vec<(Place, Input<'static>)>,
    /// Where each decoder that is in use will stand afterwards.
    busy: Vec<Place>,
    /// The most places that a reader will alternate between, as announced by [`Streams::expect`].
    expected: usize,
    /// The bytes asked of all decoders, those skipped on the way to a chunk included.
    decompressed: u64,
    /// The bytes of zstd history that all decoders keep, idle or in use.
    history: usize,
    /// A read has gone past the budget.
    is_over_budget: bool,
    /// Where decoders stood that were closed to make room for history, the latest last.
    evicted: Vec<Place>,
    /// The bytes decompressed again because of evictions, less what progress has forgiven.
    wasted_bytes: u64,
    /// By location.
    damaged: HashMap<String, Damage>,
}

/// The damage found in one version of a file. Without this note, each chunk's read would decompress
/// the file up to the damage again.
#[derive(Default)]
struct Damage {
    version: Option<String>,
    reads: u32,
    forget_at: Option<Instant>,
    /// The first chunk that could not be decompressed. No later one can.
    ends_at: Option<u64>,
    /// By offset, the chunks that decompress to other bytes than they should.
    wrong: HashMap<u64, Error>,
}

impl Damage {
    fn verdict_on(&self, chunk: &Chunk) -> Option<Error> {
        let is_past_end = self.ends_at.is_some_and(|end| chunk.offset >= end);
        let error = is_past_end.then(|| broken_stream(chunk));
        (error.or_else(|| self.wrong.get(&chunk.offset).cloned())).filter(|_| self.is_certain())
    }

    fn is_certain(&self) -> bool {
        self.reads >= READS_OF_DAMAGE
    }
}

/// The error for a stream that broke after indexing. Its text names only the chunk, so it is the
/// same wherever the decoder started.
fn broken_stream(chunk: &Chunk) -> Error {
    Error::changed(chunk.offset, "it no longer decompresses this far")
}

impl Pool {
    /// Closes idle decoders, the least recently used first, until `more` history fits the budget.
    fn make_room(&mut self, more: usize, budget: usize) -> bool {
        while self.history + more > budget {
            let Some(number) = self.idle.iter().position(|(_, input)| input.history() > 0) else {
                return false;
            };
            let place = self.close(number);
            if self.evicted.len() == MAX_IDLE_DECODERS {
                self.evicted.remove(0);
            }
            self.evicted.push(place);
        }
        true
    }

    /// Drops a file's damage and idle decoders, which may be those of a version since replaced.
    fn forget(&mut self, location: &str) {
        self.damaged.remove(location);
        while let Some(number) = self.idle.iter().position(|it| it.0.location == location) {
            self.close(number);
        }
    }

    fn close(&mut self, number: usize) -> Place {
        let (place, input) = self.idle.remove(number);
        self.history -= input.history();
        place
    }

    /// Refuses a read once evicted files keep starting over. Files whose windows do not fit the
    /// budget together would restart for every chunk, which looks like a hang.
    fn check_progress(&mut self, from: u64, start: &Place, size: u64, budget: usize) -> Result<()> {
        let was_nearer = |place: &Place| place.leads_to(start) && place.offset > from;
        let evicted = self.evicted.extract_if(.., |place| was_nearer(place));
        let reached = evicted.map(|place| place.offset).max().unwrap_or(from);
        let progress = (start.offset - reached).saturating_add(size);
        // One restart counts as one budget at most, so a single long file cannot trip the limit.
        let again = (reached - from).min(budget as u64);
        self.wasted_bytes = (self.wasted_bytes + again)
            .saturating_sub(progress.saturating_mul(WASTE_ALLOWED_PER_BYTE));
        if again > 0 && self.wasted_bytes > MAX_WASTE_IN_BUDGETS * budget as u64 {
            return Err(Error::invalid(format!(
                "the zstd windows of the files that are read in turns pass the limit of {} MiB, \
                 so each keeps starting over; read fewer at once, with fewer lanes or no shuffle, \
                 or write them again, as `croupier convert` does",
                budget >> 20
            )));
        }
        Ok(())
    }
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

/// A decoder in use. Dropping the loan wakes the waiting reads, however this read ended.
struct Loan<'a> {
    streams: &'a Streams,
    end: Place,
    /// The decoder's share of the pool's history, in bytes.
    history: usize,
    may_exceed_budget: bool,
    reusable: Option<Input<'static>>,
}

impl Loan<'_> {
    /// Waits until the decoder may have this much history.
    fn reserve_history(&mut self, history: usize) {
        if history == self.history {
            return;
        }
        let mut pool = self.streams.pool.lock();
        let more = history.saturating_sub(self.history);
        while more > 0
            && !pool.make_room(more, self.streams.history_budget)
            && !self.may_exceed_budget
        {
            if pool.is_over_budget {
                self.streams.returned.wait(&mut pool);
            } else {
                (pool.is_over_budget, self.may_exceed_budget) = (true, true);
            }
        }
        pool.history = pool.history - self.history + history;
        self.history = history;
    }

    fn advance(&mut self, input: &mut Input, chunk: &Chunk) -> Result<Vec<u8>> {
        while input.position() < chunk.offset {
            let step = (chunk.offset - input.position()).min(USUAL_HISTORY_BYTES as u64);
            if !input.skip(step)? {
                return Err(Error::changed(chunk.offset, "it ends early"));
            }
            self.reserve_history(input.history());
        }
        let bytes = input.take(chunk.size as usize)?;
        if bytes.len() as u64 != chunk.size {
            return Err(Error::changed(chunk.offset, "it ends early"));
        }
        Ok(bytes)
    }

    /// Leaves the decoder for later reads, unless its file has ended.
    fn keep(&mut self, mut input: Input<'static>) {
        if input.peek(1).is_ok_and(|next| !next.is_empty()) {
            self.reserve_history(input.history());
            self.reusable = Some(input);
        }
    }
}

impl Streams {
    /// Keeps enough decoders open for a reader that alternates between this many places.
    pub fn expect(&self, places: usize) {
        let mut pool = self.pool.lock();
        pool.expected = pool.expected.max(places);
    }

    /// Closes the decoders that are not in use, and their files.
    pub fn close_idle(&self) {
        let mut pool = self.pool.lock();
        while !pool.idle.is_empty() {
            pool.close(0);
        }
    }

    /// The memory of all decoders.
    pub fn memory(&self) -> usize {
        let pool = self.pool.lock();
        pool.history + (pool.idle.len() + pool.busy.len()) * DECODER_BYTES
    }

    pub fn decompressed(&self) -> u64 {
        self.pool.lock().decompressed
    }

    /// Hands a chunk's bytes to `decode`. `open` makes a decoder at the start of the file.
    /// `version` is called only for a damaged file, to see whether it has been replaced.
    pub fn read<T>(
        &self,
        location: &str,
        file_size: u64,
        chunk: &Chunk,
        open: impl FnOnce() -> Input<'static>,
        decode: impl FnOnce(Vec<u8>) -> Result<T>,
        version: impl Fn() -> Option<String>,
    ) -> Result<T> {
        if self.pool.lock().damaged.contains_key(location) {
            let (version, mut pool) = (version(), self.pool.lock());
            match pool
                .damaged
                .get(location)
                .filter(|it| it.version == version && it.forget_at > Some(Instant::now()))
            {
                Some(damage) => damage.verdict_on(chunk).map_or(Ok(()), Err)?,
                None => pool.forget(location),
            }
        }
        let start = Place {
            location: location.to_owned(),
            file_size,
            offset: chunk.offset,
        };
        let (mut loan, nearest) = self.borrow(start, chunk.size)?;
        let mut input = nearest.unwrap_or_else(open);
        let decoded = loan.advance(&mut input, chunk).map(decode);
        let is_damage = |error: &Error| error.kind() == ErrorKind::Damaged;
        let is_certain = |note: &dyn Fn(&mut Damage)| {
            let (version, damaged) = (version(), &mut self.pool.lock().damaged);
            if damaged.len() >= MAX_DAMAGED_FILES {
                damaged.clear();
            }
            let damage = damaged.entry(location.to_owned()).or_default();
            (damage.version, damage.reads) = (version, damage.reads.saturating_add(1));
            damage.forget_at = Some(Instant::now() + DAMAGE_REMEMBERED_FOR);
            note(damage);
            damage.is_certain()
        };
        match decoded {
            Err(error) if is_damage(&error) => {
                let end = chunk.offset;
                is_certain(&|it| it.ends_at = Some(it.ends_at.map_or(end, |known| known.min(end))));
                Err(broken_stream(chunk))
            }
            Ok(Err(error)) if is_damage(&error) => {
                // Until the damage is certain, the decoder itself may be at fault, so drop it.
                if is_certain(&|it| _ = it.wrong.insert(chunk.offset, error.clone())) {
                    loan.keep(input);
                }
                Err(error)
            }
            decoded => decoded.and_then(|decoded| {
                loan.keep(input);
                decoded
            }),
        }
    }

    /// Takes the decoder that is nearest before `start`, waiting for it if it is in use.
    fn borrow(&self, start: Place, size: u64) -> Result<(Loan<'_>, Option<Input<'static>>)> {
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
        let from = nearest.map_or(0, |number| pool.idle[number].0.offset);
        pool.check_progress(from, &start, size, self.history_budget)?;
        let end = Place {
            offset: start.offset.saturating_add(size),
            ..start
        };
        pool.decompressed = pool.decompressed.saturating_add(end.offset - from);
        pool.busy.push(end.clone());
        let nearest = nearest.map(|number| pool.idle.remove(number).1);
        let loan = Loan {
            streams: self,
            end,
            history: nearest.as_ref().map_or(0, Input::history),
            may_exceed_budget: false,
            reusable: None,
        };
        Ok((loan, nearest))
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let mut pool = self.streams.pool.lock();
        if let Some(number) = pool.busy.iter().position(|place| *place == self.end) {
            pool.busy.swap_remove(number);
        }
        if let Some(input) = self.reusable.take() {
            // Leave spare room: decoders that a lane has abandoned stay until they are the oldest.
            let most = match pool.expected {
                0 => USUAL_IDLE_DECODERS,
                places => MAX_IDLE_DECODERS.min(places + places / 2 + 2),
            };
            if pool.idle.len() >= most {
                pool.close(0);
            }
            pool.idle.push((self.end.clone(), input));
        } else {
            pool.history -= self.history;
        }
        if self.may_exceed_budget {
            pool.is_over_budget = false;
            pool.make_room(0, self.streams.history_budget);
        }
        self.streams.returned.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::thread;

    use super::*;
    use crate::compression::FileCodec;
    use crate::places::source::Source;

    const KIB: u64 = 1 << 10;
    const FILE_BYTES: u64 = 1024 * KIB;

    struct InMemory(Vec<u8>);

    impl Source for InMemory {
        fn size(&self) -> u64 {
            self.0.len() as u64
        }

        fn request_cost(&self) -> usize {
            1
        }

        fn append(&mut self, offset: u64, length: usize, out: &mut Vec<u8>) -> Result<()> {
            out.extend_from_slice(&self.0[offset as usize..][..length]);
            Ok(())
        }
    }

    /// A file that declares the longest window.
    fn open() -> Input<'static> {
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        encoder.write_all(&vec![7; FILE_BYTES as usize]).unwrap();
        let mut packed = encoder.finish().unwrap();
        packed[5] = (31 - 10) << 3;
        Input::new(Box::new(InMemory(packed)), Some(FileCodec::Zstd))
    }

    fn with_budget(bytes: u64) -> Streams {
        Streams {
            history_budget: bytes as usize,
            ..Streams::default()
        }
    }

    fn read(streams: &Streams, file: u64, offset: u64, size: u64) -> Result<()> {
        let (records, digest) = (1, 0);
        let chunk = Chunk {
            offset,
            size,
            records,
            digest,
            checksum: None,
            hint: None,
        };
        let bytes = streams.read(&file.to_string(), 1, &chunk, open, Ok, || None)?;
        assert!(bytes == vec![7; size as usize]);
        Ok(())
    }

    fn read_in_turns(streams: &Streams, files: u64) -> Result<()> {
        let size = 16 * KIB;
        (0..files * FILE_BYTES / size).try_for_each(|turn| {
            read(streams, turn % files, turn / files * size, size)?;
            assert!(streams.pool.lock().history <= streams.history_budget);
            Ok(())
        })
    }

    #[test]
    fn only_the_history_that_is_filled_counts_and_only_until_its_file_ends() {
        let streams = with_budget(8 * FILE_BYTES);
        read_in_turns(&streams, 8).unwrap();
        assert_eq!(streams.decompressed(), 8 * FILE_BYTES);
        assert_eq!(streams.pool.lock().history, 0);
    }

    #[test]
    fn files_that_keep_starting_over_are_refused_as_the_readers_fault() {
        let error = read_in_turns(&with_budget(FILE_BYTES), 8).unwrap_err();
        assert!(error.to_string().contains("fewer lanes"), "{error}");
        assert_eq!((error.kind(), error.offset()), (ErrorKind::Invalid, None));
    }

    #[test]
    fn reads_that_each_outgrow_the_budget_all_finish() {
        let streams = &with_budget(FILE_BYTES / 4);
        thread::scope(|scope| {
            for file in 0..8 {
                scope.spawn(move || read(streams, file, FILE_BYTES / 2, KIB).unwrap());
            }
        });
        let pool = streams.pool.lock();
        assert_eq!((pool.history, pool.is_over_budget), (0, false));
    }
}
