//! Finds what one pattern matches, wherever that is kept.

use std::ffi::OsString;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Storage;
use crate::error::{ErrorKind, Result};
use crate::indexes::index::Listed;
use crate::listing::braces::Braces;
use crate::listing::found::{Found, check_file_count};
use crate::listing::pattern::{WILDCARDS, base_name, is_clutter, is_url, without_query};
use crate::parallel::in_parallel;
use crate::places::disk;

/// The identity that all names of a file share, and the file.
pub(super) type Entry = (OsString, Listed);

#[derive(Default)]
pub(super) struct Matches {
    /// The names that match a file, in the order of the pattern's braces.
    pub names: Vec<Named>,
    pub missing: Missing,
    pub has_range: bool,
}

/// What one of a pattern's names matches.
pub(super) struct Named {
    /// The pattern, with its braces expanded.
    pub name: String,
    pub files: Vec<Entry>,
}

impl Named {
    /// What follows the name's last slash.
    pub fn last(&self) -> &str {
        base_name(&self.name)
    }
}

/// The names in a pattern's braces that match nothing.
#[derive(Clone, Default)]
pub(super) struct Missing {
    pub count: usize,
    pub first: Vec<String>,
}

const MISSING_NAMED: usize = 5;

impl Missing {
    pub fn add(&mut self, name: impl FnOnce() -> String) {
        self.count += 1;
        if self.first.len() < MISSING_NAMED {
            self.first.push(name());
        }
    }
}

impl Storage {
    /// The matches of a URL or an absolute pattern. A name that exists as written is no pattern.
    pub(super) fn matches(&self, pattern: &str) -> Result<Matches> {
        let literal = match is_url(pattern) {
            true if pattern.contains('{') && self.describe(pattern).is_ok() => pattern.len(),
            true => 0,
            false => disk::literal_length(&self.roots, pattern),
        };
        let as_written = || {
            self.named(pattern).map(|named| Matches {
                names: named.into_iter().collect(),
                ..Matches::default()
            })
        };
        if let Some(braces) = Braces::parse(pattern, literal)? {
            let expanded = self.expand(pattern, &braces);
            // Only a listing shows that a store has a folder with braces in its name.
            if is_url(pattern) && is_nothing(&expanded, ErrorKind::Forbidden) {
                let folder = as_written().ok().filter(|it| !it.names.is_empty());
                return folder.map_or(expanded, Ok);
            }
            return expanded;
        }
        let matches = as_written();
        if is_nothing(&matches, ErrorKind::Unopenable)
            && let Some(shards) = Braces::of_shards(pattern)?
        {
            let shards = self.expand(pattern, &shards)?;
            if !shards.names.is_empty() {
                return Ok(shards);
            }
        }
        matches
    }

    fn expand(&self, pattern: &str, braces: &Braces) -> Result<Matches> {
        let numbers: Vec<_> = (0..braces.count()).collect();
        let files = AtomicUsize::new(0);
        let outcomes = in_parallel(&numbers, |&number| {
            let name = braces.name(number);
            let named = match self.named(&name) {
                Err(error) if error.kind() == ErrorKind::Unopenable && is_url(&name) => None,
                outcome => outcome.map_err(|error| error.in_file(&name))?,
            };
            let count = named.as_ref().map_or(0, |named| named.files.len());
            check_file_count(files.fetch_add(count, Relaxed) + count)?;
            Ok(named)
        })?;
        let mut matches = Matches {
            has_range: braces.has_range(),
            ..Matches::default()
        };
        // As with a wildcard, `train.{rec,idx}` does not make an index data.
        let last = base_name(without_query(pattern));
        let skips_clutter = last.contains('{') && !last.starts_with('.');
        let is_skipped = |number| is_clutter(base_name(without_query(&braces.name(number))));
        for (number, named) in outcomes.into_iter().enumerate() {
            match named {
                _ if skips_clutter && is_skipped(number) => {}
                Some(named) => matches.names.push(named),
                None => matches.missing.add(|| braces.name(number)),
            }
        }
        Ok(matches)
    }

    /// What a file's name, a folder, a glob or a Megatron prefix matches, if anything.
    fn named(&self, name: &str) -> Result<Option<Named>> {
        let mut found = Found::default();
        let outcome = match is_url(name) {
            true => self.find_remote(name, &mut found),
            false => disk::find(&self.roots, name, &mut found),
        };
        let (prefix, query) = name.split_at(without_query(name).len());
        if found.matches == 0
            && !base_name(prefix).contains(WILDCARDS)
            && (outcome.as_ref().err()).is_none_or(|error| error.kind() == ErrorKind::Unopenable)
            && self.describe(&format!("{prefix}.idx{query}")).is_ok()
            && self.describe(&format!("{prefix}.bin{query}")).is_ok()
        {
            return self.named(&format!("{prefix}.bin{query}"));
        }
        outcome?;
        let files = found.into_entries();
        // A web URL always names its file outright, though the location may be spelled anew.
        let is_web = name.starts_with("https://") || name.starts_with("http://");
        let spelled = files
            .first()
            .map(|(_, file)| if is_web { &file.location } else { name });
        let name = spelled.map(str::to_owned);
        Ok(name.map(|name| Named { name, files }))
    }
}

/// Whether nothing matched, or the search ended in an error of this `kind`.
fn is_nothing(outcome: &Result<Matches>, kind: ErrorKind) -> bool {
    match outcome {
        Ok(matches) => matches.names.is_empty(),
        Err(error) => error.kind() == kind,
    }
}
