//! Batches that are gathered or packed in Rust, as Python's values.

use croupier_loader::batch::{self, Column, Document, Sequence};
use croupier_records::{RecordKind, Schema};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;

use super::round::{PyRecord, PyRound};
use super::source::PyPlan;
use crate::blocking::exception;
use crate::columns;

/// The record kind and the merged schema of one or more data sets, which all have the same kind.
#[pyclass(frozen, name = "Layout", module = "croupier._native")]
pub struct PyLayout(RecordKind, Schema);

#[pymethods]
impl PyLayout {
    #[new]
    fn new(kind: &str, plans: Vec<Py<PyPlan>>) -> Self {
        let mut schema = Schema::default();
        (plans.iter()).for_each(|plan| schema.merge(plan.get().0.schema()));
        Self(RecordKind::named(kind), schema)
    }

    fn gather_round<'py>(&self, py: Python<'py>, round: &PyRound) -> PyResult<Bound<'py, PyAny>> {
        let records: Vec<_> = round.all_records().collect();
        convert(py, batch::gather(&records, &self.0, &self.1))
    }

    fn gather<'py>(&self, py: Python<'py>, rows: Vec<Py<PyRecord>>) -> PyResult<Bound<'py, PyAny>> {
        let records: Vec<_> = rows.iter().map(|record| &record.get().0).collect();
        convert(py, batch::gather(&records, &self.0, &self.1))
    }

    fn documents(&self, round: &PyRound) -> Vec<Option<PyDocument>> {
        let document = |record| Document::of_record(record, &self.0).map(PyDocument);
        round.all_records().map(document).collect()
    }
}

fn convert<'py>(py: Python<'py>, column: Column) -> PyResult<Bound<'py, PyAny>> {
    static OF_BUFFER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    columns::convert(
        OF_BUFFER.import(py, "croupier.torch._decoding.tensors", "column_of")?,
        column,
    )
}

#[pyclass(frozen, name = "Document", module = "croupier._native")]
pub struct PyDocument(Document);

#[derive(FromPyObject)]
enum SequenceItems {
    Integers(Vec<i64>),
    Floats(Vec<f32>),
}

#[pymethods]
impl PyDocument {
    #[new]
    fn new(bytes: &[u8]) -> PyResult<Self> {
        Document::from_bytes(bytes).map(Self).map_err(exception)
    }

    #[staticmethod]
    fn of(sequences: Vec<(String, Bound<'_, PyAny>)>) -> PyResult<Self> {
        let sequences = sequences
            .into_iter()
            .map(|(key, numbers)| match numbers.extract() {
                Ok(SequenceItems::Integers(items)) => Ok((key, Sequence::Integers(items))),
                Ok(SequenceItems::Floats(items)) => Ok((key, Sequence::Floats(items))),
                Err(_) => Err(croupier_client::Error::InvalidArgument(format!(
                    "to pack, '{key}' must hold token ids or numbers"
                ))),
            });
        let document = sequences.collect::<Result<_, _>>().and_then(Document::new);
        document.map(Self).map_err(exception)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (Vec<u8>,)) {
        (py.get_type::<Self>(), (self.0.to_bytes(),))
    }

    fn __len__(&self) -> usize {
        self.0.tokens()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().collect()
    }

    fn has_keys_of(&self, other: &Self) -> bool {
        self.0.has_keys_of(&other.0)
    }

    fn count_labels(&self) -> usize {
        self.0.count_labels()
    }

    fn piece(this: Bound<'_, Self>, start: usize, end: usize) -> PyResult<Bound<'_, Self>> {
        match end - start == this.get().0.tokens() {
            true => Ok(this),
            false => Bound::new(this.py(), Self(this.get().0.piece(start..end))),
        }
    }
}

#[pyfunction]
pub fn pack(
    py: Python<'_>,
    rows: Vec<Vec<Py<PyDocument>>>,
    length: usize,
    pad_id: i64,
) -> PyResult<(Bound<'_, PyAny>, Vec<usize>)> {
    let rows = rows.iter().map(|row| row.iter().map(|it| &it.get().0));
    let rows: Vec<Vec<_>> = rows.map(Iterator::collect).collect();
    let batch = convert(py, batch::pack(&rows, length, pad_id))?;
    Ok((batch, batch::sequence_bounds(&rows, length)))
}

#[pyfunction]
pub fn is_label(key: &str) -> bool {
    batch::is_label(key)
}
