//! A Loader's progress, which its saved state holds.

use croupier_client::Position;
use croupier_loader::Progress;
use croupier_plan::{MixProgress, Packing, Shape};
use pyo3::prelude::*;

use super::source::PyPlan;
use crate::blocking::exception;

/// A source's name, and its share, passes, records, tokens, drops, failures, cuts and cut tokens.
type AccountItems = (String, (f64, u64, u64, u64, u64, u64, u64, u64));

/// The ranks, this rank, the batch size and `drop_last`.
#[derive(Clone, Copy, FromPyObject)]
pub struct ShapeItems(usize, usize, u64, bool);

impl From<ShapeItems> for Shape {
    fn from(ShapeItems(ranks, rank, batch_size, drop_last): ShapeItems) -> Self {
        Self {
            ranks,
            rank,
            batch_size,
            drop_last,
        }
    }
}

/// A row's length, and whether documents are split.
fn packing((length, splits): (u64, bool)) -> PyResult<Packing> {
    Packing::new(length, splits).map_err(exception)
}

#[pyclass(name = "Progress", module = "croupier._native")]
pub struct PyProgress(pub Progress);

#[pymethods]
impl PyProgress {
    #[staticmethod]
    fn of_pass(plan: &PyPlan) -> Self {
        Self(Progress::Pass(croupier_plan::Progress::new(plan.0.clone())))
    }

    #[staticmethod]
    fn of_mix(
        sources: Vec<(String, f64, Py<PyPlan>)>,
        pack: Option<(u64, bool)>,
    ) -> PyResult<Self> {
        let sources = sources.into_iter();
        let sources = sources.map(|(name, weight, plan)| (name, weight, plan.get().0.clone()));
        let mix = MixProgress::of_mix(sources.collect(), pack.map(packing).transpose()?);
        Ok(Self(Progress::Mix(mix.map_err(exception)?)))
    }

    #[staticmethod]
    fn of_one(name: String, plan: &PyPlan, pack: Option<(u64, bool)>) -> PyResult<Self> {
        let mix = MixProgress::of_one(name, plan.0.clone(), pack.map(packing).transpose()?);
        Ok(Self(Progress::Mix(mix.map_err(exception)?)))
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

    #[staticmethod]
    fn steps_for(records: u64, shape: ShapeItems) -> u64 {
        Shape::from(shape).steps(records)
    }

    fn load(&self, bytes: &[u8], step: u64, shape: ShapeItems) -> PyResult<(Self, Vec<String>)> {
        let (progress, missing) = self.0.load(bytes, step, shape.into()).map_err(exception)?;
        Ok((Self(progress), missing))
    }

    fn __bytes__(&self) -> Vec<u8> {
        self.0.to_bytes()
    }

    fn copy(&self) -> Self {
        Self(self.0.clone())
    }

    fn on(&mut self, plan: &PyPlan) -> PyResult<Self> {
        let pass = self.0.of_pass().map_err(exception)?;
        Ok(Self(Progress::Pass(pass.on(plan.0.clone()))))
    }

    fn accounts(&self) -> Vec<AccountItems> {
        let accounts = self.0.accounts().into_iter().map(|it| {
            let numbers = (
                it.weight,
                it.passes,
                it.records,
                it.tokens,
                it.dropped,
                it.failed,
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
    fn consumed(&mut self) -> PyResult<u64> {
        let pass = self.0.of_pass().map_err(exception)?;
        Ok(pass.start().consumed() + pass.cursor())
    }

    #[getter]
    fn is_begun(&self) -> bool {
        self.0.is_begun()
    }

    #[getter]
    fn default_lanes(&self) -> usize {
        self.0.lane_count(None)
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

    fn follow(&mut self, position: &[u8]) -> PyResult<()> {
        let position = Position::from_bytes(position).map_err(exception)?;
        self.0.of_pass().map_err(exception)?.follow(position);
        Ok(())
    }
}
