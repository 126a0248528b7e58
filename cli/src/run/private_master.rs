//! The master of one run. It lives in this process, so it cannot be left behind.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, anyhow};
use croupier_client::Options;
use croupier_master::Config;
use croupier_master::store::Embedded;
use signal_hook::consts::SIGTERM;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use crate::stop::Stop;
use crate::{master, terminal};

pub struct PrivateMaster {
    address: SocketAddr,
    shutdown: CancellationToken,
    serving: JoinHandle<anyhow::Result<()>>,
    _temporary: Option<TempDir>,
}

impl PrivateMaster {
    /// If the master fails later, it asks the run to stop.
    pub fn start(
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
        let store = Embedded::open(&state_dir)?;
        let listener = master::listen("127.0.0.1:0").context("cannot listen on loopback")?;
        let address = listener.local_addr()?;
        let shutdown = CancellationToken::new();
        let (stop, cancelled) = (stop.clone(), shutdown.clone());
        let serving = thread::Builder::new().spawn(move || {
            master::serve(listener, || Ok(Box::new(store)), config, cancelled)
                .inspect_err(|_| stop.request(SIGTERM))
        })?;
        Ok(PrivateMaster {
            address,
            shutdown,
            serving,
            _temporary: temporary,
        })
    }

    /// Options for this master. They ignore the token and TLS variables, which are for another.
    pub fn client_options(&self, job: String) -> Options {
        let mut options = Options::default();
        options.addr = self.address.to_string();
        options.job = job;
        (options.token, options.token_file) = (None, None);
        (options.tls_ca, options.tls_cert, options.tls_key) = (None, None, None);
        options.on_warning = Some(Arc::new(|message| terminal::warning(message)));
        options
    }

    pub fn finish(self) -> anyhow::Result<()> {
        self.shutdown.cancel();
        self.serving
            .join()
            .map_err(|_| anyhow!("the master panicked"))?
    }
}
