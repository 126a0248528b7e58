//! What a client's callers and threads share, and how they wake each other.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use croupier_proto::Error;
use croupier_records::sync::{Condvar, Mutex, MutexGuard};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tonic::{Response, Status};

use crate::connection::{Connection, Search, Stub};
use crate::machine::{Machine, Millis, closed};
use crate::read_ahead::{FileReader, ReaderThreads};
use crate::{Options, WaitTimer};

/// How often a waiting caller looks for an interrupt.
pub const INTERRUPT_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// A caller that has waited this long for a master is told why.
pub const WARN_AFTER: Duration = Duration::from_secs(5);

pub struct Shared {
    pub options: Options,
    pub connection: Connection,
    pub files: FileReader,
    pub runtime: Handle,
    pub stopped: CancellationToken,
    pub state: Mutex<ClientCore>,
    pub wake_link: Notify,
    pub readers: ReaderThreads,
    pub wake_callers: Condvar,
    pub began: Instant,
    pub waits: WaitTimer,
}

pub struct ClientCore {
    pub machine: Machine,
    /// Where this trainer's own patterns found the files, which may be another mount.
    pub root: Option<String>,
    /// While heartbeats fail: their search for a master.
    pub outage: Option<Search>,
    /// A warning from a background thread, for the caller's thread to show.
    pub warning: Option<String>,
    pub warned_of_unreadable: bool,
    /// The pass in which the caller's latest take found no more records.
    pub exhausted_pass: Option<u64>,
    /// The caller has not yet seen `exhausted_pass` end on the master.
    pub ended_early: bool,
    /// The heartbeat that says that this trainer leaves.
    pub last_heartbeat: Option<u64>,
}

impl ClientCore {
    /// The caller's iteration over `pass` has ended by itself.
    pub fn exhaust(&mut self, pass: u64) {
        self.exhausted_pass = Some(pass);
        self.ended_early = self.machine.master_pass() <= Some(pass);
    }

    /// The pass that is still open on the master, as last heard, though the caller's iteration over
    /// it has ended.
    pub fn unfinished_pass(&self) -> Option<u64> {
        let goes_on = |pass: &u64| self.ended_early && self.machine.master_pass() <= Some(*pass);
        self.exhausted_pass.filter(goes_on)
    }
}

/// The locked state. Unlocking wakes the threads that the machine has work for.
pub struct Locked<'a> {
    shared: &'a Shared,
    guard: MutexGuard<'a, ClientCore>,
}

impl Locked<'_> {
    #[inline]
    fn wake(&mut self) {
        let wakes = self.guard.machine.wakes();
        if wakes.link {
            self.shared.wake_link.notify_one();
        }
        if wakes.readers {
            self.shared.readers.wake();
        }
    }

    /// Unlocks the state until `signal` comes, or for `longest` at most.
    pub fn sleep(&mut self, signal: &Condvar, longest: Duration) {
        self.wake();
        signal.wait_for(&mut self.guard, longest);
    }
}

impl Deref for Locked<'_> {
    type Target = ClientCore;

    #[inline]
    fn deref(&self) -> &ClientCore {
        &self.guard
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut ClientCore {
        &mut self.guard
    }
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        self.wake();
    }
}

impl Shared {
    #[inline]
    pub fn lock(&self) -> Locked<'_> {
        Locked {
            shared: self,
            guard: self.state.lock(),
        }
    }

    pub fn now(&self) -> Millis {
        self.began.elapsed().as_millis() as Millis
    }

    pub fn stop(&self) {
        let _state = self.lock();
        self.stopped.cancel();
        self.readers.stop();
        self.wake_callers.notify_all();
    }

    /// Repeats a request until a master answers or the timeout has passed. Each attempt gets
    /// `attempt_timeout`. `meanwhile` runs on this thread during the wait, and can end it.
    pub fn request<R, T, F>(
        self: &Arc<Self>,
        attempt_timeout: Duration,
        request: R,
        send: impl Fn(Stub, R) -> F + Send + Sync + 'static,
        meanwhile: impl Fn() -> Result<(), Error>,
    ) -> Result<T, Error>
    where
        R: Clone + Send + Sync + 'static,
        T: Send + 'static,
        F: Future<Output = Result<Response<T>, Status>> + Send,
    {
        let (shared, (sender, receiver)) = (self.clone(), mpsc::channel());
        let abandoned = CancellationToken::new();
        let _while_waiting = abandoned.clone().drop_guard();
        self.runtime
            .spawn(abandoned.run_until_cancelled_owned(async move {
                let (mut search, mut warned) = (Search::default(), false);
                let result = loop {
                    let result = shared
                        .connection
                        .attempt(&mut search, attempt_timeout, |stub| {
                            send(stub, request.clone())
                        })
                        .await;
                    let (Err(Error::Unavailable(_)), Some(since)) = (&result, search.since) else {
                        break result;
                    };
                    if since.elapsed() >= shared.options.timeout {
                        break Err(search.gave_up(shared.options.timeout));
                    }
                    if since.elapsed() >= WARN_AFTER && !std::mem::replace(&mut warned, true) {
                        shared.lock().warning = Some(waiting_for_master(&search));
                    }
                };
                sender.send(result).ok();
            }));
        loop {
            match receiver.recv_timeout(INTERRUPT_CHECK_INTERVAL) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) if !self.stopped.is_cancelled() => meanwhile()?,
                Err(_) => return Err(closed()),
            }
        }
    }

    /// How long one attempt at an ordinary request may take.
    pub fn attempt_timeout(&self) -> Duration {
        self.options
            .timeout
            .clamp(Duration::from_secs(5), Duration::from_secs(30))
    }
}

pub fn waiting_for_master(search: &Search) -> String {
    format!("waiting for a master; tried {}", search.tried())
}
