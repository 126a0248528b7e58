//! Splits files into chunks.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Catalog, Storage};
use crate::error::{Error, Result};
use crate::formats::options::ReadOptions;
use crate::formats::{self, File};
use crate::indexes::cache::IndexCache;
use crate::indexes::index::{FileIndex, Listed};
use crate::places::source::Watched;
use crate::sync::Mutex;

/// Indexes that were made earlier.
#[derive(Default)]
pub(super) struct Known {
    pub cache: IndexCache,
    adopted: Mutex<HashMap<Listed, Arc<FileIndex>>>,
}

impl Storage {
    /// Makes [`index`](Self::index) answer from a saved index, for as long as this storage lives.
    pub fn adopt(&self, catalog: &Catalog) {
        let indexes = catalog.saved.iter().flatten().cloned();
        (self.known.adopted.lock()).extend(catalog.files.iter().cloned().zip(indexes));
    }

    /// Splits a file into chunks. Without a `format`, its content and name decide.
    ///
    /// `progress` gets the bytes covered since its last call. They add up to the file's size.
    /// All calls share one budget of memory, and wait for room in it.
    pub fn index(
        &self,
        file: &Listed,
        format: Option<&str>,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<FileIndex, Error> {
        if let Some(index) = self.known.adopted.lock().get(file) {
            progress(file.size);
            return Ok(FileIndex::clone(index));
        }
        let index = self.index_while(file, format, progress, &|| true)?;
        Ok(index.expect("nothing stops this scan"))
    }

    /// As [`index`](Self::index), but calls `count_chunk` for each chunk that it finds, and gives
    /// up with `None` when that returns false.
    pub fn index_while(
        &self,
        file: &Listed,
        format: Option<&str>,
        progress: &(dyn Fn(u64) + Sync),
        count_chunk: &dyn Fn() -> bool,
    ) -> Result<Option<FileIndex>, Error> {
        let opener = self.file(&file.location, file.size);
        self.split(file, &opener, format, progress, count_chunk)
    }

    pub(super) fn split(
        &self,
        file: &Listed,
        opener: &dyn File,
        format: Option<&str>,
        progress: &(dyn Fn(u64) + Sync),
        count_chunk: &dyn Fn() -> bool,
    ) -> Result<Option<FileIndex>> {
        let format = ReadOptions::for_scan(format)?;
        let format = format.as_deref();
        if let Some(format) = format.filter(|it| formats::files::is_named_in(it)) {
            progress(file.size);
            let index = formats::index_whole_file(file.size, format);
            let index = index.map_err(|error| error.in_file(&file.location))?;
            return Ok(count_chunk().then_some(index));
        }
        let covered = AtomicU64::new(0);
        let reached = |offset: u64| {
            let before = covered.fetch_max(offset, Relaxed);
            if offset > before {
                progress(offset - before);
            }
        };
        let index = opener.open().and_then(|source| {
            let reached = &reached;
            let mut allowance = self.budget.admit(&*source, count_chunk);
            let source = Box::new(Watched { source, reached });
            match formats::index(source, opener, format, &mut allowance) {
                Err(_) if allowance.stopped => Ok(None),
                outcome => outcome.map(Some),
            }
        });
        let index = index.map_err(|error| error.in_file(&file.location))?;
        reached(file.size);
        Ok(index)
    }
}
