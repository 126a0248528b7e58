//! WebDataset: a tar archive in which neighbouring files with one key make a sample.

mod archive;
mod audit;
mod packer;
mod samples;

use std::collections::BTreeSet;

use self::archive::{Archive, InMemory};
use self::audit::{Audit, outline};
use self::samples::{KEY, Sample, Samples};
use super::chunk_size::{LARGEST_TARGET_BYTES, target_bytes};
use super::{Format, Meter, Reader, framing};
use crate::compression::input::Input;
use crate::error::{Error, Result};
use crate::formats::block::Block;
use crate::formats::options::ReadOptions;
use crate::formats::row::RecordKind;
use crate::formats::schema::Schema;
use crate::indexes::index::{Chunk, Findings};
use crate::limits::MAX_CHUNK_BYTES;

pub(super) const FORMAT: Format = Format {
    name: "webdataset",
    signature: archive::starts_with_header,
    extensions: &["tar"],
    refines: None,
    takes: &["columns"],
    kind: |_| RecordKind::Row,
    reader: Reader::Sequential { scan, decode },
};

fn scan(input: &mut Input, meter: &mut dyn Meter, options: &mut ReadOptions) -> Result<Vec<Chunk>> {
    // A compressed file is read front to back, so small chunks would shuffle it no better.
    let target = input.remaining().map_or(LARGEST_TARGET_BYTES, target_bytes);
    let mut columns = ColumnCheck::new(&options.columns);
    let mut chunks: Vec<Chunk> = Vec::new();
    let audit = (!options.is_unchecked).then(|| Audit::new(&options.columns));
    let mut samples = Samples::new(Archive::new(input), audit);
    let (mut first, mut last, mut reserved) = (None, None, 0);
    while let Some(sample) = samples.next()? {
        let memory = samples.audit.as_ref().map_or(0, Audit::memory);
        if std::mem::replace(&mut reserved, memory) != memory {
            meter.reserve(memory);
        }
        columns.see(&sample);
        let has_room = |chunk: &&mut Chunk| {
            sample.span.start - chunk.offset < target
                && sample.span.end - chunk.offset <= MAX_CHUNK_BYTES as u64
        };
        if let Some(chunk) = chunks.last_mut().filter(has_room) {
            chunk.size = sample.span.end - chunk.offset;
            chunk.records += 1;
            chunk.digest = add_to_digest(chunk.digest, &sample);
            chunk.checksum = chunk.checksum.and_then(|sum| add_to_checksum(sum, &sample));
        } else {
            meter.count_chunk()?;
            chunks.push(Chunk {
                offset: sample.span.start,
                size: sample.span.end - sample.span.start,
                records: 1,
                digest: add_to_digest(0, &sample),
                checksum: add_to_checksum(0, &sample),
                hint: None,
            });
        }
        first.get_or_insert_with(|| outline(&sample));
        last = Some(sample);
    }
    let audit = samples.audit;
    if audit.map(Audit::finish).transpose()?.is_some() {
        let outer = first.into_iter().chain(last.as_ref().map(outline));
        options.findings.outer_samples = outer.collect();
    }
    archive::check_end(input)?;
    columns.finish(&mut options.findings);
    Ok(chunks)
}

fn decode(mut bytes: Vec<u8>, chunk: &Chunk, options: &ReadOptions) -> Result<Block> {
    let mut content = InMemory {
        bytes: &bytes,
        position: chunk.offset,
        has_checksum: chunk.checksum.is_some(),
    };
    let mut reader = Samples::new(Archive::new(&mut content), None);
    let samples = std::iter::from_fn(|| reader.next().transpose()).collect::<Result<Vec<_>>>()?;
    framing::compare_digest(samples.iter().fold(0, add_to_digest), chunk)?;
    if chunk.checksum.is_some() && samples.iter().try_fold(0, add_to_checksum) != chunk.checksum {
        return Err(Error::changed(chunk.offset, "this chunk's data differs"));
    }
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

/// `None` unless all the sample's data was read.
fn add_to_checksum(checksum: u32, sample: &Sample) -> Option<u32> {
    let mut hasher = crc32fast::Hasher::new_with_initial(checksum);
    for field in &sample.fields {
        hasher.update(&field.checksum?.to_le_bytes());
    }
    Some(hasher.finalize())
}

/// Finds the columns that no sample of a file has or, if none are chosen, all that any has.
struct ColumnCheck {
    all_fields: Option<BTreeSet<Vec<u8>>>,
    unseen: Vec<String>,
    some_fields: Vec<String>,
}

impl ColumnCheck {
    fn new(columns: &[String]) -> Self {
        ColumnCheck {
            all_fields: columns.is_empty().then(BTreeSet::new),
            unseen: columns
                .iter()
                .filter(|name| *name != KEY)
                .cloned()
                .collect(),
            some_fields: Vec::new(),
        }
    }

    fn see(&mut self, sample: &Sample) {
        /// With more distinct fields than this, their names are taken for data and not for columns.
        const MOST_FIELDS: usize = 256;
        for field in &sample.fields {
            if let Some(all) = (self.all_fields.as_mut()).filter(|it| !it.contains(&field.name)) {
                all.insert(field.name.clone());
                self.all_fields.take_if(|all| all.len() > MOST_FIELDS);
            }
            self.unseen.retain(|name| name.as_bytes() != field.name);
            if !self.unseen.is_empty() {
                Findings::list(&mut self.some_fields, &field.name);
            }
        }
    }

    fn finish(self, findings: &mut Findings) {
        findings.note_absent(self.unseen, self.some_fields);
        if let Some(names) = self.all_fields {
            let names = names
                .into_iter()
                .filter_map(|it| String::from_utf8(it).ok());
            let fields = names.map(|name| (name, Schema::default())).collect();
            findings.schema = Schema(None, fields).to_text();
        }
    }
}
