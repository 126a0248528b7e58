//! Finds the keys that a pattern matches, and lists as little else as it can.

use std::collections::HashSet;

use super::bucket::Bucket;
use super::page::Entry;
use crate::error::Result;
use crate::listing::found::check_file_count;
use crate::listing::pattern::{Segment, WILDCARDS, matches_path};

/// Each folder costs a request. Past this many, one listing of their whole parent is cheaper.
const MAX_FOLDERS_APART: usize = 64;

/// The matches include the markers of folders.
pub(super) fn search(bucket: &Bucket, pattern: &str) -> Result<Vec<Entry>> {
    let segments = Segment::split(pattern);
    let mut search = Search {
        bucket,
        segments: &segments,
        found: Vec::new(),
    };
    // Each folder comes with the segments that are left to match below it.
    let mut pending = vec![match pattern.contains(WILDCARDS) || pattern.is_empty() {
        true => (String::new(), &segments[..]),
        false => (format!("{pattern}/"), &segments[..0]),
    }];
    while let Some((folder, left)) = pending.pop() {
        match left {
            [] => drop(search.list(&folder, None)?),
            [segment, ..] if segment.is_any_depth() => drop(search.list(&folder, None)?),
            [segment, rest @ ..] if !segment.is_glob() && !rest.is_empty() => {
                pending.push((format!("{folder}{}/", segment.text), rest));
            }
            [segment, rest @ ..] => {
                let fixed = segment.text.split(WILDCARDS).next().unwrap_or_default();
                let (prefix, before) = (format!("{folder}{fixed}"), search.found.len());
                let folders = search.list(&prefix, Some(segment))?;
                if folders.len() > MAX_FOLDERS_APART {
                    search.found.truncate(before);
                    search.list(&prefix, None)?;
                } else {
                    pending.extend(folders.into_iter().map(|folder| (folder, rest)));
                }
            }
        }
    }
    Ok(search.found)
}

struct Search<'a> {
    bucket: &'a Bucket,
    segments: &'a [Segment<'a>],
    found: Vec<Entry>,
}

impl Search<'_> {
    /// Adds the matches among the keys that start with `prefix`. With a `level` it enters no
    /// folder, but returns those that match this segment, and stops once they are too many.
    fn list(&mut self, prefix: &str, level: Option<&Segment>) -> Result<HashSet<String>> {
        let mut folders = HashSet::new();
        for page in self.bucket.pages(prefix, level.is_some()) {
            let page = page?;
            for object in page.objects {
                if object.key.starts_with(prefix) && matches_path(self.segments, &object.key)? {
                    self.found.push(object);
                }
            }
            check_file_count(self.found.len())?;
            for folder in page.folders {
                if let Some(segment) = level
                    && folder.starts_with(prefix)
                    && let Some(name) = folder.rsplit('/').nth(1)
                    && segment.matches(name)?
                {
                    folders.insert(folder);
                }
            }
            if folders.len() > MAX_FOLDERS_APART {
                break;
            }
        }
        Ok(folders)
    }
}
