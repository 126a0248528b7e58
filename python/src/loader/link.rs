//! Rank 0's link to a master.

use croupier_client::{Client, Error, Group};
use pyo3::prelude::*;

use super::progress::PyProgress;
use super::waits::PyWaitTimer;
use crate::blocking::{exception, wait};
use crate::fork::Unshared;
use crate::items::{DatasetItems, OptionItems};

/// The job's position, the offsets that the ranks may read, and whether those are all that is left.
type Granted = (Vec<u8>, Vec<(u64, u64)>, bool);

#[pyclass(frozen, name = "Link", module = "croupier._native")]
pub struct PyLink(Unshared<Group>);

impl PyLink {
    pub fn group(&self) -> PyResult<&Group> {
        self.0.get().map_err(exception)
    }

    fn call<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&Group) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        wait(py, || call(self.0.get()?))
    }
}

#[pymethods]
impl PyLink {
    /// Creates or joins the job.
    #[new]
    fn new(py: Python<'_>, options: OptionItems, dataset: DatasetItems) -> PyResult<Self> {
        let (options, dataset) = (options.into_options()?, dataset.into_dataset()?);
        let group = wait(py, || {
            let client = Client::new(options)?;
            client.set_dataset(&dataset)?;
            Group::new(client, !dataset.temporary)
        });
        Ok(Self(Unshared::new(group?)))
    }

    fn plan(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        self.call(py, |group| Ok(group.client().plan()?.to_bytes()))
    }

    fn follow(&self, progress: &PyProgress) -> PyResult<()> {
        let progress = &progress.0;
        let start = progress.start().clone();
        self.group()?
            .follow(start, progress.lanes(), progress.cursor());
        Ok(())
    }

    fn report_waits(&self, waits: &PyWaitTimer) -> PyResult<()> {
        self.group()?.report_waits(waits.0.clone());
        Ok(())
    }

    fn end_pass(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, Group::end_pass)
    }

    fn acquire(&self, py: Python<'_>, pass: u64, least: u64) -> PyResult<Option<Granted>> {
        self.call(py, |group| {
            let Some(grant) = group.acquire(pass, least)? else {
                return Ok(None);
            };
            let position = group.position()?;
            let offsets = grant.offsets.iter().map(|range| (range.start, range.end));
            let is_current = position.pass() == pass;
            Ok(is_current.then(|| (position.to_bytes(), offsets.collect(), grant.is_all)))
        })
    }

    fn position(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        Ok(self.call(py, Group::position)?.to_bytes())
    }

    fn restore(&self, py: Python<'_>, progress: &PyProgress) -> PyResult<Vec<u8>> {
        let position = progress.0.position();
        Ok(self.call(py, |group| group.restore(&position))?.to_bytes())
    }

    /// What `pass` went without, if it has ended with failures.
    fn failures(&self, py: Python<'_>, pass: u64) -> PyResult<Option<String>> {
        let ledgers = self.call(py, |group| group.client().status())?.ledgers;
        let ledger = ledgers
            .iter()
            .find(|ledger| ledger.pass == pass && ledger.failed > 0);
        Ok(ledger.map(|ledger| ledger.failure_summary()))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, Group::close)
    }

    /// Side by side, since each waits a moment for a master that is away.
    #[staticmethod]
    fn close_all(py: Python<'_>, links: Vec<Py<Self>>) -> PyResult<()> {
        let groups = links.iter().map(|link| link.get().group());
        let groups: Vec<_> = groups.collect::<PyResult<_>>()?;
        wait(py, || {
            std::thread::scope(|scope| {
                for group in groups {
                    // Without a thread, it is closed when it is dropped.
                    let closing = std::thread::Builder::new().spawn_scoped(scope, || group.close());
                    closing.ok();
                }
            });
            Ok(())
        })
    }
}
