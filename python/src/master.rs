//! The Loader's private master. Its state lives in memory, since a checkpoint is what resumes it.

use std::net::TcpListener;
use std::time::Duration;

use async_trait::async_trait;
use croupier_master::store::{Backend, Contents, Store, StoreError, Write};
use croupier_master::{Config, serve};
use pyo3::prelude::*;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::fork::Unshared;

/// The ranks stand or fall together, so a silent one is only paused, as by Ctrl-Z or a debugger.
const PATIENCE: Duration = Duration::from_secs(365 * 86_400);

#[pyclass(frozen, name = "Master", module = "croupier._native")]
pub struct PyMaster {
    #[pyo3(get)]
    port: u16,
    shutdown: Unshared<Shutdown>,
}

struct Shutdown(CancellationToken);

impl Drop for Shutdown {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

#[pymethods]
impl PyMaster {
    #[new]
    fn new(host: &str, token: String) -> PyResult<Self> {
        let mut config = Config::default();
        config.trainer_timeout = PATIENCE;
        config.task_timeout = PATIENCE;
        config.token = Some(token);

        let listener = TcpListener::bind((host, 0))?;
        listener.set_nonblocking(true)?;
        let port = listener.local_addr()?.port();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let listener = {
            let _inside = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?
        };
        let shutdown = CancellationToken::new();
        let serving = serve(
            listener,
            Box::new(Forgetful::default()),
            config,
            shutdown.clone(),
        );
        std::thread::Builder::new()
            .name("croupier-master".to_owned())
            .spawn(move || {
                if let Err(error) = runtime.block_on(serving) {
                    eprintln!("croupier: the private master stopped: {error}");
                }
            })?;
        Ok(Self {
            port,
            shutdown: Unshared::new(Shutdown(shutdown)),
        })
    }

    fn stop(&self) {
        if let Ok(shutdown) = self.shutdown.get() {
            shutdown.0.cancel();
        }
    }
}

/// A store for one term that never ends, so nothing would read what it kept.
#[derive(Default)]
struct Forgetful(CancellationToken);

#[async_trait]
impl Backend for Forgetful {
    async fn lead(
        &mut self,
        _: &watch::Sender<Option<String>>,
    ) -> Result<Box<dyn Store>, StoreError> {
        Ok(Box::new(Self::default()))
    }
}

#[async_trait]
impl Store for Forgetful {
    async fn load(&mut self) -> Result<Contents, StoreError> {
        Ok(Contents::new())
    }

    async fn write(&mut self, _: Write) -> Result<(), StoreError> {
        Ok(())
    }

    fn is_leading(&self) -> bool {
        true
    }

    fn ended(&self) -> CancellationToken {
        self.0.clone()
    }

    async fn resign(self: Box<Self>) {}
}
