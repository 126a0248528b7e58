//! The threads that read and decode chunks.

use std::sync::Arc;
use std::{io, thread};

use croupier_records::is_in_object_store;
use croupier_records::sync::{Condvar, Mutex};

use super::Slot;

/// Local reads are bound by decoding.
const LOCAL_THREADS: usize = 4;
/// Remote reads are bound by latency, but a master or a web server may be a single machine.
const SERVER_THREADS: usize = 16;
/// A Loader's 64 lanes need their next chunks at about the same time. With a thread for each, they
/// wait for one round trip together.
const OBJECT_STORE_THREADS: usize = 64;

/// The source of the reader threads' work: a client's leases, or a Loader's stream.
pub trait ReadQueue: Send + Sync + 'static {
    fn threads(&self) -> &ReaderThreads;

    /// A chunk to read now.
    fn next_read(&self) -> Option<Arc<Slot>>;

    /// What comes before the name of the chunk's file, or `None` if the master reads it.
    fn root(&self, slot: &Slot) -> Option<String>;

    /// Reads a chunk, and takes in the result.
    fn read(self: &Arc<Self>, slot: &Arc<Slot>, root: Option<&str>);

    /// The locations of a few of the data set's files.
    fn samples(&self, root: &str) -> Vec<String>;

    /// Whether the chunk is still worth waiting for.
    fn needs(&self, slot: &Arc<Slot>) -> bool;

    /// Keeps a warning, for the caller's thread to pass on.
    fn warn(&self, text: String);

    /// Whether a table's chunk is read as [columns](super::Records::Table).
    fn keeps_columns(&self) -> bool {
        false
    }
}

/// The threads of one queue, or of the queues of a mix. Another thread starts whenever all are
/// busy, up to a limit.
#[derive(Default)]
pub struct ReaderThreads {
    state: Mutex<Activity>,
    changed: Condvar,
}

#[derive(Default)]
struct Activity {
    started: usize,
    idle: usize,
    may_have_work: bool,
    is_stopped: bool,
}

impl ReaderThreads {
    /// Starts the first thread for `queues`, which share these threads, unless one has started.
    pub fn start(&self, queues: &[Arc<impl ReadQueue>]) -> io::Result<()> {
        let mut state = self.state.lock();
        match state.started {
            0 => spawn(queues, &mut state),
            _ => Ok(()),
        }
    }

    /// Has a thread ask the queue for work.
    pub fn wake(&self) {
        let mut state = self.state.lock();
        state.may_have_work = true;
        if state.idle > 0 {
            self.changed.notify_one();
        }
    }

    /// Ends each thread after its current read.
    pub fn stop(&self) {
        self.state.lock().is_stopped = true;
        self.changed.notify_all();
    }

    pub fn is_stopped(&self) -> bool {
        self.state.lock().is_stopped
    }

    /// Returns false once the threads are stopped.
    fn wait_for_work(&self) -> bool {
        let mut state = self.state.lock();
        state.idle += 1;
        while !state.is_stopped && !std::mem::take(&mut state.may_have_work) {
            self.changed.wait(&mut state);
        }
        state.idle -= 1;
        !state.is_stopped
    }
}

/// How many threads may read files under `root`, or through the master if that is `None`.
fn max_threads(root: Option<&str>) -> usize {
    match root {
        Some(root) if root.starts_with('/') => LOCAL_THREADS,
        Some(root) if is_in_object_store(root) => OBJECT_STORE_THREADS,
        _ => SERVER_THREADS,
    }
}

fn spawn(queues: &[Arc<impl ReadQueue>], state: &mut Activity) -> io::Result<()> {
    let queues = queues.to_vec();
    thread::Builder::new()
        .name("croupier-reader".to_owned())
        .spawn(move || run(&queues))?;
    state.started += 1;
    Ok(())
}

fn run(queues: &[Arc<impl ReadQueue>]) {
    let (threads, mut in_turn) = (queues[0].threads(), queues.iter().cycle());
    while threads.wait_for_work() {
        while !threads.is_stopped()
            && let Some((queue, slot)) = (in_turn.by_ref().take(queues.len()))
                .find_map(|queue| Some((queue, queue.next_read()?)))
        {
            let root = queue.root(&slot);
            threads.wake();
            let mut state = threads.state.lock();
            if state.idle == 0 && state.started < max_threads(root.as_deref()) {
                // If no thread can be started, the running threads do the work.
                spawn(queues, &mut state).ok();
            }
            drop(state);
            queue.read(&slot, root.as_deref());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::sync::{Barrier, mpsc};
    use std::time::Duration;

    use super::*;
    use crate::read_ahead::Chunks;

    /// A store that answers no read until all of them are under way.
    struct SlowStore {
        threads: ReaderThreads,
        unread: AtomicUsize,
        all_begun: Barrier,
        finished: mpsc::Sender<()>,
    }

    impl ReadQueue for SlowStore {
        fn threads(&self) -> &ReaderThreads {
            &self.threads
        }

        fn next_read(&self) -> Option<Arc<Slot>> {
            let take = |unread: usize| unread.checked_sub(1);
            self.unread.fetch_update(Relaxed, Relaxed, take).ok()?;
            Some(Chunks::new(0).new_slot(Default::default(), "s3://bucket/"))
        }

        fn root(&self, slot: &Slot) -> Option<String> {
            Some(slot.root.clone())
        }

        fn read(self: &Arc<Self>, _: &Arc<Slot>, _: Option<&str>) {
            self.all_begun.wait();
            self.finished.send(()).ok();
        }

        fn samples(&self, _: &str) -> Vec<String> {
            Vec::new()
        }

        fn needs(&self, _: &Arc<Slot>) -> bool {
            true
        }

        fn warn(&self, _: String) {}
    }

    #[test]
    fn the_chunks_of_64_lanes_are_requested_from_an_object_store_at_once() {
        let (finished, finishes) = mpsc::channel();
        let store = Arc::new(SlowStore {
            threads: ReaderThreads::default(),
            unread: 64.into(),
            all_begun: Barrier::new(64),
            finished,
        });
        store.threads.start(std::slice::from_ref(&store)).unwrap();
        store.threads.wake();
        finishes.recv_timeout(Duration::from_secs(60)).unwrap();
        store.threads.stop();
    }
}
