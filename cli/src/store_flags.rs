//! The flags that choose where a master keeps its state.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use croupier_master::store::{Backend, Embedded, Etcd, EtcdOptions, StoreError};

/// A folder, or etcd.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "State")]
pub struct StoreFlags {
    /// Keep the state in this folder
    #[arg(long, env = "CROUPIER_STATE_DIR", value_name = "DIR")]
    #[arg(default_value = "croupier-state", conflicts_with = "etcd")]
    state_dir: PathBuf,
    /// Keep the state in etcd. Masters that share it elect a leader, and the others stand by
    #[arg(long, env = "CROUPIER_ETCD", value_name = "URL,URL")]
    #[arg(value_delimiter = ',')]
    etcd: Vec<String>,
    /// The start of all keys in etcd
    #[arg(long, env = "CROUPIER_ETCD_PREFIX", value_name = "PREFIX")]
    #[arg(default_value = "/croupier", requires = "etcd")]
    etcd_prefix: String,
    /// How long a standby waits for a leader that has fallen silent, in whole seconds
    #[arg(long, env = "CROUPIER_LEASE_TTL", value_name = "DURATION")]
    #[arg(default_value = "5s", value_parser = humantime::parse_duration, requires = "etcd")]
    lease_ttl: Duration,
    /// Where standbys send trainers while this master leads [default: the --listen address, with
    /// the host's name in place of 0.0.0.0]
    #[arg(long, env = "CROUPIER_ADVERTISE", value_name = "ADDR", value_parser = advertised)]
    advertise: Option<String>,
    /// Trust this PEM authority for etcd's certificates, in place of the system's
    #[arg(long, env = "CROUPIER_ETCD_CACERT", value_name = "FILE")]
    #[arg(requires = "etcd")]
    etcd_cacert: Option<PathBuf>,
    /// Show this PEM certificate to etcd
    #[arg(long, env = "CROUPIER_ETCD_CERT", value_name = "FILE")]
    #[arg(requires_all = ["etcd", "etcd_key"])]
    etcd_cert: Option<PathBuf>,
    /// The PEM key of --etcd-cert
    #[arg(long, env = "CROUPIER_ETCD_KEY", value_name = "FILE")]
    #[arg(requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
    /// Sign in to etcd as this user
    #[arg(long, env = "CROUPIER_ETCD_USER", value_name = "NAME")]
    #[arg(requires_all = ["etcd", "etcd_password"])]
    etcd_user: Option<String>,
    /// The password of --etcd-user. Prefer the variable, which other users cannot see
    #[arg(long, env = "CROUPIER_ETCD_PASSWORD", value_name = "PASSWORD")]
    #[arg(hide_env_values = true, requires = "etcd_user")]
    etcd_password: Option<String>,
}

impl StoreFlags {
    /// The store of a master that listens at `address`.
    pub fn open(self, address: SocketAddr) -> Result<Box<dyn Backend>, StoreError> {
        if self.etcd.is_empty() {
            return Ok(Box::new(Embedded::open(&self.state_dir)?));
        }
        Ok(Box::new(Etcd::new(EtcdOptions {
            endpoints: self.etcd,
            prefix: self.etcd_prefix,
            lease_ttl: self.lease_ttl,
            advertise: self.advertise.unwrap_or_else(|| reachable(address)),
            ca_file: self.etcd_cacert,
            identity_files: self.etcd_cert.zip(self.etcd_key),
            user: self.etcd_user.zip(self.etcd_password),
        })?))
    }
}

/// Checks `--advertise` now, or a mistake would show only when a standby redirects a trainer.
fn advertised(text: &str) -> Result<String, croupier_client::Error> {
    croupier_client::check_address(text).map(|()| text.to_owned())
}

fn reachable(address: SocketAddr) -> String {
    if !address.ip().is_unspecified() {
        return address.to_string();
    }
    let host = gethostname::gethostname();
    format!("{}:{}", host.to_string_lossy(), address.port())
}
