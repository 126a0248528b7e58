//! `croupier read`: the built-in trainer.

mod output;
pub mod reader;

use std::time::Duration;

use clap::builder::BoolishValueParser;

use self::output::{Format, Printer};
use self::reader::Reader;
use crate::client_flags::ClientFlags;
use crate::data_flags::JobFlags;
use crate::exit::Exit;
use crate::progress;
use crate::stop::Stop;

/// After a signal, how long to wait for a full pipe or an absent master before exiting anyway.
const STOP_GRACE: Duration = Duration::from_secs(3);

/// Read a job's records as one of its trainers. Without a data set, joins the job as it is
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Read until the job's pass counter reaches N
    #[arg(long, env = "CROUPIER_PASSES", value_name = "N", default_value_t = 1)]
    passes: u64,
    /// What to print. Where the data set is a length, a record is its id in decimal
    #[arg(
        long,
        env = "CROUPIER_OUTPUT",
        value_name = "KIND",
        default_value = "count"
    )]
    output: Format,
    /// Get the records from the master, which needs a --data-root, and not from the files
    #[arg(long, env = "CROUPIER_VIA_MASTER", value_parser = BoolishValueParser::new())]
    via_master: bool,
    /// This trainer's label in the status [default: from the host and the process]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    data: JobFlags,
    #[command(flatten)]
    client: ClientFlags,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let mut options = args.client.trainer_options();
    options.via_master = args.via_master;
    options.name = args.name.unwrap_or(options.name);
    let job = options.job.clone();
    let stop = Stop::on_signals()?;
    let reader = Reader::new(options, &stop)?;
    let stuck = reader.client().clone();
    stop.then(move |signal| {
        std::thread::sleep(STOP_GRACE);
        stuck.abort();
        std::process::exit(Exit::Signal(signal).status().into());
    })?;

    let read = || {
        if let Some(dataset) = args.data.dataset() {
            progress::set_dataset(reader.client(), &job, &dataset)?;
        }
        let mut printer = Printer::new(args.output, &reader.client().dataset()?)?;
        reader.read(args.passes, &mut printer)
    };
    reader.finish(read())
}
