//! Reads one chunk from its file, and waits out an outage of the storage.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use croupier_plan::{indexed_chunk, storage_error};
use croupier_proto::Error;
use croupier_proto::v1::Chunk;
use croupier_records::{Fault, Storage};

use super::{ReadFailure, ReadQueue, Records, Slot};

/// The growing pauses between attempts at a read. They never run out.
pub fn retry_pauses() -> impl Iterator<Item = Duration> {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(Duration::from_secs(2))
        .without_max_times()
        .build()
}

pub struct FileReader {
    pub storage: Storage,
    /// Whether any chunk has been read from the storage.
    has_read: AtomicBool,
    timeout: Duration,
}

impl FileReader {
    /// A reader that waits out an outage for `timeout`.
    pub fn new(timeout: Duration) -> Self {
        Self {
            storage: Storage::default().with_index_cache(),
            has_read: false.into(),
            timeout,
        }
    }

    /// Reads all of `chunk`, which is `slot`'s.
    pub fn read(
        &self,
        queue: &impl ReadQueue,
        slot: &Arc<Slot>,
        chunk: &Chunk,
        root: &str,
    ) -> Result<Records, ReadFailure> {
        let (storage, timeout) = (&self.storage, self.timeout);
        let location = chunk.location(root);
        let indexed = indexed_chunk(chunk, slot.piece.chunk_records);
        let (began, mut pauses) = (Instant::now(), retry_pauses().enumerate());
        loop {
            let (size, format) = (chunk.file_size, &chunk.format);
            let table = || storage.read_table(&location, size, format, &indexed);
            let read = match queue.keeps_columns().then(table).flatten() {
                Some(table) => table.map(Records::from_table),
                None => (storage.read(&location, size, format, &indexed)).map(Records::Block),
            };
            let error = match read {
                Ok(records) => {
                    self.has_read.store(true, Relaxed);
                    return Ok(match slot.is_slice {
                        true => records,
                        false => records.reordered(&slot.piece),
                    });
                }
                Err(error) => error,
            };
            let stop = |error| Err(ReadFailure::Trainer(error));
            match storage.fault(&error, queue.samples(root)) {
                Fault::Damage => return Err(ReadFailure::Damage(error.to_string())),
                Fault::Unreadable => return Err(ReadFailure::Unreadable(error.to_string())),
                Fault::Reader => return stop(storage_error(error)),
                Fault::Mount if !self.has_read.load(Relaxed) => {
                    return stop(Error::BadData(format!(
                        "this trainer can open none of the job's files: {error}. Mount the data \
                         where the master has it, or read through the master"
                    )));
                }
                // A mount that has worked before may come back.
                Fault::Outage | Fault::Mount => {}
            }
            let may_retry = began.elapsed() < timeout && queue.needs(slot);
            let Some((retries, pause)) = pauses.next().filter(|_| may_retry) else {
                return stop(Error::Unavailable(format!(
                    "this trainer could not read its data for {timeout:?}: {error}"
                )));
            };
            if retries == 0 {
                queue.warn(format!("waiting for storage: {error}"));
            }
            thread::sleep(pause);
        }
    }
}
