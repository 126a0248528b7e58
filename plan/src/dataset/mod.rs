//! A job's plan: its data set, cut into tasks. A plan never changes once it is made.

mod compare;
mod contents;
mod holdouts;
mod lane_count;
mod made_up;
mod order;
mod recipe;
mod stored;
mod tasks;

use std::ops::Range;
use std::sync::Arc;

use croupier_proto::message;
use croupier_proto::v1::{self, DatasetInfo};
use croupier_proto::{Error, limits};
use croupier_records::{
    ChunkList, DatasetColumns, FileIndex, Listed, check_contents, without_query, without_secrets,
};

use crate::storage_error;
pub use made_up::made_up_files;
pub use order::PassOrder;
use recipe::File;
pub use recipe::{Recipe, TaskSize};
use tasks::Tasks;

const SAMPLE_FILES: usize = 8;

/// A data set, cut into tasks.
#[derive(Debug)]
pub struct Plan {
    recipe: Recipe,
    /// For each file, the number of its first chunk and the id of its first record.
    firsts: Vec<(usize, u64)>,
    tasks: Tasks,
    columns: DatasetColumns,
    /// The root under which the files were indexed. Its folders may name columns.
    indexed_root: String,
    info: DatasetInfo,
    warnings: Vec<String>,
}

impl Plan {
    /// A plan whose records are the numbers below `length`. A `seed` shuffles it.
    pub fn of_length(length: u64, task_size: TaskSize, seed: Option<u64>) -> Result<Self, Error> {
        Self::new(Recipe {
            root: String::new(),
            files: Vec::new(),
            format: None,
            length: Some(length),
            task_size,
            seed,
            scan_revision: FileIndex::SCAN_REVISION,
        })
    }

    /// A plan over indexed files, in the order given. A `seed` shuffles it.
    pub fn of_files(
        files: Vec<(Listed, Arc<FileIndex>)>,
        task_size: TaskSize,
        seed: Option<u64>,
    ) -> Result<Self, Error> {
        Self::of_files_as(files, None, task_size, seed)
    }

    /// As [`of_files`](Self::of_files), for files that were asked for in this `format`, whose
    /// options may have holdouts.
    pub fn of_files_as(
        files: Vec<(Listed, Arc<FileIndex>)>,
        format: Option<String>,
        task_size: TaskSize,
        seed: Option<u64>,
    ) -> Result<Self, Error> {
        let located = files
            .iter()
            .map(|(file, index)| (&*file.location, &**index));
        check_contents(&located.collect::<Vec<_>>()).map_err(storage_error)?;
        let root =
            common_folder(files.iter().map(|(listed, _)| listed.location.as_str())).to_owned();
        let files = files.into_iter().map(|(listed, index)| File {
            name: listed.location[root.len()..].to_owned(),
            size: listed.size,
            version: listed.version,
            index,
            whole: None,
        });
        Self::new(Recipe {
            files: files.collect(),
            root,
            format,
            length: None,
            task_size,
            seed,
            scan_revision: FileIndex::SCAN_REVISION,
        })
    }

    fn new(mut recipe: Recipe) -> Result<Self, Error> {
        recipe.share_equal_indexes();
        let columns = recipe.columns()?;
        recipe.apply_holdouts()?;
        let (mut chunks, mut records) = (0, recipe.length.unwrap_or(0));
        let mut firsts = Vec::with_capacity(recipe.files.len());
        for file in &recipe.files {
            firsts.push((chunks, records));
            chunks += file.index.chunks.len();
            records = records.saturating_add(file.index.records());
        }
        limits::check("chunks in the data set", chunks, limits::CHUNKS)?;
        if records == 0 {
            return Err(Error::BadData(match recipe.files.first() {
                Some(file) => without_secrets(&format!(
                    "the data set has no records: every file is empty, starting with {}{}",
                    recipe.root, file.name
                )),
                None => "the data set has no records: its length is 0".to_owned(),
            }));
        }
        limits::check("records in the data set", records, limits::RECORDS)?;
        let tasks = Tasks::cut(&recipe, chunks, records)?;
        limits::check("tasks in the data set", tasks.count(), limits::TASKS)?;
        let samples = recipe
            .files
            .iter()
            .step_by(recipe.files.len().div_ceil(SAMPLE_FILES).max(1));
        let info = message!(DatasetInfo {
            records,
            files: recipe.files.len() as u64,
            chunks: chunks as u64,
            tasks: tasks.count(),
            shuffle: recipe.seed.is_some(),
            seed: recipe.seed.unwrap_or(0),
            fingerprint: recipe.fingerprint(),
            root: recipe.root.clone(),
            record_kind: recipe.record_kind()?.name().to_owned(),
            sample_files: samples.map(|file| file.name.clone()).collect(),
        });
        Ok(Self {
            columns,
            indexed_root: recipe.root.clone(),
            recipe,
            firsts,
            tasks,
            info,
            warnings: Vec::new(),
        })
    }

    /// Encodes the plan's recipe, from which another process can rebuild the plan.
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_stdvec(&self.stored()).expect("numbers and text always encode")
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote. A `root` replaces the folder of the files.
    pub fn from_bytes(bytes: &[u8], root: Option<&str>) -> Result<Self, Error> {
        let recipe = Recipe::from_stored(bytes).map_err(|error| {
            Error::Internal(format!("cannot read the data set's index: {error}"))
        })?;
        let mut plan = Self::new(recipe)?;
        if let Some(root) = root {
            root.clone_into(&mut plan.recipe.root);
            root.clone_into(&mut plan.info.root);
        }
        Ok(plan)
    }

    /// The location, without secrets, of the file that holds record `id`, and the record's number
    /// there.
    pub fn locate(&self, id: u64) -> Option<(String, u64)> {
        let (file, first_id) = (id < self.info.records).then(|| self.file_holding(id))??;
        let location = format!("{}{}", self.recipe.root, self.file_name(file)?);
        let number = self.recipe.files[file].whole_number(id - first_id)?;
        Some((without_secrets(&location), number))
    }

    /// What clients are told about the data set.
    pub fn info(&self) -> &DatasetInfo {
        &self.info
    }

    /// The format that the files were asked to be in, if any.
    pub fn asked_format(&self) -> Option<&String> {
        self.recipe.format.as_ref()
    }

    /// The stored part of the plan: the value that [`to_bytes`](Self::to_bytes) encodes.
    pub fn stored(&self) -> impl serde::Serialize {
        self.recipe.stored()
    }

    /// Whether the plan's indexes are what this release's scans give.
    pub fn has_current_indexes(&self) -> bool {
        self.recipe.scan_revision == FileIndex::SCAN_REVISION
    }

    /// The files as they were listed, with their indexes.
    pub fn files(&self) -> impl Iterator<Item = (Listed, &Arc<FileIndex>)> {
        self.recipe.files.iter().map(|file| {
            let location = format!("{}{}", self.recipe.root, file.name);
            (
                Listed {
                    location,
                    size: file.size,
                    version: file.version.clone(),
                },
                file.whole_index(),
            )
        })
    }

    /// The whole chunk that holds record `id`, in file order.
    pub fn chunk_holding(&self, id: u64) -> Option<v1::Piece> {
        (id < self.info.records).then(|| self.piece(self.chunk_number(id), None, None))
    }

    /// The chunk lists of the plan's files, for [`ChunkList::spill`].
    pub fn chunk_lists(&mut self) -> Vec<&mut ChunkList> {
        let files = self.recipe.files.iter_mut();
        // Lists of one chunk are not worth a file, and may be shared.
        (files.filter(|it| it.index.chunks.len() > 1))
            .map(|it| &mut Arc::make_mut(&mut it.index).chunks)
            .collect()
    }

    fn indexes(&self) -> impl Iterator<Item = &FileIndex> {
        self.recipe.files.iter().map(|file| &*file.index)
    }

    /// What follows the root in the location of file `number`.
    pub fn file_name(&self, number: usize) -> Option<&str> {
        Some(&self.recipe.files.get(number)?.name)
    }

    /// The number of the file that holds record `id`, and the id of that file's first record.
    pub fn file_holding(&self, id: u64) -> Option<(usize, u64)> {
        let file = (self.firsts.partition_point(|first| first.1 <= id)).checked_sub(1)?;
        Some((file, self.firsts[file].1))
    }

    fn file_number(&self, chunk: usize) -> Option<usize> {
        (self.firsts.partition_point(|first| first.0 <= chunk)).checked_sub(1)
    }

    /// The number of the chunk that holds record `id`. A data set without files is one chunk.
    fn chunk_number(&self, id: u64) -> usize {
        self.file_holding(id).map_or(0, |(file, first_id)| {
            self.firsts[file].0 + self.recipe.files[file].index.chunks.holding(id - first_id)
        })
    }

    fn is_streamed(&self, chunk: usize) -> bool {
        (self.file_number(chunk)).is_some_and(|file| self.recipe.files[file].index.streamed)
    }

    /// The chunk's records, or those within `slots`. Slots are numbered as ids are, but name places
    /// in the chunk's shuffled order.
    fn piece(
        &self,
        chunk: usize,
        slots: Option<&Range<u64>>,
        shuffle_key: Option<u64>,
    ) -> v1::Piece {
        let mut ids = 0..self.info.records;
        let chunk = self.file_number(chunk).map(|number| {
            let (file, (first_chunk, first_id)) = (&self.recipe.files[number], self.firsts[number]);
            let format = self.format_of(file, chunk - first_chunk);
            let (chunk, before) = file.index.chunks.counted_at(chunk - first_chunk);
            ids = first_id + before..first_id + before + u64::from(chunk.records);
            v1::Chunk {
                file: file.name.clone(),
                file_size: file.size,
                format,
                offset: chunk.offset,
                size: chunk.size,
                digest: chunk.digest,
                streamed: file.index.streamed,
                checksum: chunk.checksum,
                hint: chunk.hint.map(Vec::from).unwrap_or_default(),
            }
        });
        let slots = slots.unwrap_or(&ids);
        let (start, end) = (slots.start.max(ids.start), slots.end.min(ids.end));
        v1::Piece {
            chunk,
            first_id: ids.start,
            chunk_records: ids.end - ids.start,
            first_slot: start - ids.start,
            records: end - start,
            shuffle_key,
        }
    }
}

/// A data set's description for display. Secrets are removed from the sample files' names, so those
/// names may no longer open.
pub fn shown_dataset(mut info: DatasetInfo) -> DatasetInfo {
    for name in &mut info.sample_files {
        let shown = without_secrets(&format!("{}{name}", info.root));
        *name = shown.strip_prefix(&info.root).unwrap_or(&shown).to_owned();
    }
    info
}

/// The longest prefix that ends in a slash and that all `locations` share.
fn common_folder<'a>(locations: impl Iterator<Item = &'a str>) -> &'a str {
    let folder_within = |text: &'a str, bytes: usize| {
        let slash = text.as_bytes()[..bytes]
            .iter()
            .rposition(|&byte| byte == b'/');
        &text[..slash.map_or(0, |at| at + 1)]
    };
    let shared = locations.map(without_query).reduce(|shared, next| {
        folder_within(
            shared,
            shared
                .bytes()
                .zip(next.bytes())
                .take_while(|(a, b)| a == b)
                .count(),
        )
    });
    shared.map_or("", |shared| folder_within(shared, shared.len()))
}

#[cfg(test)]
mod tests;
