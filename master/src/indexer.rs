//! Makes plans from patterns, on threads of its own, so that dispatch never waits for a file.

use std::collections::{HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use croupier_proto::v1::{IndexingStatus, LeaseReport};
use croupier_proto::{Error, limits, message};
use croupier_records::{Catalog, Chunk, FileIndex, FileOrder, Listed, Scan, Storage, in_parallel};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use croupier_plan::{ChunkCount, Plan, TaskSize, storage_error};

/// The memory for cached file indexes, which spare later requests a scan of unchanged files.
const CACHE_BYTES: u64 = 512 << 20;
/// What a cached file costs beyond its name and its chunks.
const CACHE_ENTRY_BYTES: usize = 512;
/// The most different requests that are indexed at once, since each takes a thread. Further
/// callers are told to try again.
const RUNS: usize = 32;

/// All that decides a plan over files, and the job that it is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PlanRequest {
    pub job: String,
    pub patterns: Vec<String>,
    pub format: Option<String>,
    pub file_order: Option<FileOrder>,
    pub task_size: TaskSize,
    pub seed: Option<u64>,
}

type Outcome = Result<Arc<Plan>, Error>;

type Answer = watch::Sender<Option<Outcome>>;

#[derive(Default)]
struct Progress {
    files: AtomicU64,
    files_done: AtomicU64,
    bytes: AtomicU64,
    bytes_done: AtomicU64,
}

/// The work on one request, in rounds that each list the files once.
///
/// A listing that began before a caller arrived could miss the caller's newest files. So callers
/// that arrive during a round share the next round, which indexes only if its listing differs.
///
/// ```text
/// A asks            round 1 lists and indexes the files
/// B and C ask       both wait for round 2
/// round 1 ends      A gets its plan, and round 2 lists the files again
/// nothing changed   B and C get the same plan, without indexing
/// ```
#[derive(Default)]
struct Run {
    progress: Arc<Progress>,
    this_round: Answer,
    /// How many callers this round began with, or zero once its listing is done. If a caller has
    /// timed out, its retry may take its place in this round. Otherwise a caller whose deadline is
    /// shorter than a listing would never get an answer.
    callers_at_start: usize,
    next_round: Answer,
}

pub(crate) struct Indexer {
    storage: Arc<Storage>,
    /// By file, and by the format that was asked for.
    cache: Cache<(Listed, Option<String>), Arc<Scan>>,
    /// Loaded plans whose files are not in the cache yet.
    uncached_plans: Mutex<Vec<Weak<Plan>>>,
    runs: Mutex<HashMap<PlanRequest, Run>>,
    shutdown: CancellationToken,
}

impl Indexer {
    pub fn new(storage: Arc<Storage>, shutdown: CancellationToken) -> Arc<Self> {
        let weigh = |(file, _): &(Listed, _), scan: &Arc<Scan>| {
            let bytes = CACHE_ENTRY_BYTES
                + 2 * file.location.len()
                + scan.index.chunks.len() * size_of::<Chunk>();
            u32::try_from(bytes).unwrap_or(u32::MAX)
        };
        let cache = Cache::builder()
            .eviction_policy(EvictionPolicy::lru())
            .max_capacity(CACHE_BYTES)
            .weigher(weigh);
        Arc::new(Self {
            storage,
            cache: cache.build(),
            uncached_plans: Mutex::default(),
            runs: Mutex::default(),
            shutdown,
        })
    }

    /// Remembers loaded plans, so that their files need not be scanned again. The next run copies
    /// their indexes into the cache, since doing it now would hold up a new leader.
    pub fn cache_later<'a>(&self, plans: impl Iterator<Item = &'a Arc<Plan>>) {
        *self.uncached_plans.lock() = plans.map(Arc::downgrade).collect();
    }

    /// Makes a plan. Callers with equal requests share one run, which outlives them so that a retry
    /// can rejoin it.
    pub async fn plan(self: &Arc<Self>, request: PlanRequest) -> Result<Arc<Plan>, Error> {
        let mut outcome = self.join_or_start(request)?;
        let outcome = outcome
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err(broke_off()))
    }

    /// The runs for `job`, or for all jobs if that is empty.
    pub fn progress(&self, job: &str) -> Vec<IndexingStatus> {
        let describe = |(request, run): (&PlanRequest, &Run)| {
            let run = &run.progress;
            message!(IndexingStatus {
                job: request.job.clone(),
                files: run.files.load(Relaxed),
                files_done: run.files_done.load(Relaxed),
                bytes: run.bytes.load(Relaxed),
                bytes_done: run.bytes_done.load(Relaxed),
            })
        };
        let runs = self.runs.lock();
        let mut all: Vec<_> = runs
            .iter()
            .filter(|(request, _)| job.is_empty() || request.job == job)
            .map(describe)
            .collect();
        all.sort_by(|a, b| a.job.cmp(&b.job));
        all
    }

    /// Marks files with reported damage to be scanned again, since the fault may be a stale index.
    pub fn note_damage(&self, reports: &[LeaseReport]) {
        let damage = reports.iter().flat_map(|report| &report.damaged);
        let causes: HashSet<_> = damage.map(|damage| &damage.cause).collect();
        if causes.is_empty() {
            return;
        }
        let causes = causes.into_iter().take(limits::LISTED_CAUSES);
        let (causes, storage): (Vec<_>, _) = (causes.cloned().collect(), self.storage.clone());
        tokio::task::spawn_blocking(move || causes.iter().for_each(|cause| storage.doubt(cause)));
    }

    fn join_or_start(
        self: &Arc<Self>,
        request: PlanRequest,
    ) -> Result<watch::Receiver<Option<Outcome>>, Error> {
        let mut runs = self.runs.lock();
        if let Some(run) = runs.get(&request) {
            return Ok(
                match run.this_round.receiver_count() < run.callers_at_start {
                    true => run.this_round.subscribe(),
                    false => run.next_round.subscribe(),
                },
            );
        }
        if runs.len() >= RUNS {
            return Err(Error::Unavailable(format!(
                "the master is indexing {RUNS} data sets already"
            )));
        }
        let run = Run {
            callers_at_start: 1,
            ..Run::default()
        };
        let work = {
            let (indexer, request, progress) =
                (self.clone(), request.clone(), run.progress.clone());
            move || {
                let rounds = AssertUnwindSafe(|| indexer.run_rounds(&request, &progress));
                if catch_unwind(rounds).is_err() {
                    indexer.runs.lock().remove(&request);
                }
            }
        };
        let started = std::thread::Builder::new()
            .name("indexer".to_owned())
            .spawn(work);
        started.map_err(|error| {
            Error::Unavailable(format!("the master cannot start a thread: {error}"))
        })?;
        let outcome = run.this_round.subscribe();
        runs.insert(request, run);
        Ok(outcome)
    }

    fn run_rounds(&self, request: &PlanRequest, progress: &Progress) {
        let mut last: Option<(Catalog, Outcome)> = None;
        loop {
            let format = request.format.as_deref();
            let catalog = (self.storage).catalog(&request.patterns, request.file_order, format);
            if let Some(run) = self.runs.lock().get_mut(request) {
                run.callers_at_start = 0;
            }
            let outcome = catalog.map_err(storage_error).and_then(|catalog| {
                let outcome = match last.take().filter(|(listed, _)| *listed == catalog) {
                    Some((_, outcome)) => outcome,
                    None => self.make_plan(request, &catalog, progress),
                };
                last = Some((catalog, outcome.clone()));
                outcome
            });
            if !self.end_round(request, outcome) {
                return;
            }
        }
    }

    /// Answers the round's callers, and returns whether other callers wait for the next round.
    fn end_round(&self, request: &PlanRequest, outcome: Outcome) -> bool {
        let mut runs = self.runs.lock();
        let Some(run) = runs.get_mut(request) else {
            return false;
        };
        run.this_round.send_replace(Some(outcome));
        run.this_round = std::mem::take(&mut run.next_round);
        run.callers_at_start = run.this_round.receiver_count();
        let goes_on = run.callers_at_start > 0;
        if !goes_on {
            runs.remove(request);
        }
        goes_on
    }

    fn make_plan(&self, request: &PlanRequest, catalog: &Catalog, progress: &Progress) -> Outcome {
        let indexes = match &catalog.saved {
            Some(indexes) => indexes.clone(),
            None => self.index_all(request, &catalog.files, progress)?,
        };
        let indexed = catalog.files.iter().cloned().zip(indexes).collect();
        Ok(Arc::new(
            Plan::of_files_as(
                indexed,
                request.format.clone(),
                request.task_size,
                request.seed,
            )?
            .with_warnings(catalog.warnings.clone()),
        ))
    }

    fn index_all(
        &self,
        request: &PlanRequest,
        files: &[Listed],
        progress: &Progress,
    ) -> Result<Vec<Arc<FileIndex>>, Error> {
        let count = ChunkCount::new(files, request.format.as_deref())?;
        if let Some(warning) = count.warning() {
            tracing::warn!(job = ?request.job, "{warning}");
        }
        let sizes = files.iter().map(|file| file.size);
        progress.files_done.store(0, Relaxed);
        progress.bytes_done.store(0, Relaxed);
        progress.files.store(files.len() as u64, Relaxed);
        (progress.bytes).store(sizes.fold(0, u64::saturating_add), Relaxed);
        self.learn();
        self.forget_doubted(files);
        // Chunks count as they are found, since one small gzip file can hold millions.
        let goes_on = |found| count.add(found) && !self.shutdown.is_cancelled();
        let indexes = in_parallel(files, |file| {
            count.begin(file);
            self.index(file, &request.format, progress, &goes_on)
        });
        let indexes: Option<_> = indexes.map_err(storage_error)?.into_iter().collect();
        indexes.ok_or_else(|| match ChunkCount::check(count.least()) {
            Err(too_many) => too_many,
            Ok(()) => Error::Unavailable("the master is shutting down".to_owned()),
        })
    }

    /// Indexes one file. `count` adds chunks to the run's total, and returns false to stop the
    /// scan. The result is then `None`.
    fn index(
        &self,
        file: &Listed,
        format: &Option<String>,
        progress: &Progress,
        count: &dyn Fn(u64) -> bool,
    ) -> Result<Option<Arc<FileIndex>>, croupier_records::Error> {
        let advance = |bytes| {
            progress.bytes_done.fetch_add(bytes, Relaxed);
        };
        let scan = || {
            let scan = (self.storage).scan(file, format.as_deref(), &advance, &|| count(1));
            scan.map_err(Some)?.map(Arc::new).ok_or(None)
        };
        let key = (file.clone(), format.clone());
        // Runs share the scan of a file. If another run gives it up, this one starts it again.
        while count(0) {
            let entry = self.cache.entry_by_ref(&key).or_try_insert_with(scan);
            let entry = match entry.map_err(Arc::unwrap_or_clone) {
                Ok(entry) => entry,
                Err(Some(error)) => return Err(error),
                Err(None) => continue,
            };
            let index = &entry.value().index;
            if !entry.is_fresh() {
                if !self.storage.still_holds(entry.value(), file) {
                    self.cache.invalidate(&key);
                    continue;
                }
                advance(file.size);
                count(index.chunks.len() as u64);
            }
            progress.files_done.fetch_add(1, Relaxed);
            return Ok(Some(index.clone()));
        }
        Ok(None)
    }

    fn learn(&self) {
        let plans = std::mem::take(&mut *self.uncached_plans.lock());
        let plans = plans.iter().filter_map(Weak::upgrade);
        for plan in plans.filter(|plan| plan.has_current_indexes()) {
            for (file, index) in plan.files() {
                if let Some(scan) = Scan::behind(&file, index) {
                    let key = (file, plan.asked_format().cloned());
                    self.cache.insert(key, Arc::new(scan));
                }
            }
        }
    }

    fn forget_doubted(&self, files: &[Listed]) {
        let numbers = self.storage.forget_doubted(files).into_iter();
        let doubted: HashSet<_> = numbers.map(|number| &files[number].location).collect();
        if doubted.is_empty() {
            return;
        }
        for (key, _) in &self.cache {
            if doubted.contains(&key.0.location) {
                self.cache.invalidate(&*key);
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

    type Waiting = watch::Receiver<Option<Outcome>>;

    /// Starts a run whose caller leaves, and lets three others come once it has listed its files.
    fn late_callers(meanwhile: impl FnOnce(&std::path::Path)) -> Arc<Plan> {
        let data = tempfile::tempdir().unwrap();
        std::fs::write(data.path().join("a.txt"), "1\n2\n").unwrap();
        let indexer = Indexer::new(Arc::default(), CancellationToken::new());
        let request = request(data.path().display().to_string());

        // A run needs this lock once it has listed its files.
        let gate = indexer.uncached_plans.lock();
        drop(indexer.join_or_start(request.clone()).unwrap());
        while indexer.progress("train")[0].bytes == 0 {
            std::thread::sleep(Duration::from_millis(1));
        }
        meanwhile(data.path());
        let callers = [(); 3].map(|()| indexer.join_or_start(request.clone()).unwrap());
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

        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        let plan = |mut caller: Waiting| {
            let outcome = runtime.block_on(caller.wait_for(Option::is_some));
            outcome.unwrap().clone().unwrap().unwrap()
        };
        let plans = callers.map(plan);
        assert_eq!(indexer.progress(""), []);
        assert!(plans.iter().all(|plan| Arc::ptr_eq(plan, &plans[0])));
        plans[0].clone()
    }

    fn request(pattern: String) -> PlanRequest {
        PlanRequest {
            job: "train".into(),
            patterns: vec![pattern],
            format: None,
            file_order: None,
            task_size: TaskSize::Default,
            seed: None,
        }
    }

    #[test]
    fn callers_share_a_run_that_outlives_them_and_shows_its_progress() {
        assert_eq!(late_callers(|_| {}).info().records, 2);
    }

    #[test]
    fn callers_that_come_after_a_change_see_it_in_one_listing() {
        let plan = late_callers(|data| std::fs::write(data.join("b.txt"), "3\n").unwrap());
        assert_eq!(plan.info().records, 3);
    }

    #[test]
    fn only_a_retry_joins_a_listing_that_has_begun() {
        let indexer = Indexer::new(Arc::default(), CancellationToken::new());
        let request = request("data".to_owned());
        let listing = Run {
            callers_at_start: 1,
            ..Run::default()
        };
        let (first, round) = (listing.this_round.subscribe(), listing.this_round.clone());
        indexer.runs.lock().insert(request.clone(), listing);
        let _later = indexer.join_or_start(request.clone()).unwrap();
        assert_eq!(round.receiver_count(), 1);
        drop(first);
        let _retry = indexer.join_or_start(request).unwrap();
        assert_eq!(round.receiver_count(), 1);
    }
}
