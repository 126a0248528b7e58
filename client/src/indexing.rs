//! Makes a plan without a master. One rank lists the files, and all ranks share the indexing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use croupier_plan::{Plan, TaskSize, asked_reading, storage_error};
use croupier_proto::v1::SetDatasetRequest;
use croupier_proto::{Error, limits};
use croupier_records::{FileIndex, FileOrder, Listing, Storage, in_parallel};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Dataset;

/// One rank's part in indexing a data set. What it returns as bytes goes to the other ranks.
#[derive(Debug)]
pub struct Indexing {
    request: SetDatasetRequest,
    format: Option<String>,
    file_order: FileOrder,
    storage: Storage,
    bytes: AtomicU64,
    bytes_done: AtomicU64,
    is_stopped: AtomicBool,
}

impl Indexing {
    /// Checks the description, and reads nothing yet.
    pub fn new(dataset: &Dataset) -> Result<Self, Error> {
        let request = dataset.to_request("")?;
        let (format, file_order) = asked_reading(&request)?;
        let indexing = Self {
            request,
            format,
            file_order,
            storage: Storage::default(),
            bytes: 0.into(),
            bytes_done: 0.into(),
            is_stopped: false.into(),
        };
        indexing.task_size().check()?;
        Ok(indexing)
    }

    /// The data set's files.
    pub fn list(&self) -> Result<Vec<u8>, Error> {
        let files = self.storage.list_as(
            &self.request.patterns,
            self.file_order,
            self.format.as_deref(),
        );
        Ok(encode(&files.map_err(storage_error)?))
    }

    /// The indexes of the files in `listing` that fall to `rank`.
    pub fn index(&self, listing: &[u8], rank: usize, ranks: usize) -> Result<Vec<u8>, Error> {
        let Listing { files, .. } = decode(listing)?;
        let files: Vec<_> = files.into_iter().skip(rank).step_by(ranks).collect();
        let sizes = files.iter().map(|file| file.size);
        self.bytes
            .store(sizes.fold(0, u64::saturating_add), Relaxed);
        let advance = |bytes| _ = self.bytes_done.fetch_add(bytes, Relaxed);
        let chunks = AtomicUsize::new(0);
        let count =
            || chunks.fetch_add(1, Relaxed) < limits::CHUNKS && !self.is_stopped.load(Relaxed);
        let format = self.format.as_deref();
        let indexes = in_parallel(&files, |file| {
            self.storage.index_while(file, format, &advance, &count)
        });
        let indexes: Option<Vec<_>> = indexes.map_err(storage_error)?.into_iter().collect();
        limits::check(
            "chunks in the data set",
            chunks.into_inner(),
            limits::CHUNKS,
        )?;
        let stopped = || Error::Interrupted("indexing was stopped".to_owned());
        Ok(encode(&indexes.ok_or_else(stopped)?))
    }

    /// How many bytes of its files [`index`](Self::index) has covered, and of how many.
    pub fn progress(&self) -> (u64, u64) {
        (self.bytes_done.load(Relaxed), self.bytes.load(Relaxed))
    }

    /// Makes [`index`](Self::index) return soon.
    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    /// The plan, from the listing and each rank's indexes. A length needs neither.
    pub fn plan(&self, listing: &[u8], shares: &[Vec<u8>]) -> Result<Plan, Error> {
        let seed = self.request.shuffle.then_some(self.request.seed);
        if let Some(length) = self.request.length {
            return Plan::of_length(length, self.task_size(), seed);
        }
        let shares = shares
            .iter()
            .map(|share| decode::<Vec<Arc<FileIndex>>>(share).map(Vec::into_iter));
        let mut shares = shares.collect::<Result<Vec<_>, _>>()?;
        let Listing { files, warnings } = decode(listing)?;
        let files = files.into_iter().zip((0..shares.len()).cycle());
        let indexed = files.map(|(file, rank)| Some((file, shares[rank].next()?)));
        let indexed = indexed.collect::<Option<_>>().ok_or_else(garbled)?;
        Ok(Plan::of_files(indexed, self.task_size(), seed)?.with_warnings(warnings))
    }

    fn task_size(&self) -> TaskSize {
        self.request.task_size.into()
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("numbers and text always encode")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    postcard::from_bytes(bytes).map_err(|_| garbled())
}

fn garbled() -> Error {
    Error::Internal("a rank's index makes no sense; run one version on all ranks".to_owned())
}
