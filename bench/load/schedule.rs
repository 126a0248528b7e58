//! What the Loader's schedule costs one rank of many, with no data and no network.

use std::collections::VecDeque;
use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use croupier_plan::{Action, Loss, LossKind, Plan, Progress, Schedule, Shape, TaskSize};

const STEPS: u32 = 200;

#[derive(clap::Args)]
pub struct Args {
    ranks: usize,
    batch_size: u64,
    /// One record in this many is dropped.
    drop_one_in: Option<usize>,
}

pub fn run(args: &Args) -> Result<()> {
    // The last rank has the most lanes before its own. The first stands for all that drop.
    let (mut timed, mut other) = (begin(args, args.ranks - 1)?, begin(args, 0)?);
    let step_rows = args.ranks as u64 * args.batch_size;
    let (mut spent, mut steps, mut round) = (Duration::ZERO, 0, 0);
    let mut under_way = VecDeque::new();
    while steps < STEPS {
        match (time(&mut spent, || timed.poll()), other.poll()) {
            (Action::Decode, _) => {
                time(&mut spent, || {
                    black_box(timed.rounds().share(round, args.ranks - 1));
                    timed.decoded(Vec::new(), 1)
                })?;
                let turns = round * step_rows..(round + 1) * step_rows;
                let drops = args.drop_one_in.map(|gap| Loss {
                    kind: LossKind::Dropped,
                    cause: String::new(),
                    turns: turns.step_by(gap).collect(),
                });
                other.decoded(Vec::from_iter(drops), 1)?;
                round += 1;
            }
            (_, Action::Send(numbers)) => under_way.push_back(numbers),
            (Action::Receive, _) => {
                let maximum = under_way.pop_front().unwrap_or_default();
                let reports = [other.report().to_vec()];
                time(&mut spent, || timed.received(maximum, &reports))?;
                other.received(maximum, &reports)?;
            }
            (Action::Step(_), _) => steps += 1,
            (action, _) => bail!("the schedule stopped with {action:?}"),
        }
    }
    println!(
        "{{\"step_ms\": {}}}",
        (spent / STEPS).as_secs_f64() * 1000.0
    );
    Ok(())
}

fn begin(args: &Args, rank: usize) -> Result<Schedule> {
    let shape = Shape {
        ranks: args.ranks,
        rank,
        batch_size: args.batch_size,
        drop_last: false,
    };
    let plan = Plan::of_length(1 << 40, TaskSize::Default, Some(0))?;
    Ok(Progress::new(plan.into()).begin(shape, Some(4 * args.ranks), None)?)
}

fn time<T>(spent: &mut Duration, work: impl FnOnce() -> T) -> T {
    let began = Instant::now();
    let result = work();
    *spent += began.elapsed();
    result
}
