//! Compression of a file as a whole.

mod deflate;
mod zstandard;

use std::io::{BufRead, Read};

pub(crate) use self::zstandard::{MAX_HISTORY_BYTES, USUAL_HISTORY_BYTES};

/// How a whole file is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packing {
    Gzip,
    Zlib,
    Zstd,
}

/// Gives a file's content.
pub(crate) trait Decoder: Read + Send {
    /// The memory that it has filled with earlier content, for later content to refer to.
    /// zstd calls the limit on that a window. Deflate's 32 KiB do not count.
    fn history(&self) -> usize {
        0
    }

    /// The most history that it has had.
    fn longest_history(&self) -> usize {
        0
    }
}

impl Packing {
    pub fn name(self) -> &'static str {
        match self {
            Packing::Gzip => "gzip",
            Packing::Zlib => "zlib",
            Packing::Zstd => "zstd",
        }
    }

    pub fn named(name: &str) -> Option<Packing> {
        [Packing::Gzip, Packing::Zlib, Packing::Zstd]
            .into_iter()
            .find(|packing| packing.name() == name)
    }

    /// The packing whose header `head` starts with. Plain text can spell zlib's, as "x^" does.
    ///
    /// `named` is the one that the file's name claims.
    pub fn suggested_by(head: &[u8], named: Option<Packing>) -> Option<Packing> {
        let named_zstd = named == Some(Packing::Zstd);
        match *head {
            [0x1f, 0x8b, ..] => Some(Packing::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Packing::Zstd),
            // A skippable frame. Text can spell its magic number, but no length with a zero byte.
            [0x50..=0x5f, 0x2a, 0x4d, 0x18, ref rest @ ..]
                if named_zstd || rest.iter().take(4).any(|byte| *byte == 0) =>
            {
                Some(Packing::Zstd)
            }
            // Cut inside the magic number.
            [_] | [_, _] | [_, _, _] if named_zstd => named,
            [method, flags, ..]
                if method & 0x8f == 8 && u16::from_be_bytes([method, flags]).is_multiple_of(31) =>
            {
                Some(Packing::Zlib)
            }
            _ => None,
        }
    }

    pub fn decoder<'a>(self, packed: impl BufRead + Send + 'a) -> Box<dyn Decoder + 'a> {
        match self {
            Packing::Gzip => Box::new(deflate::Gzip::new(packed)),
            Packing::Zlib => Box::new(deflate::Zlib::new(packed)),
            Packing::Zstd => Box::new(zstandard::Zstd::new(packed)),
        }
    }
}
