//! Makes a plan without a master. One rank lists the files, and all ranks share the indexing.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use croupier_client::Dataset;
use croupier_plan::{ChunkCount, Plan, TaskSize, asked_reading, storage_error};
use croupier_proto::Error;
use croupier_proto::v1::SetDatasetRequest;
use croupier_records::{Catalog, FileOrder, Listed, Scan, Storage, in_parallel};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Opening a file takes about as long as scanning this much of it.
const OPENING_BYTES: u64 = 64 << 10;

/// One rank's part in indexing a data set. Methods that return bytes make messages for other ranks.
#[derive(Debug)]
pub struct Indexing {
    request: SetDatasetRequest,
    format: Option<String>,
    file_order: Option<FileOrder>,
    storage: Storage,
    /// Counts the chunks of this rank's files.
    count: OnceLock<ChunkCount>,
    bytes: AtomicU64,
    bytes_done: AtomicU64,
    is_stopped: AtomicBool,
}

/// What a rank says of its cache before the work begins.
#[derive(Serialize, Deserialize)]
struct Survey {
    /// The same for ranks that share a cache.
    cache: Option<u64>,
    /// The files that were found to differ from their indexes.
    doubted: Vec<usize>,
}

/// A rank's scans, each with its file's number.
type Share = Vec<(usize, Scan)>;

impl Indexing {
    /// Checks the description, and reads nothing yet.
    pub fn new(dataset: &Dataset) -> Result<Self, Error> {
        let request = dataset.to_request("")?;
        let (format, file_order) = asked_reading(&request)?;
        let indexing = Self {
            file_order: (!request.file_order.is_empty()).then_some(file_order),
            request,
            format,
            storage: Storage::default().with_index_cache(),
            count: OnceLock::new(),
            bytes: 0.into(),
            bytes_done: 0.into(),
            is_stopped: false.into(),
        };
        indexing.task_size().check()?;
        Ok(indexing)
    }

    /// The data set's files, and a warning that cannot wait until they are indexed.
    pub fn list(&self) -> Result<(Vec<u8>, Option<String>), Error> {
        let (patterns, format) = (&self.request.patterns, self.format.as_deref());
        let catalog = self.storage.catalog(patterns, self.file_order, format);
        let catalog = catalog.map_err(storage_error)?;
        let warning = ChunkCount::new(unindexed(&catalog), format)?.warning();
        Ok((encode(&catalog), warning))
    }

    /// What the other ranks need to know of this rank's index cache.
    pub fn survey(&self, listing: &[u8]) -> Result<Vec<u8>, Error> {
        let catalog = decode(listing)?;
        let files = unindexed(&catalog);
        Ok(encode(&Survey {
            cache: files.first().and_then(|_| self.storage.cache_identity()),
            doubted: self.storage.forget_doubted(files),
        }))
    }

    /// The indexes of the files in `listing` that fall to `rank`, given each rank's survey.
    pub fn index(
        &self,
        listing: &[u8],
        rank: usize,
        surveys: &[Vec<u8>],
    ) -> Result<Vec<u8>, Error> {
        let (catalog, surveys) = (decode(listing)?, decode_each::<Survey>(surveys)?);
        let (files, format) = (unindexed(&catalog), self.format.as_deref());
        let doubted = surveys.iter().flat_map(|survey| &survey.doubted);
        (self.storage).forget(doubted.filter_map(|&number| files.get(number)));

        let numbers = deal(files, rank, surveys.len());
        let own = || numbers.iter().map(|&number| &files[number]);
        let bytes = own().map(|file| file.size).fold(0, u64::saturating_add);
        self.bytes.store(bytes, Relaxed);
        let count = ChunkCount::new(own(), format)?;
        let count = self.count.get_or_init(|| count);
        let advance = |bytes| _ = self.bytes_done.fetch_add(bytes, Relaxed);
        let goes_on = |found| count.add(found) && !self.is_stopped.load(Relaxed);
        let scans = in_parallel(&numbers, |&number| {
            if !goes_on(0) {
                return Ok(None);
            }
            count.begin(&files[number]);
            let scan = (self.storage).scan(&files[number], format, &advance, &|| goes_on(1))?;
            Ok(scan.map(|scan| (number, scan)))
        });
        let share: Option<Share> = scans.map_err(storage_error)?.into_iter().collect();
        ChunkCount::check(count.least())?;
        let stopped = || Error::Interrupted("indexing was stopped".to_owned());
        Ok(encode(&share.ok_or_else(stopped)?))
    }

    /// How many bytes of this rank's files [`index`](Self::index) has covered, and their total.
    pub fn progress(&self) -> (u64, u64) {
        (self.bytes_done.load(Relaxed), self.bytes.load(Relaxed))
    }

    /// The fewest chunks that this rank's files can have, as far as is known by now.
    pub fn least_chunks(&self) -> u64 {
        self.count.get().map_or(0, ChunkCount::least)
    }

    /// Makes [`index`](Self::index) return soon, and ends any wait for the storage.
    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
        self.storage.stop_waiting();
    }

    /// Caches the indexes made by ranks with other caches, so that a later start scans nothing,
    /// however the files fall to its ranks. Ranks that share a cache split this work.
    pub fn keep(&self, rank: usize, surveys: &[Vec<u8>], shares: &[Vec<u8>]) -> Result<(), Error> {
        let surveys = decode_each::<Survey>(surveys)?;
        let Some(cache) = surveys.get(rank).ok_or_else(garbled)?.cache else {
            return Ok(());
        };
        let is_near = |survey: &&Survey| survey.cache == Some(cache);
        let place = surveys[..rank].iter().filter(is_near).count();
        let near = surveys.iter().filter(is_near).count();
        let far = (surveys.iter().zip(shares)).filter(|(survey, _)| !is_near(survey));
        for (_, share) in far.skip(place).step_by(near) {
            for (_, scan) in decode::<Share>(share)? {
                self.storage.keep(&scan, self.format.as_deref());
            }
        }
        Ok(())
    }

    /// The plan, from the listing and each rank's indexes. A length needs neither.
    pub fn plan(&self, listing: &[u8], shares: &[Vec<u8>]) -> Result<Plan, Error> {
        let seed = self.request.shuffle.then_some(self.request.seed);
        if let Some(length) = self.request.length {
            return Plan::of_length(length, self.task_size(), seed);
        }
        let catalog: Catalog = decode(listing)?;
        let mut scans: Share = decode_each::<Share>(shares)?
            .into_iter()
            .flatten()
            .collect();
        scans.sort_unstable_by_key(|(number, _)| *number);
        let numbers = scans.iter().map(|(number, _)| *number);
        if !numbers.eq(0..unindexed(&catalog).len()) {
            return Err(garbled());
        }
        let scanned = || scans.into_iter().map(|(_, scan)| scan.index).collect();
        let indexes = catalog.saved.unwrap_or_else(scanned);
        let indexed = catalog.files.into_iter().zip(indexes).collect();
        let plan = Plan::of_files_as(indexed, self.format.clone(), self.task_size(), seed)?;
        Ok(plan.with_warnings(catalog.warnings))
    }

    fn task_size(&self) -> TaskSize {
        self.request.task_size.into()
    }
}

fn unindexed(catalog: &Catalog) -> &[Listed] {
    match catalog.saved {
        Some(_) => &[],
        None => &catalog.files,
    }
}

/// The numbers of `rank`'s files. From the largest down, each file goes to the rank that has the
/// fewest bytes so far.
///
/// Of files of 9, 5, 4 and 2 MiB, rank 0 gets 9 and 2, and rank 1 gets 5 and 4.
fn deal(files: &[Listed], rank: usize, ranks: usize) -> Vec<usize> {
    let mut numbers: Vec<_> = (0..files.len()).collect();
    numbers.sort_by_key(|&number| Reverse(files[number].size));
    let mut loads: BinaryHeap<_> = (0..ranks).map(|rank| Reverse((0_u64, rank))).collect();
    numbers.retain(|&number| {
        loads.peek_mut().is_some_and(|mut least| {
            let Reverse((bytes, taker)) = &mut *least;
            *bytes = bytes.saturating_add(files[number].size.max(OPENING_BYTES));
            *taker == rank
        })
    });
    numbers.sort_unstable();
    numbers
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("numbers and text always encode")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    postcard::from_bytes(bytes).map_err(|_| garbled())
}

fn decode_each<T: DeserializeOwned>(messages: &[Vec<u8>]) -> Result<Vec<T>, Error> {
    messages.iter().map(|bytes| decode(bytes)).collect()
}

fn garbled() -> Error {
    Error::Internal("a rank's index makes no sense; run one version on all ranks".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_dealt_evenly_by_bytes_even_if_every_other_one_is_large() {
        let file = |number: u64| Listed {
            location: number.to_string(),
            size: if number.is_multiple_of(2) {
                1 << 30
            } else {
                1 << 20
            },
            version: String::new(),
        };
        let files: Vec<_> = (0..16).map(file).collect();
        let hands: Vec<_> = (0..4).map(|rank| deal(&files, rank, 4)).collect();
        for hand in &hands {
            let bytes: u64 = hand.iter().map(|&number| files[number].size).sum();
            assert_eq!(bytes, 2 * ((1 << 30) + (1 << 20)));
        }
        let mut all = hands.concat();
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter(0..16));
    }
}
