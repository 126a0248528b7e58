//! How a command ended.

/// Ordered from best to worst, so that the outcome of several trainers is their maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done,
    FailedTasks,
    Error,
    Usage,
    Signal(i32),
}

impl Exit {
    pub fn status(self) -> u8 {
        match self {
            Exit::Done => 0,
            Exit::Error => 1,
            Exit::Usage => 2,
            Exit::FailedTasks => 3,
            Exit::Signal(number) => 128 + number as u8,
        }
    }
}
