//! A CSV's header, and the signs that its first row is something else.

use std::collections::HashSet;

use super::cells::Cell;
use super::rows::{Dialect, Parser};
use crate::compression::input::Input;
use crate::error::{Error, Result};
use crate::formats::framing::Frame;
use crate::formats::options::{MAX_FORMAT_BYTES, ReadOptions};
use crate::formats::schema::Number;

/// A format's text holds each name twice, in the header and in the schema, and must fit its limit.
const MAX_COLUMNS: usize = 20_000;
const MAX_HEADER_BYTES: usize = MAX_FORMAT_BYTES / 4;
const TITLE_CURE: &str = "If a title stands above the header, remove it";

/// Excel reads a first line such as `sep=;` as the delimiter.
pub(super) fn take_separator_line(input: &mut Input, options: &mut ReadOptions) -> Result<()> {
    if let &[b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n'] = input.peek(6)? {
        (options.delimiter).get_or_insert(char::from(delimiter).into());
        input.skip(6)?;
    }
    Ok(())
}

pub(super) struct Header {
    /// A column without a name has an empty one.
    pub names: Vec<String>,
    is_in_file: bool,
}

impl Header {
    /// Moves past the header, unless the user has named the columns.
    pub fn read(input: &mut Input, parser: &mut Parser, options: &ReadOptions) -> Result<Self> {
        let mut header = Self {
            names: options.column_names.clone(),
            is_in_file: options.column_names.is_empty(),
        };
        while header.names.is_empty() {
            let offset = input.position();
            let window = input.peek(MAX_HEADER_BYTES)?;
            let size = match parser.parse(window, window.len() < MAX_HEADER_BYTES) {
                Frame::Filler(size) => size,
                Frame::Record(size) if parser.fields().len() <= MAX_COLUMNS => {
                    let names = parser.fields().map(String::from_utf8_lossy);
                    header.names = names.map(|name| name.trim().to_owned()).collect();
                    if options.delimiter.is_none() && !options.is_unchecked {
                        header.check_delimiter(parser.dialect)?;
                    }
                    (parser.check(&window[..size])).map_err(|error| error.at(offset))?;
                    size
                }
                _ if window.is_empty() => break,
                _ => {
                    return Err(Error::invalid(format!(
                        "a header is limited to {MAX_COLUMNS} columns and {MAX_HEADER_BYTES} \
                         bytes; check its quotes, or save the table as Parquet"
                    )));
                }
            };
            input.skip(size as u64)?;
        }
        Ok(header)
    }

    fn check_delimiter(&self, dialect: Dialect) -> Result<()> {
        let others = [';', '\t', ',', '|'].into_iter();
        let mut others = others.filter(|other| *other as u8 != dialect.delimiter);
        match (
            &self.names[..],
            others.find(|it| self.names[0].contains(*it)),
        ) {
            ([only], Some(other)) => Err(Error::invalid(format!(
                "its header is the one column {only:.80?}; give delimiter {:?}. {TITLE_CURE}",
                other.to_string()
            ))
            .at(0)),
            _ => Ok(()),
        }
    }

    /// Checks the row that `parser` holds.
    pub fn check_row(&self, parser: &Parser) -> Result<()> {
        let (fields, columns) = (parser.fields(), self.names.len());
        if fields.len() < columns || fields.clone().skip(columns).any(|it| !it.is_empty()) {
            return Err(Error::invalid(format!(
                "this row has {} fields for {columns} columns; correct it, or give the delimiter \
                 or quotechar that the file has. {TITLE_CURE}",
                fields.len()
            )));
        }
        let names = self.names.iter().map(String::as_bytes);
        if columns > 1 && !self.has_numbers() && fields.map(<[u8]>::trim_ascii).eq(names) {
            return Err(Error::invalid(match self.is_in_file {
                true => "the header comes again, as when files are joined; remove this row",
                false => "this row is a header; leave column_names out",
            }));
        }
        Ok(())
    }

    fn has_numbers(&self) -> bool {
        self.names.iter().all(|name| is_number(name, b'.'))
    }

    /// Returns each column's name, or an empty name for a column that is not read. `numbers` are
    /// the columns' types.
    pub fn finish(
        mut self,
        numbers: &[Option<Number>],
        dialect: Dialect,
        options: &mut ReadOptions,
    ) -> Result<Vec<String>> {
        let is_checked = self.is_in_file && !options.is_unchecked;
        if is_checked && self.is_like_a_row(numbers, dialect) {
            return Err(Error::invalid(format!(
                "its first row {:.80} looks like data; give column_names if the file has no \
                 header, or the format csv-unchecked or tsv-unchecked if this is the header",
                format!("{:?}", self.names)
            ))
            .at(0));
        }
        // pandas writes its index first, without a name, and reads it back under this one.
        let index_columns = self.names.iter().take_while(|it| it.is_empty()).count();
        for (at, name) in self.names.iter_mut().enumerate() {
            if name.is_empty() && numbers[at].is_some() {
                if is_checked && at >= index_columns {
                    let cause = format!("column {} has values, and no name", at + 1);
                    return Err(Error::invalid(format!("{cause}; name it. {TITLE_CURE}")).at(0));
                }
                *name = format!("Unnamed: {at}");
            }
        }
        let chosen = &options.columns;
        let names = self.names.iter().map(String::as_str);
        options
            .findings
            .note_columns(chosen, names.filter(|it| !it.is_empty()));
        let mut seen = HashSet::new();
        for name in &mut self.names {
            if !chosen.is_empty() && !chosen.contains(name) {
                name.clear();
            } else if !name.is_empty() && !seen.insert(name.clone()) {
                return Err(Error::invalid(format!(
                    "two columns are named {name:?}, and a row can hold only one; \
                     rename one, or choose other columns"
                )));
            }
        }
        Ok(self.names)
    }

    /// Whether the header looks like data: each numeric column has a number for its name. The names
    /// 0, 1, 2... are a real header, which pandas writes for unnamed columns.
    fn is_like_a_row(&self, numbers: &[Option<Number>], dialect: Dialect) -> bool {
        let named = self.names.iter().skip_while(|name| name.is_empty());
        let is_counting = named.enumerate().all(|(at, name)| *name == at.to_string());
        let columns = self.names.iter().zip(numbers);
        let mut numeric = columns.filter(|(_, it)| matches!(it, Some(Number::Int | Number::F64)));
        let has_numeric = numeric.clone().next().is_some();
        has_numeric && !is_counting && numeric.all(|(name, _)| is_number(name, dialect.decimal))
    }
}

fn is_number(text: &str, decimal: u8) -> bool {
    matches!(
        Cell::of(text.as_bytes(), decimal),
        Cell::Int(_) | Cell::Float(_)
    )
}
