//! The etcd store's options.

use std::path::PathBuf;
use std::time::Duration;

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
