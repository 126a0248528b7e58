//! Times one rank's waits for batches. Each wait is blamed on what the driver, the code that polls
//! the `Run`, is doing meanwhile.

use croupier_client::WaitTimer;
use croupier_plan::{Cause, WaitMeter};
use croupier_records::sync::Mutex;

/// The driver may run on another thread than the one that waits.
pub struct RankWaits {
    /// Holds the measured times.
    pub timer: WaitTimer,
    activity: Mutex<Cause>,
}

impl RankWaits {
    /// For this rank of a Loader.
    pub fn new(rank: u32) -> Self {
        Self {
            timer: WaitTimer::new(WaitMeter::of_rank(rank)),
            activity: Mutex::new(Cause::Decoding),
        }
    }

    /// Training begins to wait for a batch.
    pub fn begin(&self) {
        self.timer.begin(*self.activity.lock());
    }

    /// The driver starts or stops waiting for `cause`. Time with no other cause counts as decoding,
    /// and a wait that begins inside another wait changes nothing.
    pub fn set(&self, cause: Cause, is_waiting: bool) {
        let (from, to) = match is_waiting {
            true => (Cause::Decoding, cause),
            false => (cause, Cause::Decoding),
        };
        let mut activity = self.activity.lock();
        if *activity == from {
            *activity = to;
            self.timer.switch(from, to);
        }
    }
}

impl std::fmt::Debug for RankWaits {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("RankWaits").finish_non_exhaustive()
    }
}
