//! Tells the user what a listing leaves out, in a few short lines.

use std::collections::{BTreeSet, HashSet};

use crate::error::without_secrets;
use crate::indexes::index::Listed;
use crate::listing::pattern::base_name;
use crate::listing::shard_sets::Incomplete;

/// The most files or sets of shards that are named.
const MAX_NAMED: usize = 20;
const MAX_NAMED_ALIKE: usize = 8;
const MAX_INCOMPLETE: usize = 5;

/// The warnings about a data set that has these `files`.
pub(super) fn warnings(
    files: &[Listed],
    incomplete: Vec<Incomplete>,
    mut passed_over: Vec<String>,
) -> Vec<String> {
    let mut warnings: Vec<_> = incomplete.into_iter().map(|set| set.description).collect();
    if warnings.len() > MAX_INCOMPLETE {
        let more = warnings.split_off(MAX_INCOMPLETE - 1).len();
        warnings.push(format!("{more} more sets of shards are incomplete"));
    }
    if !passed_over.is_empty() {
        // Another pattern may have named a passed-over file outright.
        let read: HashSet<_> = files.iter().map(|file| &file.location).collect();
        passed_over.retain(|location| !read.contains(location));
    }
    if !passed_over.is_empty() {
        warnings.push(format!(
            "passed over what does not look like data: {}; name a file outright to read it",
            examples(&passed_over)
        ));
    }
    warnings
        .iter()
        .map(|line| as_plain_text(&without_secrets(line)))
        .collect()
}

/// Names these files. Of those whose names differ only in digits, it names the first.
pub(super) fn examples(locations: &[String]) -> String {
    let all: BTreeSet<_> = locations.iter().collect();
    let mut shapes = HashSet::new();
    let is_new = |location: &&&String| {
        let shape = base_name(location).replace(|it: char| it.is_ascii_digit(), "");
        all.len() <= MAX_NAMED_ALIKE || shapes.insert(shape)
    };
    let named = all.iter().filter(is_new).take(MAX_NAMED);
    and_more(
        &named.map(|it| (*it).clone()).collect::<Vec<_>>(),
        all.len(),
    )
}

pub(super) fn and_more(named: &[String], count: usize) -> String {
    match count - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// A file's name must not be able to drive a terminal or forge a log line.
fn as_plain_text(line: &str) -> String {
    let escape = |it: char| match it.is_control() {
        true => it.escape_default().to_string(),
        false => it.to_string(),
    };
    line.chars().map(escape).collect()
}
