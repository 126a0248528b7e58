//! Three simulations that run the product's pure parts on a virtual clock, under seeded faults:
//! independent `trainers`, Loaders on a `shared_job`, and `map`.
//!
//! `SIM_SEEDS` names other seeds than the usual ones, as `7` or `0..100000`. A lone seed prints its trace.
//! `simulator/run.sh` runs them in an optimised build.

mod map;
mod rng;
mod shared_job;
mod stored_queue;
mod trainers;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use trainers::{Count, run};

const USUAL_SEEDS: Range<u64> = 0..200;
const MOST_FAILURES: usize = 10;

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("SIM_SEEDS").ok()?;
    let number = |text: &str| -> u64 { text.parse().expect("SIM_SEEDS is N or FIRST..END") };
    let seeds = match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    };
    assert!(!seeds.is_empty(), "SIM_SEEDS names no seed");
    Some(seeds)
}

#[test]
fn every_seed_keeps_the_promise() {
    let chosen = chosen_seeds();
    let seeds = chosen.clone().unwrap_or(USUAL_SEEDS);
    let (began, traced) = (Instant::now(), seeds.end - seeds.start == 1);
    let (mut total, mut failures) = (BTreeMap::new(), Vec::new());
    for seed in seeds.clone() {
        let run = run(seed, traced);
        run.trace.iter().for_each(|line| println!("{line}"));
        for (what, count) in run.tally {
            *total.entry(what).or_insert(0) += count;
        }
        if let Err(violation) = run.outcome {
            failures.push(format!("SIM_SEEDS={seed} {violation}"));
            if failures.len() == MOST_FAILURES {
                break;
            }
        }
    }
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
    println!("seeds {seeds:?} passed in {:.1?}", began.elapsed());
    for (what, count) in &total {
        println!("{count:>12} {what:?}");
    }
    if chosen.is_none() {
        let missed: Vec<_> = (Count::ALL.iter())
            .filter(|what| !total.contains_key(*what))
            .collect();
        assert!(missed.is_empty(), "the usual seeds never reach {missed:?}");
    }
}

#[test]
fn every_seed_of_loaders_that_share_a_job_keeps_it_too() {
    let mut total = [0; 4];
    // In this one, a finished lease is called lost while its Loader reads another.
    let rare = chosen_seeds().is_none().then_some(12490);
    for seed in chosen_seeds().unwrap_or(USUAL_SEEDS).chain(rare) {
        let run = shared_job::run(seed).unwrap_or_else(|why| panic!("SIM_SEEDS={seed}: {why}"));
        let counts = [run.passes, run.shares, run.revocations, run.repeats];
        (total.iter_mut().zip(counts)).for_each(|(total, count)| *total += count);
    }
    println!("{total:?} passes, shares, revocations and repeats with job=");
    assert!(chosen_seeds().is_some() || !total.contains(&0));
}

#[test]
fn every_seed_of_map_gives_each_output_once() {
    let (mut total, mut failures) = (map::Tally::new(), Vec::new());
    // In this one, a launcher freezes in the middle of a listing while another overwrites.
    let rare = chosen_seeds().is_none().then_some(178_306);
    for seed in chosen_seeds().unwrap_or(0..600).chain(rare) {
        let tally = map::run(seed).map_err(|why| failures.push(format!("SIM_SEEDS={seed}: {why}")));
        for (what, count) in tally.unwrap_or_default() {
            *total.entry(what).or_default() += count;
        }
        if failures.len() == MOST_FAILURES {
            break;
        }
    }
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
    for ((step, fault), count) in &total {
        println!("{count:>12} {fault:?}: {step}");
    }
    if chosen_seeds().is_none() {
        for step in map::PUBLISHING_STEPS {
            let faults = total.keys().filter(|(struck, _)| *struck == step);
            assert_eq!(faults.count(), 2, "no crash or no freeze before {step:?}");
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    let traces = [1, 1, 2].map(|seed| run(seed, true).trace);
    assert!(traces[0] == traces[1], "one seed gave two traces");
    assert!(traces[0] != traces[2], "two seeds gave one trace");
}
