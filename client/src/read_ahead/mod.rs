//! Reading chunks ahead of the caller, within a budget of memory.
//!
//! This module knows nothing of leases or lanes. A [`ReadQueue`] says what is read next.

mod chunks;
mod files;
mod records;
mod threads;

pub use chunks::{CHUNKS_AHEAD, Chunks};
pub use chunks::{ReadFailure, Slot};
pub use files::{FileReader, retry_pauses};
pub use records::Records;
pub use threads::{ReadQueue, ReaderThreads};
