//! A data set's plan, how it is made without a master, and the threads that read its files.

use std::sync::Arc;

use croupier_loader::{Indexing, Readers};
use croupier_plan::{ChunkCount, Plan, storage_error};
use croupier_records::{ChunkList, ReadOptions, Sieve};
use pyo3::prelude::*;

use crate::blocking::{exception, wait};
use crate::fork::Unshared;
use crate::items::{DatasetItems, OptionItems};

#[pyclass(frozen, name = "Plan", module = "croupier._native")]
pub struct PyPlan(pub Arc<Plan>);

impl PyPlan {
    fn of(mut plan: Plan) -> Self {
        ChunkList::spill(plan.chunk_lists());
        Self(plan.into())
    }
}

#[pymethods]
impl PyPlan {
    #[new]
    fn new(py: Python<'_>, bytes: &[u8]) -> PyResult<Self> {
        wait(py, || Plan::from_bytes(bytes, None).map(Self::of))
    }

    #[getter]
    fn records(&self) -> u64 {
        self.0.info().records
    }

    #[getter]
    fn has_files(&self) -> bool {
        self.0.info().files > 0
    }

    #[getter]
    fn record_kind(&self) -> &str {
        &self.0.info().record_kind
    }

    /// The indices of a map-style data set that pass the holdouts in `options`.
    #[staticmethod]
    fn held_indices(length: u64, options: &str) -> PyResult<Vec<u64>> {
        let holdouts = ReadOptions::from_json(options).map(|it| it.holdouts);
        let sieves = holdouts.and_then(|it| Sieve::of_files(&it, &[("", length)]));
        let sieves = sieves.map_err(storage_error).map_err(exception)?;
        Ok(sieves[0].kept(0..length).collect())
    }

    fn warnings(&self) -> Vec<String> {
        self.0.warnings()
    }

    fn locate(&self, id: u64) -> Option<(String, u64)> {
        self.0.locate(id)
    }
}

#[pyclass(frozen, name = "Indexing", module = "croupier._native")]
pub struct PyIndexing(Indexing);

#[pymethods]
impl PyIndexing {
    #[new]
    fn new(dataset: DatasetItems) -> PyResult<Self> {
        Indexing::new(&dataset.into_dataset()?)
            .map(Self)
            .map_err(exception)
    }

    fn listing(&self, py: Python<'_>) -> PyResult<(Vec<u8>, Option<String>)> {
        wait(py, || self.0.list())
    }

    fn survey(&self, py: Python<'_>, listing: &[u8]) -> PyResult<Vec<u8>> {
        wait(py, || self.0.survey(listing))
    }

    fn index(
        &self,
        py: Python<'_>,
        listing: &[u8],
        rank: usize,
        surveys: Vec<Vec<u8>>,
    ) -> PyResult<Vec<u8>> {
        wait(py, || self.0.index(listing, rank, &surveys))
    }

    fn keep(
        &self,
        py: Python<'_>,
        rank: usize,
        surveys: Vec<Vec<u8>>,
        shares: Vec<Vec<u8>>,
    ) -> PyResult<()> {
        wait(py, || self.0.keep(rank, &surveys, &shares))
    }

    fn least_chunks(&self) -> u64 {
        self.0.least_chunks()
    }

    #[staticmethod]
    fn check_chunks(least: u64) -> PyResult<()> {
        ChunkCount::check(least).map_err(exception)
    }

    fn progress(&self) -> (u64, u64) {
        self.0.progress()
    }

    fn stop(&self) {
        self.0.stop();
    }

    fn plan(&self, py: Python<'_>, listing: &[u8], shares: Vec<Vec<u8>>) -> PyResult<PyPlan> {
        wait(py, || self.0.plan(listing, &shares).map(PyPlan::of))
    }
}

#[pyclass(frozen, name = "Readers", module = "croupier._native")]
pub struct PyReaders(pub Unshared<Readers>);

#[pymethods]
impl PyReaders {
    #[new]
    fn new(py: Python<'_>, options: OptionItems) -> PyResult<Self> {
        let options = options.into_options()?;
        Ok(Self(Unshared::new(wait(py, || Readers::new(&options))?)))
    }

    fn can_open(&self, py: Python<'_>, location: &str) -> PyResult<bool> {
        wait(py, || Ok(self.0.get()?.can_open(location)))
    }
}
