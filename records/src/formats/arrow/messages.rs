//! Finds the messages of an Arrow stream or file: a schema, dictionaries and batches.

use arrow_ipc::reader::read_footer_length;
use arrow_ipc::{root_as_footer, root_as_message};

use crate::compression::input::Input;
use crate::error::{Error, Result};
use crate::formats::columnar::contain::contain;
use crate::places::source::Source;

pub(super) const FILE_MAGIC: &[u8] = b"ARROW1\0\0";
const CONTINUATION: &[u8] = &[0xff; 4];
const TRAILER_BYTES: u64 = 10;
/// The limit on a schema, a footer, or a batch's description.
pub(super) const MAX_METADATA_BYTES: usize = 64 << 20;
/// This much of each body goes into a digest, since batches of numbers may have equal metadata.
const SAMPLED_BYTES: usize = 512;

/// Where a message's metadata starts and ends, from the message's start. Before Arrow 0.15 there
/// was no continuation marker.
fn metadata_bounds(bytes: &[u8]) -> Option<(usize, usize)> {
    let start = if bytes.starts_with(CONTINUATION) {
        8
    } else {
        4
    };
    let length = crate::formats::word(bytes, start - 4)? as usize;
    (length <= MAX_METADATA_BYTES).then_some((start, start + length))
}

pub(super) struct Message<'a> {
    pub metadata: arrow_ipc::Message<'a>,
    /// Where the body starts, counted from the message's first byte.
    pub body_start: usize,
    pub size: u64,
    /// The metadata, and the start of the body.
    pub sample: &'a [u8],
}

impl<'a> Message<'a> {
    /// The message that `bytes` start with, which lie at `offset`. `None` for the stream's end.
    pub fn parse(bytes: &'a [u8], offset: u64) -> Result<Option<Self>> {
        let bounds = metadata_bounds(bytes).filter(|(_, end)| *end <= bytes.len());
        let (start, body_start) = bounds.ok_or_else(|| cut_short(offset))?;
        if start == body_start {
            return Ok(None);
        }
        let metadata = contain(offset, "a message", || {
            root_as_message(&bytes[start..body_start])
        })?;
        let body = u64::try_from(metadata.bodyLength()).map_err(|_| cut_short(offset))?;
        let sampled = body_start + body.min(SAMPLED_BYTES as u64) as usize;
        Ok(Some(Self {
            metadata,
            body_start,
            size: body_start as u64 + body,
            sample: bytes.get(..sampled).ok_or_else(|| cut_short(offset))?,
        }))
    }

    /// The message at the input's position. The input stays there.
    pub fn peek(input: &'a mut Input) -> Result<Option<Self>> {
        let (offset, left) = (input.position(), input.remaining().unwrap_or(0));
        let (_, end) = metadata_bounds(input.peek(8)?).ok_or_else(|| cut_short(offset))?;
        let message = Self::parse(input.peek(end + SAMPLED_BYTES)?, offset)?;
        match message.as_ref().is_some_and(|it| it.size > left) {
            true => Err(cut_short(offset)),
            false => Ok(message),
        }
    }
}

pub(super) fn cut_short(offset: u64) -> Error {
    let cause = "the Arrow data is cut short or broken, or its writer was not closed";
    Error::damaged(offset, cause)
}

/// The footer of an Arrow file. The schema is taken from here, since Polars omits the stream's own.
pub(super) struct Footer {
    pub offset: u64,
    pub bytes: Vec<u8>,
}

impl Footer {
    pub fn read(source: &mut dyn Source) -> Result<Self> {
        let size = source.size();
        let end = size
            .checked_sub(TRAILER_BYTES)
            .ok_or_else(|| cut_short(size))?;
        let mut bytes = Vec::new();
        source.append(end, TRAILER_BYTES as usize, &mut bytes)?;
        let length = bytes
            .first_chunk()
            .and_then(|it| read_footer_length(*it).ok());
        let length = length.filter(|length| *length <= MAX_METADATA_BYTES.min(end as usize));
        let offset = end - length.ok_or_else(|| cut_short(size))? as u64;
        bytes.clear();
        source.append(offset, (end - offset) as usize, &mut bytes)?;
        Ok(Self { offset, bytes })
    }

    /// Where the dictionaries and the batches start, in file order.
    pub fn message_offsets(&self) -> Result<Vec<u64>> {
        let footer = contain(self.offset, "the footer", || root_as_footer(&self.bytes))?;
        let blocks = [footer.dictionaries(), footer.recordBatches()];
        let blocks = blocks.into_iter().flatten().flatten();
        let mut offsets: Vec<_> = blocks.map(|block| block.offset() as u64).collect();
        offsets.sort_unstable();
        Ok(offsets)
    }
}
