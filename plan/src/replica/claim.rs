//! Each replica's claim on a step, and the tally of all claims, which is the same on every replica.
//!
//! A claim is a number that holds flags, and then the bounds of ranges of offsets:
//!
//! ```text
//! replica 0   [0, 0, 4]     claims 0..4
//! replica 1   []            has only filler
//! replica 2   [0, 2, 6]     claims 2..6, which overlaps an earlier claim
//! ```
//!
//! Replica 2 is a *repeater*: offsets 2 and 3 would be trained twice. So the step does not commit,
//! and replica 2 takes part in the next step with filler.

use croupier_proto::Error;
use rangemap::RangeSet;

const IS_STALE: i64 = 1;
const WANTS_RESTORE: i64 = 2;
const ENDS_PASS: i64 = 4;
const FINDS_STRAYS: i64 = 8;

/// One replica's part in a step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Claim {
    /// The records behind the replica's gradient.
    pub offsets: RangeSet<u64>,
    /// The replica has healed since it took the records, and some of them are trained already.
    pub is_stale: bool,
    /// The master's position differs from the weights'.
    pub wants_restore: bool,
    /// Every record of the pass that the weights are not trained on has failed.
    pub ends_pass: bool,
    /// The master counts records as done that the weights are not trained on.
    pub finds_strays: bool,
}

impl Claim {
    /// An empty claim gives no numbers, the same as a claim that was zeroed with its gradient.
    pub fn to_numbers(&self) -> Vec<i64> {
        if *self == Self::default() {
            return Vec::new();
        }
        let flags = IS_STALE * i64::from(self.is_stale)
            + WANTS_RESTORE * i64::from(self.wants_restore)
            + ENDS_PASS * i64::from(self.ends_pass)
            + FINDS_STRAYS * i64::from(self.finds_strays);
        let bounds = self
            .offsets
            .iter()
            .flat_map(|range| [range.start, range.end]);
        [flags]
            .into_iter()
            .chain(bounds.map(u64::cast_signed))
            .collect()
    }

    fn from_numbers(numbers: &[i64]) -> Result<Self, Error> {
        let Some((&flags, bounds)) = numbers.split_first() else {
            return Ok(Self::default());
        };
        let (ranges, rest) = bounds.as_chunks();
        let is_sound = |[start, end]: &[i64; 2]| (0..*end).contains(start);
        if !rest.is_empty() || !ranges.iter().all(is_sound) {
            let why = "a replica's records make no sense; run one version on all replicas";
            return Err(Error::Internal(why.to_owned()));
        }
        let ranges = ranges.iter().map(|[start, end]| *start as u64..*end as u64);
        Ok(Self {
            offsets: ranges.collect(),
            is_stale: flags & IS_STALE != 0,
            wants_restore: flags & WANTS_RESTORE != 0,
            ends_pass: flags & ENDS_PASS != 0,
            finds_strays: flags & FINDS_STRAYS != 0,
        })
    }
}

/// The sum of all claims on a step. It depends on the claims alone, because a healing replica votes
/// on the step before it knows what is trained.
#[derive(Debug, Default)]
pub(super) struct Tally {
    pub offsets: RangeSet<u64>,
    /// The replicas whose records would be trained twice. If there are any, the step must fail.
    pub repeaters: Vec<usize>,
    pub restorer: Option<usize>,
    pub ends_pass: bool,
    pub finds_strays: bool,
}

impl Tally {
    /// `claims` are in the order of the replicas.
    pub fn new(claims: &[Vec<i64>]) -> Result<Self, Error> {
        let mut tally = Self::default();
        for (replica, numbers) in claims.iter().enumerate() {
            let claim = Claim::from_numbers(numbers)?;
            if claim.is_stale
                || claim
                    .offsets
                    .iter()
                    .any(|range| tally.offsets.overlaps(range))
            {
                tally.repeaters.push(replica);
                continue;
            }
            tally.offsets.extend(claim.offsets);
            tally.restorer = tally.restorer.or(claim.wants_restore.then_some(replica));
            tally.ends_pass |= claim.ends_pass;
            tally.finds_strays |= claim.finds_strays;
        }
        Ok(tally)
    }
}
