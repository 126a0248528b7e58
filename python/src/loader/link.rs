//! Rank 0's link to a master.

use std::sync::Arc;

use croupier_client::Error;
use croupier_loader::Link;
use croupier_loader::named_job::NamedJob;
use pyo3::prelude::*;

use super::progress::PyProgress;
use super::waits::PyWaitTimer;
use crate::blocking::{exception, wait};
use crate::fork::Unshared;
use crate::items::{DatasetItems, OptionItems};

/// The job's position, the offsets that the ranks may read, and whether those are all that is left.
type Granted = (Vec<u8>, Vec<(u64, u64)>, bool);

#[pyclass(frozen, name = "Link", module = "croupier._native")]
pub struct PyLink(pub Unshared<Arc<Link>>);

impl PyLink {
    fn call_named<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&NamedJob) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        let unnamed = || Error::Internal("only a named job can be shared".to_owned());
        wait(py, || call(self.0.get()?.named().ok_or_else(unnamed)?))
    }
}

#[pymethods]
impl PyLink {
    #[new]
    fn new(
        py: Python<'_>,
        options: OptionItems,
        dataset: DatasetItems,
        waits: &PyWaitTimer,
    ) -> PyResult<Self> {
        let (options, dataset) = (options.into_options()?, dataset.into_dataset()?);
        let link = wait(py, || Link::new(options, &dataset, waits.0.clone()))?;
        Ok(Self(Unshared::new(link.into())))
    }

    fn plan(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        wait(py, || Ok(self.0.get()?.client().plan()?.to_bytes()))
    }

    /// Moves each link to its source's place in `progress`. `links` has a link per source, or is
    /// empty.
    #[staticmethod]
    fn move_all(links: Vec<Py<Self>>, progress: &PyProgress) -> PyResult<()> {
        let places = (!links.is_empty()).then(|| progress.0.places());
        for (link, place) in links.iter().zip(places.into_iter().flatten()) {
            link.get().0.get().map_err(exception)?.move_to(place);
        }
        Ok(())
    }

    fn end_pass(&self, py: Python<'_>) -> PyResult<()> {
        wait(py, || self.0.get()?.end_pass())
    }

    fn acquire(&self, py: Python<'_>, pass: u64, least: u64) -> PyResult<Option<Granted>> {
        self.call_named(py, |job| {
            let Some(grant) = job.acquire(pass, least)? else {
                return Ok(None);
            };
            let position = job.position()?;
            let offsets = grant.offsets.iter().map(|range| (range.start, range.end));
            let is_current = position.pass() == pass;
            Ok(is_current.then(|| (position.to_bytes(), offsets.collect(), grant.is_all)))
        })
    }

    fn position(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        Ok(self.call_named(py, NamedJob::position)?.to_bytes())
    }

    fn restore(&self, py: Python<'_>, progress: &PyProgress) -> PyResult<Vec<u8>> {
        let position = progress.0.clone().of_pass().map_err(exception)?.position();
        Ok(self
            .call_named(py, |job| job.restore(&position))?
            .to_bytes())
    }

    fn failures(&self, py: Python<'_>, pass: u64) -> PyResult<Option<String>> {
        self.call_named(py, |job| job.failures(pass))
    }

    /// Closes the links in parallel, since each waits a moment if the master is unreachable.
    #[staticmethod]
    fn close_all(py: Python<'_>, links: Vec<Py<Self>>) -> PyResult<()> {
        wait(py, || {
            let links = links.iter().map(|link| link.get().0.get());
            let links: Vec<_> = links.collect::<Result<_, _>>()?;
            std::thread::scope(|scope| {
                for link in links.iter().skip(1) {
                    // If no thread can be started, the link is closed when it is dropped.
                    let closing = std::thread::Builder::new().spawn_scoped(scope, || link.close());
                    closing.ok();
                }
                links.first().map_or(Ok(()), |link| link.close())
            })
        })
    }
}
