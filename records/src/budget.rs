//! The memory that all scans of a [`Storage`](crate::Storage) share.

use crate::error::{Error, Result};
use crate::formats::Meter;
use crate::limits::TARGET_CHUNK_BYTES;
use crate::source::Source;
use crate::sync::{Condvar, Mutex};

const WINDOWS_BYTES: usize = 640 << 20;
const RECORDS_BYTES: usize = 128 << 20;

/// Long records have a pool of their own, so that they hold up no scan that meets none.
pub(crate) struct Budget {
    windows: Pool,
    records: Pool,
}

impl Default for Budget {
    fn default() -> Budget {
        Budget {
            windows: Pool::new(WINDOWS_BYTES),
            records: Pool::new(RECORDS_BYTES),
        }
    }
}

impl Budget {
    /// Waits for room to scan `source`. The scan stops when `count_chunk` returns false.
    pub fn admit<'a>(
        &'a self,
        source: &dyn Source,
        count_chunk: &'a dyn Fn() -> bool,
    ) -> Allowance<'a> {
        // What is read ahead lies once in the window, and once in the answers on their way.
        let ahead = crate::input::READ_AHEAD_FACTOR * source.request_cost();
        let ahead = source.size().min(ahead as u64) as usize;
        let mut window = self.windows.claim();
        window.resize(2 * (TARGET_CHUNK_BYTES + ahead));
        Allowance {
            _window: window,
            record: self.records.claim(),
            count_chunk,
            stopped: false,
        }
    }
}

/// One scan's share.
pub(crate) struct Allowance<'a> {
    _window: Claim<'a>,
    record: Claim<'a>,
    count_chunk: &'a dyn Fn() -> bool,
    pub stopped: bool,
}

impl Meter for Allowance<'_> {
    fn hold(&mut self, bytes: usize) {
        self.record.resize(bytes);
    }

    fn count_chunk(&mut self) -> Result<()> {
        self.stopped = !(self.count_chunk)();
        match self.stopped {
            true => Err(Error::invalid("indexing was stopped")),
            false => Ok(()),
        }
    }
}

/// Claims grow while they are held, so all could wait for each other. To prevent that, one claim
/// at a time may overdraw the pool, and that one never waits.
struct Pool {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    free: usize,
    overdrawn: bool,
    /// Claims grow in the order of asking, so that a data set of many files starves no other.
    next_ticket: u64,
    serving: u64,
}

impl Pool {
    fn new(free: usize) -> Pool {
        Pool {
            state: Mutex::new(State {
                free,
                ..State::default()
            }),
            changed: Condvar::default(),
        }
    }

    fn claim(&self) -> Claim<'_> {
        Claim {
            pool: self,
            bytes: 0,
            overdraws: false,
        }
    }
}

struct Claim<'a> {
    pool: &'a Pool,
    bytes: usize,
    overdraws: bool,
}

impl Claim<'_> {
    fn resize(&mut self, bytes: usize) {
        if self.overdraws && bytes > 0 {
            return;
        }
        let mut state = self.pool.state.lock();
        if bytes > self.bytes {
            let ticket = state.next_ticket;
            state.next_ticket += 1;
            while state.serving != ticket || state.overdrawn && bytes > state.free + self.bytes {
                self.pool.changed.wait(&mut state);
            }
            state.serving += 1;
        } else if std::mem::take(&mut self.overdraws) {
            state.overdrawn = false;
        }
        state.free += std::mem::take(&mut self.bytes);
        if bytes <= state.free {
            state.free -= bytes;
            self.bytes = bytes;
        } else {
            (state.overdrawn, self.overdraws) = (true, true);
        }
        self.pool.changed.notify_all();
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::thread;

    use super::*;

    #[test]
    fn claims_that_all_outgrow_the_pool_finish_and_only_one_overdraws() {
        let (pool, held) = (Pool::new(10), AtomicUsize::new(0));
        let grow = || {
            for _ in 0..20 {
                let mut claim = pool.claim();
                for bytes in 1..=25 {
                    claim.resize(bytes);
                    assert!(held.fetch_add(1, SeqCst) < 10 + 25);
                }
                held.fetch_sub(25, SeqCst);
            }
        };
        thread::scope(|scope| {
            for _ in 0..16 {
                scope.spawn(grow);
            }
        });
        let state = pool.state.lock();
        assert_eq!((state.free, state.overdrawn), (10, false));
    }

    #[test]
    fn a_claim_that_would_fit_waits_behind_an_earlier_one() {
        let pool = Pool::new(10);
        let mut held = [pool.claim(), pool.claim()];
        held[0].resize(8);
        held[1].resize(100);
        thread::scope(|scope| {
            for (bytes, tickets) in [(5, 3), (1, 4)] {
                let pool = &pool;
                scope.spawn(move || pool.claim().resize(bytes));
                while pool.state.lock().next_ticket < tickets {
                    thread::yield_now();
                }
            }
            let serving = pool.state.lock().serving;
            drop(held);
            assert_eq!(serving, 2);
        });
        assert_eq!(pool.state.lock().serving, 4);
    }
}
