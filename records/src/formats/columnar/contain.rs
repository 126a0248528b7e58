//! Turns the errors and panics of the `parquet` and `arrow` crates into errors of ours.

use std::cell::Cell;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::error::{Error, ErrorKind, Result};

thread_local!(static IS_CONTAINED: Cell<bool> = const { Cell::new(false) });

/// Calls a decoder on the bytes of `what`, which lie at `offset`.
pub(crate) fn contain<T, E: Display>(
    offset: u64,
    what: impl Display,
    decode: impl FnOnce() -> Result<T, E>,
) -> Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        // Silence contained panics, which would look like crashes. Report all others as before.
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
    Err(match cause.contains("checksum") {
        true => Error::damaged(offset, message),
        false => malformed(offset, message),
    })
}

/// For bytes that break their format's rules. Old writers broke some, and pyarrow forgives them.
pub(crate) fn malformed(offset: u64, cause: impl Display) -> Error {
    let message = format!(
        "{cause}; the file may be damaged, or be as an old writer wrote it. If pyarrow reads it, \
         write it again, as with pq.write_table(pq.read_table(old), new); \
         if not, restore it from a good copy, or leave it out"
    );
    Error::new(ErrorKind::Damaged, message).at(offset)
}
