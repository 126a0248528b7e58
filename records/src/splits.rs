//! Tells training data from held-out data, by the names that the Hugging Face Hub knows them by.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Error, Result};
use crate::pattern::{WILDCARDS, base_name, folder_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Split {
    Train,
    Validation,
    Test,
}

impl Split {
    /// The split that one word stands for.
    pub fn named(word: &str) -> Option<Split> {
        match &*word.to_ascii_lowercase() {
            "train" | "training" => Some(Split::Train),
            "validation" | "valid" | "val" | "dev" => Some(Split::Validation),
            "test" | "testing" | "eval" | "evaluation" => Some(Split::Test),
            _ => None,
        }
    }

    /// The splits whose words stand alone in a name, as in `c4-train.0`, but not in `contest`.
    pub fn all_in(name: &str) -> BTreeSet<Split> {
        let words = name.split(|it: char| !it.is_alphabetic());
        words.filter_map(Split::named).collect()
    }

    fn name(self) -> &'static str {
        match self {
            Split::Train => "train",
            Split::Validation => "validation",
            Split::Test => "test",
        }
    }
}

/// The `SPLIT` of `data/SPLIT-00000-of-00002.parquet`, where the Hub takes any name.
fn sharded_split(location: &str) -> Option<&str> {
    let (split, rest) = base_name(location).split_once('-')?;
    let (number, rest) = rest.split_once("-of-")?;
    let is_number = |text: &str| text.len() == 5 && text.bytes().all(|it| it.is_ascii_digit());
    let is_sharded = is_number(number) && is_number(rest.get(..5)?);
    (is_sharded && base_name(folder_name(location)) == "data").then_some(split)
}

/// Refuses the files that one folder or glob found, if they are of several splits.
pub(crate) fn check_one_split(pattern: &str, locations: &[&str]) -> Result<()> {
    let folder = common_folder(locations);
    let globs = pattern.split('/').skip_while(|it| !it.contains(WILDCARDS));
    let asked_for: BTreeSet<_> = globs.flat_map(Split::all_in).collect();
    let usual = Split::named(base_name(folder)).or(asked_for.first().copied());

    let by_words = |location: &str| {
        let names = location[folder.len()..].split('/').map(Split::all_in);
        let unasked = names.filter(|splits| splits.is_disjoint(&asked_for));
        let mut splits: BTreeSet<_> = unasked.flatten().collect();
        if splits.is_empty() {
            splits.insert(usual.unwrap_or(Split::Train));
        }
        Vec::from_iter(splits.into_iter().map(Split::name)).join("+")
    };
    // Elsewhere, `data/books-*` and `data/wiki-*` may well be the sources of one corpus.
    let follows_the_hub = |location: &&str| {
        let split = sharded_split(location);
        split.is_some_and(|it| location.starts_with("hf://") || !Split::all_in(it).is_empty())
    };
    let has_own_names = asked_for.is_empty() && locations.iter().any(follows_the_hub);
    let (mut named, mut worded) = (BTreeMap::new(), BTreeMap::new());
    for &location in locations {
        let example = location[folder.len()..].trim_start_matches('/');
        worded.entry(by_words(location)).or_insert(example);
        if let Some(split) = sharded_split(location).filter(|_| has_own_names) {
            named.entry(split.to_owned()).or_insert(example);
        }
    }
    let Some(splits) = [named, worded].into_iter().find(|it| it.len() > 1) else {
        return Ok(());
    };
    let shown = splits.iter().take(8);
    let shown: Vec<_> = (shown.map(|(split, file)| format!("{split} ({file})"))).collect();
    Err(Error::invalid(format!(
        "it holds {} splits: {}; narrow the pattern to one split's files",
        splits.len(),
        shown.join(", ")
    )))
}

/// The names above this folder are the same for all files, and so say nothing of their splits.
fn common_folder<'a>(locations: &[&'a str]) -> &'a str {
    let mut folder = folder_name(locations.first().copied().unwrap_or_default());
    for location in locations {
        let is_below =
            |folder| (location.strip_prefix(folder)).is_some_and(|it| it.starts_with('/'));
        while !folder.is_empty() && !is_below(folder) {
            folder = folder_name(folder);
        }
    }
    folder
}
