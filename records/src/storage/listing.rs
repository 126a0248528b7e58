//! Finds a data set's files.

use serde::{Deserialize, Serialize};

use super::Storage;
use crate::disk;
use crate::error::{Error, ErrorKind, Result};
use crate::found::{Found, check_file_count};
use crate::index::Listed;
use crate::limits::TARGET_CHUNK_BYTES;
use crate::parallel::in_parallel;
use crate::pattern::{anchor, is_url};

/// The order of a data set's files, which decides its records' ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum FileOrder {
    /// By location, byte by byte.
    #[default]
    Sorted,
    /// By location, with each run of digits taken as a number.
    Numeric,
    /// As the patterns and saved lists name them. One pattern's matches are in numeric order.
    Given,
}

impl std::str::FromStr for FileOrder {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "" | "sorted" => Ok(Self::Sorted),
            "numeric" => Ok(Self::Numeric),
            "given" => Ok(Self::Given),
            _ => Err(Error::invalid(format!(
                "unknown file order {name:?}; use sorted, numeric or given"
            ))),
        }
    }
}

/// A data set's files, and what the user should know about them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Listing {
    /// Each comes once.
    pub files: Vec<Listed>,
    /// Such as shards that are missing, and files that were passed over.
    pub warnings: Vec<String>,
}

impl Storage {
    /// The files of [`list_as`](Self::list_as), sorted.
    pub fn list(&self, patterns: &[String]) -> Result<Vec<Listed>, Error> {
        Ok(self.list_as(patterns, FileOrder::Sorted, None)?.files)
    }

    /// Finds the files that these paths, folders, globs, URLs and `@` lists name, for a data set
    /// that is to be indexed as `format`. A pattern without a match is an error.
    pub fn list_as(
        &self,
        patterns: &[String],
        _order: FileOrder,
        _format: Option<&str>,
    ) -> Result<Listing, Error> {
        let mut found = Found::default();
        for pattern in patterns {
            self.find(pattern, &mut found)
                .map_err(|error| error.in_file(pattern))?;
        }
        Ok(Listing {
            files: found.sorted(),
            warnings: Vec::new(),
        })
    }

    fn find(&self, pattern: &str, found: &mut Found) -> Result<()> {
        let before = found.matches;
        if let Some(list) = pattern.strip_prefix('@') {
            let entries = self.saved_list(&anchor(list)?)?;
            for (identity, file) in in_parallel(&entries, |entry| self.describe(entry))? {
                found.add(identity, file)?;
            }
        } else if is_url(pattern) {
            self.find_remote(pattern, found)?;
        } else {
            disk::find(&self.roots, &anchor(pattern)?, found)?;
        }
        if found.matches == before {
            let message = "no data file matches; check the path, and that this machine can see it";
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        Ok(())
    }

    /// The locations in a list: one a line, and relative to the list's own folder.
    fn saved_list(&self, location: &str) -> Result<Vec<String>> {
        let (_, list) = self.describe(location)?;
        let folder = location.rsplit_once('/').map_or("", |(folder, _)| folder);
        let index = self.index(&list, Some("lines"), &|_| {})?;
        check_file_count(index.records() as usize)?;
        let mut entries = Vec::new();
        for chunk in &index.chunks {
            if chunk.size > TARGET_CHUNK_BYTES as u64 {
                let message = "this line is too long to name a file; put one file on each line";
                return Err(Error::invalid(message).at(chunk.offset));
            }
            for line in self.read(location, list.size, &index.format, chunk)?.iter() {
                let entry = str::from_utf8(line).map_err(|_| {
                    Error::invalid("a list must be UTF-8 text with one file on each line")
                })?;
                // Lists joined with `cat` have byte-order marks in the middle.
                let entry = entry.trim_start_matches('\u{feff}');
                if entry.trim_ascii().is_empty() {
                    continue;
                }
                entries.push(if is_url(entry) || entry.starts_with('/') {
                    entry.to_owned()
                } else {
                    format!("{folder}/{}", entry.trim_start_matches("./"))
                });
            }
        }
        Ok(entries)
    }
}
