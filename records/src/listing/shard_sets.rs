//! Finds the gaps in sets of shards that are named like `train-00002-of-00008`.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::error::{Error, Result};
use crate::limits::MAX_FILES;
use crate::listing::pattern::{Segment, base_name};
use crate::listing::sidecars::Match;

const MAX_GAPS_NAMED: usize = 8;

/// A file's name, cut at its number.
struct Shard<'a> {
    /// With its last slash.
    folder: &'a str,
    prefix: &'a str,
    number: u64,
    /// From `-of-` on. The Hub ends it with a different hash in each shard.
    rest: &'a str,
    /// The digits that the number is padded to.
    width: usize,
    total: u64,
    found_by: &'a str,
}

impl<'a> Shard<'a> {
    fn parse(&Match { file, found_by }: &Match<'a>) -> Option<Shard<'a>> {
        let name = base_name(&file.location);
        let (before, after) = (name.rsplit_once("-of-")).or_else(|| name.rsplit_once("_of_"))?;
        let prefix = before.trim_end_matches(|it: char| it.is_ascii_digit());
        let digits = after.split(|it: char| !it.is_ascii_digit()).next()?;
        let (padded, total) = (&before[prefix.len()..], digits.parse().ok()?);
        let number = padded.parse().ok()?;
        let is_padded = padded.starts_with('0') && padded != "0" || digits.starts_with('0');
        (number <= total && total <= MAX_FILES as u64).then(|| Shard {
            folder: &file.location[..file.location.len() - name.len()],
            prefix,
            number,
            rest: &name[before.len()..],
            width: if is_padded { padded.len() } else { 0 },
            total,
            found_by,
        })
    }

    fn name_with(&self, number: u64) -> String {
        let Shard {
            prefix,
            width,
            rest,
            ..
        } = *self;
        format!("{prefix}{number:0width$}{rest}")
    }

    fn is_named_outright(&self) -> bool {
        self.found_by == self.name_with(self.number)
    }

    /// Whether the pattern that found this shard would have found one with any of these numbers.
    fn comes_with(&self, mut numbers: impl Iterator<Item = u64>) -> bool {
        let glob = Segment::new(self.found_by);
        let finds = |number| glob.matches(&self.name_with(number)).unwrap_or(false);
        // A pattern that does not match the shard's own name has matched its folder.
        !finds(self.number) || numbers.any(finds)
    }
}

/// A set that lacks some of its shards.
pub(crate) struct Incomplete {
    pub description: String,
    /// Whether the patterns exclude all the missing shards, so that the gaps are intended.
    pub is_asked_for: bool,
}

pub(crate) fn incomplete_sets(matches: &[Match]) -> Vec<Incomplete> {
    let mut alike = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for shard in matches.iter().filter_map(Shard::parse) {
        let folders = alike.entry((shard.prefix, shard.total)).or_default();
        folders.entry(shard.folder).or_default().push(shard);
    }
    let mut sets = Vec::new();
    for folders in alike.into_values() {
        // A large set may be spread over folders. Then no two of them have the same number.
        let mut seen = HashSet::new();
        let mut all = folders.values().flat_map(|shards| numbers(shards));
        match all.all(|number| seen.insert(number)) {
            true => sets.push(folders.into_values().flatten().collect()),
            false => sets.extend(folders.into_values()),
        }
    }
    sets.iter().filter_map(|set| incomplete(set)).collect()
}

fn numbers(shards: &[Shard]) -> BTreeSet<u64> {
    shards.iter().map(|shard| shard.number).collect()
}

fn incomplete(shards: &[Shard]) -> Option<Incomplete> {
    let (numbers, shard) = (numbers(shards), shards.first()?);
    let (total, width) = (shard.total, shard.width);
    // Some tools count from 1.
    let first = u64::from(numbers.contains(&total) && !numbers.contains(&0));
    let (mut gaps, mut next) = (Vec::new(), first);
    for &number in numbers.range(..first + total).chain([&(first + total)]) {
        if number > next {
            gaps.push(next..number);
        }
        next = number + 1;
    }
    if gaps.is_empty() {
        return None;
    }
    let mut patterns = HashSet::new();
    let mut found =
        (shards.iter()).filter(|it| !it.is_named_outright() && patterns.insert(it.found_by));
    let is_asked_for = !found.any(|shard| shard.comes_with(gaps.iter().cloned().flatten()));

    let has = total - gaps.iter().map(|gap| gap.end - gap.start).sum::<u64>();
    let named = gaps
        .iter()
        .take(MAX_GAPS_NAMED)
        .map(|gap| match gap.end - gap.start {
            1 => format!("{:0width$}", gap.start),
            _ => format!("{:0width$} to {:0width$}", gap.start, gap.end - 1),
        });
    let named = named.collect::<Vec<_>>().join(", ");
    let more = if gaps.len() > MAX_GAPS_NAMED {
        " and more"
    } else {
        ""
    };
    let Shard { folder, prefix, .. } = shard;
    Some(Incomplete {
        description: format!(
            "the data set has {has} of the {total} shards of {folder}{prefix}*, and lacks {named}{more}"
        ),
        is_asked_for,
    })
}

/// Refuses two sets with different totals, as a rewrite into another number of shards leaves.
pub(crate) fn check_written_once(matches: &[Match]) -> Result<()> {
    let mut totals = BTreeMap::new();
    let shards = matches.iter().filter_map(Shard::parse);
    for shard in shards.filter(|shard| !shard.is_named_outright()) {
        let Shard {
            folder,
            prefix,
            total,
            found_by,
            ..
        } = shard;
        let other = *totals.entry((folder, prefix, found_by)).or_insert(total);
        if other != total {
            return Err(Error::invalid(format!(
                "{folder}{prefix}* has a set of {other} shards and one of {total}, so records may \
                 come twice; remove the older set, or put the count in the pattern"
            )));
        }
    }
    Ok(())
}
