//! Gives each rank its rows of a step, and says which pieces pass between the ranks.
//!
//! Packed rows are dealt in order. Unpacked rows stay where they were decoded, as far as they can.
//! With two ranks and a step of four rows:
//!
//! ```text
//! row                  0  1  2  3
//! decoded by rank      1  1  1  0
//! packed, goes to      0  0  1  1    rows 0, 1 and 3 are sent
//! unpacked, goes to    1  1  0  0    only row 2 is sent
//! ```

use std::collections::{BTreeMap, BTreeSet};

use super::packing::Piece;
use crate::schedule::{Shape, equal_run, gather};

/// One rank's part in a step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dealt {
    /// The rank's batch, each row as its pieces.
    pub rows: Vec<Vec<Piece>>,
    /// How many rows at the end are filler. Packed filler has no pieces.
    pub padding: usize,
    /// The pieces to pass on, by the rank that gets them.
    pub sends: BTreeMap<usize, Vec<Piece>>,
    /// The ranks that pass pieces to this one.
    pub senders: BTreeSet<usize>,
    /// The keys of this rank's records that no later step needs.
    pub used_up: Vec<u64>,
}

/// Deals the step's rows in order, an equal run to each rank, since tokens are cheap to send.
pub(super) fn deal_packed(rows: &[Vec<Piece>], shape: Shape) -> Dealt {
    let (count, ranks) = (rows.len() as u64, shape.ranks as u64);
    let mut dealt = Dealt::using_up(rows, shape.rank);
    for rank in 0..shape.ranks {
        for row in equal_run(count, ranks, rank as u64).map(|row| &rows[row as usize]) {
            if rank == shape.rank {
                dealt.senders.extend(row.iter().map(|piece| piece.holder));
                dealt.rows.push(row.clone());
                continue;
            }
            for piece in row.iter().filter(|piece| piece.holder == shape.rank) {
                dealt.sends.entry(rank).or_default().push(piece.clone());
            }
        }
    }
    dealt.senders.remove(&shape.rank);
    dealt.padding = count.div_ceil(ranks) as usize - dealt.rows.len();
    (dealt.rows).resize(dealt.rows.len() + dealt.padding, Vec::new());
    dealt
}

/// Rows may be large, such as images, so each rank keeps as many of its own as it can. Only a step
/// under a budget can be uneven, and then only a rank that has no row gets filler.
pub(super) fn deal_unpacked(rows: &[Vec<Piece>], shape: Shape) -> Dealt {
    let held = (0..).zip(rows).map(|(at, row)| (at, row[0].holder as u32));
    let mut gathered = gather(&held.collect::<Vec<_>>(), shape);
    let padding = usize::from(!rows.is_empty() && shape.rank >= rows.len());
    (gathered.rows).truncate(gathered.rows.len() - gathered.padding + padding);
    gathered.rows.sort_unstable();
    let row = |at: &u64| rows[*at as usize].clone();
    let sends = gathered.sends.iter();
    Dealt {
        rows: gathered.rows.iter().map(row).collect(),
        sends: (sends.map(|(rank, sent)| (*rank, sent.iter().flat_map(row).collect()))).collect(),
        padding,
        senders: gathered.senders.into_iter().collect(),
        ..Dealt::using_up(rows, shape.rank)
    }
}

impl Dealt {
    fn using_up(rows: &[Vec<Piece>], rank: usize) -> Self {
        let pieces = rows.iter().flatten();
        let ends = pieces.filter(|piece| piece.is_last && piece.holder == rank);
        Self {
            used_up: ends.map(|piece| piece.key).collect(),
            ..Self::default()
        }
    }
}
