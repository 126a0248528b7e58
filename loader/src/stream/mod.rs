//! Read-ahead that a schedule drives, with no leases.

mod fetched;
mod lookahead;
mod mix;
mod queue;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use croupier_plan::Plan;
use croupier_proto::Error;

use croupier_client::read_ahead::{FileReader, ReaderThreads, Records, Slot};
use croupier_client::shared::INTERRUPT_CHECK_INTERVAL;
use croupier_client::{Client, Options};
pub use fetched::Charge;
use fetched::Fetched;
use lookahead::Lookahead;
pub use lookahead::Wanted;
pub use mix::open_sources;
use queue::{Queue, Source};

use crate::batch::Record;

/// The most room that is reserved before the records arrive.
const RESERVED_RECORDS: usize = 1 << 16;

/// A default budget has room for the lanes, for half of their next chunks, and for this much more.
const SPARE_BYTES: u64 = 128 << 20;
const MOST_DEFAULT_BYTES: u64 = 2 << 30;

/// A Loader's access to the files. No master is involved unless the options say `via_master`.
pub struct Readers {
    source: Arc<Source>,
    /// With `via_master`: a client that only requests chunks, and never becomes a trainer.
    client: Option<Arc<Client>>,
}

impl Readers {
    /// Readers with these options.
    pub fn new(options: &Options) -> Result<Self, Error> {
        let client = options.via_master.then(|| Client::new(options.clone()));
        let client = client.transpose()?.map(Arc::new);
        let source = Arc::new(Source {
            options: options.clone(),
            files: FileReader::new(options.timeout),
            master: client.as_ref().map(|client| client.shared.clone()),
            unreadable_since: Default::default(),
        });
        Ok(Self { source, client })
    }

    /// A stream, which starts to read at its first take. `wanted` lists, in order, all that will be
    /// taken, and may be endless. `lanes` is about how many lanes `wanted` alternates between.
    pub fn open(
        &self,
        plan: Arc<Plan>,
        wanted: impl Iterator<Item = Wanted> + Send + 'static,
        lanes: usize,
        budget_bytes: usize,
        keeps_columns: bool,
    ) -> RecordStream {
        let queue = Arc::new(Queue::new(
            self.source.clone(),
            plan,
            Arc::default(),
            budget_bytes,
            1,
            keeps_columns,
        ));
        self.stream([queue].into(), 0, wanted, lanes)
    }

    /// The stream of `queues[at]`. All of `queues` share their threads.
    fn stream(
        &self,
        queues: Arc<[Arc<Queue>]>,
        at: usize,
        wanted: impl Iterator<Item = Wanted> + Send + 'static,
        lanes: usize,
    ) -> RecordStream {
        RecordStream {
            lookahead: Lookahead::new(queues[at].clone(), wanted, lanes),
            queue: queues[at].clone(),
            queues,
            client: self.client.clone(),
            gathered: Fetched::default(),
            has_threads: false,
        }
    }

    /// The memory that a rank may read ahead into, if its open lanes take `lane_bytes` in all.
    pub fn budget_bytes(&self, lane_bytes: u64) -> usize {
        let options = &self.source.options;
        match options.read_ahead_follows_data {
            true => {
                (lane_bytes.saturating_mul(3) / 2 + SPARE_BYTES).min(MOST_DEFAULT_BYTES) as usize
            }
            false => 0,
        }
        .max(options.read_ahead_bytes)
    }

    /// Whether the file exists, and may be read from here.
    pub fn can_open(&self, location: &str) -> bool {
        self.source.files.storage.can_open(location)
    }
}

impl fmt::Debug for Readers {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Readers").finish_non_exhaustive()
    }
}

/// The wanted records, read ahead by threads of its own. Dropping it stops its reads.
pub struct RecordStream {
    queue: Arc<Queue>,
    /// Every queue that shares this stream's threads: more than one in a mix.
    queues: Arc<[Arc<Queue>]>,
    lookahead: Lookahead,
    client: Option<Arc<Client>>,
    /// The records that a failed take had gathered. The next take starts with them.
    gathered: Fetched,
    has_threads: bool,
}

impl RecordStream {
    /// Waits for the next `count` records, and calls the options' hooks meanwhile. After an error
    /// nothing is lost, and a later call tries again.
    pub fn take(&mut self, count: usize) -> Result<Fetched, Error> {
        if !self.has_threads {
            self.queue.threads.start(&self.queues).map_err(|error| {
                Error::Internal(format!("cannot start the reader threads: {error}"))
            })?;
            self.has_threads = true;
        }
        self.gathered.ids.reserve(count.min(RESERVED_RECORDS));
        self.gathered.records.reserve(count.min(RESERVED_RECORDS));
        while self.gathered.ids.len() < count {
            let Some((slot, order, places)) = self.lookahead.front() else {
                self.lookahead.extend()?;
                continue;
            };
            let missing = (count - self.gathered.ids.len()) as u64;
            let taken = missing.min(places.end - places.start);
            let (places, first_id) = (places.start..places.start + taken, slot.piece.first_id);
            if let Some(records) = slot.records.get() {
                for place in places {
                    let (number, index) = records.locate(order, place);
                    self.gathered.ids.push(first_id + number);
                    self.gathered.records.push(match records {
                        Records::Table { table, .. } => Record::Row(table.clone(), index),
                        _ => Record::Bytes(records.bytes(index)),
                    });
                }
                if self.lookahead.is_near_crowded_end(taken) {
                    self.gathered.copy_last(taken as usize);
                }
            } else if let Some(failure) = slot.failure.get() {
                let ids = places.map(|place| first_id + order.at(place));
                self.gathered.push_unread(ids, slot, failure);
            } else {
                let slot = slot.clone();
                self.lookahead.extend()?;
                self.wait_for(&slot)?;
                continue;
            }
            self.lookahead.advance(taken);
        }
        // This take is complete, so it is no error if nothing more is wanted.
        self.lookahead.extend().ok();
        let rest = self.gathered.split_off(count);
        let spent = std::mem::take(&mut self.lookahead.spent);
        self.gathered.charge = Charge(spent, Some(self.threads()));
        Ok(std::mem::replace(&mut self.gathered, rest))
    }

    /// The reader threads. Stopping them, from any thread, also ends a take that is waiting.
    pub fn threads(&self) -> Arc<ReaderThreads> {
        self.queue.threads.clone()
    }

    /// The stored bytes of all chunks that the stream has read. A chunk read twice counts twice.
    #[cfg(test)]
    pub fn bytes_read(&self) -> u64 {
        self.queue.state.lock().bytes_read
    }

    /// The most memory that the stream's chunks have taken at once.
    #[cfg(test)]
    pub fn peak_bytes(&self) -> usize {
        self.queue.state.lock().peak_bytes
    }

    /// Waits until `slot` is read or given up.
    #[cold]
    fn wait_for(&self, slot: &Arc<Slot>) -> Result<(), Error> {
        let (queue, mut next_check) = (&*self.queue, Instant::now() + INTERRUPT_CHECK_INTERVAL);
        let mut state = queue.state.lock();
        while slot.records.get().is_none() && slot.failure.get().is_none() {
            if let Some(error) = state.error.take() {
                return Err(error);
            }
            if queue.threads.is_stopped() {
                return Err(Error::Closed("the iteration is over".to_owned()));
            }
            if !slot.is_begun() {
                state.read_first(slot);
                queue.threads.wake();
            }
            let left = next_check.saturating_duration_since(Instant::now());
            queue.read_ended.wait_for(&mut state, left);
            if Instant::now() >= next_check {
                // The hooks may need locks of their own, such as Python's.
                let warning = state.warning.take();
                drop(state);
                if let Some(warning) = warning {
                    queue.source.options.warn(&warning);
                }
                match &self.client {
                    Some(client) => client.run_hooks()?,
                    None => queue.source.options.check_interrupt()?,
                }
                next_check = Instant::now() + INTERRUPT_CHECK_INTERVAL;
                state = queue.state.lock();
            }
        }
        Ok(())
    }
}

impl Drop for RecordStream {
    fn drop(&mut self) {
        self.queue.threads.stop();
    }
}

impl fmt::Debug for RecordStream {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("RecordStream").finish_non_exhaustive()
    }
}
