//! The byte form of a row or a sample: a MessagePack map. See `docs/reference/formats.md`.

use std::io::Write;

use rmp::encode::{self, ValueWriteError};

use super::schema::Number;

/// Writes an integer. In a column of floats it becomes a float, unless that would round it.
#[inline]
pub(super) fn write_integer(
    number: i64,
    column: Option<Number>,
    out: &mut impl Write,
) -> Result<(), ValueWriteError> {
    match column == Some(Number::F64) && number.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS {
        true => encode::write_f64(out, number as f64),
        false => encode::write_sint(out, number).map(drop),
    }
}

/// The codes of the extension types, for values that MessagePack lacks. Numbers are big-endian.
pub mod extension {
    /// An i32 of days since 1970.
    pub const DATE: i8 = 1;
    /// An i64 of nanoseconds since midnight.
    pub const TIME: i8 = 2;
    /// An i64 of seconds since 1970, a u32 of nanoseconds, and the time zone's name if any.
    pub const TIMESTAMP: i8 = 3;
    /// An i64 of seconds, and a u32 of nanoseconds.
    pub const DURATION: i8 = 4;
    /// A decimal number, as text.
    pub const DECIMAL: i8 = 5;
    /// An integer of over 64 bits, as text.
    pub const BIG_INTEGER: i8 = 6;
    /// An entry of a map column: a MessagePack array of its key and its value.
    pub const ENTRY: i8 = 7;
    /// The 16 bytes of a UUID.
    pub const UUID: i8 = 8;
}

/// What a file's records hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RecordKind {
    /// Bytes that Croupier does not look into.
    Bytes,
    /// A MessagePack map.
    Row,
    /// Little-endian numbers, with NumPy's name for their type. The name starts with the record's
    /// shape if that has several dimensions: `(3,32,32)uint8`.
    Array(String),
}

impl RecordKind {
    pub(crate) fn array(dtype: &str, shape: &[u64]) -> Self {
        let sizes: Vec<_> = shape.iter().map(u64::to_string).collect();
        Self::Array(match shape {
            [] => dtype.to_owned(),
            _ => format!("({}){dtype}", sizes.join(",")),
        })
    }

    /// The kind's name, without an array's shape.
    pub fn flat_name(&self) -> &str {
        self.name().rsplit(')').next().unwrap_or_default()
    }

    /// The kind's name, as in `DatasetInfo.record_kind`.
    pub fn name(&self) -> &str {
        match self {
            Self::Bytes => "bytes",
            Self::Row => "row",
            Self::Array(dtype) => dtype,
        }
    }

    /// Undoes [`name`](Self::name).
    pub fn named(name: &str) -> Self {
        match name {
            "bytes" => Self::Bytes,
            "row" => Self::Row,
            dtype => Self::Array(dtype.to_owned()),
        }
    }
}
