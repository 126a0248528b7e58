//! Buffers of chunks that were consumed, kept for the next reads.
//!
//! The allocator would give them back to the system, and faulting them in again costs more than
//! the read that fills them.

use std::process;
use std::sync::{Arc, Weak};

use bytes::Bytes;

use crate::limits::TARGET_CHUNK_BYTES;
use crate::sync::Mutex;

const MOST_KEPT: usize = 64;
/// All have one size, since resizing them would fragment the heap. It leaves room for a header.
const SPARE_BYTES: usize = TARGET_CHUNK_BYTES + 4096;

/// The size of the buffer that a chunk of `bytes` is read into.
pub fn buffer_size(bytes: usize) -> usize {
    match bytes < SPARE_BYTES / 8 {
        true => bytes,
        false => bytes.max(SPARE_BYTES),
    }
}

#[derive(Default)]
pub(crate) struct Spares(Arc<Mutex<Vec<Vec<u8>>>>);

impl Spares {
    /// An empty buffer for `bytes`.
    pub fn take(&self, bytes: usize) -> Vec<u8> {
        let size = buffer_size(bytes);
        let spare = (size == SPARE_BYTES).then(|| self.0.lock().pop());
        spare.flatten().unwrap_or_else(|| Vec::with_capacity(size))
    }

    /// `buffer`, which comes back here once its last record is dropped.
    pub fn lend(&self, buffer: Vec<u8>) -> Bytes {
        if buffer.capacity() != SPARE_BYTES {
            return buffer.into();
        }
        Bytes::from_owner(Lent {
            buffer,
            home: Arc::downgrade(&self.0),
            process: process::id(),
        })
    }
}

struct Lent {
    buffer: Vec<u8>,
    home: Weak<Mutex<Vec<Vec<u8>>>>,
    process: u32,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        // A forked child may have inherited the lock while another thread held it.
        let Some(home) = self
            .home
            .upgrade()
            .filter(|_| self.process == process::id())
        else {
            return;
        };
        let mut spares = home.lock();
        if spares.len() < MOST_KEPT {
            self.buffer.clear();
            spares.push(std::mem::take(&mut self.buffer));
        }
    }
}

#[test]
fn a_buffer_comes_back_only_after_its_last_record() {
    let (spares, size) = (Spares::default(), TARGET_CHUNK_BYTES);
    let mut buffer = spares.take(size);
    buffer.push(7);
    let record = spares.lend(buffer).slice(..1);
    let (address, other) = (record.as_ptr(), spares.take(size));
    assert_ne!(other.as_ptr(), address);
    drop(record);
    assert_eq!(spares.0.lock().len(), 1);
    let again = spares.take(size / 2);
    assert_eq!((again.as_ptr(), again.len()), (address, 0));
}
