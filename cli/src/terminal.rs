//! Data goes to stdout, and all else to stderr. Neither panics once its reader has gone.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Context;
use croupier_proto::text::printable;
use croupier_records::without_secrets;

/// Writes to stdout, and says whether it is still read. A reader that has seen enough, such as
/// `head`, is no error.
pub fn print(data: impl AsRef<[u8]>) -> anyhow::Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(data.as_ref())
        .and_then(|()| stdout.flush())
    {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(error).context("cannot write to standard output"),
    }
}

/// Writes one line to stderr. It may quote names and causes, so control characters are escaped,
/// and URLs lose their secrets.
pub fn say(message: impl Display) {
    let line = printable(&without_secrets(&message.to_string())) + "\n";
    let _ = io::stderr().write_all(line.as_bytes());
}

pub fn warning(message: impl Display) {
    say(format_args!("warning: {message}"));
}

pub fn error(message: impl Display) {
    say(format_args!("error: {message}"));
}

/// Such as "1 file" or "2 files".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
