//! Writes Paddle RecordIO in its Go dialect.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use tempfile::NamedTempFile;

use crate::error::Error;
use crate::formats::label;
use crate::formats::paddle::{HEADER_BYTES, MAGIC};
use crate::formats::row::RecordKind;
use crate::limits::{MAX_CHUNK_BYTES, TARGET_CHUNK_BYTES};

/// Leaves room for what framing and compression add to data that does not shrink.
const MAX_RECORD_BYTES: usize = MAX_CHUNK_BYTES - (1 << 20);

/// The compressor's code in a chunk's header.
const GZIP: u32 = 2;

/// How each chunk is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// The fastest to read, and the right choice for records that are compressed already.
    None,
    /// Fast, with modest savings.
    Snappy,
    /// Slower and smaller.
    Gzip,
}

impl FromStr for Compression {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "none" => Ok(Compression::None),
            "snappy" => Ok(Compression::Snappy),
            "gzip" => Ok(Compression::Gzip),
            _ => Err(Error::invalid(format!(
                "unknown compression {name:?}; use snappy, gzip or none"
            ))),
        }
    }
}

/// Writes one RecordIO file, which appears under its name only once it is complete.
///
/// Dropping a writer without [`finish`](Self::finish) leaves nothing behind.
#[derive(Debug)]
pub struct Writer {
    path: PathBuf,
    file: NamedTempFile,
    compression: Compression,
    body: Vec<u8>,
    count: u32,
    /// After a failed write the file may end inside a chunk, so it must never be finished.
    failure: Option<Error>,
}

impl Writer {
    /// Starts a file, under a hidden name in the same folder.
    pub fn create(path: impl AsRef<Path>, compression: Compression) -> Result<Writer, Error> {
        let path = path.as_ref();
        let file = tempfile::Builder::new()
            .prefix(".croupier-")
            .suffix(".partial")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder_of(path))
            .map_err(|error| Error::io(error).in_file(path.display()))?;
        Ok(Writer {
            path: path.to_owned(),
            file,
            compression,
            body: Vec::new(),
            count: 0,
            failure: None,
        })
    }

    /// As [`create`](Self::create), for a file that tells its readers what its records hold.
    pub fn create_for(
        kind: &RecordKind,
        path: impl AsRef<Path>,
        compression: Compression,
    ) -> Result<Writer, Error> {
        let mut writer = Writer::create(path, compression)?;
        if *kind != RecordKind::Bytes {
            let written =
                label::write(kind).and_then(|body| write_chunk(&mut writer.file, GZIP, &body, 0));
            written.map_err(|error| Error::io(error).in_file(writer.path.display()))?;
        }
        Ok(writer)
    }

    /// Adds a record, which may be empty.
    pub fn write(&mut self, record: &[u8]) -> Result<(), Error> {
        if record.len() > MAX_RECORD_BYTES {
            let (size, limit) = (record.len(), MAX_RECORD_BYTES >> 20);
            let message =
                format!("a record of {size} bytes is past the limit of {limit} MiB; split it");
            return Err(Error::invalid(message).in_file(self.path.display()));
        }
        if self.body.len() + 4 + record.len() > TARGET_CHUNK_BYTES {
            self.end_chunk()?;
        }
        self.body.extend((record.len() as u32).to_le_bytes());
        self.body.extend_from_slice(record);
        self.count += 1;
        Ok(())
    }

    /// Makes the file durable and gives it its name, replacing any file that has it.
    pub fn finish(mut self) -> Result<(), Error> {
        self.end_chunk()?;
        let publish = || {
            self.file.as_file().sync_all()?;
            self.file.persist(&self.path)?;
            File::open(folder_of(&self.path))?.sync_all()
        };
        publish().map_err(|error| Error::io(error).in_file(self.path.display()))
    }

    fn end_chunk(&mut self) -> Result<(), Error> {
        if self.failure.is_none() && self.count > 0 {
            match self.write_body() {
                Ok(()) => {
                    self.body.clear();
                    self.count = 0;
                }
                Err(error) => self.failure = Some(Error::io(error).in_file(self.path.display())),
            }
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn write_body(&mut self) -> io::Result<()> {
        let mut packed = Vec::new();
        let (code, stored) = match self.compression {
            Compression::None => (0, &self.body),
            Compression::Snappy => {
                let mut encoder = snap::write::FrameEncoder::new(&mut packed);
                encoder.write_all(&self.body)?;
                encoder.flush()?;
                drop(encoder);
                (1, &packed)
            }
            Compression::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(&mut packed, Default::default());
                encoder.write_all(&self.body)?;
                encoder.finish()?;
                (GZIP, &packed)
            }
        };
        write_chunk(&mut self.file, code, stored, self.count)
    }
}

fn write_chunk(file: &mut impl Write, code: u32, stored: &[u8], count: u32) -> io::Result<()> {
    let checksum = crc32fast::hash(stored);
    let words: [u32; HEADER_BYTES / 4] = [MAGIC, checksum, code, stored.len() as u32, count];
    file.write_all(words.map(u32::to_le_bytes).as_flattened())?;
    file.write_all(stored)
}

fn folder_of(path: &Path) -> &Path {
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty());
    folder.unwrap_or(Path::new("."))
}
