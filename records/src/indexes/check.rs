//! Checks an index that no scan of this process has made.

use crate::error::{Error, Result};
use crate::formats::{Layout, Reader};
use crate::indexes::index::FileIndex;
use crate::limits::{MAX_CHUNK_BYTES, MAX_CHUNK_RECORDS};

/// Refuses an index that no scan of a file of `size` bytes could give. Reading checks the rest.
pub(crate) fn check_index(index: &FileIndex, size: u64) -> Result<()> {
    let layout = Layout::named(&index.format)?;
    let require = |holds: bool, what: &str| match holds {
        true => Ok(()),
        false => Err(Error::invalid(format!("{what} is impossible"))),
    };
    let is_window = |tokens: u64| tokens <= MAX_CHUNK_BYTES as u64;
    let (window, remainder) = (layout.options.window, layout.options.remainder);
    require(layout.options.selection.is_none(), "its selection")?;
    require(window != Some(0), "its window")?;
    require(remainder.is_none_or(is_window), "its remainder")?;
    let mut counts = index.chunks.iter().map(|chunk| chunk.records);
    let is_count = |records| (1..=MAX_CHUNK_RECORDS).contains(&records);
    require(counts.all(is_count), "a chunk's number of records")?;
    if matches!(layout.format.reader, Reader::Seeking { .. }) {
        // A seeking format defines its own offsets, so only check that sizes can be summed safely.
        let mut sizes = index.chunks.iter().map(|chunk| chunk.size);
        return require(sizes.all(|size| size < 1 << 36), "a chunk's size");
    }
    let is_packed = layout.codec.is_some();
    require(index.streamed == is_packed, "its compression")?;
    let mut end = 0;
    for chunk in index.chunks.iter() {
        let sizes = 1..=MAX_CHUNK_BYTES as u64;
        require(sizes.contains(&chunk.size), "a chunk's size")?;
        require((end..1 << 63).contains(&chunk.offset), "a chunk's offset")?;
        end = chunk.offset + chunk.size;
    }
    require(is_packed || end <= size, "a chunk's offset")
}
