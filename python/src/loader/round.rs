//! A round's records, for the user's functions or for gathering.

use croupier_loader::Round;
use croupier_loader::batch::Record;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyType};

/// The source, its pass's seed, the ids, and the records. A map-style data set has only ids.
type PartItems<'py> = (usize, u64, Vec<u64>, Option<Vec<Bound<'py, PyBytes>>>);

#[pyclass(name = "Round", module = "croupier._native")]
pub struct PyRound(pub Round);

impl PyRound {
    pub fn all_records(&self) -> impl Iterator<Item = &Record> {
        let parts = self.0.parts.iter();
        parts.flat_map(|part| part.records.iter().flatten())
    }
}

#[pymethods]
impl PyRound {
    #[getter]
    fn expects_whole(&self) -> bool {
        self.0.expects_whole
    }

    fn keys(&self) -> Vec<u64> {
        self.0.keys().collect()
    }

    fn sources(&self) -> Vec<usize> {
        let parts = self.0.parts.iter();
        (parts.flat_map(|part| part.ids.iter().map(|_| part.source))).collect()
    }

    fn ids(&self) -> Vec<u64> {
        let parts = self.0.parts.iter();
        parts.flat_map(|part| &part.ids).copied().collect()
    }

    fn records(&self) -> Vec<PyRecord> {
        self.all_records().cloned().map(PyRecord).collect()
    }

    /// Moves the records out as copies, so that the round no longer keeps their chunks in memory.
    fn take_parts<'py>(&mut self, py: Python<'py>) -> Vec<PartItems<'py>> {
        let parts = self.0.parts.iter_mut().map(|part| {
            let copy = |record: Record| PyBytes::new(py, &record.bytes());
            let records = (part.records.take()).map(|it| it.into_iter().map(copy).collect());
            (part.source, part.seed, part.ids.clone(), records)
        });
        parts.collect()
    }
}

#[pyclass(frozen, name = "Record", module = "croupier._native")]
pub struct PyRecord(pub Record);

#[pymethods]
impl PyRecord {
    #[new]
    fn new(bytes: Vec<u8>) -> Self {
        Self(Record::Bytes(bytes.into()))
    }

    fn __bytes__<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.0.bytes())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (Bound<'py, PyBytes>,)) {
        (py.get_type::<Self>(), (self.__bytes__(py),))
    }
}
