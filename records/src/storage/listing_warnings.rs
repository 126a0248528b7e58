//! Tells the user what a listing lacks, left out or has doubts about, in a few short lines.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::matching::Missing;
use crate::error::without_secrets;
use crate::index::Listed;
use crate::pattern::base_name;

/// The most files, gaps or sets of shards that are named.
const MAX_NAMED: usize = 20;
const MAX_GAPS: usize = 8;
const MAX_INCOMPLETE: usize = 5;

#[derive(Default)]
pub(super) struct Notes {
    pub passed_over: Vec<String>,
    pub doubtful: Vec<String>,
    /// A line for each pattern or set of shards that lacks files.
    incomplete: Vec<String>,
}

impl Notes {
    pub fn note_missing(&mut self, pattern: &str, missing: &Missing) {
        if missing.count > 0 {
            let names = and_more(&missing.first, missing.count);
            let line = format!("{pattern} is read without {names}, where nothing is found");
            self.incomplete.push(line);
        }
    }

    /// The warnings about a data set that has these `files`.
    pub fn warnings(mut self, files: &[Listed]) -> Vec<String> {
        let mut warnings = self.incomplete;
        warnings.extend(missing_shards(files));
        if warnings.len() > MAX_INCOMPLETE {
            let more = warnings.split_off(MAX_INCOMPLETE - 1).len();
            warnings.push(format!("{more} more sets of shards are incomplete"));
        }
        if !self.passed_over.is_empty() {
            // Another pattern may have named one outright.
            let read: HashSet<_> = files.iter().map(|file| &file.location).collect();
            self.passed_over.retain(|location| !read.contains(location));
        }
        if !self.passed_over.is_empty() {
            warnings.push(format!(
                "passed over what does not look like data: {}; name a file outright to read it",
                examples(&self.passed_over)
            ));
        }
        if !self.doubtful.is_empty() {
            warnings.push(format!(
                "read as data, though named unlike the other files: {}; narrow the pattern to \
                 leave a file out, or name it outright",
                examples(&self.doubtful)
            ));
        }
        warnings
            .iter()
            .map(|line| as_plain_text(&without_secrets(line)))
            .collect()
    }
}

/// Names these files. Of those whose names differ only in digits, it names the first.
pub(super) fn examples(locations: &[String]) -> String {
    let all: BTreeSet<_> = locations.iter().collect();
    let mut shapes = HashSet::new();
    let is_new = |location: &&&String| {
        let shape = base_name(location).replace(|it: char| it.is_ascii_digit(), "");
        all.len() <= MAX_GAPS || shapes.insert(shape)
    };
    let named = all.iter().filter(is_new).take(MAX_NAMED);
    and_more(
        &named.map(|it| (*it).clone()).collect::<Vec<_>>(),
        all.len(),
    )
}

fn and_more(named: &[String], count: usize) -> String {
    match count - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// A line for each set of names like `train-00002-of-00008` that is not complete.
fn missing_shards(files: &[Listed]) -> Vec<String> {
    let mut sets = BTreeMap::<_, BTreeSet<u64>>::new();
    for (set, number) in files.iter().filter_map(|file| shard(&file.location)) {
        sets.entry(set).or_default().insert(number);
    }
    let describe = |(set, numbers): (ShardSet, BTreeSet<u64>)| {
        let ShardSet {
            prefix,
            width,
            total,
        } = set;
        // Some tools count from 1.
        let first = u64::from(numbers.contains(&total) && !numbers.contains(&0));
        let (mut gaps, mut next, mut missing) = (Vec::new(), first, 0);
        for &number in numbers.range(..first + total).chain([&(first + total)]) {
            match number - next {
                0 => {}
                1 => gaps.push(format!("{next:0width$}")),
                _ => gaps.push(format!("{next:0width$} to {:0width$}", number - 1)),
            }
            missing += number - next;
            next = number + 1;
        }
        let more = if gaps.len() > MAX_GAPS {
            " and more"
        } else {
            ""
        };
        gaps.truncate(MAX_GAPS);
        (missing > 0).then(|| {
            let (has, gaps) = (total - missing, gaps.join(", "));
            format!(
                "the data set has {has} of the {total} shards of {prefix}*, and lacks {gaps}{more}"
            )
        })
    };
    sets.into_iter().filter_map(describe).collect()
}

/// What follows the total is left out, since the Hub puts a different hash there in each shard.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ShardSet<'a> {
    prefix: &'a str,
    /// The digits that its numbers are padded to.
    width: usize,
    total: u64,
}

fn shard(location: &str) -> Option<(ShardSet<'_>, u64)> {
    let name = base_name(location);
    let (before, after) = (name.rsplit_once("-of-")).or_else(|| name.rsplit_once("_of_"))?;
    let prefix = before.trim_end_matches(|it: char| it.is_ascii_digit());
    let digits = after.split(|it: char| !it.is_ascii_digit()).next()?;
    let number: u32 = before[prefix.len()..].parse().ok()?;
    let total: u32 = digits.parse().ok()?;
    let set = ShardSet {
        prefix: &location[..location.len() - name.len() + prefix.len()],
        width: if digits.starts_with('0') {
            digits.len()
        } else {
            0
        },
        total: total.into(),
    };
    (number <= total).then_some((set, number.into()))
}

/// A file's name must not be able to drive a terminal or forge a log line.
fn as_plain_text(line: &str) -> String {
    let escape = |it: char| match it.is_control() {
        true => it.escape_default().to_string(),
        false => it.to_string(),
    };
    line.chars().map(escape).collect()
}
