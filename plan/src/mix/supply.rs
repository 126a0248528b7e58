//! Decides how far ahead a source's records are decoded, and keeps each record's outcome.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use croupier_proto::Error;
use serde::{Deserialize, Serialize};

use crate::schedule::{Loss, LossKind, bad_report};

/// One rank's results from decoding its records of a round.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// The token count of each record that is not in `losses`, in order. Zero drops the record.
    pub sizes: Vec<u64>,
    /// The group of each record in `sizes`. Empty if all records are in the same group.
    pub groups: Vec<u64>,
    /// The records that could not be read or that raised, by their keys.
    pub losses: Vec<Loss>,
}

impl Report {
    /// Encodes the report, to send to the other ranks.
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("numbers and text always encode")
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        postcard::from_bytes(bytes).map_err(|_| bad_report())
    }
}

/// What became of a record.
#[derive(Clone, Debug)]
pub(super) enum Outcome {
    /// `size` is the record's token count, or how much of a budget the record takes.
    Kept {
        size: u64,
        group: u64,
    },
    Dropped,
    /// The record could not be read, for this cause.
    Unread(Arc<str>),
    Raised(Arc<str>),
}

/// Reads one rank's report, record by record.
pub(super) struct Outcomes {
    sizes: std::vec::IntoIter<u64>,
    groups: std::vec::IntoIter<u64>,
    lost: HashMap<u64, Outcome>,
}

impl Outcomes {
    pub fn new(report: Report) -> Self {
        let mut lost = HashMap::new();
        for loss in report.losses {
            let outcome = match loss.kind {
                LossKind::Dropped => Outcome::Dropped,
                LossKind::Damaged | LossKind::Unopened(_) => Outcome::Unread(loss.cause.into()),
                LossKind::Raised | LossKind::Fatal => Outcome::Raised(loss.cause.into()),
            };
            lost.extend(loss.turns.into_iter().map(|key| (key, outcome.clone())));
        }
        let (sizes, groups) = (report.sizes.into_iter(), report.groups.into_iter());
        Self {
            sizes,
            groups,
            lost,
        }
    }

    /// The outcome of the rank's next record, whose key is `key`.
    pub fn next(&mut self, key: u64) -> Result<Outcome, Error> {
        match self.lost.remove(&key) {
            Some(outcome) => Ok(outcome),
            None => match (self.sizes.next(), self.groups.next().unwrap_or(0)) {
                (Some(0), _) => Ok(Outcome::Dropped),
                (Some(size @ ..=0xFFFF_FFFF_FFFF), group) => Ok(Outcome::Kept { size, group }),
                _ => Err(bad_report()),
            },
        }
    }
}

/// A source's queue of decoded records. The counts are of records: `planned >= decoded >= taken`.
#[derive(Debug, Default)]
pub(super) struct Supply {
    pub planned: u64,
    decoded: u64,
    pub taken: u64,
    ready: VecDeque<Outcome>,
    ready_tokens: u64,
    decoded_tokens: u128,
}

impl Supply {
    pub fn push(&mut self, outcome: Outcome) {
        if let Outcome::Kept { size: tokens, .. } = outcome {
            self.ready_tokens = self.ready_tokens.saturating_add(tokens);
            self.decoded_tokens += u128::from(tokens);
        }
        self.decoded += 1;
        self.ready.push_back(outcome);
    }

    pub fn pop(&mut self) -> Option<Outcome> {
        let outcome = self.ready.pop_front()?;
        if let Outcome::Kept { size: tokens, .. } = outcome {
            self.ready_tokens = self.ready_tokens.saturating_sub(tokens);
        }
        self.taken += 1;
        Some(outcome)
    }

    /// About how many more records to plan, so that `documents` records and `tokens` further tokens
    /// are ready.
    pub fn shortfall(&self, documents: u64, tokens: u64, row_length: u64) -> u64 {
        let records = self.records_for(tokens.saturating_sub(self.ready_tokens), row_length);
        let documents = documents.saturating_sub(self.ready.len() as u64);
        (records.saturating_add(documents)).saturating_sub(self.planned - self.decoded)
    }

    /// About how many records hold `tokens`, going by the average so far. Before any is decoded, a
    /// record is assumed to fill a row of `row_length`.
    pub fn records_for(&self, tokens: u64, row_length: u64) -> u64 {
        let seen_tokens = self.decoded_tokens + u128::from(row_length);
        let records = (u128::from(tokens) * u128::from(self.decoded + 1)).div_ceil(seen_tokens);
        u64::try_from(records).unwrap_or(u64::MAX)
    }
}
