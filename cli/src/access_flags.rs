//! The flags that say who may reach a master.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use croupier_master::{Config, Tls};

/// The token has no flag of its own, because any user can read a command line.
const TOKEN_VARIABLE: &str = "CROUPIER_TOKEN";
const TOKEN_BYTES: usize = 4096;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Access")]
pub struct AccessFlags {
    /// Let in only those who give the token in this file. CROUPIER_TOKEN can hold the token instead
    #[arg(long, env = "CROUPIER_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Use TLS, with this PEM certificate chain
    #[arg(
        long,
        env = "CROUPIER_TLS_CERT",
        value_name = "FILE",
        requires = "tls_key"
    )]
    tls_cert: Option<PathBuf>,
    /// The PEM key of --tls-cert
    #[arg(
        long,
        env = "CROUPIER_TLS_KEY",
        value_name = "FILE",
        requires = "tls_cert"
    )]
    tls_key: Option<PathBuf>,
    /// Let in only those with a certificate from this PEM authority
    #[arg(
        long,
        env = "CROUPIER_TLS_CLIENT_CA",
        value_name = "FILE",
        requires = "tls_cert"
    )]
    tls_client_ca: Option<PathBuf>,
    /// Without a token, serve other users and machines. Anyone can then read the data and delete jobs
    #[arg(long, env = "CROUPIER_INSECURE", value_parser = clap::builder::BoolishValueParser::new())]
    insecure: bool,
}

impl AccessFlags {
    /// Adds the token and TLS to `config`.
    pub fn apply(&self, config: &mut Config) -> anyhow::Result<()> {
        config.token = self.token()?;
        config.insecure = self.insecure;
        if let (Some(certificate), Some(key)) = (&self.tls_cert, &self.tls_key) {
            config.tls = Some(Tls::load(certificate, key, self.tls_client_ca.as_deref())?);
        }
        Ok(())
    }

    /// Refuses to put files within reach of strangers by accident.
    pub fn check_exposure(&self, address: SocketAddr, config: &Config) -> anyhow::Result<()> {
        if address.ip().to_canonical().is_loopback() {
            return Ok(());
        }
        let guarded = config.token.is_some() || self.tls_client_ca.is_some();
        let mut missing = Vec::new();
        if !guarded && !self.insecure {
            missing.push(
                "a token (set CROUPIER_TOKEN or --token-file; or pass --insecure to let anyone in)",
            );
        }
        if config.data_roots.is_empty() {
            missing.push("a --data-root (the folder or URL that holds the data)");
        }
        if !missing.is_empty() {
            bail!(
                "other machines can reach {address}, so the master needs {}",
                missing.join(" and ")
            );
        }
        if !guarded {
            tracing::warn!(
                "--insecure: anyone who reaches {address} can read the data and delete jobs"
            );
        }
        Ok(())
    }

    fn token(&self) -> anyhow::Result<Option<String>> {
        let (text, source) = match (&self.token_file, std::env::var_os(TOKEN_VARIABLE)) {
            (Some(path), _) => {
                let text = std::fs::read_to_string(path);
                (
                    text.with_context(|| format!("cannot read the token file {path:?}"))?,
                    format!("{path:?}"),
                )
            }
            (None, Some(text)) if !text.is_empty() => (
                text.to_string_lossy().into_owned(),
                TOKEN_VARIABLE.to_owned(),
            ),
            (None, _) => return Ok(None),
        };
        let token = text.trim_start_matches('\u{feff}').trim();
        ensure!(
            !token.is_empty(),
            "the token in {source} is empty; make one with `openssl rand -hex 32`"
        );
        ensure!(
            token.len() <= TOKEN_BYTES && token.bytes().all(|byte| matches!(byte, b' '..=b'~')),
            "the token in {source} must be one line of at most {TOKEN_BYTES} printable ASCII characters"
        );
        Ok(Some(token.to_owned()))
    }
}
