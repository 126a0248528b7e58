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

/// A warning, if any of these named files end with tokens that fill no window.
pub fn remainder_warning<'a>(
    files: impl IntoIterator<Item = (impl Display, &'a FileIndex)>,
) -> Option<String> {
    let remainders = files.into_iter().filter_map(|(name, index)| {
        let (_, options) = ReadOptions::split(&index.format).ok()?;
        Some((name, u128::from(options.remainder?)))
    });
    let remainders: Vec<_> = remainders.collect();
    let (name, _) = remainders.first()?;
    let tokens: u128 = remainders.iter().map(|(_, tokens)| tokens).sum();
    let files = match remainders.len() {
        1 => name.to_string(),
        count => format!("{count} files, such as {name},"),
    };
    Some(without_secrets(&format!(
        "{tokens} tokens at the end of {files} fill no window, and are left out"
    )))
}
