//! Times one rank's waits. All of a step that has no other cause is decoding.

use std::sync::Arc;

use croupier_client::WaitTimer;
use croupier_plan::{Cause, WaitMeter};
use pyo3::prelude::*;

/// The fields of `Waits`.
type WaitItems = (f64, u32, &'static str, f64, f64, f64, f64, f64);

#[pyclass(frozen, name = "WaitTimer", module = "croupier._native")]
pub struct PyWaitTimer(pub Arc<WaitTimer>);

/// Counts the time that `read` takes as reading.
pub fn reading<T>(timer: &WaitTimer, read: impl FnOnce() -> T) -> T {
    timer.switch(Cause::Decoding, Cause::Reading);
    let result = read();
    timer.switch(Cause::Reading, Cause::Decoding);
    result
}

#[pymethods]
impl PyWaitTimer {
    #[new]
    fn new(rank: u32) -> Self {
        Self(WaitTimer::new(WaitMeter::of_rank(rank)).into())
    }

    fn begin(&self) {
        self.0.begin(Cause::Decoding);
    }

    fn end(&self) {
        self.0.end();
    }

    /// The ranks exchange numbers while they wait for the master, which then stays the cause.
    fn await_ranks(&self, waits: bool) {
        self.set(Cause::OtherRanks, waits);
    }

    fn await_master(&self, waits: bool) {
        self.set(Cause::Master, waits);
    }

    fn packed(&self) -> u64 {
        self.0.packed()
    }

    fn agree(&self, maximum: u64) {
        self.0.agree(maximum);
    }

    fn summary(&self) -> Option<WaitItems> {
        let waits = self.0.status()?;
        Some((
            waits.share,
            waits.slowest_rank(),
            waits.main_cause(),
            waits.reading,
            waits.decoding,
            waits.master,
            waits.other_ranks,
            waits.window_ms as f64 / 1000.0,
        ))
    }
}

impl PyWaitTimer {
    fn set(&self, cause: Cause, waits: bool) {
        match waits {
            true => self.0.switch(Cause::Decoding, cause),
            false => self.0.switch(cause, Cause::Decoding),
        };
    }
}
