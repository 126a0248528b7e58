//! Token files: bare, with NumPy's, llm.c's or lit-gpt's header, or beside Megatron's `.idx`.
//!
//! Indexing notes `dtype` and `window` in the options. For an array with rows, `window` defaults to
//! a row's length. Without `window`, the records are Megatron's documents.

mod documents;
mod dtype;
mod headers;
mod lookalikes;
mod megatron;

use self::dtype::Dtype;
use self::headers::Array;
use self::megatron::{Idx, idx_location};
use super::chunk_size::target_bytes;
use super::{File, Format, Meter, Reader};
use crate::error::{Error, ErrorKind, Result};
use crate::formats::block::{Block, Span};
use crate::formats::options::ReadOptions;
use crate::formats::row::RecordKind;
use crate::indexes::index::Chunk;
use crate::limits::{MAX_CHUNK_BYTES, MAX_CHUNK_RECORDS, too_large};
use crate::places::source::Source;

pub(super) const FORMAT: Format = Format {
    name: "tokens",
    signature: headers::starts_with_header,
    extensions: &["bin", "npy"],
    refines: None,
    takes: &["dtype", "window"],
    // Only an empty file is left without a type.
    kind: |options| match &options.dtype {
        Some(dtype) => RecordKind::array(dtype, &options.shape),
        None => RecordKind::Bytes,
    },
    reader: Reader::Seeking {
        read_table: None,
        index: |file, meter, options| Ok((index(file, meter, options)?, false)),
        read,
    },
};

/// How much of a file's start is searched for a header, and stands for the file in digests.
const HEAD_BYTES: u64 = 4096;

/// Extensions of files that lie beside token files. Any bytes pass for tokens, so the name decides.
const OTHER_EXTENSIONS: &[&str] = &[
    "arrow",
    "bz2",
    "crc",
    "csv",
    "gz",
    "idx",
    "index",
    "json",
    "jsonl",
    "lock",
    "log",
    "lz4",
    "md",
    "metadata",
    "model",
    "npz",
    "parquet",
    "pickle",
    "pkl",
    "pt",
    "pth",
    "py",
    "safetensors",
    "sh",
    "tar",
    "tgz",
    "toml",
    "tsv",
    "txt",
    "xz",
    "yaml",
    "yml",
    "zip",
    "zst",
    "zstd",
];

fn index(file: &dyn File, meter: &mut dyn Meter, options: &mut ReadOptions) -> Result<Vec<Chunk>> {
    let asked = options.dtype.as_deref().map(Dtype::named).transpose()?;
    let mut source = file.open()?;
    let head = read_head(&mut *source)?;
    let header = match options.is_unchecked && headers::is_lit_gpt(&head) {
        true => None,
        false => headers::parse(&head, file.size())?,
    };
    let (array, idx) = match header {
        Some(array) => (array, None),
        None => match find_idx(file, options)? {
            Some(idx) => (bare(file, idx.dtype)?, Some(idx)),
            None if head.is_empty() => return Ok(Vec::new()),
            None => {
                check_name(file)?;
                let dtype = asked.ok_or_else(|| needs_dtype(file))?;
                if !options.is_unchecked {
                    lookalikes::check(file, &mut *source, &head, dtype)?;
                }
                (bare(file, dtype)?, None)
            }
        },
    };
    if let Some(asked) = asked.filter(|asked| *asked != array.dtype) {
        let header = if idx.is_some() { ".idx" } else { "header" };
        return Err(Error::invalid(format!(
            "its {header} says that it holds {}, not {}; leave out dtype",
            array.dtype.name, asked.name
        )));
    }
    options.dtype = Some(array.dtype.name.to_owned());
    if options.window.is_none() && array.row_shape.len() > 1 && !options.is_unchecked {
        options.shape.clone_from(&array.row_shape);
    }
    options.window = options.window.or(array.row());
    let digest = file_digest(&head, options);
    match (options.window, idx) {
        (None, Some(idx)) => documents::index(file, idx, digest, meter),
        _ if array.tokens == 0 => Ok(Vec::new()),
        (None | Some(0), _) => Err(Error::invalid(
            "it holds one long run of tokens; give window, the number of tokens in a record",
        )),
        (Some(window), _) => {
            options.remainder = Some(array.tokens % window).filter(|left| *left > 0);
            if !options.is_unchecked {
                options.findings.tokens_left_out = array.tokens % window;
            }
            index_windows(&array, window, digest, meter)
        }
    }
}

/// Whether Megatron's `.idx` lies beside the file.
pub(super) fn has_idx(file: &dyn File) -> Result<bool> {
    match Idx::open(file) {
        // A store may refuse a file that does not exist, as `find_idx` explains.
        Err(error) if error.kind() == ErrorKind::Refused => Ok(false),
        opened => Ok(opened?.is_some()),
    }
}

fn find_idx(file: &dyn File, options: &ReadOptions) -> Result<Option<Idx>> {
    let is_needed = options.dtype.is_none() || options.window.is_none();
    let mut idx = match Idx::open(file) {
        // A store answers "refused" for a missing file, if the caller may not list the bucket.
        Err(error) if !is_needed && error.kind() == ErrorKind::Refused => None,
        opened => opened?,
    };
    if let Some(idx) = &mut idx {
        idx.check_bin_size(file.size())?;
    }
    Ok(idx)
}

fn check_name(file: &dyn File) -> Result<()> {
    let (_, extension) = file.location().rsplit_once('.').unwrap_or_default();
    if OTHER_EXTENSIONS.contains(&extension.to_ascii_lowercase().as_str()) {
        return Err(Error::invalid(format!(
            "a .{extension} file is not read as bare tokens; narrow the pattern to the token files, \
             which must not be compressed, or leave out dtype and window"
        )));
    }
    Ok(())
}

fn needs_dtype(file: &dyn File) -> Error {
    let idx = idx_location(file).map(|idx| format!(", and there is no Megatron index at {idx}"));
    Error::invalid(format!(
        "it has no header that Croupier knows{}; if it holds bare tokens, give their dtype, \
         such as uint16, and a window; if not, leave it out",
        idx.unwrap_or_default()
    ))
}

fn bare(file: &dyn File, dtype: Dtype) -> Result<Array> {
    let (size, Dtype { name, bytes, .. }) = (file.size(), dtype);
    if !size.is_multiple_of(bytes) {
        return Err(Error::invalid(format!(
            "its {size} bytes are no multiple of {name}'s {bytes}; \
             give the dtype that it was written with, or restore it if it is cut short"
        ))
        .at(size - size % bytes));
    }
    Ok(Array {
        start: 0,
        dtype,
        tokens: size / bytes,
        row_shape: Vec::new(),
    })
}

fn index_windows(
    array: &Array,
    window: u64,
    digest: u32,
    meter: &mut dyn Meter,
) -> Result<Vec<Chunk>> {
    let record_bytes = window.saturating_mul(array.dtype.bytes);
    if record_bytes > MAX_CHUNK_BYTES as u64 {
        return Err(Error::invalid(format!(
            "a record of {window} tokens is past the limit of {} MiB; give a smaller window",
            MAX_CHUNK_BYTES >> 20
        )));
    }
    let per_chunk = target_bytes(array.tokens * array.dtype.bytes).div_ceil(record_bytes);
    let windows = array.tokens / window;
    let chunk = |first: u64| {
        meter.count_chunk()?;
        let records = per_chunk.min(windows - first);
        Ok(Chunk {
            offset: array.start + first * record_bytes,
            size: records * record_bytes,
            records: records as u32,
            digest,
            checksum: None,
            hint: None,
        })
    };
    (0..windows)
        .step_by(per_chunk as usize)
        .map(chunk)
        .collect()
}

fn read(file: &dyn File, chunk: &Chunk, options: &ReadOptions) -> Result<Block> {
    let mut source = file.open()?;
    let digest = file_digest(&read_head(&mut *source)?, options);
    if options.window.is_none() {
        return documents::read(file, &mut *source, chunk, digest, options.dtype.as_deref());
    }
    if digest != chunk.digest || !(1..=MAX_CHUNK_RECORDS).contains(&chunk.records) {
        return Err(Error::changed(0, "its start differs"));
    }
    let bytes = read_bytes(&mut *source, chunk.offset, chunk.size)?;
    let records = chunk.records as usize;
    let size = bytes.len() / records;
    let spans = (0..records).map(|number| Span::new(number * size..(number + 1) * size));
    Ok(Block::new(bytes, spans.collect()))
}

fn read_head(source: &mut dyn Source) -> Result<Vec<u8>> {
    let size = source.size().min(HEAD_BYTES);
    read_bytes(source, 0, size)
}

fn read_bytes(source: &mut dyn Source, offset: u64, size: u64) -> Result<Vec<u8>> {
    if offset.saturating_add(size) > source.size() {
        return Err(Error::changed(offset, "a chunk lies past its end"));
    }
    if size > MAX_CHUNK_BYTES as u64 {
        return Err(too_large(offset, "a chunk runs"));
    }
    let mut bytes = crate::formats::buffers::take(size as usize);
    if size > 0 {
        source.append(offset, size as usize, &mut bytes)?;
    }
    Ok(bytes)
}

/// Covers the file's start and how it is cut. Positions depend on it, so it can never change.
fn file_digest(head: &[u8], options: &ReadOptions) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(head);
    hasher.update(options.dtype.as_deref().unwrap_or_default().as_bytes());
    add_to_digest(hasher.finalize(), options.window.unwrap_or(0))
}

fn add_to_digest(digest: u32, number: u64) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(digest);
    hasher.update(&number.to_le_bytes());
    hasher.finalize()
}
