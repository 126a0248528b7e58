//! Walks the regular files and links of a tar archive.

use std::ops::Range;

use tar::{EntryType, Header};

use crate::compression::input::Input;
use crate::error::{Error, Result};

const BLOCK_BYTES: usize = 512;
const CHECKSUM_FIELD: Range<usize> = 148..156;
const MAGIC_OFFSET: usize = 257;
/// The most that a long name, or one member's pax records, may take.
const MAX_EXTENSION_BYTES: u64 = 1 << 20;
/// Writers pad an archive to a multiple of 10 KiB, or of a few MiB at most.
const MAX_END_BYTES: u64 = 4 << 20;
/// One read of this size usually brings all headers between two large members.
const HEADERS_AHEAD_BYTES: usize = 8192;
const SUMMED_PIECE_BYTES: u64 = 256 << 10;
const QUOTED_BYTES: usize = 200;

/// An archive, or a part of one that starts at a member. The methods are those of [`Input`].
pub(super) trait Content {
    fn position(&self) -> u64;
    fn remaining(&self) -> Option<u64>;
    fn peek(&mut self, length: usize) -> Result<&[u8]>;
    fn skip(&mut self, length: u64) -> Result<bool>;
    /// Whether to take the checksum of the next `length` bytes.
    fn sums(&mut self, length: u64) -> bool;
}

impl Content for Input<'_> {
    fn position(&self) -> u64 {
        Input::position(self)
    }

    fn remaining(&self) -> Option<u64> {
        Input::remaining(self)
    }

    fn peek(&mut self, length: usize) -> Result<&[u8]> {
        Input::peek(self, length)
    }

    fn skip(&mut self, length: u64) -> Result<bool> {
        Input::skip(self, length)
    }

    /// Sums only data that is read anyway: all of a compressed file, or a field too short to seek
    /// past.
    fn sums(&mut self, length: u64) -> bool {
        (self.plain_source()).is_none_or(|source| length < source.request_cost() as u64)
    }
}

/// The bytes from `position` on.
pub(super) struct InMemory<'a> {
    pub bytes: &'a [u8],
    pub position: u64,
    pub has_checksum: bool,
}

impl Content for InMemory<'_> {
    fn position(&self) -> u64 {
        self.position
    }

    fn remaining(&self) -> Option<u64> {
        Some(self.bytes.len() as u64)
    }

    fn peek(&mut self, length: usize) -> Result<&[u8]> {
        Ok(&self.bytes[..length.min(self.bytes.len())])
    }

    fn skip(&mut self, length: u64) -> Result<bool> {
        let skipped = length.min(self.bytes.len() as u64);
        self.bytes = &self.bytes[skipped as usize..];
        self.position += skipped;
        Ok(skipped == length)
    }

    fn sums(&mut self, _: u64) -> bool {
        self.has_checksum
    }
}

/// A regular file, or a link.
pub(super) struct Member {
    pub name: Vec<u8>,
    pub is_link: bool,
    /// From its first extension header to the end of its padding.
    pub span: Range<u64>,
    pub data: Range<u64>,
    /// Covers the member's headers and its first block of data, which one read brings together.
    pub digest: u32,
}

/// What extension headers say about the member after them.
#[derive(Default)]
struct Overrides {
    name: Option<Vec<u8>>,
    size: Option<u64>,
    sparse: bool,
}

pub(super) struct Archive<'a, C> {
    content: &'a mut C,
    /// The member whose data comes next. It is skipped late, so that a caller can refuse it first.
    unskipped: Option<Range<u64>>,
}

impl<'a, C: Content> Archive<'a, C> {
    pub fn new(content: &'a mut C) -> Self {
        let unskipped = None;
        Archive { content, unskipped }
    }

    /// The next member. `None` at a block of zeros, or where the content ends between members.
    pub fn next(&mut self) -> Result<Option<Member>> {
        loop {
            self.skip_data()?;
            let start = self.content.position();
            let mut hasher = crc32fast::Hasher::new();
            let Some((header, overrides)) = self.headers(&mut hasher)? else {
                return Ok(None);
            };
            let name = (overrides.name).unwrap_or_else(|| header.path_bytes().into_owned());
            let kind = header.entry_type();
            if overrides.sparse || kind == EntryType::GNUSparse {
                let name = quoted(&name);
                let why = format!("{name} is a sparse member; write the archive without --sparse");
                return Err(Error::invalid(why).at(start));
            }
            // Links, devices, folders and pipes have no data, whatever their size says.
            let offset = self.content.position();
            match kind.as_byte() {
                b'1' | b'2' => {
                    return Ok(Some(Member {
                        name,
                        is_link: true,
                        span: start..offset,
                        data: offset..offset,
                        digest: 0,
                    }));
                }
                b'3'..=b'6' => continue,
                _ => {}
            }
            let size = overrides.size.map_or_else(|| size_in(&header, start), Ok)?;
            let padded = size.checked_next_multiple_of(BLOCK_BYTES as u64);
            let end = padded
                .filter(|padded| self.content.remaining().is_none_or(|left| *padded <= left))
                .and_then(|padded| offset.checked_add(padded));
            let Some(end) = end else {
                let place = format!("in {}, which should have {size} bytes", quoted(&name));
                return Err(cut_short(start, &place));
            };
            self.unskipped = Some(start..end);
            if matches!(kind, EntryType::Regular | EntryType::Continuous) {
                hasher.update(self.content.peek(size.min(BLOCK_BYTES as u64) as usize)?);
                return Ok(Some(Member {
                    name,
                    is_link: false,
                    span: start..end,
                    data: offset..offset + size,
                    digest: hasher.finalize(),
                }));
            }
        }
    }

    /// The checksum of the data of `member`, the latest one. `None` if the scan seeks past that
    /// data.
    pub fn sum_data(&mut self, member: &Member) -> Result<Option<u32>> {
        let (mut left, mut hasher) = (
            member.data.end - member.data.start,
            crc32fast::Hasher::new(),
        );
        if !self.content.sums(left) {
            return Ok(None);
        }
        while left > 0 {
            let piece = self.content.peek(left.min(SUMMED_PIECE_BYTES) as usize)?;
            if piece.is_empty() {
                return Err(cut_short(member.span.start, "in this member's data"));
            }
            hasher.update(piece);
            let length = piece.len() as u64;
            self.content.skip(length)?;
            left -= length;
        }
        Ok(Some(hasher.finalize()))
    }

    fn skip_data(&mut self) -> Result<()> {
        let Some(member) = self.unskipped.take() else {
            return Ok(());
        };
        let length = member.end - self.content.position();
        if !self.content.skip(length)? {
            return Err(cut_short(member.start, "in this member's data"));
        }
        // Fetch the next headers now. Short steps over them would make `Input` read far ahead.
        if length >= HEADERS_AHEAD_BYTES as u64 {
            self.content.peek(HEADERS_AHEAD_BYTES)?;
        }
        Ok(())
    }

    /// Moves past a member's own header, and the extension headers before it.
    fn headers(&mut self, hasher: &mut crc32fast::Hasher) -> Result<Option<(Header, Overrides)>> {
        let mut overrides = Overrides::default();
        let mut extended = false;
        loop {
            let offset = self.content.position();
            let Some(header) = self.header()? else {
                return match extended {
                    true => Err(cut_short(offset, "after an extension header")),
                    false => Ok(None),
                };
            };
            hasher.update(header.as_bytes());
            let kind = header.entry_type().as_byte();
            if !matches!(kind, b'x' | b'X' | b'g' | b'L' | b'K') {
                return Ok(Some((header, overrides)));
            }
            let size = size_in(&header, offset)?;
            if size > MAX_EXTENSION_BYTES {
                return Err(Error::invalid(format!(
                    "an extension header of {size} bytes is past the limit of {} MiB; \
                     if the file is not damaged, write it again without extended attributes",
                    MAX_EXTENSION_BYTES >> 20
                ))
                .at(offset));
            }
            let padded = (size as usize).next_multiple_of(BLOCK_BYTES);
            let blocks = self.content.peek(padded)?;
            if blocks.len() < padded {
                return Err(cut_short(offset, "in an extension header"));
            }
            let body = &blocks[..size as usize];
            hasher.update(body);
            overrides.add(kind, body, offset)?;
            extended |= kind != b'g';
            self.content.skip(padded as u64)?;
        }
    }

    fn header(&mut self) -> Result<Option<Header>> {
        let offset = self.content.position();
        let block = self.content.peek(BLOCK_BYTES)?;
        if block.is_empty() || block == [0; BLOCK_BYTES] {
            return Ok(None);
        }
        if block.len() < BLOCK_BYTES {
            return Err(cut_short(offset, "in a header"));
        }
        if !checksum_holds(block) {
            let cause = match offset {
                0 => "this is not a tar archive, or its first header is damaged",
                _ => "a member's header fails its checksum",
            };
            return Err(Error::damaged(offset, cause));
        }
        let header = Header::from_byte_slice(block).clone();
        self.content.skip(BLOCK_BYTES as u64)?;
        Ok(Some(header))
    }
}

impl Overrides {
    fn add(&mut self, kind: u8, body: &[u8], offset: u64) -> Result<()> {
        match kind {
            b'K' => {}
            b'L' => {
                let name = body.split(|byte| *byte == 0).next().unwrap_or_default();
                self.name.get_or_insert_with(|| name.to_vec());
            }
            _ => {
                let pax = Overrides::of_pax(body)
                    .ok_or_else(|| Error::damaged(offset, "a pax header is malformed"))?;
                // A chunk is read alone, so it could not see a global header in an earlier chunk.
                if kind == b'g' && (pax.name.is_some() || pax.size.is_some()) {
                    let why = "a global pax header gives all members one name or size; \
                               write the archive again without it";
                    return Err(Error::invalid(why).at(offset));
                }
                self.name = self.name.take().or(pax.name);
                self.size = self.size.or(pax.size);
                self.sparse |= pax.sparse;
            }
        }
        Ok(())
    }

    /// Reads records of the form `LENGTH KEY=VALUE\n`. `tar::PaxExtensions` splits them at line
    /// breaks instead, and so fails on the binary attributes that macOS stores.
    fn of_pax(mut records: &[u8]) -> Option<Overrides> {
        let mut found = Overrides::default();
        while records.first().is_some_and(|byte| *byte != 0) {
            let space = memchr::memchr(b' ', records)?;
            let length = decimal(&records[..space])?.try_into().ok()?;
            let (record, rest) = records.split_at_checked(length)?;
            let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
            let equals = memchr::memchr(b'=', pair)?;
            let value = &pair[equals + 1..];
            match &pair[..equals] {
                b"path" => found.name = Some(value.to_vec()),
                b"size" => found.size = Some(decimal(value)?),
                key => found.sparse |= key.starts_with(b"GNU.sparse."),
            }
            records = rest;
        }
        Some(found)
    }
}

fn decimal(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}

fn size_in(header: &Header, offset: u64) -> Result<u64> {
    // Of a size in base 256, `tar` reads only the last eight bytes.
    let fits = matches!(header.as_old().size, [..0x80, ..] | [0x80, 0, 0, 0, ..]);
    let size = header.entry_size().ok().filter(|_| fits);
    size.ok_or_else(|| Error::damaged(offset, "a member's header has no valid size"))
}

fn checksum_holds(block: &[u8]) -> bool {
    let sum = |bytes: &[u8]| bytes.iter().map(|byte| u32::from(*byte)).sum::<u32>();
    let expected = sum(block) - sum(&block[CHECKSUM_FIELD]) + sum(b"        ");
    (Header::from_byte_slice(block).cksum()).is_ok_and(|stored| stored == expected)
}

pub(super) fn starts_with_header(head: &[u8]) -> bool {
    let block = head.get(..BLOCK_BYTES);
    block.is_some_and(|block| block[MAGIC_OFFSET..].starts_with(b"ustar") && checksum_holds(block))
}

/// Checks that the last member is followed by the end marker, and by nothing else.
pub(super) fn check_end(input: &mut Input) -> Result<()> {
    let end = input.position();
    if end > 0 && input.peek(1)?.is_empty() {
        return Err(cut_short(end, "before its end marker"));
    }
    while input.position() - end <= MAX_END_BYTES {
        let offset = input.position();
        let piece = input.peek(64 << 10)?;
        if piece.is_empty() {
            return Ok(());
        }
        if let Some(at) = piece.iter().position(|byte| *byte != 0) {
            let cause = format!(
                "data follows the end marker at offset {end}, \
                 as when archives are joined with cat or a header is wiped"
            );
            return Err(Error::damaged(offset + at as u64, cause));
        }
        let length = piece.len() as u64;
        input.skip(length)?;
    }
    let cause = format!(
        "over {} MiB of zeros follow the last member, as in an unfinished download",
        MAX_END_BYTES >> 20
    );
    Err(Error::damaged(end, cause))
}

fn cut_short(offset: u64, place: &str) -> Error {
    Error::damaged(offset, format!("the archive is cut short {place}"))
}

/// A name, or the start of a long one, for a message.
pub(super) fn quoted(name: &[u8]) -> String {
    let start = &name[..name.len().min(QUOTED_BYTES)];
    format!("{:?}", String::from_utf8_lossy(start))
}
