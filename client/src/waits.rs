//! Times a caller's waits, for the caller and for the thread that sends heartbeats.

use std::time::Instant;

use croupier_plan::{Cause, WaitMeter};
use croupier_proto::v1::WaitStatus;
use croupier_records::sync::Mutex;

/// A [`WaitMeter`] with a clock.
pub struct WaitTimer {
    began: Instant,
    meter: Mutex<WaitMeter>,
}

impl WaitTimer {
    /// Gives `meter` the time from now on.
    pub fn new(meter: WaitMeter) -> Self {
        Self {
            began: Instant::now(),
            meter: Mutex::new(meter),
        }
    }

    /// A caller begins to wait.
    pub fn begin(&self, cause: Cause) {
        self.meter.lock().begin(self.began.elapsed(), cause);
    }

    /// A caller has stopped waiting.
    pub fn end(&self) {
        self.meter.lock().end(self.began.elapsed());
    }

    /// If the current wait's cause is `from`, changes the cause to `to` and returns true.
    pub fn switch(&self, from: Cause, to: Cause) -> bool {
        let mut meter = self.meter.lock();
        let applies = meter.cause() == Some(from);
        if applies {
            meter.switch(self.began.elapsed(), to);
        }
        applies
    }

    /// As [`WaitMeter::packed`].
    pub fn packed(&self) -> u64 {
        self.meter.lock().packed(self.began.elapsed())
    }

    /// As [`WaitMeter::agree`].
    pub fn agree(&self, maximum: u64) {
        self.meter.lock().agree(maximum);
    }

    /// As [`WaitMeter::status`].
    pub fn status(&self) -> Option<WaitStatus> {
        self.meter.lock().status(self.began.elapsed())
    }
}
