//! Ranges of offsets: their size, and how they are read from the store.

use std::ops::Range;

use rangemap::{RangeMap, RangeSet};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

pub(crate) fn size<'a>(ranges: impl IntoIterator<Item = &'a Range<u64>>) -> u64 {
    ranges
        .into_iter()
        .map(|range| range.end - range.start)
        .sum()
}

/// The part of `range` that lies in `bounds`.
pub(crate) fn clip(range: &Range<u64>, bounds: &Range<u64>) -> Range<u64> {
    range.start.max(bounds.start)..range.end.min(bounds.end)
}

/// Refuses an empty range, on which rangemap's own decoding would panic.
fn checked<E: Error>((start, end): (u64, u64)) -> Result<Range<u64>, E> {
    if start < end {
        Ok(start..end)
    } else {
        Err(E::custom("an empty range"))
    }
}

pub(crate) fn decode_set<'de, D: Deserializer<'de>>(decoder: D) -> Result<RangeSet<u64>, D::Error> {
    Vec::deserialize(decoder)?
        .into_iter()
        .map(checked)
        .collect()
}

pub(crate) fn decode_map<'de, D: Deserializer<'de>, V: Deserialize<'de> + Clone + Eq>(
    decoder: D,
) -> Result<RangeMap<u64, V>, D::Error> {
    Vec::<(_, V)>::deserialize(decoder)?
        .into_iter()
        .map(|(range, value)| Ok((checked(range)?, value)))
        .collect()
}
