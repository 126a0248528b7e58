//! The flags of every command that talks to a master.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use croupier_client::Options;

use crate::terminal;

/// How long a command that someone is waiting on tries to reach a master.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct ClientFlags {
    /// The master's address, and those of its standbys. https:// turns TLS on
    #[arg(long, global = true, env = "CROUPIER_ADDR", value_name = "ADDR,ADDR")]
    #[arg(default_value = "127.0.0.1:7070")]
    addr: String,
    /// The job's name [default: "default"; for status, all jobs]
    #[arg(long, global = true, env = "CROUPIER_JOB", value_name = "NAME")]
    pub job: Option<String>,
    /// Give up when no master answers for this long [default: 10m for read and job wait, otherwise
    /// 3s]. For job wait, it limits the whole wait
    #[arg(long, global = true, env = "CROUPIER_TIMEOUT", value_name = "DURATION")]
    #[arg(value_parser = positive_duration)]
    pub timeout: Option<Duration>,
    /// Take the bearer token from this file, in place of CROUPIER_TOKEN
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Use TLS, and trust this PEM authority
    #[arg(long, global = true, env = "CROUPIER_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Use TLS, and show this PEM certificate to the master
    #[arg(
        long,
        global = true,
        env = "CROUPIER_TLS_CLIENT_CERT",
        value_name = "FILE"
    )]
    tls_cert: Option<PathBuf>,
    /// The PEM key of --tls-cert
    #[arg(
        long,
        global = true,
        env = "CROUPIER_TLS_CLIENT_KEY",
        value_name = "FILE"
    )]
    tls_key: Option<PathBuf>,
}

impl ClientFlags {
    /// For a trainer, which waits out a master's restart.
    pub fn trainer_options(&self) -> Options {
        // The defaults already include CROUPIER_TOKEN and CROUPIER_TOKEN_FILE.
        let mut options = Options::default();
        options.addr = self.addr.clone();
        options.job = self.job.clone().unwrap_or(options.job);
        options.timeout = self.timeout.unwrap_or(options.timeout);
        if self.token_file.is_some() {
            options.token = None;
            options.token_file = self.token_file.clone();
        }
        options.tls_ca = self.tls_ca.clone();
        options.tls_cert = self.tls_cert.clone();
        options.tls_key = self.tls_key.clone();
        options.on_warning = Some(Arc::new(|message| terminal::warning(message)));
        options
    }

    /// For a command that should fail quickly without a master.
    pub fn command_options(&self) -> Options {
        let mut options = self.trainer_options();
        options.timeout = self.timeout.unwrap_or(COMMAND_TIMEOUT);
        options
    }
}

/// Parses a duration such as `10s` or `1h 30m`.
pub fn positive_duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    match humantime::parse_duration(text) {
        Ok(duration) if (Duration::from_millis(1)..=YEAR).contains(&duration) => Ok(duration),
        Ok(_) => Err("it must be between 1ms and 365d".to_owned()),
        Err(error) => Err(error.to_string()),
    }
}
