//! What a data set's records hold, and what its files leave out.

use std::collections::HashMap;

use croupier_proto::Error;
use croupier_records::{
    DatasetColumns, FileIndex, ReadOptions, RecordKind, Schema, common_kind, contents_warning,
};

use super::{File, Plan, Recipe};
use crate::storage_error;

impl Recipe {
    pub(super) fn record_kind(&self) -> Result<RecordKind, Error> {
        common_kind(self.located_indexes()).map_err(storage_error)
    }

    pub(super) fn columns(&self) -> Result<DatasetColumns, Error> {
        let files: Vec<_> = self.located_indexes().collect();
        let locations = files.iter().map(|(location, _)| location.as_str());
        DatasetColumns::of(locations, files.iter().map(|(_, index)| *index)).map_err(storage_error)
    }

    /// Where each file is a record, files of equal size share one index. Such an index holds only
    /// the size, and there may be millions of files.
    pub(super) fn share_equal_indexes(&mut self) {
        let mut by_size = HashMap::new();
        for file in self.files.iter_mut().filter(|it| it.index.is_whole_file()) {
            file.index = by_size
                .entry(file.size)
                .or_insert(file.index.clone())
                .clone();
            file.version = String::new();
        }
    }

    fn located_indexes(&self) -> impl Iterator<Item = (String, &FileIndex)> {
        (self.files.iter()).map(|file| (format!("{}{}", self.root, file.name), &*file.index))
    }
}

impl Plan {
    /// Attaches the warnings from listing the files. Warnings are not stored with the plan.
    pub fn with_warnings(self, warnings: Vec<String>) -> Self {
        Self { warnings, ..self }
    }

    /// The format and options that a reader needs for chunk number `chunk` of `file`.
    pub(super) fn format_of(&self, file: &File, chunk: usize) -> String {
        let format = match self.columns.is_empty() {
            true => file.index.format.clone(),
            false => {
                let location = format!("{}{}", self.indexed_root, file.name);
                self.columns.format_of(&location, &file.index.format)
            }
        };
        match file
            .selection(chunk)
            .map(|it| (Some(it), ReadOptions::parse(&format)))
        {
            Some((selection, Ok((name, options)))) => ReadOptions {
                selection,
                ..options
            }
            .after(name),
            _ => format,
        }
    }

    /// Whether each file is one record. Such files cost the same to read in any order.
    pub(super) fn has_whole_files(&self) -> bool {
        (self.recipe.files.first()).is_some_and(|file| file.index.is_whole_file())
    }

    /// Every field that occurs in the rows of any file.
    pub fn schema(&self) -> Schema {
        let files = self.recipe.files.iter();
        Schema::of_files(files.map(|file| file.index.findings.schema.as_str()))
    }

    /// The warnings for the user about the plan's files.
    pub fn warnings(&self) -> Vec<String> {
        let left_out = contents_warning(self.recipe.located_indexes());
        self.warnings.iter().cloned().chain(left_out).collect()
    }
}
