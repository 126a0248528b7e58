//! A run's built-in trainers, which read every record and print each pass's ledger.

use std::collections::HashSet;
use std::sync::Arc;

use croupier_client::{Batch, Client};
use indicatif::ProgressBar;
use parking_lot::Mutex;

use super::team::Team;
use crate::exit::Exit;
use crate::read::reader::{Reader, Sink};
use crate::status::words;
use crate::{progress, terminal};

pub fn run(team: &Team, client: &Client) -> anyhow::Result<Exit> {
    let job = client.status()?;
    let dataset = job.dataset.unwrap_or_default();
    let total = dataset
        .records
        .saturating_mul(team.passes.saturating_sub(job.pass));
    terminal::say(format_args!(
        "Dealing {}, to {}.",
        words::dataset(&dataset),
        terminal::counted(team.trainers.into(), "trainer")
    ));
    let tally = Tally {
        client,
        bar: progress::records("Reading", total.saturating_sub(job.done)),
        unprinted: Mutex::new(job.pass),
    };

    // Every reader gets the same warnings, so each is printed only once.
    let (bar, warned) = (tally.bar.clone(), Mutex::new(HashSet::new()));
    let mut options = team.options.clone();
    options.on_warning = Some(Arc::new(move |message| {
        if warned.lock().insert(message.to_owned()) {
            bar.suspend(|| terminal::warning(message));
        }
    }));
    team.each(|rank| {
        let mut options = options.clone();
        options.name = format!("reader {rank}");
        let reader = Reader::new(options, &team.stop)?;
        reader.finish(reader.read(team.passes, &mut &tally))
    })
}

struct Tally<'a> {
    client: &'a Client,
    bar: ProgressBar,
    /// The first pass whose ledger is still to be printed.
    unprinted: Mutex<u64>,
}

impl Sink for &Tally<'_> {
    fn take(&mut self, batch: &Batch) -> anyhow::Result<()> {
        self.bar.inc(batch.len() as u64);
        Ok(())
    }

    fn end_pass(&mut self, pass: u64) -> anyhow::Result<()> {
        let mut unprinted = self.unprinted.lock();
        if pass < *unprinted {
            return Ok(());
        }
        for ledger in self.client.status()?.ledgers {
            if ledger.pass >= *unprinted {
                *unprinted = ledger.pass + 1;
                self.bar
                    .suspend(|| terminal::print(words::ledger(&ledger) + "\n"))?;
            }
        }
        Ok(())
    }
}
