//! Tracks the faults that a store is waiting out. The queue is blocked meanwhile, so the cause must
//! reach operators without going through the queue.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use croupier_proto::text::printable;
use parking_lot::Mutex;

/// A fault that passes sooner, such as the loss of one etcd member, is no stall.
const SHORTEST_STALL: Duration = Duration::from_secs(1);

/// The faults that a backend's calls are waiting out now.
#[derive(Clone, Default)]
pub struct Stalls(Arc<Mutex<Vec<Weak<Stall>>>>);

/// A fault that a call is waiting out. It ends when that call drops it.
pub(crate) struct Stall {
    since: Instant,
    /// A summary that names no path or host, so that open probes may show it.
    pub brief: &'static str,
    /// The cause and its cure.
    detail: String,
}

impl Stalls {
    /// Notes a call's latest fault. `held` is where that call keeps it.
    pub(super) fn note(&self, held: &mut Option<Arc<Stall>>, brief: &'static str, detail: &str) {
        let stall = Arc::new(Stall {
            since: held.as_ref().map_or_else(Instant::now, |last| last.since),
            brief,
            detail: printable(detail),
        });
        let mut all = self.0.lock();
        all.push(Arc::downgrade(&stall));
        *held = Some(stall);
        all.retain(|stall| stall.strong_count() > 0);
    }

    pub(crate) fn longest(&self) -> Option<Arc<Stall>> {
        let all = self.0.lock();
        let longest = (all.iter().filter_map(Weak::upgrade)).min_by_key(|stall| stall.since);
        longest.filter(|stall| stall.lasted() >= SHORTEST_STALL)
    }
}

impl Stall {
    pub fn lasted(&self) -> Duration {
        self.since.elapsed()
    }
}

impl fmt::Display for Stall {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lasted = humantime::format_duration(Duration::from_secs(self.lasted().as_secs()));
        write!(out, "stalled for {lasted}: {}", self.detail)
    }
}
