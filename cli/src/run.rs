//! `croupier run`: a private master and its trainers, on one machine.

mod children;
mod readers;
mod team;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use clap::value_parser;
use croupier_client::{Client, Dataset};
use tracing::level_filters::LevelFilter;

use self::children::Program;
use self::team::Team;
use crate::data_flags::{DataFlags, SOURCE};
use crate::exit::Exit;
use crate::master::DealingFlags;
use crate::private_master::PrivateMaster;
use crate::stop::Stop;
use crate::{logging, progress, terminal};

/// Start a private master and N trainers: copies of COMMAND, or else built-in readers
#[derive(Debug, clap::Args)]
pub struct Args {
    /// How many trainers to start
    #[arg(long, env = "CROUPIER_TRAINERS", value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u16).range(1..=1024))]
    trainers: u16,
    /// Read until the pass counter reaches N. COMMAND gets it as CROUPIER_PASSES
    #[arg(long, env = "CROUPIER_PASSES", value_name = "N", default_value_t = 1)]
    passes: u64,
    /// Start each trainer that fails again, up to N times
    #[arg(
        long,
        env = "CROUPIER_MAX_RESTARTS",
        value_name = "N",
        default_value_t = 0
    )]
    max_restarts: u32,
    /// The job's name
    #[arg(
        long,
        env = "CROUPIER_JOB",
        value_name = "NAME",
        default_value = "default"
    )]
    job: String,
    /// Keep the state here, so that another run goes on from it [default: a temporary folder]
    // No variable: CROUPIER_STATE_DIR names the folder of `croupier master`, which may be running.
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The trainer's program and its arguments. No shell is used
    #[arg(last = true, required_unless_present = SOURCE)]
    command: Vec<OsString>,
    /// Files, folders, globs, URLs or @LIST files
    #[arg(long = "data", value_name = "PATTERN", num_args = 1.., group = SOURCE)]
    #[arg(help_heading = "Data set")]
    patterns: Vec<String>,
    #[command(flatten)]
    data: DataFlags,
    #[command(flatten)]
    dealing: DealingFlags,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let program = Program::find(args.command, args.max_restarts)?;
    logging::start(LevelFilter::WARN, logging::Format::Text);
    let stop = Stop::on_signals()?;
    let master = PrivateMaster::start(args.state_dir, args.dealing.config(), &stop)?;
    let team = Team {
        trainers: args.trainers,
        passes: args.passes,
        options: master.client_options(args.job),
        stop,
    };
    let outcome = run_trainers(&team, args.data.dataset(args.patterns), program);
    // A master that failed is the cause of whatever else went wrong.
    master.finish()?;
    team.stop.signal().map(Exit::Signal).map_or(outcome, Ok)
}

fn run_trainers(
    team: &Team,
    dataset: Option<Dataset>,
    program: Option<Program>,
) -> anyhow::Result<Exit> {
    let mut options = team.options.clone();
    let stop = team.stop.clone();
    options.interrupted = Some(Arc::new(move || stop.signal().is_some()));
    let client = Client::new(options)?;
    if let Some(dataset) = dataset {
        progress::set_dataset(&client, &team.options.job, &dataset)?;
    }
    let Some(program) = program else {
        return readers::run(team, &client);
    };

    let earlier = client.master_status(None)?.jobs;
    let mut exit = children::run(team, &program)?;
    for job in client.master_status(None)?.jobs {
        if exit == Exit::Done && job.name == team.options.job && job.pass < team.passes {
            terminal::warning(format_args!(
                "the trainers have ended, but job {:?} is only at pass {} of {}",
                job.name, job.pass, team.passes
            ));
        }
        let before = earlier.iter().find(|before| before.name == job.name);
        let is_new = |ledger| before.is_none_or(|before| !before.ledgers.contains(ledger));
        for ledger in job
            .ledgers
            .iter()
            .filter(|ledger| ledger.failed > 0 && is_new(*ledger))
        {
            terminal::warning(format_args!(
                "job {:?}: {}",
                job.name,
                ledger.failure_summary()
            ));
            exit = exit.max(Exit::FailedTasks);
        }
    }
    Ok(exit)
}
