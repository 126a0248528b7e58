//! Cuts a data set into tasks. Positions depend on the cuts, so the rules here can never change.

use std::ops::Range;

use croupier_proto::{Error, limits};

use super::recipe::{Recipe, TaskSize};

/// By default a data set is cut into about this many tasks...
const USUAL_TASKS: u64 = 256;
/// ...of at least this many records, to be worth a request...
const MIN_RECORDS: u64 = 64;
/// ...unless that would leave fewer tasks than this.
const MIN_TASKS: u64 = 16;
/// A default task stops growing at any of these sizes, so that shuffling tasks mixes the data.
const MAX_RECORDS: u64 = 65_536;
const MAX_BYTES: u64 = 8 << 20;
const MAX_CHUNKS: usize = 256;

/// Each task is a run of slots: places in file order, before a chunk's records are shuffled.
#[derive(Debug)]
pub(super) enum Tasks {
    /// Every task has `size` records, except that the last may be short.
    Even { size: u64, records: u64 },
    /// Each task's first slot, followed by the data set's number of records.
    Listed(Vec<u64>),
}

impl Tasks {
    pub(super) fn cut(recipe: &Recipe, chunks: usize, records: u64) -> Result<Self, Error> {
        let all_chunks = recipe.files.iter().flat_map(|it| it.index.chunks.iter());
        let chunk_starts = all_chunks.scan(0, |id, chunk| {
            Some(std::mem::replace(id, *id + u64::from(chunk.records)))
        });
        recipe.task_size.check()?;
        let mut starts = match (recipe.task_size, recipe.length) {
            (TaskSize::Chunks(_), Some(_)) => {
                let why = "a length has no chunks; set records per task instead";
                return Err(Error::InvalidArgument(why.to_owned()));
            }
            (TaskSize::Records(size), _) => {
                return Ok(Self::Even {
                    size: size.min(records),
                    records,
                });
            }
            (TaskSize::Default, Some(_)) => {
                let size = usual_size(records).max(records.div_ceil(limits::TASKS));
                return Ok(Self::Even { size, records });
            }
            (TaskSize::Chunks(step), None) => {
                let step = usize::try_from(step).unwrap_or(usize::MAX);
                chunk_starts.step_by(step).collect()
            }
            (TaskSize::Default, None) if (chunks as u64) < MIN_TASKS => {
                split_chunks(&Vec::from_iter(chunk_starts.chain([records])), records)
            }
            (TaskSize::Default, None) => group_chunks(recipe, usual_size(records)),
        };
        starts.push(records);
        starts.shrink_to_fit();
        Ok(Self::Listed(starts))
    }

    pub(super) fn count(&self) -> u64 {
        match self {
            Self::Even { size, records } => records.div_ceil(*size),
            Self::Listed(starts) => starts.len() as u64 - 1,
        }
    }

    pub(super) fn slots(&self, task: u64) -> Range<u64> {
        match self {
            Self::Even { size, records } => task * size..((task + 1) * size).min(*records),
            Self::Listed(starts) => starts[task as usize]..starts[task as usize + 1],
        }
    }
}

fn usual_size(records: u64) -> u64 {
    let least = MIN_RECORDS.min(records.div_ceil(MIN_TASKS));
    records.div_ceil(USUAL_TASKS).clamp(least, MAX_RECORDS)
}

/// Splits chunks into tasks. Reading part of a chunk costs a read of the whole chunk, so this is
/// done only for data sets with very few chunks.
fn split_chunks(first_ids: &[u64], records: u64) -> Vec<u64> {
    let size = records.div_ceil(MIN_TASKS);
    let parts_of = |pair: &[u64]| {
        let (start, length) = (pair[0], pair[1] - pair[0]);
        let parts = length.div_ceil(size);
        (0..parts).map(move |part| start + length * part / parts)
    };
    first_ids.windows(2).flat_map(parts_of).collect()
}

/// A streamed file is never divided, since a task in its middle would decompress all before it.
fn group_chunks(recipe: &Recipe, size: u64) -> Vec<u64> {
    let mut starts = Vec::new();
    let (mut id, mut bytes, mut chunks) = (0, 0_u64, 0);
    for file in &recipe.files {
        for (number, chunk) in file.index.chunks.iter().enumerate() {
            let full = starts.last().is_none_or(|start| id - start >= size)
                || bytes >= MAX_BYTES
                || chunks >= MAX_CHUNKS;
            if full && (number == 0 || !file.index.streamed) {
                starts.push(id);
                (bytes, chunks) = (0, 0);
            }
            id += u64::from(chunk.records);
            bytes = bytes.saturating_add(chunk.size);
            chunks += 1;
        }
    }
    starts
}
