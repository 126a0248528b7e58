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

/// What one trainer did. All but `ids` leave out the warm-up.
struct Training {
    ids: Vec<u64>,
    /// For each task, which read-ahead has usually fetched.
    waits: Vec<Duration>,
    /// For each request for more tasks, until the master has stored the report and dealt them.
    round_trips: Vec<Duration>,
    heartbeats: u64,
    /// When it got its last task.
    end: Instant,
}

pub fn run(args: &Args) -> Result<()> {
    let mut dataset = Dataset::length(TASKS);
    dataset.records_per_task = Some(1);
    let observer = join(&args.addr, &dataset, 1)?.remove(0);
    let (trainings, seconds) = train_all(args, observer.status()?.name)?;
    let status = observer.status()?;

    let all = || trainings.iter();
    let mut waits: Vec<_> = all().flat_map(|each| each.waits.clone()).collect();
    let mut round_trips: Vec<_> = all().flat_map(|each| each.round_trips.clone()).collect();
    let heartbeats: u64 = all().map(|each| each.heartbeats).sum();
    ensure!(
        !round_trips.is_empty(),
        "no trainer asked for more tasks; run for more seconds"
    );
    let figures = json!({
        "count": waits.len(),
        "seconds": seconds,
        "heartbeats_per_task": heartbeats as f64 / waits.len() as f64,
        "redealt": status.redealt,
        "wait_p50": percentile_ms(&mut waits, 50),
        "wait_p99": percentile_ms(&mut waits, 99),
        "round_trip_p50": percentile_ms(&mut round_trips, 50),
        "round_trip_p99": percentile_ms(&mut round_trips, 99),
    });
    println!("{figures}");
    if status.redealt == 0 {
        let mut ids = HashSet::new();
        let is_new = |id| ids.insert(id);
        ensure!(all().flat_map(|each| &each.ids).all(is_new), "a repeat");
        ensure!(status.done == ids.len() as u64, "a task is not done");
    }
    Ok(())
}

/// What each trainer did, and the seconds that they took after the warm-up.
#[tokio::main(flavor = "current_thread")]
async fn train_all(args: &Args, job: String) -> Result<(Vec<Training>, f64)> {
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
    let trainings = results.collect::<Result<Vec<_>>>()?;
    let end = trainings.iter().map(|each| each.end).max().unwrap_or(warm);
    Ok((trainings, (end - warm).as_secs_f64()))
}

async fn train(addr: String, job: String, start: Instant, steps: u32) -> Result<Training> {
    tokio::time::sleep_until(start).await;
    let mut trainer = LightTrainer::connect(&addr, job).await?;
    let (mut ids, mut waits) = (Vec::new(), Vec::new());
    let mut end = start;
    for step in 0..steps {
        if step == WARM_UP_STEPS {
            waits.clear();
            (trainer.heartbeats, trainer.round_trips) = (0, Vec::new());
        }
        let began = Instant::now();
        ids.push(trainer.next_record().await?);
        end = Instant::now();
        waits.push(end - began);
        trainer.work_until(start + STEP * (step + 1)).await?;
    }
    let training = Training {
        ids,
        waits,
        round_trips: std::mem::take(&mut trainer.round_trips),
        heartbeats: trainer.heartbeats,
        end,
    };
    trainer.close().await?;
    Ok(training)
}
