//! One pool of large buffers, for the chunks of all formats.
//!
//! The allocator would give a consumed chunk's memory back to the system, and faulting it in again
//! costs more than the read that fills it.

use std::collections::VecDeque;
use std::sync::Mutex;

use bytes::Bytes;

/// Smaller buffers are not pooled, since the allocator reuses them well.
const LEAST_POOLED_BYTES: usize = 64 << 10;
const MOST_IDLE_BYTES: usize = 32 << 20;
/// Sizes are rounded up to one of this many in each doubling, so that buffers fit later reads.
const SIZES_PER_DOUBLING: usize = 8;

/// Use only `try_lock`: a forked child may have inherited this mutex locked.
static IDLE: Mutex<Pool> = Mutex::new(Pool::new());

/// The oldest buffer is first.
struct Pool {
    buffers: VecDeque<Vec<u8>>,
    bytes: usize,
}

impl Pool {
    const fn new() -> Self {
        Self {
            buffers: VecDeque::new(),
            bytes: 0,
        }
    }

    /// Takes an idle buffer of `size`. If there is none, `Err` holds about as many bytes of other
    /// buffers to free first, so that the pool never raises the peak of memory.
    fn take(&mut self, size: usize) -> Result<Vec<u8>, Vec<Vec<u8>>> {
        let at = self.buffers.iter().rposition(|it| it.capacity() == size);
        let found = at.and_then(|at| self.buffers.remove(at));
        let buffer = found.ok_or_else(|| self.shrink_to(self.bytes.saturating_sub(size)))?;
        self.bytes -= size;
        Ok(buffer)
    }

    fn put(&mut self, mut buffer: Vec<u8>) -> Vec<Vec<u8>> {
        buffer.clear();
        self.bytes += buffer.capacity();
        self.buffers.push_back(buffer);
        self.shrink_to(MOST_IDLE_BYTES)
    }

    /// Returns the buffers that no longer have room, to be freed outside the lock.
    fn shrink_to(&mut self, bytes: usize) -> Vec<Vec<u8>> {
        let evict = || {
            let oldest = (self.bytes > bytes).then(|| self.buffers.pop_front())??;
            self.bytes -= oldest.capacity();
            Some(oldest)
        };
        std::iter::from_fn(evict).collect()
    }
}

/// The size of the buffer that `bytes` are read into.
pub fn buffer_size(bytes: usize) -> usize {
    match bytes {
        LEAST_POOLED_BYTES..=MOST_IDLE_BYTES => {
            bytes.next_multiple_of((1 << bytes.ilog2()) / SIZES_PER_DOUBLING)
        }
        _ => bytes,
    }
}

fn is_pooled(size: usize) -> bool {
    (LEAST_POOLED_BYTES..=MOST_IDLE_BYTES).contains(&size) && buffer_size(size) == size
}

/// An empty buffer with room for `bytes`.
pub(crate) fn take(bytes: usize) -> Vec<u8> {
    let size = buffer_size(bytes);
    let idle = is_pooled(size).then(|| IDLE.try_lock().ok().map(|mut pool| pool.take(size)));
    let idle = idle.flatten().and_then(Result::ok);
    idle.unwrap_or_else(|| Vec::with_capacity(size))
}

pub(crate) fn give_back(buffer: Vec<u8>) {
    if is_pooled(buffer.capacity()) {
        let evicted = IDLE.try_lock().map(|mut pool| pool.put(buffer)).ok();
        drop(evicted);
    }
}

/// `buffer`, or a copy if that takes much less memory.
pub(crate) fn fitted(mut buffer: Vec<u8>) -> Vec<u8> {
    if buffer.capacity() <= buffer_size(buffer.len()) / 4 * 5 {
        return buffer;
    }
    if buffer.len() > MOST_IDLE_BYTES {
        buffer.shrink_to_fit();
        return buffer;
    }
    let mut copy = take(buffer.len());
    copy.extend_from_slice(&buffer);
    give_back(buffer);
    copy
}

/// Shares `buffer`, and returns it to the pool once its last slice is dropped.
pub(crate) fn lend(buffer: Vec<u8>) -> Bytes {
    match is_pooled(buffer.capacity()) {
        true => Bytes::from_owner(Lent(buffer)),
        false => buffer.into(),
    }
}

struct Lent(Vec<u8>);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        give_back(std::mem::take(&mut self.0));
    }
}

#[test]
fn the_pool_gives_buffers_back_empty_and_keeps_to_its_limit() {
    let (mut pool, size) = (Pool::new(), buffer_size(MOST_IDLE_BYTES / 3));
    assert!(is_pooled(size) && size < MOST_IDLE_BYTES / 3 / 8 * 9);
    let buffers = [(); 3].map(|()| vec![7; size]);
    let addresses = buffers.each_ref().map(|buffer| buffer.as_ptr());
    let evicted: Vec<_> = buffers.into_iter().flat_map(|it| pool.put(it)).collect();
    assert_eq!((evicted.len(), evicted[0].as_ptr()), (1, addresses[0]));
    let freed = pool.take(buffer_size(size / 2)).unwrap_err();
    assert_eq!((freed.len(), freed[0].as_ptr()), (1, addresses[1]));
    let again = pool.take(size).unwrap();
    assert_eq!((again.as_ptr(), again.len()), (addresses[2], 0));
    assert_eq!(pool.bytes, 0);
}
