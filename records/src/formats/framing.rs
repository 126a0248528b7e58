//! Makes chunks of up to 1 MiB for formats that have only records, such as lines and TFRecord.

use super::Meter;
use crate::compression::input::Input;
use crate::error::{Error, Result};
use crate::formats::block::{Block, Span};
use crate::indexes::index::Chunk;
use crate::limits::{MAX_CHUNK_BYTES, TARGET_CHUNK_BYTES, too_large};

/// The most that a chunk's records may take once they are decoded, unless it has only one.
const MAX_DECODED_BYTES: usize = 16 * TARGET_CHUNK_BYTES;

pub(super) const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub(super) fn skip_byte_order_mark(input: &mut Input) -> Result<()> {
    if input.peek(BYTE_ORDER_MARK.len())? == BYTE_ORDER_MARK {
        input.skip(BYTE_ORDER_MARK.len() as u64)?;
    }
    Ok(())
}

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
/// `measure` gets some bytes, their offset, and whether the content ends with them. A record that
/// is longer than the window is a chunk by itself: `pass_long` moves past it, and returns its
/// digest, or `None` for filler.
pub(super) fn scan(
    input: &mut Input,
    meter: &mut dyn Meter,
    measure: impl Fn(&[u8], u64, bool) -> Result<Frame>,
    digest: fn(&[u8]) -> u32,
    pass_long: impl Fn(&mut LongRecord, &mut dyn Meter) -> Result<Option<u32>>,
) -> Result<Vec<Chunk>> {
    scan_weighing(input, meter, measure, digest, pass_long, |_, _| Ok(Some(0)))
}

/// As [`scan`], for records that decoding changes.
///
/// `weigh` gets each record that `measure` finds, once, and its offset. It returns the record's
/// decoded size, or `None` to make it a chunk by itself.
pub(super) fn scan_weighing(
    input: &mut Input,
    meter: &mut dyn Meter,
    measure: impl Fn(&[u8], u64, bool) -> Result<Frame>,
    digest: fn(&[u8]) -> u32,
    pass_long: impl Fn(&mut LongRecord, &mut dyn Meter) -> Result<Option<u32>>,
    weigh: impl Fn(&[u8], u64) -> Result<Option<usize>>,
) -> Result<Vec<Chunk>> {
    let mut chunks = Vec::new();
    // The weight of a record that the last chunk had no room for.
    let mut left_over = None;
    loop {
        let offset = input.position();
        // One byte more tells whether the content ends with the window.
        let window = input.peek(TARGET_CHUNK_BYTES + 1)?;
        let at_end = window.len() <= TARGET_CHUNK_BYTES;
        let window = &window[..TARGET_CHUNK_BYTES.min(window.len())];
        if window.is_empty() {
            return Ok(chunks);
        }

        let (mut size, mut records, mut needed) = (0, 0, 0);
        let mut decoded = 0;
        while size < window.len() && decoded <= MAX_DECODED_BYTES {
            let start = offset + size as u64;
            match measure(&window[size..], start, at_end)? {
                Frame::Record(length) => {
                    let weight = match left_over.take() {
                        Some(weight) => weight,
                        None => weigh(&window[size..size + length], start)?
                            .unwrap_or(MAX_DECODED_BYTES + 1),
                    };
                    decoded += weight;
                    if decoded > MAX_DECODED_BYTES && records > 0 {
                        left_over = Some(weight);
                        break;
                    }
                    (size, records) = (size + length, records + 1);
                }
                Frame::Filler(length) => size += length,
                Frame::Needs(length) => {
                    needed = length;
                    break;
                }
            }
        }

        let found = if size > 0 {
            let found = (records > 0).then(|| (records, digest(&window[..size])));
            input.skip(size as u64)?;
            found
        } else if at_end {
            return Err(cut_short(offset, needed, window.len() as u64));
        } else {
            pass_long(&mut LongRecord { input, offset }, meter)?.map(|digest| (1, digest))
        };
        if let Some((records, digest)) = found {
            meter.count_chunk()?;
            chunks.push(Chunk {
                offset,
                size: input.position() - offset,
                records,
                digest,
                checksum: None,
                hint: None,
            });
        }
    }
}

/// A record longer than the scan's window. It is read in pieces, so its length need cost no memory.
pub(super) struct LongRecord<'a, 'b> {
    pub input: &'a mut Input<'b>,
    /// Where the record starts.
    pub offset: u64,
}

impl LongRecord<'_, '_> {
    /// Moves past the record, and returns its bytes. `end_in` gets one window after another, and
    /// says where in the window the record ends. The end of the content ends the record too.
    pub fn keep(
        &mut self,
        meter: &mut dyn Meter,
        mut end_in: impl FnMut(&[u8]) -> Option<usize>,
    ) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        loop {
            let window = self.input.peek(TARGET_CHUNK_BYTES)?;
            let end = end_in(window);
            let length = end.unwrap_or(window.len());
            self.pass(length as u64, |piece| {
                let size = bytes.len() + piece.len();
                if size > bytes.capacity() {
                    let room = size.next_power_of_two();
                    // Reserve double, since parsing the record can take as much memory again.
                    meter.reserve(2 * room);
                    bytes.reserve_exact(room - bytes.len());
                }
                bytes.extend_from_slice(piece);
            })?;
            if end.is_some() || length == 0 {
                return Ok(bytes);
            }
        }
    }

    /// Moves on by `length` bytes of the record, and shows them to `see`.
    pub fn pass(&mut self, length: u64, mut see: impl FnMut(&[u8])) -> Result<()> {
        let offset = self.offset;
        let mut passed = self.input.position() - offset;
        let needed = passed.saturating_add(length);
        if let Some(left) = self.input.remaining().filter(|left| length > *left) {
            return Err(cut_short(offset, needed, passed + left));
        }
        if needed > MAX_CHUNK_BYTES as u64 {
            return Err(too_large(offset, "a record runs"));
        }
        while passed < needed {
            let wanted = TARGET_CHUNK_BYTES.min((needed - passed) as usize);
            let piece = self.input.peek(wanted)?;
            if piece.is_empty() {
                return Err(cut_short(offset, needed, passed));
            }
            see(piece);
            let length = piece.len() as u64;
            self.input.skip(length)?;
            passed += length;
        }
        Ok(())
    }
}

fn cut_short(offset: u64, needed: u64, left: u64) -> Error {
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
    check_count(spans.len(), chunk).map(|()| Block::new(bytes, spans))
}

pub(super) fn check_count(records: usize, chunk: &Chunk) -> Result<()> {
    if records != chunk.records as usize {
        let sign = format!("{records} records in place of {}", chunk.records);
        return Err(Error::changed(chunk.offset, sign));
    }
    Ok(())
}
