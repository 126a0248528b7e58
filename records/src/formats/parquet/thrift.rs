//! Walks Thrift's compact form without allocating.
//!
//! The `parquet` crate does not expose page headers, and trusts the sizes and depths that it reads.
//! This module reads them first, so that they can be checked.

const TRUE: u8 = 1;
const FALSE: u8 = 2;
const BYTE: u8 = 3;
const I16: u8 = 4;
const I32: u8 = 5;
const I64: u8 = 6;
const DOUBLE: u8 = 7;
const BINARY: u8 = 8;
const LIST: u8 = 9;
const SET: u8 = 10;
const MAP: u8 = 11;
const STRUCT: u8 = 12;
const UUID: u8 = 13;

const MAX_DEPTH: u8 = 32;
/// The crate sets aside a hundred bytes or so for each item before it reads one.
const MAX_ITEMS: u64 = 1 << 20;

/// The type of the value that comes next.
#[derive(Clone, Copy)]
pub(super) struct Kind(u8);

/// Each method gives `None` if the bytes are malformed or run out.
pub(super) struct Cursor<'a> {
    bytes: &'a [u8],
    depth: u8,
    pub position: usize,
    pub ran_out: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Cursor {
            bytes,
            depth: 0,
            position: 0,
            ran_out: false,
        }
    }

    pub fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        let rest = &self.bytes[self.position..];
        self.ran_out = length > rest.len() as u64;
        let taken = rest.get(..usize::try_from(length).ok()?)?;
        self.position += taken.len();
        Some(taken)
    }

    fn byte(&mut self) -> Option<u8> {
        Some(self.take(1)?[0])
    }

    pub fn varint(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    /// An i32 that is not negative.
    pub fn count(&mut self, kind: Kind) -> Option<u32> {
        let zigzag = u32::try_from(self.varint()?).ok()?;
        (kind.0 == I32 && zigzag.is_multiple_of(2)).then_some(zigzag / 2)
    }

    /// Walks a struct. `field` gets each field's id, and must read or skip its value.
    pub fn fields(
        &mut self,
        mut field: impl FnMut(&mut Self, u64, Kind) -> Option<()>,
    ) -> Option<()> {
        let mut id = 0_u64;
        loop {
            let byte = self.byte()?;
            id = match byte >> 4 {
                _ if byte == 0 => return Some(()),
                0 => self.varint()? / 2,
                step => id.checked_add(step.into())?,
            };
            field(self, id, Kind(byte & 15))?;
        }
    }

    /// Walks a list. `item` must read or skip each item.
    pub fn items(&mut self, mut item: impl FnMut(&mut Self, Kind) -> Option<()>) -> Option<()> {
        let byte = self.byte()?;
        let count = match byte >> 4 {
            15 => self.varint().filter(|count| *count <= MAX_ITEMS)?,
            count => count.into(),
        };
        (0..count).try_for_each(|_| item(self, item_kind(byte & 15)))
    }

    pub fn skip(&mut self, kind: Kind) -> Option<()> {
        if self.depth == MAX_DEPTH {
            return None;
        }
        self.depth += 1;
        match kind.0 {
            TRUE | FALSE => Some(()),
            BYTE => self.take(1).map(drop),
            I16 | I32 | I64 => self.varint().map(drop),
            DOUBLE => self.take(8).map(drop),
            UUID => self.take(16).map(drop),
            BINARY => self.varint().and_then(|length| self.take(length)).map(drop),
            LIST | SET => self.items(Self::skip),
            MAP => self.skip_map(),
            STRUCT => self.fields(|cursor, _, kind| cursor.skip(kind)),
            _ => None,
        }?;
        self.depth -= 1;
        Some(())
    }

    fn skip_map(&mut self) -> Option<()> {
        let count = self.varint()?;
        let kinds = if count == 0 { 0 } else { self.byte()? };
        (0..count).try_for_each(|_| {
            self.skip(item_kind(kinds >> 4))?;
            self.skip(item_kind(kinds & 15))
        })
    }
}

/// The kind of a list's or a map's item. A boolean field is stored in its type code, but a boolean
/// item takes a byte.
fn item_kind(code: u8) -> Kind {
    match code {
        TRUE | FALSE => Kind(BYTE),
        code => Kind(code),
    }
}

/// What comes before a list of `count` structs.
pub(super) fn struct_list_header(count: u32) -> Vec<u8> {
    // Thrift's varints are postcard's.
    postcard::to_stdvec(&(0xf0 | STRUCT, count)).expect("numbers always encode")
}
