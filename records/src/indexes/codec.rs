//! The bytes of stored indexes, in the cache and in saved indexes.
//!
//! Both are a magic number, a version, fields, and a CRC-32 of all that. Numbers are little-endian,
//! and a text or a list follows its length in four bytes. Every later release must read each version,
//! so each field is spelled out here, and nothing is derived from the types that the rest uses.
//!
//! Version 2 has each file's chunks as the bytes of a [`ChunkList`], and adds its findings.

use std::io::{self, Read, Write};

use crate::ChunkList;
use crate::formats::options::MAX_FORMAT_BYTES;
use crate::indexes::index::{Chunk, FileIndex, Findings, Listed};
use crate::limits::{MAX_CHUNKS, MAX_FILES};

const VERSION: u32 = 2;
/// The zero byte keeps a saved index from passing for text.
pub(crate) const SAVED_MAGIC: &[u8; 16] = b"\0croupier index\n";
const CACHED_MAGIC: &[u8; 16] = b"\0croupier cache\n";

const MAX_TEXT_BYTES: usize = MAX_FORMAT_BYTES + 64;
/// The most names in each list of a file's findings.
const MAX_NAMES: usize = 4096;
/// The limit on all of an index's texts together.
pub(crate) const MAX_TEXTS_BYTES: usize = 512 << 20;
/// The most companions of a cached file, and the most warnings of a saved index.
pub(crate) const MAX_NOTES: usize = 1024;

/// A saved index, as it is stored.
#[derive(Debug, PartialEq)]
pub(crate) struct Saved {
    /// The format and options that were asked for, or nothing.
    pub format: String,
    pub file_order: String,
    pub warnings: Vec<String>,
    pub files: Vec<SavedFile>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct SavedFile {
    /// Whether the name starts at the index's folder.
    pub is_relative: bool,
    pub name: String,
    pub size: u64,
    pub index: FileIndex,
}

/// An entry of the cache, as it is stored.
#[derive(Debug, PartialEq)]
pub(crate) struct Cached {
    /// A hash of the file's location, size and version, and of how it was scanned.
    pub key: String,
    pub companions: Vec<Listed>,
    pub index: FileIndex,
}

#[derive(Debug)]
pub(crate) enum Flaw {
    Io(io::Error),
    Newer(u32),
    Damaged { offset: u64, cause: &'static str },
}

impl Saved {
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let mut out = Encoder::begin(out, SAVED_MAGIC)?;
        out.text(&self.format)?;
        out.text(&self.file_order)?;
        out.list(&self.warnings, |out, warning| out.text(warning))?;
        out.list(&self.files, |out, file| {
            out.put(&[file.is_relative.into()])?;
            out.text(&file.name)?;
            out.put(&file.size.to_le_bytes())?;
            out.index(&file.index)
        })?;
        out.end()
    }

    /// Reads a saved index, and returns it with the version of its encoding.
    pub fn read(input: impl Read) -> Result<(Self, u32), Flaw> {
        let mut input = Decoder::begin(input, SAVED_MAGIC)?;
        let version = input.version;
        let saved = Saved {
            format: input.text()?,
            file_order: input.text()?,
            warnings: input.list(MAX_NOTES, Decoder::text)?,
            files: input.list(MAX_FILES, |input| {
                Ok(SavedFile {
                    is_relative: input.flag()?,
                    name: input.text()?,
                    size: u64::from_le_bytes(input.take()?),
                    index: input.index()?,
                })
            })?,
        };
        input.end().map(|()| (saved, version))
    }
}

impl Cached {
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let mut out = Encoder::begin(out, CACHED_MAGIC)?;
        out.text(&self.key)?;
        out.list(&self.companions, |out, file| {
            out.text(&file.location)?;
            out.put(&file.size.to_le_bytes())?;
            out.text(&file.version)
        })?;
        out.index(&self.index)?;
        out.end()
    }

    pub fn read(input: impl Read) -> Result<Self, Flaw> {
        let mut input = Decoder::begin(input, CACHED_MAGIC)?;
        let cached = Cached {
            key: input.text()?,
            companions: input.list(MAX_NOTES, |input| {
                Ok(Listed {
                    location: input.text()?,
                    size: u64::from_le_bytes(input.take()?),
                    version: input.text()?,
                })
            })?,
            index: input.index()?,
        };
        input.end().map(|()| cached)
    }
}

struct Encoder<W> {
    out: W,
    checksum: crc32fast::Hasher,
    text_bytes: usize,
}

impl<W: Write> Encoder<W> {
    fn begin(out: W, magic: &[u8]) -> io::Result<Self> {
        let mut encoder = Encoder {
            out,
            checksum: crc32fast::Hasher::new(),
            text_bytes: 0,
        };
        encoder.put(magic)?;
        encoder.put(&VERSION.to_le_bytes())?;
        Ok(encoder)
    }

    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.checksum.update(bytes);
        self.out.write_all(bytes)
    }

    fn text(&mut self, text: &str) -> io::Result<()> {
        self.text_bytes += text.len();
        if text.len() > MAX_TEXT_BYTES || self.text_bytes > MAX_TEXTS_BYTES {
            return Err(io::Error::other("the names are too long for an index"));
        }
        self.put(&(text.len() as u32).to_le_bytes())?;
        self.put(text.as_bytes())
    }

    fn list<T>(
        &mut self,
        items: &[T],
        put: impl Fn(&mut Self, &T) -> io::Result<()>,
    ) -> io::Result<()> {
        let length = u32::try_from(items.len()).map_err(io::Error::other)?;
        self.put(&length.to_le_bytes())?;
        items.iter().try_for_each(|item| put(self, item))
    }

    fn index(&mut self, index: &FileIndex) -> io::Result<()> {
        self.text(&index.format)?;
        self.put(&[index.streamed.into()])?;
        let chunks = index.chunks.as_bytes();
        self.put(&(chunks.len() as u64).to_le_bytes())?;
        self.put(chunks)?;
        let findings = &index.findings;
        self.names(&findings.absent_columns)?;
        self.names(&findings.other_columns)?;
        self.list(&findings.outer_samples, |out, (key, fields)| {
            out.text(key)?;
            out.names(fields)
        })?;
        self.put(&findings.tokens_left_out.to_le_bytes())?;
        self.put(&[findings.may_be_one_document.into()])?;
        self.text(&findings.schema)
    }

    fn names(&mut self, names: &[String]) -> io::Result<()> {
        self.list(names, |out, name| out.text(name))
    }

    fn end(mut self) -> io::Result<()> {
        self.out
            .write_all(&self.checksum.finalize().to_le_bytes())?;
        self.out.flush()
    }
}

/// Reads fields. A damaged length cannot exhaust memory: texts are limited, and lists grow only as
/// their bytes arrive.
struct Decoder<R> {
    input: R,
    version: u32,
    offset: u64,
    checksum: crc32fast::Hasher,
    chunks_left: usize,
    text_bytes_left: usize,
}

impl<R: Read> Decoder<R> {
    fn begin(input: R, magic: &[u8; 16]) -> Result<Self, Flaw> {
        let mut decoder = Decoder {
            input,
            version: 0,
            offset: 0,
            checksum: crc32fast::Hasher::new(),
            chunks_left: MAX_CHUNKS,
            text_bytes_left: MAX_TEXTS_BYTES,
        };
        if decoder.take()? != *magic {
            return Err(decoder.damaged("its magic number is missing"));
        }
        match u32::from_le_bytes(decoder.take()?) {
            version @ 1..=VERSION => Ok(Decoder { version, ..decoder }),
            0 => Err(decoder.damaged("it has no version")),
            newer => Err(Flaw::Newer(newer)),
        }
    }

    fn damaged(&self, cause: &'static str) -> Flaw {
        let offset = self.offset;
        Flaw::Damaged { offset, cause }
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), Flaw> {
        (self.input.read_exact(bytes)).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => self.damaged("it is cut short"),
            _ => Flaw::Io(error),
        })?;
        self.checksum.update(bytes);
        self.offset += bytes.len() as u64;
        Ok(())
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N], Flaw> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn flag(&mut self) -> Result<bool, Flaw> {
        match self.take()? {
            [byte @ 0..=1] => Ok(byte == 1),
            _ => Err(self.damaged("a flag is neither 0 nor 1")),
        }
    }

    fn length(&mut self, limit: usize) -> Result<usize, Flaw> {
        let length = u32::from_le_bytes(self.take()?) as usize;
        if length > limit {
            return Err(self.damaged("a length is past the limit"));
        }
        Ok(length)
    }

    fn text(&mut self) -> Result<String, Flaw> {
        let mut bytes = vec![0; self.length(MAX_TEXT_BYTES.min(self.text_bytes_left))?];
        self.text_bytes_left -= bytes.len();
        self.fill(&mut bytes)?;
        String::from_utf8(bytes).map_err(|_| self.damaged("a text is not UTF-8"))
    }

    fn list<T>(
        &mut self,
        limit: usize,
        item: impl Fn(&mut Self) -> Result<T, Flaw>,
    ) -> Result<Vec<T>, Flaw> {
        let items = (0..self.length(limit)?).map(|_| item(self));
        let mut items = items.collect::<Result<Vec<_>, _>>()?;
        items.shrink_to_fit();
        Ok(items)
    }

    fn index(&mut self) -> Result<FileIndex, Flaw> {
        let (format, streamed) = (self.text()?, self.flag()?);
        let chunks = match self.version {
            1 => self.chunks_of_version_1()?,
            _ => self.chunk_list()?,
        };
        let left = self.chunks_left.checked_sub(chunks.len());
        self.chunks_left = left.ok_or_else(|| self.damaged("a length is past the limit"))?;
        Ok(FileIndex {
            format,
            streamed,
            chunks,
            findings: match self.version {
                1 => Findings::default(),
                _ => self.findings()?,
            },
        })
    }

    fn chunks_of_version_1(&mut self) -> Result<ChunkList, Flaw> {
        let chunk = |input: &mut Self| {
            Ok(Chunk {
                offset: u64::from_le_bytes(input.take()?),
                size: u64::from_le_bytes(input.take()?),
                records: u32::from_le_bytes(input.take()?),
                digest: u32::from_le_bytes(input.take()?),
                ..Chunk::default()
            })
        };
        (0..self.length(self.chunks_left)?)
            .map(|_| chunk(self))
            .collect()
    }

    fn chunk_list(&mut self) -> Result<ChunkList, Flaw> {
        let (length, mut bytes) = (u64::from_le_bytes(self.take()?), Vec::new());
        while let missing @ 1.. = length - bytes.len() as u64 {
            let start = bytes.len();
            bytes.resize(start + missing.min(1 << 20) as usize, 0);
            self.fill(&mut bytes[start..])?;
        }
        let list = ChunkList::from_bytes(bytes.into_boxed_slice().into());
        list.ok_or_else(|| self.damaged("a list of chunks is cut short"))
    }

    fn findings(&mut self) -> Result<Findings, Flaw> {
        let names = |input: &mut Self| input.list(MAX_NAMES, Self::text);
        Ok(Findings {
            absent_columns: names(self)?,
            other_columns: names(self)?,
            outer_samples: self.list(2, |input| Ok((input.text()?, names(input)?)))?,
            tokens_left_out: u64::from_le_bytes(self.take()?),
            may_be_one_document: self.flag()?,
            schema: self.text()?,
        })
    }

    fn end(mut self) -> Result<(), Flaw> {
        let expected = self.checksum.clone().finalize();
        if u32::from_le_bytes(self.take()?) != expected {
            return Err(self.damaged("it fails its checksum"));
        }
        match self.input.read(&mut [0]).map_err(Flaw::Io)? {
            0 => Ok(()),
            _ => Err(self.damaged("more bytes follow its end")),
        }
    }
}
