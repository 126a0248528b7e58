//! Which source gives the next row: the one that is furthest behind its share.
//!
//! After each row, every source earns its share as credit, and the source that gave the row pays
//! the sum. With shares of 3 for A and 1 for B, and rows of one token:
//!
//! ```text
//! credits before    plus shares    chosen    credits after
//!      0   0           3   1         A          -1   1
//!     -1   1           2   2         A          -2   2      the first source wins a tie
//!     -2   2           1   3         B           1  -1
//!      1  -1           4   0         A           0   0
//! ```

use croupier_proto::Error;

use super::named;

/// The shares of a mix add up to about this. Shares are integers, so that all machines agree.
pub(super) const WHOLE: u64 = 1 << 32;

/// The share of each named weight. Only a weight of zero gets none.
pub(super) fn shares(weights: &[(&str, f64)]) -> Result<Vec<u64>, Error> {
    let is_bad = |weight: f64| !weight.is_finite() || weight < 0.0;
    if let Some((name, weight)) = weights.iter().find(|(_, weight)| is_bad(*weight)) {
        let name = named(name);
        return Err(Error::InvalidArgument(format!(
            "{name}: its weight must be a finite number, 0 or more, not {weight}"
        )));
    }
    let weights = || weights.iter().map(|(_, weight)| *weight);
    let largest = weights().fold(0.0, f64::max);
    if largest == 0.0 {
        let why = "a mix needs a source whose weight is above 0";
        return Err(Error::InvalidArgument(why.to_owned()));
    }
    let sum: f64 = weights().map(|weight| weight / largest).sum();
    let share = |weight: f64| (weight / largest / sum * WHOLE as f64).round() as u64;
    let shares = weights().map(|weight| share(weight).max(u64::from(weight > 0.0)));
    Ok(shares.collect())
}

/// A smooth weighted round robin, in which a row costs as many tokens as it holds.
#[derive(Debug)]
pub(super) struct Chooser {
    shares: Vec<u64>,
    /// How far each source is behind its share, in tokens times the sum of the shares.
    pub credits: Vec<i128>,
}

impl Chooser {
    pub fn new(shares: Vec<u64>, credits: Vec<i128>) -> Self {
        Self { shares, credits }
    }

    /// The source that would be furthest behind its share if another source gave the next `tokens`.
    pub fn choose(&self, tokens: u64) -> usize {
        let weighted = (0..self.shares.len()).filter(|&source| self.shares[source] > 0);
        let behind = |&source: &usize| {
            self.credits[source] + i128::from(self.shares[source]) * i128::from(tokens)
        };
        weighted.rev().max_by_key(behind).unwrap_or(0)
    }

    /// Updates all credits after `source` has given a row of `tokens`.
    pub fn charge(&mut self, source: usize, tokens: u64) {
        let mut total = 0;
        for (credit, &share) in self.credits.iter_mut().zip(&self.shares) {
            let earned = i128::from(share) * i128::from(tokens);
            *credit += earned;
            total += earned;
        }
        self.credits[source] -= total;
    }

    /// About how many of the next `rows` come from `source`, rounded up.
    pub fn rows_of(&self, source: usize, rows: u64) -> u64 {
        let scaled = u128::from(rows) * u128::from(self.shares[source]);
        scaled.div_ceil(WHOLE.into()) as u64
    }
}
