//! The units, ids and settings that all of the queue shares.

/// A time or a duration in milliseconds. Times never go back while a queue runs, and are close
/// to Unix time so that a pass's duration survives a restart.
pub type Millis = u64;
/// Pairs a reply with its command.
pub type Ticket = u64;
/// Names a job in the store. Never used twice.
pub(crate) type JobId = u64;

/// The master's settings for all its jobs.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// How long a trainer may be silent.
    pub trainer_timeout: Millis,
    /// How long a trainer may consume nothing while another waits.
    pub task_timeout: Millis,
    /// How many failures in a row move a range to failed.
    pub max_failures: u32,
}
