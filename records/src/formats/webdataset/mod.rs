//! WebDataset: a tar archive in which neighbouring files with one key make a sample.

mod archive;
mod packer;
mod samples;

use std::collections::BTreeSet;

use self::archive::{Archive, InMemory};
use self::samples::{KEY, Sample, Samples};
use super::chunk_size::{LARGEST_TARGET_BYTES, target_bytes};
use super::{Format, Meter, Reader, framing};
use crate::block::Block;
use crate::error::{Error, Result};
use crate::index::Chunk;
use crate::input::Input;
use crate::limits::MAX_CHUNK_BYTES;
use crate::options::ReadOptions;
use crate::row::RecordKind;

pub(super) const FORMAT: Format = Format {
    name: "webdataset",
    signature: archive::starts_with_header,
    extensions: &["tar"],
    refines: None,
    takes: &["columns"],
    kind: |_| RecordKind::Row,
    reader: Reader::Sequential { scan, decode },
};

/// How many of a file's fields an error lists.
const LISTED_FIELDS: usize = 16;

fn scan(input: &mut Input, meter: &mut dyn Meter, options: &mut ReadOptions) -> Result<Vec<Chunk>> {
    // A compressed file is read front to back, so small chunks would shuffle it no better.
    let target = input.remaining().map_or(LARGEST_TARGET_BYTES, target_bytes);
    let mut columns = ColumnCheck::new(&options.columns);
    let mut chunks: Vec<Chunk> = Vec::new();
    let mut samples = Samples::new(Archive::new(input));
    while let Some(sample) = samples.next()? {
        columns.see(&sample);
        let has_room = |chunk: &&mut Chunk| {
            sample.span.start - chunk.offset < target
                && sample.span.end - chunk.offset <= MAX_CHUNK_BYTES as u64
        };
        if let Some(chunk) = chunks.last_mut().filter(has_room) {
            chunk.size = sample.span.end - chunk.offset;
            chunk.records += 1;
            chunk.digest = add_to_digest(chunk.digest, &sample);
        } else {
            meter.count_chunk()?;
            chunks.push(Chunk {
                offset: sample.span.start,
                size: sample.span.end - sample.span.start,
                records: 1,
                digest: add_to_digest(0, &sample),
            });
        }
    }
    archive::check_end(input)?;
    columns.finish()?;
    Ok(chunks)
}

fn decode(mut bytes: Vec<u8>, chunk: &Chunk, options: &ReadOptions) -> Result<Block> {
    let mut content = InMemory {
        bytes: &bytes,
        position: chunk.offset,
    };
    let mut reader = Samples::new(Archive::new(&mut content));
    let samples = std::iter::from_fn(|| reader.next().transpose()).collect::<Result<Vec<_>>>()?;
    framing::compare_digest(samples.iter().fold(0, add_to_digest), chunk)?;
    let pack = |sample| packer::pack(&mut bytes, chunk.offset, sample, &options.columns);
    let spans = samples.iter().map(pack).collect::<Result<_>>()?;
    framing::finish(bytes, spans, chunk)
}

/// Positions depend on the digest, so it can never change.
fn add_to_digest(digest: u32, sample: &Sample) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(digest);
    for field in &sample.fields {
        hasher.update(&field.digest.to_le_bytes());
    }
    hasher.finalize()
}

/// Finds a column that no sample of a file has, which is probably misspelt.
struct ColumnCheck<'a> {
    unseen: Vec<&'a String>,
    some_fields: BTreeSet<String>,
}

impl<'a> ColumnCheck<'a> {
    fn new(columns: &'a [String]) -> Self {
        ColumnCheck {
            unseen: columns.iter().filter(|name| *name != KEY).collect(),
            some_fields: BTreeSet::new(),
        }
    }

    fn see(&mut self, sample: &Sample) {
        for field in &sample.fields {
            self.unseen.retain(|name| name.as_bytes() != field.name);
            if !self.unseen.is_empty() && self.some_fields.len() < LISTED_FIELDS {
                self.some_fields.insert(archive::quoted(&field.name));
            }
        }
    }

    fn finish(self) -> Result<()> {
        match self.unseen.first() {
            Some(name) if !self.some_fields.is_empty() => Err(Error::invalid(format!(
                "no sample has the field {name:?}; choose columns from its fields, such as {}",
                Vec::from_iter(self.some_fields).join(", ")
            ))),
            _ => Ok(()),
        }
    }
}
