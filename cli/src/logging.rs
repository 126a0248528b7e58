//! Sends a master's log to stderr.

use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Logs from `level` up, unless `CROUPIER_LOG` says otherwise.
pub fn start(level: LevelFilter, format: Format) {
    let filter = EnvFilter::builder()
        .with_default_directive(level.into())
        .with_env_var("CROUPIER_LOG")
        .from_env_lossy();
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    // This fails only if the program that hosts the command has a log already.
    let _ = match format {
        Format::Text => log.with_ansi(io::stderr().is_terminal()).try_init(),
        Format::Json => log.json().flatten_event(true).try_init(),
    };
}
