//! The end of a pass: how long a slow trainer holds it up, and how soon the next begins.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use croupier_client::{Client, Dataset};
use serde_json::json;

use crate::{announce_start, check_once_each, join, on_each, percentile_ms};

/// Each trainer's time for one record.
const PACES: [Duration; 4] = {
    let (fast, slow) = (Duration::from_micros(5), Duration::from_micros(50));
    [slow, fast, fast, fast]
};
const BATCH: usize = 1000;

#[derive(clap::Args)]
pub struct Straggler {
    addr: String,
    files: String,
    /// Give each trainer an equal share beforehand. It then reads nothing, and only works.
    #[arg(long)]
    static_split: bool,
}

pub fn straggler(args: &Straggler) -> Result<()> {
    let clients = join(&args.addr, &Dataset::files([&args.files]), PACES.len())?;
    let records = clients[0].dataset()?.records;
    announce_start();
    let began = Instant::now();
    let shares = on_each(&clients, |number, client| {
        let (mut ids, mut worked) = (Vec::new(), Duration::ZERO);
        let mut work_on = |batch: &[u64]| {
            let began = Instant::now();
            sleep(PACES[number] * batch.len() as u32);
            worked += began.elapsed();
            ids.extend_from_slice(batch);
        };
        if args.static_split {
            let share: Vec<_> = (number as u64..records).step_by(PACES.len()).collect();
            share.chunks(BATCH).for_each(work_on);
        } else {
            for batch in client.batches(0, BATCH) {
                work_on(batch?.ids());
            }
        }
        Ok((ids, worked))
    })?;
    let seconds = began.elapsed().as_secs_f64();
    let rate: f64 = PACES.iter().map(|pace| pace.as_secs_f64().recip()).sum();
    let ideal = records as f64 / rate;
    // Sleeps overrun, so the trainers are slower than their paces say.
    let real_rate = |(ids, worked): &(Vec<u64>, Duration)| ids.len() as f64 / worked.as_secs_f64();
    let work = records as f64 / shares.iter().map(real_rate).sum::<f64>();
    let figures = json!({"seconds": seconds, "ideal": ideal, "work": work});
    println!("{figures}");
    let ids = shares.into_iter().flat_map(|(ids, _)| ids);
    check_once_each(ids.collect(), records)
}

#[derive(clap::Args)]
pub struct Boundary {
    addr: String,
    files: String,
    trainers: usize,
    passes: u64,
    #[arg(long)]
    shuffle: bool,
}

/// One trainer's part in one pass.
struct Stint {
    pass: u64,
    first: Instant,
    last: Instant,
    records: usize,
}

/// From the last record that any trainer gets of a pass, to the first that any gets of the next.
pub fn boundary(args: &Boundary) -> Result<()> {
    let mut dataset = Dataset::files([&args.files]);
    dataset.shuffle = args.shuffle;
    let clients = join(&args.addr, &dataset, args.trainers)?;
    let records = clients[0].dataset()?.records;
    announce_start();
    let stints = on_each(&clients, |_, client| stints(client, args.passes))?;
    let of = |pass| (stints.iter().flatten()).filter(move |stint| stint.pass == pass);
    let mut gaps = Vec::new();
    for pass in 0..args.passes {
        let arrived: usize = of(pass).map(|stint| stint.records).sum();
        anyhow::ensure!(arrived as u64 == records, "{arrived} records arrived");
        let last = of(pass).map(|stint| stint.last).max().context("no batch")?;
        let next = of(pass + 1).map(|stint| stint.first).min();
        gaps.extend(next.map(|next| next - last));
    }
    let [median, most] = [50, 100].map(|percent| percentile_ms(&mut gaps, percent));
    println!("{}", json!({"median": median, "most": most}));
    Ok(())
}

fn stints(client: &Client, passes: u64) -> Result<Vec<Stint>> {
    let mut stints: Vec<Stint> = Vec::new();
    for pass in client.passes(passes) {
        let pass = pass?;
        for batch in client.batches(pass, 256) {
            let (records, now) = (batch?.len(), Instant::now());
            match stints.last_mut().filter(|stint| stint.pass == pass) {
                Some(stint) => (stint.last, stint.records) = (now, stint.records + records),
                None => stints.push(Stint {
                    pass,
                    first: now,
                    last: now,
                    records,
                }),
            }
        }
    }
    Ok(stints)
}
