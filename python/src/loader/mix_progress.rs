//! Where a Loader that mixes or packs stands.

use croupier_plan::{MixProgress, Packing};
use pyo3::prelude::*;

use super::source::PyPlan;
use crate::blocking::exception;

/// A source's name, and its share, passes, records, tokens, drops, failures, cuts and cut tokens.
type AccountItems = (String, (f64, u64, u64, u64, u64, u64, u64, u64));

/// A row's length, and whether documents are split.
fn packing((length, splits): (u64, bool)) -> PyResult<Packing> {
    Packing::new(length, splits).map_err(exception)
}

#[pyclass(name = "MixProgress", module = "croupier._native")]
pub struct PyMixProgress(pub MixProgress);

#[pymethods]
impl PyMixProgress {
    #[staticmethod]
    fn of_mix(
        sources: Vec<(String, f64, Py<PyPlan>)>,
        pack: Option<(u64, bool)>,
    ) -> PyResult<Self> {
        let sources = sources.into_iter();
        let sources = sources.map(|(name, weight, plan)| (name, weight, plan.get().0.clone()));
        let progress = MixProgress::of_mix(sources.collect(), pack.map(packing).transpose()?);
        progress.map(Self).map_err(exception)
    }

    #[staticmethod]
    fn of_one(name: String, plan: &PyPlan, pack: (u64, bool)) -> PyResult<Self> {
        let progress = MixProgress::of_one(name, plan.0.clone(), packing(pack)?);
        progress.map(Self).map_err(exception)
    }

    #[staticmethod]
    fn check_weights(weights: Vec<(String, f64)>) -> PyResult<()> {
        let weights: Vec<_> = weights.iter().map(|each| (&*each.0, each.1)).collect();
        MixProgress::check_weights(&weights).map_err(exception)
    }

    #[staticmethod]
    fn check_pack(pack: (u64, bool)) -> PyResult<()> {
        packing(pack).map(drop)
    }

    fn load(&self, bytes: &[u8]) -> PyResult<(Self, Vec<String>)> {
        let (progress, missing) = self.0.load(bytes).map_err(exception)?;
        Ok((Self(progress), missing))
    }

    fn __bytes__(&self) -> Vec<u8> {
        self.0.to_bytes()
    }

    fn copy(&self) -> Self {
        Self(self.0.clone())
    }

    /// In the order of the sources.
    fn accounts(&self) -> Vec<AccountItems> {
        let accounts = self.0.sources().iter().map(|source| {
            let it = source.status("");
            let (given, lost) = ((it.records, it.tokens), (it.dropped, it.failed));
            let numbers = (
                it.weight,
                it.passes,
                given.0,
                given.1,
                lost.0,
                lost.1,
                it.cut,
                it.cut_tokens,
            );
            (it.name, numbers)
        });
        accounts.collect()
    }

    #[getter]
    fn pass_number(&self) -> u64 {
        self.0.pass()
    }

    #[getter]
    fn step(&self) -> u64 {
        self.0.step()
    }

    #[getter]
    fn steps(&self) -> u64 {
        self.0.steps()
    }

    #[getter]
    fn is_begun(&self) -> bool {
        self.0.is_begun()
    }

    fn replace_seed(&mut self, seed: u64) -> Option<u64> {
        self.0.replace_seed(seed)
    }

    fn end_pass(&mut self) {
        self.0.end_pass();
    }

    fn set_epoch(&mut self, pass: u64) -> PyResult<()> {
        self.0.set_epoch(pass).map_err(exception)
    }
}
