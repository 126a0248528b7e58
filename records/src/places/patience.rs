//! Waits out an outage of a store or a server while files are listed and indexed.
//!
//! Reads of chunks do not wait here. Their callers have other work to see to, and retry themselves.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};

use crate::error::{Error, ErrorKind, Result};
use crate::sync::{Condvar, Mutex};

/// In the message of a request that got no answer at all.
pub(crate) const UNREACHABLE: &str = "cannot be reached";
/// In the message of a request that was told when to come back.
pub(crate) const RATE_LIMITED: &str = "limits the rate of requests";

/// About as long as a trainer waits, and just over two of the Hub's five-minute rate limit windows.
const USUAL_TIMEOUT: Duration = Duration::from_secs(610);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(2))
    .without_max_times();
/// A caller can name any number of servers, so the set of those reached needs a limit.
const MAX_ORIGINS: usize = 4096;

pub(crate) struct Patience {
    timeout: Duration,
    warn: Box<dyn Fn(&str) + Send + Sync>,
    state: Mutex<Contacts>,
    stopped: Condvar,
}

#[derive(Default)]
struct Contacts {
    is_stopped: bool,
    warned_at: Option<Instant>,
    /// The hosts and buckets that have answered, and so are not mistyped.
    reached: HashSet<String>,
}

impl Default for Patience {
    fn default() -> Patience {
        Patience::new(USUAL_TIMEOUT, |text| {
            let line = format!("croupier: warning: {text}\n");
            let _ = std::io::stderr().write_all(line.as_bytes());
        })
    }
}

impl Patience {
    pub fn new(timeout: Duration, warn: impl Fn(&str) + Send + Sync + 'static) -> Patience {
        Patience {
            timeout,
            warn: Box::new(warn),
            state: Mutex::default(),
            stopped: Condvar::default(),
        }
    }

    pub fn stop(&self) {
        self.state.lock().is_stopped = true;
        self.stopped.notify_all();
    }

    pub fn note_reached(&self, location: &str) {
        let (origin, reached) = (origin(location), &mut self.state.lock().reached);
        if !reached.contains(origin) {
            if reached.len() == MAX_ORIGINS {
                reached.clear();
            }
            reached.insert(origin.to_owned());
        }
    }

    fn wait_out<T>(&self, location: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let (began, mut pauses) = (Instant::now(), PAUSES.build());
        loop {
            let outcome = attempt();
            let cause = outcome.as_ref().err().map(Error::to_string);
            let cause = cause.unwrap_or_default();
            if !cause.contains(UNREACHABLE) {
                self.note_reached(location);
            }
            let error = match outcome {
                Err(error) if error.kind() == ErrorKind::Unavailable => error,
                outcome => return outcome,
            };
            // Always wait out a rate limit. A long listing that started over would hit it again.
            let timeout = match cause.contains(RATE_LIMITED) {
                true => self.timeout.max(USUAL_TIMEOUT),
                false => self.timeout,
            };
            let mut state = self.state.lock();
            let may_pass = state.reached.contains(origin(location));
            if !may_pass || state.is_stopped || began.elapsed() >= timeout {
                return Err(error);
            }
            if (state.warned_at).is_none_or(|then| then.elapsed() >= WARNING_INTERVAL) {
                state.warned_at = Some(Instant::now());
                drop(state);
                (self.warn)(&format!("waiting for storage: {}", error.in_file(location)));
                state = self.state.lock();
            }
            if !state.is_stopped {
                (self.stopped).wait_for(&mut state, pauses.next().unwrap_or_default());
            }
        }
    }
}

/// Such as `s3://bucket` or `https://host`.
fn origin(location: &str) -> &str {
    let slash = location.match_indices('/').nth(2);
    &location[..slash.map_or(location.len(), |(at, _)| at)]
}

/// What the requests about one location do in an outage. The default gives up at once.
#[derive(Clone, Default)]
pub(crate) struct Waiter(Option<(Arc<Patience>, Arc<str>)>);

impl Waiter {
    pub fn new(patience: &Arc<Patience>, location: &str) -> Waiter {
        Waiter(Some((patience.clone(), location.into())))
    }

    pub fn wait_out<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        match &self.0 {
            Some((patience, location)) => patience.wait_out(location, attempt),
            None => attempt(),
        }
    }
}
