//! The limits that `docs/reference/limits.md` states.

use crate::error::Error;

/// The most files that one data set may have.
pub const MAX_FILES: usize = 4_000_000;

/// The most chunks that one data set may have.
pub const MAX_CHUNKS: usize = 128_000_000;

/// The most bytes that a chunk may take, stored or decompressed. It bounds a record too.
pub const MAX_CHUNK_BYTES: usize = 256 << 20;

/// The most bytes that the rows of a Parquet or Arrow chunk may take: all that a block can hold. A
/// Parquet chunk is cut by its row group's average row, and its own rows can be far larger.
pub(crate) const MAX_BLOCK_BYTES: usize = u32::MAX as usize;

/// Keeps a block's table of offsets within [`MAX_CHUNK_BYTES`] as well.
pub(crate) const MAX_CHUNK_RECORDS: u32 = (MAX_CHUNK_BYTES / 8) as u32;

/// The size at which we end a chunk, when writing and when indexing a format that has none.
pub const TARGET_CHUNK_BYTES: usize = 1 << 20;

/// The error for passing [`MAX_CHUNK_BYTES`]. `what` starts the sentence, as "a record runs" does.
pub(crate) fn too_large(offset: u64, what: &str) -> Error {
    Error::invalid(format!(
        "{what} past the limit of {} MiB; if the file is not damaged, write it again in smaller pieces",
        MAX_CHUNK_BYTES >> 20
    ))
    .at(offset)
}
