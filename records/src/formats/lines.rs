//! Text and JSON Lines: a record is a line, without its LF or CRLF.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use memchr::{memchr, memchr_iter};

use super::framing::{self, BYTE_ORDER_MARK, Frame, LongRecord};
use super::json::columns::{self, Survey};
use super::json::shape::{self, Trust};
use super::{Format, Meter, Reader};
use crate::compression::input::Input;
use crate::error::{Error, ErrorKind, Result};
use crate::formats::block::{Block, Span};
use crate::formats::options::ReadOptions;
use crate::formats::row::RecordKind;
use crate::indexes::index::Chunk;
use crate::limits::TARGET_CHUNK_BYTES;

pub(super) const TEXT: Format = Format {
    name: "lines",
    signature: |_| false,
    extensions: &["txt", "text"],
    refines: None,
    takes: &[],
    kind: |_| RecordKind::Bytes,
    reader: Reader::Sequential {
        scan: |input, meter, _| scan_text(input, meter),
        decode: |bytes, chunk, _| split(bytes, chunk, Kind::Text),
    },
};

pub(super) const JSON: Format = Format {
    name: "jsonl",
    signature: |_| false,
    extensions: &["jsonl", "ndjson"],
    refines: Some(TEXT.name),
    takes: &["columns"],
    kind: |options| match options.columns[..] {
        [] => RecordKind::Bytes,
        _ => RecordKind::Row,
    },
    reader: Reader::Sequential {
        scan: |input, meter, options| scan_json(input, meter, options, Trust::Lines),
        decode: decode_json,
    },
};

/// JSON Lines in a `.json` file, which could also be one document. Once indexed, it is [`JSON`].
pub(super) const NAMED_JSON: Format = Format {
    extensions: &["json"],
    refines: None,
    reader: Reader::Sequential {
        scan: |input, meter, options| scan_json(input, meter, options, Trust::Json),
        decode: decode_json,
    },
    ..JSON
};

/// How much of the first line is searched for a zero byte. A tar archive has one by then.
const HEAD_BYTES: usize = 512;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    /// A blank line is no JSON value, so it is no record.
    Json,
}

fn scan_text(input: &mut Input, meter: &mut dyn Meter) -> Result<Vec<Chunk>> {
    refuse_binary(input.peek(HEAD_BYTES)?)?;
    let measure = |bytes: &[u8], offset: u64, at_end: bool| {
        let frame = measure_line(bytes, offset, at_end, Kind::Text)?;
        match frame {
            Frame::Record(size) if is_padding(&bytes[..size]) => Err(padded(offset)),
            frame => Ok(frame),
        }
    };
    let pass_long = |line: &mut LongRecord, _: &mut dyn Meter| pass_long_text(line).map(Some);
    framing::scan(input, meter, measure, crc32fast::hash, pass_long)
}

fn scan_json(
    input: &mut Input,
    meter: &mut dyn Meter,
    options: &mut ReadOptions,
    trust: Trust,
) -> Result<Vec<Chunk>> {
    refuse_binary(input.peek(HEAD_BYTES)?)?;
    let (is_first, if_only_line) = (Cell::new(true), Cell::new(None));
    let first_may_hold_rows = Cell::new(false);
    let survey = (!options.columns.is_empty()).then(|| RefCell::new(Survey::new(&options.columns)));
    let measure = |bytes: &[u8], offset: u64, at_end: bool| {
        let frame = measure_line(bytes, offset, at_end, Kind::Json)?;
        let Frame::Record(size) = frame else {
            return Ok(frame);
        };
        let (line, has_ending) = (&bytes[..size], bytes[size - 1] == b'\n');
        if is_first.replace(false) {
            let json = json_of(line);
            shape::check_first(json).map_err(|error| error.at(offset))?;
            let refusal = shape::as_only_line(json, has_ending, trust);
            first_may_hold_rows.set(shape::may_hold_rows(json, has_ending, trust));
            if_only_line.set(refusal.map(|error| error.at(offset)));
        } else if is_padding(&line[size - 1..]) {
            return Err(padded(offset));
        } else if !has_ending {
            shape::check_last(json_of(line), offset)?;
        }
        Ok(frame)
    };
    let weigh = |line: &[u8], offset: u64| match &survey {
        Some(survey) => survey.borrow_mut().add(json_of(line), offset),
        None => Ok(Some(0)),
    };
    let pass_long = |line: &mut LongRecord, meter: &mut dyn Meter| {
        // Keep a long line in memory: it may be the last line, which has to be parsed.
        let bytes = line
            .keep(meter, line_end)
            .map_err(|error| match error.kind() {
                ErrorKind::Invalid if is_first.get() && error.offset() == Some(line.offset) => {
                    shape::first_is_too_long().at(line.offset)
                }
                _ => error,
            })?;
        let mut digest = None;
        if let Frame::Record(_) = measure(&bytes, line.offset, true)? {
            weigh(&bytes, line.offset)?;
            digest = Some(crc32fast::hash(&bytes));
        }
        drop(bytes);
        meter.reserve(0);
        Ok(digest)
    };
    let chunks = framing::scan_weighing(input, meter, measure, crc32fast::hash, pass_long, weigh)?;
    if let [Chunk { records: 1, .. }] = chunks[..] {
        if_only_line.take().map_or(Ok(()), Err)?;
        options.findings.may_be_one_document = first_may_hold_rows.get();
    }
    if let Some(survey) = survey {
        survey.into_inner().finish(&mut options.findings)?;
    }
    Ok(chunks)
}

#[inline]
fn measure_line(bytes: &[u8], offset: u64, at_end: bool, kind: Kind) -> Result<Frame> {
    let size = match memchr(b'\n', bytes) {
        Some(newline) => newline + 1,
        None if offset == 0 && at_end && bytes.trim_ascii_end().contains(&b'\r') => {
            return Err(ends_with_cr());
        }
        None if at_end => bytes.len(),
        None => return Ok(Frame::Needs(bytes.len() as u64 + 1)),
    };
    Ok(match record(&bytes[..size], offset, kind) {
        Some(_) => Frame::Record(size),
        None => Frame::Filler(size),
    })
}

fn line_end(bytes: &[u8]) -> Option<usize> {
    memchr(b'\n', bytes).map(|newline| newline + 1)
}

/// Shows a line to `see` in pieces, and says whether it has an ending.
fn pass_line(line: &mut LongRecord, mut see: impl FnMut(&[u8])) -> Result<bool> {
    loop {
        let window = line.input.peek(TARGET_CHUNK_BYTES)?;
        let newline = line_end(window);
        let length = newline.unwrap_or(window.len());
        line.pass(length as u64, &mut see)?;
        if newline.is_some() || length == 0 {
            return Ok(newline.is_some());
        }
    }
}

fn pass_long_text(line: &mut LongRecord) -> Result<u32> {
    let mut digest = crc32fast::Hasher::new();
    let (is_first, mut has_cr, mut text_follows_cr) = (line.offset == 0, false, false);
    let mut only_padding = true;
    let ended = pass_line(line, |piece| {
        digest.update(piece);
        only_padding = only_padding && is_padding(piece);
        if is_first {
            let text = piece.trim_ascii_end();
            text_follows_cr |= has_cr && !text.is_empty() || memchr(b'\r', text).is_some();
            has_cr |= piece[text.len()..].contains(&b'\r');
        }
    })?;
    if text_follows_cr && !ended {
        return Err(ends_with_cr());
    }
    if only_padding {
        return Err(padded(line.offset));
    }
    Ok(digest.finalize())
}

fn ends_with_cr() -> Error {
    Error::invalid("its lines end with CR alone; save it with LF or CRLF").at(0)
}

/// Zeros that fill a block or room set aside for a download, or DOS's mark for the end of a file.
#[inline]
fn is_padding(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| matches!(byte, 0 | 0x1a))
}

fn padded(offset: u64) -> Error {
    let cause = "its last line ends in padding of zero bytes or Ctrl-Z; \
                 check that the file is complete, and cut the padding off";
    Error::invalid(cause).at(offset)
}

pub(super) fn refuse_binary(head: &[u8]) -> Result<()> {
    let mut first_line = head.iter().take_while(|byte| **byte != b'\n');
    if first_line.any(|byte| *byte == 0) {
        let cause = "its first line has a zero byte, so this is binary or UTF-16; \
                     unpack it, or save it as UTF-8";
        return Err(Error::invalid(cause).at(0));
    }
    Ok(())
}

/// The record in a line of JSON Lines.
fn json_of(line: &[u8]) -> &[u8] {
    &line[record(line, 0, Kind::Json).unwrap_or_default()]
}

/// Where the record lies in a line that still has its ending. Counting and reading share this.
#[inline]
fn record(line: &[u8], offset: u64, kind: Kind) -> Option<Range<usize>> {
    // Files joined with `cat` have byte-order marks in the middle. In JSON those cannot be data.
    let marked = (offset == 0 || kind == Kind::Json) && line.starts_with(BYTE_ORDER_MARK);
    let start = if marked { BYTE_ORDER_MARK.len() } else { 0 };
    let text = match &line[start..] {
        [] => return None,
        [text @ .., b'\r', b'\n'] | [text @ .., b'\n'] | text => text,
    };
    let blank = kind == Kind::Json && text.iter().all(u8::is_ascii_whitespace);
    (!blank).then_some(start..start + text.len())
}

fn decode_json(bytes: Vec<u8>, chunk: &Chunk, options: &ReadOptions) -> Result<Block> {
    let start = bytes.as_ptr().addr();
    let lines = split(bytes, chunk, Kind::Json)?;
    if options.columns.is_empty() {
        return Ok(lines);
    }
    let offset = |line: &[u8]| chunk.offset + (line.as_ptr().addr() - start) as u64;
    let placed = lines.iter().map(|line| (offset(line), line));
    columns::rows(placed, options, lines.size())
}

fn split(bytes: Vec<u8>, chunk: &Chunk, kind: Kind) -> Result<Block> {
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
