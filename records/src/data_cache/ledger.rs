//! How many bytes each of the cache's folders holds. Its lock orders all changes to that.

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::blocks::{SHARDS, own_file};

/// A process that is stopped while it holds the lock must not stop the others' reading.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

pub(super) type Counts = [u64; SHARDS];

/// Locked until it is dropped.
pub(super) struct Ledger(File);

impl Ledger {
    pub fn lock(folder: &Path) -> io::Result<Ledger> {
        let file = own_file()
            .create(true)
            .open(folder.join("croupier.ledger"))?;
        let began = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Ledger(file)),
                Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_PATIENCE => {
                    std::thread::sleep(Duration::from_micros(500));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// `None` if it is new or damaged.
    pub fn read(&self) -> Option<Counts> {
        let mut bytes = [0; 8 * SHARDS + 4];
        (&self.0).read_exact(&mut bytes).ok()?;
        let (counts, checksum) = bytes.as_chunks::<8>();
        (crc32fast::hash(counts.as_flattened()).to_le_bytes() == checksum)
            .then(|| std::array::from_fn(|shard| u64::from_le_bytes(counts[shard])))
    }

    pub fn write(&self, counts: &Counts) -> io::Result<()> {
        let mut bytes = counts.map(u64::to_le_bytes).concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        self.0.write_all_at(&bytes, 0)
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        // Closing is not enough: a child that was forked meanwhile has the file open too.
        let _ = self.0.unlock();
    }
}
