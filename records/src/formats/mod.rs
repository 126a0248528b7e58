//! The formats: how each is recognised, split into chunks and decoded.
//!
//! # Adding a format
//!
//! 1. Write a module in this folder that defines a [`Format`], and list that in [`FORMATS`].
//! 2. If the format has records but no chunks of its own, give [`framing::scan`] a function that
//!    finds one record's length, and one that skips a long record. `tfrecord.rs` is an example.
//! 3. Add a fuzz target for the parser in `records/.fuzz`, and run it as below. The memory limit
//!    allows for zstd, which reserves a window of up to 2 GiB without touching it.
//!
//! ```text
//! cargo +nightly fuzz run --fuzz-dir records/.fuzz recordio -- \
//!     -max_total_time=120 -malloc_limit_mb=2100
//! ```
//!
//! The conformance tests read other writers' files from the folder `$CROUPIER_FIXTURES`, whose
//! manifest gives each file's record count and digest, and public Parquet and tar files from
//! `$CROUPIER_SAMPLES`. The tests are skipped without those folders.

mod arrow;
pub(crate) mod block;
pub(crate) mod buffers;
mod chunk_size;
mod columnar;
mod csv;
pub(crate) mod dataset_columns;
mod entries;
pub(crate) mod files;
mod foreign;
mod framing;
pub(crate) mod holdout;
mod json;
pub(crate) mod label;
mod lines;
mod mxnet;
pub(crate) mod options;
pub(crate) mod paddle;
mod parquet;
mod partitions;
mod recognition;
pub(crate) mod row;
pub(crate) mod schema;
mod tfrecord;
mod tokens;
mod webdataset;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use self::columnar::table::{Numbers, Stored, Table, Values};
pub use self::parquet::ParquetSummary;
use crate::compression::input::{HistoryWatch, Input};
use crate::compression::{FileCodec, USUAL_HISTORY_BYTES};
use crate::error::{Error, Result};
use crate::formats::block::Block;
use crate::formats::options::ReadOptions;
use crate::formats::row::RecordKind;
use crate::indexes::index::{Chunk, FileIndex};
use crate::places::source::Source;

/// In the order that signatures are tried. TFRecord is first, because it opens with a length, which
/// can spell any other signature.
const FORMATS: &[Format] = &[
    tfrecord::FORMAT,
    webdataset::FORMAT,
    paddle::FORMAT,
    mxnet::DMLC,
    mxnet::MLIO,
    parquet::FORMAT,
    arrow::FORMAT,
    lines::TEXT,
    lines::JSON,
    json::array::FORMAT,
    csv::CSV,
    csv::TSV,
    tokens::FORMAT,
    files::FORMAT,
];

/// The formats whose scans refuse valid files that would probably give wrong records. [`UNCHECKED`]
/// after the format's name turns those checks off.
const CHECKED_FORMATS: [&str; 4] = [
    csv::CSV.name,
    csv::TSV.name,
    tokens::FORMAT.name,
    webdataset::FORMAT.name,
];
const UNCHECKED: &str = "-unchecked";

/// One way of laying records out in a file.
pub(crate) struct Format {
    /// The name that users give, and that indexes store.
    pub name: &'static str,
    /// Whether a file that starts with `head` is in this format.
    pub signature: fn(head: &[u8]) -> bool,
    /// The file extensions that choose this format when no signature matches.
    pub extensions: &'static [&'static str],
    /// A more general format that this one replaces in files with these extensions: a `.jsonl` file
    /// is read as `jsonl` even if the user asks for `lines`.
    pub refines: Option<&'static str>,
    /// The names of the options that the format accepts.
    pub takes: &'static [&'static str],
    /// What the records hold, given the options that indexing left.
    pub kind: fn(&ReadOptions) -> RecordKind,
    pub reader: Reader,
}

/// How a format indexes and reads. Indexing may note its findings in the options, and reading gets
/// those options back.
pub(crate) enum Reader {
    /// A chunk is a run of the file's bytes, so the file may be compressed as a whole.
    Sequential {
        /// Splits a whole file into chunks.
        scan: fn(&mut Input, &mut dyn Meter, &mut ReadOptions) -> Result<Vec<Chunk>>,
        /// Verifies a chunk's bytes, digest included, and finds its records.
        decode: fn(Vec<u8>, &Chunk, &ReadOptions) -> Result<Block>,
    },
    /// The format opens the file and seeks in it. It defines what a chunk's offset and size mean.
    Seeking {
        index: fn(&dyn File, &mut dyn Meter, &mut ReadOptions) -> Result<Split>,
        read: Read<Block>,
        /// The same chunk, as columns.
        read_table: Option<Read<Table>>,
    },
}

type Read<T> = fn(&dyn File, &Chunk, &ReadOptions) -> Result<T>;

/// A file's chunks, and whether they are cheap only when read in order.
type Split = (Vec<Chunk>, bool);

/// A file, for a format that opens it itself.
pub(crate) trait File {
    fn location(&self) -> &str;

    fn size(&self) -> u64;

    fn open(&self) -> Result<Box<dyn Source>>;

    /// Opens a companion file, such as Megatron's `.idx`. `None` if there is no such file.
    fn open_other(&self, location: &str) -> Result<Option<Box<dyn Source>>>;

    /// What formats keep between reads, for all files of a `Storage`.
    fn kept(&self) -> &Kept;
}

/// The formats' caches, such as Parquet's footers: one value of each type, made at its first use.
#[derive(Default)]
pub(crate) struct Kept {
    values: crate::sync::Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
    /// The bytes that all caches may take together, or 0 for [`Self::USUAL_BYTES`].
    pub budget: AtomicUsize,
}

impl Kept {
    pub const USUAL_BYTES: usize = 48 << 20;

    pub fn budget(&self) -> usize {
        match self.budget.load(Relaxed) {
            0 => Self::USUAL_BYTES,
            bytes => bytes,
        }
    }

    pub fn get<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let mut values = self.values.lock();
        let found = (values.iter()).find_map(|value| value.clone().downcast().ok());
        found.unwrap_or_else(|| {
            let value = Arc::new(T::default());
            values.push(value.clone());
            value
        })
    }
}

/// Accounts for the memory that a scan takes beyond its window.
pub(crate) trait Meter {
    /// Waits until the scan may hold this many bytes in all. Zero gives them back.
    fn reserve(&mut self, bytes: usize);

    /// Counts a chunk that joins the index. An error ends the scan.
    fn count_chunk(&mut self) -> Result<()>;

    /// Waits for room for a zstd decoder. The returned watch waits for more as its history grows.
    fn admit_decoder(&mut self) -> HistoryWatch {
        Box::new(|_| {})
    }
}

/// A format, the compression around it, and its options.
pub(crate) struct Layout {
    pub format: &'static Format,
    pub codec: Option<FileCodec>,
    pub options: ReadOptions,
}

impl Layout {
    /// Such as `tfrecord` or `tfrecord+gzip`, and then the options.
    pub fn name(&self) -> String {
        self.options.after(&match self.codec {
            None => self.format.name.to_owned(),
            Some(codec) => format!("{}+{}", self.format.name, codec.name()),
        })
    }

    pub fn named(name: &str) -> Result<Layout> {
        let (name, options) = ReadOptions::parse(name)?;
        let packed = name
            .split_once('+')
            .and_then(|(format, codec)| Some((format, Some(FileCodec::named(codec)?))));
        let (format, codec) = packed.unwrap_or((name, None));
        let format = named(format)?;
        Ok(Layout {
            format,
            codec,
            options,
        })
    }

    fn check_options(&self) -> Result<()> {
        let Format { name, takes, .. } = self.format;
        let mut given = self.options.given().into_keys();
        match given.find(|option| !takes.contains(&option.as_str())) {
            Some(option) => Err(Error::invalid(format!(
                "its format is {name}, which takes no {option}; leave out the file or {option}"
            ))),
            None => Ok(()),
        }
    }
}

/// Refuses a format, with any options, that no file could have.
pub fn check_format(format: &str) -> Result<(), Error> {
    let (name, options) = ReadOptions::parse(format)?;
    let mut seen = std::collections::HashSet::new();
    if let Some(twice) = options.columns.iter().find(|name| !seen.insert(*name)) {
        return Err(Error::invalid(format!("columns names {twice:?} twice")));
    }
    if options.window == Some(0) {
        return Err(Error::invalid("window must be at least 1"));
    }
    csv::check_options(&options)?;
    options
        .holdouts
        .iter()
        .try_for_each(holdout::Holdout::check)?;
    if name.is_empty() && format.contains('?') {
        return Ok(());
    }
    named(without_unchecked(name).unwrap_or(name)).map(drop)
}

fn without_unchecked(name: &str) -> Option<&str> {
    (name.strip_suffix(UNCHECKED)).filter(|name| CHECKED_FORMATS.contains(name))
}

/// What the records hold, in a file whose index names this format.
pub fn record_kind(format: &str) -> Result<RecordKind, Error> {
    let Layout {
        format, options, ..
    } = Layout::named(format)?;
    Ok((format.kind)(&options))
}

/// Whether the digests of a file in this format cover all of its records' bytes.
pub(crate) fn has_full_digests(format: &str) -> bool {
    Layout::named(format).is_ok_and(|Layout { format, .. }| {
        matches!(format.reader, Reader::Sequential { .. }) && format.name != webdataset::FORMAT.name
    })
}

fn named(name: &str) -> Result<&'static Format> {
    let found = FORMATS.iter().find(|format| format.name == name);
    found.ok_or_else(|| Error::invalid(format!("unknown format {name:?}; use one of {}", names())))
}

fn names() -> String {
    let names: Vec<_> = FORMATS.iter().map(|format| format.name).collect();
    names.join(", ")
}

/// The index of a file under the format `files`. The size is enough, so the file is not opened.
pub(crate) fn index_whole_file(size: u64, asked: &str) -> Result<FileIndex> {
    let layout = Layout::named(asked)?;
    layout.check_options()?;
    Ok(FileIndex {
        format: layout.name(),
        streamed: false,
        chunks: [files::chunk_of(size, &layout.options)?]
            .into_iter()
            .collect(),
        findings: Default::default(),
    })
}

/// Finds a file's format, unless one is asked for, and splits the file into chunks.
/// `source` is the file, opened.
pub(crate) fn index(
    source: Box<dyn Source + '_>,
    file: &dyn File,
    asked: Option<&str>,
    meter: &mut dyn Meter,
) -> Result<FileIndex> {
    let (asked, mut options) = ReadOptions::parse(asked.unwrap_or_default())?;
    let unchecked = without_unchecked(asked);
    options.is_unchecked = unchecked.is_some();
    let asked = unchecked.or(Some(asked).filter(|name| !name.is_empty()));
    let (mut layout, mut input) = recognition::choose(file, source, asked, options, meter)?;
    layout.check_options()?;
    let (chunks, streamed) = match (&layout.format.reader, layout.codec) {
        (Reader::Sequential { scan, .. }, codec) => {
            let chunks = scan(&mut input, meter, &mut layout.options);
            let history = Some(input.longest_history());
            layout.options.history = history.filter(|bytes| *bytes > USUAL_HISTORY_BYTES);
            let streamed = codec.is_some();
            (
                chunks.map_err(|error| error.decompressed(streamed))?,
                streamed,
            )
        }
        (Reader::Seeking { index, .. }, None) => index(file, meter, &mut layout.options)?,
        (Reader::Seeking { .. }, Some(codec)) => {
            let (format, codec) = (layout.format.name, codec.name());
            return Err(Error::invalid(format!(
                "{format} cannot be read inside {codec}; unpack it"
            )));
        }
    };
    // Whoever names a format of lines says that each line is a record.
    layout.options.findings.may_be_one_document &= asked.is_none();
    let format = layout.name();
    // Fail now if a wide table's header makes the format's text too long for readers to parse.
    ReadOptions::parse(&format)?;
    Ok(FileIndex {
        format,
        streamed,
        chunks: chunks.into_iter().collect(),
        findings: layout.options.findings,
    })
}

/// The little-endian word at `offset`, if the bytes reach that far.
#[inline]
fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// The checksum of TFRecord and of snappy's containers.
fn masked_crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
        .rotate_right(15)
        .wrapping_add(0xa282_ead8)
}
