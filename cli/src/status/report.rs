//! Lays a master's status out as text.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use croupier_client::{GetStatusResponse, IndexingStatus, JobStatus, TrainerStatus};
use croupier_master::{by_mix, last_pass, mix_of, wait_summary, waiting_for};
use croupier_proto::text::printable;
use indicatif::HumanBytes;

use super::mix;
use super::words::{self, duration, failure};
use crate::terminal::counted;

const LEDGERS_SHOWN: usize = 5;
/// Progress arrives in steps, so a rate is taken over several observations.
const RATE_WINDOW: usize = 6;

/// How much each trainer had consumed at the last few observations.
#[derive(Default)]
pub struct Rates(VecDeque<(Instant, HashMap<String, u64>)>);

impl Rates {
    pub fn observe(&mut self, status: &GetStatusResponse, now: Instant) {
        let trainers = status.jobs.iter().flat_map(|job| &job.trainers);
        let consumed = trainers.map(|trainer| (trainer.id.clone(), trainer.consumed));
        self.0.push_back((now, consumed.collect()));
        if self.0.len() > RATE_WINDOW {
            self.0.pop_front();
        }
    }

    /// Records a second.
    fn of(&self, trainer: &TrainerStatus) -> Option<f64> {
        let mut seen = self
            .0
            .iter()
            .filter_map(|(at, consumed)| Some((*at, *consumed.get(&trainer.id)?)));
        let ((began, first), (ended, last)) = (seen.next()?, seen.next_back()?);
        Some(last.checked_sub(first)? as f64 / (ended - began).as_secs_f64())
    }
}

pub fn render(status: &GetStatusResponse, rates: &Rates) -> String {
    let lists = by_mix(&status.jobs, |job| job);
    let jobs = lists.iter().map(|jobs| match mix_of(jobs[0]) {
        Some(name) if jobs.len() > 1 => mix::render(name, jobs),
        _ => job(jobs[0], rates),
    });
    let parts: Vec<_> = status.indexing.iter().map(indexing).chain(jobs).collect();
    if parts.is_empty() {
        return "The master has no jobs.\n".to_owned();
    }
    parts.join("\n\n") + "\n"
}

fn indexing(status: &IndexingStatus) -> String {
    format!(
        "Job {}: indexing, {} of {} and {} of {}",
        printable(&status.job),
        status.files_done,
        counted(status.files, "file"),
        HumanBytes(status.bytes_done),
        HumanBytes(status.bytes),
    )
}

fn job(job: &JobStatus, rates: &Rates) -> String {
    let JobStatus {
        todo,
        pending,
        done,
        failed,
        redealt,
        ..
    } = job;
    let dataset = job.dataset.as_ref().map(words::dataset).unwrap_or_default();
    let planned = job
        .passes
        .map(|count| format!(", {}", words::passes(count)));
    let mut lines = vec![format!(
        "Job {}: {dataset}{}",
        printable(&job.name),
        planned.unwrap_or_default()
    )];
    if job.finished || last_pass(job).is_some() {
        lines.push(waiting_for(job).0);
    } else {
        lines.extend([
            progress(job),
            format!(
                "  todo {todo}, pending {pending}, done {done}, failed {failed}; {redealt} dealt again"
            ),
            format!("  {}", waiting_for(job).0),
        ]);
    }
    lines.extend(mix::table(&[job]));
    if !job.failures.is_empty() {
        lines.push("Failures:".to_owned());
        lines.extend(
            job.failures
                .iter()
                .map(|cause| format!("  {}", failure(cause))),
        );
    }
    if !job.ledgers.is_empty() {
        lines.push("Recent passes:".to_owned());
    }
    for ledger in &job.ledgers[job.ledgers.len().saturating_sub(LEDGERS_SHOWN)..] {
        lines.push(format!("  {}", words::ledger(ledger)));
        lines.extend(
            ledger
                .failures
                .iter()
                .map(|cause| format!("    {}", failure(cause))),
        );
    }
    lines.extend(trainers(&job.trainers, rates));
    lines.join("\n")
}

fn progress(job: &JobStatus) -> String {
    let (left, percent) = (job.todo + job.pending, words::percent(job));
    let mut line = format!(
        "Pass {}: {percent}% after {}",
        job.pass,
        duration(job.elapsed_ms)
    );
    if job.done > 0 && job.pending > 0 {
        let per_ms = job.done as f64 / job.elapsed_ms.max(1) as f64;
        let left = duration((left as f64 / per_ms) as u64);
        line += &format!(", {:.0} records/s, about {left} left", per_ms * 1000.0);
    }
    line
}

/// A straggler holds records, and reads at under half the median rate of those that read any.
fn trainers(trainers: &[TrainerStatus], rates: &Rates) -> Vec<String> {
    if trainers.is_empty() {
        return Vec::new();
    }
    let mut known: Vec<_> = trainers
        .iter()
        .filter_map(|trainer| rates.of(trainer))
        .collect();
    known.sort_by(f64::total_cmp);
    let has_rates = !known.is_empty();
    known.retain(|rate| *rate > 0.0);
    let median = known.get(known.len() / 2).copied();
    let waits: Vec<_> = trainers.iter().map(wait_summary).collect();
    let width = waits.iter().map(String::len).fold(6, usize::max);
    let row = |[pending, consumed, rate, waits, heard, name]: [&str; 6]| {
        let rate = if has_rates {
            format!(" {rate:>10}")
        } else {
            String::new()
        };
        format!("  {pending:>10} {consumed:>12}{rate}  {waits:>width$} {heard:>10}  {name}")
    };
    let mut lines = vec![
        format!("{}:", counted(trainers.len() as u64, "trainer")),
        row(["PENDING", "CONSUMED", "RECORDS/S", "WAITS", "HEARD", "NAME"]),
    ];
    for (trainer, waits) in trainers.iter().zip(&waits) {
        let rate = rates.of(trainer);
        let lags = rate
            .zip(median)
            .is_some_and(|(rate, median)| rate < median / 2.0);
        let note = match trainer.waiting_for_pass {
            Some(pass) => format!(" (waits for records of pass {pass})"),
            None if lags && trainer.pending > 0 => " (straggler)".to_owned(),
            None => String::new(),
        };
        lines.push(row([
            &trainer.pending.to_string(),
            &trainer.consumed.to_string(),
            &rate.map_or("-".to_owned(), |rate| format!("{rate:.0}")),
            waits,
            &format!("{:.1}s ago", trainer.silent_ms as f64 / 1000.0),
            &(printable(&trainer.name) + &note),
        ]));
    }
    lines
}

#[test]
fn rates_come_from_observations_and_mark_the_straggler() {
    use croupier_proto::message;

    let status = |consumed: [u64; 3]| {
        let trainer = |(name, consumed): (&str, u64)| {
            message!(TrainerStatus {
                id: name.to_owned(),
                name: name.to_owned(),
                pending: 1,
                consumed,
            })
        };
        let trainers = ["a", "b", "c"]
            .into_iter()
            .zip(consumed)
            .map(trainer)
            .collect();
        message!(GetStatusResponse {
            jobs: vec![message!(JobStatus { trainers })],
        })
    };
    let (mut rates, start) = (Rates::default(), Instant::now());
    let later = status([300, 120, 280]);
    rates.observe(&status([100; 3]), start);
    rates.observe(&later, start + std::time::Duration::from_secs(2));
    let text = render(&later, &rates);
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        words.ends_with(
            "300 100 - 0.0s ago a 1 120 10 - 0.0s ago b (straggler) 1 280 90 - 0.0s ago c"
        ),
        "{text}"
    );
}
