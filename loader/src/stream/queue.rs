//! Reads a stream's chunks, in the order in which they are first needed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use croupier_plan::Plan;
use croupier_proto::Error;
use croupier_proto::v1::{Chunk, Piece};
use croupier_records::sync::{Condvar, Mutex};

use croupier_client::Options;
use croupier_client::read_ahead::{
    Chunks, FileReader, ReadFailure, ReadQueue, ReaderThreads, Records, Slot, retry_pauses,
};
use croupier_client::reader::fetch;
use croupier_client::shared::Shared;

/// How often a chunk is read before it counts as damaged. No other trainer will try the chunk, so a
/// transient fault must be ruled out here.
const READS_OF_DAMAGE: usize = 3;
/// The longest wait for a file that cannot be opened while others can.
const UNREADABLE_WAIT: Duration = Duration::from_secs(30);

/// Where chunks come from. All streams of one `Readers` share it.
pub(super) struct Source {
    pub options: Options,
    pub files: FileReader,
    /// Set if the master reads the files.
    pub master: Option<Arc<Shared>>,
    /// Since when each of these locations could not be opened.
    pub unreadable_since: Mutex<BTreeMap<String, Instant>>,
}

/// What a stream's caller and its reader threads share.
pub(super) struct Queue {
    pub source: Arc<Source>,
    pub plan: Arc<Plan>,
    /// The rank's budget is about this many times the stream's own, since a mix's streams share it.
    parts: usize,
    keeps_columns: bool,
    pub threads: Arc<ReaderThreads>,
    pub state: Mutex<Pending>,
    pub read_ended: Condvar,
}

pub(super) struct Pending {
    pub chunks: Chunks,
    /// The chunks whose reads have not begun, in the order of first need.
    waiting: VecDeque<Arc<Slot>>,
    /// The chunk that the caller waits for. It is read even if the budget is spent.
    needed: Option<Arc<Slot>>,
    /// Why nothing can be read, until the caller is told.
    pub error: Option<Error>,
    pub warning: Option<String>,
    pub bytes_read: u64,
    pub peak_bytes: usize,
}

impl Queue {
    pub fn new(
        source: Arc<Source>,
        plan: Arc<Plan>,
        threads: Arc<ReaderThreads>,
        budget_bytes: usize,
        parts: usize,
        keeps_columns: bool,
    ) -> Self {
        let caches = source.files.storage.fit_caches_to(budget_bytes);
        Self {
            source,
            plan,
            parts,
            keeps_columns,
            threads,
            state: Mutex::new(Pending {
                chunks: Chunks::new(budget_bytes.saturating_sub(caches)),
                waiting: VecDeque::new(),
                needed: None,
                error: None,
                warning: None,
                bytes_read: 0,
                peak_bytes: 0,
            }),
            read_ended: Condvar::default(),
        }
    }

    /// Queues a read of `piece`, or of its first records if `lanes` whole chunks would not fit.
    /// Returns the slot, and how many records it will have.
    pub fn request(&self, mut piece: Piece, lanes: usize) -> (Arc<Slot>, u64) {
        let (info, mut state) = (self.plan.info(), self.state.lock());
        let open_chunks = lanes.min(info.chunks as usize);
        let slice = slice_records(&state.chunks, &piece, open_chunks, self.parts);
        piece.records = piece.records.min(slice.unwrap_or(u64::MAX));
        let records = piece.records;
        let slot = match slice {
            Some(_) => state.chunks.new_slice(piece, &info.root),
            None => state.chunks.slot_for(piece, &info.root, true),
        };
        if !slot.is_begun() && !state.waiting.iter().any(|other| Arc::ptr_eq(other, &slot)) {
            state.waiting.push_back(slot.clone());
            self.threads.wake();
        }
        (slot, records)
    }

    /// Whether two chunks like this one in each of `lanes` would not fit.
    pub fn is_crowded_by(&self, slot: &Slot, lanes: usize) -> bool {
        let chunks = &self.state.lock().chunks;
        let open_chunks = lanes.min(self.plan.info().chunks as usize);
        (chunks.decoded_size(&slot.piece)).saturating_mul(2 * open_chunks) > chunks.budget()
    }

    /// Reads a chunk, and tries again after failures that may pass.
    fn read_with_retries(
        &self,
        slot: &Arc<Slot>,
        chunk: &Chunk,
        root: &str,
    ) -> Result<Records, ReadFailure> {
        let (source, location) = (&*self.source, chunk.location(root));
        let (mut damaged_reads, mut pauses) = (0, retry_pauses().enumerate());
        loop {
            let result = match &source.master {
                Some(master) => fetch(master, slot, chunk),
                None => source.files.read(self, slot, chunk, root),
            };
            let result = result.and_then(|records| slot.keep(records));
            if matches!(result, Ok(_) | Err(ReadFailure::Damage(_))) {
                self.state.lock().bytes_read += chunk.size;
            }
            match &result {
                Ok(_) => {
                    source.unreadable_since.lock().remove(&location);
                    return result;
                }
                Err(ReadFailure::Damage(_)) if damaged_reads + 1 < READS_OF_DAMAGE => {
                    damaged_reads += 1;
                }
                Err(ReadFailure::Unreadable(cause))
                    if self.needs(slot) && source.still_waits_for(&location) =>
                {
                    let Some((retries, pause)) = pauses.next() else {
                        return result;
                    };
                    if retries == 0 {
                        self.warn(format!("waiting for a file: {cause}"));
                    }
                    thread::sleep(pause);
                }
                Err(_) => return result,
            }
        }
    }
}

/// How many records of `piece`'s chunk a lane may keep, or `None` if it may keep them all.
///
/// When a whole chunk for each lane would exceed the budget, a lane keeps a *slice*, and reads the
/// chunk again for the next slice. With chunks of 6 MiB and 6,000 records:
///
/// ```text
/// 64 lanes, budget 512 MiB    64 * 6 = 384 MiB fits           whole chunks
/// 64 lanes, budget 192 MiB    192 * 2/3 / 64 = 2 MiB a lane   2,000 records, so 3 reads a chunk
/// ```
fn slice_records(chunks: &Chunks, piece: &Piece, lanes: usize, parts: usize) -> Option<u64> {
    let (lanes, budget) = (lanes * parts, chunks.budget().saturating_mul(parts));
    let chunk_bytes = chunks.decoded_size(piece).max(1);
    // To read a streamed chunk again, all of its file before it would be decompressed again.
    let is_streamed = piece.chunk.as_ref()?.streamed;
    if is_streamed || lanes <= 1 || chunk_bytes.saturating_mul(lanes) <= budget {
        return None;
    }
    // A third of the budget is left for reads under way, and for the slices that come next.
    let lane_bytes = (budget / 3 * 2).max(chunk_bytes) / lanes;
    let records = u128::from(piece.chunk_records) * lane_bytes as u128 / chunk_bytes as u128;
    Some((records as u64).max(1))
}

impl Source {
    pub fn still_waits_for(&self, location: &str) -> bool {
        let mut files = self.unreadable_since.lock();
        let since = files
            .entry(location.to_owned())
            .or_insert_with(Instant::now);
        since.elapsed() < self.options.timeout.min(UNREADABLE_WAIT)
    }
}

impl Pending {
    /// The place in `waiting` of a chunk that may be read now.
    fn next_place(&mut self) -> Option<usize> {
        // Chunks that wait for their file's decoder are needed sooner, so they keep their room.
        let mut bytes = 0_usize;
        for (place, slot) in self.waiting.iter().enumerate() {
            bytes = bytes.saturating_add(self.chunks.estimate(slot));
            if !self.chunks.must_queue(slot) {
                let is_needed = (self.needed.iter()).any(|needed| Arc::ptr_eq(needed, slot));
                return (self.chunks.make_room(bytes) || is_needed).then_some(place);
            }
        }
        None
    }

    /// Puts `slot` before all other chunks, to be read even if the budget is spent.
    pub fn read_first(&mut self, slot: &Arc<Slot>) {
        self.waiting.retain(|other| !Arc::ptr_eq(other, slot));
        self.waiting.push_front(slot.clone());
        self.needed = Some(slot.clone());
    }
}

impl Drop for Queue {
    /// Closes the files' decoders, since no other iteration will read on from where they stand.
    fn drop(&mut self) {
        self.source.files.storage.close_streams();
    }
}

impl ReadQueue for Queue {
    fn threads(&self) -> &ReaderThreads {
        &self.threads
    }

    fn next_read(&self) -> Option<Arc<Slot>> {
        let mut state = self.state.lock();
        if state.error.is_some() {
            return None;
        }
        state.chunks.overhead = self.source.files.storage.decoder_memory();
        let place = state.next_place()?;
        let slot = state.waiting.remove(place)?;
        state.needed.take_if(|needed| Arc::ptr_eq(needed, &slot));
        state.chunks.begin(&slot);
        state.peak_bytes = state.peak_bytes.max(state.chunks.memory());
        Some(slot)
    }

    fn root(&self, slot: &Slot) -> Option<String> {
        self.source.master.is_none().then(|| slot.root.clone())
    }

    fn samples(&self, root: &str) -> Vec<String> {
        self.plan.info().samples_under(root)
    }

    fn needs(&self, _: &Arc<Slot>) -> bool {
        !self.threads.is_stopped()
    }

    fn warn(&self, text: String) {
        self.state.lock().warning = Some(text);
    }

    fn keeps_columns(&self) -> bool {
        self.keeps_columns
    }

    fn read(self: &Arc<Self>, slot: &Arc<Slot>, _: Option<&str>) {
        let chunk = slot.piece.chunk.as_ref();
        let result = chunk.map_or(Ok(Records::Numbers), |chunk| {
            self.read_with_retries(slot, chunk, &slot.root)
        });
        let mut state = self.state.lock();
        match result {
            Ok(records) => state.chunks.finish(slot, Some(records)),
            Err(ReadFailure::Trainer(error)) => {
                state.chunks.finish(slot, None);
                state.waiting.push_front(slot.clone());
                state.error.get_or_insert(error);
            }
            Err(failure) => state.chunks.give_up(slot, failure),
        }
        state.peak_bytes = state.peak_bytes.max(state.chunks.memory());
        self.read_ended.notify_all();
    }
}
