//! Which documents go into a row.
//!
//! With rows of 10 tokens, and documents of 4, 7, 3, 5 and 3 tokens:
//!
//! ```text
//! split:  [4, 6 of the 7]  [1 of the 7, 3, 5, 1 of the 3]  [2 of the 3]
//! whole:  [4, 3, 3]  [7]  [5]
//! ```
//!
//! Split documents fill the rows in order. If documents stay whole, a row takes the oldest one that
//! waits, and then those that fill the rest of the row best.

use std::ops::Range;

use croupier_proto::Error;
use num_bigint::BigUint;

/// How many documents whole-document packing chooses from. A saved state lists them all.
const WINDOW: usize = 128;
const LONGEST_ROW: u64 = 1 << 24;

/// How documents become rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packing {
    pub(super) length: u64,
    pub(super) splits: bool,
}

/// Tokens of one record, in a row. Without packing, a record is one token long.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    /// The place of the record's source among the sorted names.
    pub source: usize,
    /// Identifies the record among all records that a schedule decodes.
    pub key: u64,
    /// The rank that has decoded the record.
    pub holder: usize,
    /// Which of the record's tokens the piece holds.
    pub tokens: Range<u64>,
    /// No piece of the record follows.
    pub is_last: bool,
}

impl Piece {
    /// A whole record, without packing. `source` and `holder` are placeholders.
    pub fn whole(key: u64) -> Self {
        Self {
            source: 0,
            key,
            holder: 0,
            tokens: 0..1,
            is_last: true,
        }
    }
}

impl Packing {
    /// A row for each record.
    pub(super) const NONE: Self = Self {
        length: 1,
        splits: true,
    };

    /// Rows of `length` tokens. With `splits`, a document may go on in the next row.
    pub fn new(length: u64, splits: bool) -> Result<Self, Error> {
        if !(1..=LONGEST_ROW).contains(&length) {
            return Err(Error::InvalidArgument(format!(
                "a packed row must have from 1 to {LONGEST_ROW} tokens, not {length}"
            )));
        }
        Ok(Self { length, splits })
    }

    /// How many documents wait for a row at a time.
    pub(super) fn window(&self) -> usize {
        if self.splits { 1 } else { WINDOW }
    }
}

/// The indices, in order, of the `sizes` that fill `room` best. The first document is chosen if it
/// fits, so that no document waits for long. Among equal fits, earlier documents win.
pub(super) fn best_fit(sizes: &[u64], room: u64) -> Vec<usize> {
    if sizes.iter().sum::<u64>() <= room {
        return (0..sizes.len()).collect();
    }
    let takes_first = sizes[0] <= room;
    let room = room - if takes_first { sizes[0] } else { 0 };
    // Bit n of `sums[k]` says whether some of the k documents after the first add up to n.
    let mut sums = vec![BigUint::from(1_u8)];
    let within_room = (BigUint::from(1_u8) << (room + 1)) - 1_u8;
    for &size in &sizes[1..] {
        let before = &sums[sums.len() - 1];
        if before.bit(room) {
            break;
        }
        sums.push(((before << size) & &within_room) | before);
    }
    let mut left = sums[sums.len() - 1].bits() - 1;
    let mut chosen = Vec::new();
    for place in (1..sums.len()).rev() {
        if !sums[place - 1].bit(left) {
            chosen.push(place);
            left -= sizes[place];
        }
    }
    chosen.extend(takes_first.then_some(0));
    chosen.reverse();
    chosen
}
