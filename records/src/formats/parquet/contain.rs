//! Turns the `parquet` crate's errors and panics into errors of ours.

use std::cell::Cell;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::error::{Error, Result};

thread_local!(static IS_CONTAINED: Cell<bool> = const { Cell::new(false) });

/// Calls a decoder on the bytes of `what`, which lie at `offset`.
pub(super) fn contain<T, E: Display>(
    offset: u64,
    what: impl Display,
    decode: impl FnOnce() -> Result<T, E>,
) -> Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        // A backtrace would look like a crash. All other panics are reported as they were.
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_CONTAINED.get() {
                report(panic);
            }
        }));
    });
    let outer = IS_CONTAINED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    IS_CONTAINED.set(outer);
    let cause = match outcome {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "its parts contradict each other".to_owned(),
    };
    let cause = cause.rsplit("Parquet error: ").next().unwrap_or_default();
    let message = format!("{what} cannot be decoded ({cause:.300})");
    Err(Error::damaged(offset, message))
}
