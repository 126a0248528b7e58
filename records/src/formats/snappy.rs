//! The three containers in which Paddle's dialects keep snappy data.
//!
//! Each states its decompressed size, so that is checked before anything is allocated.

use super::{masked_crc32c, word};
use crate::error::{Error, Result};
use crate::limits::{MAX_CHUNK_BYTES, too_large};

pub(super) const STREAM_SIGNATURE: &[u8] = b"snappy\0";
const FRAMED_SIGNATURE: &[u8] = b"\xff\x06\0\0sNaPpY";

/// Snappy's densest element turns 3 bytes into 64.
const MAX_RATIO: usize = 22;

struct Piece<'a> {
    data: &'a [u8],
    compressed: bool,
    checksum: Option<u32>,
}

/// Takes the next frame off a body: `None` if it is malformed, `Some(None)` if it holds no data.
type NextPiece = for<'a> fn(&mut &'a [u8]) -> Option<Option<Piece<'a>>>;

/// One bare block, as ElasticDL writes.
pub(super) fn raw(body: &[u8], offset: u64) -> Result<Vec<u8>> {
    inflate(body, offset, |rest| {
        Some(Some(Piece {
            data: std::mem::take(rest),
            compressed: true,
            checksum: None,
        }))
    })
}

/// The standard framing, as Go writes.
pub(super) fn framed(body: &[u8], offset: u64) -> Result<Vec<u8>> {
    let frames = body.strip_prefix(FRAMED_SIGNATURE);
    inflate(frames.ok_or_else(|| malformed(offset))?, offset, |rest| {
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
pub(super) fn stream(body: &[u8], offset: u64) -> Result<Vec<u8>> {
    let blocks = body.strip_prefix(STREAM_SIGNATURE);
    inflate(blocks.ok_or_else(|| malformed(offset))?, offset, |rest| {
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

fn inflate(body: &[u8], offset: u64, next_piece: NextPiece) -> Result<Vec<u8>> {
    let each_piece = |visit: &mut dyn FnMut(Piece, usize) -> Option<()>| {
        let mut rest = body;
        while !rest.is_empty() {
            if let Some(piece) = next_piece(&mut rest)? {
                let size = piece.inflated_size()?;
                visit(piece, size)?;
            }
        }
        Some(())
    };

    let mut total = 0_usize;
    each_piece(&mut |_, size| total.checked_add(size).map(|sum| total = sum))
        .ok_or_else(|| malformed(offset))?;
    if total > MAX_CHUNK_BYTES {
        return Err(too_large(offset, "the chunk inflates"));
    }

    let mut out = Vec::with_capacity(total);
    let mut decoder = snap::raw::Decoder::new();
    each_piece(&mut |piece, size| {
        let start = out.len();
        if piece.compressed {
            out.resize(start + size, 0);
            decoder.decompress(piece.data, &mut out[start..]).ok()?;
        } else {
            out.extend_from_slice(piece.data);
        }
        let matches = |checksum| checksum == masked_crc32c(&out[start..]);
        piece.checksum.is_none_or(matches).then_some(())
    })
    .ok_or_else(|| malformed(offset))?;
    Ok(out)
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
