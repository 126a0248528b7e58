//! The load that `bench/run` puts on a master, etcd or a schedule. Each result is a line of JSON.

mod crowd;
mod fenced;
mod light_trainer;
mod passes;
mod schedule;
mod tasks;

use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use croupier_client::Client;

#[derive(Parser)]
enum Load {
    /// Fenced transactions on etcd, one after another.
    Fenced(fenced::Args),
    /// Trainers that finish tasks as fast as they can.
    Tasks(tasks::Args),
    /// Many trainers that each finish a task a second.
    Crowd(crowd::Args),
    /// A pass in which one trainer is slow.
    Straggler(passes::Straggler),
    /// The pause between passes.
    Boundary(passes::Boundary),
    /// One rank's schedule, among thousands.
    Schedule(schedule::Args),
}

fn main() -> Result<()> {
    match Load::parse() {
        Load::Fenced(args) => fenced::run(&args),
        Load::Tasks(args) => tasks::run(&args),
        Load::Crowd(args) => crowd::run(&args),
        Load::Straggler(args) => passes::straggler(&args),
        Load::Boundary(args) => passes::boundary(&args),
        Load::Schedule(args) => schedule::run(&args),
    }
}

/// Tells the caller that the set-up is over, so that it can read the servers' counters.
fn announce_start() {
    println!("{{}}");
}

/// Clients of a fresh job, each of which the master has heard from.
fn join(addr: &str, dataset: &croupier_client::Dataset, trainers: usize) -> Result<Vec<Client>> {
    let job = uuid::Uuid::new_v4().to_string();
    Client::connect(addr, &job)?.set_dataset(dataset)?;
    let connect = |_| {
        let client = Client::connect(addr, &job)?;
        client.passes(1).next().transpose()?;
        Ok(client)
    };
    (0..trainers).map(connect).collect()
}

/// Gives each client a thread, and returns what they return.
fn on_each<T: Send>(
    clients: &[Client],
    work: impl Fn(usize, &Client) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let work = &work;
    thread::scope(|scope| {
        let threads: Vec<_> = (clients.iter().enumerate())
            .map(|(number, client)| scope.spawn(move || work(number, client)))
            .collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.map_err(|_| anyhow!("a trainer panicked"))?)
            .collect()
    })
}

/// Fails unless `numbers` holds each number below `count` exactly once.
fn check_once_each(mut numbers: Vec<u64>, count: u64) -> Result<()> {
    numbers.sort_unstable();
    let arrived = numbers.len();
    ensure!(
        numbers.into_iter().eq(0..count),
        "{arrived} records arrived, which are not each of {count} once"
    );
    Ok(())
}

fn percentile_ms(times: &mut [Duration], percent: usize) -> f64 {
    times.sort_unstable();
    times[(times.len() - 1) * percent / 100].as_secs_f64() * 1000.0
}
