//! The description of a job's data.

use std::time::Duration;

use croupier_proto::Error;
use croupier_proto::v1::SetDatasetRequest;
use croupier_proto::v1::set_dataset_request::TaskSize;

/// A data set: record files, or only a length.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dataset {
    /// Files, globs, folders, URLs or `@` lists. Relative ones start at the current folder.
    pub patterns: Vec<String>,
    /// The records are the numbers below this, and trainers look them up themselves.
    pub length: Option<u64>,
    /// The files' format. By default it is detected.
    pub format: Option<String>,
    /// The columns of a table, or the fields of WebDataset, to keep. Empty for all.
    pub columns: Vec<String>,
    /// The type of a token file's tokens, by NumPy's name.
    pub dtype: Option<String>,
    /// How many tokens make a record.
    pub window: Option<u64>,
    /// The order of the files: `sorted`, which is the default, `numeric` or `given`.
    pub file_order: Option<String>,
    /// Further options for the files, as a JSON object under the names that Python has for them:
    /// `{"split": "train", "delimiter": ";"}`.
    pub options: Option<String>,
    /// The task size, in chunks. The default size suits any data set.
    pub chunks_per_task: Option<u64>,
    /// The task size, in records.
    pub records_per_task: Option<u64>,
    /// Whether each pass reads the records in a different random order.
    pub shuffle: bool,
    /// The seed of the shuffle.
    pub seed: u64,
    /// Replaces the master's task timeout for this job.
    pub task_timeout: Option<Duration>,
    /// Replaces the master's failure cap for this job.
    pub max_failures: Option<u32>,
    /// The job is finished after this many passes. [`Client::passes`](crate::Client::passes) also
    /// sets the number.
    pub passes: Option<u64>,
    /// The master removes the job once no trainer has been heard from for its task timeout.
    #[doc(hidden)]
    pub temporary: bool,
}

impl Dataset {
    /// The records of the files that these patterns name.
    pub fn files(patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            patterns: patterns.into_iter().map(Into::into).collect(),
            ..Self::default()
        }
    }

    /// The numbers below `length`.
    pub fn length(length: u64) -> Self {
        Self {
            length: Some(length),
            ..Self::default()
        }
    }

    /// The same records, in an order that differs by pass.
    pub fn shuffled(self, seed: u64) -> Self {
        Self {
            shuffle: true,
            seed,
            ..self
        }
    }

    #[doc(hidden)]
    pub fn to_request(&self, job: &str) -> Result<SetDatasetRequest, Error> {
        if self.chunks_per_task.is_some() && self.records_per_task.is_some() {
            return Err(Error::InvalidArgument(
                "give chunks per task or records per task, not both".to_owned(),
            ));
        }
        let patterns = self
            .patterns
            .iter()
            .map(|pattern| croupier_records::absolute(pattern));
        Ok(SetDatasetRequest {
            job: job.to_owned(),
            patterns: patterns
                .collect::<Result<_, _>>()
                .map_err(croupier_plan::storage_error)?,
            length: self.length,
            format: self.format.clone().unwrap_or_default(),
            task_size: self
                .chunks_per_task
                .map(TaskSize::ChunksPerTask)
                .or(self.records_per_task.map(TaskSize::RecordsPerTask)),
            shuffle: self.shuffle,
            seed: self.seed,
            task_timeout_ms: self.task_timeout.map(milliseconds),
            max_failures: self.max_failures,
            passes: self.passes,
            temporary: self.temporary,
            columns: self.columns.clone(),
            dtype: self.dtype.clone().unwrap_or_default(),
            window: self.window,
            options: self.options.clone().unwrap_or_default(),
            file_order: self.file_order.clone().unwrap_or_default(),
        })
    }
}

pub(crate) fn milliseconds(duration: Duration) -> u64 {
    duration
        .as_nanos()
        .div_ceil(1_000_000)
        .try_into()
        .unwrap_or(u64::MAX)
}
