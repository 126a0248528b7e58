//! What a plan is made from.

use std::sync::Arc;

use croupier_proto::Error;
use croupier_proto::v1::set_dataset_request::TaskSize as AskedSize;
use croupier_records::FileIndex;
use serde::{Deserialize, Serialize};

use super::holdouts::Whole;

/// How a data set is cut into tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TaskSize {
    /// Whatever suits the data set.
    Default,
    /// This many chunks in each task.
    Chunks(u64),
    /// This many records in each task.
    Records(u64),
}

impl From<Option<AskedSize>> for TaskSize {
    fn from(asked: Option<AskedSize>) -> Self {
        match asked {
            None => Self::Default,
            Some(AskedSize::ChunksPerTask(size)) => Self::Chunks(size),
            Some(AskedSize::RecordsPerTask(size)) => Self::Records(size),
        }
    }
}

impl TaskSize {
    /// Refuses a size of zero.
    pub fn check(self) -> Result<(), Error> {
        if matches!(self, Self::Chunks(0) | Self::Records(0)) {
            let why = "chunks per task and records per task must be at least 1";
            return Err(Error::InvalidArgument(why.to_owned()));
        }
        Ok(())
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct File {
    /// What follows the root in the file's location.
    pub(super) name: String,
    pub(super) size: u64,
    pub(super) version: String,
    #[serde(with = "super::stored::first_layout")]
    pub(super) index: Arc<FileIndex>,
    /// Set if holdouts have left `index` with only some of the records.
    #[serde(skip)]
    pub(super) whole: Option<Box<Whole>>,
}

/// The part of a plan that is stored and sent (see `stored.rs`). The rest is computed from it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Recipe {
    pub(super) root: String,
    pub(super) files: Vec<File>,
    /// The format that the user asked for. `None` if each file's format was detected.
    pub(super) format: Option<String>,
    /// Set when there are no files.
    pub(super) length: Option<u64>,
    pub(super) task_size: TaskSize,
    /// Set when shuffled.
    pub(super) seed: Option<u64>,
    /// The `FileIndex::SCAN_REVISION` of the release that made the indexes, or 0 if unknown.
    #[serde(skip)]
    pub(super) scan_revision: u32,
}
