//! The machine has no clock, so its callers tell it the time.

/// A time in milliseconds, from any start.
pub type Millis = u64;
