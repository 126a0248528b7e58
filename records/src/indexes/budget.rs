//! The memory that all scans of a [`Storage`](crate::Storage) share.
//!
//! There are three allowances. A scan waits until the one that it needs has room:
//!
//! ```text
//! read windows    640 MiB   2.25 MiB for a large local file, 18 MiB for a remote one,
//!                           and 8 MiB more for a zstd decoder
//! long records    128 MiB   also Parquet's footers, and the audit of a tar archive
//! zstd history      1 GiB   only for decoders that have filled more than 8 MiB
//! ```
//!
//! One scan at a time may overdraw, so that all can finish. With the 128 MiB for long records:
//!
//! ```text
//! A asks for 100 MiB   granted; 28 MiB are free
//! B asks for  64 MiB   does not fit, so B takes the overdraft, and may grow without waiting
//! C asks for  64 MiB   waits until A frees its room or B its overdraft
//! ```

use std::sync::Arc;

use crate::compression::USUAL_HISTORY_BYTES;
use crate::compression::input::{HistoryWatch, READ_AHEAD_FACTOR};
use crate::error::{Error, Result};
use crate::formats::Meter;
use crate::limits::TARGET_CHUNK_BYTES;
use crate::places::source::Source;
use crate::sync::{Condvar, Mutex};

const WINDOWS_BYTES: usize = 640 << 20;
const RECORDS_BYTES: usize = 128 << 20;
const HISTORY_BYTES: usize = 1 << 30;

/// The parts of [`Budget::growing`].
const RECORDS: usize = 0;
const HISTORY: usize = 1;

/// Long records and long zstd windows have a pool of their own, so that they do not hold up
/// ordinary scans.
pub(crate) struct Budget {
    windows: Arc<Pool<1>>,
    growing: Arc<Pool<2>>,
}

impl Default for Budget {
    fn default() -> Budget {
        Budget {
            windows: Pool::new([WINDOWS_BYTES]),
            growing: Pool::new([RECORDS_BYTES, HISTORY_BYTES]),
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
        // Bytes that are read ahead are held twice: in the window, and in the responses in flight.
        let ahead = READ_AHEAD_FACTOR * source.request_cost();
        let ahead = source.size().min(ahead as u64) as usize;
        let window_bytes = 2 * (TARGET_CHUNK_BYTES + ahead);
        let mut window = self.windows.claim();
        window.resize(0, window_bytes);
        Allowance {
            window,
            window_bytes,
            growing: Arc::new(Mutex::new(self.growing.claim())),
            count_chunk,
            stopped: false,
        }
    }
}

/// One scan's share.
pub(crate) struct Allowance<'a> {
    window: Claim<1>,
    window_bytes: usize,
    growing: Arc<Mutex<Claim<2>>>,
    count_chunk: &'a dyn Fn() -> bool,
    pub stopped: bool,
}

impl Meter for Allowance<'_> {
    fn reserve(&mut self, bytes: usize) {
        self.growing.lock().resize(RECORDS, bytes);
    }

    fn count_chunk(&mut self) -> Result<()> {
        self.stopped = !(self.count_chunk)();
        match self.stopped {
            true => Err(Error::invalid("indexing was stopped")),
            false => Ok(()),
        }
    }

    fn admit_decoder(&mut self) -> HistoryWatch {
        // The window is still empty, so others may have its room while this scan waits.
        self.window.resize(0, 0);
        self.window
            .resize(0, self.window_bytes + USUAL_HISTORY_BYTES);
        let (claim, mut claimed) = (self.growing.clone(), 0);
        Box::new(move |history| {
            let bytes = match history {
                0..=USUAL_HISTORY_BYTES => 0,
                _ => history.next_power_of_two(),
            };
            if std::mem::replace(&mut claimed, bytes) != bytes {
                claim.lock().resize(HISTORY, bytes);
            }
        })
    }
}

/// Memory that claims share. Claims grow while they are held, so all could wait for each other. To
/// prevent that, one claim at a time may overdraw the pool, and that claim never waits.
///
/// The pool has `N` parts, each with its own room. The parts share one overdraft. Otherwise two
/// claims could each overdraw one part and wait in the other.
struct Pool<const N: usize> {
    state: Mutex<Balance<N>>,
    changed: Condvar,
}

struct Balance<const N: usize> {
    free: [usize; N],
    overdrawn: bool,
    /// Claims grow in the order of asking, so that a data set of many files starves no other.
    next_ticket: [u64; N],
    serving: [u64; N],
}

impl<const N: usize> Pool<N> {
    fn new(free: [usize; N]) -> Arc<Self> {
        Arc::new(Pool {
            state: Mutex::new(Balance {
                free,
                overdrawn: false,
                next_ticket: [0; N],
                serving: [0; N],
            }),
            changed: Condvar::default(),
        })
    }

    fn claim(self: &Arc<Self>) -> Claim<N> {
        Claim {
            pool: self.clone(),
            bytes: [0; N],
            overdraws: [false; N],
        }
    }
}

struct Claim<const N: usize> {
    pool: Arc<Pool<N>>,
    bytes: [usize; N],
    overdraws: [bool; N],
}

impl<const N: usize> Claim<N> {
    fn resize(&mut self, part: usize, bytes: usize) {
        if self.overdraws[part] && bytes > 0 {
            return;
        }
        let mut state = self.pool.state.lock();
        let (held, overdrew) = (self.bytes[part], self.overdraws.contains(&true));
        if bytes > held && !overdrew {
            let ticket = state.next_ticket[part];
            state.next_ticket[part] += 1;
            while state.serving[part] != ticket
                || state.overdrawn && bytes > state.free[part] + held
            {
                self.pool.changed.wait(&mut state);
            }
            state.serving[part] += 1;
        }
        state.free[part] += held;
        self.overdraws[part] = bytes > state.free[part];
        self.bytes[part] = if self.overdraws[part] { 0 } else { bytes };
        state.free[part] -= self.bytes[part];
        if overdrew || self.overdraws[part] {
            state.overdrawn = self.overdraws.contains(&true);
        }
        self.pool.changed.notify_all();
    }
}

impl<const N: usize> Drop for Claim<N> {
    fn drop(&mut self) {
        (0..N).for_each(|part| self.resize(part, 0));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::thread;

    use super::*;

    #[test]
    fn claims_that_all_outgrow_the_pool_finish_and_only_one_overdraws() {
        let (pool, held) = (Pool::new([10]), AtomicUsize::new(0));
        let grow = || {
            for _ in 0..20 {
                let mut claim = pool.claim();
                for bytes in 1..=25 {
                    claim.resize(0, bytes);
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
        assert_eq!((state.free, state.overdrawn), ([10], false));
    }

    #[test]
    fn the_claim_that_overdraws_one_part_does_not_wait_in_another() {
        let pool = Pool::new([10, 10]);
        let mut first = pool.claim();
        first.resize(0, 100);
        thread::scope(|scope| {
            scope.spawn(|| pool.claim().resize(1, 100));
            while pool.state.lock().next_ticket[1] == 0 {
                thread::yield_now();
            }
            first.resize(1, 100);
            first.resize(0, 0);
            assert_eq!(pool.state.lock().serving[1], 0);
            drop(first);
        });
        let state = pool.state.lock();
        assert_eq!((state.free, state.overdrawn), ([10, 10], false));
    }

    #[test]
    fn a_scan_claims_the_history_that_its_decoder_fills() {
        let budget = Budget::default();
        let mut allowance = Allowance {
            window: budget.windows.claim(),
            window_bytes: 0,
            growing: Arc::new(Mutex::new(budget.growing.claim())),
            count_chunk: &|| true,
            stopped: false,
        };
        let mut watch = allowance.admit_decoder();
        for (history, claimed) in [(USUAL_HISTORY_BYTES, 0), (100 << 20, 128 << 20), (0, 0)] {
            watch(history);
            let free = budget.growing.state.lock().free;
            assert_eq!(free, [RECORDS_BYTES, HISTORY_BYTES - claimed]);
        }
    }

    #[test]
    fn a_claim_that_would_fit_waits_behind_an_earlier_one() {
        let pool = Pool::new([10]);
        let mut held = [pool.claim(), pool.claim()];
        held[0].resize(0, 8);
        held[1].resize(0, 100);
        thread::scope(|scope| {
            for (bytes, tickets) in [(5, 3), (1, 4)] {
                let pool = &pool;
                scope.spawn(move || pool.claim().resize(0, bytes));
                while pool.state.lock().next_ticket[0] < tickets {
                    thread::yield_now();
                }
            }
            let serving = pool.state.lock().serving;
            drop(held);
            assert_eq!(serving, [2]);
        });
        assert_eq!(pool.state.lock().serving, [4]);
    }
}
