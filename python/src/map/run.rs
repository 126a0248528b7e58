//! A launcher, and the master that it may start for itself.

use croupier::PrivateMaster;
use croupier_client::Error;
use croupier_map::Run;
use pyo3::prelude::*;

use crate::blocking::{exception, wait};
use crate::fork::Unshared;
use crate::items::{DatasetItems, OptionItems};

/// A failed record's id, file, number and cause.
type Failed = (u64, String, u64, String);

#[pyclass(name = "MapRun", module = "croupier._native")]
pub struct PyMapRun(Unshared<Run>);

#[pymethods]
impl PyMapRun {
    #[new]
    fn new(
        py: Python<'_>,
        options: OptionItems,
        dataset: DatasetItems,
        output: &str,
        overwrite: bool,
    ) -> PyResult<Self> {
        let (options, dataset) = (options.into_options()?, dataset.into_dataset()?);
        let run = wait(py, || Run::new(options, dataset, output, overwrite))?;
        Ok(Self(Unshared::new(run)))
    }

    fn enter(&mut self, py: Python<'_>) -> PyResult<(String, Vec<u8>)> {
        wait(py, || self.0.get_mut()?.enter())
    }

    fn poll(&mut self, py: Python<'_>) -> PyResult<bool> {
        wait(py, || Ok(self.0.get_mut()?.poll()?.is_some()))
    }

    fn conclude(&mut self, py: Python<'_>) -> PyResult<Option<(u64, u64, Vec<Failed>)>> {
        let outcome = wait(py, || self.0.get_mut()?.conclude())?;
        Ok(outcome.map(|outcome| {
            let failed = outcome.failed.into_iter();
            let failed = failed.map(|it| (it.id, it.file, it.number, it.cause));
            (outcome.done, outcome.rows, failed.collect())
        }))
    }

    fn close(&mut self, py: Python<'_>) {
        py.detach(|| self.0.close());
    }
}

#[pyclass(name = "PrivateMaster", module = "croupier._native")]
pub struct PyPrivateMaster {
    master: Option<PrivateMaster>,
    #[pyo3(get)]
    addr: String,
}

#[pymethods]
impl PyPrivateMaster {
    #[new]
    fn new(host: &str, token: Option<String>) -> PyResult<Self> {
        let master = PrivateMaster::volatile(host, token).map_err(failure)?;
        Ok(Self {
            addr: master.address().to_string(),
            master: Some(master),
        })
    }

    fn close(&mut self, py: Python<'_>) -> PyResult<()> {
        let master = self.master.take();
        (py.detach(|| master.map_or(Ok(()), PrivateMaster::finish))).map_err(failure)
    }
}

fn failure(error: impl std::fmt::Display) -> PyErr {
    exception(Error::Unavailable(format!(
        "the run's own master: {error:#}"
    )))
}
