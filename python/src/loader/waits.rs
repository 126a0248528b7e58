//! Times one rank's waits.

use std::sync::Arc;

use croupier_loader::RankWaits;
use croupier_plan::Cause;
use pyo3::prelude::*;

/// The fields of `Waits`.
type WaitItems = (f64, u32, &'static str, f64, f64, f64, f64, f64);

#[pyclass(frozen, name = "WaitTimer", module = "croupier._native")]
pub struct PyWaitTimer(pub Arc<RankWaits>);

#[pymethods]
impl PyWaitTimer {
    #[new]
    fn new(rank: u32) -> Self {
        Self(RankWaits::new(rank).into())
    }

    fn begin(&self) {
        self.0.begin();
    }

    fn end(&self) {
        self.0.timer.end();
    }

    /// Starts or ends a wait for the other ranks. If that happens during a wait for the master, the
    /// master stays the cause.
    fn await_ranks(&self, waits: bool) {
        self.0.set(Cause::OtherRanks, waits);
    }

    fn await_master(&self, waits: bool) {
        self.0.set(Cause::Master, waits);
    }

    fn packed(&self) -> u64 {
        self.0.timer.packed()
    }

    fn agree(&self, maximum: u64) {
        self.0.timer.agree(maximum);
    }

    fn summary(&self) -> Option<WaitItems> {
        let waits = self.0.timer.status()?;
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
