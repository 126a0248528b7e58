//! Times failover on three real etcd members. Run it with `bench/run failover`.

#[allow(dead_code)]
#[path = "../tests/cluster/mod.rs"]
mod cluster;
#[allow(dead_code, unused_imports)]
#[path = "../tests/harness/mod.rs"]
mod harness;

use std::time::{Duration, Instant};

use cluster::etcd::Servers;
use cluster::masters::{LEADER_KEY, Pair};
use cluster::trainers::{client, numbers};
use croupier_client::{Client, Dataset};
use harness::{Signal, wait_until};

const TASKS: u64 = 1_000_000;
const LEASE_TTL: &str = "--lease-ttl=2s";

fn main() {
    let rounds =
        std::env::var("ROUNDS").map_or(10, |text| text.parse().expect("ROUNDS is a number"));
    let files = tempfile::tempdir().unwrap();
    println!(
        "{LEASE_TTL}, {rounds} rounds. Seconds from the signal until a running trainer gets a record"
    );
    println!("that the old leader had not dealt to it.\n");
    println!("{:<48} {:>7} {:>7} {:>7}", "", "least", "median", "most");
    let small = numbers(1000, 1);
    report("SIGKILL", rounds, &small, Signal::SIGKILL);
    report("SIGTERM", rounds, &small, Signal::SIGTERM);
    report("SIGSTOP", rounds, &small, Signal::SIGSTOP);
    // A handover takes no time to notice, so these bound the time from election to service.
    report(
        "SIGTERM, 1,000,000 tasks of a length",
        rounds,
        &numbers(TASKS, 1),
        Signal::SIGTERM,
    );
    let chunked = cluster::data::one_record_chunks(files.path(), 100, TASKS / 100);
    report(
        "SIGTERM, 1,000,000 tasks of a chunk each",
        rounds,
        &chunked,
        Signal::SIGTERM,
    );
}

fn report(name: &str, rounds: usize, dataset: &Dataset, signal: Signal) {
    let mut pair = Pair::start(Servers::start(3), LEASE_TTL);
    let trainer = client(&pair.addr());
    trainer.set_dataset(dataset).unwrap();
    let mut times: Vec<_> = (0..rounds)
        .map(|round| fail_over(&mut pair, &trainer, signal, round))
        .collect();
    times.sort();
    let [least, median, most] = [0, rounds / 2, rounds - 1].map(|at| times[at].as_secs_f64());
    println!("{name:<48} {least:7.3} {median:7.3} {most:7.3}");
}

fn fail_over(pair: &mut Pair, trainer: &Client, signal: Signal, round: usize) -> Duration {
    // Spreads the signals over the time between two renewals of the lease.
    std::thread::sleep(Duration::from_millis(500 + round as u64 * 170 % 400));
    let old = pair.leader();
    let pass = trainer.status().unwrap().pass;
    // The trainer is connected and holds nothing: its tasks went with the pass.
    let pass = trainer.skip_pass(pass).unwrap();
    let signalled = Instant::now();
    pair.masters[old].process().signal(signal);
    if signal == Signal::SIGTERM {
        pair.masters[old].process().wait();
    }
    trainer.next_record(pass).unwrap();
    let elapsed = signalled.elapsed();

    assert_eq!(pair.etcd.get(LEADER_KEY), pair.masters[1 - old].addr());
    pair.masters[old].restart();
    let through_standby = client(&pair.masters[old].addr());
    wait_until("the standby", || through_standby.status().is_ok());
    elapsed
}
