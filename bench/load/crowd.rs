//! Many real clients, each with its own connection, that finish a task a second.

use std::collections::HashSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use croupier_client::{Client, Dataset};
use serde_json::json;

use crate::{announce_start, join, on_each, percentile_ms};

const TASKS: u64 = 1_000_000;
const STEP: Duration = Duration::from_secs(1);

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
    let clients = join(&args.addr, &dataset, args.trainers as usize)?;
    let first = clients.iter().map(|client| Ok(client.next_record(0)?.id));
    let mut ids = first.collect::<Result<HashSet<_>>>()?;

    // Leaves time to start the threads.
    let began = Instant::now() + 2 * STEP;
    let tasks = on_each(&clients, |number, client| {
        let start = began + STEP * number as u32 / args.trainers;
        let step = |second| {
            sleep((start + STEP * second).saturating_duration_since(Instant::now()));
            if (number, second) == (0, 0) {
                announce_start();
            }
            next_task(client)
        };
        (0..args.seconds).map(step).collect::<Result<Vec<_>>>()
    })?;
    let seconds = began.elapsed().as_secs_f64();

    let tasks: Vec<_> = tasks.into_iter().flatten().collect();
    let mut waits: Vec<_> = tasks.iter().map(|task| task.wait).collect();
    let mut round_trips: Vec<_> = tasks.iter().map(|task| task.round_trip).collect();
    let status = clients[0].status()?;
    let figures = json!({
        "count": tasks.len(),
        "seconds": seconds,
        "redealt": status.redealt,
        "wait_p50": percentile_ms(&mut waits, 50),
        "wait_p99": percentile_ms(&mut waits, 99),
        "round_trip_p50": percentile_ms(&mut round_trips, 50),
        "round_trip_p99": percentile_ms(&mut round_trips, 99),
    });
    println!("{figures}");
    if status.redealt == 0 {
        ensure!(tasks.iter().all(|task| ids.insert(task.id)), "a repeat");
        ensure!(status.done == tasks.len() as u64, "a task is not done");
    }
    Ok(())
}

fn next_task(client: &Client) -> Result<Task> {
    let began = Instant::now();
    client.commit()?;
    let round_trip = began.elapsed();
    let id = client.next_record(0)?.id;
    Ok(Task {
        id,
        wait: began.elapsed() - round_trip,
        round_trip,
    })
}
