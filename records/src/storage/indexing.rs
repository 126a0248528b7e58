//! Splits files into chunks.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Storage;
use crate::error::{Error, Result};
use crate::formats;
use crate::index::{FileIndex, Listed};
use crate::source::Watched;

impl Storage {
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
        let covered = AtomicU64::new(0);
        let reached = |offset: u64| {
            let before = covered.fetch_max(offset, Relaxed);
            if offset > before {
                progress(offset - before);
            }
        };
        let index = self.open(&file.location, file.size).and_then(|source| {
            let reached = &reached;
            let mut allowance = self.budget.admit(&*source, count_chunk);
            let source = Box::new(Watched { source, reached });
            match formats::index(
                source,
                &self.file(&file.location, file.size),
                format,
                &mut allowance,
            ) {
                Err(_) if allowance.stopped => Ok(None),
                outcome => outcome.map(Some),
            }
        });
        let index = index.map_err(|error| error.in_file(&file.location))?;
        reached(file.size);
        Ok(index)
    }
}
