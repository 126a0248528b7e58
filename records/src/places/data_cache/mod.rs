//! An optional cache of remote data, on a disk that a machine's processes share.

mod blocks;
mod cached;
mod shared;
mod usage;

use std::sync::Arc;

use bytesize::ByteSize;

use self::blocks::Blocks;
use self::cached::Cached;
use self::shared::Shared;
use crate::error::{Error, Result};
use crate::places::cache_folder::cache_folder;
use crate::places::remote::{Purpose, Remote};
use crate::places::source::Source;

const VARIABLE: &str = "CROUPIER_DATA_CACHE";
/// A smaller cache is useless, and is more likely a size that lacks its unit.
const SMALLEST_LIMIT: u64 = 1_000_000;

/// The cache as `CROUPIER_DATA_CACHE` sets it: on, off, or an error that opening a file reports.
pub(crate) struct DataCache(Result<Option<Arc<Shared>>>);

impl Default for DataCache {
    fn default() -> DataCache {
        let setting = std::env::var_os(VARIABLE).unwrap_or_default();
        DataCache(parse_limit(&setting.to_string_lossy()).map(|limit| {
            let blocks = Blocks::new(cache_folder()?.join("data"), limit?);
            Some(Arc::new(Shared::new(blocks)))
        }))
    }
}

fn parse_limit(setting: &str) -> Result<Option<u64>> {
    if setting.trim().is_empty() {
        return Ok(None);
    }
    match setting.trim().parse() {
        Ok(ByteSize(0)) if setting.trim().starts_with('0') => Ok(None),
        Ok(ByteSize(limit @ SMALLEST_LIMIT..)) => Ok(Some(limit)),
        _ => Err(Error::invalid(format!(
            "{VARIABLE} is {setting:?}; give a size of at least 1MB, such as 200GB, or 0 for no cache"
        ))),
    }
}

impl DataCache {
    pub fn check(&self) -> Result<()> {
        self.0.as_ref().map(drop).map_err(Error::clone)
    }

    /// `remote`, read through the cache if there is one.
    pub fn around(&self, location: &str, remote: Remote, purpose: Purpose) -> Box<dyn Source> {
        let Ok(Some(shared)) = &self.0 else {
            return Box::new(remote);
        };
        if purpose == Purpose::Indexing {
            shared.forget_version(location, remote.size);
        }
        Box::new(Cached::new(shared.clone(), location, remote, purpose))
    }

    /// Makes the next reads ask for versions again. A new listing may show newer ones.
    pub fn forget_versions(&self) {
        if let Ok(Some(shared)) = &self.0 {
            shared.forget_versions();
        }
    }

    /// Runs `read` with fresh downloads, which replace the cached blocks. `None` without a cache.
    pub fn afresh<T>(&self, location: &str, size: u64, read: impl FnOnce() -> T) -> Option<T> {
        let shared = self.0.as_ref().ok()?.as_ref()?;
        shared.forget_version(location, size);
        shared.doubted.lock().push(location.to_owned());
        let outcome = read();
        let mut doubted = shared.doubted.lock();
        if let Some(at) = doubted.iter().position(|other| other == location) {
            doubted.swap_remove(at);
        }
        Some(outcome)
    }
}

#[test]
fn a_limit_is_a_size_with_its_unit() {
    for (setting, limit) in [
        ("", None),
        ("0", None),
        ("200GB", Some(200_000_000_000)),
        (" 1.5 gib ", Some(3 << 29)),
    ] {
        assert_eq!(parse_limit(setting), Ok(limit));
    }
    for setting in ["200", "true", "-1GB", "1,5GB", "GB", "/mnt/cache"] {
        assert!(parse_limit(setting).is_err(), "{setting}");
    }
}
