//! The formats, and how a file's format is chosen. To add one, write its file and list it below.

mod framing;
mod lines;
mod mxnet;
pub(crate) mod paddle;
mod snappy;
mod tfrecord;

use std::io::Read;

use crate::block::Block;
use crate::error::{Error, Result};
use crate::index::{Chunk, FileIndex};
use crate::input::Input;
use crate::packing::Packing;
use crate::source::Source;

/// In the order of trial. A TFRecord opens with a length, which can spell any other signature.
const FORMATS: &[Format] = &[
    tfrecord::FORMAT,
    paddle::FORMAT,
    mxnet::DMLC,
    mxnet::MLIO,
    lines::TEXT,
    lines::JSON,
];

/// How much of a file's start [`choose`] wants. A gzip header can hold a long name.
const HEAD_BYTES: usize = 4096;

/// One way of laying records out in a file.
pub(crate) struct Format {
    /// For `--format`. Indexes store it.
    pub name: &'static str,
    /// Whether content that starts so is in this format.
    pub signature: fn(head: &[u8]) -> bool,
    /// Name endings that choose it when no signature matches.
    pub extensions: &'static [&'static str],
    /// A format that, when asked for, gives way to this one in files with these extensions.
    pub refines: Option<&'static str>,
    /// Splits a whole file into chunks.
    pub scan: fn(&mut Input, &mut dyn Meter) -> Result<Vec<Chunk>>,
    /// Verifies a chunk's bytes, digest included, and finds its records.
    pub decode: fn(Vec<u8>, &Chunk) -> Result<Block>,
}

/// Accounts for the memory that a scan takes beyond its window.
pub(crate) trait Meter {
    /// Waits until the scan may hold this many bytes in all. Zero gives them back.
    fn hold(&mut self, bytes: usize);

    /// Counts a chunk that joins the index. An error ends the scan.
    fn count_chunk(&mut self) -> Result<()>;
}

/// A format, and the compression around it.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub format: &'static Format,
    pub packing: Option<Packing>,
}

impl Layout {
    /// Such as `tfrecord` or `tfrecord+gzip`.
    pub fn name(&self) -> String {
        match self.packing {
            None => self.format.name.to_owned(),
            Some(packing) => format!("{}+{}", self.format.name, packing.name()),
        }
    }

    pub fn named(name: &str) -> Result<Layout> {
        let packed = name
            .split_once('+')
            .and_then(|(format, packing)| Some((format, Some(Packing::named(packing)?))));
        let (format, packing) = packed.unwrap_or((name, None));
        let format = named(format)?;
        Ok(Layout { format, packing })
    }
}

/// Refuses a name that is no format's, and lists those that are.
pub fn check_format(name: &str) -> Result<(), Error> {
    named(name).map(drop)
}

fn named(name: &str) -> Result<&'static Format> {
    let found = FORMATS.iter().find(|format| format.name == name);
    found.ok_or_else(|| Error::invalid(format!("unknown format {name:?}; use one of {}", names())))
}

fn names() -> String {
    let names: Vec<_> = FORMATS.iter().map(|format| format.name).collect();
    names.join(", ")
}

/// Finds a file's format, unless one is asked for, and splits the file into chunks.
pub(crate) fn index(
    mut source: Box<dyn Source + '_>,
    location: &str,
    format: Option<&str>,
    meter: &mut dyn Meter,
) -> Result<FileIndex> {
    let mut head = Vec::new();
    source.append(0, source.size().min(HEAD_BYTES as u64) as usize, &mut head)?;
    let layout = choose(location, &head, format)?;
    let streamed = layout.packing.is_some();
    let chunks = (layout.format.scan)(&mut Input::new(source, layout.packing), meter);
    let mut chunks = chunks.map_err(|error| error.decompressed(streamed))?;
    chunks.shrink_to_fit();
    Ok(FileIndex {
        format: layout.name(),
        streamed,
        chunks,
    })
}

/// Chooses by what was asked for, then by content, then by the name's ending.
fn choose(location: &str, head: &[u8], asked: Option<&str>) -> Result<Layout> {
    let by_name = by_extension(location);
    let asked = match (asked, by_name) {
        (Some(asked), Some(finer)) if finer.refines == Some(asked) => Some(finer),
        _ => asked.map(named).transpose()?,
    };
    let layout = |format, packing| Ok(Layout { format, packing });
    if let Some(format) = by_content(head, asked)? {
        return layout(format, None);
    }

    let packing = Packing::suggested_by(head);
    let mut empty = head.is_empty();
    if let Some(packing) = packing {
        let mut inner = Vec::new();
        let outcome = packing.decoder(head).take(16).read_to_end(&mut inner);
        if let Some(format) = by_content(&inner, asked)? {
            return layout(format, Some(packing));
        }
        empty = matches!(outcome, Ok(0));
    }
    // Only gzip's signature is proof enough by itself.
    let packing = packing.filter(|packing| empty || *packing == Packing::Gzip);
    match asked.or(by_name) {
        Some(format) => layout(format, packing),
        None if empty => layout(&paddle::FORMAT, packing),
        None => Err(Error::invalid(format!(
            "not the start of a record file that Croupier knows; leave the file out, \
             or give its format with --format ({})",
            names()
        ))
        .at(0)),
    }
}

fn by_content(head: &[u8], asked: Option<&'static Format>) -> Result<Option<&'static Format>> {
    let mut candidates = asked.into_iter().chain(FORMATS);
    match (candidates.find(|format| (format.signature)(head)), asked) {
        (Some(found), Some(asked)) if found.name != asked.name => Err(Error::invalid(format!(
            "its content is {}, not {}; leave out the file or --format",
            found.name, asked.name
        ))
        .at(0)),
        (found, _) => Ok(found),
    }
}

fn by_extension(location: &str) -> Option<&'static Format> {
    let name = location.to_ascii_lowercase();
    let (stem, extension) = name.strip_suffix(".gz").unwrap_or(&name).rsplit_once('.')?;
    // These lie beside data, and must not join it unnoticed.
    if matches!(stem.rsplit('/').next(), Some("readme" | "license")) {
        return None;
    }
    FORMATS
        .iter()
        .find(|format| format.extensions.contains(&extension))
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
