//! Reads chunks for callers that cannot, a few at a time, so that dispatch is never starved.

use std::sync::Arc;
use std::time::Duration;

use croupier_plan::indexed_chunk;
use croupier_proto::Error;
use croupier_proto::v1::{Chunk, DatasetInfo};
use croupier_records::{Block, Fault, MAX_CHUNK_BYTES, Storage};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use tokio::sync::Semaphore;

use super::turns::Turns;

const READS_AT_ONCE: usize = 16;
/// Fewer, so that a job whose storage hangs leaves room for the others.
const READS_PER_JOB: usize = 8;
/// The largest chunk must fit, or each of its batches would read all of it again.
const CACHE_BYTES: u64 = 2 * MAX_CHUNK_BYTES as u64;
/// A chunk is wanted for a run of batches, and then not until the next pass.
const CACHE_IDLE: Duration = Duration::from_secs(10);

/// The root, the chunk and its record count.
type Key = (String, Chunk, u64);

#[derive(Clone)]
pub(super) struct Reader {
    storage: Arc<Storage>,
    cache: Cache<Key, Arc<Block>>,
    permits: Arc<Semaphore>,
    turns: Turns,
}

impl Reader {
    pub fn new(storage: Arc<Storage>) -> Self {
        let cache = Cache::builder()
            .eviction_policy(EvictionPolicy::lru())
            .max_capacity(CACHE_BYTES)
            .time_to_idle(CACHE_IDLE)
            .weigher(|_, block: &Arc<Block>| u32::try_from(block.memory()).unwrap_or(u32::MAX));
        Self {
            storage,
            cache: cache.build(),
            permits: Arc::new(Semaphore::new(READS_AT_ONCE)),
            turns: Turns::new(READS_PER_JOB),
        }
    }

    /// Runs `work` on a thread that may block, when its turn comes.
    pub async fn run<T: Send + 'static>(
        &self,
        job: &str,
        work: impl FnOnce(&Blocking) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let permit = (
            self.turns.wait(job).await,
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
    pub fn read(
        &self,
        root: &str,
        chunk: &Chunk,
        records: u64,
    ) -> Result<Arc<Block>, croupier_records::Error> {
        let read = || {
            let (location, indexed) = (chunk.location(root), indexed_chunk(chunk, records));
            let block = self
                .0
                .storage
                .read(&location, chunk.file_size, &chunk.format, &indexed);
            block.map(Arc::new)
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
