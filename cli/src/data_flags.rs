//! The flags that describe a data set.

use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{ArgGroup, value_parser};
use croupier_client::Dataset;

use crate::client_flags::positive_duration;
use crate::file_flags::{self, FileFlags};
use crate::terminal;

/// The group of `--length` and the command's own argument `patterns`.
pub const SOURCE: &str = "source";

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Data set")]
#[command(group = ArgGroup::new("reading").args(file_flags::NAMES).multiple(true).requires(SOURCE))]
pub struct DataFlags {
    /// In place of files: the records are the numbers below N
    #[arg(long, env = "CROUPIER_LENGTH", value_name = "N", group = SOURCE)]
    #[arg(conflicts_with_all = ["patterns", "chunks_per_task"], conflicts_with_all = file_flags::NAMES)]
    length: Option<u64>,
    #[command(flatten)]
    files: FileFlags,
    /// Deal this many chunks at a time [default: a size that suits the data set]
    #[arg(long, env = "CROUPIER_CHUNKS_PER_TASK", value_name = "N", requires = SOURCE)]
    #[arg(value_parser = value_parser!(u64).range(1..), conflicts_with = "records_per_task")]
    chunks_per_task: Option<u64>,
    /// Deal this many records at a time
    #[arg(long, env = "CROUPIER_RECORDS_PER_TASK", value_name = "N", requires = SOURCE)]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    records_per_task: Option<u64>,
    /// Deal each pass in another order
    #[arg(long, env = "CROUPIER_SHUFFLE", value_parser = BoolishValueParser::new(), requires = SOURCE)]
    shuffle: bool,
    /// The seed of --shuffle
    #[arg(long, env = "CROUPIER_SEED", default_value_t = 0, requires = SOURCE)]
    seed: u64,
}

impl DataFlags {
    /// `None` if there are neither patterns nor a length.
    pub fn dataset(self, patterns: Vec<String>) -> Option<Dataset> {
        if patterns.is_empty() && self.length.is_none() {
            return None;
        }
        if self.seed != 0 && !self.shuffle {
            terminal::warning("--seed does nothing without --shuffle");
        }
        let mut dataset = Dataset::default();
        dataset.patterns = patterns;
        dataset.length = self.length;
        self.files.describe(&mut dataset);
        dataset.chunks_per_task = self.chunks_per_task;
        dataset.records_per_task = self.records_per_task;
        dataset.shuffle = self.shuffle;
        dataset.seed = self.seed;
        Some(dataset)
    }
}

/// A data set and its job's own settings, for a master that runs elsewhere. The settings read no
/// environment variables, because the variables of those names configure the master.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Data set")]
pub struct JobFlags {
    /// Files, folders, globs, URLs or @LIST files
    #[arg(value_name = "PATTERN", group = SOURCE, help_heading = "Arguments")]
    patterns: Vec<String>,
    #[command(flatten)]
    data: DataFlags,
    /// Replaces the master's --task-timeout for this job
    #[arg(long, value_name = "DURATION", value_parser = positive_duration, requires = SOURCE)]
    task_timeout: Option<Duration>,
    /// Replaces the master's --max-failures for this job
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), requires = SOURCE)]
    max_failures: Option<u32>,
}

impl JobFlags {
    pub fn dataset(self) -> Option<Dataset> {
        let mut dataset = self.data.dataset(self.patterns)?;
        dataset.task_timeout = self.task_timeout;
        dataset.max_failures = self.max_failures;
        Some(dataset)
    }
}
