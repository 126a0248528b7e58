//! gzip and zlib. Both decoders refuse bytes after the stream, which could hide lost records.

use std::io::{self, BufRead, Read};
use std::mem;

use flate2::bufread::{GzDecoder, ZlibDecoder};

use super::Decoder;

/// Reads all members, and passes over the zeros that tapes and block devices pad them with.
pub(super) struct Gzip<'a>(GzDecoder<Box<dyn BufRead + Send + 'a>>);

impl<'a> Gzip<'a> {
    pub fn new(packed: impl BufRead + Send + 'a) -> Self {
        Gzip(GzDecoder::new(Box::new(packed)))
    }

    /// Returns false at the end of the file.
    fn start_next_member(&mut self) -> io::Result<bool> {
        let packed = self.0.get_mut();
        loop {
            match packed.fill_buf()? {
                [] => return Ok(false),
                [0x1f, ..] => break,
                bytes @ [0, ..] => {
                    let zeros = bytes.iter().take_while(|byte| **byte == 0).count();
                    packed.consume(zeros);
                }
                _ => return Err(io::Error::other("bytes that are not gzip follow it")),
            }
        }
        let packed = mem::replace(packed, Box::new(io::empty()));
        self.0.reset(packed);
        Ok(true)
    }
}

impl Read for Gzip<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let amount = self.0.read(out)?;
            if amount > 0 || out.is_empty() || !self.start_next_member()? {
                return Ok(amount);
            }
        }
    }
}

impl Decoder for Gzip<'_> {}

pub(super) struct Zlib<R>(ZlibDecoder<R>);

impl<R: BufRead> Zlib<R> {
    pub fn new(packed: R) -> Self {
        Zlib(ZlibDecoder::new(packed))
    }
}

impl<R: BufRead> Read for Zlib<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let amount = self.0.read(out)?;
        if amount == 0 && !out.is_empty() && !self.0.get_mut().fill_buf()?.is_empty() {
            return Err(io::Error::other("more bytes follow the zlib stream"));
        }
        Ok(amount)
    }
}

impl<R: BufRead + Send> Decoder for Zlib<R> {}
