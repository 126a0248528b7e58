//! Calls to etcd: one member at a time, the next after a fault, and what each fault means.
//!
//! etcd-client balances without health checks and retries nothing, so each member has its own
//! client here. Every call has a deadline, which finds a silent member without HTTP/2 pings.

use std::error::Error as _;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use croupier_proto::dial;
use etcd_client::{Channel, Client, ConnectOptions, Error};
use parking_lot::Mutex;
use tonic::Code;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use super::options::EtcdOptions;
use crate::store::{Stalls, StoreError};

/// A call's first deadline. It doubles at each miss, so that a slow etcd can still answer.
const FIRST_DEADLINE: Duration = Duration::from_secs(1);
const LAST_DEADLINE: Duration = Duration::from_secs(16);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LAST_PAUSE: Duration = Duration::from_millis(250);
const FULL_PAUSE: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// Why a call failed. After any of these but `Fatal`, a write may yet take effect.
#[derive(Debug)]
pub(super) enum Fault {
    /// The deadline passed.
    Silent,
    /// Another member, or a later try, may do better.
    Transient(String),
    /// etcd has reached its quota.
    Full,
    /// The lease has expired or was revoked.
    LeaseGone,
    /// The operator must change something. The text says what.
    Fatal(String),
}

pub(super) fn deposed() -> StoreError {
    StoreError::TermEnded("etcd no longer names this master as the leader".into())
}

pub(super) struct Cluster {
    members: Vec<Member>,
    user: Option<(String, String)>,
    /// Counts the moves from member to member, so that calls which fail together move once.
    turn: AtomicUsize,
    /// When the present trouble was last logged.
    warned_at: Mutex<Option<Instant>>,
    pub stalls: Stalls,
}

struct Member {
    endpoint: Endpoint,
    client: Mutex<Option<Client>>,
}

impl Cluster {
    pub(super) fn new(options: &EtcdOptions) -> Result<Cluster, StoreError> {
        let tls = tls_config(options)?;
        let urls = options.endpoints.iter().map(|url| url.trim());
        let members = urls
            .filter(|url| !url.is_empty())
            .map(|url| {
                Ok(Member {
                    endpoint: endpoint(url, tls.as_ref()).map_err(StoreError::Fatal)?,
                    client: Mutex::new(None),
                })
            })
            .collect::<Result<Vec<_>, _>>()?;
        if members.is_empty() {
            return Err(StoreError::Fatal(
                "--etcd needs at least one URL, such as http://127.0.0.1:2379".into(),
            ));
        }
        Ok(Cluster {
            members,
            user: options.user.clone(),
            turn: AtomicUsize::new(0),
            warned_at: Mutex::new(None),
            stalls: Stalls::default(),
        })
    }

    /// Repeats `call` until it succeeds, or until its lease is gone or a fault is fatal.
    pub(super) async fn retry<T, F>(&self, call: impl Fn(Client) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut deadlines = doubling(FIRST_DEADLINE, LAST_DEADLINE);
        let mut pauses = doubling(FIRST_PAUSE, LAST_PAUSE);
        let mut deadline = deadlines.next().unwrap_or(LAST_DEADLINE);
        let mut stall = None;
        loop {
            let turn = self.turn();
            let mut pause = pauses.next().unwrap_or(LAST_PAUSE);
            let mut brief = "etcd is out of reach";
            let trouble = match self.attempt(turn, deadline, &call).await {
                Ok(answer) => {
                    if stall.is_some() && self.warned_at.lock().take().is_some() {
                        tracing::info!("etcd works again, at {}", self.url(turn));
                    }
                    return Ok(answer);
                }
                Err(Fault::Fatal(advice)) => return Err(StoreError::Fatal(advice)),
                Err(Fault::LeaseGone) => return Err(deposed()),
                Err(Fault::Full) => {
                    (pause, brief) = (FULL_PAUSE, "etcd is full");
                    "is full. Nothing is lost, and the master resumes by itself after \
                     `etcdctl compact REVISION`, `etcdctl defrag --cluster` and `etcdctl alarm \
                     disarm`. Run etcd with --auto-compaction-retention to keep it from filling"
                        .to_owned()
                }
                Err(Fault::Silent) => {
                    let trouble = format!("gave no answer in {deadline:?}; still trying");
                    deadline = deadlines.next().unwrap_or(LAST_DEADLINE);
                    trouble
                }
                Err(Fault::Transient(cause)) => format!("cannot be used ({cause}); still trying"),
            };
            let trouble = format!("etcd at {} {trouble}", self.url(turn));
            self.warn(&trouble);
            self.stalls.note(&mut stall, brief, &trouble);
            tokio::time::sleep(pause).await;
        }
    }

    /// Makes `call` once, on the member whose turn it is, and moves on if that member fails.
    pub(super) async fn attempt<T, F>(
        &self,
        turn: usize,
        deadline: Duration,
        call: impl FnOnce(Client) -> F,
    ) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let call = async { call(self.client(turn).await?).await };
        let fault = match tokio::time::timeout(deadline, call).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => self.classify(&error),
            Err(_) => Fault::Silent,
        };
        if matches!(fault, Fault::Silent | Fault::Transient(_)) {
            self.move_on(turn);
        }
        Err(fault)
    }

    pub(super) fn turn(&self) -> usize {
        self.turn.load(Ordering::Relaxed)
    }

    /// Turns to the next member, unless another call has done so since `turn`.
    ///
    /// The connection is given up too. One URL may stand for several members, so a new connection
    /// may reach another, and it brings a new token. Calls that are under way keep the old one.
    pub(super) fn move_on(&self, turn: usize) {
        let order = Ordering::Relaxed;
        let mut client = self.member(turn).client.lock();
        let moved = self.turn.compare_exchange(turn, turn + 1, order, order);
        if moved.is_ok() {
            *client = None;
        }
    }

    fn member(&self, turn: usize) -> &Member {
        &self.members[turn % self.members.len()]
    }

    fn url(&self, turn: usize) -> String {
        let url = self.member(turn).endpoint.uri().to_string();
        url.trim_end_matches('/').to_owned()
    }

    fn warn(&self, trouble: &str) {
        let mut warned_at = self.warned_at.lock();
        if warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            *warned_at = Some(Instant::now());
            tracing::warn!("{trouble}");
        }
    }

    async fn client(&self, turn: usize) -> Result<Client, Error> {
        let member = self.member(turn);
        if let Some(client) = &*member.client.lock() {
            return Ok(client.clone());
        }
        let rounds = turn / self.members.len();
        let channel = Channel::Tonic(dial::connect(&member.endpoint, rounds).await?);
        // A member that is cut off from the others then refuses at once.
        let options = ConnectOptions::new()
            .with_require_leader(true)
            .with_auto_token_refresh(true);
        let mut client = Client::from_channel(channel, Some(options)).await?;
        match client.update_user(self.user.clone()).await {
            // Not an error: masters may be given credentials before etcd's authentication is turned
            // on.
            Err(Error::GRpcStatus(status))
                if status.message().ends_with("authentication is not enabled") => {}
            other => other?,
        }
        let mut kept = member.client.lock();
        // A connection that was given up while it opened must not replace a later one.
        if self.turn() == turn {
            *kept = Some(client.clone());
        }
        Ok(client)
    }

    /// Classifies an error by its message, because etcd uses one status code for different faults.
    fn classify(&self, error: &Error) -> Fault {
        let status = match error {
            Error::GRpcStatus(status) => status,
            Error::LeaseKeepAliveError(text) if text == "lease not found" => {
                return Fault::LeaseGone;
            }
            Error::TransportError(error) => return Fault::Transient(root_cause(error)),
            other => return Fault::Transient(other.to_string()),
        };
        let message = status.message();
        let says = |text| message.contains(text);
        let fatal =
            |advice| Fault::Fatal(format!("etcd refused this master ({message}). {advice}"));
        if says("database space exceeded") {
            Fault::Full
        } else if says("requested lease not found") {
            Fault::LeaseGone
        } else if says("authentication failed") {
            fatal("Check --etcd-user and its password")
        } else if says("user name is empty") && self.user.is_none() {
            fatal("Give --etcd-user and its password")
        } else if status.code() == Code::PermissionDenied {
            fatal("Its etcd user needs a role with readwrite permission on --etcd-prefix")
        } else if says("request is too large")
            || says("too many operations")
            || says("received message larger than max")
        {
            fatal("etcd's --max-request-bytes and --max-txn-ops must be at least their defaults")
        } else {
            Fault::Transient(status.source().map_or(message.to_owned(), root_cause))
        }
    }
}

/// Durations that double from `first`, and then stay at `last`.
fn doubling(first: Duration, last: Duration) -> impl Iterator<Item = Duration> {
    ExponentialBuilder::new()
        .with_min_delay(first)
        .with_max_delay(last)
        .without_max_times()
        .build()
}

/// The outer layers of a transport error say only "transport error".
fn root_cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    dial::with_cure(&error.to_string())
}

fn tls_config(options: &EtcdOptions) -> Result<Option<ClientTlsConfig>, StoreError> {
    let read = |flag: &str, path: &Path| match std::fs::read_to_string(path) {
        Ok(pem) if pem.contains("-----BEGIN ") => Ok(pem),
        Ok(_) => Err(StoreError::Fatal(format!("{flag} {path:?} is not PEM"))),
        Err(error) => Err(StoreError::Fatal(format!(
            "cannot read {flag} {path:?} as PEM: {error}"
        ))),
    };
    let tls = match &options.ca_file {
        Some(ca) => {
            ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read("--etcd-cacert", ca)?))
        }
        None if options.identity_files.is_some() => ClientTlsConfig::new().with_native_roots(),
        None => return Ok(None),
    };
    let Some((cert, key)) = &options.identity_files else {
        return Ok(Some(tls));
    };
    let identity = Identity::from_pem(read("--etcd-cert", cert)?, read("--etcd-key", key)?);
    Ok(Some(tls.identity(identity)))
}

fn endpoint(url: &str, tls: Option<&ClientTlsConfig>) -> Result<Endpoint, String> {
    if url.contains('@') {
        // The URL is not repeated, because it may hold a password.
        return Err("a URL in --etcd names a user. Use --etcd-user for that".into());
    }
    let malformed = || format!("{url:?} in --etcd is not a URL such as http://127.0.0.1:2379");
    let default_scheme = if tls.is_some() { "https" } else { "http" };
    let (scheme, address) = url.split_once("://").unwrap_or((default_scheme, url));
    let endpoint =
        Endpoint::from_shared(format!("{scheme}://{address}")).map_err(|_| malformed())?;
    let uri = endpoint.uri();
    let host = uri.host().unwrap_or_default();
    let has_bad_port = uri.port().is_none() && uri.authority().is_some_and(|all| all != host);
    if host.is_empty() || has_bad_port || uri.path() != "/" {
        return Err(malformed());
    }
    let tls = match (uri.scheme_str(), tls) {
        (Some("http"), None) => return Ok(endpoint),
        (Some("http"), Some(_)) => {
            return Err(format!(
                "{url:?} in --etcd is not encrypted, but TLS files were given. Use https://"
            ));
        }
        (Some("https"), Some(tls)) => tls.clone(),
        (Some("https"), None) => ClientTlsConfig::new().with_native_roots(),
        _ => return Err(malformed()),
    };
    endpoint.tls_config(tls).map_err(|error| {
        format!(
            "cannot set up TLS for {url:?}: {}. Check --etcd-cacert, --etcd-cert and --etcd-key",
            root_cause(&error)
        )
    })
}
