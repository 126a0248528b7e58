//! Reads the chunks that a client's leases need.

use std::sync::Arc;
use std::time::Duration;

use croupier_proto::Error;
use croupier_proto::v1::{Chunk, ReadChunkRequest};

use crate::connection::Stub;
use crate::read_ahead::{ReadFailure, ReadQueue, ReaderThreads, Records, Slot};
use crate::shared::Shared;

impl ReadQueue for Shared {
    fn threads(&self) -> &ReaderThreads {
        &self.readers
    }

    fn next_read(&self) -> Option<Arc<Slot>> {
        self.lock().machine.next_read()
    }

    fn root(&self, slot: &Slot) -> Option<String> {
        let root = || {
            self.lock()
                .root
                .clone()
                .unwrap_or_else(|| slot.root.clone())
        };
        (!self.options.via_master).then(root)
    }

    fn samples(&self, root: &str) -> Vec<String> {
        let state = self.lock();
        let samples = state
            .machine
            .dataset()
            .map(|dataset| dataset.samples_under(root));
        samples.unwrap_or_default()
    }

    fn needs(&self, slot: &Arc<Slot>) -> bool {
        self.lock().machine.needs(slot)
    }

    fn warn(&self, text: String) {
        self.lock().warning = Some(text);
    }

    fn keeps_columns(&self) -> bool {
        self.options.keeps_columns
    }

    fn read(self: &Arc<Self>, slot: &Arc<Slot>, root: Option<&str>) {
        let result = match (&slot.piece.chunk, root) {
            (None, _) => Ok(Records::Numbers),
            (Some(chunk), None) => fetch(self, slot, chunk),
            (Some(chunk), Some(root)) => self.files.read(&**self, slot, chunk, root),
        };
        let mut state = self.lock();
        if let Err(ReadFailure::Unreadable(cause)) = &result
            && !std::mem::replace(&mut state.warned_of_unreadable, true)
        {
            state.warning = Some(format!("leaving a file to other trainers: {cause}"));
        }
        state.machine.read_done(slot, result);
        self.wake_callers.notify_all();
    }
}

/// Has the master read the chunk.
pub fn fetch(shared: &Arc<Shared>, slot: &Slot, chunk: &Chunk) -> Result<Records, ReadFailure> {
    let mut records = Vec::new();
    while (records.len() as u64) < slot.piece.chunk_records {
        let request = ReadChunkRequest {
            job: shared.options.job.clone(),
            first_id: slot.piece.first_id,
            digest: chunk.digest,
            skip: records.len() as u64,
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
