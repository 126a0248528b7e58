//! Blocking calls: they release the GIL, stop for signals, and end in Python's exceptions.

use std::cell::RefCell;

use croupier_client::Error;
use pyo3::prelude::*;

const ERRORS: &str = "croupier._errors";

thread_local! {
    /// What a signal handler or a warning filter raised while this thread was inside the client.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

fn call_python(call: impl FnOnce(Python<'_>) -> PyResult<()>) {
    if let Some(Err(raised)) = Python::try_attach(call) {
        RAISED.with_borrow_mut(|first| {
            first.get_or_insert(raised);
        });
    }
}

pub fn interrupted() -> bool {
    call_python(|py| py.check_signals());
    RAISED.with_borrow(Option::is_some)
}

pub fn warn(message: &str) {
    call_python(|py| {
        py.import(ERRORS)?
            .call_method1("warn", (message,))
            .map(drop)
    });
}

pub fn exception(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let arguments = (error.reason(), error.to_string());
    Python::attach(|py| {
        let made = py
            .import(ERRORS)
            .and_then(|errors| errors.call_method1("from_reason", arguments));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

pub fn wait<T: Send>(
    py: Python<'_>,
    call: impl FnOnce() -> Result<T, Error> + Send,
) -> PyResult<T> {
    let result = py.detach(call);
    RAISED.take().map_or_else(|| result.map_err(exception), Err)
}

/// Like `wait`, but delivered records must reach the caller. So if a signal handler raises during a
/// wait that gives records, the exception is kept for the next call.
pub fn wait_for_records<T: Send>(
    py: Python<'_>,
    call: impl FnOnce() -> Result<Option<T>, Error> + Send,
) -> PyResult<Option<T>> {
    RAISED.take().map_or(Ok(()), Err)?;
    // Under `list()` no Python code runs between short waits, so nothing else checks for Ctrl-C.
    py.check_signals()?;
    match py.detach(call) {
        Ok(Some(records)) => Ok(Some(records)),
        other => RAISED.take().map_or_else(|| other.map_err(exception), Err),
    }
}
