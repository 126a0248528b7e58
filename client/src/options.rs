//! How a client connects and behaves.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, io, process};

use croupier_proto::text::shorten;
use croupier_proto::{Error, limits};

/// What a client does about a pass that ended with failed records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnFailure {
    /// Logs a warning, and goes on.
    Warn,
    /// Gives [`Error::TasksFailed`](crate::Error::TasksFailed), once. If trainers gave up all of
    /// those records themselves, with [`fail`](crate::Client::fail), it only warns.
    #[default]
    Raise,
}

type WarningHook = Arc<dyn Fn(&str) + Send + Sync>;

/// A client's settings. The defaults come from the `CROUPIER_*` variables.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// The masters, separated by commas: `CROUPIER_ADDR`, or `127.0.0.1:7070`.
    pub addr: String,
    /// `CROUPIER_JOB`, or `default`.
    pub job: String,
    /// This trainer's label. By default it names the host, the process and the rank.
    pub name: String,
    /// How long to wait for a master, or for a storage outage to end: 10 minutes.
    pub timeout: Duration,
    /// Whether asking for more records acknowledges those delivered before. Turn it off if several
    /// threads take records, or if the work on them finishes later.
    pub auto_commit: bool,
    /// What to do about a pass that ended with failed records. By default that is an error.
    pub on_failure: OnFailure,
    /// The memory for decoded chunks: 256 MiB. One more chunk may be held beyond this budget.
    pub read_ahead_bytes: usize,
    /// Lets a Loader exceed `read_ahead_bytes` if its lanes need more. Set when the user has named
    /// no budget.
    #[doc(hidden)]
    pub read_ahead_follows_data: bool,
    /// Have the master read the files, which must be under its data roots.
    pub via_master: bool,
    /// The bearer token: `CROUPIER_TOKEN`.
    pub token: Option<String>,
    /// A file that holds the token, in place of `token`: `CROUPIER_TOKEN_FILE`.
    pub token_file: Option<PathBuf>,
    /// Use TLS, and trust this PEM authority: `CROUPIER_TLS_CA`. Without one, an `https://` address
    /// trusts the system's authorities.
    pub tls_ca: Option<PathBuf>,
    /// Use TLS, and show this PEM certificate: `CROUPIER_TLS_CLIENT_CERT`.
    pub tls_cert: Option<PathBuf>,
    /// The PEM key of `tls_cert`: `CROUPIER_TLS_CLIENT_KEY`.
    pub tls_key: Option<PathBuf>,
    /// Tables are read as columns, for [`Batch::table_rows`](crate::Batch::table_rows).
    #[doc(hidden)]
    pub keeps_columns: bool,
    /// Takes warnings in place of the log, on the caller's thread.
    #[doc(hidden)]
    pub on_warning: Option<WarningHook>,
    /// Called on the caller's thread during a wait. True ends the wait with `Interrupted`.
    #[doc(hidden)]
    pub interrupted: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
}

impl Options {
    /// The defaults for a private master, without the token and TLS variables, which are meant for
    /// a shared master.
    #[doc(hidden)]
    pub fn without_credentials() -> Self {
        Self {
            token: None,
            token_file: None,
            tls_ca: None,
            tls_cert: None,
            tls_key: None,
            ..Self::default()
        }
    }

    /// Fails if the caller's wait should end.
    #[doc(hidden)]
    pub fn check_interrupt(&self) -> Result<(), Error> {
        match &self.interrupted {
            Some(interrupted) if interrupted() => {
                Err(Error::Interrupted("the wait was interrupted".to_owned()))
            }
            _ => Ok(()),
        }
    }

    #[doc(hidden)]
    pub fn warn(&self, text: &str) {
        match &self.on_warning {
            Some(hook) => hook(text),
            None if tracing::enabled!(tracing::Level::WARN) => tracing::warn!("{text}"),
            // Failure is never silent, even in a program that has set up no log.
            None => drop(io::Write::write_all(
                &mut io::stderr(),
                format!("croupier: warning: {text}\n").as_bytes(),
            )),
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        let path = |name| {
            env::var_os(name)
                .filter(|value| !value.is_empty())
                .map(PathBuf::from)
        };
        Self {
            addr: variable("CROUPIER_ADDR").unwrap_or_else(|| "127.0.0.1:7070".to_owned()),
            job: variable("CROUPIER_JOB").unwrap_or_else(|| "default".to_owned()),
            name: trainer_name(),
            timeout: Duration::from_secs(600),
            auto_commit: true,
            on_failure: OnFailure::default(),
            read_ahead_bytes: 256 << 20,
            read_ahead_follows_data: false,
            via_master: false,
            token: variable("CROUPIER_TOKEN"),
            token_file: path("CROUPIER_TOKEN_FILE"),
            tls_ca: path("CROUPIER_TLS_CA"),
            tls_cert: path("CROUPIER_TLS_CLIENT_CERT"),
            tls_key: path("CROUPIER_TLS_CLIENT_KEY"),
            keeps_columns: false,
            on_warning: None,
            interrupted: None,
        }
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Under PyTorchJob, `RANK` may number the pod, so the name includes the host and the process.
fn trainer_name() -> String {
    let mut name = format!(
        "{}:{}",
        gethostname::gethostname().to_string_lossy(),
        process::id()
    );
    for (label, source) in [("rank", "RANK"), ("local", "LOCAL_RANK")] {
        if let Some(value) = variable(source) {
            name += &format!(" {label}={value}");
        }
    }
    shorten(&name, limits::NAME_BYTES)
}
