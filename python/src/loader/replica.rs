//! The calls that rank 0 of a torchft replica group makes to choose and account for its batches.

use std::sync::Mutex;

use croupier_client::{Error, Position};
use croupier_loader::ReplicaClient;
use croupier_plan::pass_seed;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::blocking::wait;
use crate::fork::Unshared;
use crate::items::{DatasetItems, OptionItems};

/// The ids, and the records, which are empty for a map-style data set.
type Records<'py> = (Vec<u64>, Vec<Bound<'py, PyBytes>>);
/// The numbers of the unfinished batches, and the next batch with a flag for each record to train
/// on.
type Batches = (Vec<u64>, Option<(u64, Vec<bool>)>);

#[pyclass(frozen, name = "Replica", module = "croupier._native")]
pub struct PyReplica(Mutex<Unshared<ReplicaClient>>);

impl PyReplica {
    fn call<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut ReplicaClient) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        wait(py, || {
            let mut client = self.0.lock().unwrap_or_else(|it| it.into_inner());
            call(client.get_mut()?)
        })
    }
}

#[pymethods]
impl PyReplica {
    #[new]
    fn new(py: Python<'_>, options: OptionItems, dataset: DatasetItems) -> PyResult<Self> {
        let (options, dataset) = (options.into_options()?, dataset.into_dataset()?);
        let client = wait(py, || ReplicaClient::new(options, dataset))?;
        Ok(Self(Unshared::new(client).into()))
    }

    /// The pass of a position, and the seed of its transforms.
    #[staticmethod]
    fn pass_of(py: Python<'_>, position: &[u8], seed: u64) -> PyResult<(u64, u64)> {
        let pass = wait(py, || Position::from_bytes(position))?.pass();
        Ok((pass, pass_seed(seed, pass)))
    }

    fn plan(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        self.call(py, |client| Ok(client.plan().to_bytes()))
    }

    fn trained(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        self.call(py, |client| Ok(client.replica.trained().to_bytes()))
    }

    fn load(&self, py: Python<'_>, position: &[u8], heals: bool) -> PyResult<()> {
        self.call(py, |client| {
            client.load(Position::from_bytes(position)?, heals)
        })
    }

    fn take<'py>(
        &self,
        py: Python<'py>,
        size: usize,
        ahead: usize,
    ) -> PyResult<Vec<(u64, Records<'py>)>> {
        let batches = self
            .call(py, |client| client.take(size, ahead))?
            .into_iter();
        Ok(batches
            .map(|(number, it)| (number, (it.ids().to_vec(), copied(py, it.records()))))
            .collect())
    }

    fn batches(&self, py: Python<'_>) -> PyResult<Batches> {
        self.call(py, |client| {
            let next = client.replica.next_batch();
            Ok((client.held(), next.map(|it| (it, client.replica.due(it)))))
        })
    }

    fn sample<'py>(&self, py: Python<'py>, start: u64, end: u64) -> PyResult<Records<'py>> {
        let (ids, records) = self.call(py, |client| client.sample(start..end))?;
        Ok((ids, copied(py, &records)))
    }

    fn hand_out(&self, py: Python<'_>, number: Option<u64>) -> PyResult<()> {
        self.call(py, |client| {
            client.replica.hand_out(number);
            Ok(())
        })
    }

    fn forget_gradients(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, |client| {
            client.replica.forget_gradients();
            Ok(())
        })
    }

    fn claim(&self, py: Python<'_>) -> PyResult<Vec<i64>> {
        self.call(py, |client| Ok(client.replica.claim()))
    }

    fn tally(&self, py: Python<'_>, claims: Vec<Vec<i64>>) -> PyResult<bool> {
        self.call(py, |client| client.replica.tally(&claims))
    }

    fn conclude(&self, py: Python<'_>, is_committed: bool, place: Option<usize>) -> PyResult<bool> {
        self.call(py, |client| client.conclude(is_committed, place))
    }

    fn fail(&self, py: Python<'_>, ids: Vec<u64>, cause: &str) -> PyResult<()> {
        self.call(py, |client| client.fail(&ids, cause))
    }

    /// With a `crash` message, the records that the caller holds are suspected of causing the
    /// crash.
    fn close(&self, py: Python<'_>, crash: Option<&str>) -> PyResult<()> {
        self.call(py, |client| {
            match crash {
                Some(cause) => client.client().crash(cause),
                None => client.client().abort(),
            }
            Ok(())
        })
    }
}

fn copied<'py>(py: Python<'py>, records: &[impl AsRef<[u8]>]) -> Vec<Bound<'py, PyBytes>> {
    let records = records.iter();
    records
        .map(|each| PyBytes::new(py, each.as_ref()))
        .collect()
}
