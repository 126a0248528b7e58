//! Makes chunks for formats that have only records.

use crate::block::{Block, Span};
use crate::error::{Error, Result};
use crate::index::Chunk;
use crate::input::Input;
use crate::limits::{MAX_CHUNK_BYTES, TARGET_CHUNK_BYTES, too_large};

/// What lies at the start of some bytes.
pub(super) enum Frame {
    /// A record that takes this many bytes, framing included.
    Record(usize),
    /// This many bytes that hold no record.
    Filler(usize),
    /// The start of a record that takes at least this many bytes, more than were given.
    Needs(u64),
}

/// Cuts the input into chunks of whole records.
///
/// `measure` gets some bytes, their offset, and whether the content ends with them.
pub(super) fn scan(
    input: &mut Input,
    measure: impl Fn(&[u8], u64, bool) -> Result<Frame>,
) -> Result<Vec<Chunk>> {
    scan_with_digest(input, measure, crc32fast::hash)
}

/// As [`scan`], for a format whose own checksums can stand for a chunk's content.
pub(super) fn scan_with_digest(
    input: &mut Input,
    measure: impl Fn(&[u8], u64, bool) -> Result<Frame>,
    digest: fn(&[u8]) -> u32,
) -> Result<Vec<Chunk>> {
    let mut chunks = Vec::new();
    let mut wanted = TARGET_CHUNK_BYTES;
    loop {
        let (offset, remaining) = (input.position(), input.remaining());
        // One byte more tells whether the content ends with the window.
        let window = input.peek(wanted + 1)?;
        let at_end = window.len() <= wanted;
        let window = &window[..wanted.min(window.len())];
        if window.is_empty() {
            return Ok(chunks);
        }

        let (mut size, mut records, mut needed) = (0, 0, 0);
        while size < window.len().min(TARGET_CHUNK_BYTES) {
            match measure(&window[size..], offset + size as u64, at_end)? {
                Frame::Record(length) => (size, records) = (size + length, records + 1),
                Frame::Filler(length) => size += length,
                Frame::Needs(length) => {
                    needed = length;
                    break;
                }
            }
        }

        if size == 0 {
            let left = at_end.then_some(window.len() as u64).or(remaining);
            if let Some(left) = left.filter(|left| at_end || needed > *left) {
                return Err(cut_short(offset, needed, left));
            }
            if needed > MAX_CHUNK_BYTES as u64 {
                return Err(too_large(offset, "a record runs"));
            }
            wanted = (needed as usize).max(2 * wanted).min(MAX_CHUNK_BYTES);
            continue;
        }
        if records > 0 {
            chunks.push(Chunk {
                offset,
                size: size as u64,
                records,
                digest: digest(&window[..size]),
            });
        }
        input.skip(size as u64)?;
        wanted = TARGET_CHUNK_BYTES;
    }
}

pub(super) fn cut_short(offset: u64, needed: u64, left: u64) -> Error {
    let cause =
        format!("the file is cut short: a record needs {needed} bytes, and {left} are left");
    Error::damaged(offset, cause)
}

/// Checks that these are the bytes that [`scan`] saw.
pub(super) fn check_digest(bytes: &[u8], chunk: &Chunk) -> Result<()> {
    compare_digest(crc32fast::hash(bytes), chunk)
}

pub(super) fn compare_digest(digest: u32, chunk: &Chunk) -> Result<()> {
    if digest != chunk.digest {
        return Err(Error::changed(chunk.offset, "this chunk's content differs"));
    }
    Ok(())
}

/// Room for a chunk's records, each of which takes at least a byte.
pub(super) fn spans_for(bytes: &[u8], chunk: &Chunk) -> Vec<Span> {
    Vec::with_capacity(bytes.len().min(chunk.records as usize))
}

pub(super) fn finish(bytes: Vec<u8>, spans: Vec<Span>, chunk: &Chunk) -> Result<Block> {
    if spans.len() != chunk.records as usize {
        let sign = format!("{} records in place of {}", spans.len(), chunk.records);
        return Err(Error::changed(chunk.offset, sign));
    }
    Ok(Block::new(bytes, spans))
}
