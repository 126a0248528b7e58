//! Three etcd members, two masters and four trainers, as processes under random faults:
//!
//! ```sh
//! CHAOS_SEED=7 CHAOS_FAULTS=200 ./test.sh --test main chaos -- --nocapture
//! ```
//!
//! The seed fixes the faults and their lengths. How they meet the processes differs between runs.

mod audit;
mod full_disk;
mod readers;
mod stage;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use self::stage::{Fault, Stage};

const MOST_AT_ONCE: usize = 3;
/// Faults last up to one of these, so that some outlast the etcd lease or the trainer timeout.
const LONGEST_MS: [u64; 4] = [500, 2_000, 5_000, 12_000];
const REPORT_ROWS: usize = 10;

fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a number"))
    };
    std::env::var(name).map_or(default, parse)
}

#[test]
fn random_faults_lose_no_record() {
    let (seed, goal) = (
        setting("CHAOS_SEED", 1),
        setting("CHAOS_FAULTS", 12) as usize,
    );
    let mut random = fastrand::Rng::with_seed(seed);
    let mut stage = Stage::start();
    let started = Instant::now();
    let mut counts = BTreeMap::<_, usize>::new();
    let (mut inflicted, mut rows) = (0, 0);
    println!("seed {seed}\nfaults  seconds  passes  master KiB  most etcd keys");
    let mut most_keys = 0;
    while inflicted < goal {
        let count = random.usize(1..=MOST_AT_ONCE).min(goal - inflicted);
        let faults = Fault::choose(count, &mut random);
        let longest = random.choice(LONGEST_MS).unwrap();
        let length = Duration::from_millis(random.u64(0..longest));
        let leader = stage.leader();
        for fault in &faults {
            *counts.entry(fault.kind(leader)).or_default() += 1;
        }
        stage.suffer(&faults, length);
        inflicted += count;
        most_keys = stage.keys().max(most_keys);
        if inflicted * REPORT_ROWS / goal > rows {
            rows = inflicted * REPORT_ROWS / goal;
            let (seconds, keys) = (started.elapsed().as_secs(), std::mem::take(&mut most_keys));
            let (pass, memory) = (stage.pass(), stage.resident_kib());
            println!("{inflicted:6}  {seconds:7}  {pass:6}  {memory:10}  {keys:14}");
        }
    }
    counts
        .iter()
        .for_each(|(kind, count)| println!("{count:6}  {kind}"));
    println!("{}", stage.finish());
}
