//! Describes input records by file and row, for the footers of output files. Record ids would not
//! do there, since adding an input file shifts them.

use std::collections::HashMap;
use std::ops::Range;

use croupier_plan::Plan;
use croupier_proto::Error;
use croupier_records::{FileIndex, Listed, without_query, without_secrets};
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// What tells an input file from any other. Footers store these fields, so they must never change.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub file: String,
    size: u64,
    records: u64,
    /// A hash of the file's size and its chunks' counts and digests, as in a data set's
    /// fingerprint.
    digest: String,
}

/// Some records of one input file, by their numbers in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Covered {
    #[serde(flatten)]
    pub input: Identity,
    pub rows: Vec<(u64, u64)>,
}

/// The files of a data set, each with the id of its first record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inputs(Vec<(u64, Identity)>);

impl Inputs {
    /// Refuses files that outputs could not tell apart.
    pub fn of(plan: &Plan) -> Result<Self, Error> {
        let mut next_id = 0;
        let files = plan.files().map(|(listed, index)| {
            let identity = Identity::of(&listed, index);
            next_id += identity.records;
            (next_id - identity.records, identity)
        });
        let inputs = Self(files.collect());
        let mut names: Vec<_> = inputs.0.iter().map(|(_, it)| &it.file).collect();
        names.sort_unstable();
        match names.windows(2).find(|pair| pair[0] == pair[1]) {
            None => Ok(inputs),
            Some(pair) => Err(Error::InvalidArgument(format!(
                "several inputs are {}, and differ only in their queries. Outputs name their \
                 inputs without those, which may be secret. Download the files first",
                pair[0]
            ))),
        }
    }

    /// How many records the input files hold.
    pub fn records(&self) -> u64 {
        self.0.last().map_or(0, |(first, it)| first + it.records)
    }

    /// The file that holds record `id`, and the record's number in it.
    pub fn locate(&self, id: u64) -> Option<(&str, u64)> {
        let (first, input) = self.0.get(self.number_holding(id))?;
        Some((&input.file, id - first))
    }

    fn number_holding(&self, id: u64) -> usize {
        (self.0).partition_point(|(first, input)| first + input.records <= id)
    }

    /// Whether the inputs include these files, at these sizes.
    pub(crate) fn include(&self, files: &[Listed]) -> bool {
        let sizes = self.0.iter().map(|(_, it)| (&it.file, it.size));
        let sizes: HashMap<_, _> = sizes.collect();
        (files.iter()).all(|file| sizes.get(&lasting_location(file)) == Some(&file.size))
    }

    pub(crate) fn describe(&self, ids: &RangeSet<u64>) -> Vec<Covered> {
        let mut covered: Vec<Covered> = Vec::new();
        for ids in ids.iter() {
            let files = self.0[self.number_holding(ids.start)..].iter();
            let files = files.take_while(|(first, _)| *first < ids.end);
            for (first, input) in files.filter(|(_, input)| input.records > 0) {
                let rows = (
                    ids.start.saturating_sub(*first),
                    input.records.min(ids.end - first),
                );
                match covered
                    .last_mut()
                    .filter(|last| last.input.file == input.file)
                {
                    Some(last) => last.rows.push(rows),
                    None => covered.push(Covered {
                        input: input.clone(),
                        rows: vec![rows],
                    }),
                }
            }
        }
        covered
    }

    pub(crate) fn finder(&self) -> Finder<'_> {
        let mut finder = Finder::default();
        for file @ (_, input) in &self.0 {
            finder.by_location.insert(&input.file, file);
            (finder.by_digest.entry(&input.digest).or_default()).push(file);
        }
        finder
    }
}

/// Finds, among today's inputs, the one that an output names.
#[derive(Default)]
pub(crate) struct Finder<'a> {
    by_location: HashMap<&'a str, &'a (u64, Identity)>,
    by_digest: HashMap<&'a str, Vec<&'a (u64, Identity)>>,
}

impl Finder<'_> {
    /// The current ids of the file `wanted`, or `None` if it is no longer an input. `has_outputs`
    /// tells whether any output names a location, and `may_have_moved` whether a file that looks
    /// the same can be taken for `wanted`.
    pub fn ids_of(
        &self,
        wanted: &Identity,
        has_outputs: impl Fn(&str) -> bool,
        may_have_moved: impl Fn() -> bool,
    ) -> Result<Option<Range<u64>>, Error> {
        let ids = |(first, input): &(u64, Identity)| Some(*first..first + input.records);
        if let Some(file) = self.by_location.get(&*wanted.file) {
            return (file.1 == *wanted).then(|| ids(file)).ok_or_else(|| {
                Error::DatasetMismatch(format!(
                    "{} has changed since its outputs were written, or is now read with other \
                     columns or options. Put it back, or start afresh with overwrite=True",
                    wanted.file
                ))
            });
        }
        // The corpus may have been moved, or be mounted elsewhere.
        let twins = self.by_digest.get(&*wanted.digest).into_iter().flatten();
        let twins = twins.filter(|(_, it)| partitions(&it.file).eq(partitions(&wanted.file)));
        let likeness = |(_, input): &(u64, Identity)| {
            let names = input.file.rsplit('/').zip(wanted.file.rsplit('/'));
            names.take_while(|(now, then)| now == then).count()
        };
        let most = twins.clone().map(|file| likeness(file)).max();
        let likest: Vec<_> = twins.filter(|file| Some(likeness(file)) == most).collect();
        match (
            &likest[..],
            likest.iter().find(|(_, it)| !has_outputs(&it.file)),
        ) {
            ([file], _) if most > Some(0) && may_have_moved() => Ok(ids(file)),
            (_, None) => Ok(None),
            (_, Some((_, input))) => Err(Error::DatasetMismatch(format!(
                "{} may be a copy of {}, which has outputs and is no input now. If it is one, give \
                 the old path, as a link if need be. If it is new, keep the other among the inputs, \
                 or write to another folder",
                input.file, wanted.file
            ))),
        }
    }
}

/// The folders that give a file's rows a column, such as `day=1`.
fn partitions(location: &str) -> impl Iterator<Item = &str> {
    location.rsplit('/').skip(1).filter(|it| it.contains('='))
}

impl Identity {
    fn of(listed: &Listed, index: &FileIndex) -> Self {
        let mut hash = Sha256::new_with_prefix(listed.size.to_le_bytes());
        for chunk in index.chunks.iter() {
            hash.update(chunk.records.to_le_bytes());
            hash.update(chunk.digest.to_le_bytes());
        }
        Self {
            file: lasting_location(listed),
            size: listed.size,
            records: index.records(),
            digest: hex::encode(&hash.finalize()[..12]),
        }
    }
}

fn lasting_location(file: &Listed) -> String {
    without_secrets(without_query(&file.location))
}
