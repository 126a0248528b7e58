//! The data behind the status page. Only the page reads it, so its form can change.

use croupier_proto::message;
use croupier_proto::text::printable;
use croupier_proto::v1::{Failure, IndexingStatus, JobStatus, Ledger, SourceStatus};
use serde_json::{Value, json};

use super::diagnosis::{
    Condition, last_pass, latest_failures, mix_activity, mix_trainer, waiting_for,
};
use super::mixes::{by_mix, mix_of};
use super::observer::{Job, Sample};
use super::waits::wait_summary;
use crate::driver::Role;

const JOBS: usize = 20;
const TRAINERS: usize = 10;
/// For the one job that the viewer has expanded.
const TRAINERS_EXPANDED: usize = 2000;
const LEDGERS: usize = 10;
/// For each mix.
const SOURCES: usize = 500;
const MIX_FAILURES: usize = 10;

/// What the viewer has asked to see.
#[derive(Default)]
pub(super) struct Wanted {
    /// Part of a job's or a trainer's name, in lower case.
    search: String,
    expanded: Option<String>,
}

impl Wanted {
    pub fn parse(query: &str) -> Self {
        let mut wanted = Self::default();
        for (key, value) in form_urlencoded::parse(query.as_bytes()) {
            match &*key {
                "search" => wanted.search = value.trim().to_lowercase(),
                "expanded" => wanted.expanded = Some(value.into_owned()),
                _ => {}
            }
        }
        wanted
    }

    fn matches(&self, name: &str) -> bool {
        self.search.is_empty() || name.to_lowercase().contains(&self.search)
    }

    fn finds(&self, job: &JobStatus) -> bool {
        let trainers = job.trainers.iter().map(|trainer| &trainer.name);
        let source = job
            .source
            .iter()
            .flat_map(|source| [&source.mix, &source.name]);
        self.matches(&job.name) || source.chain(trainers).any(|name| self.matches(name))
    }
}

pub(super) fn report(role: &Role, sample: &Sample, wanted: &Wanted) -> Value {
    let version = env!("CARGO_PKG_VERSION");
    if let Role::Standby { leader } = role {
        return json!({ "version": version, "leading": false, "leader": leader.as_deref().map(printable) });
    }
    let mut cards = by_mix(&sample.jobs, |job| &job.status);
    cards.retain(|jobs| jobs.iter().any(|job| wanted.finds(&job.status)));
    let card = |jobs: &Vec<&Job>| match jobs[..] {
        [job] => describe(job, wanted),
        _ => describe_mix(jobs, wanted),
    };
    let indexing = sample
        .indexing
        .iter()
        .filter(|status| wanted.matches(&status.job))
        .take(JOBS);
    let indexing = indexing.map(|status| {
        message!(IndexingStatus {
            job: printable(&status.job),
            ..status.clone()
        })
    });
    json!({
        "version": version,
        "leading": true,
        "age_seconds": sample.taken.elapsed().as_secs(),
        "indexing": indexing.collect::<Vec<_>>(),
        "jobs_found": cards.len(),
        "jobs": cards.iter().take(JOBS).map(card).collect::<Vec<_>>(),
    })
}

fn describe(job: &Job, wanted: &Wanted) -> Value {
    let status = &job.status;
    let (words, alarming) = waiting_for(status);
    let rate = job.meter.rate();
    let moving = rate.filter(|rate| *rate > 0.0 && !status.trainers.is_empty());
    let (failed_pass, failures) = latest_failures(status);
    let failures = failures.iter().map(|failure| {
        message!(Failure {
            cause: printable(&failure.cause),
            ..failure.clone()
        })
    });
    let ledgers = status.ledgers.iter().rev().take(LEDGERS).map(|ledger| {
        message!(Ledger {
            failures: Vec::new(),
            ..ledger.clone()
        })
    });
    // A job that has ended is shown at its last pass, and not at one that nobody will read.
    let ended = last_pass(status);
    let (pass, elapsed_ms, redealt, queues) = match ended {
        Some(it) => (
            it.pass,
            it.duration_ms,
            it.redealt,
            [it.done, 0, 0, it.failed],
        ),
        None => {
            let queues = [status.done, status.pending, status.todo, status.failed];
            (status.pass, status.elapsed_ms, status.redealt, queues)
        }
    };
    let [done, pending, todo, failed] = queues;
    json!({
        "name": printable(&status.name),
        "dataset": status.dataset.as_ref().map(|data| json!({
            "records": data.records, "files": data.files, "tasks": data.tasks, "shuffle": data.shuffle,
        })),
        "source": status.source.as_ref().map(printable_source),
        "pass": pass,
        "passes": status.passes,
        "finished": status.finished || ended.is_some(),
        "elapsed_ms": elapsed_ms,
        "queues": { "done": done, "pending": pending, "todo": todo, "failed": failed },
        "processed": status.processed,
        "redealt": redealt,
        "waiting_for": words,
        "alarming": alarming,
        "rate": rate,
        "left_ms": moving.map(|rate| (todo + pending - status.processed) as f64 / rate * 1000.0),
        "history": job.history.points(),
        "trainers": trainers(job, wanted),
        "failed_pass": failed_pass,
        "failures": failures.collect::<Vec<_>>(),
        "ledgers": ledgers.collect::<Vec<_>>(),
    })
}

fn describe_mix(jobs: &[&Job], wanted: &Wanted) -> Value {
    let all: Vec<_> = jobs.iter().map(|job| &job.status).collect();
    let (words, alarming) = mix_activity(&all);
    let found = all.iter().filter(|job| wanted.finds(job));
    let found: Vec<_> = found
        .filter_map(|job| Some((job, job.source.as_ref()?)))
        .collect();
    let failures = found.iter().flat_map(|(job, source)| {
        let (pass, failures) = latest_failures(job);
        failures.iter().map(move |failure| {
            json!({
                "source": printable(&source.name),
                "cause": printable(&failure.cause),
                "pass": pass,
                "records": failure.records,
            })
        })
    });
    let sources = found
        .iter()
        .take(SOURCES)
        .map(|(_, source)| printable_source(source));
    json!({
        "mix": all.iter().find_map(|job| mix_of(job)).map(printable),
        "activity": words,
        "waits": mix_trainer(&all).map(wait_summary),
        "alarming": alarming,
        "source_count": all.len(),
        "sources": sources.collect::<Vec<_>>(),
        "failures_found": found.iter().map(|(job, _)| latest_failures(job).1.len()).sum::<usize>(),
        "failures": failures.take(MIX_FAILURES).collect::<Vec<_>>(),
    })
}

fn printable_source(source: &SourceStatus) -> SourceStatus {
    message!(SourceStatus {
        mix: printable(&source.mix),
        name: printable(&source.name),
        ..source.clone()
    })
}

/// A job's trainers. Those in trouble come first, so that they show even if the list is cut.
fn trainers(job: &Job, wanted: &Wanted) -> Value {
    let all_match = wanted.matches(&job.status.name);
    let all = job.status.trainers.iter().zip(&job.trainers);
    let mut found: Vec<_> = all
        .filter(|(trainer, _)| all_match || wanted.matches(&trainer.name))
        .collect();
    found.sort_by_key(|(_, (_, condition))| Condition::Working.min(*condition));
    let expanded = wanted.expanded.as_ref() == Some(&printable(&job.status.name));
    let rows = found
        .iter()
        .take(if expanded {
            TRAINERS_EXPANDED
        } else {
            TRAINERS
        })
        .map(|(trainer, (meter, condition))| {
            json!({
                "name": printable(&trainer.name),
                "condition": condition.name(),
                "rate": meter.rate(),
                "waits": wait_summary(trainer),
                "pending": trainer.pending,
                "consumed": trainer.consumed,
                "silent_ms": trainer.silent_ms,
            })
        });
    json!({
        "counts": Condition::ALL.map(|condition| (condition.name(), job.trainers_in(condition))),
        "found": found.len(),
        "expanded": expanded,
        "rows": rows.collect::<Vec<_>>(),
    })
}
