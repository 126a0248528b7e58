//! The iterators of `records()` and `batches()`, which keep the GIL while records are ready.
//!
//! Each call acknowledges the records that the previous call took. So if converting records to
//! Python's values raises, as a signal handler can, the records are handed back: the caller never
//! saw them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use croupier_client::{Batch, Client, Error, Wait};
use croupier_records::RecordKind;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyType;

use crate::blocking::{exception, wait_for_records};
use crate::fork::Unshared;
use crate::taken::PyTaken;
use crate::values::Kind;

/// Tells a `croupier._ending.Ending` when a loop starts, and when an exception ends the loop.
pub struct Watcher {
    ending: Py<PyAny>,
    has_taken: AtomicBool,
}

impl Watcher {
    pub fn new(ending: Py<PyAny>) -> Self {
        let has_taken = AtomicBool::new(false);
        Self { ending, has_taken }
    }

    fn loop_takes(&self, py: Python<'_>) -> PyResult<()> {
        if !self.has_taken.load(Ordering::Relaxed) {
            self.has_taken.store(true, Ordering::Relaxed);
            self.ending.call_method0(py, "takes_first")?;
        }
        Ok(())
    }

    fn loop_starts(&self, py: Python<'_>) -> PyResult<()> {
        let result = self.ending.call_method0(py, intern!(py, "check_consumer"));
        result.map(drop)
    }
}

impl Drop for Watcher {
    /// An exception that leaves a `for` loop is still set when Python drops the loop's iterator.
    fn drop(&mut self) {
        Python::try_attach(|py| {
            if let Some(raised) = PyErr::take(py) {
                let error = raised.clone_ref(py).into_value(py);
                if let Err(failure) = self.ending.call_method1(py, "loop_raised", (error,)) {
                    failure.write_unraisable(py, None);
                }
                raised.restore(py);
            }
        });
    }
}

#[pyclass(frozen, weakref, module = "croupier._native")]
pub struct Records {
    pub client: Arc<Unshared<Client>>,
    pub pass: u64,
    pub kind: Kind,
    pub watcher: Watcher,
}

#[pymethods]
impl Records {
    fn __iter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        this.get().watcher.loop_starts(this.py())?;
        Ok(this)
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.watcher.loop_takes(py)?;
        let client = self.client.get().map_err(exception)?;
        let convert = |id, data: &[u8]| self.kind.convert(py, id, data);
        // `take_ready` converts under the client's lock, so it is used only for ids and bytes,
        // whose conversion cannot run Python code.
        if matches!(self.kind, Kind::Ids | Kind::Records(RecordKind::Bytes))
            && let Some(ready) = client.take_ready(self.pass, convert)
        {
            return ready.map(Some);
        }
        let Some(batch) = take_or_wait(py, client, self.pass, 1, Wait::Any)? else {
            return Ok(None);
        };
        let first = batch.ids().first().zip(batch.records().first());
        let empty = || {
            exception(Error::Internal(
                "the client delivered an empty batch".to_owned(),
            ))
        };
        let (id, record) = first.ok_or_else(empty)?;
        let value = convert(*id, record).inspect_err(|_| client.undeliver(&[*id]));
        value.map(Some)
    }
}

#[pyclass(frozen, weakref, module = "croupier._native")]
pub struct Batches {
    pub client: Arc<Unshared<Client>>,
    pub pass: u64,
    pub size: usize,
    pub kind: Kind,
    /// `croupier.Batch`. The stable ABI cannot derive from `list` before Python 3.12.
    pub class: Py<PyType>,
    pub watcher: Watcher,
}

#[pymethods]
impl Batches {
    fn __iter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        this.get().watcher.loop_starts(this.py())?;
        Ok(this)
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.watcher.loop_takes(py)?;
        let client = self.client.get().map_err(exception)?;
        let Some(batch) = take_or_wait(py, client, self.pass, self.size, Wait::Fill)? else {
            return Ok(None);
        };
        let records = batch.ids().iter().zip(batch.records());
        let records = records.map(|(id, record)| self.kind.convert(py, *id, record));
        let list = (records.collect::<PyResult<Vec<_>>>())
            .and_then(|values| self.class.bind(py).call1((values,)))
            .inspect_err(|_| client.undeliver(batch.ids()))?;
        list.setattr(intern!(py, "_taken"), PyTaken { batch })?;
        Ok(Some(list))
    }
}

/// Takes a batch, and releases the GIL only if no records are ready.
fn take_or_wait(
    py: Python<'_>,
    client: &Client,
    pass: u64,
    size: usize,
    how: Wait,
) -> PyResult<Option<Batch>> {
    match client.take(pass, size, Wait::Never).map_err(exception)? {
        Some(batch) if batch.is_empty() => wait_for_records(py, || client.take(pass, size, how)),
        ready => Ok(ready),
    }
}
