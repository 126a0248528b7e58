//! `croupier._native`: converts between Python and the Rust crates, and decides nothing.
//!
//! `croupier/_native.pyi` describes it for Python.

mod blocking;
mod client;
mod columns;
mod fork;
mod items;
mod iterators;
mod loader;
mod map;
mod taken;
mod values;
mod writer;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `croupier` command, and returns its exit status.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| croupier::main(arguments))
}

/// `text` without the queries and passwords of the URLs in it.
#[pyfunction]
fn without_secrets(text: &str) -> String {
    croupier_records::without_secrets(text)
}

/// Makes the process exit with status 1, once Python has run its exit handlers and closed its
/// files.
#[pyfunction]
#[allow(unsafe_code)]
fn fail_at_exit() {
    extern "C" fn fail() {
        std::process::exit(1);
    }
    // SAFETY: the GIL is held, and `fail` uses nothing of the interpreter, which is gone by then.
    if unsafe { pyo3::ffi::Py_AtExit(Some(fail)) } != 0 {
        fail();
    }
}

/// The descriptor of an empty file in memory. conda's builds of Python lack `os.memfd_create`.
#[cfg(target_os = "linux")]
#[pyfunction]
fn memory_file() -> std::io::Result<i32> {
    let file = rustix::fs::memfd_create("croupier", rustix::fs::MemfdFlags::CLOEXEC)?;
    Ok(std::os::fd::IntoRawFd::into_raw_fd(file))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<client::PyClient>()?;
    module.add_class::<taken::PyTaken>()?;
    module.add_class::<writer::PyWriter>()?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add_function(wrap_pyfunction!(fail_at_exit, module)?)?;
    #[cfg(target_os = "linux")]
    module.add_function(wrap_pyfunction!(memory_file, module)?)?;
    module.add_function(wrap_pyfunction!(values::unpack_row, module)?)?;
    module.add_function(wrap_pyfunction!(without_secrets, module)?)?;
    loader::add_to(module)?;
    map::add_to(module)?;
    fork::watch(module)
}
