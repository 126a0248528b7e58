//! A batch that the client has delivered, as `croupier.Batch` holds it.

use croupier_client::Batch;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};

#[pyclass(frozen, name = "Taken", module = "croupier._native")]
pub struct PyTaken {
    pub batch: Batch,
    /// The data set is a length, so its records are their ids.
    pub numbers: bool,
}

impl PyTaken {
    pub fn records<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        if self.numbers {
            return PyList::new(py, self.batch.ids());
        }
        let records = self.batch.records().iter();
        PyList::new(py, records.map(|record| PyBytes::new(py, record)))
    }
}

#[pymethods]
impl PyTaken {
    fn ids(&self) -> Vec<u64> {
        self.batch.ids().to_vec()
    }
}
