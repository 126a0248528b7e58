//! Shows a row or an array as one line of JSON, for people. Programs use the bytes.

use chrono::{DateTime, NaiveTime, TimeDelta};
use croupier_records::{RecordKind, extension};
use rmpv::ValueRef;
use rmpv::decode::read_value_ref;
use serde::ser::Error;
use serde::{Serialize, Serializer};

/// A damaged row must not overflow the stack.
const MAX_DEPTH: usize = 256;

/// `None` for plain bytes, and for a record that is not what its kind says.
pub fn as_json(kind: &RecordKind, mut record: &[u8]) -> Option<String> {
    macro_rules! numbers {
        ($type:ty) => {{
            let numbers = record.as_chunks().0.iter().copied();
            serde_json::to_string(&numbers.map(<$type>::from_le_bytes).collect::<Vec<_>>())
        }};
    }
    let json = match kind.flat_name() {
        "row" => serde_json::to_string(&Shown(&read_value_ref(&mut record).ok()?, MAX_DEPTH)),
        "uint8" | "bool" => numbers!(u8),
        "uint16" => numbers!(u16),
        "uint32" => numbers!(u32),
        "uint64" => numbers!(u64),
        "int8" => numbers!(i8),
        "int16" => numbers!(i16),
        "int32" => numbers!(i32),
        "int64" => numbers!(i64),
        "float32" => numbers!(f32),
        "float64" => numbers!(f64),
        _ => return None,
    };
    json.ok()
}

/// A value, and how many more levels may lie below it.
struct Shown<'a>(&'a ValueRef<'a>, usize);

impl Serialize for Shown<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let depth = (self.1.checked_sub(1)).ok_or_else(|| Error::custom("too deep"))?;
        let inner = |value| Shown(value, depth);
        match self.0 {
            ValueRef::Nil => out.serialize_none(),
            ValueRef::Boolean(truth) => truth.serialize(out),
            ValueRef::Integer(number) => match number.as_i64() {
                Some(number) => number.serialize(out),
                None => number.as_u64().serialize(out),
            },
            ValueRef::F32(number) => number.serialize(out),
            ValueRef::F64(number) => number.serialize(out),
            ValueRef::String(text) => String::from_utf8_lossy(text.as_bytes()).serialize(out),
            ValueRef::Binary(bytes) => match as_text(bytes) {
                Some(text) => text.serialize(out),
                None => out.collect_map([("hex", hex::encode(bytes))]),
            },
            ValueRef::Array(items) => out.collect_seq(items.iter().map(inner)),
            ValueRef::Map(entries) => {
                out.collect_map((entries.iter()).map(|(key, value)| (inner(key), inner(value))))
            }
            ValueRef::Ext(extension::ENTRY, bytes) => {
                let entry = read_value_ref(&mut &bytes[..]).map_err(Error::custom)?;
                Shown(&entry, depth).serialize(out)
            }
            ValueRef::Ext(code, bytes) => match extension_text(*code, bytes) {
                Some(text) => text.serialize(out),
                None => out.collect_map([("hex", hex::encode(bytes))]),
            },
        }
    }
}

/// Binary formats are often valid UTF-8 too, but then have control characters.
pub fn as_text(bytes: &[u8]) -> Option<&str> {
    let is_binary = |c: char| c.is_ascii_control() && !c.is_whitespace();
    str::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains(is_binary))
}

fn extension_text(code: i8, bytes: &[u8]) -> Option<String> {
    let span = || {
        let (seconds, rest) = bytes.split_first_chunk()?;
        let nanoseconds = u32::from_be_bytes(*rest.first_chunk()?);
        TimeDelta::new(i64::from_be_bytes(*seconds), nanoseconds)
    };
    let since_1970 = |span| DateTime::UNIX_EPOCH.naive_utc().checked_add_signed(span);
    Some(match code {
        extension::DATE => {
            let days = i32::from_be_bytes(*bytes.first_chunk()?);
            since_1970(TimeDelta::days(days.into()))?.date().to_string()
        }
        extension::TIME => {
            let nanoseconds = i64::from_be_bytes(*bytes.first_chunk()?);
            (NaiveTime::MIN + TimeDelta::nanoseconds(nanoseconds)).to_string()
        }
        extension::TIMESTAMP => {
            let zone = if bytes.len() > 12 { " UTC" } else { "" };
            format!("{}{zone}", since_1970(span()?)?)
        }
        extension::DURATION => span()?.to_string(),
        extension::DECIMAL | extension::BIG_INTEGER => as_text(bytes)?.to_owned(),
        extension::UUID => uuid::Uuid::from_slice(bytes).ok()?.to_string(),
        _ => return None,
    })
}
