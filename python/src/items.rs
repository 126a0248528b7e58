//! The dicts of arguments that the Python package passes in, and their conversion to Rust's types.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use croupier_client::{Dataset, Error, OnFailure, Options};
use pyo3::prelude::*;

use crate::blocking::{self, exception};

/// `None` leaves an option at its default.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct OptionItems {
    addr: Option<String>,
    job: Option<String>,
    name: Option<String>,
    timeout: Option<f64>,
    auto_commit: bool,
    raise_on_failure: bool,
    read_ahead_bytes: Option<usize>,
    via_master: bool,
    token: Option<String>,
    token_file: Option<PathBuf>,
    tls_ca: Option<PathBuf>,
    tls_cert: Option<PathBuf>,
    tls_key: Option<PathBuf>,
    /// The caller started this master itself, so the environment's tokens and TLS settings do not
    /// apply.
    is_private: bool,
}

impl OptionItems {
    pub fn into_options(self) -> PyResult<Options> {
        let mut options = match self.is_private {
            true => Options::without_credentials(),
            false => Options::default(),
        };
        options.addr = self.addr.unwrap_or(options.addr);
        options.job = self.job.unwrap_or(options.job);
        options.name = self.name.unwrap_or(options.name);
        options.timeout = self
            .timeout
            .map_or(Ok(options.timeout), |seconds| duration("timeout", seconds))?;
        options.auto_commit = self.auto_commit;
        options.on_failure = if self.raise_on_failure {
            OnFailure::Raise
        } else {
            OnFailure::Warn
        };
        options.read_ahead_bytes = self.read_ahead_bytes.unwrap_or(options.read_ahead_bytes);
        options.read_ahead_follows_data = self.read_ahead_bytes.is_none();
        options.via_master = self.via_master;
        // Either argument overrides both the token and the token file from the environment.
        if self.token.is_some() || self.token_file.is_some() {
            (options.token, options.token_file) = (self.token, self.token_file);
        }
        options.tls_ca = self.tls_ca.or(options.tls_ca);
        options.tls_cert = self.tls_cert.or(options.tls_cert);
        options.tls_key = self.tls_key.or(options.tls_key);
        options.on_warning = Some(Arc::new(blocking::warn));
        options.interrupted = Some(Arc::new(blocking::interrupted));
        Ok(options)
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct DatasetItems {
    patterns: Vec<String>,
    length: Option<u64>,
    format: Option<String>,
    /// The format's options, as JSON.
    options: String,
    file_order: Option<String>,
    chunks_per_task: Option<u64>,
    records_per_task: Option<u64>,
    shuffle: bool,
    seed: u64,
    task_timeout: Option<f64>,
    max_failures: Option<u32>,
    passes: Option<u64>,
    temporary: bool,
}

impl DatasetItems {
    pub fn into_dataset(self) -> PyResult<Dataset> {
        let mut dataset = Dataset::files(self.patterns);
        dataset.length = self.length;
        dataset.format = self.format;
        dataset.options = Some(self.options);
        dataset.file_order = self.file_order;
        dataset.chunks_per_task = self.chunks_per_task;
        dataset.records_per_task = self.records_per_task;
        dataset.shuffle = self.shuffle;
        dataset.seed = self.seed;
        dataset.task_timeout = self
            .task_timeout
            .map(|seconds| duration("task_timeout", seconds))
            .transpose()?;
        dataset.max_failures = self.max_failures;
        dataset.passes = self.passes;
        dataset.temporary = self.temporary;
        Ok(dataset)
    }
}

pub fn duration(name: &str, seconds: f64) -> PyResult<Duration> {
    const CENTURY: f64 = 100.0 * 365.0 * 86_400.0;
    // Infinity is a fair way to say "never", and a deadline must not overflow.
    let bounded = if seconds > CENTURY { CENTURY } else { seconds };
    Duration::try_from_secs_f64(bounded).map_err(|_| {
        exception(Error::InvalidArgument(format!(
            "{name} must be 0 or more seconds, not {seconds}"
        )))
    })
}
