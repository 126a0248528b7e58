//! The client's calls. `croupier.Client` adds their defaults and documents them.

use std::sync::Arc;

use croupier_client::{Client, Error, Position};
use pyo3::prelude::*;
use pyo3::types::PyType;

use crate::blocking::{exception, wait, wait_for_records};
use crate::fork::Unshared;
use crate::items::{DatasetItems, OptionItems, duration};
use crate::iterators::{Batches, Records, Watcher};
use crate::taken::PyTaken;
use crate::values::Kind;

#[pyclass(frozen, name = "Client", module = "croupier._native")]
pub struct PyClient(Arc<Unshared<Client>>);

impl PyClient {
    fn client(&self) -> PyResult<&Client> {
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

    fn kind(&self, py: Python<'_>) -> PyResult<Kind> {
        Ok(Kind::of(&self.call(py, Client::dataset)?))
    }
}

#[pymethods]
impl PyClient {
    #[new]
    fn new(py: Python<'_>, options: OptionItems) -> PyResult<Self> {
        let options = options.into_options()?;
        Ok(Self(
            Unshared::new(wait(py, || Client::new(options))?).into(),
        ))
    }

    fn set_dataset(&self, py: Python<'_>, dataset: DatasetItems) -> PyResult<u64> {
        let dataset = dataset.into_dataset()?;
        self.call(py, |client| client.set_dataset(&dataset))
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
        let (client, kind) = (self.client()?, self.kind(py)?);
        let next = wait_for_records(py, || client.next_record(pass).map(Some))?;
        let Some(next) = next else { return Ok(None) };
        let value = kind.convert(py, next.id, &next.data);
        value
            .inspect_err(|_| client.undeliver(&[next.id]))
            .map(Some)
    }

    fn records(&self, py: Python<'_>, pass: u64, watcher: Py<PyAny>) -> PyResult<Records> {
        Ok(Records {
            kind: self.kind(py)?,
            client: self.0.clone(),
            pass,
            watcher: Watcher::new(watcher),
        })
    }

    fn batches(
        &self,
        py: Python<'_>,
        pass: u64,
        size: usize,
        class: Py<PyType>,
        watcher: Py<PyAny>,
    ) -> PyResult<Batches> {
        Ok(Batches {
            kind: self.kind(py)?,
            client: self.0.clone(),
            pass,
            size,
            class,
            watcher: Watcher::new(watcher),
        })
    }

    fn commit(&self, py: Python<'_>, taken: Option<&PyTaken>) -> PyResult<bool> {
        self.call(py, |client| {
            taken.map_or_else(
                || client.commit(),
                |taken| client.commit_batch(&taken.batch),
            )
        })
    }

    fn uncounted(&self, taken: &PyTaken) -> PyResult<Vec<u64>> {
        Ok(self.client()?.uncounted(&taken.batch))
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

    fn indexing(&self, py: Python<'_>) -> PyResult<Option<(u64, u64)>> {
        self.call(py, |client| {
            let mut all = client.master_status(None)?.indexing.into_iter();
            let own = all.find(|it| it.job.starts_with(&client.job()));
            Ok(own.map(|it| (it.bytes_done, it.bytes)))
        })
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

    // A forked child has nothing to close, but may leave a `with` block that its parent entered.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        if self.0.inherited() {
            Ok(())
        } else {
            self.call(py, Client::close)
        }
    }

    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        if self.0.inherited() {
            Ok(())
        } else {
            self.call(py, Client::finish)
        }
    }

    /// If `finish` would wait for a pass, starts to leave and returns true.
    fn leave_unfinished_pass(&self) -> bool {
        (self.0.get()).is_ok_and(|it| it.unfinished_pass().is_some() && it.leave().is_some())
    }

    fn hand_back_in_hand(&self) -> PyResult<()> {
        self.0.get().map_err(exception)?.hand_back_in_hand();
        Ok(())
    }

    /// With a `crash` message, the records that the caller holds are suspected of causing the
    /// crash.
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
