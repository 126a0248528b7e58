//! TFRecord: an 8-byte length, its checksum, the data, and the data's checksum.

use super::framing::{self, Frame};
use super::{Format, masked_crc32c, word};
use crate::block::{Block, Span};
use crate::error::{Error, Result};
use crate::index::Chunk;

pub(super) const FORMAT: Format = Format {
    name: "tfrecord",
    signature: |head| head.len() >= HEADER_BYTES && measure(head, 0).is_ok(),
    extensions: &[],
    refines: None,
    scan: |input| framing::scan(input, |bytes, offset, _| measure(bytes, offset)),
    decode,
};

const HEADER_BYTES: usize = 12;
const FOOTER_BYTES: usize = 4;

/// Leaves the data's checksum to [`decode`], so that damage there costs one chunk, not the file.
#[inline]
fn measure(bytes: &[u8], offset: u64) -> Result<Frame> {
    let framing = (HEADER_BYTES + FOOTER_BYTES) as u64;
    let (Some(length), Some(checksum)) = (bytes.first_chunk::<8>(), word(bytes, 8)) else {
        return Ok(Frame::Needs(framing));
    };
    if masked_crc32c(length) != checksum {
        return Err(Error::damaged(
            offset,
            "a record's length fails its checksum",
        ));
    }
    let size = u64::from_le_bytes(*length).saturating_add(framing);
    Ok(if size > bytes.len() as u64 {
        Frame::Needs(size)
    } else {
        Frame::Record(size as usize)
    })
}

fn decode(bytes: Vec<u8>, chunk: &Chunk) -> Result<Block> {
    framing::check_digest(&bytes, chunk)?;
    let mut spans = framing::spans_for(&bytes, chunk);
    let mut start = 0;
    while start < bytes.len() {
        let offset = chunk.offset + start as u64;
        let Frame::Record(size) = measure(&bytes[start..], offset)? else {
            return Err(Error::changed(offset, "a record overruns its chunk"));
        };
        let data = start + HEADER_BYTES..start + size - FOOTER_BYTES;
        if word(&bytes, data.end) != Some(masked_crc32c(&bytes[data.clone()])) {
            return Err(Error::damaged(offset, "a record fails its checksum"));
        }
        spans.push(Span::new(data));
        start += size;
    }
    framing::finish(bytes, spans, chunk)
}
