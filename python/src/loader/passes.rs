//! Where a Loader's next iteration starts. The Loader's states are kept as opaque Python objects.

use std::sync::Arc;

use croupier_loader::Passes;
use pyo3::prelude::*;
use pyo3::types::PyType;

use crate::blocking::exception;

type LoaderState = Py<PyAny>;

#[pyclass(name = "Passes", module = "croupier._native")]
pub struct PyPasses(Passes<Arc<LoaderState>>);

fn given(py: Python<'_>, state: Option<Arc<LoaderState>>) -> Option<LoaderState> {
    state.map(|state| state.clone_ref(py))
}

#[pymethods]
impl PyPasses {
    #[new]
    fn new(carried: &[u8]) -> Self {
        Self(Passes::new(carried))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (Vec<u8>,)) {
        (py.get_type::<Self>(), (self.0.carried(),))
    }

    fn is_stepping(&self) -> bool {
        self.0.is_stepping()
    }

    fn look_origin(&self, py: Python<'_>) -> Option<(u64, LoaderState)> {
        let (pass, origin) = self.0.look_origin()?;
        Some((pass, origin.clone_ref(py)))
    }

    fn before_iteration(
        &mut self,
        py: Python<'_>,
        caller: i64,
        upcoming: LoaderState,
    ) -> Option<LoaderState> {
        given(py, self.0.before_iteration(caller, upcoming.into()))
    }

    fn begin(
        &mut self,
        caller: i64,
        pass: u64,
        origin: LoaderState,
        unfinished: Option<LoaderState>,
    ) {
        (self.0).begin(caller, pass, origin.into(), unfinished.map(Arc::new));
    }

    fn begin_stepping(&mut self) {
        self.0.begin_stepping();
    }

    fn forget_looks(&mut self) {
        self.0.forget_looks();
    }

    fn close_iteration(&mut self) {
        self.0.close_iteration();
    }

    fn undo_looks(&mut self, py: Python<'_>, goes_on: bool) -> Option<LoaderState> {
        given(py, self.0.undo_looks(goes_on))
    }

    fn before_peek(&mut self, py: Python<'_>) -> Option<LoaderState> {
        given(py, self.0.before_peek())
    }

    fn state_to_save(&self, py: Python<'_>) -> Option<LoaderState> {
        given(py, self.0.state_to_save())
    }

    fn restart_looks_at(&mut self, origin: LoaderState) {
        self.0.restart_looks_at(origin.into());
    }

    fn before_set_epoch(&mut self, py: Python<'_>, epoch: u64) -> Option<LoaderState> {
        given(py, self.0.before_set_epoch(epoch))
    }

    fn set_epoch(&mut self, epoch: u64) -> bool {
        self.0.set_epoch(epoch)
    }

    fn take_spent(&mut self) -> bool {
        self.0.take_spent()
    }

    fn load(&mut self, pass: u64, step: u64) {
        self.0.load(pass, step);
    }

    fn check_may_go_on(&self, pass: u64, step: u64) -> PyResult<()> {
        self.0.check_may_go_on(pass, step).map_err(exception)
    }

    fn yield_pass(&mut self, pass: u64) {
        self.0.yield_pass(pass);
    }

    fn is_unread(&self, pass: u64) -> bool {
        self.0.is_unread(pass)
    }
}
