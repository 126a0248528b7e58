//! The RecordIO writer.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use croupier_client::Error;
use croupier_plan::storage_error;
use croupier_records::Writer;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;

use crate::blocking::exception;
use crate::fork::Unshared;

/// For a smaller record, releasing the GIL costs more than the write.
const LARGE_RECORD_BYTES: usize = 16 << 10;

#[pyclass(frozen, name = "Writer", module = "croupier._native")]
pub struct PyWriter(Unshared<Mutex<Option<Writer>>>);

impl PyWriter {
    fn lock(&self, py: Python<'_>) -> PyResult<MutexGuard<'_, Option<Writer>>> {
        let writer = self.0.get().map_err(exception)?;
        Ok(writer
            .lock_py_attached(py)
            .unwrap_or_else(PoisonError::into_inner))
    }
}

#[pymethods]
impl PyWriter {
    #[new]
    fn new(path: PathBuf, compression: &str) -> PyResult<Self> {
        let writer = compression
            .parse()
            .and_then(|compression| Writer::create(path, compression));
        Ok(Self(Unshared::new(Mutex::new(Some(
            writer.map_err(storage_error).map_err(exception)?,
        )))))
    }

    fn write(&self, py: Python<'_>, record: &[u8]) -> PyResult<()> {
        let mut writer = self.lock(py)?;
        let closed = || exception(Error::Closed("the writer is closed".to_owned()));
        let writer = writer.as_mut().ok_or_else(closed)?;
        let written = if record.len() < LARGE_RECORD_BYTES {
            writer.write(record)
        } else {
            py.detach(|| writer.write(record))
        };
        written.map_err(storage_error).map_err(exception)
    }

    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        let writer = self.lock(py)?.take();
        py.detach(|| writer.map_or(Ok(()), Writer::finish))
            .map_err(storage_error)
            .map_err(exception)
    }

    fn discard(&self, py: Python<'_>) {
        if let Ok(mut writer) = self.lock(py) {
            *writer = None;
        }
    }
}
