//! What the records of several indexed files hold, and whether those files make a data set.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use crate::error::{Error, without_secrets};
use crate::formats::dataset_columns::DatasetColumns;
use crate::formats::options::ReadOptions;
use crate::formats::record_kind;
use crate::formats::row::RecordKind;
use crate::indexes::index::{FileIndex, Findings};

/// The kind of the records of these named files. All must agree, since callers treat them alike.
pub fn common_kind<'a>(
    files: impl IntoIterator<Item = (impl Display, &'a FileIndex)>,
) -> Result<RecordKind, Error> {
    let mut files = (files.into_iter()).filter(|(_, index)| !index.chunks.is_empty());
    let Some((first_name, first)) = files.next() else {
        return Ok(RecordKind::Bytes);
    };
    let kind = record_kind(&first.format)?;
    for (name, index) in files.filter(|(_, index)| index.format != first.format) {
        let other = record_kind(&index.format)?;
        if other != kind {
            let flatten = match other.flat_name() == kind.flat_name() {
                true => ", or give the format tokens-unchecked for flat rows",
                false => "",
            };
            return Err(Error::invalid(format!(
                "{first_name} holds {} records, and {name} {} records; narrow the pattern{flatten}",
                kind.name(),
                other.name(),
            )));
        }
    }
    Ok(kind)
}

/// Refuses files that could each be part of a data set, but together give wrong records.
pub fn check_contents(files: &[(&str, &FileIndex)]) -> Result<(), Error> {
    check_columns(files)?;
    check_samples_are_whole(files)?;
    check_samples_are_apart(files)?;
    check_windows_fit(files)?;
    check_lines_are_records(files)
}

/// Refuses a chosen column that no file has, which is most likely misspelt.
pub fn check_columns(files: &[(&str, &FileIndex)]) -> Result<(), Error> {
    let filled = files.iter().filter(|(_, index)| !index.chunks.is_empty());
    let Some((name, first)) = filled.clone().next() else {
        return Ok(());
    };
    let is_nowhere = |column: &&String| {
        filled.clone().all(|(location, index)| {
            index.findings.absent_columns.contains(column)
                && !DatasetColumns::is_given_by_folder(location, &index.format, column)
        })
    };
    let Some(column) = first.findings.absent_columns.iter().find(is_nowhere) else {
        return Ok(());
    };
    let others = &first.findings.other_columns;
    let more = match others.len() {
        Findings::LISTED_NAMES => " and perhaps more",
        _ => "",
    };
    let cause = format!(
        "no file has the column {column:?}, and this one has {others:?}{more}; correct columns"
    );
    Err(Error::invalid(cause).in_file(name))
}

/// Refuses a sample that is divided among archives. First and last samples show that, both where
/// one archive continues another and where images and captions have separate archives.
fn check_samples_are_whole(files: &[(&str, &FileIndex)]) -> Result<(), Error> {
    let mut seen = HashMap::new();
    for (name, index) in files {
        for (key, fields) in &index.findings.outer_samples {
            let (other_name, other_fields) = *seen.entry(key).or_insert((name, fields));
            if !fields.iter().any(|field| other_fields.contains(field)) {
                let cause = format!(
                    "the sample {key:?} has {fields:?} here, and {other_fields:?} in {other_name}; \
                     put each sample's files into one archive, \
                     or give the format webdataset-unchecked if these are two samples"
                );
                return Err(Error::invalid(cause).in_file(name));
            }
        }
    }
    Ok(())
}

/// Refuses numbered files, such as `img_0.0.jpg` and `img_0.1.jpg`, that merge under one key. Views
/// of one sample are named that way too, so this refuses only if every archive is a single sample.
fn check_samples_are_apart(files: &[(&str, &FileIndex)]) -> Result<(), Error> {
    fn number(field: &str) -> Option<&str> {
        let (start, _) = field.split_once('.')?;
        start
            .starts_with(|it: char| it.is_ascii_digit())
            .then_some(start)
    }
    fn merged_sample(index: &FileIndex) -> Option<&(String, Vec<String>)> {
        let sample = index.findings.outer_samples.first()?;
        let numbers: HashSet<_> = sample
            .1
            .iter()
            .map(|it| number(it))
            .collect::<Option<_>>()?;
        let (_, options) = ReadOptions::parse(&index.format).ok()?;
        (index.records() == 1 && numbers.len() > 1 && options.columns.is_empty()).then_some(sample)
    }
    let filled = files.iter().filter(|(_, index)| !index.chunks.is_empty());
    let merged = filled.map(|(name, index)| Some((name, merged_sample(index)?)));
    match merged.collect::<Option<Vec<_>>>().as_deref() {
        Some([(name, (key, fields)), ..]) => Err(Error::invalid(format!(
            "a key ends at the first dot of a file's name, so all its files make the one sample \
             {key:?}, with the fields {fields:?}; rename the files, \
             or give the format webdataset-unchecked if they are one sample"
        ))
        .in_file(name)),
        _ => Ok(()),
    }
}

/// A window never spans two files, so files that are short for the window lose much of their data.
fn check_windows_fit(files: &[(&str, &FileIndex)]) -> Result<(), Error> {
    /// The loss may be a tenth of the tokens or, in a small data set, ten windows.
    const TOLERANCE: f64 = 10.0;
    let (mut lost_windows, mut windows) = (0.0, 0.0);
    for (_, index) in files {
        windows += index.records() as f64;
        if let left_out @ 1.. = index.findings.tokens_left_out {
            let (_, options) = ReadOptions::parse(&index.format)?;
            lost_windows += left_out as f64 / options.window.unwrap_or(u64::MAX) as f64;
        }
    }
    let share = lost_windows / (lost_windows + windows);
    if lost_windows > TOLERANCE && share > 1.0 / TOLERANCE {
        return Err(Error::invalid(format!(
            "{:.0}% of the tokens lie at the ends of their files, and fill no window; join the \
             files, give a smaller window, or give the format tokens-unchecked to go without them",
            100.0 * share
        )));
    }
    Ok(())
}

/// Refuses JSON Lines if every file is one line that may be a whole document. A single short shard
/// is usual, and passes.
fn check_lines_are_records(files: &[(&str, &FileIndex)]) -> Result<(), Error> {
    let mut filled = files.iter().filter(|(_, index)| !index.chunks.is_empty());
    let first = filled.clone().next();
    match first.filter(|_| filled.all(|(_, index)| index.findings.may_be_one_document)) {
        Some((name, _)) => Err(Error::invalid(
            "each file has only one line, which may hold many rows; write one row a line, \
             as `jq -c '.[]'` does, or give the format jsonl if each file is one record",
        )
        .in_file(name)),
        None => Ok(()),
    }
}

/// A warning, if these named files end in tokens that fill no window.
pub fn contents_warning<'a>(
    files: impl IntoIterator<Item = (impl Display, &'a FileIndex)>,
) -> Option<String> {
    let remainders = files.into_iter().filter_map(|(name, index)| {
        let (_, options) = ReadOptions::parse(&index.format).ok()?;
        Some((name, u128::from(options.remainder?)))
    });
    let remainders: Vec<_> = remainders.collect();
    let (name, _) = remainders.first()?;
    let tokens: u128 = remainders.iter().map(|(_, tokens)| tokens).sum();
    let files = such_as(remainders.len(), name);
    Some(without_secrets(&format!(
        "{tokens} tokens at the end of {files} fill no window, and are left out"
    )))
}

fn such_as(count: usize, first: impl Display) -> String {
    match count {
        1 => first.to_string(),
        _ => format!("{count} files, such as {first},"),
    }
}
