//! Finds the leading master, and finds it again after a failure.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use croupier_proto::text::printable;
use croupier_proto::v1::master_client::MasterClient;
use croupier_proto::{Error, dial, leader_hint, limits, protocol};
use croupier_records::sync::Mutex;
use tokio::time::{sleep, timeout};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Response, Status};

use crate::Options;
use crate::credentials::{self, Bearer};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The interval plus the timeout is how long a frozen or cut-off master goes unnoticed.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// The pauses after each round in which all addresses have failed.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(LONGEST_PAUSE)
    .with_max_times(8);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

pub type Stub = MasterClient<InterceptedService<Channel, Bearer>>;

pub struct Connection {
    addresses: Vec<String>,
    bearer: Bearer,
    tls: Option<ClientTlsConfig>,
    /// The last master that answered as leader.
    leader: Mutex<Option<(String, Stub)>>,
}

/// One request's search for a master that answers.
#[derive(Clone, Debug, Default)]
pub struct Search {
    /// When the first failed attempt ended.
    pub since: Option<Instant>,
    /// The last cause at each address.
    causes: BTreeMap<String, String>,
    /// The addresses that have failed in this round, and whether their TLS was at fault.
    round: BTreeMap<String, bool>,
    /// How many connections this search has opened to each address.
    dials: BTreeMap<String, usize>,
    hint: Option<String>,
    /// A count and not the backoff itself, which cannot be cloned.
    failed_rounds: usize,
}

impl Search {
    /// The addresses tried, and what went wrong at each.
    pub fn tried(&self) -> String {
        let causes = self
            .causes
            .iter()
            .map(|(address, cause)| format!("{address} ({cause})"));
        printable(&causes.collect::<Vec<_>>().join(", "))
    }

    pub fn gave_up(&self, after: Duration) -> Error {
        let tried = self.tried();
        Error::Unavailable(format!(
            "no master answered within {after:?}; tried {tried}. Start `croupier master`, or check the address"
        ))
    }

    fn failed(&mut self, address: String, cause: String, is_tls: bool) {
        self.since.get_or_insert_with(Instant::now);
        self.causes.insert(address.clone(), cause);
        self.round.insert(address, is_tls);
    }
}

impl Connection {
    pub fn new(options: &Options) -> Result<Self, Error> {
        let addresses = options
            .addr
            .split(',')
            .map(str::trim)
            .filter(|address| !address.is_empty());
        let connection = Self {
            addresses: addresses.map(str::to_owned).collect(),
            bearer: Bearer::new(options)?,
            tls: credentials::tls(options)?,
            leader: Mutex::new(None),
        };
        if connection.addresses.is_empty() {
            return Err(Error::InvalidArgument(
                "the master's address is empty; give HOST:PORT".to_owned(),
            ));
        }
        for address in &connection.addresses {
            connection.endpoint(address)?;
        }
        Ok(connection)
    }

    /// Sends a request to one master, and waits for `attempt_timeout` at most. `Unavailable` means
    /// that another attempt, with the same search, may do better.
    pub async fn attempt<T, F>(
        &self,
        search: &mut Search,
        attempt_timeout: Duration,
        send: impl FnOnce(Stub) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let known = self
            .leader
            .lock()
            .clone()
            .filter(|(address, _)| !search.round.contains_key(address));
        let (address, stub) = match known {
            Some(known) => known,
            None => self.connect_to_next(search).await?,
        };
        let reply = timeout(attempt_timeout, send(stub.clone())).await;
        let status = match reply.unwrap_or_else(|_| {
            Err(Status::deadline_exceeded(format!(
                "no reply in {attempt_timeout:?}"
            )))
        }) {
            Ok(response) => {
                protocol::check_master(&address, response.metadata())?;
                *self.leader.lock() = Some((address, stub));
                return Ok(response.into_inner());
            }
            Err(status) => status,
        };
        search.hint = leader_hint(&status);
        let error = Error::from(status.clone());
        // Check the protocol only on the leader's own errors, which have details. An overtaken
        // call's error has details too, but is made by this client.
        let is_leaders = !matches!(
            error,
            Error::Unavailable(_) | Error::Unauthenticated(_) | Error::Interrupted(_)
        );
        if is_leaders && !status.details().is_empty() {
            protocol::check_master(&address, status.metadata())?;
        }
        if let Error::Unavailable(cause) = &error {
            self.leader.lock().take_if(|(leader, _)| *leader == address);
            // TLS 1.3 refuses a client's certificate after the handshake, and HTTP/2 keeps only the
            // text.
            let is_tls = cause.starts_with("received fatal alert");
            let advice = if is_tls {
                "; the master's log says why"
            } else {
                ""
            };
            search.failed(address, format!("{cause}{advice}"), is_tls);
        }
        Err(error)
    }

    async fn connect_to_next(&self, search: &mut Search) -> Result<(String, Stub), Error> {
        let mut candidates = search
            .hint
            .take()
            .into_iter()
            .chain(self.addresses.iter().cloned());
        let address = match candidates.find(|address| !search.round.contains_key(address)) {
            Some(address) => address,
            None if search.round.values().all(|&is_tls| is_tls) => {
                return Err(Error::Unauthenticated(format!(
                    "TLS failed with {}",
                    search.tried()
                )));
            }
            None => {
                search.round.clear();
                let pause = BACKOFF.build().nth(search.failed_rounds);
                search.failed_rounds += 1;
                sleep(pause.unwrap_or(LONGEST_PAUSE)).await;
                self.addresses[0].clone()
            }
        };
        let dials = search.dials.entry(address.clone()).or_default();
        let earlier = std::mem::replace(dials, *dials + 1);
        match self.connect(&address, earlier).await {
            Ok(stub) => Ok((address, stub)),
            Err((cause, is_tls)) => {
                search.failed(address, cause.clone(), is_tls);
                Err(Error::Unavailable(cause))
            }
        }
    }

    /// Fails with the cause, and whether TLS refused.
    async fn connect(&self, address: &str, earlier: usize) -> Result<Stub, (String, bool)> {
        let endpoint = self
            .endpoint(address)
            .map_err(|error| (error.to_string(), false))?;
        let channel = timeout(CONNECT_TIMEOUT, dial::connect(&endpoint, earlier)).await;
        let channel = channel
            .map_err(|_| ("the connection timed out".to_owned(), false))?
            .map_err(|error| {
                let cause = root_cause(&error);
                let kind = cause.downcast_ref::<io::Error>().map(io::Error::kind);
                (
                    dial::with_cure(&cause.to_string()),
                    kind == Some(io::ErrorKind::InvalidData),
                )
            })?;
        Ok(MasterClient::with_interceptor(channel, self.bearer.clone())
            .max_decoding_message_size(limits::REPLY_BYTES))
    }

    fn endpoint(&self, address: &str) -> Result<Endpoint, Error> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let endpoint = parse_address(address, scheme)?
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        let Some(tls) = self.tls.clone() else {
            return Ok(endpoint);
        };
        endpoint.tls_config(tls).map_err(|error| {
            Error::InvalidArgument(format!("cannot use the TLS files: {}", root_cause(&error)))
        })
    }
}

/// Fails unless `address` is a valid address for a master.
pub fn check_address(address: &str) -> Result<(), Error> {
    parse_address(address, "http").map(drop)
}

/// Takes `HOST:PORT`, or a URL without a path. `scheme` replaces the URL's own.
fn parse_address(address: &str, scheme: &str) -> Result<Endpoint, Error> {
    let in_url = (address.strip_prefix("https://")).or(address.strip_prefix("http://"));
    let authority = in_url.unwrap_or(address);
    let has_default_port = in_url.is_some() && !authority.contains(':');
    let is_valid = |endpoint: &Endpoint| {
        let uri = endpoint.uri();
        let has_host = uri.host().is_some_and(|host| !host.is_empty());
        has_host && (uri.port().is_some() || has_default_port) && uri.path() == "/"
    };
    let endpoint = Endpoint::from_shared(format!("{scheme}://{authority}")).ok();
    endpoint.filter(is_valid).ok_or_else(|| {
        Error::InvalidArgument(format!(
            "{address:?} is not a master's address; write HOST:PORT"
        ))
    })
}

fn root_cause<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> &'a (dyn std::error::Error + 'static) {
    error.source().map_or(error, root_cause)
}
