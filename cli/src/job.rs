//! `croupier job`: makes, steers, awaits and removes a job.

mod list;
mod wait;

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::{ArgGroup, value_parser};
use croupier_client::{Client, Error, FailedRecord, Position};
use croupier_proto::limits::REQUEST_BYTES;
use croupier_proto::text::printable;

use crate::client_flags::ClientFlags;
use crate::data_flags::{JobFlags, SOURCE};
use crate::exit::Exit;
use crate::progress;
use crate::status::words;
use crate::terminal::{self, counted};

/// Make, list, steer, await or remove jobs
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Make the job, or check that it has this data set already
    #[command(group = ArgGroup::new(SOURCE).required(true))]
    Submit {
        /// The job is finished after N passes [default: as many as its trainers ask for]
        #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
        passes: Option<u64>,
        #[command(flatten)]
        flags: Box<JobFlags>,
    },
    /// List the master's jobs, one on each line
    List,
    /// Wait until the job is finished. Exits with 3 if records failed, and with 1 after --timeout
    Wait,
    /// List a pass's failed records: the id, the file and the cause, separated by tabs
    Failed {
        /// [default: the latest pass with failures]
        #[arg(long)]
        pass: Option<u64>,
        /// Print a JSON object for each, which also has its number in the file
        #[arg(long)]
        json: bool,
    },
    /// Deal a pass's failed records again
    Retry {
        /// A pass that has ended is opened again, unless a trainer has begun the next [default: the
        /// current pass, or else the one that has just ended]
        #[arg(long)]
        pass: Option<u64>,
    },
    /// End a pass now, and count what is left of it as skipped
    SkipPass {
        /// Do nothing if this pass is over already [default: the current pass]
        pass: Option<u64>,
    },
    /// Save which records of the current pass are consumed
    Position {
        /// Where to write; - is standard output
        #[arg(default_value = "-")]
        file: PathBuf,
    },
    /// Move the job to a saved position, backwards or forwards
    Restore {
        /// What `croupier job position` wrote; - is standard input
        #[arg(default_value = "-")]
        file: PathBuf,
    },
    /// Remove the job and its state
    Delete,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let options = args.client.command_options();
    let job = options.job.clone();
    let client = Client::new(options)?;
    let outcome = match args.action {
        Action::List => return list::run(&client),
        Action::Wait => return wait::run(&args.client),
        Action::Submit { passes, flags } => {
            let mut dataset = flags.dataset().context("give files or a --length")?;
            dataset.passes = passes;
            let pass = progress::set_dataset(&client, &job, &dataset)?;
            format!(
                "is at pass {pass}, with {}",
                words::dataset(&client.dataset()?)
            )
        }
        Action::Failed { pass, json } => {
            let pass = pass.map_or_else(|| latest_with_failures(&client), Ok)?;
            let records = client.failed(pass)?;
            print_failed(&records, json)?;
            let count = counted(records.len() as u64, "failed record");
            format!("has {count} in pass {pass}")
        }
        Action::Retry { pass } => {
            let records = match pass {
                Some(pass) => client.retry_failed_in(pass)?,
                None => client.retry_failed()?,
            };
            format!("will deal {} again", counted(records, "failed record"))
        }
        Action::SkipPass { pass } => {
            let pass = match pass {
                Some(pass) => pass,
                None => client.status()?.pass,
            };
            format!("is at pass {}", client.skip_pass(pass)?)
        }
        Action::Position { file } => {
            let position = client.position()?;
            save(&position, &file)?;
            let consumed = counted(position.consumed(), "record");
            format!("is at pass {}, with {consumed} consumed", position.pass())
        }
        Action::Restore { file } => {
            let position = load(&file).with_context(|| format!("cannot restore from {file:?}"))?;
            match client.restore(&position) {
                Err(Error::UnknownJob(_)) => anyhow::bail!(
                    "the master has no job {job:?}; give it the position's data set with \
                     `croupier job submit` first"
                ),
                pass => format!("is at pass {}", pass?),
            }
        }
        Action::Delete => {
            // Deleting a missing job succeeds, so ask first, to report a mistyped name.
            client.master_status(Some(&job))?;
            client.delete_job()?;
            "is deleted".to_owned()
        }
    };
    terminal::say(format_args!("Job {job:?} {outcome}."));
    Ok(Exit::Done)
}

/// The latest pass with failed records, or else the current pass.
fn latest_with_failures(client: &Client) -> Result<u64, Error> {
    let status = client.status()?;
    let ended = status.ledgers.iter().rfind(|ledger| ledger.failed > 0);
    let ended = ended.filter(|_| status.failed == 0);
    Ok(ended.map_or(status.pass, |ledger| ledger.pass))
}

fn print_failed(records: &[FailedRecord], json: bool) -> anyhow::Result<()> {
    for record in records {
        let line = if json {
            serde_json::to_string(record)?
        } else {
            let (file, cause) = (printable(&record.file), printable(&record.cause));
            format!("{}\t{file}\t{cause}", record.id)
        };
        if !terminal::print(line + "\n")? {
            break;
        }
    }
    Ok(())
}

/// Replaces a file in one step, so that a crash leaves the earlier position.
fn save(position: &Position, file: &Path) -> anyhow::Result<()> {
    let bytes = position.to_bytes();
    if file == "-" {
        ensure!(
            !io::stdout().is_terminal(),
            "a position is not text; name a file, or redirect the output"
        );
        return terminal::print(bytes).map(drop);
    }
    let replace = || {
        // Renaming would replace a link or a device, such as /dev/stdout, so write through it.
        if file.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return std::fs::write(file, &bytes);
        }
        let path = std::path::absolute(file)?;
        let folder = path.parent().unwrap_or(&path);
        let mut staged = tempfile::Builder::new().make_in(folder, |name| File::create_new(name))?;
        staged.write_all(&bytes)?;
        staged.as_file().sync_all()?;
        staged.persist(&path)?;
        File::open(folder)?.sync_all()
    };
    replace().with_context(|| format!("cannot write {file:?}"))
}

fn load(file: &Path) -> anyhow::Result<Position> {
    let source: Box<dyn Read> = if file == "-" {
        ensure!(!io::stdin().is_terminal(), "name the file that holds it");
        Box::new(io::stdin())
    } else {
        Box::new(File::open(file)?)
    };
    let mut bytes = Vec::new();
    source.take(REQUEST_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(Position::from_bytes(&bytes)?)
}
