//! How large to make the chunks of tar archives, Arrow files and token files: a sixteenth of the
//! file, between 1 and 6 MiB. Positions depend on the cuts, so the rule can never change.

use crate::limits::TARGET_CHUNK_BYTES;

/// With this many chunks each, a million files make under 20 million chunks.
const CHUNKS_PER_FILE: u64 = 16;
/// At this size, 100 TB make under 20 million chunks. Larger chunks would shuffle worse and take
/// more memory.
pub(super) const LARGEST_TARGET_BYTES: u64 = 6 << 20;

/// A chunk ends with the record that brings it to this size.
pub(super) fn target_bytes(file_bytes: u64) -> u64 {
    (file_bytes.div_ceil(CHUNKS_PER_FILE)).clamp(TARGET_CHUNK_BYTES as u64, LARGEST_TARGET_BYTES)
}

#[test]
fn a_hundred_terabytes_in_equal_files_fit_twenty_million_chunks() {
    for files in [1, 1000, 33_333, 200_000, 900_000, 990_000, 1_000_000] {
        let bytes: u64 = 100_000_000_000_000 / files;
        assert!(files * bytes.div_ceil(target_bytes(bytes)) <= 20_000_000);
    }
}
