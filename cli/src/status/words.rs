//! A job's state in sentences.

use std::time::Duration;

use croupier_client::{DatasetInfo, Failure, JobStatus, Ledger};
use croupier_master::last_pass;
use croupier_proto::text::printable;

use crate::terminal::counted;

pub fn duration(ms: u64) -> String {
    match ms {
        0..1000 => format!("{ms}ms"),
        1000..60_000 => format!("{:.1}s", ms as f64 / 1000.0),
        _ => humantime::format_duration(Duration::from_secs(ms / 1000)).to_string(),
    }
}

pub fn dataset(info: &DatasetInfo) -> String {
    let mut text = counted(info.records, "record");
    if info.files > 0 {
        text += &format!(" in {}", counted(info.files, "file"));
    }
    text += &format!(", {}", counted(info.tasks, "task"));
    if info.shuffle {
        text += &format!(", shuffled with seed {}", info.seed);
    }
    text
}

pub fn passes(count: u64) -> String {
    format!("{count} pass{}", if count == 1 { "" } else { "es" })
}

/// The percentage of the current pass that is done, failed or processed. 100 if the job has ended.
pub fn percent(job: &JobStatus) -> u64 {
    let (left, over) = (job.todo + job.pending, job.done + job.failed);
    let (left, over) = (left.saturating_sub(job.processed), over + job.processed);
    match job.finished || last_pass(job).is_some() {
        true => 100,
        false => 100 * over / (left + over).max(1),
    }
}

pub fn failure(failure: &Failure) -> String {
    let (records, ranges) = (
        counted(failure.records, "record"),
        counted(failure.ranges, "range"),
    );
    format!("{records} in {ranges}: {}", printable(&failure.cause))
}

pub fn ledger(ledger: &Ledger) -> String {
    let Ledger {
        pass,
        done,
        redealt,
        failed,
        skipped,
        ..
    } = ledger;
    let took = duration(ledger.duration_ms);
    format!(
        "pass {pass}: {done} done, {redealt} dealt again, {failed} failed, {skipped} skipped, in {took}"
    )
}
