//! `croupier job list`: one line for each job.

use croupier_client::{Client, JobStatus};
use croupier_proto::text::printable;

use crate::exit::Exit;
use crate::status::words;
use crate::terminal;

pub fn run(client: &Client) -> anyhow::Result<Exit> {
    let status = client.master_status(None)?;
    let mut text = row(["STATE", "PASSES", "DONE", "FAILED", "TRAINERS", "NAME"]);
    for job in &status.jobs {
        let planned = job.passes.map(|passes| format!("/{passes}"));
        text += &row([
            state(job),
            &format!("{}{}", job.pass, planned.unwrap_or_default()),
            &format!("{}%", words::percent(job)),
            &failed_records(job).to_string(),
            &job.trainers.len().to_string(),
            &printable(&job.name),
        ]);
    }
    for indexing in &status.indexing {
        text += &row(["indexing", "-", "-", "-", "-", &printable(&indexing.job)]);
    }
    terminal::print(text)?;
    Ok(Exit::Done)
}

fn row([state, passes, done, failed, trainers, name]: [&str; 6]) -> String {
    format!("{state:<8} {passes:>9} {done:>5} {failed:>8} {trainers:>8}  {name}\n")
}

fn state(job: &JobStatus) -> &'static str {
    match job {
        _ if job.finished => "finished",
        _ if job.todo + job.pending + job.done == 0 => "failed",
        _ if job.trainers.is_empty() => "waiting",
        _ => "running",
    }
}

/// The failed records of the current pass, and of the passes whose ledgers the master still has.
fn failed_records(job: &JobStatus) -> u64 {
    let ended = job.ledgers.iter().map(|ledger| ledger.failed);
    ended.fold(job.failed, u64::saturating_add)
}
