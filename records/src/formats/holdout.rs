//! Divides records into two sides, by a hash of a seed, a file's name and a record's number there.
//!
//! A record is held out if its hash is at most a threshold. With hashes shown as fractions of their
//! range:
//!
//! ```text
//! record   0     1     2     3     4
//! hash     0.71  0.08  0.43  0.19  0.95
//!
//! a share of 0.1   threshold 0.1                         holds out record 1
//! 2 records        threshold 0.19, the second smallest   holds out records 1 and 3
//! ```
//!
//! A further holdout divides the side that the one before it kept. Users rely on a record staying
//! on its side, so the hash can never change.

use std::collections::BinaryHeap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::error::{Error, Result};

/// One side of a division, as the user asks for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holdout {
    /// How much is held out: a share if it is a float, and else a number of records.
    pub size: serde_json::Number,
    /// Decides which records are held out.
    pub seed: u64,
    /// Whether the held-out side is wanted, or the rest.
    pub is_held: bool,
}

/// A holdout within one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Cut {
    key: u64,
    threshold: u64,
    is_held: bool,
}

/// Which of a file's records are on the wanted side of all holdouts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sieve(Vec<Cut>);

/// The records of one chunk that a sieve keeps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    /// The sieve of the chunk's file.
    pub sieve: Sieve,
    /// The number in that file of the chunk's first record.
    pub first: u64,
    /// How many records the chunk has, kept or not.
    pub records: u32,
}

/// MurmurHash3's finaliser, over the record's number spread by an odd constant.
#[inline]
fn hash(key: u64, number: u64) -> u64 {
    let mut bits = key ^ number.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    bits = (bits ^ bits >> 33).wrapping_mul(0xFF51_AFD7_ED55_8CCD);
    bits = (bits ^ bits >> 33).wrapping_mul(0xC4CE_B9FE_1A85_EC53);
    bits ^ bits >> 33
}

impl Sieve {
    /// A sieve for each of `files`, which are given by their names and their numbers of records.
    pub fn of_files(holdouts: &[Holdout], files: &[(&str, u64)]) -> Result<Vec<Self>, Error> {
        let mut sieves = vec![Self::default(); files.len()];
        for (depth, holdout) in (0_u64..).zip(holdouts) {
            // With the depth, a second holdout with the same seed is independent of the first.
            let seeded =
                Sha256::new_with_prefix([holdout.seed, depth].map(u64::to_le_bytes).concat());
            let key_of = |(name, _): &(&str, u64)| {
                let digest = seeded.clone().chain_update(name).finalize();
                digest.first_chunk().copied().map_or(0, u64::from_le_bytes)
            };
            let keys: Vec<_> = files.iter().map(key_of).collect();
            let parts = sieves.iter().zip(&keys).zip(files);
            let hashes = parts.flat_map(|((sieve, key), (_, records))| {
                sieve.kept(0..*records).map(|number| hash(*key, number))
            });
            let (threshold, is_held) = (holdout.threshold(hashes)?, holdout.is_held);
            for (sieve, key) in sieves.iter_mut().zip(keys) {
                sieve.0.reserve_exact(1);
                sieve.0.push(Cut {
                    key,
                    threshold,
                    is_held,
                });
            }
        }
        Ok(sieves)
    }

    /// The record numbers in `numbers` that the sieve keeps.
    pub fn kept(&self, numbers: Range<u64>) -> impl Iterator<Item = u64> {
        numbers.filter(|&number| {
            (self.0.iter()).all(|cut| (hash(cut.key, number) <= cut.threshold) == cut.is_held)
        })
    }
}

impl Selection {
    /// The kept records' numbers within the chunk.
    pub fn numbers(&self) -> Vec<u32> {
        let all = self.first..self.first.saturating_add(self.records.into());
        let kept = self.sieve.kept(all);
        kept.map(|number| (number - self.first) as u32).collect()
    }
}

impl Holdout {
    pub(crate) fn check(&self) -> Result<()> {
        let is_share = self.size.as_f64().is_some_and(|it| 0.0 < it && it < 1.0);
        if is_share || self.size.as_u64() > Some(0) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "a holdout is a share between 0 and 1, or a whole number of records from 1, not {}",
            self.size
        )))
    }

    fn threshold(&self, hashes: impl Iterator<Item = u64>) -> Result<u64> {
        self.check()?;
        let Some(count) = self.size.as_u64() else {
            return Ok((self.size.as_f64().unwrap_or_default() * u64::MAX as f64) as u64);
        };
        let (mut smallest, mut records) = (BinaryHeap::new(), 0);
        hashes.for_each(|hash| {
            records += 1;
            if records <= count {
                smallest.push(hash);
            } else if let Some(mut largest) = smallest.peek_mut().filter(|it| hash < **it) {
                *largest = hash;
            }
        });
        smallest.pop().filter(|_| count < records).ok_or_else(|| {
            Error::invalid(format!(
                "a holdout of {count} records leaves none of the data's {records}; hold out fewer"
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn side(json: &str, files: &[(&str, u64)]) -> Vec<Vec<u64>> {
        let holdouts: Vec<_> = serde_json::from_str(json).unwrap();
        let sieves = Sieve::of_files(&holdouts, files).unwrap();
        let kept = sieves.iter().zip(files);
        kept.map(|(it, file)| it.kept(0..file.1).collect())
            .collect()
    }

    #[test]
    fn the_held_out_records_are_pinned() {
        let held = r#"[{"size": 3, "seed": 7, "is_held": true}]"#;
        assert_eq!(
            side(held, &[("a.csv", 50), ("b.csv", 50)]),
            [vec![0, 2, 19], vec![]]
        );
    }

    #[test]
    fn a_second_holdout_with_the_same_seed_takes_its_share_of_the_rest() {
        let both = r#"[{"size": 0.2, "seed": 0, "is_held": false},
                       {"size": 0.1, "seed": 0, "is_held": true}]"#;
        let held = side(both, &[("a", 100_000)])[0].len();
        assert!((7700..8300).contains(&held), "{held}");
    }
}
