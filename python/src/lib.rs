//! `croupier._native`: converts between Python and the Rust crates, and decides nothing.
//!
//! `croupier/_native.pyi` describes it for Python.

mod client;
mod fork;
mod iterators;
mod master;
mod position;
mod waiting;
mod writer;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `croupier` command, and returns its exit status.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| croupier::main(arguments))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<client::PyClient>()?;
    module.add_class::<master::PyMaster>()?;
    module.add_class::<position::PyPosition>()?;
    module.add_class::<position::PyTaken>()?;
    module.add_class::<writer::PyWriter>()?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    fork::watch(module)
}
