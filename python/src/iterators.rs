//! `records()` and `batches()`. They keep the GIL while records are ready.
//!
//! They run no Python code between taking bytes or ids and returning them: a signal handler could
//! raise there, and the next call would acknowledge what the caller never saw.

use croupier_client::{Error, Wait};
use croupier_records::RecordKind;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyType;

use crate::client::PyClient;
use crate::taken::PyTaken;
use crate::values::Kind;
use crate::waiting::exception;

#[pyclass(frozen, module = "croupier._native")]
pub struct Records {
    pub client: Py<PyClient>,
    pub pass: u64,
    pub kind: Kind,
}

#[pymethods]
impl Records {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let client = self.client.get().client()?;
        let convert = |id, data: &[u8]| self.kind.convert(py, id, data);
        // The client is locked meanwhile, so nothing that could run Python code is made there.
        if matches!(self.kind, Kind::Ids | Kind::Records(RecordKind::Bytes))
            && let Some(ready) = client.take_ready(self.pass, convert)
        {
            return ready.map(Some);
        }
        let Some(batch) = (self.client.get()).take_or_wait(py, self.pass, 1, Wait::Any)? else {
            return Ok(None);
        };
        let first = batch.ids().first().zip(batch.records().first());
        let empty = || {
            exception(Error::Internal(
                "the client delivered an empty batch".to_owned(),
            ))
        };
        let (id, record) = first.ok_or_else(empty)?;
        convert(*id, record).map(Some)
    }
}

#[pyclass(frozen, module = "croupier._native")]
pub struct Batches {
    pub client: Py<PyClient>,
    pub pass: u64,
    pub size: usize,
    pub kind: Kind,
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
        let records = batch.ids().iter().zip(batch.records());
        let records = records.map(|(id, record)| self.kind.convert(py, *id, record));
        let list = (self.class.bind(py)).call1((records.collect::<PyResult<Vec<_>>>()?,))?;
        list.setattr(intern!(py, "_taken"), PyTaken { batch })?;
        Ok(Some(list))
    }
}
