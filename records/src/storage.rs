//! Lists, indexes and reads files, wherever they are kept.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::block::Block;
use crate::budget::Budget;
use crate::disk::{self, DiskFile};
use crate::error::{Error, ErrorKind, Result};
use crate::formats::{self, Layout};
use crate::found::{Found, check_file_count};
use crate::index::{Chunk, FileIndex, Listed};
use crate::input::Input;
use crate::limits::{MAX_CHUNK_BYTES, TARGET_CHUNK_BYTES, too_large};
use crate::objects::Objects;
use crate::parallel::in_parallel;
use crate::pattern::{anchor, is_url};
use crate::roots::Roots;
use crate::source::{Source, Watched};
use crate::spares::Spares;
use crate::streams::Streams;

/// Access to local files and object stores. The default one may read anything.
///
/// Every call blocks, and any number of threads may call at once.
#[derive(Default)]
pub struct Storage {
    roots: Roots,
    streams: Streams,
    objects: Objects,
    spares: Spares,
    budget: Budget,
}

impl Storage {
    /// Storage that reaches only what is under these folders and URLs, or anything if there are none.
    pub fn with_roots(roots: &[String]) -> Result<Storage, Error> {
        for url in roots.iter().filter(|root| is_url(root)) {
            crate::objects::check_url(url).map_err(|error| error.in_file(url))?;
        }
        Ok(Storage {
            roots: Roots::new(roots)?,
            ..Storage::default()
        })
    }

    /// Finds the files that these paths, folders, globs, URLs and `@` lists name.
    ///
    /// They come sorted, and each comes once. A pattern without a match is an error.
    pub fn list(&self, patterns: &[String]) -> Result<Vec<Listed>, Error> {
        let mut found = Found::default();
        for pattern in patterns {
            self.find(pattern, &mut found)
                .map_err(|error| error.in_file(pattern))?;
        }
        Ok(found.sorted())
    }

    /// Splits a file into chunks. Without a `format`, its content and name decide.
    ///
    /// `progress` gets the bytes covered since its last call. They add up to the file's size.
    /// All calls share one budget of memory, and wait for room in it.
    pub fn index(
        &self,
        file: &Listed,
        format: Option<&str>,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<FileIndex, Error> {
        let index = self.index_while(file, format, progress, &|| true)?;
        Ok(index.expect("nothing stops this scan"))
    }

    /// As [`index`](Self::index), but calls `count_chunk` for each chunk that it finds, and gives
    /// up with `None` when that returns false.
    pub fn index_while(
        &self,
        file: &Listed,
        format: Option<&str>,
        progress: &(dyn Fn(u64) + Sync),
        count_chunk: &dyn Fn() -> bool,
    ) -> Result<Option<FileIndex>, Error> {
        let covered = AtomicU64::new(0);
        let reached = |offset: u64| {
            let before = covered.fetch_max(offset, Relaxed);
            if offset > before {
                progress(offset - before);
            }
        };
        let index = self.open(&file.location, file.size).and_then(|source| {
            let reached = &reached;
            let mut allowance = self.budget.admit(&*source, count_chunk);
            let source = Box::new(Watched { source, reached });
            match formats::index(source, &file.location, format, &mut allowance) {
                Err(_) if allowance.stopped => Ok(None),
                outcome => outcome.map(Some),
            }
        });
        let index = index.map_err(|error| error.in_file(&file.location))?;
        reached(file.size);
        Ok(index)
    }

    /// Reads a chunk, under the `format` that its file's index names.
    ///
    /// It verifies the file's size, every checksum, the record count and the chunk's digest.
    pub fn read(
        &self,
        location: &str,
        file_size: u64,
        format: &str,
        chunk: &Chunk,
    ) -> Result<Block, Error> {
        let read = || {
            let Layout { format, packing } = Layout::named(format)?;
            let mut source = self.open(location, file_size)?;
            let end = chunk.offset.checked_add(chunk.size);
            if end.is_none_or(|end| packing.is_none() && end > file_size) {
                return Err(Error::changed(chunk.offset, "a chunk lies past its end"));
            }
            if chunk.size > MAX_CHUNK_BYTES as u64 {
                return Err(too_large(chunk.offset, "a chunk runs"));
            }
            let decode = |bytes| (format.decode)(bytes, chunk);
            if packing.is_some() {
                let open = || Input::new(source, packing);
                let block = self.streams.read(location, file_size, chunk, open, decode);
                return block.map_err(|error| error.decompressed(true));
            }
            let mut bytes = self.spares.take(chunk.size as usize);
            source.append(chunk.offset, chunk.size as usize, &mut bytes)?;
            Ok(decode(bytes)?.owned_by(|buffer| self.spares.lend(buffer)))
        };
        read().map_err(|error| error.in_file(location))
    }

    /// A copy of `block` with its records in the order of `numbers`, which has each number once.
    pub fn reorder(&self, block: &Block, numbers: &[u32]) -> Block {
        let copy = block.gather(numbers, self.spares.take(block.size()));
        copy.owned_by(|buffer| self.spares.lend(buffer))
    }

    /// Prepares to read at this many places in turns, in files that are compressed as a whole.
    pub fn expect_streams(&self, places: usize) {
        self.streams.expect(places);
    }

    /// How many bytes its reads have decompressed, of files that are compressed as a whole.
    pub fn bytes_decompressed(&self) -> u64 {
        self.streams.decompressed()
    }

    /// Whether the file exists, and may be read from here.
    pub fn can_open(&self, location: &str) -> bool {
        if is_url(location) {
            return self.describe(location).is_ok();
        }
        DiskFile::open(&self.roots, location).is_ok()
    }

    fn open(&self, location: &str, size: u64) -> Result<Box<dyn Source>> {
        if is_url(location) {
            self.roots.check_url(location)?;
            return self.objects.open(location, size);
        }
        let file = DiskFile::open(&self.roots, location)?;
        crate::source::check_size(file.size(), size)?;
        Ok(Box::new(file))
    }

    /// Describes one file, and gives the identity that all its names share.
    fn describe(&self, location: &str) -> Result<(std::ffi::OsString, Listed)> {
        let described = if is_url(location) {
            (self.roots.check_url(location))
                .and_then(|()| self.objects.describe(location))
                .map(|file| (file.location.clone().into(), file))
        } else {
            disk::describe(&self.roots, location).map(|(real, file)| (real.into(), file))
        };
        described.map_err(|error| error.in_file(location))
    }

    fn find(&self, pattern: &str, found: &mut Found) -> Result<()> {
        let before = found.matches;
        if let Some(list) = pattern.strip_prefix('@') {
            let entries = self.saved_list(&anchor(list)?)?;
            for (identity, file) in in_parallel(&entries, |entry| self.describe(entry))? {
                found.add(identity, file)?;
            }
        } else if is_url(pattern) {
            self.objects.find(&self.roots, pattern, found)?;
        } else {
            disk::find(&self.roots, &anchor(pattern)?, found)?;
        }
        if found.matches == before {
            let message = "no data file matches; check the path, and that this machine can see it";
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        Ok(())
    }

    /// The locations in a list: one a line, and relative to the list's own folder.
    fn saved_list(&self, location: &str) -> Result<Vec<String>> {
        let (_, list) = self.describe(location)?;
        let folder = location.rsplit_once('/').map_or("", |(folder, _)| folder);
        let index = self.index(&list, Some("lines"), &|_| {})?;
        check_file_count(index.records() as usize)?;
        let mut entries = Vec::new();
        for chunk in &index.chunks {
            if chunk.size > TARGET_CHUNK_BYTES as u64 {
                let message = "this line is too long to name a file; put one file on each line";
                return Err(Error::invalid(message).at(chunk.offset));
            }
            for line in self.read(location, list.size, &index.format, chunk)?.iter() {
                let entry = str::from_utf8(line).map_err(|_| {
                    Error::invalid("a list must be UTF-8 text with one file on each line")
                })?;
                // Lists joined with `cat` have byte-order marks in the middle.
                let entry = entry.trim_start_matches('\u{feff}');
                if entry.trim_ascii().is_empty() {
                    continue;
                }
                entries.push(if is_url(entry) || entry.starts_with('/') {
                    entry.to_owned()
                } else {
                    format!("{folder}/{}", entry.trim_start_matches("./"))
                });
            }
        }
        Ok(entries)
    }
}

impl fmt::Debug for Storage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Storage")
            .field("roots", &self.roots)
            .finish_non_exhaustive()
    }
}
