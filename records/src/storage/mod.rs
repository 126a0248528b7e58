//! Lists, indexes and reads files, wherever they are kept.

mod caching;
mod indexing;
mod labels;
mod listing;
mod listing_checks;
mod listing_warnings;
mod matching;
mod opening;
mod saved_index;
mod spark_output;
mod splitting;
mod tables;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use self::caching::Scan;
pub use self::listing::{FileOrder, Listing};
pub use self::saved_index::{Catalog, IndexWriter};
use crate::compression::input::Input;
use crate::compression::streams::Streams;
use crate::error::{Error, Result};
use crate::formats::block::Block;
use crate::formats::buffers;
use crate::formats::options::ReadOptions;
use crate::formats::{Kept, Layout, Reader, Table};
use crate::indexes::budget::Budget;
use crate::indexes::index::Chunk;
use crate::limits::{MAX_CHUNK_BYTES, too_large};
use crate::listing::pattern::is_url;
use crate::places::data_cache::DataCache;
use crate::places::objects::Objects;
use crate::places::patience::Patience;
use crate::places::remote::Purpose;
use crate::places::roots::Roots;
use crate::places::web::{self, Web, is_web};

/// Access to local files, object stores and the web. The default one may read anything.
///
/// Every call blocks, and any number of threads may call at once.
#[derive(Default)]
pub struct Storage {
    roots: Roots,
    known: indexing::Known,
    streams: Streams,
    objects: Objects,
    web: Web,
    data_cache: DataCache,
    budget: Budget,
    kept: Kept,
    patience: Arc<Patience>,
}

impl Storage {
    /// Storage that reaches only what is under these folders and URLs, or anything if there are none.
    pub fn with_roots(roots: &[String]) -> Result<Storage, Error> {
        let spelled = |root: &String| match root {
            url if is_web(url) => web::root(url),
            url if is_url(url) => crate::places::objects::check_url(url).map(|()| url.clone()),
            folder => Ok(folder.clone()),
        };
        let roots = (roots.iter()).map(|root| spelled(root).map_err(|error| error.in_file(root)));
        let roots = Roots::new(&roots.collect::<Result<Vec<_>>>()?)?;
        let storage = Storage {
            web: Web::under(roots.clone()),
            roots,
            ..Storage::default()
        };
        storage.data_cache.check()?;
        Ok(storage)
    }

    /// Sets how long listing and indexing wait out an outage, and who is told of it. By default
    /// that is ten minutes, and standard error.
    pub fn with_patience(
        mut self,
        timeout: Duration,
        warn: impl Fn(&str) + Send + Sync + 'static,
    ) -> Storage {
        self.patience = Arc::new(Patience::new(timeout, warn));
        self
    }

    /// Makes listing and indexing give up at an outage, now and from now on.
    pub fn stop_waiting(&self) {
        self.patience.stop();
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
        let layout = Layout::named(format).map_err(|error| error.in_file(location))?;
        let (format, codec, options) = (layout.format, layout.codec, &layout.options);
        let chunk = &whole_chunk(chunk, options);
        let read = || {
            let decode = match format.reader {
                Reader::Sequential { decode, .. } => decode,
                Reader::Seeking { read, .. } => {
                    let file = self.file_for(Purpose::Reading, location, file_size);
                    return read(&file, chunk, options);
                }
            };
            let mut source = self.open_for(Purpose::Reading, location, file_size)?;
            let end = chunk.offset.checked_add(chunk.size);
            if end.is_none_or(|end| codec.is_none() && end > file_size) {
                return Err(Error::changed(chunk.offset, "a chunk lies past its end"));
            }
            if chunk.size > MAX_CHUNK_BYTES as u64 {
                return Err(too_large(chunk.offset, "a chunk runs"));
            }
            let decode = |bytes| decode(bytes, chunk, options);
            if codec.is_some() {
                let open = || Input::new(source, codec);
                let version = || Some(self.describe(location).ok()?.1.version);
                let block = self
                    .streams
                    .read(location, file_size, chunk, open, decode, version);
                return block.map_err(|error| error.decompressed(true));
            }
            let mut bytes = buffers::take(chunk.size as usize);
            source.append(chunk.offset, chunk.size as usize, &mut bytes)?;
            decode(bytes)
        };
        let block = self.read_afresh_if_bad(location, file_size, read)?;
        Ok(match &options.selection {
            Some(selection) => block.select(&selection.numbers()),
            None => block,
        })
    }

    /// As [`read`](Self::read), but as columns. `None` if the format has no columns.
    pub fn read_table(
        &self,
        location: &str,
        file_size: u64,
        format: &str,
        chunk: &Chunk,
    ) -> Option<Result<Table, Error>> {
        let layout = Layout::named(format).ok()?;
        let Reader::Seeking { read_table, .. } = layout.format.reader else {
            return None;
        };
        let (read_table, file) = (
            read_table?,
            self.file_for(Purpose::Reading, location, file_size),
        );
        let chunk = whole_chunk(chunk, &layout.options);
        let read = || read_table(&file, &chunk, &layout.options);
        let table = self.read_afresh_if_bad(location, file_size, read);
        Some(table.map(|table| match &layout.options.selection {
            Some(selection) => table.select(selection.numbers()),
            None => table,
        }))
    }

    fn read_afresh_if_bad<T>(
        &self,
        location: &str,
        file_size: u64,
        read: impl Fn() -> Result<T>,
    ) -> Result<T> {
        let outcome = read().or_else(|error| match is_url(location) && error.is_about_bytes() {
            // The cache may hold a bad download, or bytes that have since been put right.
            true => (self.data_cache.afresh(location, file_size, read)).unwrap_or(Err(error)),
            false => Err(error),
        });
        outcome.map_err(|error| error.in_file(location))
    }

    /// Keeps enough decoders open to alternate between this many places in compressed files.
    pub fn expect_streams(&self, places: usize) {
        self.streams.expect(places);
    }

    /// Closes the files that are kept open for later reads.
    pub fn close_streams(&self) {
        self.streams.close_idle();
    }

    /// Limits the formats' caches, such as Parquet's footers, to a sixteenth of `budget` and at
    /// most 48 MiB. Returns that limit.
    pub fn fit_caches_to(&self, budget: usize) -> usize {
        let bytes = (budget / 16).clamp(1, Kept::USUAL_BYTES);
        self.kept.budget.store(bytes, Relaxed);
        bytes
    }

    /// The memory that the open decoders take now.
    pub fn decoder_memory(&self) -> usize {
        self.streams.memory()
    }

    /// How many bytes reads have decompressed, of files that are compressed as a whole.
    pub fn bytes_decompressed(&self) -> u64 {
        self.streams.decompressed()
    }
}

/// The chunk as its file's index has it, with the records that holdouts leave out.
fn whole_chunk(chunk: &Chunk, options: &ReadOptions) -> Chunk {
    let records = (options.selection.as_ref()).map_or(chunk.records, |it| it.records);
    Chunk { records, ..*chunk }
}

impl fmt::Debug for Storage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Storage")
            .field("roots", &self.roots)
            .finish_non_exhaustive()
    }
}
