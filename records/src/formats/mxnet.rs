//! MXNet RecordIO: a record is one or more parts, each a magic number, a flag with a length, and
//! data padded to 4 bytes. Nothing is checksummed.

use super::framing::{self, Frame, LongRecord};
use super::{Format, Meter, Reader, word};
use crate::compression::input::Input;
use crate::error::{Error, Result};
use crate::formats::block::{Block, Span};
use crate::formats::row::RecordKind;
use crate::indexes::index::Chunk;

pub(super) const DMLC: Format = Format {
    name: "mxnet",
    signature: |head| head.starts_with(&MAGIC),
    extensions: &[],
    refines: None,
    takes: &[],
    kind: |_| RecordKind::Bytes,
    reader: Reader::Sequential {
        scan: |input, meter, _| scan(input, meter, Join::WithMagic),
        decode: |bytes, chunk, _| decode(bytes, chunk, Join::WithMagic),
    },
};

/// ML-IO's dialect. It has the same signature as MXNet's, so the user has to ask for it.
pub(super) const MLIO: Format = Format {
    name: "mlio",
    reader: Reader::Sequential {
        scan: |input, meter, _| scan(input, meter, Join::Directly),
        decode: |bytes, chunk, _| decode(bytes, chunk, Join::Directly),
    },
    ..DMLC
};

const MAGIC: [u8; 4] = 0xced7_230a_u32.to_le_bytes();
const HEADER_BYTES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Join {
    /// MXNet's writer cuts a record at each aligned magic number, and drops that number.
    WithMagic,
    /// ML-IO's parts are plain fragments.
    Directly,
}

struct Fragment {
    length: usize,
    last: bool,
}

impl Fragment {
    /// `None` if the header is incomplete.
    fn parse(bytes: &[u8], offset: u64, first: bool) -> Result<Option<Fragment>> {
        let Some(flag_and_length) = word(bytes, 4) else {
            return Ok(None);
        };
        if !bytes.starts_with(&MAGIC) {
            return Err(Error::damaged(offset, "MXNet's magic number is missing"));
        }
        let last = match (first, flag_and_length >> 29) {
            (true, 0) | (false, 3) => true,
            (true, 1) | (false, 2) => false,
            (_, flag) => {
                let cause = format!("a part with flag {flag} is out of order");
                return Err(Error::damaged(offset, cause));
            }
        };
        let length = (flag_and_length & ((1 << 29) - 1)) as usize;
        Ok(Some(Fragment { length, last }))
    }

    fn check_split(&self, offset: u64, join: Join) -> Result<()> {
        if join == Join::WithMagic && !self.last && !self.length.is_multiple_of(4) {
            let message = "MXNet never splits a record this way; \
                           if the file was written for ML-IO, give the format mlio";
            return Err(Error::invalid(message).at(offset));
        }
        Ok(())
    }

    fn size(&self) -> usize {
        HEADER_BYTES + self.length.next_multiple_of(4)
    }
}

fn scan(input: &mut Input, meter: &mut dyn Meter, join: Join) -> Result<Vec<Chunk>> {
    framing::scan(
        input,
        meter,
        |bytes, offset, _| measure(bytes, offset, join),
        crc32fast::hash,
        |record, _| pass_long(record, join).map(Some),
    )
}

fn pass_long(record: &mut LongRecord, join: Join) -> Result<u32> {
    let mut digest = crc32fast::Hasher::new();
    loop {
        let at = record.input.position();
        let part = Fragment::parse(record.input.peek(HEADER_BYTES)?, at, at == record.offset)?;
        if let Some(part) = &part {
            part.check_split(at, join)?;
        }
        // Passing an incomplete header reports the cut.
        let size = part.as_ref().map_or(HEADER_BYTES, Fragment::size);
        record.pass(size as u64, |piece| digest.update(piece))?;
        if part.is_some_and(|part| part.last) {
            return Ok(digest.finalize());
        }
    }
}

fn measure(bytes: &[u8], offset: u64, join: Join) -> Result<Frame> {
    let mut size = 0;
    loop {
        let at = offset + size as u64;
        let Some(part) = Fragment::parse(&bytes[size..], at, size == 0)? else {
            return Ok(Frame::Needs((size + HEADER_BYTES) as u64));
        };
        part.check_split(at, join)?;
        size += part.size();
        if size > bytes.len() {
            return Ok(Frame::Needs(size as u64));
        }
        if part.last {
            return Ok(Frame::Record(size));
        }
    }
}

/// Joins parts in place: each header leaves more room than the magic number takes.
fn decode(mut bytes: Vec<u8>, chunk: &Chunk, join: Join) -> Result<Block> {
    framing::check_digest(&bytes, chunk)?;
    let mut spans = framing::spans_for(&bytes, chunk);
    let mut next = 0;
    while next < bytes.len() {
        let start = next + HEADER_BYTES;
        let mut end = start;
        loop {
            let (offset, data) = (chunk.offset + next as u64, next + HEADER_BYTES);
            let part = Fragment::parse(&bytes[next..], offset, data == start)?
                .filter(|part| part.size() <= bytes.len() - next)
                .ok_or_else(|| Error::changed(offset, "a record overruns its chunk"))?;
            if data != start {
                if join == Join::WithMagic {
                    bytes[end..end + MAGIC.len()].copy_from_slice(&MAGIC);
                    end += MAGIC.len();
                }
                bytes.copy_within(data..data + part.length, end);
            }
            end += part.length;
            next += part.size();
            if part.last {
                break;
            }
        }
        spans.push(Span::new(start..end));
    }
    framing::finish(bytes, spans, chunk)
}
