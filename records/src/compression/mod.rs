//! Compression of a file as a whole.

mod deflate;
pub(crate) mod input;
pub(crate) mod streams;
mod zstandard;

use std::io::{BufRead, Read};

pub(crate) use self::zstandard::{MAX_HISTORY_BYTES, USUAL_HISTORY_BYTES};

/// How a whole file is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileCodec {
    Gzip,
    Zlib,
    Zstd,
}

/// Gives a file's content.
pub(crate) trait Decoder: Read + Send {
    /// The bytes of earlier content that the decoder keeps, for later content to refer to. zstd
    /// calls the limit on them a window. Deflate's 32 KiB do not count.
    fn history(&self) -> usize {
        0
    }

    /// The most history that the decoder has had.
    fn longest_history(&self) -> usize {
        0
    }
}

impl FileCodec {
    pub fn name(self) -> &'static str {
        match self {
            FileCodec::Gzip => "gzip",
            FileCodec::Zlib => "zlib",
            FileCodec::Zstd => "zstd",
        }
    }

    pub fn named(name: &str) -> Option<FileCodec> {
        [FileCodec::Gzip, FileCodec::Zlib, FileCodec::Zstd]
            .into_iter()
            .find(|codec| codec.name() == name)
    }

    /// The codec whose header `head` starts with. Plain text can spell zlib's, as "x^" does.
    ///
    /// `named` is the codec that the file's name claims.
    pub fn suggested_by(head: &[u8], named: Option<FileCodec>) -> Option<FileCodec> {
        let named_zstd = named == Some(FileCodec::Zstd);
        match *head {
            [0x1f, 0x8b, ..] => Some(FileCodec::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(FileCodec::Zstd),
            // A skippable frame. Text can spell its magic number, but no length with a zero byte.
            [0x50..=0x5f, 0x2a, 0x4d, 0x18, ref rest @ ..]
                if named_zstd || rest.iter().take(4).any(|byte| *byte == 0) =>
            {
                Some(FileCodec::Zstd)
            }
            // Cut inside the magic number.
            [_] | [_, _] | [_, _, _] if named_zstd => named,
            [method, flags, ..]
                if method & 0x8f == 8 && u16::from_be_bytes([method, flags]).is_multiple_of(31) =>
            {
                Some(FileCodec::Zlib)
            }
            _ => None,
        }
    }

    pub fn decoder<'a>(self, packed: impl BufRead + Send + 'a) -> Box<dyn Decoder + 'a> {
        match self {
            FileCodec::Gzip => Box::new(deflate::Gzip::new(packed)),
            FileCodec::Zlib => Box::new(deflate::Zlib::new(packed)),
            FileCodec::Zstd => Box::new(zstandard::Zstd::new(packed)),
        }
    }
}
