//! Keeps files' indexes on disk between runs. Whatever goes wrong here only costs a scan.
//!
//! An entry is a file named by two hashes: of the location, and of all that decides a scan.
//! It appears by a rename and has a checksum, so any number of processes share the folder without
//! a lock. Entries are spread over shards, which are folders that are each pruned alone.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, DirEntry, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::Access;
use sha2::{Digest, Sha256};

use crate::indexes::check::check_index;
use crate::indexes::codec::Cached;
use crate::indexes::index::{FileIndex, Listed};
use crate::listing::pattern::without_query;
use crate::places::cache_folder::cache_folder;
use crate::places::roots::Roots;
use crate::sync::Mutex;

const SHARDS: u8 = 64;
/// Each shard's limit. All shards together hold 4 GiB, or a million of the smallest entries.
const SHARD_BYTES: u64 = 64 << 20;
/// What the smallest file takes on most disks.
const BLOCK_BYTES: u64 = 4096;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const LONGEST_UNUSED: Duration = DAY.saturating_mul(30);
/// The shard of empty files that mark the locations in doubt.
const DOUBTS: &str = "doubts";
const MAX_DOUBTS_IN_MEMORY: usize = 100_000;
const HASH_DIGITS: usize = 32;

/// The cache of indexes. The default value keeps nothing on disk.
#[derive(Default)]
pub(crate) struct IndexCache {
    folder: Option<PathBuf>,
    /// Hashes of the locations in doubt. They are kept even without a folder, since a master also
    /// holds indexes in memory.
    doubts: Mutex<HashSet<String>>,
}

impl IndexCache {
    pub fn at(folder: Option<PathBuf>) -> IndexCache {
        IndexCache {
            folder,
            doubts: Mutex::default(),
        }
    }

    pub fn of_user() -> IndexCache {
        let setting = std::env::var("CROUPIER_INDEX_CACHE").unwrap_or_default();
        let is_off = ["off", "0", "false", "no"].contains(&&*setting.to_ascii_lowercase());
        let folder = cache_folder().filter(|_| !is_off);
        IndexCache::at(folder.and_then(|folder| std::path::absolute(folder.join("indexes")).ok()))
    }

    /// The file's cached index, and its companion files as they were when it was scanned.
    pub fn load(&self, file: &Listed, format: Option<&str>) -> Option<(FileIndex, Vec<Listed>)> {
        let key = key(file, format);
        let shard = self.shard(&key)?;
        // Ignore a read-only cache, since an entry that proved wrong could never be deleted.
        rustix::fs::access(&shard, Access::WRITE_OK).ok()?;
        let entry = open(&shard.join(&key))?;
        let cached = Cached::read(BufReader::new(&entry)).ok()?;
        if cached.key != key || check_index(&cached.index, file.size).is_err() {
            return None;
        }
        let used = entry.metadata().and_then(|metadata| metadata.modified());
        if used.is_ok_and(|used| age(used) > DAY) {
            let _ = entry.set_modified(SystemTime::now());
        }
        Some((cached.index, cached.companions))
    }

    pub fn store(
        &self,
        file: &Listed,
        format: Option<&str>,
        index: &FileIndex,
        companions: &[Listed],
    ) {
        let key = key(file, format);
        let Some(shard) = self.shard(&key) else {
            return;
        };
        let cached = Cached {
            key,
            companions: companions.to_vec(),
            index: index.clone(),
        };
        let _ = put(&shard, &cached.key, |out| cached.write(BufWriter::new(out)));
    }

    /// Marks a file as differing from its index, and deletes its entries. The mark stays, since the
    /// index may have come from another machine's cache.
    pub fn doubt(&self, location: &str) {
        let mark = mark(location);
        let mut doubts = self.doubts.lock();
        if doubts.len() >= MAX_DOUBTS_IN_MEMORY {
            doubts.clear();
        }
        let is_new = doubts.insert(mark.clone());
        drop(doubts);
        if let Some(folder) = self.folder.as_ref().filter(|_| is_new) {
            self.forget([location]);
            let _ = put(&folder.join(DOUBTS), &mark, |_| Ok(()));
        }
    }

    /// The numbers of the files that [`doubt`](Self::doubt) has marked. It clears their marks.
    pub fn take_doubts(&self, files: &[Listed]) -> Vec<usize> {
        let shard = self.folder.as_ref().map(|folder| folder.join(DOUBTS));
        let mut marks = self.doubts.lock().clone();
        let stored = shard.iter().flat_map(|shard| own_files(shard));
        marks.extend(stored.map(|(name, _)| name));
        if marks.is_empty() {
            return Vec::new();
        }
        let take = |number: &usize| {
            let Some(mark) = marks.get(&mark(&files[*number].location)) else {
                return false;
            };
            self.doubts.lock().remove(mark);
            if let Some(shard) = &shard {
                let _ = fs::remove_file(shard.join(mark));
            }
            true
        };
        (0..files.len()).filter(take).collect()
    }

    /// Deletes the entries of these locations, for every version and format.
    pub fn forget<'a>(&self, locations: impl IntoIterator<Item = &'a str>) {
        let marks: HashSet<_> = locations.into_iter().map(mark).collect();
        let shards: HashSet<_> = marks.iter().filter_map(|mark| self.shard(mark)).collect();
        for (name, entry) in shards.iter().flat_map(|shard| own_files(shard)) {
            if marks.contains(&name[..HASH_DIGITS]) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    /// A number that is the same for all who share the folder, on any machine.
    pub fn identity(&self) -> Option<u64> {
        let folder = self.folder.as_ref()?;
        let path = folder.join("identity");
        if !path.exists() {
            make_folder(folder).ok()?;
            let mut new = tempfile::NamedTempFile::new_in(folder).ok()?;
            new.write_all(&random().to_le_bytes()).ok()?;
            let _ = new.persist_noclobber(&path);
        }
        let mut bytes = [0; 8];
        open(&path)?.read_exact(&mut bytes).ok()?;
        Some(u64::from_le_bytes(bytes))
    }

    fn shard(&self, name: &str) -> Option<PathBuf> {
        let number = u8::from_str_radix(&name[..2], 16).ok()? % SHARDS;
        Some(self.folder.as_ref()?.join(format!("{number:02}")))
    }
}

fn key(file: &Listed, format: Option<&str>) -> String {
    let numbers = format!("{} {}", FileIndex::SCAN_REVISION, file.size);
    let rest = hash(&[
        &numbers,
        &file.location,
        &file.version,
        format.unwrap_or_default(),
    ]);
    format!("{}-{rest}", mark(&file.location))
}

/// Stands for a location. Errors name a web URL without its query, and must lead to the same mark.
fn mark(location: &str) -> String {
    hash(&[without_query(location)])
}

fn hash(texts: &[&str]) -> String {
    let mut hash = Sha256::new();
    for text in texts {
        hash.update((text.len() as u64).to_le_bytes());
        hash.update(text);
    }
    format!("{:x}", hash.finalize())[..HASH_DIGITS].to_owned()
}

fn random() -> u64 {
    RandomState::new().hash_one((std::process::id(), SystemTime::now()))
}

fn age(time: SystemTime) -> Duration {
    time.elapsed().unwrap_or_default()
}

fn open(path: &Path) -> Option<File> {
    let file = Roots::default().open(path).ok()?;
    file.metadata().ok()?.is_file().then_some(file)
}

fn make_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn put(shard: &Path, name: &str, write: impl Fn(&File) -> io::Result<()>) -> io::Result<()> {
    make_folder(shard)?;
    let new = tempfile::Builder::new()
        .prefix(&format!("{name}."))
        .suffix(".partial")
        .tempfile_in(shard)?;
    write(new.as_file())?;
    let bytes = room_for(new.persist(shard.join(name))?.metadata()?.len());
    // Prune about once per 4 MiB written. Chance needs no shared counter, and works for short runs.
    if random() % (SHARD_BYTES / 16) < bytes {
        prune(shard, SHARD_BYTES);
    }
    Ok(())
}

fn room_for(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(BLOCK_BYTES)
}

/// Deletes the least recently used entries past `limit`, though never the newest for its size
/// alone. Also deletes all that have gone unused for [`LONGEST_UNUSED`].
fn prune(shard: &Path, limit: u64) {
    let describe = |(_, entry): (String, DirEntry)| {
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), entry.path()))
    };
    let mut entries: Vec<_> = own_files(shard).filter_map(describe).collect();
    entries.sort_unstable();
    let mut total = 0_u64;
    for (number, (used, bytes, path)) in entries.into_iter().rev().enumerate() {
        total = total.saturating_add(room_for(bytes));
        if number > 0 && total > limit || age(used) > LONGEST_UNUSED {
            let _ = fs::remove_file(path);
        }
    }
}

/// The entries and marks in a shard, with those that a killed process left unfinished.
fn own_files(shard: &Path) -> impl Iterator<Item = (String, DirEntry)> + use<> {
    let is_hash = |text: &str| {
        text.len() == HASH_DIGITS && text.bytes().all(|digit| digit.is_ascii_hexdigit())
    };
    let entries = fs::read_dir(shard).into_iter().flatten();
    entries.map_while(Result::ok).filter_map(move |entry| {
        let name = entry.file_name().into_string().ok()?;
        let unfinished = (name.strip_suffix(".partial")).and_then(|rest| rest.split_once('.'));
        let stem = unfinished.map_or(&*name, |(stem, _)| stem);
        let is_own = stem.splitn(2, '-').all(is_hash) && entry.file_type().ok()?.is_file();
        is_own.then_some((name, entry))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pruning_keeps_the_newest_entries_and_all_that_is_not_ours() {
        let shard = tempfile::tempdir().unwrap();
        let entry = |number: u32| format!("{number:032x}-{number:032x}");
        let make = |name: &str, days: u32| {
            let file = File::create(shard.path().join(name)).unwrap();
            file.set_modified(SystemTime::now() - DAY * days).unwrap();
        };
        let left = || -> HashSet<_> {
            let entries = fs::read_dir(&shard).unwrap();
            (entries.map(|entry| entry.unwrap().file_name().into_string().unwrap())).collect()
        };
        let foreign = ["notes.txt".to_owned(), format!("{}.bak", entry(1))];
        foreign.iter().for_each(|name| make(name, 100));
        (1..=5).for_each(|number| make(&entry(number), number));
        make(&entry(6), 31);
        make(&format!("{}.a1B2c3.partial", entry(7)), 31);

        for (limit, kept) in [(SHARD_BYTES, 5), (3 * BLOCK_BYTES, 3), (0, 1)] {
            prune(shard.path(), limit);
            assert_eq!(
                left(),
                (1..=kept).map(entry).chain(foreign.clone()).collect()
            );
        }
    }

    #[test]
    fn storing_prunes() {
        let shard = tempfile::tempdir().unwrap();
        for number in 0..40 {
            let write = |file: &File| file.set_len(SHARD_BYTES / 16);
            put(shard.path(), &format!("{number:032x}"), write).unwrap();
        }
        assert_eq!(own_files(shard.path()).count(), 16);
    }
}
