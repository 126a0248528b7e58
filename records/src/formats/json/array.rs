//! A JSON array of objects. A record is an object, as a row.
//!
//! The array is never held whole: counting brackets finds each object's end, and only then is the
//! object parsed.

use std::cell::{Cell, RefCell};

use memchr::{memchr, memchr2};

use super::columns::{self, Survey};
use crate::compression::input::Input;
use crate::error::{Error, Result};
use crate::formats::block::Block;
use crate::formats::framing::{self, BYTE_ORDER_MARK, Frame, LongRecord};
use crate::formats::options::ReadOptions;
use crate::formats::row::RecordKind;
use crate::formats::{Format, Meter, Reader};
use crate::indexes::index::Chunk;
use crate::limits::TARGET_CHUNK_BYTES;

pub(in crate::formats) const FORMAT: Format = Format {
    name: "json",
    signature: |_| false,
    extensions: &[],
    refines: None,
    takes: &["columns"],
    kind: |_| RecordKind::Row,
    reader: Reader::Sequential { scan, decode },
};

/// A first line longer than this is taken to be the whole array, and not one of many lines.
const FIRST_LINE_BYTES: usize = 2 * TARGET_CHUNK_BYTES;

/// Whether a file named `.json` is one array of objects. JSON Lines can start with such an array
/// too, but then more follows it.
pub(in crate::formats) fn is_array(input: &mut Input) -> Result<bool> {
    fn items(head: &[u8]) -> Option<&[u8]> {
        let json = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head);
        let json = json.trim_ascii_start();
        let next = json.strip_prefix(b"[")?.trim_ascii_start().first();
        matches!(next, Some(b'{' | b']')).then_some(json)
    }
    if items(input.peek(4096)?).is_none() {
        return Ok(false);
    }
    let json = items(input.peek(FIRST_LINE_BYTES)?).unwrap_or_default();
    let end = Brackets::default().end_in(json);
    Ok(end.is_none_or(|end| json[end..].trim_ascii().is_empty() || json[..end].contains(&b'\n')))
}

/// Finds the end of an object or an array, which may come in pieces.
#[derive(Default)]
struct Brackets {
    depth: usize,
    is_in_string: bool,
    /// The last piece ended with a backslash.
    is_escaped: bool,
}

impl Brackets {
    /// How many of these bytes belong to the value, if it ends within them.
    fn end_in(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = usize::from(std::mem::take(&mut self.is_escaped));
        while at < bytes.len() {
            if self.is_in_string {
                at += memchr2(b'"', b'\\', &bytes[at..])?;
            }
            match bytes[at] {
                b'"' => self.is_in_string = !self.is_in_string,
                b'\\' if self.is_in_string => at += 1,
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth <= 1 => return Some(at + 1),
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
            at += 1;
        }
        self.is_escaped = at > bytes.len();
        None
    }
}

/// Refuses a `token` of the array that cannot follow the one `before`. `{` stands for an object.
fn check_order(before: Option<u8>, token: u8) -> Result<(), &'static str> {
    match (before, token) {
        (None, b'[') | (Some(b'[' | b','), b'{') => Ok(()),
        (Some(b'{'), b',') | (Some(b'[' | b'{' | b','), b']') => Ok(()),
        (None, _) => Err("this is no JSON array; give the format jsonl if each line is a record"),
        (Some(b']'), _) => {
            Err("more follows the array's end; give the format jsonl if each line is a record")
        }
        (Some(b'{'), _) => Err("a comma is missing between two items of the array; add it"),
        _ => Err("this item of the array is no object, so it has no columns; make it one"),
    }
}

fn scan(input: &mut Input, meter: &mut dyn Meter, options: &mut ReadOptions) -> Result<Vec<Chunk>> {
    framing::skip_byte_order_mark(input)?;
    let survey = RefCell::new(Survey::new(&options.columns));
    // The last token and its offset. The offset shows when an object is measured a second time, as
    // happens at a window's end.
    let latest = Cell::new(None::<(u64, u8)>);
    let measure = |bytes: &[u8], offset: u64, _: bool| {
        if let blanks @ 1.. = bytes.len() - bytes.trim_ascii_start().len() {
            return Ok(Frame::Filler(blanks));
        }
        let before = latest.replace(Some((offset, bytes[0])));
        if before.is_none_or(|(at, _)| at < offset) {
            check_order(before.map(|(_, token)| token), bytes[0])
                .map_err(|cause| Error::invalid(cause).at(offset))?;
        }
        if bytes[0] != b'{' {
            return Ok(Frame::Filler(1));
        }
        let end = Brackets::default().end_in(bytes);
        Ok(end.map_or(Frame::Needs(bytes.len() as u64 + 1), Frame::Record))
    };
    let weigh = |item: &[u8], offset: u64| survey.borrow_mut().add_item(item, offset);
    let pass_long = |item: &mut LongRecord, meter: &mut dyn Meter| {
        let mut brackets = Brackets::default();
        let bytes = item.keep(meter, |window| brackets.end_in(window))?;
        weigh(&bytes, item.offset)?;
        meter.reserve(0);
        Ok(Some(crc32fast::hash(&bytes)))
    };
    let chunks = framing::scan_weighing(input, meter, measure, crc32fast::hash, pass_long, weigh)?;
    if latest.get().is_some_and(|(_, token)| token != b']') {
        let cause = "the file is cut short: its array has no end";
        return Err(Error::damaged(input.position(), cause));
    }
    survey.into_inner().finish(&mut options.findings)?;
    Ok(chunks)
}

fn decode(bytes: Vec<u8>, chunk: &Chunk, options: &ReadOptions) -> Result<Block> {
    framing::check_digest(&bytes, chunk)?;
    let mut end = 0;
    let items = std::iter::from_fn(|| {
        let start = end + memchr(b'{', &bytes[end..])?;
        end = start + Brackets::default().end_in(&bytes[start..])?;
        Some((chunk.offset + start as u64, &bytes[start..end]))
    });
    let rows = columns::rows(items, options, bytes.len())?;
    crate::formats::buffers::give_back(bytes);
    framing::check_count(rows.len(), chunk).map(|()| rows)
}
