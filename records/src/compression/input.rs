//! A file's content from start to end, decompressed if need be, with a window to look ahead.

use std::io::{self, Read};

use crate::compression::{Decoder, FileCodec};
use crate::error::{Error, Result};
use crate::places::source::{Sequential, Source};

/// A dense read fetches this many times [`Source::request_cost`] in one request.
pub(crate) const READ_AHEAD_FACTOR: usize = 32;

/// A callback that gets the size of a decoder's history after each read, and may block for room.
pub(crate) type HistoryWatch = Box<dyn FnMut(usize) + Send>;

pub(crate) struct Input<'a> {
    feed: Feed<'a>,
    /// `buffer[start..]` is the content from `position` on.
    buffer: Vec<u8>,
    start: usize,
    position: u64,
}

enum Feed<'a> {
    Plain {
        source: Box<dyn Source + 'a>,
        /// The last skip was so short that reading through beats seeking.
        dense: bool,
    },
    Packed(Box<dyn Decoder + 'a>),
}

struct WatchedDecoder<'a>(Box<dyn Decoder + 'a>, HistoryWatch);

impl Read for WatchedDecoder<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let amount = self.0.read(out)?;
        (self.1)(self.0.history());
        Ok(amount)
    }
}

impl Decoder for WatchedDecoder<'_> {
    fn history(&self) -> usize {
        self.0.history()
    }

    fn longest_history(&self) -> usize {
        self.0.longest_history()
    }
}

impl<'a> Input<'a> {
    pub fn new(source: Box<dyn Source + 'a>, codec: Option<FileCodec>) -> Self {
        let dense = false;
        Input {
            feed: match codec {
                None => Feed::Plain { source, dense },
                Some(codec) => Feed::Packed(codec.decoder(Sequential::new(source))),
            },
            buffer: Vec::new(),
            start: 0,
            position: 0,
        }
    }

    pub fn watched(mut self, watch: HistoryWatch) -> Self {
        if let Feed::Packed(decoder) = self.feed {
            self.feed = Feed::Packed(Box::new(WatchedDecoder(decoder, watch)));
        }
        self
    }

    /// See [`Decoder::history`].
    pub fn history(&self) -> usize {
        match &self.feed {
            Feed::Plain { .. } => 0,
            Feed::Packed(decoder) => decoder.history(),
        }
    }

    /// See [`Decoder::longest_history`].
    pub fn longest_history(&self) -> usize {
        match &self.feed {
            Feed::Plain { .. } => 0,
            Feed::Packed(decoder) => decoder.longest_history(),
        }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// The file itself, unless it is compressed as a whole.
    pub fn plain_source(&mut self) -> Option<&mut (dyn Source + 'a)> {
        match &mut self.feed {
            Feed::Plain { source, .. } => Some(&mut **source),
            _ => None,
        }
    }

    /// How many bytes are left, if that is known without decompressing them.
    pub fn remaining(&self) -> Option<u64> {
        match &self.feed {
            Feed::Plain { source, .. } => Some(source.size() - self.position),
            Feed::Packed(_) => None,
        }
    }

    /// The next `length` bytes, or fewer at the end.
    pub fn peek(&mut self, length: usize) -> Result<&[u8]> {
        let held = self.buffer.len() - self.start;
        if held < length {
            self.buffer.drain(..self.start);
            self.start = 0;
            self.fetch(length - held)?;
        }
        let window = &self.buffer[self.start..];
        Ok(&window[..length.min(window.len())])
    }

    /// Moves on by `length` bytes. Returns false if the content ends first.
    pub fn skip(&mut self, length: u64) -> Result<bool> {
        let held = (self.buffer.len() - self.start) as u64;
        let beyond = length.saturating_sub(held);
        self.start += length.min(held) as usize;
        let skipped = match &mut self.feed {
            Feed::Plain { source, dense } => {
                *dense = beyond == 0 || length < source.request_cost() as u64;
                length.min(source.size() - self.position)
            }
            Feed::Packed(decoder) => {
                let dropped = io::copy(&mut decoder.take(beyond), &mut io::sink())
                    .map_err(|error| unpacking_failed(error, self.position))?;
                length - beyond + dropped
            }
        };
        self.position += skipped;
        Ok(skipped == length)
    }

    /// Takes the next `length` bytes, or fewer at the end.
    pub fn take(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut buffer = crate::formats::buffers::take(length);
        buffer.extend_from_slice(&self.buffer[self.start..]);
        (self.buffer, self.start) = (buffer, 0);
        let length = self.peek(length)?.len();
        let rest = self.buffer.split_off(length);
        self.position += length as u64;
        Ok(std::mem::replace(&mut self.buffer, rest))
    }

    /// Adds `missing` bytes or more to a buffer that starts at the position.
    fn fetch(&mut self, missing: usize) -> Result<()> {
        match &mut self.feed {
            Feed::Plain { source, dense } => {
                let offset = self.position + self.buffer.len() as u64;
                let ahead = usize::from(*dense) * READ_AHEAD_FACTOR * source.request_cost();
                let length = (source.size() - offset).min(missing.max(ahead) as u64);
                if length > 0 {
                    source.append(offset, length as usize, &mut self.buffer)?;
                }
            }
            Feed::Packed(decoder) => {
                // Grow in steps, so that a damaged length field cannot allocate more than exists.
                let wanted = self.buffer.len() + missing;
                while self.buffer.len() < wanted {
                    let held = self.buffer.len();
                    let step = (wanted - held).min(held.max(2 << 20));
                    self.buffer.reserve_exact(step);
                    let outcome = decoder.take(step as u64).read_to_end(&mut self.buffer);
                    let reached = self.position + self.buffer.len() as u64;
                    if outcome.map_err(|error| unpacking_failed(error, reached))? < step {
                        break;
                    }
                }
            }
        }
        Ok(())
    }
}

fn unpacking_failed(error: io::Error, offset: u64) -> Error {
    match error.downcast::<Error>() {
        Ok(from_source) => from_source,
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Error::damaged(offset, "the compressed stream is cut short")
        }
        Err(error) => Error::damaged(
            offset,
            format!("the compressed stream is damaged ({error})"),
        ),
    }
}
