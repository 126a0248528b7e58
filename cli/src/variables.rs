//! Decides which `CROUPIER_*` variables count.
//!
//! A variable may have been exported for another command, yet clap treats it like a typed flag.
//! So it is ignored when it is empty, when a typed flag contradicts it, or when it only refines
//! something that is not in use.

use std::collections::HashSet;
use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};

/// The flags of which one must be in use for `arg` to mean anything.
fn refines(arg: &Arg) -> &'static [&'static str] {
    const DATA: [&str; 3] = ["patterns", "length", "inputs"];
    match arg.get_id().as_str() {
        "chunks_per_task" | "records_per_task" | "shuffle" | "seed" => &DATA,
        id if crate::file_flags::NAMES.contains(&id) => &DATA,
        id if id == "lease_ttl" || id.starts_with("etcd_") => &["etcd"],
        _ => &[],
    }
}

/// Makes `command` ignore the variables that do not apply to `args`.
pub fn without_irrelevant(command: Command, args: &[OsString]) -> Command {
    let lenient = without_any(command.clone()).ignore_errors(true);
    match lenient.try_get_matches_from(args) {
        Ok(typed) => prune(command, &typed),
        // The user asked for help, which should list all variables.
        Err(_) => command,
    }
}

fn without_any(command: Command) -> Command {
    command
        .mut_args(|arg| arg.env(None))
        .mut_subcommands(without_any)
}

fn prune(mut command: Command, matches: &ArgMatches) -> Command {
    if let Some((name, matches)) = matches.subcommand() {
        command = command.mut_subcommand(name, |subcommand| prune(subcommand, matches));
    }
    let args = || command.get_arguments();
    let is_typed =
        |arg: &Arg| matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
    let excludes = |a: &Arg, b: &Arg| command.get_arg_conflicts_with(a).contains(&b);
    let is_set = |arg: &Arg| {
        let value = arg.get_env().and_then(std::env::var_os);
        value.is_some_and(|value| !value.is_empty())
            && !args()
                .any(|other| is_typed(other) && (excludes(arg, other) || excludes(other, arg)))
    };
    let in_use = |id: &&str| args().any(|arg| arg.get_id() == id && (is_typed(arg) || is_set(arg)));
    // CROUPIER_TIMEOUT limits the wait for an absent master, but `job wait --timeout` limits the
    // whole wait, so the variable must not set that flag.
    let means_otherwise =
        |arg: &Arg| arg.get_id() == "timeout" && matches.subcommand_name() == Some("wait");
    let relevant: HashSet<_> = args()
        .filter(|arg| !means_otherwise(arg))
        .filter(|arg| is_set(arg) && (refines(arg).is_empty() || refines(arg).iter().any(in_use)))
        .map(|arg| arg.get_id().clone())
        .collect();
    command.mut_args(|arg| {
        if relevant.contains(arg.get_id()) {
            arg
        } else {
            arg.env(None)
        }
    })
}
