//! The state of the cache in this process.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::blocks::{Blocks, Key};
use crate::error::Result;
use crate::places::remote::Remote;
use crate::places::source::check_size;
use crate::sync::{Condvar, Mutex};

/// A file's version is asked for again after this long, so a cached read seldom needs a request.
const VERSION_LIFE: Duration = Duration::from_secs(5);
const MAX_VERSIONS: usize = 4096;

/// A file's version, and when that was asked for.
type Seen = (Option<String>, Instant);

/// What all of a `Storage`'s open files share.
pub(super) struct Shared {
    pub blocks: Blocks,
    /// By location and size.
    versions: Mutex<HashMap<(String, u64), Seen>>,
    /// The locations that are being read without the cache, once for each such read.
    pub doubted: Mutex<Vec<String>>,
    /// Blocks that are being downloaded. Neighbouring chunks share one, and must not both download it.
    pub downloading: Mutex<HashSet<Key>>,
    pub arrived: Condvar,
}

impl Shared {
    pub fn new(blocks: Blocks) -> Shared {
        Shared {
            blocks,
            versions: Mutex::default(),
            doubted: Mutex::default(),
            downloading: Mutex::default(),
            arrived: Condvar::default(),
        }
    }

    pub fn version(&self, location: &str, remote: &Remote) -> Result<Option<String>> {
        let file = (location.to_owned(), remote.size);
        if let Some((version, asked)) = self.versions.lock().get(&file)
            && asked.elapsed() < VERSION_LIFE
        {
            return Ok(version.clone());
        }
        let (asked, about) = (Instant::now(), remote.about()?);
        check_size(about.size, remote.size)?;
        let mut versions = self.versions.lock();
        if versions.len() >= MAX_VERSIONS {
            versions.clear();
        }
        versions.insert(file, (about.version.clone(), asked));
        Ok(about.version)
    }

    pub fn forget_version(&self, location: &str, size: u64) {
        self.versions.lock().remove(&(location.to_owned(), size));
    }

    pub fn forget_versions(&self) {
        self.versions.lock().clear();
    }
}
