//! The threads that read and decode chunks ahead of the caller.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{io, thread};

use croupier_proto::Error;
use croupier_proto::v1::{Chunk, ReadChunkRequest};
use croupier_records::Fault;

use crate::connection::Stub;
use crate::machine::{ReadFailure, Records, Slot};
use crate::shared::{Shared, State};

/// Local reads are bound by decoding, and remote ones by latency.
const LOCAL_THREADS: usize = 4;
const REMOTE_THREADS: usize = 16;
/// The pause between attempts in a storage outage: at first, and at most.
const PAUSE: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(2));

/// Starts one more reader. Readers start others while all are busy.
pub(crate) fn spawn(shared: &Arc<Shared>, state: &mut State) -> io::Result<()> {
    let shared = shared.clone();
    thread::Builder::new()
        .name("croupier-reader".to_owned())
        .spawn(move || run(&shared))?;
    state.readers += 1;
    Ok(())
}

fn run(shared: &Arc<Shared>) {
    let mut state = shared.lock();
    while !shared.stopped.is_cancelled() {
        let Some(slot) = state.machine.next_read() else {
            state.idle_readers += 1;
            state.sleep(&shared.wake_readers, Duration::MAX);
            state.idle_readers -= 1;
            continue;
        };
        let root = state.root.clone().unwrap_or_else(|| slot.root.clone());
        let threads = if root.starts_with('/') && !shared.options.via_master {
            LOCAL_THREADS
        } else {
            REMOTE_THREADS
        };
        if state.idle_readers > 0 {
            shared.wake_readers.notify_one();
        } else if state.readers < threads {
            // If no thread can be had, those that run do the work.
            spawn(shared, &mut state).ok();
        }
        drop(state);
        let result = match &slot.piece.chunk {
            None => Ok(Records::Numbers),
            Some(chunk) if shared.options.via_master => fetch(shared, &slot, chunk),
            Some(chunk) => read(shared, &slot, chunk, &root),
        };
        state = shared.lock();
        if let Err(ReadFailure::Unreadable(cause)) = &result
            && !std::mem::replace(&mut state.warned_of_unreadable, true)
        {
            state.warning = Some(format!("leaving a file to other trainers: {cause}"));
        }
        state.machine.read_done(&slot, result);
        shared.wake_callers.notify_all();
    }
}

fn read(
    shared: &Shared,
    slot: &Arc<Slot>,
    chunk: &Chunk,
    root: &str,
) -> Result<Records, ReadFailure> {
    let (began, mut pause) = (Instant::now(), PAUSE.0);
    loop {
        let error = match chunk.read(&shared.storage, root, slot.piece.chunk_records) {
            Ok(block) => {
                shared.has_read.store(true, Relaxed);
                return Ok(Records::from_block(block, &slot.piece, &shared.storage));
            }
            Err(error) => error,
        };
        let samples = (shared.lock().machine.dataset()).map(|dataset| dataset.samples_under(root));
        let stop = |error| Err(ReadFailure::Trainer(error));
        match shared.storage.fault(&error, samples.unwrap_or_default()) {
            Fault::Damage => return Err(ReadFailure::Damage(error.to_string())),
            Fault::Unreadable => return Err(ReadFailure::Unreadable(error.to_string())),
            Fault::Reader => return stop(error.into()),
            Fault::Mount if !shared.has_read.load(Relaxed) => {
                return stop(Error::BadData(format!(
                    "this trainer can open none of the job's files: {error}. Mount the data where \
                     the master has it, or read through the master"
                )));
            }
            // A mount that has worked before may come back.
            Fault::Outage | Fault::Mount => {}
        }
        let timeout = shared.options.timeout;
        if began.elapsed() >= timeout || !shared.lock().machine.needs(slot) {
            return stop(Error::Unavailable(format!(
                "this trainer could not read its data for {timeout:?}: {error}"
            )));
        }
        if pause == PAUSE.0 {
            shared.lock().warning = Some(format!("waiting for storage: {error}"));
        }
        thread::sleep(pause);
        pause = (pause * 2).min(PAUSE.1);
    }
}

/// Has the master read the chunk.
fn fetch(shared: &Arc<Shared>, slot: &Slot, chunk: &Chunk) -> Result<Records, ReadFailure> {
    let mut records = Vec::new();
    while (records.len() as u64) < slot.piece.chunk_records {
        let request = ReadChunkRequest {
            job: shared.options.job.clone(),
            first_id: slot.piece.first_id,
            digest: chunk.digest,
            skip: records.len() as u64,
            report_unreadable: true,
        };
        let send = |mut stub: Stub, request| async move { stub.read_chunk(request).await };
        match shared.request(Duration::MAX, request, send, || Ok(())) {
            Ok(reply) if !reply.unreadable.is_empty() => {
                return Err(ReadFailure::Unreadable(reply.unreadable));
            }
            Ok(reply) if reply.records.is_empty() => break,
            Ok(reply) => records.extend(reply.records),
            Err(Error::BadData(cause)) => return Err(ReadFailure::Damage(cause)),
            Err(error) => return Err(ReadFailure::Trainer(error)),
        }
    }
    Ok(Records::List(records))
}
