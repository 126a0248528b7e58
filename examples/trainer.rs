//! A trainer that fits a line to the example data, one record at a time.
//!
//! ```sh
//! cargo build --example trainer
//! cargo run -- run --trainers 2 -- target/debug/examples/trainer examples/data
//! ```
//!
//! It spells out the master's answers. `Client::records` is the same loop in one call.

use anyhow::Context;
use croupier_client::{Client, Dataset, Error, Options};

const PASSES: u64 = 3;
const LEARNING_RATE: f64 = 0.01;

fn main() -> anyhow::Result<()> {
    let files = std::env::args().nth(1).context("usage: trainer PATTERN")?;
    // The address and the job come from CROUPIER_ADDR and CROUPIER_JOB.
    let client = Client::new(Options::default())?;
    let first_pass = client.set_dataset(&Dataset::files([files]).shuffled(1))?;

    let (mut slope, mut intercept) = (0.0, 0.0);
    for pass in first_pass..PASSES {
        let mut count = 0;
        loop {
            let record = match client.next_record(pass) {
                Ok(record) => record,
                Err(Error::PassFinished(_)) => break,
                // Another trainer's task may yet come back. The next call waits for news.
                Err(Error::NoMoreTasks(_) | Error::PassNotStarted(_)) => continue,
                Err(error) => return Err(error.into()),
            };
            let (x, y) = point(&record.data)
                .with_context(|| format!("record {} is not \"x,y\"", record.id))?;
            let error = slope * x + intercept - y;
            slope -= LEARNING_RATE * error * x;
            intercept -= LEARNING_RATE * error;
            count += 1;
        }
        println!("pass {pass}: {count} records, y = {slope:.1}x + {intercept:.1}");
    }
    Ok(client.close()?)
}

fn point(record: &[u8]) -> Option<(f64, f64)> {
    let (x, y) = str::from_utf8(record).ok()?.split_once(',')?;
    Some((x.parse().ok()?, y.parse().ok()?))
}
