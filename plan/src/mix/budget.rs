//! Cuts a window of records into steps whose rows times their largest size fit a budget.
//!
//! A *window* is the decoded records that wait for a step. They are sorted by size, so that a step
//! needs little padding. With a budget of 12 and a window with the sizes 2 6 3 5 2 3 4:
//!
//! ```text
//! 6 5      full: 12 / 6 is two rows
//! 4 3 3    full: 12 / 4 is three rows
//! 2 2      has room for six rows, so these records wait for the next window
//! ```
//!
//! Taking a whole step away changes no other step. A state therefore needs only the records that
//! are left, and a resumed run cuts them into the same steps.

use std::cmp::Reverse;

use super::shares::WHOLE;

/// A window holds this many steps' worth. Long-tailed sizes then leave about 5% padding.
const WINDOW_STEPS: u64 = 64;
/// The smallest window, in steps. It applies if rows have no sizes or the source's share is small.
const LEAST_WINDOW_STEPS: u64 = 8;
/// A window is limited, because a saved state lists every record in it.
pub(super) const MOST_WINDOW_RECORDS: usize = 1 << 17;

/// Steps are filled up to a total size, and have no fixed number of rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// Whether rows have sizes of their own. If not, each row's size is 1.
    pub has_sizes: bool,
}

/// The sizes that decide one source's steps.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    /// The budget of all ranks together.
    pub step: u64,
    /// A window is filled to this size...
    pub least: u64,
    /// ...and further, up to this size, while the window has no full step.
    pub most: u64,
}

impl Budget {
    /// A source's window grows with the square root of its `share`, so that the windows of many
    /// sources stay small together.
    pub(super) fn limits(self, step: u64, share: u64) -> Limits {
        let steps = WINDOW_STEPS * share.isqrt() / WHOLE.isqrt() * u64::from(self.has_sizes);
        Limits {
            step,
            least: step * steps.max(LEAST_WINDOW_STEPS),
            most: step * WINDOW_STEPS,
        }
    }
}

/// A record of a window.
#[derive(Clone, Copy)]
pub(super) struct Measured {
    pub number: u64,
    pub size: u64,
    pub group: u64,
}

/// The records of one step.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Cut {
    /// The records' numbers, with the largest record first.
    pub numbers: Vec<u64>,
    pub is_full: bool,
}

/// Cuts all `records` into steps. Records of different groups never share a step.
pub(super) fn cut(mut records: Vec<Measured>, budget: u64) -> Vec<Cut> {
    records.sort_unstable_by_key(|it| (it.group, Reverse(it.size), it.number));
    let mut cuts = Vec::new();
    for mut rest in records.chunk_by(|one, next| one.group == next.group) {
        while let Some(largest) = rest.first() {
            let room = (budget / largest.size).max(1) as usize;
            let step;
            (step, rest) = rest.split_at(room.min(rest.len()));
            cuts.push(Cut {
                numbers: step.iter().map(|it| it.number).collect(),
                is_full: step.len() == room,
            });
        }
    }
    cuts
}

#[test]
fn the_example_above_holds() {
    let sizes = (0..).zip([2, 6, 3, 5, 2, 3, 4]);
    let records = sizes.map(|(number, size)| Measured {
        number,
        size,
        group: 0,
    });
    let cuts = cut(records.collect(), 12).into_iter();
    let cuts: Vec<_> = cuts.map(|it| (it.numbers, it.is_full)).collect();
    assert_eq!(
        cuts,
        [
            (vec![1, 3], true),
            (vec![6, 2, 5], true),
            (vec![0, 4], false)
        ]
    );
}
