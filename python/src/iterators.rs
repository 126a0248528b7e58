//! `records()` and `batches()`. They keep the GIL while records are ready.
//!
//! They run no Python code between taking records and returning them: a signal handler could
//! raise there, and the next call would acknowledge what the caller never saw.

use croupier_client::{Error, Wait};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyType;

use crate::client::{PyClient, record};
use crate::taken::PyTaken;
use crate::waiting::{exception, wait_for_records};

#[pyclass(frozen, module = "croupier._native")]
pub struct Records {
    pub client: Py<PyClient>,
    pub pass: u64,
    pub numbers: bool,
}

#[pymethods]
impl Records {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let client = self.client.get().client()?;
        let convert = |id, data: &[u8]| record(py, self.numbers, id, data);
        if let Some(ready) = client.take_ready(self.pass, convert) {
            return Ok(Some(ready));
        }
        let batch = wait_for_records(py, || client.take(self.pass, 1, Wait::Any))?;
        let empty = || {
            exception(Error::Internal(
                "the client delivered an empty batch".to_owned(),
            ))
        };
        let first = |batch: croupier_client::Batch| {
            Some(convert(*batch.ids().first()?, batch.records().first()?))
        };
        batch
            .map(|batch| first(batch).ok_or_else(empty))
            .transpose()
    }
}

#[pyclass(frozen, module = "croupier._native")]
pub struct Batches {
    pub client: Py<PyClient>,
    pub pass: u64,
    pub size: usize,
    pub numbers: bool,
    /// `croupier.Batch`. The stable ABI cannot derive from `list` before Python 3.12.
    pub class: Py<PyType>,
}

#[pymethods]
impl Batches {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let Some(batch) = self
            .client
            .get()
            .take_or_wait(py, self.pass, self.size, Wait::Fill)?
        else {
            return Ok(None);
        };
        let taken = PyTaken {
            batch,
            numbers: self.numbers,
        };
        let list = self.class.bind(py).call1((taken.records(py)?,))?;
        list.setattr(intern!(py, "_taken"), taken)?;
        Ok(Some(list))
    }
}
