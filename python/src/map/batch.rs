//! A batch of inputs. Each call makes new Python values, since the user's function may change them.

use std::sync::Arc;

use croupier_client::Batch;
use croupier_loader::batch::{Record, gather};
use croupier_map::Order;
use croupier_records::RecordKind;
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::columns;
use crate::values::Kind;

#[pyclass(frozen, name = "MapBatch", module = "croupier._native")]
pub struct PyMapBatch {
    pub batch: Batch,
    #[pyo3(get)]
    pub ids: Vec<u64>,
    records: Vec<Record>,
    order: Arc<Order>,
}

impl PyMapBatch {
    pub fn new(batch: Batch, order: Arc<Order>) -> Self {
        let mut records: Vec<_> = batch.records().iter().cloned().map(Record::Bytes).collect();
        for (place, table, row) in &batch.table_rows {
            records[*place] = Record::Row(table.clone(), *row);
        }
        Self {
            ids: batch.ids().to_vec(),
            batch,
            records,
            order,
        }
    }

    /// A batch of one record. The record is copied, so that the batch keeps no chunk in memory.
    pub fn of_one(id: u64, record: &[u8], order: Arc<Order>) -> Self {
        Self {
            batch: Batch::default(),
            ids: vec![id],
            records: vec![Record::Bytes(record.to_vec().into())],
            order,
        }
    }

    fn kind(&self) -> RecordKind {
        RecordKind::named(&self.order.record_kind)
    }
}

#[pymethods]
impl PyMapBatch {
    fn __len__(&self) -> usize {
        self.ids.len()
    }

    fn columns<'py>(
        &self,
        py: Python<'py>,
        start: usize,
        end: usize,
    ) -> PyResult<Bound<'py, PyAny>> {
        static OF_BUFFER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let records = Vec::from_iter(self.records.get(start..end).ok_or_else(out_of_range)?);
        let of_buffer = OF_BUFFER.import(py, "croupier._map.inputs", "column_of")?;
        columns::convert(
            of_buffer,
            gather(&records, &self.kind(), &self.order.schema),
        )
    }

    fn row<'py>(&self, py: Python<'py>, place: usize) -> PyResult<Bound<'py, PyAny>> {
        let record = self.records.get(place).ok_or_else(out_of_range)?;
        Kind::Records(self.kind()).convert(py, self.ids[place], &record.bytes())
    }

    fn locate(&self, start: usize, end: usize) -> PyResult<(Vec<&str>, Vec<u64>)> {
        let ids = self.ids.get(start..end).ok_or_else(out_of_range)?;
        let places: Option<_> = ids.iter().map(|id| self.order.inputs.locate(*id)).collect();
        places.ok_or_else(out_of_range)
    }

    fn arrow_schema(&self) -> Option<Vec<u8>> {
        self.batch.table_rows.first()?.1.arrow_schema()
    }

    fn alone(&self, place: usize) -> PyResult<Self> {
        let record = self.records.get(place).ok_or_else(out_of_range)?;
        Ok(Self::of_one(
            self.ids[place],
            &record.bytes(),
            self.order.clone(),
        ))
    }
}

fn out_of_range() -> PyErr {
    PyIndexError::new_err("the batch has no such record")
}
