//! Positions: which records of which pass are consumed.
//!
//! A position holds ranges of offsets in the pass's order. It names no trainer or rank, so any
//! number of them can resume from it. With 1,000 records:
//!
//! ```text
//! saved      pass 2, offsets 0..300 and 400..450, so `consumed()` is 350
//! restored   pass 2 deals 300..400 and 450..1000
//! as bytes   "CRPP", the version, a postcard `Body`, and a CRC-32 of all those
//! ```

use std::ops::Range;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use crate::v1::DatasetInfo;
use crate::{Error, limits};

const MAGIC: &[u8] = b"CRPP";
const VERSION: u8 = 1;

/// Says exactly which records of which pass are consumed. Save it with the model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    fingerprint: String,
    records: u64,
    pass: u64,
    consumed: RangeSet<u64>,
}

/// The encoded part of a position, between the version byte and the CRC-32.
#[derive(Serialize, Deserialize)]
struct Body {
    fingerprint: String,
    records: u64,
    pass: u64,
    consumed: Vec<Range<u64>>,
}

impl Position {
    /// The pass that is under way.
    pub fn pass(&self) -> u64 {
        self.pass
    }

    /// How many records of that pass are consumed.
    pub fn consumed(&self) -> u64 {
        self.consumed
            .iter()
            .map(|range| range.end - range.start)
            .sum()
    }

    /// The position as a small blob, which every later version reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        let body = Body {
            fingerprint: self.fingerprint.clone(),
            records: self.records,
            pass: self.pass,
            consumed: self.offsets().collect(),
        };
        seal(&body)
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let invalid =
            |why: &str| Error::InvalidArgument(format!("cannot read the position: {why}"));
        let damaged = || invalid("it is cut or damaged; use another checkpoint");
        match bytes.strip_prefix(MAGIC).map(<[u8]>::first) {
            None => return Err(invalid("it is not one that Croupier wrote")),
            Some(Some(&version)) if version > VERSION => {
                return Err(invalid(&format!(
                    "its format is version {version}, and this Croupier reads up to {VERSION}; upgrade"
                )));
            }
            Some(_) => {}
        }
        let (sealed, checksum) = bytes.split_last_chunk().ok_or_else(damaged)?;
        if crc32fast::hash(sealed) != u32::from_le_bytes(*checksum) {
            return Err(damaged());
        }
        let encoded = sealed.get(MAGIC.len() + 1..).ok_or_else(damaged)?;
        let body: Body = postcard::from_bytes(encoded).map_err(|_| damaged())?;
        limits::check(
            "ranges in the position",
            body.consumed.len(),
            limits::RANGES,
        )?;
        limits::check("the position's pass", body.pass, limits::COUNTER)?;
        if body
            .consumed
            .iter()
            .any(|range| range.is_empty() || range.end > body.records)
        {
            return Err(damaged());
        }
        Ok(Self {
            fingerprint: body.fingerprint,
            records: body.records,
            pass: body.pass,
            consumed: body.consumed.into_iter().collect(),
        })
    }
}

/// For Croupier's own crates.
#[doc(hidden)]
impl Position {
    /// The start of `pass`.
    pub fn new(dataset: &DatasetInfo, pass: u64) -> Self {
        Self {
            fingerprint: dataset.fingerprint.clone(),
            records: dataset.records,
            pass,
            consumed: RangeSet::new(),
        }
    }

    /// Counts `offsets` as consumed.
    pub fn insert(&mut self, offsets: Range<u64>) {
        let within = offsets.start..offsets.end.min(self.records);
        if !within.is_empty() {
            self.consumed.insert(within);
        }
    }

    /// Whether any of `offsets` is consumed.
    pub fn overlaps(&self, offsets: &Range<u64>) -> bool {
        self.consumed.overlaps(offsets)
    }

    /// The consumed offsets, in order.
    pub fn offsets(&self) -> impl Iterator<Item = Range<u64>> {
        self.consumed.iter().cloned()
    }

    /// Refuses a position that was taken on another data set.
    pub fn check_dataset(&self, dataset: &DatasetInfo) -> Result<(), Error> {
        let difference = if self.records != dataset.records {
            format!(
                "it has {} records and the job has {}",
                self.records, dataset.records
            )
        } else if self.fingerprint != dataset.fingerprint {
            let order = match dataset.shuffle {
                true => format!("is shuffled with seed {}", dataset.seed),
                false => "is not shuffled".to_owned(),
            };
            format!(
                "its shuffle, its task size, or its files' names or content differ; the job {order}"
            )
        } else {
            return Ok(());
        };
        Err(Error::DatasetMismatch(format!(
            "the position is from another data set: {difference}"
        )))
    }
}

fn seal(body: &Body) -> Vec<u8> {
    let header = [MAGIC, &[VERSION]].concat();
    let mut bytes = postcard::to_extend(body, header).expect("numbers and text always encode");
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Position {
        let dataset = DatasetInfo {
            records: 100,
            fingerprint: "ab".into(),
            ..Default::default()
        };
        let mut position = Position::new(&dataset, 3);
        position.insert(0..10);
        position.insert(90..200);
        position
    }

    #[test]
    fn a_position_survives_as_bytes() {
        let read = Position::from_bytes(&sample().to_bytes()).unwrap();
        assert_eq!((read.pass(), read.consumed()), (3, 20));
        assert_eq!(read, sample());
    }

    #[test]
    fn every_cut_and_every_flipped_bit_is_refused() {
        let bytes = sample().to_bytes();
        for at in 0..bytes.len() {
            assert!(Position::from_bytes(&bytes[..at]).is_err());
            for bit in 0..8 {
                let mut damaged = bytes.clone();
                damaged[at] ^= 1 << bit;
                assert!(Position::from_bytes(&damaged).is_err());
            }
        }
    }

    #[test]
    fn a_newer_version_says_to_upgrade() {
        let mut bytes = sample().to_bytes();
        bytes[MAGIC.len()] = VERSION + 1;
        assert!(
            Position::from_bytes(&bytes)
                .unwrap_err()
                .to_string()
                .contains("upgrade")
        );
    }

    #[test]
    fn forged_ranges_are_refused() {
        for (start, end) in [(5, 5), (7, 3), (0, 101)] {
            let consumed = vec![0..1, start..end];
            let forged = seal(&Body {
                fingerprint: "ab".into(),
                records: 100,
                pass: 0,
                consumed,
            });
            assert!(Position::from_bytes(&forged).is_err());
        }
    }
}
