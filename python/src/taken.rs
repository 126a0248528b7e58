//! A batch that the client has delivered, as `croupier.Batch` holds it.

use croupier_client::Batch;
use pyo3::prelude::*;

#[pyclass(frozen, name = "Taken", module = "croupier._native")]
pub struct PyTaken {
    pub batch: Batch,
}

#[pymethods]
impl PyTaken {
    fn ids(&self) -> Vec<u64> {
        self.batch.ids().to_vec()
    }
}
