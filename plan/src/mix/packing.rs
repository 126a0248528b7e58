//! Which documents go into a row.

use std::ops::Range;

use croupier_proto::Error;
use num_bigint::BigUint;

/// How many documents whole-document packing chooses from. A state names them all.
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
    /// Its source's place among the sorted names.
    pub source: usize,
    /// Names the record among all that a schedule decodes.
    pub key: u64,
    /// The rank that has decoded it.
    pub holder: usize,
    /// Which of its tokens.
    pub tokens: Range<u64>,
    /// No piece of the record follows.
    pub is_last: bool,
}

impl Piece {
    /// All of a record that is not packed, in a pass. Its holder is not known.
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

    /// Rows of `length` tokens. Unless it `splits` them, documents stay whole.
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

/// The places, in order, of the `sizes` that fill `room` best. The first is among them if it fits,
/// so that no document waits for long, and of equal fits the earlier documents win.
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
