//! The data behind the status page. Only the page reads it, so its form can change.

use croupier_proto::message;
use croupier_proto::text::printable;
use croupier_proto::v1::{Failure, IndexingStatus, Ledger};
use serde_json::{Value, json};

use super::diagnosis::{Condition, waiting_for};
use super::observer::{Job, Sample};
use crate::driver::Role;

const JOBS: usize = 20;
const TRAINERS: usize = 10;
/// For the one job that the viewer has expanded.
const TRAINERS_EXPANDED: usize = 2000;
const LEDGERS: usize = 10;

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
}

pub(super) fn report(role: &Role, sample: &Sample, wanted: &Wanted) -> Value {
    let version = env!("CARGO_PKG_VERSION");
    if let Role::Standby { leader } = role {
        return json!({ "version": version, "leading": false, "leader": leader.as_deref().map(printable) });
    }
    let found = |job: &&Job| {
        wanted.matches(&job.status.name)
            || job
                .status
                .trainers
                .iter()
                .any(|trainer| wanted.matches(&trainer.name))
    };
    let jobs: Vec<_> = sample.jobs.iter().filter(found).collect();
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
        "jobs_found": jobs.len(),
        "jobs": jobs.iter().take(JOBS).map(|job| describe(job, wanted)).collect::<Vec<_>>(),
    })
}

fn describe(job: &Job, wanted: &Wanted) -> Value {
    let status = &job.status;
    let (words, alarming) = waiting_for(status);
    let rate = job.meter.rate();
    let moving = rate.filter(|rate| *rate > 0.0 && !status.trainers.is_empty());
    let failing = status
        .ledgers
        .iter()
        .rfind(|ledger| ledger.failed > 0)
        .filter(|_| status.failures.is_empty());
    let (failed_pass, failures) = failing.map_or((status.pass, &status.failures), |ledger| {
        (ledger.pass, &ledger.failures)
    });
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
    json!({
        "name": printable(&status.name),
        "dataset": status.dataset.as_ref().map(|data| json!({
            "records": data.records, "files": data.files, "tasks": data.tasks, "shuffle": data.shuffle,
        })),
        "pass": status.pass,
        "elapsed_ms": status.elapsed_ms,
        "queues": { "done": status.done, "pending": status.pending, "todo": status.todo, "failed": status.failed },
        "redealt": status.redealt,
        "waiting_for": words,
        "alarming": alarming,
        "rate": rate,
        "left_ms": moving.map(|rate| (status.todo + status.pending) as f64 / rate * 1000.0),
        "history": job.history.points(),
        "trainers": trainers(job, wanted),
        "failed_pass": failed_pass,
        "failures": failures.collect::<Vec<_>>(),
        "ledgers": ledgers.collect::<Vec<_>>(),
    })
}

/// Those in trouble come first, so that they show however many trainers there are.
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
