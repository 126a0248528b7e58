//! Starts a client's threads, and makes its callers wait for them.

use std::sync::Arc;
use std::time::Instant;
use std::{fmt, io, thread};

use croupier_plan::WaitMeter;
use croupier_proto::{Error, limits};
use croupier_records::sync::{Condvar, Mutex};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::connection::Connection;
use crate::machine::{Machine, Settings, closed};
use crate::read_ahead::{FileReader, ReaderThreads};
use crate::shared::{ClientCore, INTERRUPT_CHECK_INTERVAL, Shared, WARN_AFTER, waiting_for_master};
use crate::{OnFailure, Options, WaitTimer, link};

/// One trainer in one job.
///
/// Calls block, while background threads read ahead, send heartbeats and reconnect. Dropping a
/// client hands back all that is not acknowledged, including the record in hand. Call
/// [`close`](Self::close) to have that record count. If a panic drops the client, the master
/// suspects the records in hand of causing the panic.
pub struct Client {
    #[doc(hidden)]
    pub shared: Arc<Shared>,
    pub(crate) trainer: Uuid,
}

impl Client {
    /// A client of `job` on the masters at `addr`, which are separated by commas.
    pub fn connect(addr: impl Into<String>, job: impl Into<String>) -> Result<Self, Error> {
        Self::new(Options {
            addr: addr.into(),
            job: job.into(),
            ..Options::default()
        })
    }

    /// A client with these options. The first call that needs the master waits for it.
    pub fn new(options: Options) -> Result<Self, Error> {
        limits::check(
            "bytes in the job's name",
            options.job.len(),
            limits::NAME_BYTES,
        )?;
        limits::check(
            "bytes in the trainer's name",
            options.name.len(),
            limits::NAME_BYTES,
        )?;
        let cannot_start = |error: io::Error| {
            Error::Internal(format!("cannot start the client's threads: {error}"))
        };
        let connection = Connection::new(&options)?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(cannot_start)?;
        let trainer = Uuid::new_v4();
        let machine = Machine::new(Settings {
            job: options.job.clone(),
            trainer,
            name: options.name.clone(),
            auto_commit: options.auto_commit,
            read_ahead_bytes: options.read_ahead_bytes,
        });
        let state = ClientCore {
            machine,
            root: None,
            outage: None,
            warning: None,
            warned_of_unreadable: false,
            exhausted_pass: None,
            ended_early: false,
            last_heartbeat: None,
        };
        let shared = Arc::new(Shared {
            files: FileReader::new(options.timeout),
            options,
            connection,
            runtime: runtime.handle().clone(),
            stopped: CancellationToken::new(),
            state: Mutex::new(state),
            wake_link: Notify::new(),
            readers: ReaderThreads::default(),
            wake_callers: Condvar::default(),
            began: Instant::now(),
            waits: WaitTimer::new(WaitMeter::default()),
        });
        let client = Self {
            shared: shared.clone(),
            trainer,
        };
        shared
            .readers
            .start(std::slice::from_ref(&shared))
            .map_err(cannot_start)?;
        let network = move || {
            runtime.spawn(link::run(shared.clone()));
            runtime.block_on(shared.stopped.cancelled());
            runtime.shutdown_background();
        };
        thread::Builder::new()
            .name("croupier-link".to_owned())
            .spawn(network)
            .map_err(cannot_start)?;
        Ok(client)
    }

    /// Repeats `attempt` after each event, until it has a result or no master answers in time.
    #[doc(hidden)]
    pub fn wait_for<T>(
        &self,
        mut attempt: impl FnMut(&mut Machine) -> Result<Option<T>, Error>,
    ) -> Result<T, Error> {
        let (shared, began) = (&*self.shared, Instant::now());
        let (mut next_check, mut warned) = (began + INTERRUPT_CHECK_INTERVAL, false);
        let mut state = shared.lock();
        loop {
            if let Some(result) = attempt(&mut state.machine)? {
                return Ok(result);
            }
            state.sleep(
                &shared.wake_callers,
                next_check.saturating_duration_since(Instant::now()),
            );
            if shared.stopped.is_cancelled() {
                return Err(closed());
            }
            if Instant::now() < next_check {
                continue;
            }
            if let Some(search) = &state.outage {
                let waited = search
                    .since
                    .map_or(began, |since| since.max(began))
                    .elapsed();
                if waited >= shared.options.timeout {
                    return Err(search.gave_up(shared.options.timeout));
                }
                if waited >= WARN_AFTER && !std::mem::replace(&mut warned, true) {
                    state.warning = Some(waiting_for_master(search));
                }
            }
            drop(state);
            self.run_hooks()?;
            next_check = Instant::now() + INTERRUPT_CHECK_INTERVAL;
            state = shared.lock();
        }
    }

    /// Passes on a warning, and looks for an interrupt. The hooks may need locks of their own,
    /// such as Python's, so the state must not be locked.
    #[doc(hidden)]
    pub fn run_hooks(&self) -> Result<(), Error> {
        let warning = self.shared.lock().warning.take();
        if let Some(warning) = warning {
            self.warn(&warning);
        }
        self.shared.options.check_interrupt()
    }

    /// Tells the caller of passes that ended with failed records.
    #[doc(hidden)]
    pub fn tell_failures(&self) -> Result<(), Error> {
        loop {
            let Some(ledger) = self.shared.lock().machine.next_failed_pass() else {
                return Ok(());
            };
            let text = format!(
                "job {:?}: {}",
                self.shared.options.job,
                ledger.failure_summary()
            );
            if self.shared.options.on_failure == OnFailure::Raise && ledger.failed > ledger.given_up
            {
                return Err(Error::TasksFailed(format!(
                    "{text}. Mend the cause and run `croupier job retry`, or go on without them \
                     with on_failure=\"warn\""
                )));
            }
            self.warn(&text);
        }
    }

    #[doc(hidden)]
    pub fn warn(&self, text: &str) {
        self.shared.options.warn(text);
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Options { addr, job, .. } = &self.shared.options;
        out.debug_struct("Client")
            .field("addr", addr)
            .field("job", job)
            .finish_non_exhaustive()
    }
}
