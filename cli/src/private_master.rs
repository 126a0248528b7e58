//! The master of one run. It lives in this process, so it cannot be left behind.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, anyhow};
use croupier_client::Options;
use croupier_master::Config;
use croupier_master::store::{Backend, Embedded, Volatile};
use signal_hook::consts::SIGTERM;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use crate::stop::Stop;
use crate::{master, terminal};

/// The trainer timeout of a volatile master. It is short, because each death of a worker holds up
/// its records for this long, and a deadly record causes several deaths.
const OWN_WORKERS_TIMEOUT: Duration = Duration::from_secs(4);

/// A master on a thread of this process. It serves until `finish` is called.
pub struct PrivateMaster {
    address: SocketAddr,
    shutdown: CancellationToken,
    serving: JoinHandle<anyhow::Result<()>>,
    temporary: Option<TempDir>,
}

impl PrivateMaster {
    /// Starts a master on a state folder. If the master fails later, it requests `stop`.
    pub(crate) fn start(
        state_dir: Option<PathBuf>,
        config: Config,
        stop: &Arc<Stop>,
    ) -> anyhow::Result<Self> {
        let (state_dir, temporary) = match state_dir {
            Some(given) => (given, None),
            None => {
                let made = TempDir::with_prefix("croupier-")
                    .context("cannot make a temporary folder; set TMPDIR, or give a --state-dir")?;
                (made.path().to_owned(), Some(made))
            }
        };
        let (store, stop) = (Embedded::open(&state_dir)?, stop.clone());
        let mut master = Self::serve("127.0.0.1", store, config, move || stop.request(SIGTERM))?;
        master.temporary = temporary;
        Ok(master)
    }

    /// A master that stores nothing. With a `token` it may listen on any of this machine's addresses.
    pub fn volatile(host: &str, token: Option<String>) -> anyhow::Result<Self> {
        let mut config = Config::default();
        (config.token, config.trainer_timeout) = (token, OWN_WORKERS_TIMEOUT);
        Self::serve(host, Volatile, config, || {})
    }

    fn serve(
        host: &str,
        store: impl Backend + 'static,
        config: Config,
        on_failure: impl FnOnce() + Send + 'static,
    ) -> anyhow::Result<Self> {
        let listener =
            master::listen((host, 0)).with_context(|| format!("cannot listen on {host}"))?;
        let address = listener.local_addr()?;
        let shutdown = CancellationToken::new();
        let cancelled = shutdown.clone();
        let serving = thread::Builder::new().spawn(move || {
            master::serve(listener, || Ok(Box::new(store)), config, cancelled)
                .inspect_err(|_| on_failure())
        })?;
        Ok(PrivateMaster {
            address,
            shutdown,
            serving,
            temporary: None,
        })
    }

    /// The address that the master listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Options for a client of this master.
    pub fn client_options(&self, job: String) -> Options {
        let mut options = Options::without_credentials();
        options.addr = self.address.to_string();
        options.job = job;
        options.on_warning = Some(Arc::new(|message| terminal::warning(message)));
        options
    }

    /// Stops the master, and returns its error if it had failed.
    pub fn finish(self) -> anyhow::Result<()> {
        self.shutdown.cancel();
        self.serving
            .join()
            .map_err(|_| anyhow!("the master panicked"))?
    }
}
