//! Limits that masters enforce and clients stay within. Each is well above real use.

use crate::Error;

/// Jobs on one master.
pub const JOBS: usize = 10_000;
/// Trainers in one job.
pub const TRAINERS: usize = 20_000;
/// Trainers of one job that have fallen silent, and whose late commits would still count.
pub const ABSENT_TRAINERS: usize = 2000;
/// Records in a data set.
pub const RECORDS: u64 = 1 << 48;
/// Chunks in a data set.
pub const CHUNKS: usize = 128_000_000;
/// Tasks in a data set.
pub const TASKS: u64 = 100_000_000;
/// The highest pass, lease id or token that a request may name.
pub const COUNTER: u64 = 1 << 53;
/// Leases that one trainer holds, counting those that only await its commits.
pub const LEASES: usize = 4096;
/// Leases in one reply.
pub const LEASES_PER_REPLY: usize = 64;
/// Chunks in one lease. A longer task is dealt as several leases.
pub const PIECES: usize = 256;
/// Separate ranges in one heartbeat or position, or pending with one trainer.
pub const RANGES: usize = 100_000;
/// Bytes in the name of a job or a trainer.
pub const NAME_BYTES: usize = 256;
/// Bytes in a file pattern. No path is longer.
pub const PATTERN_BYTES: usize = 4096;
/// Bytes kept of a failure's cause.
pub const CAUSE_BYTES: usize = 512;
/// Different causes kept for a pass. The rest are counted together.
pub const CAUSES: usize = 16;
/// Different causes kept for the list of a pass's failed records.
pub const LISTED_CAUSES: usize = 1000;
/// Ledgers kept for a job.
pub const LEDGERS: usize = 100;
/// Bytes in a request.
pub const REQUEST_BYTES: usize = 16 << 20;
/// Bytes in a reply. One record can be as large as a chunk.
pub const REPLY_BYTES: usize = 1 << 30;

/// Refuses a `count` of `what` that is above `limit`.
pub fn check<T: PartialOrd + std::fmt::Display>(
    what: &str,
    count: T,
    limit: T,
) -> Result<(), Error> {
    if count > limit {
        return Err(Error::LimitExceeded(format!(
            "{what}: {count} is above the limit of {limit}"
        )));
    }
    Ok(())
}
