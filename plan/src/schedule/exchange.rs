//! How the ranks learn of each other's drops and errors, before a step depends on them.
//!
//! The ranks agree on a *block* of rounds at a time, with one all-reduce that takes the maximum of
//! a few numbers. Only if the maximum shows a loss do the ranks also gather each other's reports:
//!
//! ```text
//!           report_bytes of
//!           rank 0   rank 1   maximum
//! block 0     0        0        0       every record gave a row, so nothing more is sent
//! block 1     0        5        5       the ranks gather reports, and learn of rank 1's drop
//! ```
//!
//! Every rank decides when to send and receive from the same numbers, so all ranks make the same
//! collective calls in the same order.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use croupier_proto::Error;
use serde::{Deserialize, Serialize};

/// A block grows up to this many rounds, so that short steps share the cost of an exchange...
const BLOCK_ROUNDS: u64 = 32;
/// ...as long as its batches take no more memory than this. About two blocks are held.
const BLOCK_BYTES: u64 = 8 << 20;

/// Why records gave no row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LossKind {
    /// The transform dropped the records.
    Dropped,
    /// The records' chunk is damaged.
    Damaged,
    /// The rank cannot open the file at this location.
    Unopened(String),
    /// The user's code raised. If the caller goes on, the records are left out.
    Raised,
    /// The rank cannot go on.
    Fatal,
}

impl LossKind {
    /// Whether the records' bytes could not be read.
    pub(crate) fn is_unread(&self) -> bool {
        matches!(self, Self::Damaged | Self::Unopened(_))
    }
}

/// Records of one rank that gave no row, for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    /// The reason.
    pub kind: LossKind,
    /// The reason in words. Empty for a drop.
    pub cause: String,
    /// The records' turns.
    pub turns: Vec<u64>,
}

/// The values of one all-reduce, which takes their maximum over the ranks. Each block has one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Numbers {
    /// The size of a rank's report. Zero means that the rank lost no record.
    pub report_bytes: u64,
    /// The memory that the rank's largest batch in the block takes.
    pub batch_bytes: u64,
    /// How many rounds at the end to leave to other trainers.
    pub rounds_to_leave: u64,
}

/// One rank's side of the exchange.
#[derive(Debug, Default)]
pub(super) struct Exchange {
    /// Counts of rounds, with `decoded >= sent >= agreed`.
    pub decoded: u64,
    sent: u64,
    pub agreed: u64,
    /// The end of each block that is under way, and this rank's report on it.
    under_way: VecDeque<(u64, Vec<u8>)>,
    /// The size of the next block, less one.
    extra_rounds: u64,
    losses: Vec<Loss>,
    pub next: Numbers,
}

impl Exchange {
    pub fn add_round(&mut self, losses: Vec<Loss>, batch_bytes: u64) {
        self.decoded += 1;
        self.losses.extend(losses);
        self.next.batch_bytes = self.next.batch_bytes.max(batch_bytes);
    }

    /// Ends the block if it is full or holds the last of all `rounds`, and returns the numbers to
    /// send.
    pub fn send(&mut self, rounds: u64) -> Option<Numbers> {
        let waiting = self.decoded - self.sent;
        if waiting == 0 || (waiting <= self.extra_rounds && self.decoded < rounds) {
            return None;
        }
        let report = match std::mem::take(&mut self.losses) {
            none if none.is_empty() => Vec::new(),
            losses => postcard::to_stdvec(&losses).expect("numbers and text always encode"),
        };
        self.next.report_bytes = report.len() as u64;
        self.sent = self.decoded;
        self.under_way.push_back((self.sent, report));
        Some(std::mem::take(&mut self.next))
    }

    /// This rank's report on the oldest block under way.
    pub fn report(&self) -> Option<&[u8]> {
        self.under_way.front().map(|(_, report)| &report[..])
    }

    /// Takes the maximum for the oldest block, and returns its rounds.
    pub fn receive(&mut self, maximum: Numbers) -> Range<u64> {
        let fitting = BLOCK_BYTES / maximum.batch_bytes.max(1);
        let rounds = (2 * (self.extra_rounds + 1)).min(fitting);
        self.extra_rounds = rounds.clamp(1, BLOCK_ROUNDS) - 1;
        let end = self
            .under_way
            .pop_front()
            .map_or(self.agreed, |(end, _)| end);
        std::mem::replace(&mut self.agreed, end)..end
    }

    /// Agrees on all decoded rounds at once, for a single rank, which needs no exchange.
    pub fn agree_alone(&mut self) -> (Range<u64>, Numbers, Vec<Loss>) {
        self.sent = self.decoded;
        let rounds = std::mem::replace(&mut self.agreed, self.decoded)..self.decoded;
        (
            rounds,
            std::mem::take(&mut self.next),
            std::mem::take(&mut self.losses),
        )
    }

    /// How many rounds to hold decoded, so that each block is sent well before it is needed.
    pub fn rounds_ahead(&self) -> u64 {
        2 * (self.extra_rounds + 1) + 1
    }
}

/// Reads a rank's report, which may be padded with zeros.
pub(super) fn read_report(report: &[u8]) -> Result<Vec<Loss>, Error> {
    if report.is_empty() {
        return Ok(Vec::new());
    }
    postcard::from_bytes(report).map_err(|_| bad_report())
}

pub(crate) fn bad_report() -> Error {
    Error::Internal("a rank's report makes no sense; run one version on all ranks".to_owned())
}

/// The files that a rank could not open, each with that rank and its cause.
pub type Unopened = BTreeMap<String, (usize, String)>;

pub(crate) fn unopened<'a>(losses: impl Iterator<Item = (usize, &'a Loss)>) -> Unopened {
    let files = losses.filter_map(|(rank, loss)| match &loss.kind {
        LossKind::Unopened(file) => Some((file.clone(), (rank, loss.cause.clone()))),
        _ => None,
    });
    files.collect()
}
