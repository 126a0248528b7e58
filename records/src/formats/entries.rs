//! The keys of a table's rows, and where each one's value comes from.

use rmp::encode::{self, ByteBuf};
use serde_json::Value;

use super::options::ReadOptions;

pub(super) enum Origin {
    /// The file's column of this number.
    Column(usize),
    /// A packed value, for a column that the file lacks.
    Constant(Vec<u8>),
}

/// The entries of each row of a file whose columns have these `names`: the chosen columns, or else
/// all of the file's and those that its path gives.
pub(super) fn entries_of<'a>(
    names: impl Iterator<Item = &'a str> + Clone,
    options: &ReadOptions,
) -> Vec<(String, Origin)> {
    let origin = |name: &str| match names.clone().position(|known| known == name) {
        Some(at) => Origin::Column(at),
        None => Origin::Constant(packed_value(options, name)),
    };
    if !options.columns.is_empty() {
        return Vec::from_iter(options.columns.iter().map(|it| (it.clone(), origin(it))));
    }
    let stored = names.clone().enumerate();
    let stored = stored.map(|(at, name)| (name.to_owned(), Origin::Column(at)));
    let added = options
        .partition
        .iter()
        .map(|(it, _)| (it.clone(), origin(it)));
    (stored.chain(added.filter(|(_, origin)| matches!(origin, Origin::Constant(_))))).collect()
}

/// The MessagePack of a row's value for a `column` that its file lacks.
pub(super) fn packed_value(options: &ReadOptions, column: &str) -> Vec<u8> {
    let mut out = ByteBuf::new();
    let found = options.partition.iter().find(|(name, _)| name == column);
    let value = found.map_or(&Value::Null, |(_, value)| value);
    // Writing to a `ByteBuf` cannot fail.
    match (value.as_str(), value.as_i64()) {
        (Some(text), _) => drop(encode::write_str(&mut out, text)),
        (_, Some(number)) => drop(encode::write_sint(&mut out, number)),
        _ => drop(encode::write_nil(&mut out)),
    }
    out.into_vec()
}

pub(super) fn packed_key(name: &str) -> Vec<u8> {
    let mut key = ByteBuf::new();
    encode::write_str(&mut key, name).ok();
    key.into_vec()
}
