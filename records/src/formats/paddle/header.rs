//! A chunk's header.
//!
//! Three dialects share the magic number, and differ in the four words after it:
//!
//! | Dialect | Words | Checksum | Compressor codes |
//! |---|---|---|---|
//! | Go | checksum, compressor, size, count | CRC-32 | 0 none, 1 framed snappy, 2 gzip |
//! | Fluid | count, checksum, compressor, size | CRC-32 | 0 none, 1 `snappystream` |
//! | ElasticDL | count, checksum, compressor, size | CRC-32C | 1 none, 2 raw snappy, 3 gzip |
//!
//! A size is never below 4 and a code never above 3, so the third word tells the order.

use super::snappy;
use crate::error::{Error, Result};
use crate::formats::word;
use crate::limits::MAX_CHUNK_BYTES;

pub(crate) const MAGIC: u32 = 0x0102_0304;
pub(crate) const HEADER_BYTES: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Codec {
    None,
    FramedSnappy,
    StreamSnappy,
    RawSnappy,
    Gzip,
}

pub(super) struct Header {
    pub checksum: u32,
    pub size: u32,
    pub count: u32,
    pub code: u32,
    go_order: bool,
}

impl Header {
    pub fn parse(bytes: &[u8], offset: u64) -> Result<Header> {
        let words = [0, 4, 8, 12, 16].map(|at| word(bytes, at));
        let [
            Some(magic),
            Some(first),
            Some(second),
            Some(third),
            Some(fourth),
        ] = words
        else {
            return Err(Error::damaged(
                offset,
                "the file is cut short inside a chunk's header",
            ));
        };
        if magic != MAGIC {
            return Err(Error::damaged(offset, "a chunk's magic number is missing"));
        }
        let go_order = third >= 4;
        let (checksum, code, size, count) = if go_order {
            (first, second, third, fourth)
        } else {
            (second, third, fourth, first)
        };
        if go_order && code > 2 {
            return Err(Error::damaged(
                offset,
                format!("a chunk names the unknown compressor {code}"),
            ));
        }
        Ok(Header {
            checksum,
            size,
            count,
            code,
            go_order,
        })
    }

    /// Verifies the body, and says how it is compressed.
    pub fn verify(&self, body: &[u8]) -> Option<Codec> {
        let ieee = || crc32fast::hash(body) == self.checksum;
        let castagnoli = || crc_fast::crc32_iscsi(body) == self.checksum;
        match (self.go_order, self.code) {
            (_, 0) => ieee().then_some(Codec::None),
            (true, 1) => ieee().then_some(Codec::FramedSnappy),
            (true, _) => ieee().then_some(Codec::Gzip),
            (false, 1) if body.starts_with(snappy::STREAM_SIGNATURE) => {
                ieee().then_some(Codec::StreamSnappy)
            }
            (false, 1) => castagnoli().then_some(Codec::None),
            (false, 2) => castagnoli().then_some(Codec::RawSnappy),
            (false, _) => castagnoli().then_some(Codec::Gzip),
        }
    }
}

/// The size of the chunk that these bytes open, if they could be a header.
pub(super) fn plausible_size(header: &[u8]) -> Option<u64> {
    let size = HEADER_BYTES as u64 + u64::from(Header::parse(header, 0).ok()?.size);
    (size <= MAX_CHUNK_BYTES as u64).then_some(size)
}
