//! Makes plans from patterns, on threads of its own, so that dispatch never waits for a file.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use croupier_proto::message;
use croupier_proto::v1::IndexingStatus;
use croupier_proto::{Error, limits};
use croupier_records::{Chunk, FileIndex, FileOrder, Listed, Listing, Storage, in_parallel};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use croupier_plan::{Plan, TaskSize, storage_error};

const CACHE_BYTES: u64 = 512 << 20;
/// What a cached file costs beyond its name and its chunks.
const CACHE_ENTRY_BYTES: usize = 384;
/// Different requests at once. Any more are told to try again.
const RUNS: usize = 32;

/// All that decides a plan over files, and the job that it is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Order {
    pub job: String,
    pub patterns: Vec<String>,
    pub format: Option<String>,
    pub file_order: FileOrder,
    pub task_size: TaskSize,
    pub seed: Option<u64>,
}

type Outcome = Result<Arc<Plan>, Error>;

#[derive(Default)]
struct Run {
    files: AtomicU64,
    files_done: AtomicU64,
    bytes: AtomicU64,
    bytes_done: AtomicU64,
    outcome: watch::Sender<Option<Outcome>>,
}

pub(crate) struct Indexer {
    storage: Arc<Storage>,
    /// By file, and by the format that was asked for.
    cache: Cache<(Listed, Option<String>), Arc<FileIndex>>,
    /// Loaded plans whose files are not in the cache yet.
    unlearned: Mutex<Vec<Weak<Plan>>>,
    runs: Mutex<HashMap<Order, Arc<Run>>>,
    shutdown: CancellationToken,
}

impl Indexer {
    pub fn new(storage: Arc<Storage>, shutdown: CancellationToken) -> Arc<Self> {
        let weigh = |(file, _): &(Listed, _), index: &Arc<FileIndex>| {
            let bytes =
                CACHE_ENTRY_BYTES + file.location.len() + index.chunks.len() * size_of::<Chunk>();
            u32::try_from(bytes).unwrap_or(u32::MAX)
        };
        let cache = Cache::builder()
            .eviction_policy(EvictionPolicy::lru())
            .max_capacity(CACHE_BYTES)
            .weigher(weigh);
        Arc::new(Self {
            storage,
            cache: cache.build(),
            unlearned: Mutex::default(),
            runs: Mutex::default(),
            shutdown,
        })
    }

    /// Spares these plans' files a second scan. The next run does the work, not a new leader.
    pub fn learn_from<'a>(&self, plans: impl Iterator<Item = &'a Arc<Plan>>) {
        *self.unlearned.lock() = plans.map(Arc::downgrade).collect();
    }

    /// Callers with the same order share one run. It outlives them, so a retry joins it again.
    pub async fn plan(self: &Arc<Self>, order: Order) -> Result<Arc<Plan>, Error> {
        let mut outcome = self.join_or_start(order)?;
        let outcome = outcome
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err(broke_off()))
    }

    /// The runs for `job`, or for all jobs if that is empty.
    pub fn progress(&self, job: &str) -> Vec<IndexingStatus> {
        let describe = |(order, run): (&Order, &Arc<Run>)| {
            message!(IndexingStatus {
                job: order.job.clone(),
                files: run.files.load(Relaxed),
                files_done: run.files_done.load(Relaxed),
                bytes: run.bytes.load(Relaxed),
                bytes_done: run.bytes_done.load(Relaxed),
            })
        };
        let runs = self.runs.lock();
        let mut all: Vec<_> = runs
            .iter()
            .filter(|(order, _)| job.is_empty() || order.job == job)
            .map(describe)
            .collect();
        all.sort_by(|a, b| a.job.cmp(&b.job));
        all
    }

    fn join_or_start(
        self: &Arc<Self>,
        order: Order,
    ) -> Result<watch::Receiver<Option<Outcome>>, Error> {
        let mut runs = self.runs.lock();
        if let Some(run) = runs.get(&order) {
            return Ok(run.outcome.subscribe());
        }
        if runs.len() >= RUNS {
            return Err(Error::Unavailable(format!(
                "the master is indexing {RUNS} data sets already"
            )));
        }
        let run = Arc::new(Run::default());
        let work = {
            let (indexer, order, run) = (self.clone(), order.clone(), run.clone());
            move || {
                let outcome = catch_unwind(AssertUnwindSafe(|| indexer.make_plan(&order, &run)));
                indexer.runs.lock().remove(&order);
                run.outcome
                    .send_replace(Some(outcome.unwrap_or_else(|_| Err(broke_off()))));
            }
        };
        let started = std::thread::Builder::new()
            .name("indexer".to_owned())
            .spawn(work);
        started.map_err(|error| {
            Error::Unavailable(format!("the master cannot start a thread: {error}"))
        })?;
        let outcome = run.outcome.subscribe();
        runs.insert(order, run);
        Ok(outcome)
    }

    fn make_plan(&self, order: &Order, run: &Run) -> Result<Arc<Plan>, Error> {
        let Listing { files, warnings } = self
            .storage
            .list_as(&order.patterns, order.file_order, order.format.as_deref())
            .map_err(storage_error)?;
        run.files.store(files.len() as u64, Relaxed);
        run.bytes.store(
            files
                .iter()
                .map(|file| file.size)
                .fold(0, u64::saturating_add),
            Relaxed,
        );
        self.learn();
        let chunks = AtomicUsize::new(0);
        // Chunks count as they are found, since one small gzip file can hold millions.
        let count = |found| {
            chunks.fetch_add(found, Relaxed) + found <= limits::CHUNKS
                && !self.shutdown.is_cancelled()
        };
        let indexes = in_parallel(&files, |file| self.index(file, &order.format, run, &count))
            .map_err(storage_error)?;
        limits::check(
            "chunks in the data set",
            chunks.into_inner(),
            limits::CHUNKS,
        )?;
        let indexed = files
            .into_iter()
            .zip(indexes)
            .map(|(file, index)| Some((file, index?)))
            .collect::<Option<_>>();
        let indexed =
            indexed.ok_or_else(|| Error::Unavailable("the master is shutting down".to_owned()))?;
        Ok(Arc::new(
            Plan::of_files(indexed, order.task_size, order.seed)?
                .indexed_as(order.format.clone())
                .with_warnings(warnings),
        ))
    }

    /// `count` adds chunks to the run's total, and says whether to go on. `None` means it said no.
    fn index(
        &self,
        file: &Listed,
        format: &Option<String>,
        run: &Run,
        count: &dyn Fn(usize) -> bool,
    ) -> Result<Option<Arc<FileIndex>>, croupier_records::Error> {
        let advance = |bytes| {
            run.bytes_done.fetch_add(bytes, Relaxed);
        };
        let scan = || {
            let index = self
                .storage
                .index_while(file, format.as_deref(), &advance, &|| count(1));
            index.map_err(Some)?.map(Arc::new).ok_or(None)
        };
        // Runs share the scan of a file. If another run gives it up, this one starts it again.
        while count(0) {
            let key = (file.clone(), format.clone());
            match self
                .cache
                .entry(key)
                .or_try_insert_with(scan)
                .map_err(Arc::unwrap_or_clone)
            {
                Ok(entry) => {
                    if !entry.is_fresh() {
                        advance(file.size);
                        count(entry.value().chunks.len());
                    }
                    run.files_done.fetch_add(1, Relaxed);
                    return Ok(Some(entry.into_value()));
                }
                Err(Some(error)) => return Err(error),
                Err(None) => {}
            }
        }
        Ok(None)
    }

    fn learn(&self) {
        let plans = std::mem::take(&mut *self.unlearned.lock());
        for plan in plans.iter().filter_map(Weak::upgrade) {
            for (file, index) in plan.files() {
                self.cache
                    .insert((file, plan.asked_format().cloned()), index.clone());
            }
        }
    }
}

fn broke_off() -> Error {
    Error::Internal("indexing broke off; see the master's log".to_owned())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn callers_share_a_run_that_outlives_them_and_shows_its_progress() {
        let data = tempfile::tempdir().unwrap();
        std::fs::write(data.path().join("a.txt"), "1\n2\n").unwrap();
        let indexer = Indexer::new(Arc::default(), CancellationToken::new());
        let patterns = vec![data.path().display().to_string()];
        let order = Order {
            job: "train".into(),
            patterns,
            format: None,
            file_order: FileOrder::Sorted,
            task_size: TaskSize::Default,
            seed: None,
        };

        // A run needs this lock once it has listed its files.
        let gate = indexer.unlearned.lock();
        drop(indexer.join_or_start(order.clone()).unwrap());
        while indexer.progress("train")[0].bytes == 0 {
            std::thread::sleep(Duration::from_millis(1));
        }
        let retries = [(); 2].map(|()| indexer.join_or_start(order.clone()).unwrap());
        let listed = message!(IndexingStatus {
            job: "train".into(),
            files: 1,
            files_done: 0,
            bytes: 4,
            bytes_done: 0,
        });
        assert_eq!(
            (indexer.progress(""), indexer.progress("other")),
            (vec![listed], vec![])
        );
        drop(gate);

        let mut plans = Vec::new();
        for mut outcome in retries {
            plans.push(
                outcome
                    .wait_for(Option::is_some)
                    .await
                    .unwrap()
                    .clone()
                    .unwrap()
                    .unwrap(),
            );
        }
        assert!(Arc::ptr_eq(&plans[0], &plans[1]) && plans[0].info().records == 2);
        assert_eq!(indexer.progress(""), []);
    }
}
