//! Work on many files at once, on threads that end with the call.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use crate::error::Error;

/// The work mostly waits for a disk or a network, so this does not follow the number of cores.
const THREADS: usize = 16;

/// Does `work` on each item, and returns the results in the items' order.
///
/// After an error no further item is started, and the earliest item's error is returned.
pub fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R, Error> + Sync,
) -> Result<Vec<R>, Error> {
    let next = AtomicUsize::new(0);
    let failed = AtomicBool::new(false);
    let take_turns = || {
        let mut results = Vec::new();
        while !failed.load(Relaxed) {
            let number = next.fetch_add(1, Relaxed);
            let Some(item) = items.get(number) else { break };
            let result = work(item);
            failed.fetch_or(result.is_err(), Relaxed);
            results.push((number, result));
        }
        results
    };
    let mut results = thread::scope(|scope| {
        // If the system refuses a thread, the others do its share.
        let threads: Vec<_> = (1..THREADS.min(items.len()))
            .filter_map(|_| thread::Builder::new().spawn_scoped(scope, take_turns).ok())
            .collect();
        let mut results = take_turns();
        for thread in threads {
            match thread.join() {
                Ok(more) => results.extend(more),
                Err(panic) => std::panic::resume_unwind(panic),
            }
        }
        results
    });
    results.sort_unstable_by_key(|(number, _)| *number);
    results.into_iter().map(|(_, result)| result).collect()
}
