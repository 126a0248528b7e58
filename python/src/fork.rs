//! A forked child inherits objects without their threads. Using or dropping such an object could
//! hang the child.

use std::sync::atomic::{AtomicU64, Ordering};

use croupier_client::Error;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

/// Counts forks. It stands in for the process id, which would cost a system call for each record.
static FORKS: AtomicU64 = AtomicU64::new(0);

#[pyfunction]
fn count_fork() {
    FORKS.fetch_add(1, Ordering::Relaxed);
}

pub fn watch(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    let hooks = [("after_in_child", wrap_pyfunction!(count_fork, module)?)].into_py_dict(py)?;
    py.import("os")?
        .call_method("register_at_fork", (), Some(&hooks))?;
    Ok(())
}

/// A value that only the process which made it can use. A forked child leaks its copy.
pub struct Unshared<T> {
    value: Option<T>,
    forks: u64,
}

impl<T> Unshared<T> {
    pub fn new(value: T) -> Self {
        Self {
            value: Some(value),
            forks: FORKS.load(Ordering::Relaxed),
        }
    }

    #[inline]
    pub fn inherited(&self) -> bool {
        self.forks != FORKS.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn get(&self) -> Result<&T, Error> {
        self.value
            .as_ref()
            .filter(|_| !self.inherited())
            .ok_or_else(forked)
    }

    pub fn get_mut(&mut self) -> Result<&mut T, Error> {
        let is_own = !self.inherited();
        self.value.as_mut().filter(|_| is_own).ok_or_else(forked)
    }

    /// Lets go of the value now.
    pub fn close(&mut self) {
        let value = self.value.take();
        if self.inherited() {
            std::mem::forget(value);
        }
    }
}

fn forked() -> Error {
    Error::Closed("this object was made before a fork; make a new one in this process".to_owned())
}

impl<T> Drop for Unshared<T> {
    fn drop(&mut self) {
        self.close();
    }
}
