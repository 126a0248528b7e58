//! State in etcd, shared by masters that elect one leader.
//!
//! | Key | Holds |
//! |---|---|
//! | `PREFIX/@leader` | The leader's address, under its lease |
//! | `PREFIX/@sequence` | The number of the leader's last write, under the same lease |
//! | `PREFIX/@state/KEY` | The store's contents |
//!
//! A prefix may not contain `@`, so no prefix's keys lie among another's.

mod cluster;
mod election;
mod lease;
mod term;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;

use self::cluster::Cluster;
use super::{Backend, Stalls, Store, StoreError};

const LONGEST_LEASE: Duration = Duration::from_secs(3600);

/// How to reach etcd, and who this master is.
#[derive(Clone, Default)]
pub struct EtcdOptions {
    /// The members' client URLs. One without a scheme uses TLS if a TLS file is given.
    pub endpoints: Vec<String>,
    /// Masters with the same prefix share their state and elect one leader.
    pub prefix: String,
    /// How long a silent leader keeps its place, in whole seconds. etcd may raise it.
    pub lease_ttl: Duration,
    /// The address at which trainers reach this master.
    pub advertise: String,
    /// The PEM file of the authority that signed etcd's certificates, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// The PEM files of a client certificate and of its key.
    pub identity_files: Option<(PathBuf, PathBuf)>,
    /// An etcd user's name and password.
    pub user: Option<(String, String)>,
}

/// One master's place among those that share an etcd prefix.
pub struct Etcd {
    cluster: Arc<Cluster>,
    keys: Keys,
    lease_seconds: i64,
    advertise: String,
}

impl Etcd {
    /// Checks the options and reads the TLS files. [`Backend::lead`] makes the first connection.
    pub fn new(options: EtcdOptions) -> Result<Etcd, StoreError> {
        let ttl = options.lease_ttl;
        if ttl.is_zero() || ttl.subsec_nanos() != 0 || ttl > LONGEST_LEASE {
            return Err(StoreError::Fatal(format!(
                "--lease-ttl is {ttl:?}, but must be whole seconds from 1s to 1h, such as 5s"
            )));
        }
        Ok(Etcd {
            keys: Keys::under(&options.prefix)?,
            cluster: Arc::new(Cluster::new(&options)?),
            lease_seconds: ttl.as_secs() as i64,
            advertise: options.advertise,
        })
    }
}

#[async_trait]
impl Backend for Etcd {
    async fn lead(
        &mut self,
        leader: &watch::Sender<Option<String>>,
    ) -> Result<Box<dyn Store>, StoreError> {
        Ok(Box::new(self.campaign(leader).await?))
    }

    fn stalls(&self) -> Stalls {
        self.cluster.stalls.clone()
    }
}

#[derive(Clone)]
struct Keys {
    leader: String,
    sequence: String,
    state: String,
}

impl Keys {
    fn under(prefix: &str) -> Result<Keys, StoreError> {
        if prefix.is_empty() || prefix.len() > 256 || prefix.contains('@') {
            return Err(StoreError::Fatal(
                "--etcd-prefix must be 1 to 256 bytes long and hold no '@', such as /croupier"
                    .into(),
            ));
        }
        let prefix = prefix.trim_end_matches('/');
        Ok(Keys {
            leader: format!("{prefix}/@leader"),
            sequence: format!("{prefix}/@sequence"),
            state: format!("{prefix}/@state/"),
        })
    }
}
