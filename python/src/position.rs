//! Delivered records, and the positions that the Loader builds from them.

use std::ops::Range;

use croupier_client::{Batch, Position};
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};

use crate::waiting::exception;

/// Records that the client has delivered.
#[pyclass(frozen, name = "Taken", module = "croupier._native")]
pub struct PyTaken {
    pub batch: Batch,
    /// The data set is a length, so its records are their ids.
    pub numbers: bool,
}

#[pymethods]
impl PyTaken {
    fn __len__(&self) -> usize {
        self.batch.len()
    }

    fn ids(&self) -> Vec<u64> {
        self.batch.ids().to_vec()
    }

    pub fn records<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        if self.numbers {
            return PyList::new(py, self.batch.ids());
        }
        PyList::new(
            py,
            self.batch
                .records()
                .iter()
                .map(|record| PyBytes::new(py, record)),
        )
    }

    fn offsets(&self) -> Vec<(u64, u64)> {
        self.batch
            .offsets()
            .map(|range| (range.start, range.end))
            .collect()
    }

    /// The records at `rows`, which can be acknowledged without the rest.
    fn select(&self, rows: Vec<usize>) -> PyResult<Self> {
        let batch = self
            .batch
            .select(&rows)
            .ok_or_else(|| PyIndexError::new_err("no such row"))?;
        Ok(Self {
            batch,
            numbers: self.numbers,
        })
    }
}

#[pyclass(name = "Position", module = "croupier._native")]
pub struct PyPosition(pub Position);

#[pymethods]
impl PyPosition {
    #[new]
    fn new(bytes: &[u8]) -> PyResult<Self> {
        Position::from_bytes(bytes).map(Self).map_err(exception)
    }

    fn __bytes__(&self) -> Vec<u8> {
        self.0.to_bytes()
    }

    #[getter]
    fn pass_number(&self) -> u64 {
        self.0.pass()
    }

    #[getter]
    fn consumed(&self) -> u64 {
        self.0.consumed()
    }

    fn insert(&mut self, offsets: Vec<(u64, u64)>) {
        for (start, end) in offsets {
            self.0.insert(start..end);
        }
    }

    /// The rows of `taken` that this position covers.
    fn covered(&self, taken: &PyTaken) -> Vec<usize> {
        let covers = |offsets: &Range<u64>| self.0.overlaps(offsets);
        let batch = &taken.batch;
        if !batch.offsets().any(|offsets| covers(&offsets)) {
            return Vec::new();
        }
        let offsets = batch.row_offsets().enumerate();
        offsets
            .filter(|&(_, offset)| covers(&(offset..offset + 1)))
            .map(|(row, _)| row)
            .collect()
    }
}
