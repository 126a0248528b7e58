//! Compression of a file as a whole.

use std::io::{self, BufRead, Read};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};

/// How a whole file is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packing {
    Gzip,
    Zlib,
}

impl Packing {
    pub fn name(self) -> &'static str {
        match self {
            Packing::Gzip => "gzip",
            Packing::Zlib => "zlib",
        }
    }

    pub fn named(name: &str) -> Option<Packing> {
        [Packing::Gzip, Packing::Zlib]
            .into_iter()
            .find(|packing| packing.name() == name)
    }

    /// The packing whose header `head` starts with. Plain text can spell zlib's, as "x^" does.
    pub fn suggested_by(head: &[u8]) -> Option<Packing> {
        match *head {
            [0x1f, 0x8b, ..] => Some(Packing::Gzip),
            [method, flags, ..]
                if method & 0x8f == 8 && u16::from_be_bytes([method, flags]).is_multiple_of(31) =>
            {
                Some(Packing::Zlib)
            }
            _ => None,
        }
    }

    pub fn decoder<'a>(self, packed: impl BufRead + Send + 'a) -> Box<dyn Read + Send + 'a> {
        match self {
            Packing::Gzip => Box::new(MultiGzDecoder::new(packed)),
            Packing::Zlib => Box::new(WholeZlib(ZlibDecoder::new(packed))),
        }
    }
}

/// Refuses bytes after the stream, whose records would otherwise be lost in silence.
struct WholeZlib<R>(ZlibDecoder<R>);

impl<R: BufRead> Read for WholeZlib<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let amount = self.0.read(out)?;
        if amount == 0 && !out.is_empty() && !self.0.get_mut().fill_buf()?.is_empty() {
            return Err(io::Error::other("more bytes follow the zlib stream"));
        }
        Ok(amount)
    }
}
