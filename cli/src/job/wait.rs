//! `croupier job wait`: ends when the job is finished, and says how that went.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use croupier_client::{Client, Error, JobStatus};
use croupier_master::waiting_for;

use crate::client_flags::ClientFlags;
use crate::exit::Exit;
use crate::status::words;
use crate::terminal;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub fn run(flags: &ClientFlags) -> anyhow::Result<Exit> {
    let (began, limit) = (Instant::now(), flags.timeout);
    let is_late = move || limit.is_some_and(|limit| began.elapsed() >= limit);
    let mut options = flags.trainer_options();
    options.interrupted = Some(Arc::new(is_late));
    let name = options.job.clone();
    let client = Client::new(options)?;
    let (mut standing, mut announced) = ("No master has answered.".to_owned(), false);
    while !is_late() {
        let job = match client.master_status(Some(&name)) {
            Err(Error::Interrupted(_)) => break,
            status => status?.jobs.pop(),
        };
        standing = match &job {
            None => "Its files are being indexed.".to_owned(),
            Some(job) if is_over(job) => return Ok(conclude(job)),
            Some(job) => waiting_for(job).0,
        };
        if let Some(job) = job {
            let all_failed = job.todo + job.pending + job.done == 0;
            ensure!(!all_failed, "job {name:?} cannot finish. {standing}");
            if !std::mem::replace(&mut announced, true) {
                announce(&job);
            }
        }
        thread::sleep(POLL_INTERVAL);
    }
    bail!("job {name:?} did not finish within --timeout. {standing}")
}

/// Whether to stop waiting. A job that has gone beyond its stated passes may only be between two
/// passes, so it is over only once its trainers have left.
fn is_over(job: &JobStatus) -> bool {
    job.finished && (job.passes == Some(job.pass) || job.trainers.is_empty())
}

fn announce(job: &JobStatus) {
    let end = match job.passes {
        Some(passes) => format!("It is finished after {}", words::passes(passes)),
        None => "Nobody has said yet how many passes it is to have".to_owned(),
    };
    terminal::say(format_args!(
        "Waiting for job {:?}, which is at pass {}. {end}.",
        job.name, job.pass
    ));
}

fn conclude(job: &JobStatus) -> Exit {
    let mut exit = Exit::Done;
    for ledger in job.ledgers.iter().filter(|ledger| ledger.failed > 0) {
        terminal::warning(ledger.failure_summary());
        exit = Exit::FailedTasks;
    }
    let passes = words::passes(job.pass);
    terminal::say(format_args!(
        "Job {:?} is finished after {passes}.",
        job.name
    ));
    exit
}
