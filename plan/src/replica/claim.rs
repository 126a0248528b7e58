//! What each replica says of a step, and what all conclude from that.

use croupier_proto::Error;
use rangemap::RangeSet;

const IS_STALE: i64 = 1;
const WANTS_RESTORE: i64 = 2;
const ENDS_PASS: i64 = 4;
const FINDS_STRAYS: i64 = 8;

/// One replica's part in a step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Claim {
    /// The records behind its gradient.
    pub offsets: RangeSet<u64>,
    /// It has healed since it took them, and some are trained already.
    pub is_stale: bool,
    /// The master does not stand where the weights do.
    pub wants_restore: bool,
    /// All that the weights lack of the pass has failed.
    pub ends_pass: bool,
    /// The master counts records that the weights do not hold.
    pub finds_strays: bool,
}

impl Claim {
    /// Nothing for a replica that has nothing to say, as if its numbers had been zeroed.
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

/// All claims on a step. It follows from them alone, since a replica that heals votes on the step
/// before it knows what is trained.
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
