//! A data set that is one *side* of a holdout: either the held-out records, or the rest.
//!
//! Each file's index is narrowed to that side's records, so ids, tasks and positions need not know
//! of the holdout. Only a chunk's reader is told which records to keep. If a file has three chunks
//! of 4 records, and its records 1, 3 and 9 are held out, the held-out side is:
//!
//! ```text
//! chunk in the file      0      1       2
//! records kept           1 3    none    9
//! chunk of the side      0              1
//! number in the side     0 1            2
//! ```

use std::sync::Arc;

use croupier_proto::Error;
use croupier_records::{Chunk, FileIndex, Holdout, ReadOptions, Selection, Sieve, in_parallel};

use super::recipe::{File, Recipe};
use crate::storage_error;

/// A file's full index, and how the side's chunks and records map to it.
#[derive(Debug)]
pub(super) struct Whole {
    pub index: Arc<FileIndex>,
    sieve: Sieve,
    /// The number in the whole file of each chunk that has a record of the side.
    chunks: Box<[u32]>,
}

impl Recipe {
    pub(super) fn holdouts(&self) -> Result<Vec<Holdout>, Error> {
        let asked = ReadOptions::parse(self.format.as_deref().unwrap_or_default());
        Ok(asked.map_err(storage_error)?.1.holdouts)
    }

    /// Narrows each file's index to the records that pass the holdouts.
    pub(super) fn apply_holdouts(&mut self) -> Result<(), Error> {
        let holdouts = self.holdouts()?;
        if holdouts.is_empty() {
            return Ok(());
        }
        // The hash takes a file's name without its folders, which stays the same when other folders
        // join the data set. Where each file is a record, names repeat from folder to folder, so
        // the folders are kept.
        let named = self.files.iter().map(|file| {
            let name = self.lasting_name(file);
            let own = name
                .rsplit('/')
                .next()
                .filter(|_| !file.index.is_whole_file());
            (own.unwrap_or(name), file.index.records())
        });
        let sieves = Sieve::of_files(&holdouts, &named.collect::<Vec<_>>());
        let pairs: Vec<_> = self
            .files
            .iter()
            .zip(sieves.map_err(storage_error)?)
            .collect();
        let sides = in_parallel(&pairs, |(file, sieve)| Ok(side_of(&file.index, sieve)));
        for (file, (index, whole)) in self.files.iter_mut().zip(sides.map_err(storage_error)?) {
            (file.index, file.whole) = (index, whole);
        }
        if self.files.iter().all(|file| file.index.chunks.is_empty()) {
            let why =
                "this side of the holdout has no records; hold out another share, or a number";
            return Err(Error::BadData(why.to_owned()));
        }
        Ok(())
    }
}

fn side_of(index: &Arc<FileIndex>, sieve: &Sieve) -> (Arc<FileIndex>, Option<Box<Whole>>) {
    let (mut chunks, mut numbers, mut first) = (Vec::new(), Vec::new(), 0);
    for (number, chunk) in (0..).zip(index.chunks.iter()) {
        let end = first + u64::from(chunk.records);
        if let records @ 1.. = sieve.kept(first..end).count() as u32 {
            chunks.push(Chunk { records, ..chunk });
            numbers.push(number);
        }
        first = end;
    }
    if chunks.iter().map(|it| u64::from(it.records)).sum::<u64>() == index.records() {
        return (index.clone(), None);
    }
    let side = FileIndex {
        chunks: chunks.into_iter().collect(),
        ..FileIndex::clone(index)
    };
    let (index, sieve, chunks) = (index.clone(), sieve.clone(), numbers.into());
    (
        side.into(),
        Some(
            Whole {
                index,
                sieve,
                chunks,
            }
            .into(),
        ),
    )
}

impl File {
    /// The file's index as the scan gave it, before any holdout.
    pub(super) fn whole_index(&self) -> &Arc<FileIndex> {
        self.whole.as_ref().map_or(&self.index, |it| &it.index)
    }

    /// Which records to keep of the side's chunk `chunk`. `None` if the side has the whole file.
    pub(super) fn selection(&self, chunk: usize) -> Option<Selection> {
        let whole = self.whole.as_ref()?;
        let (chunk, first) = whole.index.chunks.counted_at(whole.chunks[chunk] as usize);
        Some(Selection {
            sieve: whole.sieve.clone(),
            first,
            records: chunk.records,
        })
    }

    /// The number in the whole file of the side's record with this `number`.
    pub(super) fn whole_number(&self, number: u64) -> Option<u64> {
        let chunk = self.index.chunks.holding(number);
        let Some(selection) = self.selection(chunk) else {
            return Some(number);
        };
        let (_, before) = self.index.chunks.counted_at(chunk);
        let within = *selection.numbers().get((number - before) as usize)?;
        Some(selection.first + u64::from(within))
    }
}
