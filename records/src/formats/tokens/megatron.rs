//! Megatron's `.idx`, which says where the documents lie in the `.bin` of the same name.
//!
//! After its header come each sequence's length in tokens, each sequence's offset in bytes, and
//! the number of each document's first sequence, followed by the count of sequences.

use std::ops::Range;

use super::dtype::Dtype;
use crate::error::{Error, Result};
use crate::formats::File;
use crate::places::source::Source;

const MAGIC: &[u8] = b"MMIDIDX\0\0";
const HEADER_BYTES: u64 = 34;
/// Megatron's types by their codes, which start at 1.
const DTYPES: [&str; 8] = [
    "uint8", "int8", "int16", "int32", "int64", "float64", "float32", "uint16",
];
/// One read of a table fetches this many times the cost of a request.
const READ_FACTOR: u64 = 16;

/// Where the `.idx` of this file would be.
pub(super) fn idx_location(file: &dyn File) -> Option<String> {
    Some(format!("{}.idx", file.location().strip_suffix(".bin")?))
}

pub(super) struct Idx {
    source: Box<dyn Source>,
    location: String,
    pub dtype: Dtype,
    sequences: u64,
    pub documents: u64,
}

impl Idx {
    /// The `.idx` beside `file`. `None` if there is none, or if it is not Megatron's.
    pub fn open(file: &dyn File) -> Result<Option<Idx>> {
        let Some(location) = idx_location(file) else {
            return Ok(None);
        };
        let open = || match file.open_other(&location)? {
            Some(source) => Idx::parse(source, &location),
            None => Ok(None),
        };
        open().map_err(|error| error.in_file(&location))
    }

    fn parse(mut source: Box<dyn Source>, location: &str) -> Result<Option<Idx>> {
        let size = source.size();
        if size < MAGIC.len() as u64 {
            return Ok(None);
        }
        let mut header = Vec::new();
        source.append(0, size.min(HEADER_BYTES) as usize, &mut header)?;
        if !header.starts_with(MAGIC) {
            return Ok(None);
        }
        if size < HEADER_BYTES {
            return Err(Error::damaged(size, "the file is cut short in its header"));
        }
        let [version, sequences, entries] = [9, 18, 26].map(|at| number(&header[at..at + 8]));
        if version != 1 {
            let why = format!("this Megatron index has version {version}, and only 1 can be read");
            return Err(Error::invalid(why).at(9));
        }
        let code = usize::from(header[17]);
        let Some(dtype) = DTYPES.get(code.wrapping_sub(1)) else {
            return Err(Error::damaged(17, format!("no type has the code {code}")));
        };
        let needed =
            u128::from(HEADER_BYTES) + 12 * u128::from(sequences) + 8 * u128::from(entries);
        // A multimodal index ends with a byte for each sequence.
        if ![needed, needed + u128::from(sequences)].contains(&size.into()) {
            let cause = format!("its header announces {needed} bytes, and it has {size}");
            return Err(Error::damaged(needed.min(size.into()) as u64, cause));
        }
        Ok(Some(Idx {
            source,
            location: location.to_owned(),
            dtype: Dtype::named(dtype)?,
            sequences,
            documents: entries.saturating_sub(1),
        }))
    }

    /// Checks that the last sequence ends where the `.bin` does.
    pub fn check_bin_size(&mut self, size: u64) -> Result<()> {
        let end = match self.sequences.checked_sub(1) {
            Some(last) => {
                let length = self.lengths(last..last + 1).next(self)?;
                let offset = self.offsets(last..last + 1).next(self)?;
                offset.saturating_add(length * self.dtype.bytes)
            }
            None => 0,
        };
        if end != size {
            let cause = format!("it has {size} bytes, and {} describes {end}", self.location);
            return Err(Error::damaged(end.min(size), cause));
        }
        Ok(())
    }

    /// Shows `see` the bytes of the `.bin` that each of these documents takes, and checks that they
    /// follow one another. It reads only their part of each table.
    pub fn walk(
        &mut self,
        documents: Range<u64>,
        mut see: impl FnMut(Range<u64>) -> Result<()>,
    ) -> Result<()> {
        let (first, last) = (documents.start, documents.end);
        let mut starts = self.starts(first..last + 1);
        let (mut sequence, end) = match self.documents {
            0 => (0, 0),
            _ => (starts.next(self)?, self.starts(last..last + 1).next(self)?),
        };
        if sequence > end
            || end > self.sequences
            || (first == 0 && sequence != 0)
            || (last == self.documents && end != self.sequences)
        {
            let cause = "its documents do not cover its sequences, so only window can read it";
            return Err(self.damaged(self.starts(first..last).next, cause));
        }
        let (mut lengths, mut offsets) = (self.lengths(sequence..end), self.offsets(sequence..end));
        let mut position = if first == 0 || sequence == end {
            0
        } else {
            offsets.peek(self)?
        };
        for _ in documents {
            let (at, next_document) = (starts.next, starts.next(self)?);
            if !(sequence..=end).contains(&next_document) {
                return Err(self.damaged(at, "its documents are out of order"));
            }
            let start = position;
            for _ in sequence..next_document {
                let at = offsets.next;
                if offsets.next(self)? != position {
                    let cause = "a sequence does not start where the one before it ends";
                    return Err(self.damaged(at, cause));
                }
                position = position.saturating_add(lengths.next(self)? * self.dtype.bytes);
            }
            sequence = next_document;
            see(start..position)?;
        }
        Ok(())
    }

    fn lengths(&self, sequences: Range<u64>) -> Table {
        Table::new(HEADER_BYTES, 4, sequences)
    }

    fn offsets(&self, sequences: Range<u64>) -> Table {
        Table::new(HEADER_BYTES + 4 * self.sequences, 8, sequences)
    }

    fn starts(&self, documents: Range<u64>) -> Table {
        Table::new(HEADER_BYTES + 12 * self.sequences, 8, documents)
    }

    fn damaged(&self, offset: u64, cause: &str) -> Error {
        Error::damaged(offset, cause).in_file(&self.location)
    }
}

/// Some entries of one table, read a piece at a time. Callers ask for no more than there are.
struct Table {
    /// Where the next entry lies in the `.idx`.
    next: u64,
    end: u64,
    width: usize,
    piece: Vec<u8>,
    used: usize,
}

impl Table {
    fn new(start: u64, width: u64, entries: Range<u64>) -> Table {
        Table {
            next: start + width * entries.start,
            end: start + width * entries.end,
            width: width as usize,
            piece: Vec::new(),
            used: 0,
        }
    }

    fn peek(&mut self, idx: &mut Idx) -> Result<u64> {
        if self.used == self.piece.len() {
            let most = READ_FACTOR * idx.source.request_cost() as u64;
            let length = (self.end - self.next).min(most) as usize;
            self.piece.clear();
            self.used = 0;
            (idx.source.append(self.next, length, &mut self.piece))
                .map_err(|error| error.in_file(&idx.location))?;
        }
        Ok(number(&self.piece[self.used..self.used + self.width]))
    }

    fn next(&mut self, idx: &mut Idx) -> Result<u64> {
        let entry = self.peek(idx)?;
        self.used += self.width;
        self.next += self.width as u64;
        Ok(entry)
    }
}

/// A little-endian number of up to eight bytes.
fn number(bytes: &[u8]) -> u64 {
    let mut padded = [0; 8];
    padded[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(padded)
}
