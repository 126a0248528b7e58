//! Turns a line of JSON into a row of some of its keys, with values as Python's `json` has them.

use std::io::{self, Write};
use std::ops::Range;

use jiter::{Jiter, JiterError, Peek};
use memchr::memchr;
use rmp::Marker;
use rmp::encode::{self, ValueWriteError};

use crate::formats::row::{extension, write_integer};
use crate::formats::schema::{MAX_NESTED_FIELDS, Number, Schema};

/// Bounds the memory of a file's schema, whose keys may all differ.
const MAX_FIELDS: usize = 20_000;

/// Why a line gives no row. It completes "this line ...".
pub(super) struct Flaw(pub String);

type Result<T> = std::result::Result<T, Flaw>;

impl From<JiterError> for Flaw {
    fn from(error: JiterError) -> Flaw {
        let (cause, byte) = (error.error_type, error.index);
        Flaw(format!("is not JSON ({cause}, at its byte {byte})"))
    }
}

impl From<io::Error> for Flaw {
    fn from(error: io::Error) -> Flaw {
        Flaw(format!("cannot be made a row ({error})"))
    }
}

impl From<ValueWriteError> for Flaw {
    fn from(error: ValueWriteError) -> Flaw {
        io::Error::from(error).into()
    }
}

/// Where rows go.
pub(super) trait Out: Write + Sized {
    fn size(&self) -> usize;

    fn overwrite(&mut self, at: usize, bytes: [u8; 4]);

    /// Notes that a value of this type occurs at the place that `schema` describes.
    fn see(&mut self, _schema: &mut Schema, _number: Number) {}

    /// The place of the field `key` in `schema`. `hint` is the key's place in its object.
    fn enter(&mut self, schema: &mut Schema, key: &[u8], hint: usize) -> Option<usize> {
        schema.place_of(key, hint)
    }

    /// Writes a value whose length is known only afterwards: `body` returns it.
    fn counted(
        &mut self,
        marker: Marker,
        body: impl FnOnce(&mut Self) -> Result<usize>,
    ) -> Result<()> {
        self.write_all(&[marker.to_u8(), 0, 0, 0, 0])?;
        let at = self.size() - 4;
        let length = body(self)? as u32;
        self.overwrite(at, length.to_be_bytes());
        Ok(())
    }
}

impl Out for Vec<u8> {
    fn size(&self) -> usize {
        self.len()
    }

    fn overwrite(&mut self, at: usize, bytes: [u8; 4]) {
        self[at..at + 4].copy_from_slice(&bytes);
    }
}

/// The output for indexing: it only counts the bytes written, and widens the schema to fit.
#[derive(Default)]
pub(super) struct Learner {
    pub size: usize,
    fields: usize,
}

impl Write for Learner {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.size += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Out for Learner {
    fn size(&self) -> usize {
        self.size
    }

    fn overwrite(&mut self, _: usize, _: [u8; 4]) {}

    fn see(&mut self, schema: &mut Schema, number: Number) {
        schema.see(number);
    }

    fn enter(&mut self, schema: &mut Schema, key: &[u8], hint: usize) -> Option<usize> {
        schema.place_of(key, hint).or_else(|| {
            let has_room = schema.1.len() < MAX_NESTED_FIELDS && self.fields < MAX_FIELDS;
            let name = str::from_utf8(key).ok();
            let Some(name) = name.filter(|_| has_room && schema.0.is_none()) else {
                schema.see(Number::Object);
                return None;
            };
            self.fields += 1;
            schema.1.push((name.to_owned(), Schema::default()));
            Some(schema.1.len() - 1)
        })
    }
}

/// Picks the same columns from one object after another. Without columns it takes all keys.
pub(super) struct Picker<'a> {
    columns: &'a [String],
    /// Starts with a field for each column. Integers in a field of floats are written as floats.
    pub schema: Schema,
    /// Where each column's value lies in the last line.
    values: Vec<Option<Range<usize>>>,
    /// The MessagePack of each column's value in a line that lacks the key. At first all are nil.
    pub defaults: Vec<Vec<u8>>,
}

impl<'a> Picker<'a> {
    pub fn new(columns: &'a [String], known: &Schema) -> Self {
        let field = |name: &String| (name.clone(), known.field(name.as_bytes(), 0).clone());
        Picker {
            columns,
            schema: Schema(None, columns.iter().map(field).collect()),
            values: vec![None; columns.len()],
            defaults: vec![vec![Marker::Null.to_u8()]; columns.len()],
        }
    }

    /// For each column, whether the last line had it.
    pub fn found(&self) -> impl Iterator<Item = bool> {
        self.values.iter().map(Option::is_some)
    }

    /// Writes the row of `line`, and shows each of the line's keys to `see_key`.
    pub fn write_row(
        &mut self,
        line: &[u8],
        out: &mut impl Out,
        mut see_key: impl FnMut(&[u8]),
    ) -> Result<()> {
        let masked;
        let mut json = Json { line, parsed: line };
        if let Err(flaw) = self.find(json, &mut see_key) {
            masked = without_surrogates(line).ok_or(flaw)?;
            json.parsed = &masked;
            self.find(json, &mut see_key)?;
        }
        if self.columns.is_empty() {
            return json.write(&mut self.schema, out);
        }
        encode::write_map_len(out, self.columns.len() as u32)?;
        let columns = self.schema.1.iter_mut().zip(&self.defaults);
        for (((column, schema), default), value) in columns.zip(&self.values) {
            encode::write_str(out, column)?;
            match value.clone().map(|range| json.part(range)) {
                None => out.write_all(default)?,
                Some(Json {
                    line: [b'"', text @ .., b'"'],
                    ..
                }) => {
                    out.see(schema, Number::Object);
                    write_string(text, out)?;
                }
                Some(value) => value.write(schema, out)?,
            }
        }
        Ok(())
    }

    /// Finds each column's value in the line. If a key comes twice, the last value counts.
    fn find(&mut self, json: Json, see_key: &mut impl FnMut(&[u8])) -> Result<()> {
        self.values.fill(None);
        let mut parser = json.parser();
        let kind = parser.peek()?;
        if kind != Peek::Object {
            parser.known_skip(kind)?;
            return Err(Flaw("is not a JSON object, so it has no columns".into()));
        }
        let mut unescaped = Vec::new();
        let mut next = parser.next_object_bytes()?.map(|key| json.original(key));
        while let Some(key) = next {
            let key = unescaped_key(key, &mut unescaped)?;
            see_key(key);
            let kind = parser.peek()?;
            let start = parser.current_index();
            parser.known_skip(kind)?;
            if let Some(column) = (self.columns.iter()).position(|name| name.as_bytes() == key) {
                self.values[column] = Some(start..parser.current_index());
            }
            next = parser.next_key_bytes()?.map(|key| json.original(key));
        }
        Ok(parser.finish()?)
    }
}

/// A line, and the bytes that the parser sees. Python allows half of a surrogate pair, and the
/// parser does not. So `parsed` may be a copy with those masked, while strings come from `line`.
#[derive(Clone, Copy)]
struct Json<'a> {
    line: &'a [u8],
    parsed: &'a [u8],
}

impl<'a> Json<'a> {
    fn parser(self) -> Jiter<'a> {
        Jiter::new(self.parsed).with_allow_inf_nan()
    }

    fn part(self, range: Range<usize>) -> Self {
        Json {
            line: &self.line[range.clone()],
            parsed: &self.parsed[range],
        }
    }

    /// The line's bytes for a slice that the parser gave.
    fn original(self, slice: &[u8]) -> &'a [u8] {
        &self.line[slice.as_ptr().addr() - self.parsed.as_ptr().addr()..][..slice.len()]
    }

    fn write(self, schema: &mut Schema, out: &mut impl Out) -> Result<()> {
        let mut parser = self.parser();
        let kind = parser.peek()?;
        self.write_value(&mut parser, kind, schema, out)
    }

    /// The recursion is bounded: the parser has skipped this value before, and refuses a depth over
    /// 200.
    fn write_value(
        self,
        parser: &mut Jiter,
        kind: Peek,
        schema: &mut Schema,
        out: &mut impl Out,
    ) -> Result<()> {
        match kind {
            Peek::Null => {
                parser.known_null()?;
                Ok(encode::write_nil(out)?)
            }
            Peek::True | Peek::False => {
                out.see(schema, Number::Bool);
                Ok(encode::write_bool(out, parser.known_bool(kind)?)?)
            }
            Peek::String => {
                out.see(schema, Number::Object);
                write_string(self.original(parser.known_bytes()?), out)
            }
            Peek::Array => out.counted(Marker::Array32, |out| {
                let (mut count, mut next) = (0, parser.known_array()?);
                while let Some(kind) = next {
                    self.write_value(parser, kind, schema, out)?;
                    (count, next) = (count + 1, parser.array_step()?);
                }
                Ok(count)
            }),
            Peek::Object => out.counted(Marker::Map32, |out| {
                let (mut count, mut next) = (0, parser.next_object_bytes()?);
                let mut unescaped = Vec::new();
                while let Some(key) = next.map(|key| self.original(key)) {
                    write_string(key, out)?;
                    let mut unknown = Schema(Some(Number::Object), Vec::new());
                    let place = out.enter(schema, unescaped_key(key, &mut unescaped)?, count);
                    let field = place.map_or(&mut unknown, |at| &mut schema.1[at].1);
                    let kind = parser.peek()?;
                    self.write_value(parser, kind, field, out)?;
                    (count, next) = (count + 1, parser.next_key_bytes()?);
                }
                Ok(count)
            }),
            _ => write_number(parser.known_number_bytes(kind)?, schema, out),
        }
    }
}

#[inline]
fn unescaped_key<'a>(key: &'a [u8], room: &'a mut Vec<u8>) -> Result<&'a [u8]> {
    if !key.contains(&b'\\') {
        return Ok(key);
    }
    room.clear();
    unescape(key, room)?;
    Ok(room)
}

/// A copy in which each `\udXXX` is `\u0XXX`. `None` if there is no such escape.
fn without_surrogates(line: &[u8]) -> Option<Vec<u8>> {
    let (mut copy, mut at) = (None, 0);
    while let Some(found) = line.get(at..).and_then(|rest| memchr(b'\\', rest)) {
        at += found + 2;
        if let [b'u', b'd' | b'D', ..] = line[at - 1..] {
            copy.get_or_insert_with(|| line.to_vec())[at] = b'0';
        }
    }
    copy
}

fn write_number(bytes: &[u8], schema: &mut Schema, out: &mut impl Out) -> Result<()> {
    let text = str::from_utf8(bytes).map_err(io::Error::other)?;
    if let Ok(number) = text.parse() {
        out.see(schema, Number::Int);
        return Ok(write_integer(number, schema.0, out)?);
    }
    if !bytes.iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9')) {
        out.see(schema, Number::F64);
        return Ok(encode::write_f64(
            out,
            text.parse().map_err(io::Error::other)?,
        )?);
    }
    out.see(schema, Number::Object);
    if let Ok(number) = text.parse() {
        encode::write_uint(out, number)?;
    } else {
        encode::write_ext_meta(out, bytes.len() as u32, extension::BIG_INTEGER)?;
        out.write_all(bytes)?;
    }
    Ok(())
}

/// `text` is what lies between the quotes.
fn write_string(text: &[u8], out: &mut impl Out) -> Result<()> {
    check_utf_8(text)?;
    if memchr(b'\\', text).is_none() {
        encode::write_str_len(out, text.len() as u32)?;
        return Ok(out.write_all(text)?);
    }
    out.counted(Marker::Str32, |out| {
        let start = out.size();
        unescape(text, out)?;
        Ok(out.size() - start)
    })
}

/// Checks that `text` is UTF-8, but lets surrogates pass, as Python does.
fn check_utf_8(mut text: &[u8]) -> Result<()> {
    while let Err(error) = str::from_utf8(text) {
        text = match &text[error.valid_up_to()..] {
            [0xed, 0xa0..=0xbf, 0x80..=0xbf, rest @ ..] => rest,
            _ => return Err(Flaw("has a string that is not UTF-8".into())),
        };
    }
    Ok(())
}

fn unescape(mut text: &[u8], out: &mut impl Out) -> Result<()> {
    while let Some(at) = memchr(b'\\', text) {
        out.write_all(&text[..at])?;
        text = &text[at..];
        let (code, length) = match (code_unit(text), text.get(1)) {
            (Some(high @ 0xd800..0xdc00), _) => match code_unit(&text[6..]) {
                Some(low @ 0xdc00..0xe000) => (0x10000 + ((high & 0x3ff) << 10 | low & 0x3ff), 12),
                _ => (high, 6),
            },
            (Some(code), _) => (code, 6),
            (_, Some(b'b')) => (0x08, 2),
            (_, Some(b't')) => (0x09, 2),
            (_, Some(b'n')) => (0x0a, 2),
            (_, Some(b'f')) => (0x0c, 2),
            (_, Some(b'r')) => (0x0d, 2),
            (_, Some(&byte @ (b'"' | b'\\' | b'/'))) => (byte.into(), 2),
            _ => return Err(Flaw("is not JSON (invalid escape)".into())),
        };
        match char::from_u32(code) {
            Some(character) => out.write_all(character.encode_utf8(&mut [0; 4]).as_bytes())?,
            // Half of a pair, in the three bytes that UTF-8 would give it.
            None => out.write_all(&[
                0xed,
                0x80 | (code >> 6) as u8 & 0x3f,
                0x80 | code as u8 & 0x3f,
            ])?,
        }
        text = &text[length..];
    }
    Ok(out.write_all(text)?)
}

/// The number in the `\uXXXX` that `text` starts with.
fn code_unit(text: &[u8]) -> Option<u32> {
    let digits = text.strip_prefix(b"\\u")?.get(..4)?;
    (digits.iter()).try_fold(0, |code, digit| {
        Some(code << 4 | char::from(*digit).to_digit(16)?)
    })
}
