//! Finds the files of one split, by the Hugging Face Hub's conventions.
//!
//! Three kinds of name are tried in turn: shards, folders and files. The first kind that marks any
//! split decides for all files. With the split `test` asked for:
//!
//! ```text
//! shards    data/test-00000-of-00001.parquet    Asked
//!           data/train-00000-of-00001.parquet   Other("train")
//!           extra/test.csv                      Unmarked, since the shards have decided
//! folders   eval/0.csv                          Asked, since `eval` means `test`
//!           train/test_tube.csv                 Other("train")
//! files     my_test.csv                         Asked
//!           notes.csv                           Unmarked
//! ```
//!
//! If no name marks a split, all files are of `train`, or of the split that their folder names.

use std::collections::BTreeSet;

use super::pattern::{base_name, folder_name};
use super::splits::{Split, sharded_split};
use crate::error::{Error, Result};

/// What a file's path says of its split.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Mark {
    Asked,
    /// Another split, by its name.
    Other(String),
    /// The path names no split, although other files' paths do.
    Unmarked,
}

/// The mark of each of `paths`, which are relative to `folder`.
pub(crate) fn marks(asked: &str, folder: &str, paths: &[&str]) -> Result<Vec<Mark>> {
    let is_asked = |name: &str| {
        name == asked || Split::named(name).is_some_and(|it| Some(it) == Split::named(asked))
    };
    let exactly = |name: &str| match is_asked(name) {
        true => Mark::Asked,
        false => Mark::Other(name.to_owned()),
    };
    let by_words = |name: &str| match Vec::from_iter(Split::all_in(name))[..] {
        _ if name == asked => Mark::Asked,
        [split] => exactly(split.name()),
        [] => Mark::Unmarked,
        ref both => Mark::Other(Vec::from_iter(both.iter().map(|it| it.name())).join("+")),
    };

    // In `data/` a shard may have any name. Elsewhere it may be `part-00000-of-00002`.
    let marks_a_split = |path: &&str| {
        let is_in_data = [folder_name(path), folder].map(base_name).contains(&"data");
        let name = sharded_split(path).filter(|name| *name != "data");
        name.is_some_and(|it| {
            is_asked(it)
                || is_in_data && !Split::all_in(it).is_empty()
                || Split::named(it).is_some()
        })
    };
    if paths.iter().any(marks_a_split) {
        let mark = |path: &&str| sharded_split(path).map_or(Mark::Unmarked, exactly);
        return Ok(paths.iter().map(mark).collect());
    }
    // A folder such as `train_test_split` only holds the splits.
    let of_folders = |path: &&str| {
        let names = folder_name(path)
            .split('/')
            .filter(|it| Split::all_in(it).len() < 2);
        let mut marks = names.map(by_words);
        marks
            .find(|it| *it != Mark::Unmarked)
            .unwrap_or(Mark::Unmarked)
    };
    let of_file = |path: &&str| {
        let name = base_name(path);
        match by_words(name) {
            _ if name.split('.').next() == Some(asked) => Mark::Asked,
            mark => mark,
        }
    };
    for kind in [&of_folders as &dyn Fn(&&str) -> Mark, &of_file] {
        let marks: Vec<_> = paths.iter().map(kind).collect();
        let mut pairs = marks.iter().zip(paths);
        if let Some((_, path)) = pairs.find(|(mark, _)| is_one_of_several(mark, asked)) {
            return Err(Error::invalid(format!(
                "{path} names several splits; rename it, or name the files of {asked} outright"
            )));
        }
        if marks.iter().any(|mark| *mark != Mark::Unmarked) {
            return Ok(marks);
        }
    }
    let own = Some(base_name(folder)).filter(|it| *it == asked || Split::named(it).is_some());
    Ok(vec![
        exactly(own.unwrap_or(Split::Train.name()));
        paths.len()
    ])
}

fn is_one_of_several(mark: &Mark, asked: &str) -> bool {
    let (Mark::Other(names), Some(asked)) = (mark, Split::named(asked)) else {
        return false;
    };
    names.contains('+') && names.contains(asked.name())
}

pub(crate) fn no_such_split(asked: &str, others: &BTreeSet<String>) -> Error {
    let others: Vec<_> = others.iter().take(20).collect();
    Error::invalid(format!(
        "the data has no split {asked:?}, only {others:?}; correct split, or name the files"
    ))
}
