//! Turns signals into a request to stop, which any thread can check or wait for.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::{fs, io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

#[derive(Default)]
pub struct Stop {
    first: OnceLock<i32>,
    repeated: AtomicBool,
}

impl Stop {
    /// From now on SIGINT, SIGTERM and SIGHUP no longer end the process by themselves.
    pub fn on_signals() -> io::Result<Arc<Stop>> {
        let hangup = (!ignores_hangup()).then_some(SIGHUP);
        let mut signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(hangup))?;
        let stop = Arc::new(Stop::default());
        let shared = stop.clone();
        thread::Builder::new()
            .spawn(move || signals.forever().for_each(|signal| shared.request(signal)))?;
        Ok(stop)
    }

    pub fn request(&self, signal: i32) {
        if self.first.set(signal).is_err() {
            self.repeated.store(true, Ordering::Relaxed);
        }
    }

    /// The signal that first asked to stop.
    pub fn signal(&self) -> Option<i32> {
        self.first.get().copied()
    }

    pub fn is_repeated(&self) -> bool {
        self.repeated.load(Ordering::Relaxed)
    }

    /// Calls `action` with the first signal, on a thread of its own.
    pub fn then(self: &Arc<Self>, action: impl FnOnce(i32) + Send + 'static) -> io::Result<()> {
        let stop = self.clone();
        let waiter = thread::Builder::new().spawn(move || action(*stop.first.wait()));
        waiter.map(drop)
    }
}

/// Whether SIGHUP is ignored, as under `nohup`, which a handler would undo. True if unknown.
fn ignores_hangup() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    ignored.is_none_or(|mask| mask & (1 << (SIGHUP - 1)) != 0)
}
