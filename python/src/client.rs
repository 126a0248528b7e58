//! The client's calls. `croupier.Client` adds their defaults and documents them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use croupier_client::{Batch, Client, Dataset, Error, OnFailure, Options, Position, Wait};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyInt, PyType};

use crate::fork::Unshared;
use crate::iterators::{Batches, Records};
use crate::position::{PyPosition, PyTaken};
use crate::waiting::{self, exception, wait, wait_for_records};

/// `None` leaves an option at its default.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct OptionItems {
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
    /// False for a private master, whatever the variables say of another.
    tls: bool,
    tls_ca: Option<PathBuf>,
    tls_cert: Option<PathBuf>,
    tls_key: Option<PathBuf>,
}

impl OptionItems {
    fn into_options(self) -> PyResult<Options> {
        let mut options = Options::default();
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
        options.via_master = self.via_master;
        // Either argument replaces both variables.
        if self.token.is_some() || self.token_file.is_some() {
            (options.token, options.token_file) = (self.token, self.token_file);
        }
        options.tls_ca = self.tls_ca.or(options.tls_ca).filter(|_| self.tls);
        options.tls_cert = self.tls_cert.or(options.tls_cert).filter(|_| self.tls);
        options.tls_key = self.tls_key.or(options.tls_key).filter(|_| self.tls);
        options.on_warning = Some(Arc::new(waiting::warn));
        options.interrupted = Some(Arc::new(waiting::interrupted));
        Ok(options)
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct DatasetItems {
    patterns: Vec<String>,
    length: Option<u64>,
    format: Option<String>,
    chunks_per_task: Option<u64>,
    records_per_task: Option<u64>,
    shuffle: bool,
    seed: u64,
    task_timeout: Option<f64>,
    max_failures: Option<u32>,
    temporary: bool,
}

impl DatasetItems {
    fn into_dataset(self) -> PyResult<Dataset> {
        let mut dataset = Dataset::files(self.patterns);
        dataset.length = self.length;
        dataset.format = self.format;
        dataset.chunks_per_task = self.chunks_per_task;
        dataset.records_per_task = self.records_per_task;
        dataset.shuffle = self.shuffle;
        dataset.seed = self.seed;
        dataset.task_timeout = self
            .task_timeout
            .map(|seconds| duration("task_timeout", seconds))
            .transpose()?;
        dataset.max_failures = self.max_failures;
        dataset.temporary = self.temporary;
        Ok(dataset)
    }
}

fn duration(name: &str, seconds: f64) -> PyResult<Duration> {
    const CENTURY: f64 = 100.0 * 365.0 * 86_400.0;
    // Infinity is a fair way to say "never", and a deadline must not overflow.
    let bounded = if seconds > CENTURY { CENTURY } else { seconds };
    Duration::try_from_secs_f64(bounded).map_err(|_| {
        exception(Error::InvalidArgument(format!(
            "{name} must be 0 or more seconds, not {seconds}"
        )))
    })
}

#[inline]
pub fn record<'py>(py: Python<'py>, numbers: bool, id: u64, data: &[u8]) -> Bound<'py, PyAny> {
    if numbers {
        PyInt::new(py, id).into_any()
    } else {
        PyBytes::new(py, data).into_any()
    }
}

#[pyclass(frozen, name = "Client", module = "croupier._native")]
pub struct PyClient(Unshared<Client>);

impl PyClient {
    #[inline]
    pub fn client(&self) -> PyResult<&Client> {
        self.0.get().map_err(exception)
    }

    fn call<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&Client) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        let client = self.client()?;
        wait(py, || call(client))
    }

    fn has_numbers(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.call(py, Client::dataset)?.files == 0)
    }

    pub fn take_or_wait(
        &self,
        py: Python<'_>,
        pass: u64,
        size: usize,
        how: Wait,
    ) -> PyResult<Option<Batch>> {
        let client = self.client()?;
        match client.take(pass, size, Wait::Never).map_err(exception)? {
            Some(batch) if batch.is_empty() => {
                wait_for_records(py, || client.take(pass, size, how))
            }
            ready => Ok(ready),
        }
    }
}

#[pymethods]
impl PyClient {
    #[new]
    fn new(py: Python<'_>, options: OptionItems) -> PyResult<Self> {
        let options = options.into_options()?;
        Ok(Self(Unshared::new(wait(py, || Client::new(options))?)))
    }

    fn set_dataset(&self, py: Python<'_>, dataset: DatasetItems) -> PyResult<u64> {
        let dataset = dataset.into_dataset()?;
        self.call(py, |client| client.set_dataset(&dataset))
    }

    /// Starts the heartbeats, which keep a temporary job from being removed.
    fn join(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, |client| client.next_pass(None, 0).map(drop))
    }

    fn record_count(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.call(py, Client::dataset)?.records)
    }

    fn start_of(&self, py: Python<'_>, pass: u64) -> PyResult<PyPosition> {
        Ok(PyPosition(Position::new(
            &self.call(py, Client::dataset)?,
            pass,
        )))
    }

    fn next_pass(
        &self,
        py: Python<'_>,
        previous: Option<u64>,
        until: u64,
    ) -> PyResult<Option<u64>> {
        self.call(py, |client| client.next_pass(previous, until))
    }

    fn next_record<'py>(&self, py: Python<'py>, pass: u64) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (client, numbers) = (self.client()?, self.has_numbers(py)?);
        let next = wait_for_records(py, || client.next_record(pass).map(Some))?;
        Ok(next.map(|next| record(py, numbers, next.id, &next.data)))
    }

    fn records(this: Bound<'_, Self>, pass: u64) -> PyResult<Records> {
        Ok(Records {
            numbers: this.get().has_numbers(this.py())?,
            client: this.unbind(),
            pass,
        })
    }

    fn batches(
        this: Bound<'_, Self>,
        pass: u64,
        size: usize,
        class: Py<PyType>,
    ) -> PyResult<Batches> {
        Ok(Batches {
            numbers: this.get().has_numbers(this.py())?,
            client: this.unbind(),
            pass,
            size,
            class,
        })
    }

    fn set_quota(&self, pass: u64, records: u64) -> PyResult<()> {
        self.client()?.set_quota(pass, Some(records));
        Ok(())
    }

    /// `None` once the quota is met or nobody has records to spare. If `patient`, only once the
    /// pass is over.
    fn take(
        &self,
        py: Python<'_>,
        pass: u64,
        size: usize,
        numbers: bool,
        patient: bool,
    ) -> PyResult<Option<PyTaken>> {
        let batch = self.take_or_wait(
            py,
            pass,
            size,
            if patient { Wait::Any } else { Wait::Quota },
        )?;
        Ok(batch.map(|batch| PyTaken { batch, numbers }))
    }

    fn ack(&self, taken: &PyTaken) -> PyResult<()> {
        self.client()?.ack(&taken.batch);
        Ok(())
    }

    fn commit(&self, py: Python<'_>, taken: Option<&PyTaken>) -> PyResult<()> {
        self.call(py, |client| {
            taken.map_or_else(
                || client.commit(),
                |taken| client.commit_batch(&taken.batch),
            )
        })
    }

    fn position(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        Ok(self.call(py, Client::position)?.to_bytes())
    }

    fn restore(&self, py: Python<'_>, position: &[u8]) -> PyResult<u64> {
        self.call(py, |client| {
            client.restore(&Position::from_bytes(position)?)
        })
    }

    fn skip_pass(&self, py: Python<'_>, pass: u64) -> PyResult<u64> {
        self.call(py, |client| client.skip_pass(pass))
    }

    fn request_save_model(&self, py: Python<'_>, seconds: f64) -> PyResult<bool> {
        let period = duration("the period", seconds)?;
        self.call(py, |client| client.request_save_model(period))
    }

    fn status_json(&self, py: Python<'_>) -> PyResult<String> {
        let status = self.call(py, Client::status)?;
        serde_json::to_string(&status)
            .map_err(|error| exception(Error::Internal(error.to_string())))
    }

    fn fail(&self, py: Python<'_>, ids: Vec<u64>, cause: &str) -> PyResult<()> {
        self.call(py, |client| client.fail(&ids, cause))
    }

    fn failed(&self, py: Python<'_>, pass: u64) -> PyResult<Vec<(u64, String, u64, String)>> {
        let records = self.call(py, |client| client.failed(pass))?.into_iter();
        Ok(records
            .map(|record| (record.id, record.file, record.number, record.cause))
            .collect())
    }

    fn retry_failed(&self, py: Python<'_>, pass: Option<u64>) -> PyResult<u64> {
        self.call(py, |client| match pass {
            Some(pass) => client.retry_failed_in(pass),
            None => client.retry_failed(),
        })
    }

    fn delete_job(&self, py: Python<'_>) -> PyResult<bool> {
        self.call(py, Client::delete_job)
    }

    // A child has nothing to close, and may leave a `with` block that its parent entered.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        if self.0.inherited() {
            Ok(())
        } else {
            self.call(py, Client::close)
        }
    }

    /// With a `crash`, the records in hand are suspected of causing it.
    #[pyo3(signature = (crash = None))]
    fn abort(&self, py: Python<'_>, crash: Option<&str>) -> PyResult<()> {
        let Ok(client) = self.0.get() else {
            return Ok(());
        };
        wait(py, || {
            match crash {
                Some(cause) => client.crash(cause),
                None => client.abort(),
            }
            Ok(())
        })
    }
}
