//! Many trainers, each with its own connection, that finish a task a second.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use croupier_client::Dataset;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::light_trainer::LightTrainer;
use crate::{announce_start, join, percentile_ms};

const TASKS: u64 = 1_000_000;
const STEP: Duration = Duration::from_secs(1);
/// Time for all to connect, spread over a step, and to get their first tasks.
const WARM_UP_STEPS: u32 = 5;

#[derive(clap::Args)]
pub struct Args {
    addr: String,
    trainers: u32,
    seconds: u32,
}

struct Task {
    id: u64,
    /// For this task, which read-ahead has usually fetched.
    wait: Duration,
    /// Until the master has stored the end of the task before, and dealt one in its place.
    round_trip: Duration,
}

pub fn run(args: &Args) -> Result<()> {
    let mut dataset = Dataset::length(TASKS);
    dataset.records_per_task = Some(1);
    let observer = join(&args.addr, &dataset, 1)?.remove(0);
    let (tasks, seconds) = train_all(args, observer.status()?.name)?;
    let status = observer.status()?;

    let timed = || {
        tasks
            .iter()
            .flat_map(|each| &each[WARM_UP_STEPS as usize..])
    };
    let mut waits: Vec<_> = timed().map(|task| task.wait).collect();
    let mut round_trips: Vec<_> = timed().map(|task| task.round_trip).collect();
    let figures = json!({
        "count": waits.len(),
        "seconds": seconds,
        "redealt": status.redealt,
        "wait_p50": percentile_ms(&mut waits, 50),
        "wait_p99": percentile_ms(&mut waits, 99),
        "round_trip_p50": percentile_ms(&mut round_trips, 50),
        "round_trip_p99": percentile_ms(&mut round_trips, 99),
    });
    println!("{figures}");
    if status.redealt == 0 {
        let mut ids = HashSet::new();
        let is_new = |task: &Task| ids.insert(task.id);
        ensure!(tasks.iter().flatten().all(is_new), "a repeat");
        ensure!(status.done == ids.len() as u64, "a task is not done");
    }
    Ok(())
}

/// Each trainer's tasks, and the seconds that they took after the warm-up.
#[tokio::main(flavor = "current_thread")]
async fn train_all(args: &Args, job: String) -> Result<(Vec<Vec<Task>>, f64)> {
    let began = Instant::now();
    let trainer = |number| {
        let start = began + STEP * number / args.trainers;
        let steps = WARM_UP_STEPS + args.seconds;
        train(args.addr.clone(), job.clone(), start, steps)
    };
    let trainers: JoinSet<_> = (0..args.trainers).map(trainer).collect();
    let warm = began + STEP * WARM_UP_STEPS;
    tokio::time::sleep_until(warm).await;
    announce_start();
    let results = trainers.join_all().await.into_iter();
    let (tasks, ends): (_, Vec<_>) = results.collect::<Result<(Vec<_>, _)>>()?;
    let end = ends.into_iter().max().unwrap_or(warm);
    Ok((tasks, (end - warm).as_secs_f64()))
}

/// Its tasks, and when it got the last.
async fn train(
    addr: String,
    job: String,
    start: Instant,
    steps: u32,
) -> Result<(Vec<Task>, Instant)> {
    tokio::time::sleep_until(start).await;
    let mut trainer = LightTrainer::connect(&addr, job).await?;
    let mut tasks = Vec::new();
    for step in 0..steps {
        trainer.work_until(start + STEP * step).await?;
        let began = Instant::now();
        let heartbeat = trainer.acknowledge();
        let id = trainer.next_record().await?;
        let wait = began.elapsed();
        trainer.confirmation_of(heartbeat).await?;
        tasks.push(Task {
            id,
            wait,
            round_trip: began.elapsed(),
        });
    }
    let end = Instant::now();
    trainer.close().await?;
    Ok((tasks, end))
}
