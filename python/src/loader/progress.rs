//! Where a Loader stands.

use croupier_client::Position;
use croupier_plan::{Progress, Shape};
use pyo3::prelude::*;

use super::source::PyPlan;
use crate::blocking::exception;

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

#[pyclass(name = "Progress", module = "croupier._native")]
pub struct PyProgress(pub Progress);

#[pymethods]
impl PyProgress {
    #[new]
    fn new(plan: &PyPlan) -> Self {
        Self(Progress::new(plan.0.clone()))
    }

    #[staticmethod]
    fn load(plan: &PyPlan, bytes: &[u8], step: u64, shape: ShapeItems) -> PyResult<Self> {
        let progress = Progress::from_bytes(plan.0.clone(), bytes, step, shape.into());
        progress.map(Self).map_err(exception)
    }

    #[staticmethod]
    fn steps_for(records: u64, shape: ShapeItems) -> u64 {
        Shape::from(shape).steps(records)
    }

    fn __bytes__(&self) -> Vec<u8> {
        self.0.to_bytes()
    }

    fn copy(&self) -> Self {
        Self(self.0.clone())
    }

    fn on(&self, plan: &PyPlan) -> Self {
        Self(self.0.on(plan.0.clone()))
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
    fn consumed(&self) -> u64 {
        self.0.start().consumed() + self.0.cursor()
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

    fn follow(&mut self, position: &[u8]) -> PyResult<()> {
        self.0
            .follow(Position::from_bytes(position).map_err(exception)?);
        Ok(())
    }
}
