//! The files that listing has found so far.

use std::collections::HashMap;
use std::ffi::OsString;

use crate::error::{Error, Result};
use crate::indexes::index::Listed;
use crate::limits::MAX_FILES;

#[derive(Default)]
pub(crate) struct Found {
    by_identity: HashMap<OsString, Listed>,
    /// Counts repeats too, so that a pattern whose files were all known still has a match.
    pub matches: u64,
}

impl Found {
    /// Adds a file. `identity` is the same for all names of one file, and the name that sorts first
    /// is kept.
    pub fn add(&mut self, identity: impl Into<OsString>, file: Listed) -> Result<()> {
        self.matches += 1;
        let identity = identity.into();
        let known = self.by_identity.get(&identity);
        if known.is_none_or(|known| file.location < known.location) {
            self.by_identity.insert(identity, file);
        }
        check_file_count(self.by_identity.len())
    }

    /// Each file with its identity, in no order.
    pub fn into_entries(self) -> Vec<(OsString, Listed)> {
        self.by_identity.into_iter().collect()
    }

    pub fn sorted(self) -> Vec<Listed> {
        let mut files: Vec<_> = self.by_identity.into_values().collect();
        files.sort_unstable_by(|left, right| left.location.cmp(&right.location));
        files
    }
}

pub(crate) fn check_file_count(count: usize) -> Result<()> {
    if count > MAX_FILES {
        return Err(Error::invalid(format!(
            "a data set is limited to {MAX_FILES} files; narrow the pattern, or merge files with `croupier convert`"
        )));
    }
    Ok(())
}
