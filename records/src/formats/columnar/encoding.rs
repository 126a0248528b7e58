//! Writes Arrow's columns as rows of MessagePack.

use std::fmt::Display;
use std::io::Write;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayAccessor, StructArray, new_empty_array};
use arrow_schema::{ArrowError, DataType, Field, Fields, TimeUnit};
use rmp::Marker;
use rmp::encode::{self, ByteBuf};

use super::contain::contain;
use super::{BOOL8, INT96, UUID, item_of, lists};
use crate::error::Error;
use crate::formats::block::{Block, Span};
use crate::formats::buffers;
use crate::formats::entries::{Origin, entries_of, packed_key};
use crate::formats::options::ReadOptions;
use crate::formats::row::extension;
use crate::indexes::index::Chunk;
use crate::limits::{MAX_BLOCK_BYTES, MAX_CHUNK_BYTES, too_large};

const NANOSECONDS: i64 = 1_000_000_000;

/// Writes a run of one column's values. The column's type is matched once, when the writer is made.
pub(crate) type Writer<'a> = Box<dyn Fn(Range<usize>, &mut ByteBuf) + 'a>;

/// Takes a chunk's rows as they are decoded.
pub(crate) trait Sink {
    /// Adds a batch. May stop early once the sink [is too large](Self::is_too_large).
    fn append(&mut self, chunk: &Chunk, batch: &StructArray) -> Result<(), ArrowError>;

    fn rows(&self) -> usize;

    /// The bytes that the sink holds, and the most that a row is known to take.
    fn sizes(&self) -> (usize, usize);

    /// Whether a limit is passed, in which case `append` may have left values out.
    fn is_too_large(&self) -> bool {
        self.check_size(0, "").is_err()
    }

    /// Refuses rows that are too large. `what` names them.
    fn check_size(&self, offset: u64, what: impl Display) -> Result<(), Error> {
        match self.sizes() {
            (all, _) if all > MAX_BLOCK_BYTES => Err(chunk_too_large(offset, what)),
            (_, row) if row > MAX_CHUNK_BYTES => {
                Err(too_large(offset, &format!("one of {what} runs")))
            }
            _ => Ok(()),
        }
    }
}

/// The rows of a chunk, so far.
pub(crate) struct Rows {
    bytes: ByteBuf,
    spans: Vec<Span>,
    fields: Fields,
    /// Each column's key as MessagePack, and where its value comes from.
    entries: Vec<(Vec<u8>, Origin)>,
    last_row_bytes: usize,
}

impl Rows {
    pub fn new(chunk: &Chunk, fields: &Fields, options: &ReadOptions) -> Rows {
        let guess = chunk.size.min(MAX_CHUNK_BYTES as u64) as usize;
        let entries = entries_of(fields.iter().map(|it| it.name().as_str()), options).into_iter();
        Rows {
            bytes: ByteBuf::from_vec(buffers::take(guess + guess / 16)),
            spans: Vec::with_capacity(chunk.records as usize),
            fields: fields.clone(),
            entries: entries.map(|(name, it)| (packed_key(&name), it)).collect(),
            last_row_bytes: 0,
        }
    }

    pub fn into_block(self) -> Block {
        Block::new(buffers::fitted(self.bytes.into_vec()), self.spans)
    }
}

impl Sink for Rows {
    fn append(&mut self, _: &Chunk, batch: &StructArray) -> Result<(), ArrowError> {
        let writers = self.fields.iter().zip(batch.columns());
        let writers = writers.map(|(field, column)| writer(field, column));
        let writers = writers.collect::<Result<Vec<_>, _>>()?;
        for row in 0..batch.len() {
            let (start, out) = (self.bytes.as_slice().len(), &mut self.bytes);
            done(encode::write_map_len(out, self.entries.len() as u32));
            for (key, origin) in &self.entries {
                out.as_mut_vec().extend_from_slice(key);
                match origin {
                    Origin::Column(number) => writers[*number](row..row + 1, out),
                    Origin::Constant(value) => out.as_mut_vec().extend_from_slice(value),
                }
            }
            let end = out.as_slice().len();
            self.spans.push(Span::new(start..end));
            self.last_row_bytes = end - start;
            if self.is_too_large() {
                break;
            }
        }
        Ok(())
    }

    fn rows(&self) -> usize {
        self.spans.len()
    }

    fn sizes(&self) -> (usize, usize) {
        (self.bytes.as_slice().len(), self.last_row_bytes)
    }
}

fn is_too_large(out: &ByteBuf) -> bool {
    out.as_slice().len() > MAX_BLOCK_BYTES
}

pub(crate) fn chunk_too_large(offset: u64, what: impl Display) -> Error {
    Error::invalid(format!(
        "{what} run past a chunk's limit of 4 GiB; \
         if the file is not damaged, write it again with smaller row groups"
    ))
    .at(offset)
}

/// Whether the field's type has a [`writer`].
pub(crate) fn can_write(field: &Field) -> bool {
    let check = || writer(field, &new_empty_array(field.data_type())).map(drop);
    contain(0, "", check).is_ok()
}

pub(crate) fn writer<'a>(field: &'a Field, array: &'a dyn Array) -> Result<Writer<'a>, ArrowError> {
    use DataType::*;
    use TimeUnit::*;
    let marked = field.extension_type_name();
    Ok(match array.data_type() {
        Null => each(array, |_, out| nil(out)),
        Boolean => {
            let values = array.as_boolean();
            each(array, |at, out| truth(values.value(at), out))
        }
        Int8 if marked == Some(BOOL8) => numbers::<Int8Type>(array, |n, out| truth(n != 0, out)),
        Int8 => numbers::<Int8Type>(array, signed),
        Int16 => numbers::<Int16Type>(array, signed),
        Int32 => numbers::<Int32Type>(array, signed),
        Int64 => numbers::<Int64Type>(array, signed),
        UInt8 => numbers::<UInt8Type>(array, unsigned),
        UInt16 => numbers::<UInt16Type>(array, unsigned),
        UInt32 => numbers::<UInt32Type>(array, unsigned),
        UInt64 => numbers::<UInt64Type>(array, unsigned),
        Float16 => numbers::<Float16Type>(array, |n, out| done(encode::write_f32(out, n.into()))),
        Float32 => numbers::<Float32Type>(array, |n, out| done(encode::write_f32(out, n))),
        Float64 => numbers::<Float64Type>(array, |n, out| done(encode::write_f64(out, n))),
        Decimal128(_, scale) => numbers::<Decimal128Type>(array, |n, out| decimal(n, *scale, out)),
        Decimal256(_, scale) => numbers::<Decimal256Type>(array, |n, out| decimal(n, *scale, out)),
        Decimal32(_, scale) => numbers::<Decimal32Type>(array, |n, out| decimal(n, *scale, out)),
        Decimal64(_, scale) => numbers::<Decimal64Type>(array, |n, out| decimal(n, *scale, out)),
        Date64 => numbers::<Date64Type>(array, |milliseconds, out| {
            let days = milliseconds.div_euclid(86_400_000) as i32;
            extended(extension::DATE, &[&days.to_be_bytes()], out)
        }),
        Time32(Second) => numbers::<Time32SecondType>(array, time(NANOSECONDS)),
        Date32 => numbers::<Date32Type>(array, |days, out| {
            extended(extension::DATE, &[&days.to_be_bytes()], out)
        }),
        Time32(Millisecond) => numbers::<Time32MillisecondType>(array, time(1_000_000)),
        Time64(Microsecond) => numbers::<Time64MicrosecondType>(array, time(1000)),
        Time64(Nanosecond) => numbers::<Time64NanosecondType>(array, time(1)),
        Timestamp(unit, zone) => {
            let write = seconds(
                extension::TIMESTAMP,
                *unit,
                zone.as_deref().unwrap_or_default(),
            );
            match unit {
                Second => numbers::<TimestampSecondType>(array, write),
                Millisecond => numbers::<TimestampMillisecondType>(array, write),
                Microsecond => numbers::<TimestampMicrosecondType>(array, write),
                Nanosecond => numbers::<TimestampNanosecondType>(array, write),
            }
        }
        Duration(unit) => {
            let write = seconds(extension::DURATION, *unit, "");
            match unit {
                Second => numbers::<DurationSecondType>(array, write),
                Millisecond => numbers::<DurationMillisecondType>(array, write),
                Microsecond => numbers::<DurationMicrosecondType>(array, write),
                Nanosecond => numbers::<DurationNanosecondType>(array, write),
            }
        }
        Utf8 => texts(array, array.as_string::<i32>()),
        LargeUtf8 => texts(array, array.as_string::<i64>()),
        Utf8View => texts(array, array.as_string_view()),
        Binary => binaries(array, array.as_binary::<i32>()),
        LargeBinary => binaries(array, array.as_binary::<i64>()),
        BinaryView => binaries(array, array.as_binary_view()),
        Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            if dictionary.values().is_empty() {
                return Ok(each(array, |_, out| nil(out)));
            }
            let (keys, value) = (
                dictionary.normalized_keys(),
                writer(field, dictionary.values())?,
            );
            each(array, move |at, out| value(keys[at]..keys[at] + 1, out))
        }
        FixedSizeBinary(16) if marked == Some(UUID) => {
            let values = array.as_fixed_size_binary();
            each(array, |at, out| {
                extended(extension::UUID, &[values.value(at)], out)
            })
        }
        FixedSizeBinary(12) if marked == Some(INT96) => {
            let values = array.as_fixed_size_binary();
            each(array, |at, out| int96(values.value(at), out))
        }
        FixedSizeBinary(_) => binaries(array, array.as_fixed_size_binary()),
        _ => return nested(array),
    })
}

fn texts<'a>(array: &'a dyn Array, values: impl ArrayAccessor<Item = &'a str> + 'a) -> Writer<'a> {
    each(array, move |at, out| {
        done(encode::write_str(out, values.value(at)))
    })
}

fn binaries<'a>(
    array: &'a dyn Array,
    values: impl ArrayAccessor<Item = &'a [u8]> + 'a,
) -> Writer<'a> {
    each(array, move |at, out| {
        done(encode::write_bin(out, values.value(at)))
    })
}

fn nested<'a>(array: &'a dyn Array) -> Result<Writer<'a>, ArrowError> {
    let (offsets, items) = match array.data_type() {
        DataType::Struct(fields) => return structs(fields, array.as_struct()),
        DataType::Map(entry, _) => {
            let maps = array.as_map();
            (maps.offsets().clone(), entries(entry, maps.entries())?)
        }
        other => {
            let parts = item_of(other).zip(lists(array));
            let unread = || ArrowError::NotYetImplemented(other.to_string());
            let (item, (offsets, items)) = parts.ok_or_else(unread)?;
            (offsets, writer(item, items)?)
        }
    };
    Ok(each(array, move |at, out| {
        let range = offsets[at] as usize..offsets[at + 1] as usize;
        done(encode::write_array_len(out, range.len() as u32));
        items(range, out);
    }))
}

fn structs<'a>(fields: &'a Fields, array: &'a StructArray) -> Result<Writer<'a>, ArrowError> {
    let members = fields.iter().zip(array.columns());
    let members =
        members.map(|(field, column)| Ok((packed_key(field.name()), writer(field, column)?)));
    let members = members.collect::<Result<Vec<_>, ArrowError>>()?;
    Ok(each(array, move |at, out| {
        done(encode::write_map_len(out, members.len() as u32));
        for (key, value) in &members {
            out.as_mut_vec().extend_from_slice(key);
            value(at..at + 1, out);
        }
    }))
}

fn entries<'a>(entry: &'a Field, array: &'a StructArray) -> Result<Writer<'a>, ArrowError> {
    let DataType::Struct(pair) = entry.data_type() else {
        return Err(ArrowError::NotYetImplemented(entry.to_string()));
    };
    let (key, value) = (
        writer(&pair[0], array.column(0))?,
        writer(&pair[1], array.column(1))?,
    );
    Ok(each(array, move |at, out| {
        // The longest header, since the length is known only afterwards.
        let header = [Marker::Ext32.to_u8(), 0, 0, 0, 0, extension::ENTRY as u8];
        let start = out.as_slice().len();
        out.as_mut_vec().extend_from_slice(&header);
        done(encode::write_array_len(out, 2));
        key(at..at + 1, out);
        value(at..at + 1, out);
        let length = (out.as_slice().len() - start - header.len()) as u32;
        out.as_mut_vec()[start + 1..][..4].copy_from_slice(&length.to_be_bytes());
    }))
}

/// Calls `write` with the place of each value that is not null.
fn each<'a>(array: &'a dyn Array, write: impl Fn(usize, &mut ByteBuf) + 'a) -> Writer<'a> {
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
    Box::new(move |range, out| {
        for at in range {
            match nulls {
                // A dictionary lets a few bytes stand for gigabytes.
                _ if is_too_large(out) => return,
                Some(nulls) if nulls.is_null(at) => nil(out),
                _ => write(at, out),
            }
        }
    })
}

fn numbers<'a, T: ArrowPrimitiveType>(
    array: &'a dyn Array,
    write: impl Fn(T::Native, &mut ByteBuf) + 'a,
) -> Writer<'a> {
    let values: &[T::Native] = array.as_primitive::<T>().values();
    each(array, move |at, out| write(values[at], out))
}

/// Writing to memory cannot fail.
fn done<T, E>(_: Result<T, E>) {}

fn nil(out: &mut ByteBuf) {
    done(encode::write_nil(out));
}

fn truth(value: bool, out: &mut ByteBuf) {
    done(encode::write_bool(out, value));
}

fn signed(number: impl Into<i64>, out: &mut ByteBuf) {
    done(encode::write_sint(out, number.into()));
}

fn unsigned(number: impl Into<u64>, out: &mut ByteBuf) {
    done(encode::write_uint(out, number.into()));
}

fn extended(code: i8, parts: &[&[u8]], out: &mut ByteBuf) {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    done(encode::write_ext_meta(out, length as u32, code));
    for part in parts {
        out.as_mut_vec().extend_from_slice(part);
    }
}

fn time<T: Into<i64>>(nanoseconds_each: i64) -> impl Fn(T, &mut ByteBuf) {
    move |ticks, out| {
        let nanoseconds = ticks.into().saturating_mul(nanoseconds_each);
        extended(extension::TIME, &[&nanoseconds.to_be_bytes()], out);
    }
}

fn seconds(code: i8, unit: TimeUnit, zone: &str) -> impl Fn(i64, &mut ByteBuf) {
    let per_second = match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => NANOSECONDS,
    };
    move |ticks, out| {
        let seconds = ticks.div_euclid(per_second).to_be_bytes();
        let rest = (ticks.rem_euclid(per_second) * (NANOSECONDS / per_second)) as u32;
        extended(code, &[&seconds, &rest.to_be_bytes(), zone.as_bytes()], out);
    }
}

/// Writes an INT96 timestamp: the nanoseconds since midnight in 8 bytes, and the Julian day in 4.
fn int96(bytes: &[u8], out: &mut ByteBuf) {
    const JULIAN_DAY_OF_1970: i64 = 2_440_588;
    let nanoseconds = bytes.first_chunk().copied().map_or(0, i64::from_le_bytes);
    let day = bytes.last_chunk().copied().map_or(0, i32::from_le_bytes);
    let seconds =
        (i64::from(day) - JULIAN_DAY_OF_1970) * 86_400 + nanoseconds.div_euclid(NANOSECONDS);
    let rest = nanoseconds.rem_euclid(NANOSECONDS) as u32;
    extended(
        extension::TIMESTAMP,
        &[&seconds.to_be_bytes(), &rest.to_be_bytes()],
        out,
    );
}

/// Writes a decimal as text such as `-0.050`, with `scale` digits after the point.
fn decimal(unscaled: impl Display, scale: i8, out: &mut ByteBuf) {
    const ROOM: usize = 160;
    let (mut text, scale) = ([0; ROOM], scale.max(0) as usize);
    let mut free = &mut text[..];
    done(write!(free, "{unscaled}"));
    let length = ROOM - free.len();
    let (sign, digits) = text[..length].split_at(usize::from(text[0] == b'-'));
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    let whole = if whole.is_empty() { b"0" } else { whole };
    let point = &b"."[..scale.min(1)];
    let zeros = &[b'0'; ROOM][..scale - fraction.len()];
    extended(
        extension::DECIMAL,
        &[sign, whole, point, zeros, fraction],
        out,
    );
}
