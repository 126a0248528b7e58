//! Buffers of chunks that were consumed, kept for the next reads.
//!
//! The allocator would give them back to the system, and faulting them in again costs more than
//! the read that fills them.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;

use crate::limits::TARGET_CHUNK_BYTES;

const MOST_KEPT: usize = 64;
const USUAL_SIZES: RangeInclusive<usize> = TARGET_CHUNK_BYTES / 16..=TARGET_CHUNK_BYTES * 2;

/// Nobody waits for its lock, which a forked child may have inherited closed.
#[derive(Default)]
pub(crate) struct Spares(Arc<Mutex<Vec<Vec<u8>>>>);

impl Spares {
    /// An empty buffer for `size` bytes. It takes a spare's place even if that does not fit, so
    /// spares add nothing to the most memory in use.
    pub fn take(&self, size: usize) -> Vec<u8> {
        let Ok(mut spares) = self.0.try_lock() else {
            return Vec::new();
        };
        let fits = |spare: &Vec<u8>| (size..=size + size / 8).contains(&spare.capacity());
        let fitting = spares.iter().rposition(fits);
        let spare = match fitting {
            Some(at) => Some(spares.remove(at)),
            None => spares.pop(),
        };
        drop(spares);
        let mut buffer = spare.unwrap_or_default();
        buffer.clear();
        if fitting.is_none() {
            buffer.shrink_to(size);
        }
        buffer
    }

    /// `buffer`, which comes back here once its last record is dropped.
    pub fn lend(&self, buffer: Vec<u8>) -> Bytes {
        if !USUAL_SIZES.contains(&buffer.capacity()) {
            return buffer.into();
        }
        let home = Arc::downgrade(&self.0);
        Bytes::from_owner(Lent { buffer, home })
    }
}

struct Lent {
    buffer: Vec<u8>,
    home: Weak<Mutex<Vec<Vec<u8>>>>,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade()
            && let Ok(mut spares) = home.try_lock()
            && spares.len() < MOST_KEPT
        {
            spares.push(std::mem::take(&mut self.buffer));
        }
    }
}

#[test]
fn a_buffer_comes_back_only_after_its_last_record() {
    let (spares, size) = (Spares::default(), TARGET_CHUNK_BYTES);
    let record = spares.lend(vec![7; size]).slice(..1);
    assert_eq!(spares.take(size).capacity(), 0);
    let address = record.as_ptr();
    drop(record);
    let again = spares.take(size);
    assert_eq!((again.as_ptr(), again.len()), (address, 0));
}
