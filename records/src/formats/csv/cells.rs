//! What a field's text stands for.

use rmp::encode;

use crate::formats::row::write_integer;
use crate::formats::schema::Number;

#[derive(Debug, PartialEq)]
pub(super) enum Cell {
    Empty,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text,
}

impl Cell {
    /// `007`, `+44` and integers beyond 64 bits are text, since a number would lose a part of them.
    pub fn of(field: &[u8], decimal: u8) -> Self {
        let text = field.trim_ascii();
        match text.strip_prefix(b"-").unwrap_or(text) {
            _ if field.is_empty() => Self::Empty,
            [b'0', b'0'..=b'9', ..] => Self::Text,
            [b'0'..=b'9', ..] => number(text, decimal),
            [point, b'0'..=b'9', ..] if *point == decimal => number(text, decimal),
            b"inf" | b"Inf" | b"Infinity" | b"nan" | b"NaN" => number(text, decimal),
            _ => match text {
                b"true" | b"True" | b"TRUE" => Self::Bool(true),
                b"false" | b"False" | b"FALSE" => Self::Bool(false),
                _ => Self::Text,
            },
        }
    }

    pub fn number(&self) -> Option<Number> {
        match self {
            Self::Empty => None,
            Self::Bool(_) => Some(Number::Bool),
            Self::Int(_) => Some(Number::Int),
            Self::Float(_) => Some(Number::F64),
            Self::Text => Some(Number::Object),
        }
    }
}

fn number(bytes: &[u8], decimal: u8) -> Cell {
    let text = str::from_utf8(bytes).unwrap_or_default();
    if bytes[1..].iter().all(u8::is_ascii_digit) && bytes[0] != decimal {
        return text.parse().map_or(Cell::Text, Cell::Int);
    }
    let float = match decimal {
        b'.' => text.parse::<f64>(),
        _ if text.contains('.') => return Cell::Text,
        _ => text.replace(',', ".").parse(),
    };
    match float {
        // Such as the hash 12e4567.
        Ok(float) if float.is_infinite() && text.contains(['e', 'E']) => Cell::Text,
        float => float.map_or(Cell::Text, Cell::Float),
    }
}

pub(super) fn has_decimal_comma(field: &[u8]) -> bool {
    matches!(Cell::of(field, b','), Cell::Float(_))
}

/// Appends a field as MessagePack. Without a type for its column, it is text.
pub(super) fn write(field: &[u8], column: Option<Number>, decimal: u8, out: &mut Vec<u8>) {
    let cell = match column {
        None if !field.is_empty() => Cell::Text,
        _ => Cell::of(field, decimal),
    };
    // Writing to memory cannot fail.
    match cell {
        Cell::Empty => drop(encode::write_nil(out)),
        Cell::Bool(truth) => drop(encode::write_bool(out, truth)),
        Cell::Int(number) => drop(write_integer(number, column, out)),
        Cell::Float(number) => drop(encode::write_f64(out, number)),
        Cell::Text => {
            encode::write_str_len(out, field.len() as u32).ok();
            out.extend_from_slice(field);
        }
    }
}

#[test]
fn only_what_a_number_can_give_back_is_a_number() {
    let of = |text: &str| Cell::of(text.as_bytes(), b'.');
    for text in [
        "007", "+44", "1_000", "0x1f", "1,5", "12e4567", "-", ".", " ", "NA", "1.2.3",
    ] {
        assert_eq!(of(text), Cell::Text, "{text}");
    }
    assert_eq!(of("18446744073709551616"), Cell::Text);
    assert_eq!([of("0"), of(" -12 ")], [Cell::Int(0), Cell::Int(-12)]);
    for (text, float) in [
        (".5", 0.5),
        ("-0.25", -0.25),
        ("1E+3", 1e3),
        ("-inf", -f64::INFINITY),
    ] {
        assert_eq!(of(text), Cell::Float(float));
    }
    assert_eq!(Cell::of(b"1,5", b','), Cell::Float(1.5));
    assert_eq!(Cell::of(b"1.500", b','), Cell::Text);
}
