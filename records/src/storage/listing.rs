//! Finds a data set's files.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::Storage;
use super::listing_checks::check_shards;
use super::listing_warnings::{examples, warnings};
use super::matching::{Matches, Named};
use super::splitting::SplitFilter;
use crate::error::{Error, Result};
use crate::formats::{files, options::ReadOptions};
use crate::indexes::index::Listed;
use crate::limits::TARGET_CHUNK_BYTES;
use crate::listing::found::{Found, check_file_count};
use crate::listing::loose_files;
use crate::listing::pattern::{anchor, is_url, without_query};
use crate::listing::shard_sets::incomplete_sets;
use crate::listing::sidecars::{Match, Role, roles};
use crate::parallel::in_parallel;

/// The order of a data set's files, which decides its records' ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum FileOrder {
    /// By location, byte by byte. If a pattern has a range, such as `{8..11}`, as `Numeric`.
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
    /// The files, each once.
    pub files: Vec<Listed>,
    /// Such as files that were passed over.
    pub warnings: Vec<String>,
}

impl Storage {
    /// The files of [`list_as`](Self::list_as), sorted.
    pub fn list(&self, patterns: &[String]) -> Result<Vec<Listed>, Error> {
        Ok(self.list_as(patterns, FileOrder::Sorted, None)?.files)
    }

    /// Finds the files that these paths, folders, globs, URLs and `@` lists name, for a data set
    /// that is to be indexed as `format`. A pattern without a match is an error. So are missing
    /// shards, and files that do not belong together, unless they are named outright.
    pub fn list_as(
        &self,
        patterns: &[String],
        order: FileOrder,
        format: Option<&str>,
    ) -> Result<Listing, Error> {
        self.listing(patterns, order, format, true)
    }

    /// As [`list_as`](Self::list_as), but does not ask whether the files are complete and belong
    /// together. This is for making a list that names them outright.
    pub fn list_unchecked(
        &self,
        patterns: &[String],
        order: FileOrder,
        format: Option<&str>,
    ) -> Result<Listing, Error> {
        self.listing(patterns, order, format, false)
    }

    fn listing(
        &self,
        patterns: &[String],
        order: FileOrder,
        format: Option<&str>,
        is_checked: bool,
    ) -> Result<Listing> {
        let (mut names, mut passed_over, mut has_range) = (Vec::new(), Vec::new(), false);
        let mut identities = HashSet::new();
        let (_, options) = ReadOptions::parse(format.unwrap_or_default())?;
        let format = ReadOptions::for_scan(format)?.unwrap_or_default();
        let are_records = files::is_named_in(&format);
        let keeps_label = options.columns.iter().any(|it| it == files::LABEL);
        let has_labels = are_records && (options.columns.is_empty() || keeps_label);
        let mut split = SplitFilter::new(&options, has_labels);
        for pattern in patterns {
            let mut add = || {
                let mut matches = self.find(pattern)?;
                has_range |= matches.has_range;
                let mut roles = sort_and_judge(&mut matches, &format)?;
                if is_checked && format.split('?').next() == Some("") {
                    loose_files::check_no_media(&each_match(&matches.names), &roles)?;
                }
                if let Some(split) = &mut split {
                    split.apply(&mut matches, &mut roles)?;
                }
                if is_checked {
                    self.check_matches(&matches, &roles, are_records)?;
                }
                for named in keep_data(matches, &roles, &mut passed_over) {
                    identities.extend(named.files.iter().map(|(identity, _)| identity.clone()));
                    names.push(named);
                }
                check_file_count(identities.len())
            };
            add().map_err(|error| error.in_file(pattern))?;
        }
        split
            .filter(|_| identities.is_empty())
            .map_or(Ok(()), SplitFilter::refuse)?;
        let matches = each_match(if are_records { &[] } else { &names });
        let incomplete = incomplete_sets(&matches);
        if is_checked {
            check_shards(&matches, &incomplete)?;
        }
        if is_checked && has_labels {
            let files = names.iter().flat_map(|named| &named.files);
            self.check_labels_beside(&Vec::from_iter(files.map(|(_, it)| it.location.as_str())))?;
        }
        let (mut found, mut given) = (Found::default(), Vec::new());
        for (identity, file) in names.into_iter().flat_map(|named| named.files) {
            if order != FileOrder::Given {
                found.add(identity, file)?;
            } else if identities.remove(&identity) {
                given.push(file);
            }
        }
        let mut files = match order {
            FileOrder::Given => given,
            _ => found.sorted(),
        };
        if order == FileOrder::Numeric || order == FileOrder::Sorted && has_range {
            files.sort_by_cached_key(|file| numeric_key(&file.location));
        }
        let warnings = warnings(&files, incomplete, passed_over);
        Ok(Listing { files, warnings })
    }

    fn find(&self, pattern: &str) -> Result<Matches> {
        let Some(list) = pattern.strip_prefix('@') else {
            return self.matches(&anchor(pattern)?);
        };
        let entries = self.saved_list(&anchor(list)?)?;
        let names = in_parallel(&entries, |(line, entry)| {
            let entry = (self.describe(entry)).map_err(|error| error.in_line_of_list(*line))?;
            Ok(Named {
                name: entry.1.location.clone(),
                files: vec![entry],
            })
        })?;
        Ok(Matches {
            names,
            ..Matches::default()
        })
    }

    /// The locations in a list: one a line, and relative to the list's own folder. Each comes with
    /// its line's number.
    fn saved_list(&self, location: &str) -> Result<Vec<(usize, String)>> {
        let (_, list) = self.describe(location)?;
        let (folder, _) = without_query(location).rsplit_once('/').unwrap_or_default();
        let index = self.index(&list, Some("lines"), &|_| {})?;
        check_file_count(index.records() as usize)?;
        let (mut entries, mut number) = (Vec::new(), 0);
        for chunk in index.chunks.iter() {
            if chunk.size > TARGET_CHUNK_BYTES as u64 {
                let message = "this line is too long to name a file; put one file on each line";
                return Err(Error::invalid(message).at(chunk.offset));
            }
            for line in self
                .read(location, list.size, &index.format, &chunk)?
                .iter()
            {
                number += 1;
                let entry = str::from_utf8(line).map_err(|_| {
                    Error::invalid("a list must be UTF-8 text with one file on each line")
                })?;
                // Lists joined with `cat` have byte-order marks in the middle.
                let entry = entry.trim_start_matches('\u{feff}');
                if entry.trim_ascii().is_empty() {
                    continue;
                }
                let named = if is_url(entry) || entry.starts_with('/') {
                    entry.to_owned()
                } else {
                    format!("{folder}/{}", entry.trim_start_matches("./"))
                };
                entries.push((number, named));
            }
        }
        Ok(entries)
    }
}

/// Puts a pattern's matches in their given order, and finds the role of each.
fn sort_and_judge(matches: &mut Matches, format: &str) -> Result<Vec<Role>> {
    for Named { files, .. } in &mut matches.names {
        files.sort_by_cached_key(|(_, file)| (numeric_key(&file.location), file.location.clone()));
    }
    let all = each_match(&matches.names);
    let roles = match files::is_named_in(format) {
        true => loose_files::roles(&all),
        false => roles(&all, format)?,
    };
    if roles.iter().any(|role| role.is_read()) {
        return Ok(roles);
    }
    let others: Vec<_> = all.iter().map(|it| it.file.location.clone()).collect();
    Err(Error::invalid(match others.is_empty() {
        true => "no data file matches; check the path, and that this machine can see it".into(),
        false => format!(
            "no data file matches, only {}; name a file outright to read it",
            examples(&others)
        ),
    }))
}

fn each_match(names: &[Named]) -> Vec<Match<'_>> {
    let all = names.iter().flat_map(|named| {
        let found_by = named.last();
        (named.files.iter()).map(move |(_, file)| Match { file, found_by })
    });
    all.collect()
}

/// A pattern's matches, without those that only lie beside the data.
fn keep_data(mut matches: Matches, roles: &[Role], passed_over: &mut Vec<String>) -> Vec<Named> {
    let mut roles = roles.iter();
    for Named { files, .. } in &mut matches.names {
        let others = files.extract_if(.., |_| roles.next().is_some_and(|role| !role.is_read()));
        passed_over.extend(others.map(|(_, file)| file.location));
    }
    matches.names
}

/// Sorts as `location` does, except that a run of digits goes by its value.
fn numeric_key(location: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(location.len());
    let runs = (location.as_bytes()).chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    for mut run in runs {
        if run[0].is_ascii_digit() {
            while let [b'0', rest @ ..] = run {
                run = rest;
            }
            key.push(b'0');
            key.extend((run.len() as u32).to_be_bytes());
        }
        key.extend(run);
    }
    key
}
