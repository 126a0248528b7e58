//! The `croupier` command. It is a library only so that the Python package can ship it too.
//!
//! The library is internal, and any release may change it. Rust programs use `croupier-client`.

mod access_flags;
mod as_json;
mod client_flags;
mod convert;
mod data_flags;
mod exit;
mod file_flags;
mod index;
mod inspect;
mod job;
mod logging;
mod master;
mod private_master;
mod progress;
mod read;
mod run;
mod status;
mod stop;
mod store_flags;
mod terminal;
mod variables;

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches};

use crate::exit::Exit;
#[doc(hidden)]
pub use crate::private_master::PrivateMaster;

/// Shuffles a data set, deals it to however many trainers are alive, and loses no record
#[derive(clap::Parser)]
#[command(name = "croupier", bin_name = "croupier", version)]
#[command(after_help = "Exit status: 0 done, 1 error, 2 usage, 3 done but with failed records.")]
enum Command {
    Run(run::Args),
    Master(Box<master::Args>),
    Read(read::Args),
    Status(status::Args),
    Job(job::Args),
    Convert(convert::Args),
    Inspect(inspect::Args),
    Index(index::Args),
    /// Print a script that completes this command in a shell
    Completions {
        shell: clap_complete::Shell,
    },
}

/// Runs the command and returns its exit status. `args` starts with the program's name.
///
/// It takes over the process's signals, so the caller should exit afterwards.
#[doc(hidden)]
pub fn main(args: impl IntoIterator<Item = OsString>) -> u8 {
    let args: Vec<_> = args.into_iter().collect();
    let parsed = variables::without_irrelevant(Command::command(), &args)
        .try_get_matches_from(&args)
        .and_then(|matches| Command::from_arg_matches(&matches));
    let exit = match parsed {
        Ok(command) => execute(command).unwrap_or_else(|error| {
            terminal::error(format_args!("{error:#}"));
            Exit::Error
        }),
        Err(answer) => {
            let _ = answer.print();
            if answer.use_stderr() {
                Exit::Usage
            } else {
                Exit::Done
            }
        }
    };
    exit.status()
}

fn execute(command: Command) -> anyhow::Result<Exit> {
    match command {
        Command::Run(args) => run::run(args),
        Command::Master(args) => master::run(*args),
        Command::Read(args) => read::run(args),
        Command::Status(args) => status::run(args),
        Command::Job(args) => job::run(args),
        Command::Convert(args) => convert::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Index(args) => index::run(args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "croupier", &mut script);
            terminal::print(script)?;
            Ok(Exit::Done)
        }
    }
}

#[test]
fn the_flags_are_consistent() {
    Command::command().debug_assert();
}
