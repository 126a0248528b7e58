//! Tells training data from held-out data, by their names.
//!
//! A pattern that finds several splits is refused, since training on held-out data is seldom meant.
//! A name without a split's word usually counts as `train`:
//!
//! ```text
//! c4-train.0.json, c4-validation.0.json   train and validation: refused
//! part-0.jsonl, testset.jsonl             train and test: refused
//! part-0.jsonl, contest.jsonl             one split, since `test` is only part of a word
//! dev.to.jsonl, wiki.jsonl, news.jsonl    one split, since this `dev` is there by chance
//! ```

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Error, Result};
use crate::listing::pattern::{WILDCARDS, base_name, folder_name};
use crate::listing::sidecars::unpacked;

/// Words that may follow a split's name without changing it, as in `testset` and `dev_data`.
const FILLERS: [&str; 7] = ["dataset", "set", "data", "split", "shard", "part", "of"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Split {
    Train,
    Validation,
    Test,
}

impl Split {
    /// The split that one word stands for.
    pub fn named(word: &str) -> Option<Split> {
        let word = word.to_ascii_lowercase();
        let stem = FILLERS.iter().find_map(|it| word.strip_suffix(it));
        match stem.unwrap_or(&word) {
            "train" | "training" => Some(Split::Train),
            "validation" | "valid" | "val" | "dev" => Some(Split::Validation),
            "test" | "testing" | "eval" | "evaluation" | "heldout" | "holdout" => Some(Split::Test),
            _ => None,
        }
    }

    /// The splits whose words stand alone in a name, as in `c4-train.0`, but not in `contest`.
    pub fn all_in(name: &str) -> BTreeSet<Split> {
        Split::among(&Vec::from_iter(words(name)))
    }

    /// As [`all_in`](Self::all_in), but a capital starts a word too, as in `myTestData`.
    fn all_in_camel_case(name: &str) -> BTreeSet<Split> {
        let parts = words(name).flat_map(|word| {
            let parts = (word.as_bytes())
                .chunk_by(|a, b| !(a.is_ascii_lowercase() && b.is_ascii_uppercase()));
            parts.filter_map(|part| str::from_utf8(part).ok())
        });
        &Split::among(&Vec::from_iter(parts)) | &Split::all_in(name)
    }

    fn among(words: &[&str]) -> BTreeSet<Split> {
        let with_out = words
            .windows(2)
            .filter(|it| it[1].eq_ignore_ascii_case("out"));
        let joined = with_out.filter_map(|it| Split::named(&it.concat()));
        (words.iter().copied().filter_map(Split::named).chain(joined)).collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            Split::Train => "train",
            Split::Validation => "validation",
            Split::Test => "test",
        }
    }
}

pub(crate) fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|it: char| !it.is_alphabetic())
        .filter(|word| !word.is_empty())
}

/// Whether the only split word in these paths is a `dev` as in `dev.to` or `dev-tools`. Such a
/// `dev` starts a name, the next word occurs in no other path, and such paths are few.
fn has_dev_by_chance(paths: &[&str]) -> bool {
    let (mut with_dev, mut others) = (BTreeSet::new(), BTreeSet::new());
    for path in paths {
        let path = unpacked(path).unwrap_or(path);
        let (stem, _) = path
            .rsplit_once('.')
            .filter(|(_, ending)| !ending.contains('/'))
            .unwrap_or((path, ""));
        let wording = Vec::from_iter(words(stem).map(str::to_ascii_lowercase));
        let mut names = stem.split('/').filter(|it| !Split::all_in(it).is_empty());
        let Some(name) = names.next() else {
            others.insert(wording);
            continue;
        };
        let own = Vec::from_iter(words(name).map(str::to_ascii_lowercase));
        match &own[..] {
            [dev, next, ..] if dev == "dev" && !FILLERS.contains(&&**next) => {
                if wording.iter().filter_map(|it| Split::named(it)).count() > 1 {
                    return false;
                }
                with_dev.insert(next.clone());
            }
            _ => return false,
        }
    }
    let is_shared = others.iter().flatten().any(|it| with_dev.contains(it));
    !with_dev.is_empty() && !is_shared && others.len() >= 2 * with_dev.len()
}

/// The `SPLIT` of `SPLIT-00000-of-00002.parquet`, where the Hub takes any name.
pub(super) fn sharded_split(location: &str) -> Option<&str> {
    let (split, rest) = base_name(location).split_once('-')?;
    let (number, rest) = rest.split_once("-of-")?;
    let is_number = |text: &str| text.len() == 5 && text.bytes().all(|it| it.is_ascii_digit());
    let is_sharded = is_number(number) && is_number(rest.get(..5)?);
    is_sharded.then_some(split)
}

/// Refuses the files that one folder or glob found, if they are of several splits.
pub(crate) fn check_one_split(pattern: &str, locations: &[&str]) -> Result<()> {
    let folder = common_folder(locations);
    let globs = pattern.split('/').skip_while(|it| !it.contains(WILDCARDS));
    let asked_for: BTreeSet<_> = globs.flat_map(Split::all_in_camel_case).collect();
    let usual = Split::named(base_name(folder)).or(asked_for.first().copied());

    let paths = Vec::from_iter(locations.iter().map(|it| &it[folder.len()..]));
    // Random names have a `Dev` or a `Val` by chance, but hardly a `Train`.
    let has_train = (paths.iter()).any(|it| Split::all_in_camel_case(it).contains(&Split::Train));
    if !has_train && has_dev_by_chance(&paths) {
        return Ok(());
    }
    let splits_in: fn(&str) -> BTreeSet<Split> = match has_train {
        true => Split::all_in_camel_case,
        false => Split::all_in,
    };
    let by_words = |location: &str| {
        let names = location[folder.len()..].split('/').map(splits_in);
        let unasked = names.filter(|splits| splits.is_disjoint(&asked_for));
        let mut splits: BTreeSet<_> = unasked.flatten().collect();
        if splits.is_empty() {
            splits.insert(usual.unwrap_or(Split::Train));
        }
        Vec::from_iter(splits.into_iter().map(Split::name)).join("+")
    };
    // Elsewhere, `data/books-*` and `data/wiki-*` may well be the sources of one corpus.
    let is_in_data = |location: &str| base_name(folder_name(location)) == "data";
    let follows_the_hub = |location: &&str| {
        let split = sharded_split(location).filter(|_| is_in_data(location));
        split.is_some_and(|it| location.starts_with("hf://") || !Split::all_in(it).is_empty())
    };
    let data_is_the_hubs = locations.iter().any(follows_the_hub);
    let of_a_split = |location: &&&str| sharded_split(location).and_then(Split::named).is_some();
    let with_a_split = locations.iter().filter(of_a_split);
    let folders_of_splits: BTreeSet<_> = with_a_split.map(|it| folder_name(it)).collect();
    let has_own_name = |location: &str| {
        asked_for.is_empty()
            && (data_is_the_hubs && is_in_data(location)
                || folders_of_splits.contains(folder_name(location)))
    };
    let (mut named, mut worded) = (BTreeMap::new(), BTreeMap::new());
    for &location in locations {
        let example = location[folder.len()..].trim_start_matches('/');
        worded.entry(by_words(location)).or_insert(example);
        if let Some(split) = sharded_split(location).filter(|_| has_own_name(location)) {
            named.entry(split.to_owned()).or_insert(example);
        }
    }
    let Some(splits) = [named, worded].into_iter().find(|it| it.len() > 1) else {
        return Ok(());
    };
    let shown = splits.iter().take(8);
    let shown: Vec<_> = (shown.map(|(split, file)| format!("{split} ({file})"))).collect();
    Err(Error::invalid(format!(
        "it holds {} splits: {}; give split, or narrow the pattern to one split's files",
        splits.len(),
        shown.join(", ")
    )))
}

/// Each folder of a saved Hugging Face `DatasetDict` is a split, whatever its name.
pub(crate) fn check_no_dataset_dict(all: &[&str], data: &[&str]) -> Result<()> {
    let is_dict = |location: &&&str| base_name(location) == "dataset_dict.json";
    for dict in all.iter().filter(is_dict).map(|it| folder_name(it)) {
        let folders = data.iter().map(|it| folder_name(it));
        let splits = folders.filter(|folder| folder_name(folder) == dict);
        let splits: BTreeSet<_> = splits.map(base_name).collect();
        if splits.len() > 1 {
            return Err(Error::invalid(format!(
                "it holds the splits {splits:?}; give split"
            )));
        }
    }
    Ok(())
}

/// The deepest folder that holds all `locations`. Names above it say nothing about splits.
pub(crate) fn common_folder<'a>(locations: &[&'a str]) -> &'a str {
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
