//! Splits text into rows and fields, with `csv-core`.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use crate::error::{Error, Result};
use crate::formats::framing::{BYTE_ORDER_MARK, Frame};
use crate::formats::options::ReadOptions;

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: u8,
    quote: Option<u8>,
    pub decimal: u8,
}

impl Dialect {
    /// The dialect that `options` ask for. `delimiter` is the format's default.
    pub fn of(options: &ReadOptions, delimiter: u8) -> Result<Self> {
        let character = |name: &str, given: Option<&str>, usual: u8| match given.map(str::as_bytes)
        {
            None => Ok(usual),
            Some(br"\t") => Ok(b'\t'),
            Some(&[byte]) if !b"\r\n".contains(&byte) => Ok(byte),
            _ => Err(Error::invalid(format!(
                "{name} must be one ASCII character, not {:?}",
                given.unwrap_or_default()
            ))),
        };
        let dialect = Self {
            delimiter: character("delimiter", options.delimiter.as_deref(), delimiter)?,
            quote: match options.quotechar.as_deref() {
                Some("") => None,
                given => Some(character("quotechar", given, b'"')?),
            },
            decimal: character("decimal", options.decimal.as_deref(), b'.')?,
        };
        if !b".,".contains(&dialect.decimal) {
            return Err(Error::invalid("decimal must be \".\" or \",\""));
        }
        if dialect.quote == Some(dialect.delimiter) {
            return Err(Error::invalid("delimiter and quotechar must differ"));
        }
        Ok(dialect)
    }

    fn reader(self) -> Reader {
        (ReaderBuilder::new().delimiter(self.delimiter))
            .quoting(self.quote.is_some())
            .quote(self.quote.unwrap_or(b'"'))
            .build()
    }

    /// For a row that comes in pieces: says where in a piece the row ends.
    pub fn row_ends(self) -> impl FnMut(&[u8]) -> Option<usize> {
        let mut reader = self.reader();
        move |piece| {
            let (mut used, mut text, mut ends) = (0, [0; 4096], [0; 64]);
            while used < piece.len() {
                let (result, read, ..) = reader.read_record(&piece[used..], &mut text, &mut ends);
                used += read;
                if result == ReadRecordResult::Record {
                    return Some(used);
                }
            }
            None
        }
    }
}

/// Holds the fields of the row that it parsed last.
pub(super) struct Parser {
    pub dialect: Dialect,
    reader: Reader,
    text: Vec<u8>,
    ends: Vec<usize>,
    fields: usize,
}

impl Parser {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            reader: dialect.reader(),
            text: vec![0; 4096],
            ends: vec![0; 64],
            fields: 0,
        }
    }

    /// Parses the row that `bytes` start with. A line of only delimiters, as spreadsheets leave
    /// below a table, is filler.
    pub fn parse(&mut self, bytes: &[u8], at_end: bool) -> Frame {
        let is_blank = |byte: &&u8| **byte == self.dialect.delimiter || **byte == b' ';
        let blanks = bytes.iter().take_while(is_blank).count();
        match &bytes[blanks..] {
            [b'\r' | b'\n', ..] => return Frame::Filler(blanks + 1),
            [] if at_end && blanks > 0 => return Frame::Filler(blanks),
            _ if bytes.starts_with(BYTE_ORDER_MARK) => return Frame::Filler(BYTE_ORDER_MARK.len()),
            _ => {}
        }
        self.reader.reset();
        let (mut used, mut written) = (0, 0);
        self.fields = 0;
        // An empty slice tells `csv-core` that the content has ended, so pass one only at the end.
        while used < bytes.len() || at_end {
            let (text, ends) = (&mut self.text[written..], &mut self.ends[self.fields..]);
            let (result, read, wrote, fields) = self.reader.read_record(&bytes[used..], text, ends);
            (used, written, self.fields) = (used + read, written + wrote, self.fields + fields);
            match result {
                ReadRecordResult::Record => return Frame::Record(used),
                ReadRecordResult::OutputFull => self.text.resize(2 * self.text.len(), 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(2 * self.ends.len(), 0),
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::End => break,
            }
        }
        Frame::Needs(bytes.len() as u64 + 1)
    }

    /// A field of the last row, or nothing if the row has fewer fields.
    #[inline]
    pub fn field(&self, number: usize) -> &[u8] {
        match number {
            _ if number >= self.fields => &[],
            0 => &self.text[..self.ends[0]],
            _ => &self.text[self.ends[number - 1]..self.ends[number]],
        }
    }

    pub fn fields(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        (0..self.fields).map(|number| self.field(number))
    }

    /// Refuses a row that is not UTF-8, or whose bad quotes `csv-core` would guess at. `raw` are
    /// the row's bytes.
    pub fn check(&self, raw: &[u8]) -> Result<()> {
        if str::from_utf8(raw).is_err() {
            return Err(Error::invalid(
                "this row is not UTF-8; save the file as UTF-8, which Excel calls \"CSV UTF-8\"",
            ));
        }
        let Some(quote) = self.dialect.quote else {
            return Ok(());
        };
        let mut at = 0;
        for field in self.fields() {
            let mut length = field.len();
            if raw.get(at) == Some(&quote) {
                length += 2 + memchr::memchr_iter(quote, field).count();
                let is_end = |byte: &u8| [self.dialect.delimiter, b'\r', b'\n'].contains(byte);
                if raw.get(at + length - 1) != Some(&quote)
                    || !raw.get(at + length).is_none_or(is_end)
                {
                    return Err(Error::invalid(
                        "a field of this row starts with a quote, and does not end with its closing \
                         one; correct it, or give quotechar \"\" if quotes are ordinary text here",
                    ));
                }
            }
            at += length + 1;
        }
        Ok(())
    }
}
