//! Samples the queue once a second. The page and the metrics read only the latest sample, so no
//! number of viewers can slow dispatch.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use croupier_proto::v1::{GetStatusResponse, IndexingStatus, JobStatus};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::diagnosis::{Condition, conditions};
use super::mixes::mix_of;
use super::rates::{History, Mark, Meter};
use crate::service::Service;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The pause grows by this much for each job, trainer and ledger, as the queue's work does.
const PAUSE_PER_ITEM: Duration = Duration::from_micros(20);

pub(super) struct Sample {
    pub taken: Instant,
    /// Jobs with trainers come first, then by name.
    pub jobs: Vec<Job>,
    pub indexing: Vec<IndexingStatus>,
}

pub(super) struct Job {
    pub status: JobStatus,
    pub meter: Meter,
    pub history: History,
    /// When this master last saw a record consumed. For a source of a mix, in any of the mix's
    /// jobs.
    pub progress_at: Instant,
    /// In the order of the status's trainers.
    pub trainers: Vec<(Meter, Condition)>,
}

impl Sample {
    pub fn empty() -> Self {
        Self {
            taken: Instant::now(),
            jobs: Vec::new(),
            indexing: Vec::new(),
        }
    }

    /// The sample that follows this one, at `at` seconds on the meters' clock.
    fn next(&self, status: GetStatusResponse, at: f64) -> Self {
        let known: HashMap<_, _> = self
            .jobs
            .iter()
            .map(|job| (&job.status.name, job))
            .collect();
        let follow = |status: JobStatus| {
            let before = known.get(&status.name).copied();
            Job::follow(before, status, at)
        };
        let mut jobs: Vec<_> = status.jobs.into_iter().map(follow).collect();
        jobs.sort_by_key(|job| job.trainers.is_empty());
        share_progress(&mut jobs);
        Self {
            taken: Instant::now(),
            jobs,
            indexing: status.indexing,
        }
    }

    fn pause(&self) -> Duration {
        let items: usize = self
            .jobs
            .iter()
            .map(|job| 1 + job.trainers.len() + job.status.ledgers.len())
            .sum();
        SHORTEST_PAUSE.max(PAUSE_PER_ITEM.mul_f64(items as f64))
    }
}

impl Job {
    pub fn trainers_in(&self, condition: Condition) -> usize {
        self.trainers
            .iter()
            .filter(|(_, its)| *its == condition)
            .count()
    }

    fn follow(before: Option<&Job>, status: JobStatus, at: f64) -> Self {
        let known = before
            .iter()
            .flat_map(|job| job.status.trainers.iter().zip(&job.trainers));
        let known: HashMap<_, _> = known
            .map(|(trainer, (meter, _))| (&trainer.id, *meter))
            .collect();
        let advance = |meter: Option<Meter>, count| {
            let mut meter = meter.unwrap_or(Meter::new(Mark { at, count }));
            meter.add(Mark { at, count });
            meter
        };
        let meters = status
            .trainers
            .iter()
            .map(|trainer| advance(known.get(&trainer.id).copied(), trainer.consumed));
        let meters: Vec<_> = meters.collect();
        let mark = Mark {
            at,
            count: status.consumed,
        };
        let mut history = before.map_or_else(|| History::new(mark), |job| job.history.clone());
        history.add(mark);
        let unmoved = before.filter(|job| {
            job.status.consumed == status.consumed && job.status.source == status.source
        });
        Self {
            meter: advance(before.map(|job| job.meter), status.consumed),
            history,
            progress_at: unmoved.map_or_else(Instant::now, |job| job.progress_at),
            trainers: meters
                .iter()
                .copied()
                .zip(conditions(&status.trainers, &meters))
                .collect(),
            status,
        }
    }
}

/// A source with a small share rests for most of the time, so it is only as idle as its mix.
fn share_progress(jobs: &mut [Job]) {
    let mut latest = HashMap::new();
    for job in &*jobs {
        if let Some(mix) = mix_of(&job.status) {
            let at = latest.entry(mix.to_owned()).or_insert(job.progress_at);
            *at = job.progress_at.max(*at);
        }
    }
    for job in jobs {
        if let Some(mix) = mix_of(&job.status) {
            job.progress_at = latest[mix];
        }
    }
}

/// Keeps `latest` fresh, for as long as it is polled.
pub(super) async fn observe(service: Service, latest: watch::Sender<Arc<Sample>>) {
    let began = Instant::now();
    loop {
        // A master that does not lead has no jobs to show.
        let status = service.status("").await.unwrap_or_default();
        let sample = latest.borrow().next(status, began.elapsed().as_secs_f64());
        let pause = sample.pause();
        latest.send_replace(Arc::new(sample));
        sleep(pause).await;
    }
}
