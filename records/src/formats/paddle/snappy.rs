//! The three containers in which Paddle's dialects keep snappy data.
//!
//! Each states its decompressed size, so that is checked before anything is allocated.

use crate::error::{Error, Result};
use crate::formats::{masked_crc32c, word};
use crate::limits::{MAX_CHUNK_BYTES, too_large};

pub(super) const STREAM_SIGNATURE: &[u8] = b"snappy\0";
const FRAMED_SIGNATURE: &[u8] = b"\xff\x06\0\0sNaPpY";

/// Snappy's densest element turns 3 bytes into 64.
const MAX_RATIO: usize = 22;

struct Piece<'a> {
    /// The payload, which always runs to the end of its frame.
    data: &'a [u8],
    compressed: bool,
    checksum: Option<u32>,
}

/// Takes the next frame off a body: `None` if it is malformed, `Some(None)` if it holds no data.
type NextPiece = for<'a> fn(&mut &'a [u8]) -> Option<Option<Piece<'a>>>;

/// One bare block, as ElasticDL writes.
pub(super) fn raw(chunk: Vec<u8>, body_start: usize, offset: u64) -> Result<Vec<u8>> {
    inflate(chunk, body_start, b"", offset, |rest| {
        Some(Some(Piece {
            data: std::mem::take(rest),
            compressed: true,
            checksum: None,
        }))
    })
}

/// The standard framing, as Go writes.
pub(super) fn framed(chunk: Vec<u8>, body_start: usize, offset: u64) -> Result<Vec<u8>> {
    inflate(chunk, body_start, FRAMED_SIGNATURE, offset, |rest| {
        let header = word(rest.split_off(..4)?, 0)?;
        let frame = rest.split_off(..(header >> 8) as usize)?;
        match header as u8 {
            kind @ (0 | 1) => Some(Some(Piece {
                data: frame.get(4..)?,
                compressed: kind == 0,
                checksum: word(frame, 0),
            })),
            0x80.. => Some(None),
            _ => None,
        }
    })
}

/// The `snappystream` library's framing, as Fluid writes.
pub(super) fn stream(chunk: Vec<u8>, body_start: usize, offset: u64) -> Result<Vec<u8>> {
    inflate(chunk, body_start, STREAM_SIGNATURE, offset, |rest| {
        let [kind @ (0 | 1), high, low, checksum @ ..] =
            *rest.split_off(..7)?.first_chunk::<7>()?
        else {
            return None;
        };
        Some(Some(Piece {
            data: rest.split_off(..usize::from(u16::from_be_bytes([high, low])))?,
            compressed: kind == 1,
            checksum: Some(u32::from_be_bytes(checksum)),
        }))
    })
}

/// Takes a whole chunk, header included, and returns its decompressed body.
fn inflate(
    mut chunk: Vec<u8>,
    body_start: usize,
    signature: &[u8],
    offset: u64,
    next_piece: NextPiece,
) -> Result<Vec<u8>> {
    let body = chunk[body_start..].strip_prefix(signature);
    let body = body.ok_or_else(|| malformed(offset))?;
    let (size, compressed) = measure(body, next_piece).ok_or_else(|| malformed(offset))?;
    if size > MAX_CHUNK_BYTES {
        return Err(too_large(offset, "the chunk inflates"));
    }
    let inflated = if compressed {
        decompress(body, size, next_piece)
    } else {
        let start = body_start + signature.len();
        join_in_place(&mut chunk, start, next_piece).map(|()| chunk)
    };
    inflated.ok_or_else(|| malformed(offset))
}

/// The decompressed size, and whether any piece is compressed.
fn measure(mut body: &[u8], next_piece: NextPiece) -> Option<(usize, bool)> {
    let (mut size, mut compressed) = (0_usize, false);
    while !body.is_empty() {
        if let Some(piece) = next_piece(&mut body)? {
            size = size.saturating_add(piece.inflated_size()?);
            compressed |= piece.compressed;
        }
    }
    Some((size, compressed))
}

fn decompress(mut body: &[u8], size: usize, next_piece: NextPiece) -> Option<Vec<u8>> {
    let mut out = crate::formats::buffers::take(size);
    let mut decoder = snap::raw::Decoder::new();
    while !body.is_empty() {
        let Some(piece) = next_piece(&mut body)? else {
            continue;
        };
        let start = out.len();
        if piece.compressed {
            out.resize(start + piece.inflated_size()?, 0);
            decoder.decompress(piece.data, &mut out[start..]).ok()?;
        } else {
            out.extend_from_slice(piece.data);
        }
        if piece
            .checksum
            .is_some_and(|checksum| checksum != masked_crc32c(&out[start..]))
        {
            return None;
        }
    }
    Some(out)
}

/// Joins pieces that are all stored uncompressed, as those of images are, without a second buffer.
/// Their checksums are skipped, because the chunk's own checksum has covered the same bytes.
fn join_in_place(chunk: &mut Vec<u8>, mut next: usize, next_piece: NextPiece) -> Option<()> {
    let mut size = 0;
    while next < chunk.len() {
        let mut rest = &chunk[next..];
        let length = next_piece(&mut rest)?.map_or(0, |piece| piece.data.len());
        next = chunk.len() - rest.len();
        chunk.copy_within(next - length..next, size);
        size += length;
    }
    chunk.truncate(size);
    Some(())
}

impl Piece<'_> {
    fn inflated_size(&self) -> Option<usize> {
        if !self.compressed {
            return Some(self.data.len());
        }
        let claimed = snap::raw::decompress_len(self.data).ok()?;
        (claimed / MAX_RATIO <= self.data.len()).then_some(claimed)
    }
}

fn malformed(offset: u64) -> Error {
    Error::damaged(offset, "the chunk's snappy data is malformed")
}
