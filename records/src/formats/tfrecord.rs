//! TFRecord: an 8-byte length, its checksum, the data, and the data's checksum.

use std::ops::Range;

use super::framing::{self, Frame, LongRecord};
use super::{Format, Meter, Reader, masked_crc32c, word};
use crate::error::{Error, Result};
use crate::formats::block::{Block, Span};
use crate::formats::row::RecordKind;
use crate::indexes::index::Chunk;

pub(super) const FORMAT: Format = Format {
    name: "tfrecord",
    signature: |head| head.len() >= HEADER_BYTES && measure(head, 0).is_ok(),
    extensions: &[],
    refines: None,
    takes: &[],
    kind: |_| RecordKind::Bytes,
    reader: Reader::Sequential {
        scan: |input, meter, _| {
            framing::scan(
                input,
                meter,
                |bytes, at, _| measure(bytes, at),
                digest,
                pass_long,
            )
        },
        decode: |bytes, chunk, _| decode(bytes, chunk),
    },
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

/// One record, as its framing describes it.
struct Stored {
    data: Range<usize>,
    length_checksum: u32,
    data_checksum: u32,
}

/// The records in `bytes`, up to one that overruns them. It verifies nothing.
#[inline]
fn walk(bytes: &[u8]) -> impl Iterator<Item = Stored> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let length = u64::from_le_bytes(*bytes.get(start..)?.first_chunk()?);
        let end = (start + HEADER_BYTES).checked_add(length.try_into().ok()?)?;
        let stored = Stored {
            data: start + HEADER_BYTES..end,
            length_checksum: word(bytes, start + 8)?,
            data_checksum: word(bytes, end)?,
        };
        start = end + FOOTER_BYTES;
        Some(stored)
    })
}

/// A chunk's digest. It covers the stored checksums and not the data, so repairing damaged data
/// keeps the digest. Positions depend on it, so it can never change.
#[derive(Default)]
struct Digest(u64);

impl Digest {
    #[inline]
    fn add(&mut self, stored: &Stored) {
        let checksums = u64::from(stored.length_checksum) << 32 | u64::from(stored.data_checksum);
        self.0 = (self.0.rotate_left(32) ^ checksums).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    }

    fn finish(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

fn digest(bytes: &[u8]) -> u32 {
    let mut digest = Digest::default();
    walk(bytes).for_each(|stored| digest.add(&stored));
    digest.finish()
}

/// Moves past a long record, whose header [`measure`] has verified, and returns its digest.
fn pass_long(record: &mut LongRecord, _: &mut dyn Meter) -> Result<Option<u32>> {
    let header = record.input.peek(HEADER_BYTES)?;
    let length_checksum = word(header, 8).unwrap_or_default();
    let length = header.first_chunk().copied().map_or(0, u64::from_le_bytes);
    let size = length.saturating_add((HEADER_BYTES + FOOTER_BYTES) as u64);
    let mut footer = 0_u32;
    record.pass(size, |piece| {
        for byte in &piece[piece.len().saturating_sub(FOOTER_BYTES)..] {
            footer = footer >> 8 | u32::from(*byte) << 24;
        }
    })?;
    let mut digest = Digest::default();
    digest.add(&Stored {
        data: 0..0,
        length_checksum,
        data_checksum: footer,
    });
    Ok(Some(digest.finish()))
}

/// Verifies only the data's checksums. The scan verified the lengths, and the digest shows that
/// their checksums have not changed.
fn decode(bytes: Vec<u8>, chunk: &Chunk) -> Result<Block> {
    let mut spans = framing::spans_for(&bytes, chunk);
    let (mut digest, mut start) = (Digest::default(), 0);
    for stored in walk(&bytes) {
        if masked_crc32c(&bytes[stored.data.clone()]) != stored.data_checksum {
            let offset = chunk.offset + start as u64;
            return Err(Error::damaged(offset, "a record fails its checksum"));
        }
        digest.add(&stored);
        start = stored.data.end + FOOTER_BYTES;
        spans.push(Span::new(stored.data));
    }
    if start < bytes.len() {
        let offset = chunk.offset + start as u64;
        return Err(Error::changed(offset, "a record overruns its chunk"));
    }
    framing::compare_digest(digest.finish(), chunk)?;
    framing::finish(bytes, spans, chunk)
}
