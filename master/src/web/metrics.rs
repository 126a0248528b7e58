//! Metrics for Prometheus. No client can make the number of series grow without bound.

use std::collections::HashSet;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use axum::http::HeaderMap;
use croupier_proto::text::printable;
use croupier_proto::v1::SourceStatus;
use prometheus_client::encoding::EncodeMetric;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use tonic::Code;

use super::diagnosis::{Condition, SILENT_MS};
use super::mixes::mix_of;
use super::observer::{Job, Sample};

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// Jobs that get series of their own. Those with trainers come first.
const JOBS: usize = 100;
/// Sources of mixes that get series of their own.
const SOURCES: usize = 500;
/// Trainers that get series of their own. Those that wait most come first.
const TRAINERS: usize = 200;

type Labels = Vec<(&'static str, String)>;

/// Counts what comes to the port.
#[derive(Clone, Default)]
pub(crate) struct Traffic {
    calls: Family<Labels, Counter>,
    refusals: Family<Labels, Counter>,
    connections: Gauge,
}

impl Traffic {
    /// Counts a gRPC call by method and code. Only a failed call has a status in its `headers`.
    pub fn count_call(&self, path: &str, headers: &HeaderMap) {
        let code = headers
            .get("grpc-status")
            .map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()));
        if let Some(method) = path.strip_prefix("/croupier.v1.Master/") {
            let method = if code == Code::Unimplemented {
                "unknown"
            } else {
                method
            };
            self.calls
                .get_or_create(&vec![
                    ("method", method.to_owned()),
                    ("code", format!("{code:?}")),
                ])
                .inc();
        }
    }

    pub fn count_refusal(&self, reason: &'static str) {
        self.refusals
            .get_or_create(&vec![("reason", reason.to_owned())])
            .inc();
    }

    pub fn set_connections(&self, open: usize) {
        self.connections.set(open as i64);
    }
}

pub(super) fn render(
    traffic: &Traffic,
    leading: bool,
    stalled: Duration,
    sample: &Sample,
) -> String {
    let mut registry = Registry::with_prefix("croupier");
    let jobs = if leading { &sample.jobs[..] } else { &[] };
    let trainers: usize = jobs.iter().map(|job| job.trainers.len()).sum();
    for (name, help, count) in [
        ("leader", "1 on the leader, 0 on a standby", leading.into()),
        (
            "jobs",
            "Jobs, with or without series of their own",
            jobs.len(),
        ),
        ("trainers", "Trainers in all jobs", trainers),
        (
            "indexing_jobs",
            "Jobs whose files are being indexed",
            sample.indexing.len(),
        ),
    ] {
        registry.register(name, help, ConstGauge::new(count as i64));
    }
    let age = ConstGauge::new(sample.taken.elapsed().as_secs_f64());
    registry.register(
        "sample_age_seconds",
        "Time since the queue gave these figures",
        age,
    );
    registry.register(
        "store_stalled_seconds",
        "How long the store has held this master up, or 0",
        ConstGauge::new(stalled.as_secs_f64()),
    );
    registry.register(
        "connections",
        "Open connections",
        traffic.connections.clone(),
    );
    registry.register("calls", "Answered gRPC calls", traffic.calls.clone());
    registry.register(
        "refusals",
        "Requests and connections that were not let in",
        traffic.refusals.clone(),
    );
    // A large mix must not crowd out the other jobs that are being read.
    let mut shown: Vec<_> = jobs.iter().collect();
    shown.sort_by_key(|job| (job.trainers.is_empty(), job.status.source.is_some()));
    shown.truncate(JOBS);
    register_jobs(registry.sub_registry_with_prefix("job"), &shown);
    let sources = jobs.iter().filter_map(|job| job.status.source.as_ref());
    let sources: Vec<_> = sources.take(SOURCES).collect();
    register_sources(registry.sub_registry_with_prefix("source"), &sources);
    register_waits(registry.sub_registry_with_prefix("trainer"), jobs);

    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .expect("a string takes any text");
    text
}

fn register_jobs(registry: &mut Registry, jobs: &[&Job]) {
    let consumed: Family<Labels, Counter> = family(
        registry,
        "consumed_records",
        "Records that trainers have reported",
    );
    let mut gauge = |name, help| family::<Gauge>(registry, name, help);
    let pass = gauge("pass", "The current pass");
    let passes = gauge("passes", "How many passes the job is to have, if stated");
    let finished = gauge("finished", "1 once the job has had all its passes");
    let records = gauge("records", "Records of the current pass in each queue");
    let redealt = gauge(
        "redealt_records",
        "About how many records of the current pass came twice",
    );
    let last_failed = gauge(
        "last_pass_failed_records",
        "Records that the last finished pass went without",
    );
    let idle = gauge("idle_seconds", "Time since a record was consumed");
    let trainers = gauge("trainers", "Trainers in each state");
    for job in jobs {
        let status = &job.status;
        // Prometheus keeps the label `job` for the scraped service.
        let own = vec![("job_name", printable(&status.name))];
        let with = |label, value: &str| [&own[..], &[(label, value.to_owned())]].concat();
        consumed.get_or_create(&own).inc_by(status.consumed);
        pass.get_or_create(&own).set(status.pass as i64);
        if let Some(count) = status.passes {
            passes.get_or_create(&own).set(count as i64);
        }
        finished.get_or_create(&own).set(status.finished.into());
        redealt.get_or_create(&own).set(status.redealt as i64);
        last_failed.get_or_create(&own).set(
            status
                .ledgers
                .last()
                .map_or(0, |ledger| ledger.failed as i64),
        );
        idle.get_or_create(&own)
            .set(job.progress_at.elapsed().as_secs() as i64);
        for (queue, count) in [
            ("todo", status.todo),
            ("pending", status.pending),
            ("done", status.done),
            ("failed", status.failed),
        ] {
            records
                .get_or_create(&with("queue", queue))
                .set(count as i64);
        }
        for condition in Condition::ALL {
            trainers
                .get_or_create(&with("state", condition.name()))
                .set(job.trainers_in(condition) as i64);
        }
    }
}

/// The counts are gauges, because they go back when a Loader loads an earlier state.
fn register_sources(registry: &mut Registry, sources: &[&SourceStatus]) {
    let weight = family::<Gauge<f64, AtomicU64>>(registry, "weight", "Its share of the mix");
    let counts = [
        ("passes", "Passes over the source"),
        ("records", "Records read from the source"),
        ("tokens", "Tokens taken from the source"),
        ("dropped_records", "Records that the transform dropped"),
        ("failed_records", "Records that could not be read"),
        (
            "cut_documents",
            "Documents that were cut to the row's length",
        ),
        ("cut_tokens", "Tokens that cut documents lost"),
    ]
    .map(|(name, help)| family::<Gauge>(registry, name, help));
    for source in sources {
        let labels = vec![
            ("mix", printable(&source.mix)),
            ("source", printable(&source.name)),
        ];
        weight.get_or_create(&labels).set(source.weight);
        let values = [
            source.passes,
            source.records,
            source.tokens,
            source.dropped,
            source.failed,
            source.cut,
            source.cut_tokens,
        ];
        for (count, value) in counts.iter().zip(values) {
            count.get_or_create(&labels).set(value as i64);
        }
    }
}

fn register_waits(registry: &mut Registry, jobs: &[Job]) {
    let mut ratio = |name, help| family::<Gauge<f64, AtomicU64>>(registry, name, help);
    let share = ratio(
        "wait_ratio",
        "Its share of recent time spent waiting for data",
    );
    let causes = ratio("wait_cause_ratio", "The same for each cause");
    let slowest = family::<Gauge>(registry, "slowest_rank", "A Loader's rank that waits most");
    let mut known = Vec::new();
    for Job { status, .. } in jobs {
        let job = mix_of(status).unwrap_or(&status.name);
        let heard = (status.trainers.iter()).filter(|trainer| trainer.silent_ms < SILENT_MS);
        known.extend(heard.filter_map(|trainer| Some((job, &trainer.name, trainer.waits?))));
    }
    known.sort_by(|a, b| b.2.share.total_cmp(&a.2.share));
    // A mix's Loader reports to each of its jobs, and two trainers may have one name.
    let mut seen = HashSet::new();
    let distinct = (known.into_iter()).filter(|(job, name, _)| seen.insert((*job, *name)));
    for (job, name, waits) in distinct.take(TRAINERS) {
        let own = vec![("job_name", printable(job)), ("trainer", printable(name))];
        share.get_or_create(&own).set(waits.share);
        let other_ranks = (waits.slowest_rank).and(Some(("other_ranks", waits.other_ranks)));
        for (cause, part) in waits.causes().into_iter().chain(other_ranks) {
            let labels = [&own[..], &[("cause", cause.to_owned())]].concat();
            causes.get_or_create(&labels).set(part);
        }
        if let Some(rank) = waits.slowest_rank {
            slowest.get_or_create(&own).set(rank.into());
        }
    }
}

fn family<M>(registry: &mut Registry, name: &str, help: &str) -> Family<Labels, M>
where
    M: Default
        + EncodeMetric
        + prometheus_client::metrics::TypedMetric
        + std::fmt::Debug
        + Send
        + Sync
        + 'static,
{
    let family = Family::<Labels, M>::default();
    registry.register(name, help, family.clone());
    family
}
