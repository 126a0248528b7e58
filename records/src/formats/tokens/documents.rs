//! Records that are Megatron's documents. A chunk's `offset` is the number of its first document,
//! so that reading finds the chunk's part of the `.idx` without a search.

use std::ops::Range;

use super::megatron::{Idx, idx_location};
use super::{add_to_digest, read_bytes};
use crate::error::{Error, ErrorKind, Result};
use crate::formats::block::{Block, Span};
use crate::formats::chunk_size::target_bytes;
use crate::formats::{File, Meter};
use crate::indexes::index::Chunk;
use crate::limits::{MAX_CHUNK_BYTES, too_large};
use crate::places::source::Source;

/// Empty documents add nothing to a chunk's size, but take memory.
const MAX_CHUNK_DOCUMENTS: u32 = 1 << 20;

pub(super) fn index(
    file: &dyn File,
    mut idx: Idx,
    file_digest: u32,
    meter: &mut dyn Meter,
) -> Result<Vec<Chunk>> {
    let target = target_bytes(file.size());
    let (mut chunks, mut number) = (Vec::<Chunk>::new(), 0);
    idx.walk(0..idx.documents, |document| {
        let size = document.end - document.start;
        if size > MAX_CHUNK_BYTES as u64 {
            return Err(too_large(document.start, "a document runs"));
        }
        let has_room = |chunk: &&mut Chunk| {
            chunk.size < target
                && chunk.size + size <= MAX_CHUNK_BYTES as u64
                && chunk.records < MAX_CHUNK_DOCUMENTS
        };
        if let Some(chunk) = chunks.last_mut().filter(has_room) {
            chunk.size += size;
            chunk.records += 1;
            chunk.digest = add_document(chunk.digest, chunk.size, &document);
        } else {
            meter.count_chunk()?;
            chunks.push(Chunk {
                offset: number,
                size,
                records: 1,
                digest: add_document(file_digest, size, &document),
                checksum: None,
                hint: None,
            });
        }
        number += 1;
        Ok(())
    })?;
    Ok(chunks)
}

pub(super) fn read(
    file: &dyn File,
    source: &mut dyn Source,
    chunk: &Chunk,
    file_digest: u32,
    dtype: Option<&str>,
) -> Result<Block> {
    let location = idx_location(file).unwrap_or_default();
    let Some(mut idx) = Idx::open(file)? else {
        let why = format!("{location} is missing, or no longer a Megatron index; put it back");
        return Err(Error::new(ErrorKind::Unopenable, why));
    };
    let first = chunk.offset;
    let changed = |offset| {
        let sign = format!("its start differs, or the documents from {first} on in {location}");
        Error::changed(offset, sign)
    };
    let end = first.saturating_add(chunk.records.into());
    if end > idx.documents || chunk.records > MAX_CHUNK_DOCUMENTS || dtype != Some(idx.dtype.name) {
        return Err(changed(0));
    }
    let (mut digest, mut bytes) = (file_digest, None::<Range<u64>>);
    let mut spans = Vec::with_capacity(chunk.records as usize);
    idx.walk(first..end, |document| {
        let all = bytes.get_or_insert(document.clone());
        all.end = document.end;
        let [start, end] = [document.start, document.end].map(|at| (at - all.start) as usize);
        spans.push(Span::new(start..end));
        digest = add_document(digest, all.end - all.start, &document);
        Ok(())
    })?;
    let bytes = bytes.unwrap_or_default();
    if digest != chunk.digest || bytes.end - bytes.start != chunk.size {
        return Err(changed(bytes.start));
    }
    Ok(Block::new(
        read_bytes(source, bytes.start, chunk.size)?,
        spans,
    ))
}

/// Adds a document's end to a chunk's digest. `size` is the chunk's size with this document. While
/// that is 0, the end counts as 0, since reading cannot place a chunk without tokens in the `.bin`.
fn add_document(digest: u32, size: u64, document: &Range<u64>) -> u32 {
    add_to_digest(digest, if size == 0 { 0 } else { document.end })
}
