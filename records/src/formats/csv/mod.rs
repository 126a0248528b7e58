//! CSV and TSV. A record is a row, as a MessagePack map.
//!
//! A column has one type in the whole data set. A scan notes each column's type in its own file,
//! and [`DatasetColumns`](crate::DatasetColumns) widens the types over all files:
//!
//! ```text
//!            id    score   zip
//! a.csv      1     3       10115    integer, integer, integer
//! b.csv      2     0.5     01067    integer, float, text (a number would lose the 0)
//! data set                          integer, float, text
//!
//! a.csv's row is read as {"id": 1, "score": 3.0, "zip": "10115"}
//! ```
//!
//! An empty field is nil, and does not affect its column's type.

mod cells;
mod header;
mod rows;

use std::cell::RefCell;

use rmp::encode::{self, ByteBuf};

use self::cells::{Cell, has_decimal_comma};
use self::header::Header;
use self::rows::{Dialect, Parser};
use super::block::{Block, Span};
use super::entries::{Origin, entries_of, packed_key};
use super::framing::{self, Frame, LongRecord};
use super::options::ReadOptions;
use super::row::RecordKind;
use super::schema::{Number, Schema};
use super::{Format, Meter, Reader, buffers, lines};
use crate::compression::input::Input;
use crate::error::{Error, Result};
use crate::indexes::index::Chunk;

pub(super) const CSV: Format = Format {
    name: "csv",
    signature: |_| false,
    extensions: &["csv"],
    refines: None,
    takes: &[
        "columns",
        "delimiter",
        "quotechar",
        "decimal",
        "column_names",
    ],
    kind: |_| RecordKind::Row,
    reader: Reader::Sequential {
        scan: |input, meter, options| scan(input, meter, options, b','),
        decode: |bytes, chunk, options| decode(bytes, chunk, options, b','),
    },
};

pub(super) const TSV: Format = Format {
    name: "tsv",
    extensions: &["tsv"],
    reader: Reader::Sequential {
        scan: |input, meter, options| scan(input, meter, options, b'\t'),
        decode: |bytes, chunk, options| decode(bytes, chunk, options, b'\t'),
    },
    ..CSV
};

/// Refuses options that no file could have.
pub(super) fn check_options(options: &ReadOptions) -> Result<()> {
    Dialect::of(options, b'\t').map(drop)
}

/// What a scan has seen in one column.
#[derive(Clone, Default)]
struct Column {
    schema: Schema,
    has_decimal_comma: bool,
    has_other_text: bool,
}

struct Survey {
    parser: Parser,
    header: Header,
    columns: Vec<Column>,
    /// The bytes that a decoded row takes apart from its values.
    key_bytes: usize,
}

impl Survey {
    /// Notes the types in the row that was parsed last, and returns about its decoded size.
    fn add(&mut self, raw: &[u8]) -> Result<usize> {
        let parser = &self.parser;
        parser.check(raw)?;
        self.header.check_row(parser)?;
        for (column, text) in self.columns.iter_mut().zip(parser.fields()) {
            if column.has_other_text {
                continue;
            }
            let Some(number) = Cell::of(text, parser.dialect.decimal).number() else {
                continue;
            };
            column.schema.see(number);
            match number {
                Number::Object if has_decimal_comma(text) => column.has_decimal_comma = true,
                Number::Object => column.has_other_text = true,
                _ => {}
            }
        }
        Ok(raw.len() + self.key_bytes)
    }

    fn finish(self, options: &mut ReadOptions) -> Result<()> {
        let numbers: Vec<_> = self.columns.iter().map(|it| it.schema.0).collect();
        let names = self.header.finish(&numbers, self.parser.dialect, options)?;
        // Where the comma is the decimal point, Excel separates fields with semicolons.
        let may_be_decimal = self.parser.dialect.delimiter == b';' && options.decimal.is_none();
        let mut schema = Schema::default();
        for (name, column) in names.iter().zip(self.columns).filter(|it| !it.0.is_empty()) {
            if may_be_decimal && column.has_decimal_comma && !column.has_other_text {
                return Err(Error::invalid(format!(
                    "column {name:?} has values such as 1,5; give decimal \",\" to read them as \
                     numbers, or decimal \".\" to keep them as text"
                )));
            }
            schema.1.push((name.clone(), column.schema));
        }
        if !options.columns.is_empty() {
            let chosen = |name: &String| (name.clone(), schema.field(name.as_bytes(), 0).clone());
            schema = Schema(None, options.columns.iter().map(chosen).collect());
        }
        (options.header, options.findings.schema) = (names, schema.to_text());
        Ok(())
    }
}

fn scan(
    input: &mut Input,
    meter: &mut dyn Meter,
    options: &mut ReadOptions,
    delimiter: u8,
) -> Result<Vec<Chunk>> {
    lines::refuse_binary(input.peek(4096)?)?;
    framing::skip_byte_order_mark(input)?;
    header::take_separator_line(input, options)?;
    let mut parser = Parser::new(Dialect::of(options, delimiter)?);
    let header = Header::read(input, &mut parser, options)?;
    let survey = RefCell::new(Survey {
        columns: vec![Column::default(); header.names.len()],
        key_bytes: header.names.iter().map(|name| name.len() + 10).sum(),
        parser,
        header,
    });
    let measure =
        |bytes: &[u8], _: u64, at_end: bool| Ok(survey.borrow_mut().parser.parse(bytes, at_end));
    let weigh = |raw: &[u8], offset: u64| {
        let size = survey.borrow_mut().add(raw);
        size.map(Some).map_err(|error| error.at(offset))
    };
    let pass_long = |row: &mut LongRecord, meter: &mut dyn Meter| {
        let mut ends = survey.borrow().parser.dialect.row_ends();
        let raw = row.keep(meter, &mut ends)?;
        let is_row = matches!(measure(&raw, row.offset, true)?, Frame::Record(_));
        if is_row {
            weigh(&raw, row.offset)?;
        }
        meter.reserve(0);
        Ok(is_row.then(|| crc32fast::hash(&raw)))
    };
    let chunks = framing::scan_weighing(input, meter, measure, crc32fast::hash, pass_long, weigh)?;
    survey.into_inner().finish(options)?;
    Ok(chunks)
}

fn decode(bytes: Vec<u8>, chunk: &Chunk, options: &ReadOptions, delimiter: u8) -> Result<Block> {
    framing::check_digest(&bytes, chunk)?;
    let mut parser = Parser::new(Dialect::of(options, delimiter)?);
    let unknown = Schema::default();
    let schema = options.schema.as_ref().unwrap_or(&unknown);
    let entries = entries_of(options.header.iter().map(String::as_str), options).into_iter();
    let entries = entries.filter(|(name, _)| !name.is_empty()).enumerate();
    let entries = entries.map(|(at, (name, origin))| {
        let number = schema.field(name.as_bytes(), at).0;
        (packed_key(&name), origin, number)
    });
    let entries: Vec<_> = entries.collect();
    let mut out = ByteBuf::from_vec(buffers::take(bytes.len() + bytes.len() / 8));
    let (mut spans, mut rest) = (framing::spans_for(&bytes, chunk), &bytes[..]);
    while let frame @ (Frame::Record(size) | Frame::Filler(size)) = parser.parse(rest, true) {
        rest = &rest[size..];
        if let Frame::Filler(_) = frame {
            continue;
        }
        let start = out.as_slice().len();
        encode::write_map_len(&mut out, entries.len() as u32).ok();
        for (key, origin, number) in &entries {
            let out = out.as_mut_vec();
            out.extend_from_slice(key);
            match origin {
                Origin::Column(at) => {
                    cells::write(parser.field(*at), *number, parser.dialect.decimal, out);
                }
                Origin::Constant(value) => out.extend_from_slice(value),
            }
        }
        spans.push(Span::new(start..out.as_slice().len()));
    }
    buffers::give_back(bytes);
    framing::finish(buffers::fitted(out.into_vec()), spans, chunk)
}
