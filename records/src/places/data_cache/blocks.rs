//! The cache's folder: a file for each block, within a limit that all processes keep together.
//!
//! A block is counted and given its length under the usage file's lock, and filled afterwards.
//! Until then it fails its checksum, so a killed writer leaves only a block to be written again.
//!
//! Only blocks that nobody has used since this reader began are evicted. With room for three
//! blocks, an old block X in the cache, and data in the blocks A to D:
//!
//! ```text
//! pass 0   A and B are stored, C evicts X, and D is not stored: all others are in use
//! pass 1   A, B and C come from the cache, and only D is downloaded
//! ```
//!
//! Evicting the least recently used block instead would drop each one just before its next use.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use sha2::{Digest, Sha256};

use super::usage::{Counts, SHARDS, UsageFile, own_file};
use crate::sync::Mutex;

const SUFFIX: &str = ".block";
const CHECKSUM_BYTES: usize = 4;
/// After a block could not be added, no other is tried for this long.
const PAUSE: Duration = Duration::from_secs(10);
/// A folder with nothing to evict is not listed again for this long.
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
/// A block is protected for at most this long after its last use, so that a long-lived reader such
/// as a master can evict its own old blocks.
const PROTECTION: Duration = Duration::from_secs(7 * 24 * 3600);

/// Stands for one block of one version of one file.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    shard: usize,
    name: String,
}

impl Key {
    pub fn new(location: &str, size: u64, version: &str, offset: u64) -> Key {
        let hash = Sha256::digest(format!("{location:?} {size} {version:?} {offset}"));
        Key {
            shard: usize::from(hash[0]) % SHARDS,
            name: format!("{hash:x}{SUFFIX}"),
        }
    }

    fn checksum(&self, bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(self.name.as_bytes());
        hasher.update(bytes);
        hasher.finalize().to_le_bytes()
    }
}

pub(super) struct Blocks {
    folder: PathBuf,
    limit: u64,
    began: SystemTime,
    failed: Mutex<Option<Instant>>,
    /// When each folder was last found to have nothing to evict.
    swept: Mutex<[Option<Instant>; SHARDS]>,
}

struct Stored {
    used: SystemTime,
    bytes: u64,
    path: PathBuf,
}

impl Blocks {
    pub fn new(folder: PathBuf, limit: u64) -> Blocks {
        Blocks {
            folder,
            limit,
            began: SystemTime::now(),
            failed: Mutex::default(),
            swept: Mutex::new([None; SHARDS]),
        }
    }

    /// The block, if it is there and sound.
    pub fn get(&self, key: &Key, length: usize) -> Option<Vec<u8>> {
        let file = own_file().write(false).open(self.path(key)).ok()?;
        let mut bytes = Vec::with_capacity(length + CHECKSUM_BYTES);
        (&file)
            .take((length + CHECKSUM_BYTES) as u64)
            .read_to_end(&mut bytes)
            .ok()?;
        let (block, checksum) = bytes.split_at_checked(length)?;
        if key.checksum(block) != checksum {
            return None;
        }
        let _ = file.set_modified(SystemTime::now());
        bytes.truncate(length);
        Some(bytes)
    }

    /// Whether a new block is likely to be kept.
    pub fn accepts(&self) -> bool {
        self.failed
            .lock()
            .is_none_or(|failed| failed.elapsed() > PAUSE)
    }

    /// Stores the block, unless the cache is full or cannot be written.
    pub fn put(&self, key: &Key, block: &[u8]) {
        let length = (block.len() + CHECKSUM_BYTES) as u64;
        let file = match self.counted(key, length) {
            Some(file) => Ok(file),
            None if self.accepts() => self.add(key, length),
            None => return,
        };
        let written = file.and_then(|file| {
            let filled = (file.write_all_at(block, 0))
                .and_then(|()| file.write_all_at(&key.checksum(block), block.len() as u64));
            // On a full disk, give back what was taken. The next sweep corrects the count.
            filled.inspect_err(|_| drop(fs::remove_file(self.path(key))))?;
            // Stamp the block with the clock that `began` is from. The file system's is coarser.
            file.set_modified(SystemTime::now())
        });
        if written.is_err() {
            *self.failed.lock() = Some(Instant::now());
        }
    }

    /// The block's file, if the usage file counts it already.
    fn counted(&self, key: &Key, length: u64) -> Option<File> {
        let file = own_file().open(self.path(key)).ok()?;
        (file.metadata().ok()?.len() == length).then_some(file)
    }

    fn add(&self, key: &Key, length: u64) -> io::Result<File> {
        // The data may be private.
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(self.shard(key.shard))?;
        let mut shards = (0..SHARDS).map(|step| (key.shard + step) % SHARDS);
        loop {
            let usage = UsageFile::lock(&self.folder)?;
            if let Some(file) = self.counted(key, length) {
                return Ok(file);
            }
            let mut counts: Counts = (usage.read())
                .unwrap_or_else(|| std::array::from_fn(|shard| total(&self.list(shard))));
            let excess = (counts.iter().sum::<u64>() + on_disk(length)).saturating_sub(self.limit);
            if excess == 0 {
                counts[key.shard] += on_disk(length);
                usage.write(&counts)?;
                let file = own_file().create(true).open(self.path(key))?;
                return file.set_len(length).map(|()| file);
            }
            let is_due = |shard: &usize| {
                self.swept.lock()[*shard].is_none_or(|swept| swept.elapsed() > SWEEP_INTERVAL)
            };
            let shard = shards.find(is_due).ok_or(io::ErrorKind::QuotaExceeded)?;
            counts[shard] = self.sweep(shard, excess);
            usage.write(&counts)?;
        }
    }

    /// Tries to evict at least `excess` bytes from a shard, and returns the bytes left in it.
    fn sweep(&self, shard: usize, excess: u64) -> u64 {
        let mut blocks = self.list(shard);
        blocks.sort_unstable_by_key(|block| block.used);
        let protected_from = self.began.max(SystemTime::now() - PROTECTION);
        let mut left = total(&blocks);
        // Evict more than is needed now, so that one listing makes room for many blocks.
        let goal = left.saturating_sub(excess.max(left / 32));
        for block in blocks
            .iter()
            .take_while(|block| block.used < protected_from)
        {
            if fs::remove_file(&block.path).is_ok() {
                left -= block.bytes;
            }
            if left <= goal {
                return left;
            }
        }
        self.swept.lock()[shard] = Some(Instant::now());
        left
    }

    /// The blocks in a shard. Files that the cache did not write are left out, and never deleted.
    fn list(&self, shard: usize) -> Vec<Stored> {
        let stored = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let hash = name.to_str()?.strip_suffix(SUFFIX)?;
            let metadata = entry.metadata().ok()?;
            let is_block = hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
            (is_block && metadata.is_file()).then_some(Stored {
                used: metadata.modified().ok()?,
                bytes: on_disk(metadata.len()),
                path: entry.path(),
            })
        };
        fs::read_dir(self.shard(shard))
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(stored)
            .collect()
    }

    fn shard(&self, shard: usize) -> PathBuf {
        self.folder.join(format!("{shard:02x}"))
    }

    fn path(&self, key: &Key) -> PathBuf {
        self.shard(key.shard).join(&key.name)
    }
}

fn total(blocks: &[Stored]) -> u64 {
    blocks.iter().map(|block| block.bytes).sum()
}

fn on_disk(length: u64) -> u64 {
    length.next_multiple_of(4096)
}
