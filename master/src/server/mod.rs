//! Puts the driver and the service behind a socket.

mod connections;
mod guard;
#[cfg(target_os = "linux")]
mod peer_user;
mod protocol;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use axum::middleware::from_fn_with_state;
use croupier_proto::limits;
use croupier_proto::v1::master_server::MasterServer;
use croupier_records::Storage;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic_health::server::HealthReporter;

use self::connections::Port;
use self::guard::{Guard, Transport};
pub use self::tls::Tls;
use crate::driver::Driver;
use crate::indexer::Indexer;
use crate::queue::{Millis, Settings};
use crate::service::Service;
use crate::store::{Backend, StoreError};
use crate::web::{self, Traffic};

/// The largest health request. It is small, because anyone may send one.
const PROBE_BYTES: usize = 1024;
const SHORTEST_TRAINER_TIMEOUT: Duration = Duration::from_millis(100);

/// A master's settings.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// How long a trainer may be silent before it loses its leases.
    pub trainer_timeout: Duration,
    /// How long a trainer may consume nothing while another waits for its work.
    pub task_timeout: Duration,
    /// How many failures in a row move a range to failed.
    pub max_failures: u32,
    /// The folders and URLs that data sets must lie under. Without any, the master indexes
    /// whatever it can read, and serves no records itself.
    pub data_roots: Vec<String>,
    /// The bearer token that every request must give, except health probes.
    pub token: Option<String>,
    /// Without a token or client certificates, lets in anyone, and not only this process's user.
    pub insecure: bool,
    /// If set, every request must use TLS, except health probes.
    pub tls: Option<Tls>,
    /// The data roots that were last resolved, and the storage under them.
    pub(crate) resolved: Option<(Vec<String>, Arc<Storage>)>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            trainer_timeout: Duration::from_secs(10),
            task_timeout: Duration::from_secs(20 * 60),
            max_failures: 3,
            data_roots: Vec::new(),
            token: None,
            insecure: false,
            tls: None,
            resolved: None,
        }
    }
}

impl Config {
    /// Checks the settings as [`serve`] would, so that a mistake shows before a store is created.
    pub fn check(&mut self) -> Result<(), ServeError> {
        self.settings()?;
        self.storage().map(drop)
    }

    /// Resolves the data roots, unless that is done already.
    fn storage(&mut self) -> Result<Arc<Storage>, ServeError> {
        if let Some((roots, storage)) = &self.resolved
            && *roots == self.data_roots
        {
            return Ok(storage.clone());
        }
        let storage = Storage::with_roots(&self.data_roots)
            .map_err(|error| ServeError::Config(error.to_string()))?;
        // After 20 s of storage trouble the caller gets the error. Its client warns, and retries
        // until its own timeout.
        let storage = storage.with_patience(Duration::from_secs(20), |why| tracing::warn!("{why}"));
        let storage = Arc::new(storage.with_index_cache());
        self.resolved = Some((self.data_roots.clone(), storage.clone()));
        Ok(storage)
    }

    fn settings(&self) -> Result<Settings, ServeError> {
        let refuse = |why: &str| Err(ServeError::Config(why.to_owned()));
        if self.trainer_timeout < SHORTEST_TRAINER_TIMEOUT {
            return refuse(&format!(
                "--trainer-timeout must be at least {SHORTEST_TRAINER_TIMEOUT:?}"
            ));
        }
        if self.task_timeout.as_millis() == 0 {
            return refuse("--task-timeout must be at least 1ms");
        }
        if self.max_failures == 0 {
            return refuse("--max-failures must be at least 1");
        }
        let millis =
            |duration: Duration| duration.as_millis().min(limits::COUNTER.into()) as Millis;
        Ok(Settings {
            trainer_timeout: millis(self.trainer_timeout),
            task_timeout: millis(self.task_timeout),
            max_failures: self.max_failures,
        })
    }
}

/// Why a master stopped before it was told to.
#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    /// A setting makes no sense.
    #[error("{0}")]
    Config(String),
    /// The state cannot be used.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A fault in Croupier.
    #[error("the master broke down: {0}")]
    Internal(String),
}

fn internal(error: impl ToString) -> ServeError {
    ServeError::Internal(error.to_string())
}

/// Runs a master until `shutdown`. It then gives up the lead at once, and returns within seconds.
pub async fn serve(
    listener: TcpListener,
    backend: Box<dyn Backend>,
    mut config: Config,
    shutdown: CancellationToken,
) -> Result<(), ServeError> {
    let settings = config.settings()?;
    let storage = config.storage()?;
    let stop = shutdown.child_token();
    let _stop_when_dropped = stop.clone().drop_guard();

    let indexer = Indexer::new(storage.clone(), stop.clone());
    let (driver, handle) = Driver::new(settings, indexer.clone());
    let leading = handle.leading();
    let service = Service::new(
        handle,
        backend.stalls(),
        indexer,
        (!config.data_roots.is_empty()).then_some(storage),
    );
    let traffic = Traffic::default();
    let (pages, observe) = web::pages(service.clone(), traffic.clone());
    let least_transport = config
        .tls
        .as_ref()
        .map_or(Transport::Plain, |tls| tls.least_transport);
    let on_loopback = listener
        .local_addr()
        .map_err(internal)?
        .ip()
        .to_canonical()
        .is_loopback();
    let check_protocol = from_fn_with_state(service.clone(), protocol::check);
    let grpc = routes(service, leading).await?.prepare().into_axum_router();
    let port = Port {
        guard: Guard::new(config.token.as_deref(), least_transport, on_loopback)
            .for_own_user(!config.insecure),
        tls: config.tls,
        grpc: grpc.layer(check_protocol),
        pages,
        traffic,
        last_logged: Default::default(),
    };

    tokio::spawn(stop.clone().run_until_cancelled_owned(observe));
    let driver = tokio::spawn(driver.run(backend, stop.clone()));
    let drive = async {
        let driven = driver.await;
        stop.cancel();
        driven.map_err(internal)?.map_err(ServeError::from)
    };
    tokio::join!(drive, port.serve(listener, stop.clone())).0
}

async fn routes(service: Service, leading: watch::Receiver<bool>) -> Result<Routes, ServeError> {
    let master = MasterServer::new(service)
        .max_decoding_message_size(limits::REQUEST_BYTES)
        .max_encoding_message_size(limits::REPLY_BYTES);
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_not_serving::<MasterServer<Service>>().await;
    tokio::spawn(report_health(reporter, leading));
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(croupier_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            // With these, tools can show an error's reason.
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    // Many tools still speak only the older reflection protocol.
    Ok(Routes::new(master)
        .add_service(health.max_decoding_message_size(PROBE_BYTES))
        .add_service(reflection().build_v1().map_err(internal)?)
        .add_service(reflection().build_v1alpha().map_err(internal)?))
}

/// The server as a whole is healthy while it runs, and `croupier.v1.Master` while it leads.
async fn report_health(reporter: HealthReporter, mut leading: watch::Receiver<bool>) {
    while leading.changed().await.is_ok() {
        if *leading.borrow_and_update() {
            reporter.set_serving::<MasterServer<Service>>().await;
        } else {
            reporter.set_not_serving::<MasterServer<Service>>().await;
        }
    }
}
