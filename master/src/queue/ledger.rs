//! A pass's counts, and the list of its failed records. Both are stored.

use std::ops::Range;

use croupier_proto::limits;
use rangemap::{RangeMap, RangeSet};
use serde::{Deserialize, Serialize};

use super::ranges::{clip, decode_map, decode_set, size};
use super::types::Millis;

const OTHER_CAUSES: &str = "other causes";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cause {
    pub text: String,
    pub ranges: u64,
    pub records: u64,
}

/// The counts of a pass, which may still be under way.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub pass: u64,
    pub began: Millis,
    pub ended: Millis,
    pub done: u64,
    pub redealt: u64,
    pub failed: u64,
    /// A summary, short enough for every status.
    pub causes: Vec<Cause>,
    /// Empty if the pass is so old that its list was dropped.
    pub list: FailedList,
    /// The offsets in `list` that their trainers gave up.
    #[serde(deserialize_with = "decode_set")]
    pub given_up: RangeSet<u64>,
}

/// Which offsets have failed, and why.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FailedList {
    /// Each failed range, with the index of its cause in `causes`.
    #[serde(deserialize_with = "decode_map")]
    pub ranges: RangeMap<u64, usize>,
    pub causes: Vec<String>,
}

impl Ledger {
    pub fn count_failure(&mut self, cause: &str, parts: Vec<Range<u64>>) {
        let records = size(&parts);
        self.failed += records;
        let known = self.causes.iter().map(|known| known.text.as_str());
        let (at, text) = place_of(cause, known, limits::CAUSES);
        if at == self.causes.len() {
            self.causes.push(Cause {
                text: text.to_owned(),
                ranges: 0,
                records: 0,
            });
        }
        self.causes[at].ranges += 1;
        self.causes[at].records += records;
        self.list.insert(cause, parts);
    }

    /// Removes the failures within `range`, because a late commit has consumed those records.
    /// Returns the removed ranges.
    pub fn withdraw_failures(&mut self, range: &Range<u64>) -> Vec<Range<u64>> {
        let failed = self.list.ranges.overlapping(range);
        let failed: Vec<_> = failed.map(|(part, at)| (clip(part, range), *at)).collect();
        self.list.ranges.remove(range.clone());
        self.given_up.remove(range.clone());
        for (part, at) in &failed {
            let mut left = size([part]);
            self.failed -= left;
            // A cause that the summary had no room for is counted in one of its last entries.
            let text = &self.list.causes[*at];
            let own = self.causes.iter().position(|cause| cause.text == *text);
            for place in own.into_iter().chain((0..self.causes.len()).rev()) {
                let taken = left.min(self.causes[place].records);
                self.causes[place].records -= taken;
                left -= taken;
            }
            self.causes.retain(|cause| cause.records > 0);
        }
        failed.into_iter().map(|(part, _)| part).collect()
    }

    /// Whether `list` still names every failed record of the pass.
    pub fn is_listed(&self) -> bool {
        size(self.list.offsets()) == self.failed
    }
}

impl FailedList {
    pub fn insert(&mut self, cause: &str, parts: impl IntoIterator<Item = Range<u64>>) {
        let known = self.causes.iter().map(String::as_str);
        let (at, text) = place_of(cause, known, limits::LISTED_CAUSES);
        if at == self.causes.len() {
            self.causes.push(text.to_owned());
        }
        self.ranges.extend(parts.into_iter().map(|part| (part, at)));
    }

    pub fn offsets(&self) -> impl Iterator<Item = &Range<u64>> {
        self.ranges.iter().map(|(range, _)| range)
    }

    /// The list's rough stored size, counted in ranges.
    pub fn weight(&self) -> usize {
        self.ranges.len() + self.causes.iter().map(String::len).sum::<usize>() / 8
    }
}

/// The index and text under which to count `cause`. For a new cause, the index is just past the
/// `known` ones. Beyond `limit`, new causes share one entry.
fn place_of<'a, 'b>(
    cause: &'a str,
    known: impl ExactSizeIterator<Item = &'b str> + Clone,
    limit: usize,
) -> (usize, &'a str) {
    let find = |text: &str| known.clone().position(|other| other == text);
    match find(cause) {
        Some(at) => (at, cause),
        None if known.len() < limit => (known.len(), cause),
        None => (find(OTHER_CAUSES).unwrap_or(known.len()), OTHER_CAUSES),
    }
}
