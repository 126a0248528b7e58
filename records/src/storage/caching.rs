//! Decides when an earlier scan of a file still holds.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::Storage;
use crate::error::{Error, ErrorKind, Result};
use crate::formats::options::ReadOptions;
use crate::formats::{File, Kept, files};
use crate::indexes::cache::IndexCache;
use crate::indexes::index::{FileIndex, Listed};
use crate::listing::pattern::is_url;
use crate::places::source::Source;
use crate::places::web::Alias;
use crate::sync::Mutex;

/// The version of a companion that was looked for, and does not exist.
const ABSENT: &str = "absent";

/// A file's index, and all that it was made from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scan {
    /// The file's chunks.
    pub index: Arc<FileIndex>,
    /// The file as it was scanned. `None` if its version might not show a change.
    file: Option<Listed>,
    /// Other files that the scan asked for, such as a `.idx`.
    companions: Vec<Listed>,
}

impl Scan {
    /// Rebuilds the scan behind an index that a plan holds. `None` if the scan may have used a
    /// companion file, the file is one record, or it has no version.
    pub fn behind(file: &Listed, index: &Arc<FileIndex>) -> Option<Scan> {
        let is_alone = !index.format.starts_with("tokens") && !index.is_whole_file();
        (is_alone && !file.version.is_empty()).then(|| Scan {
            index: index.clone(),
            file: Some(file.clone()),
            companions: Vec::new(),
        })
    }
}

impl Storage {
    /// Makes [`scan`](Self::scan) use the user's cache, unless `CROUPIER_INDEX_CACHE` is `off`.
    pub fn with_index_cache(mut self) -> Storage {
        self.known.cache = IndexCache::of_user();
        self
    }

    /// Makes [`scan`](Self::scan) use a cache in this folder.
    pub fn with_index_cache_in(mut self, folder: PathBuf) -> Storage {
        self.known.cache = IndexCache::at(Some(folder));
        self
    }

    /// As [`index_while`](Self::index_while), but answers from the cache if it can, and caches a
    /// new scan.
    pub fn scan(
        &self,
        file: &Listed,
        format: Option<&str>,
        progress: &(dyn Fn(u64) + Sync),
        count_chunk: &dyn Fn() -> bool,
    ) -> Result<Option<Scan>, Error> {
        let format = ReadOptions::for_scan(format)?;
        let format = format.as_deref();
        // The format `files` is indexed without opening the file, so caching would save nothing.
        let is_cached = !format.is_some_and(files::is_named_in);
        let seen = is_cached.then(|| self.as_seen_here(file)).flatten();
        if let Some(scan) = seen.as_ref().and_then(|seen| self.cached(seen, format)) {
            progress(file.size);
            let goes_on = scan.index.chunks.iter().all(|_| count_chunk());
            return Ok(goes_on.then_some(scan));
        }
        let has_final_version = seen.as_ref().is_some_and(wait_for_final_version);
        let watched = Watching {
            storage: self,
            location: &file.location,
            file: self.file(&file.location, file.size),
            companions: Mutex::new(Some(Vec::new())),
        };
        let Some(index) = self.split(file, &watched, format, progress, count_chunk)? else {
            return Ok(None);
        };
        let companions = watched.companions.lock().take();
        let lasts = has_final_version && companions.is_some() && self.as_seen_here(file) == seen;
        let scan = Scan {
            index: Arc::new(index),
            file: seen.filter(|_| lasts),
            companions: companions.unwrap_or_default(),
        };
        if let Some(file) = &scan.file {
            (self.known.cache).store(file, format, &scan.index, &scan.companions);
        }
        Ok(Some(scan))
    }

    /// Whether `scan` is good for a file that has just been listed.
    pub fn still_holds(&self, scan: &Scan, file: &Listed) -> bool {
        let is_same = |old: &Listed| self.companion(&old.location).as_ref() == Some(old);
        scan.file.as_ref() == Some(file) && scan.companions.iter().all(is_same)
    }

    /// Caches a scan that another machine made.
    pub fn keep(&self, scan: &Scan, format: Option<&str>) {
        let (cache, Some(file)) = (&self.known.cache, &scan.file) else {
            return;
        };
        let format = ReadOptions::for_scan(format).unwrap_or_default();
        let format = format.as_deref();
        let known = cache.load(file, format);
        if known.is_none_or(|known| (&known.0, &known.1) != (&scan.index, &scan.companions)) {
            cache.store(file, format, &scan.index, &scan.companions);
        }
    }

    /// A number that is the same for all who share this cache. `None` without one.
    pub fn cache_identity(&self) -> Option<u64> {
        self.known.cache.identity()
    }

    /// Puts a file's cached index in doubt, since a stale index also looks like damage. `cause` is
    /// the text of an error about a damaged chunk, which names the file.
    pub fn doubt(&self, cause: &str) {
        if let Some((location, _)) = cause.split_once(": at offset ") {
            self.known.cache.doubt(location);
        }
    }

    /// Forgets the indexes of those `files` that are in doubt, and returns their numbers.
    pub fn forget_doubted(&self, files: &[Listed]) -> Vec<usize> {
        let numbers = self.known.cache.take_doubts(files);
        self.forget(numbers.iter().map(|&number| &files[number]));
        numbers
    }

    /// Drops these files' indexes from the cache.
    pub fn forget<'a>(&self, files: impl IntoIterator<Item = &'a Listed>) {
        let locations = files.into_iter().map(|file| file.location.as_str());
        self.known.cache.forget(locations);
    }

    fn cached(&self, file: &Listed, format: Option<&str>) -> Option<Scan> {
        let (index, companions) = self.known.cache.load(file, format)?;
        let scan = Scan {
            index: Arc::new(index),
            file: Some(file.clone()),
            companions,
        };
        self.still_holds(&scan, file).then_some(scan)
    }

    /// The file, if it is under the roots and has a version. The listing may be hours old, or
    /// that of another machine's copy, so a local file is looked at again.
    fn as_seen_here(&self, file: &Listed) -> Option<Listed> {
        let seen = if is_url(&file.location) {
            self.roots.check_url(&file.location).ok()?;
            file.clone()
        } else {
            self.describe(&file.location).ok()?.1
        };
        (seen.size == file.size && !seen.version.is_empty()).then_some(seen)
    }

    /// A companion file's size and version now. `None` if there is no version to show a change.
    fn companion(&self, location: &str) -> Option<Listed> {
        let (size, version) = match self.describe(location) {
            Ok((_, file)) => (file.size, file.version),
            Err(error) if error.kind() == ErrorKind::Unopenable => (0, ABSENT.to_owned()),
            Err(_) => return None,
        };
        (!version.is_empty()).then(|| Listed {
            location: location.to_owned(),
            size,
            version,
        })
    }
}

/// Waits until any further write would change the file's version. Returns false if that cannot be
/// ensured.
fn wait_for_final_version(file: &Listed) -> bool {
    if is_url(&file.location) || file.version == ABSENT {
        return true;
    }
    let wait = std::fs::metadata(&file.location).ok().and_then(|metadata| {
        let seconds = metadata.ctime().try_into().unwrap_or(0);
        let changed = Duration::new(seconds, metadata.ctime_nsec().try_into().ok()?);
        rest_of_tick(changed, SystemTime::UNIX_EPOCH.elapsed().ok()?)
    });
    wait.map(std::thread::sleep).is_some()
}

/// How long until the clock tick of a file's last change is over. File systems use a coarse clock,
/// so a second write within the tick leaves no trace. `None` for a stamp from the future.
fn rest_of_tick(changed: Duration, now: Duration) -> Option<Duration> {
    let tick = match changed.subsec_nanos() {
        0 => Duration::from_secs(2),
        _ => Duration::from_millis(20),
    };
    let rest = changed.saturating_add(tick).saturating_sub(now);
    (rest <= 2 * tick).then_some(rest)
}

/// A file that notes which others its scan opens.
struct Watching<'a, F> {
    storage: &'a Storage,
    location: &'a str,
    file: F,
    /// `None` once the scan opens a companion whose version might not show a change.
    companions: Mutex<Option<Vec<Listed>>>,
}

impl<F: File> File for Watching<'_, F> {
    fn location(&self) -> &str {
        self.file.location()
    }

    fn size(&self) -> u64 {
        self.file.size()
    }

    fn open(&self) -> Result<Box<dyn Source>> {
        self.file.open()
    }

    fn open_other(&self, location: &str) -> Result<Option<Box<dyn Source>>> {
        let located = Alias::of(self.location).map(|alias| alias.locate(location));
        let companion = self
            .storage
            .companion(located.as_deref().unwrap_or(location));
        let companion = companion.filter(wait_for_final_version);
        match (companion, &mut *self.companions.lock()) {
            (Some(companion), Some(all)) if all.contains(&companion) => {}
            (Some(companion), Some(all)) => all.push(companion),
            (_, all) => *all = None,
        }
        self.file.open_other(location)
    }

    fn kept(&self) -> &Kept {
        self.file.kept()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_waits_out_the_tick_of_the_last_change() {
        let time = Duration::from_millis;
        for (changed, now, wait) in [
            (7_005, 7_010, Some(15)),
            (7_005, 7_030, Some(0)),
            (7_000, 7_500, Some(1_500)),
            (9_005, 7_000, None),
        ] {
            assert_eq!(rest_of_tick(time(changed), time(now)), wait.map(time));
        }
    }

    #[test]
    fn a_scan_ends_with_any_change_of_a_companion() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| format!("{}/{name}", folder.path().display());
        std::fs::write(path("a.txt"), "a\n").unwrap();
        let storage = Storage::default().with_index_cache_in(path("cache").into());
        let file = storage.describe(&path("a.txt")).unwrap().1;
        let alone = storage.scan(&file, None, &|_| {}, &|| true);
        let alone = alone.unwrap().unwrap();

        for next in [Some("one"), Some("two"), None] {
            let watched = Watching {
                storage: &storage,
                location: &file.location,
                file: storage.file(&file.location, file.size),
                companions: Mutex::new(Some(Vec::new())),
            };
            watched.open_other(&path("a.idx")).unwrap();
            let scan = Scan {
                companions: watched.companions.lock().take().unwrap(),
                ..alone.clone()
            };
            storage.keep(&scan, None);
            assert_eq!(storage.cached(&file, None), Some(scan));
            match next {
                Some(content) => std::fs::write(path("a.idx"), content).unwrap(),
                None => std::fs::remove_file(path("a.idx")).unwrap(),
            }
            assert_eq!(storage.cached(&file, None), None);
        }
    }

    #[test]
    fn the_cache_serves_no_object_without_a_version_or_outside_the_roots() {
        let storage = Storage::with_roots(&["s3://bucket/inside".to_owned()]).unwrap();
        let is_served = |location: &str, version: &str| {
            let file = Listed {
                location: location.to_owned(),
                size: 1,
                version: version.to_owned(),
            };
            storage.as_seen_here(&file).is_some()
        };
        assert!(is_served("s3://bucket/inside/a", "1"));
        assert!(!is_served("s3://bucket/inside/a", ""));
        assert!(!is_served("s3://bucket/outside/a", "1"));
    }
}
