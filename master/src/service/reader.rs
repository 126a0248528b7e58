//! Reads chunks for callers that cannot read the files. Only a few reads run at once, so that
//! dealing is never starved.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use croupier_plan::{Plan, indexed_chunk};
use croupier_proto::Error;
use croupier_proto::v1::{Chunk, DatasetInfo, Piece};
use croupier_records::sync::Mutex;
use croupier_records::{Block, Fault, MAX_CHUNK_BYTES, Storage};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use tokio::sync::Semaphore;

use super::limiter::JobLimiter;

/// Each read takes a thread and a chunk of memory, so further reads wait their turn.
const READS_AT_ONCE: usize = 16;
/// Below `READS_AT_ONCE`, so that a job whose storage hangs leaves room for other jobs.
const READS_PER_JOB: usize = 8;
/// The largest chunk must fit in the cache, or every batch from it would read it again. So no chunk
/// is weighed at more than half of this, though a decoded Parquet chunk can be larger.
const CACHE_BYTES: u64 = 2 * MAX_CHUNK_BYTES as u64;
/// A chunk is wanted for a run of batches, and then not until the next pass.
const CACHE_IDLE: Duration = Duration::from_secs(10);
/// The most bytes of skipped chunks that are cached while a decoder advances to the wanted chunk.
/// More would crowd out the chunks in use.
const PASSED_BYTES: u64 = CACHE_BYTES / 4;
/// The same bound as a count, for files with tiny chunks.
const PASSED_CHUNKS: usize = 1024;
/// The most decoder positions that are tracked. The storage keeps fewer decoders than this.
const MAX_PLACES: usize = 1024;

/// A decoder's position: a file's location, and the number of the next record in that file.
type Place = (String, u64);

/// The root, the chunk and its record count.
type Key = (String, Chunk, u64);

#[derive(Clone)]
pub(super) struct Reader {
    storage: Arc<Storage>,
    cache: Cache<Key, Arc<Block>>,
    /// The decoders' positions in partly read files that are compressed as a whole.
    places: Arc<Mutex<BTreeSet<Place>>>,
    permits: Arc<Semaphore>,
    limiter: JobLimiter,
}

impl Reader {
    pub fn new(storage: Arc<Storage>) -> Self {
        let cache = Cache::builder()
            .eviction_policy(EvictionPolicy::lru())
            .max_capacity(CACHE_BYTES)
            .time_to_idle(CACHE_IDLE)
            .weigher(|_, block: &Arc<Block>| block.memory().min(CACHE_BYTES as usize / 2) as u32);
        Self {
            storage,
            cache: cache.build(),
            places: Arc::default(),
            permits: Arc::new(Semaphore::new(READS_AT_ONCE)),
            limiter: JobLimiter::new(READS_PER_JOB),
        }
    }

    /// Runs `work` on a thread that may block, once it has its permits.
    pub async fn run<T: Send + 'static>(
        &self,
        job: &str,
        work: impl FnOnce(&Blocking) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let permit = (
            self.limiter.acquire(job).await,
            self.permits.clone().acquire_owned().await,
        );
        let blocking = Blocking(self.clone());
        // The permit goes with the work, which runs on even if its caller has gone.
        let done = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work(&blocking)
        });
        done.await
            .map_err(|error| Error::Internal(format!("reading broke off: {error}")))
    }
}

/// The calls that block.
pub(super) struct Blocking(Reader);

impl Blocking {
    /// Reads a chunk of `plan` whose first record is `first_id`.
    ///
    /// Callers that share a compressed file ask a little out of order, and a decoder cannot go
    /// back. So the chunks that it would pass over are read into the cache first.
    pub fn read_in_order(
        &self,
        plan: &Plan,
        chunk: &Chunk,
        first_id: u64,
        records: u64,
    ) -> Result<Arc<Block>, croupier_records::Error> {
        let root = &plan.info().root;
        let key = (root.clone(), chunk.clone(), records);
        let (true, Some((file, file_start))) = (chunk.streamed, plan.file_holding(first_id)) else {
            return self.read(root, chunk, records);
        };
        if let Some(block) = self.0.cache.get(&key) {
            return Ok(block);
        }
        let location = chunk.location(root);
        let place = |id: u64| (location.clone(), id - file_start);
        let read = |chunk: &Chunk, first_id: u64, records: u64| {
            self.read_then(root, chunk, records, || {
                let end = first_id + records;
                let goes_on = end < plan.info().records
                    && plan.file_holding(end).is_some_and(|(next, _)| next == file);
                self.move_place(&place(first_id), goes_on.then(|| place(end)));
            })
        };
        let nearest = nearest_place(&self.0.places.lock(), &place(first_id));
        let from = file_start + nearest.map_or(0, |(_, number)| number);
        for piece in chunks_between(plan, from, first_id).unwrap_or_default() {
            let passed = piece.chunk.unwrap_or_default();
            // An error here is left for the caller that asks for that chunk.
            if read(&passed, piece.first_id, piece.chunk_records).is_err() {
                break;
            }
        }
        read(chunk, first_id, records)
    }

    /// Notes that the decoder nearest before `from` now stands at `to`, or at its file's end.
    fn move_place(&self, from: &Place, to: Option<Place>) {
        let mut places = self.0.places.lock();
        if let Some(nearest) = nearest_place(&places, from) {
            places.remove(&nearest);
        }
        places.extend(to);
        if places.len() > MAX_PLACES {
            places.pop_first();
        }
        self.0.storage.expect_streams(places.len());
    }

    pub fn read(
        &self,
        root: &str,
        chunk: &Chunk,
        records: u64,
    ) -> Result<Arc<Block>, croupier_records::Error> {
        self.read_then(root, chunk, records, || {})
    }

    /// Reads a chunk through the cache. After a cache miss, calls `was_read` before other callers
    /// that wait for the chunk go on.
    fn read_then(
        &self,
        root: &str,
        chunk: &Chunk,
        records: u64,
        was_read: impl FnOnce(),
    ) -> Result<Arc<Block>, croupier_records::Error> {
        let read = || {
            let (location, indexed) = (chunk.location(root), indexed_chunk(chunk, records));
            let block = self
                .0
                .storage
                .read(&location, chunk.file_size, &chunk.format, &indexed);
            block.map(Arc::new).inspect(|_| was_read())
        };
        self.0
            .cache
            .try_get_with((root.to_owned(), chunk.clone(), records), read)
            .map_err(Arc::unwrap_or_clone)
    }

    pub fn fault(&self, error: &croupier_records::Error, dataset: &DatasetInfo) -> Fault {
        let samples = dataset.samples_under(&dataset.root);
        self.0.storage.fault(error, samples)
    }
}

fn nearest_place(places: &BTreeSet<Place>, goal: &Place) -> Option<Place> {
    let before = places.range(..=goal).next_back();
    before.filter(|(location, _)| *location == goal.0).cloned()
}

/// The chunks of the records from id `from` up to `to`, unless they are too many to keep.
fn chunks_between(plan: &Plan, mut from: u64, to: u64) -> Option<Vec<Piece>> {
    let (mut pieces, mut bytes) = (Vec::new(), 0_u64);
    while from < to {
        let piece = plan.chunk_holding(from)?;
        bytes = bytes.saturating_add(piece.chunk.as_ref()?.size);
        if bytes > PASSED_BYTES || pieces.len() == PASSED_CHUNKS {
            return None;
        }
        from = piece.first_id + piece.chunk_records;
        pieces.push(piece);
    }
    Some(pieces)
}
