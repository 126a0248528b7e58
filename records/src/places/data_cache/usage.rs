//! The usage file: how many bytes each of the cache's folders holds. Changes take the file's lock.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;

/// Blocks are spread over this many folders, so that making room lists only one.
pub(super) const SHARDS: usize = 64;
/// A process that is stopped while it holds the lock must not stop the others' reading.
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) type Counts = [u64; SHARDS];

/// Locked until it is dropped.
pub(super) struct UsageFile(File);

impl UsageFile {
    pub fn lock(folder: &Path) -> io::Result<UsageFile> {
        let file = own_file()
            .create(true)
            .open(folder.join("croupier.ledger"))?;
        let began = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(UsageFile(file)),
                Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_TIMEOUT => {
                    std::thread::sleep(Duration::from_micros(500));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// The counts. `None` if the file is new or damaged.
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

impl Drop for UsageFile {
    fn drop(&mut self) {
        // Closing is not enough: a child that was forked meanwhile has the file open too.
        let _ = self.0.unlock();
    }
}

/// Options that open a cache file for reading and writing, follow no link, and never wait on a
/// pipe.
pub(super) fn own_file() -> OpenOptions {
    let mut options = File::options();
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK;
    options
        .read(true)
        .write(true)
        .mode(0o600)
        .custom_flags(flags.bits() as i32);
    options
}
