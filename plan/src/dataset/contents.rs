//! What a data set's records hold, and what its files leave out.

use croupier_proto::Error;
use croupier_records::{FileIndex, Partitions, RecordKind, Schema, common_kind, contents_warning};

use super::{Plan, Recipe};
use crate::storage_error;

impl Recipe {
    pub(super) fn record_kind(&self) -> Result<RecordKind, Error> {
        common_kind(self.located_indexes()).map_err(storage_error)
    }

    /// Each file's format with the columns that its folders name. Empty if no folder names any.
    pub(super) fn partitioned_formats(&self) -> Vec<String> {
        let files: Vec<_> = self.located_indexes().collect();
        let partitions = Partitions::of(files.iter().map(|(location, _)| location.as_str()));
        let files = files.iter().filter(|_| !partitions.is_empty());
        (files.map(|(location, index)| partitions.format_of(location, &index.format))).collect()
    }

    fn located_indexes(&self) -> impl Iterator<Item = (String, &FileIndex)> {
        (self.files.iter()).map(|file| (format!("{}{}", self.root, file.name), &*file.index))
    }
}

impl Plan {
    /// Adds what listing its files had to say. That is not stored.
    pub fn with_warnings(self, warnings: Vec<String>) -> Self {
        Self { warnings, ..self }
    }

    /// The fields that any of its files' rows has.
    pub fn schema(&self) -> Schema {
        let files = self.recipe.files.iter();
        Schema::of_files(files.map(|file| file.index.findings.schema.as_str()))
    }

    /// What the user should know about its files.
    pub fn warnings(&self) -> Vec<String> {
        let left_out = contents_warning(self.recipe.located_indexes());
        self.warnings.iter().cloned().chain(left_out).collect()
    }
}
