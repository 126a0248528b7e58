//! One worker's part in one round.

use std::os::fd::{AsRawFd, RawFd};

use croupier_map::{Next, Worker};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use super::batch::PyMapBatch;
use crate::blocking::{exception, wait};
use crate::fork::Unshared;
use crate::items::OptionItems;

#[pyclass(name = "MapWorker", module = "croupier._native")]
pub struct PyMapWorker(Unshared<Worker>);

impl PyMapWorker {
    fn worker(&mut self) -> PyResult<&mut Worker> {
        self.0.get_mut().map_err(exception)
    }
}

#[pymethods]
impl PyMapWorker {
    #[new]
    fn new(
        py: Python<'_>,
        options: OptionItems,
        output: &str,
        order: &[u8],
        batch_size: usize,
    ) -> PyResult<Self> {
        let options = options.into_options()?;
        let worker = wait(py, || Worker::new(options, output, order, batch_size))?;
        Ok(Self(Unshared::new(worker)))
    }

    fn take(&mut self, py: Python<'_>, has_batches: bool) -> PyResult<Py<PyAny>> {
        let worker = self.worker()?;
        match wait(py, || worker.take(has_batches))? {
            Next::Batch(batch) => PyMapBatch::new(batch, worker.order().clone()).into_py_any(py),
            Next::Pending => "pending".into_py_any(py),
            Next::Idle => "idle".into_py_any(py),
            Next::Over => "over".into_py_any(py),
        }
    }

    fn add(&mut self, batch: &PyMapBatch, failures: Vec<(u64, String)>) -> PyResult<()> {
        self.worker().map(|it| it.add(&batch.batch, &failures))
    }

    fn is_file_due(&mut self, bytes: u64) -> PyResult<bool> {
        Ok(self.worker()?.is_file_due(bytes))
    }

    fn agree_on_schema(&mut self, py: Python<'_>, proposal: &[u8]) -> PyResult<Vec<u8>> {
        wait(py, || self.0.get()?.agree_on_schema(proposal))
    }

    fn open_file(&mut self, py: Python<'_>) -> PyResult<RawFd> {
        wait(py, || Ok(self.0.get_mut()?.open_file()?.as_raw_fd()))
    }

    fn note(&mut self) -> PyResult<Option<String>> {
        Ok(self.worker()?.note())
    }

    fn publish(&mut self, py: Python<'_>, has_rows: bool) -> PyResult<()> {
        wait(py, || self.0.get_mut()?.publish(has_rows))
    }

    fn proven_record(&mut self, py: Python<'_>) -> PyResult<Option<PyMapBatch>> {
        let worker = self.worker()?;
        let proven = wait(py, || worker.proven_record())?;
        let order = worker.order().clone();
        Ok(proven.map(|(id, block, place)| PyMapBatch::of_one(id, block.get(place), order)))
    }

    /// With a `crash` message, the batches not yet passed to `add` are suspected of causing the
    /// crash.
    fn close(&mut self, py: Python<'_>, crash: Option<&str>) {
        py.detach(|| {
            if let (Ok(worker), Some(cause)) = (self.0.get(), crash) {
                worker.crash(cause);
            }
            self.0.close();
        });
    }
}
