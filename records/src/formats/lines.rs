//! Text and JSON Lines: a record is a line, without its LF or CRLF.

use std::cell::Cell;
use std::ops::Range;

use memchr::{memchr, memchr_iter};
use serde::de::IgnoredAny;

use super::framing::{self, Frame, LongRecord};
use super::{Format, Meter, Reader};
use crate::block::{Block, Span};
use crate::error::{Error, Result};
use crate::index::Chunk;
use crate::input::Input;
use crate::limits::TARGET_CHUNK_BYTES;
use crate::row::RecordKind;

pub(super) const TEXT: Format = Format {
    name: "lines",
    signature: |_| false,
    extensions: &["txt", "text"],
    refines: None,
    takes: &[],
    kind: |_| RecordKind::Bytes,
    reader: Reader::Sequential {
        scan: |input, meter, _| scan(input, meter, Kind::Text),
        decode: |bytes, chunk, _| decode(bytes, chunk, Kind::Text),
    },
};

pub(super) const JSON: Format = Format {
    name: "jsonl",
    signature: |_| false,
    extensions: &["jsonl", "ndjson"],
    refines: Some(TEXT.name),
    takes: &[],
    kind: |_| RecordKind::Bytes,
    reader: Reader::Sequential {
        scan: |input, meter, _| scan(input, meter, Kind::Json),
        decode: |bytes, chunk, _| decode(bytes, chunk, Kind::Json),
    },
};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Starts of files that would split into lines of nonsense.
const NOT_TEXT: &[(&[u8], &str)] = &[
    (b"\xff\xfe\0\0", "this is UTF-32 text; save it as UTF-8"),
    (b"\0\0\xfe\xff", "this is UTF-32 text; save it as UTF-8"),
    (b"\xff\xfe", UTF_16),
    (b"\xfe\xff", UTF_16),
    (b"\x28\xb5\x2f\xfd", "this is zstd; unpack it, or use gzip"),
    (b"\xfd7zXZ\0", "this is xz; unpack it, or use gzip"),
    (b"BZh91AY&SY", "this is bzip2; unpack it, or use gzip"),
    (b"\x1f\x8b", "this is gzip inside gzip; unpack it once"),
    (b"PK\x03\x04", "this is a zip archive; unpack it"),
    (b"PAR1\x15", "this is Parquet; write its rows as records"),
    (LFS_POINTER, "this is a Git LFS pointer; run `git lfs pull`"),
];
const UTF_16: &str =
    "this is UTF-16 text; save it as UTF-8, or run `croupier convert` on a local, unpacked copy";
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";
/// How much of the first line is searched for a zero byte. A tar archive has one by then.
const HEAD_BYTES: usize = 512;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    /// A blank line is no JSON value, so it is no record.
    Json,
}

fn scan(input: &mut Input, meter: &mut dyn Meter, kind: Kind) -> Result<Vec<Chunk>> {
    refuse_other_content(input.peek(HEAD_BYTES)?)?;
    let is_first = Cell::new(true);
    let measure = |bytes: &[u8], offset: u64, at_end: bool| {
        let size = match memchr(b'\n', bytes) {
            Some(newline) => newline + 1,
            None if offset == 0 && at_end && bytes.trim_ascii_end().contains(&b'\r') => {
                return Err(ends_with_cr());
            }
            None if at_end => bytes.len(),
            None => return Ok(Frame::Needs(bytes.len() as u64 + 1)),
        };
        let Some(text) = record(&bytes[..size], offset, kind) else {
            return Ok(Frame::Filler(size));
        };
        if kind == Kind::Json && is_first.replace(false) {
            check_first_value(&bytes[text]).map_err(|error| error.at(offset))?;
        } else if kind == Kind::Json && bytes[size - 1] != b'\n' && is_unfinished(&bytes[text]) {
            return Err(Error::damaged(offset, "its last JSON value is cut short"));
        }
        Ok(Frame::Record(size))
    };
    let pass_long = |line: &mut LongRecord, meter: &mut dyn Meter| {
        if kind == Kind::Text {
            return pass_long_text(line).map(Some);
        }
        // Any line may turn out to be the last, which is parsed, so JSON has to be kept.
        let bytes = keep_long_line(line, meter)?;
        let is_record = matches!(measure(&bytes, line.offset, true)?, Frame::Record(_));
        let digest = is_record.then(|| crc32fast::hash(&bytes));
        drop(bytes);
        meter.hold(0);
        Ok(digest)
    };
    framing::scan(input, meter, measure, crc32fast::hash, pass_long)
}

/// Shows a line to `see` in pieces, and says whether it has an ending.
fn pass_line(line: &mut LongRecord, mut see: impl FnMut(&[u8])) -> Result<bool> {
    loop {
        let window = line.input.peek(TARGET_CHUNK_BYTES)?;
        let newline = memchr(b'\n', window);
        let length = newline.map_or(window.len(), |newline| newline + 1);
        line.pass(length as u64, &mut see)?;
        if newline.is_some() || length == 0 {
            return Ok(newline.is_some());
        }
    }
}

fn pass_long_text(line: &mut LongRecord) -> Result<u32> {
    let mut digest = crc32fast::Hasher::new();
    let (is_first, mut has_cr, mut text_follows_cr) = (line.offset == 0, false, false);
    let ended = pass_line(line, |piece| {
        digest.update(piece);
        if is_first {
            let text = piece.trim_ascii_end();
            text_follows_cr |= has_cr && !text.is_empty() || memchr(b'\r', text).is_some();
            has_cr |= piece[text.len()..].contains(&b'\r');
        }
    })?;
    if text_follows_cr && !ended {
        return Err(ends_with_cr());
    }
    Ok(digest.finalize())
}

fn keep_long_line(line: &mut LongRecord, meter: &mut dyn Meter) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pass_line(line, |piece| {
        let size = bytes.len() + piece.len();
        if size > bytes.capacity() {
            let room = size.next_power_of_two();
            // The parser takes up to as much again, to track nested brackets.
            meter.hold(2 * room);
            bytes.reserve_exact(room - bytes.len());
        }
        bytes.extend_from_slice(piece);
    })?;
    Ok(bytes)
}

fn ends_with_cr() -> Error {
    Error::invalid("its lines end with CR alone; save it with LF or CRLF").at(0)
}

fn refuse_other_content(head: &[u8]) -> Result<()> {
    let mut first_line = head.iter().take_while(|byte| **byte != b'\n');
    let advice = match NOT_TEXT.iter().find(|(start, _)| head.starts_with(start)) {
        Some((_, advice)) => advice,
        None if first_line.any(|byte| *byte == 0) => {
            "its first line has a zero byte, so this is binary or UTF-16; unpack it, or save it as UTF-8"
        }
        None => return Ok(()),
    };
    Err(Error::invalid(advice).at(0))
}

/// Lenient, since Python writes `NaN` and `Infinity`, and other writers have habits of their own.
fn check_first_value(line: &[u8]) -> Result<()> {
    let opens_a_value = |byte| b"{[\"-0123456789tfnNI".contains(byte);
    if !line.trim_ascii_start().first().is_some_and(opens_a_value) {
        return Err(Error::invalid("its first line is not JSON; remove it"));
    }
    if is_unfinished(line) {
        return Err(Error::invalid(
            "its first JSON value does not end with its line; write one value a line, as `jq -c` does",
        ));
    }
    Ok(())
}

fn is_unfinished(json: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(json).is_err_and(|error| error.is_eof())
}

/// Where the record lies in a line that still has its ending. Counting and reading share this.
#[inline]
fn record(line: &[u8], offset: u64, kind: Kind) -> Option<Range<usize>> {
    // Files joined with `cat` have marks in the middle. In JSON those cannot be data.
    let marked = (offset == 0 || kind == Kind::Json) && line.starts_with(BYTE_ORDER_MARK);
    let start = if marked { BYTE_ORDER_MARK.len() } else { 0 };
    let text = match &line[start..] {
        [] => return None,
        [text @ .., b'\r', b'\n'] | [text @ .., b'\n'] | text => text,
    };
    let blank = kind == Kind::Json && text.iter().all(u8::is_ascii_whitespace);
    (!blank).then_some(start..start + text.len())
}

fn decode(bytes: Vec<u8>, chunk: &Chunk, kind: Kind) -> Result<Block> {
    framing::check_digest(&bytes, chunk)?;
    let mut spans = framing::spans_for(&bytes, chunk);
    let mut start = 0;
    let ends = memchr_iter(b'\n', &bytes).map(|newline| newline + 1);
    for end in ends.chain([bytes.len()]) {
        if let Some(text) = record(&bytes[start..end], chunk.offset + start as u64, kind) {
            spans.push(Span::new(start + text.start..start + text.end));
        }
        start = end;
    }
    framing::finish(bytes, spans, chunk)
}
