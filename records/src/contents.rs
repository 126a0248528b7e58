//! What the records of several indexed files hold, and what those files leave out.

use std::fmt::Display;

use crate::error::{Error, without_secrets};
use crate::formats::record_kind;
use crate::index::FileIndex;
use crate::options::ReadOptions;
use crate::row::RecordKind;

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
            return Err(Error::invalid(format!(
                "{first_name} holds {} records, and {name} {} records; narrow the pattern",
                kind.name(),
                other.name(),
            )));
        }
    }
    Ok(kind)
}

/// A warning, if these named files hold more than their records show: tokens that fill no window,
/// or JSON that is all on one line.
pub fn contents_warning<'a>(
    files: impl IntoIterator<Item = (impl Display, &'a FileIndex)>,
) -> Option<String> {
    let files: Vec<_> = files.into_iter().collect();
    let warning = tokens_left_out(&files).or_else(|| single_lines(&files))?;
    Some(without_secrets(&warning))
}

fn tokens_left_out(files: &[(impl Display, &FileIndex)]) -> Option<String> {
    let remainders = files.iter().filter_map(|(name, index)| {
        let (_, options) = ReadOptions::split(&index.format).ok()?;
        Some((name, u128::from(options.remainder?)))
    });
    let remainders: Vec<_> = remainders.collect();
    let (name, _) = remainders.first()?;
    let tokens: u128 = remainders.iter().map(|(_, tokens)| tokens).sum();
    let files = such_as(remainders.len(), name);
    Some(format!(
        "{tokens} tokens at the end of {files} fill no window, and are left out"
    ))
}

/// A short last shard is usual, but JSON Lines of one line in every file seldom are meant.
fn single_lines(files: &[(impl Display, &FileIndex)]) -> Option<String> {
    let mut filled = files.iter().filter(|(_, index)| !index.chunks.is_empty());
    let ((name, _), count) = (filled.clone().next()?, filled.clone().count());
    let is_single = |index: &FileIndex| index.format.starts_with("jsonl") && index.records() == 1;
    filled.all(|(_, index)| is_single(index)).then(|| {
        format!(
            "the only line of {} is read as one record; \
             if it holds many rows, write one row a line, as `jq -c '.[]'` does",
            such_as(count, name)
        )
    })
}

fn such_as(count: usize, first: impl Display) -> String {
    match count {
        1 => first.to_string(),
        _ => format!("{count} files, such as {first},"),
    }
}
