//! What a data set's records hold, and what its files leave out.

use croupier_proto::Error;
use croupier_records::{ReadOptions, RecordKind, record_kind};

use super::{File, Plan, Recipe};
use crate::storage_error;

impl Recipe {
    /// All files must agree, since callers convert all records alike.
    pub(super) fn record_kind(&self) -> Result<RecordKind, Error> {
        let mut files = self
            .files
            .iter()
            .filter(|file| !file.index.chunks.is_empty());
        let kind_of = |file: &File| record_kind(&file.index.format).map_err(storage_error);
        let Some(first) = files.next() else {
            return Ok(RecordKind::Bytes);
        };
        let kind = kind_of(first)?;
        for file in files.filter(|file| file.index.format != first.index.format) {
            let other = kind_of(file)?;
            if other != kind {
                return Err(Error::InvalidArgument(format!(
                    "{root}{} holds {} records, and {root}{} {} records; narrow the pattern",
                    first.name,
                    kind.name(),
                    file.name,
                    other.name(),
                    root = self.root,
                )));
            }
        }
        Ok(kind)
    }
}

impl Plan {
    /// Adds what listing its files had to say. That is not stored.
    pub fn with_warnings(self, warnings: Vec<String>) -> Self {
        Self { warnings, ..self }
    }

    /// What the user should know about its files.
    pub fn warnings(&self) -> Vec<String> {
        let remainders = self.recipe.files.iter().filter_map(|file| {
            let (_, options) = ReadOptions::split(&file.index.format).ok()?;
            Some((&file.name, options.remainder?))
        });
        let remainders: Vec<_> = remainders.collect();
        let left_out = remainders.first().map(|(name, _)| {
            let tokens: u64 = remainders.iter().map(|(_, tokens)| tokens).sum();
            let files = match remainders.len() {
                1 => format!("{}{name}", self.recipe.root),
                count => format!("{count} files, such as {}{name},", self.recipe.root),
            };
            format!("{tokens} tokens at the end of {files} fill no window, and are left out")
        });
        self.warnings.iter().cloned().chain(left_out).collect()
    }
}
