//! Reads a chunk: fetches its batches, and has the `arrow-ipc` crate decode them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StructArray};
use arrow_buffer::Buffer;
use arrow_ipc::reader::{read_dictionary, read_record_batch};
use arrow_schema::{ArrowError, FieldRef, Fields};

use super::messages::Message;
use super::{add_to_digest, chosen, schema_in, too_large};
use crate::error::{Error, Result};
use crate::formats::block::Block;
use crate::formats::columnar::contain::contain;
use crate::formats::columnar::encoding::{Rows, Sink};
use crate::formats::columnar::table::{Table, TableBuilder, is_numeric};
use crate::formats::options::ReadOptions;
use crate::formats::{File, buffers, framing};
use crate::indexes::index::Chunk;
use crate::limits::MAX_BLOCK_BYTES;

pub(super) fn read_rows(file: &dyn File, chunk: &Chunk, options: &ReadOptions) -> Result<Block> {
    let rows = read(file, chunk, options, |it| Rows::new(chunk, it, options))?;
    Ok(rows.into_block())
}

pub(super) fn read_table(file: &dyn File, chunk: &Chunk, options: &ReadOptions) -> Result<Table> {
    let columns = read(file, chunk, options, |it| TableBuilder::new(it, options))?;
    contain(chunk.offset, "these batches", || columns.finish())
}

fn read<S: Sink>(
    file: &dyn File,
    chunk: &Chunk,
    options: &ReadOptions,
    sink: impl FnOnce(&Fields) -> S,
) -> Result<S> {
    let mut source = file.open()?;
    let differs = || Error::changed(chunk.offset, "its batches lie elsewhere");
    let mut fetch = |&(offset, size): &(u64, u64)| {
        if size > MAX_BLOCK_BYTES as u64 || offset.saturating_add(size) > file.size() {
            return Err(differs());
        }
        let mut bytes = buffers::take(size as usize);
        source.append(offset, size as usize, &mut bytes)?;
        Ok(Buffer::from(buffers::lend(bytes)))
    };
    let (head, dictionary_places) = options.preamble.split_first().ok_or_else(differs)?;
    let (head_bytes, bytes) = (fetch(head)?, fetch(&(chunk.offset, chunk.size))?);
    let (mut batches, mut digest, mut at) = (Vec::new(), crc32fast::hash(&head_bytes), 0);
    while at < bytes.len() {
        let (batch, body) = message_at(&bytes, at, chunk.offset + at as u64)?;
        (digest, at) = (add_to_digest(digest, &batch), at + batch.size as usize);
        batches.push((batch.metadata, body));
    }
    framing::compare_digest(digest, chunk)?;

    let schema = Arc::new(schema_in(&head_bytes, head.0)?);
    let mut dictionaries = HashMap::new();
    // In a stream, a dictionary holds for the batches after it. In a file, it holds for all.
    let holds = |place: &&(u64, u64)| head.0 > 0 || place.0 < chunk.offset;
    for place in dictionary_places.iter().filter(holds) {
        let bytes = fetch(place)?;
        let (Message { metadata, .. }, body) = message_at(&bytes, 0, place.0)?;
        let batch = metadata.header_as_dictionary_batch().ok_or_else(differs)?;
        contain(place.0, "a dictionary", || {
            read_dictionary(
                &body,
                batch,
                &schema,
                &mut dictionaries,
                &metadata.version(),
            )
        })?;
    }
    let (numbers, fields) = chosen(&schema, options);
    let mut sink = sink(&fields);
    for (metadata, body) in batches {
        let batch = metadata.header_as_record_batch().ok_or_else(differs)?;
        contain(chunk.offset, "a batch", || {
            let (schema, version) = (schema.clone(), metadata.version());
            let batch = read_record_batch(
                &body,
                batch,
                schema,
                &dictionaries,
                Some(&numbers),
                &version,
            )?;
            sink.append(chunk, &detached(&batch, &fields)?)
        })?;
        sink.check_size(chunk.offset, "these rows")?;
    }
    framing::check_count(sink.rows(), chunk).map(|()| sink)
}

/// The message that starts `at` this place in `bytes`, and its body.
fn message_at(bytes: &Buffer, at: usize, offset: u64) -> Result<(Message<'_>, Buffer)> {
    let message = Message::parse(&bytes[at..], offset)?;
    let message = message.filter(|it| it.size <= (bytes.len() - at) as u64);
    let message = message.ok_or_else(|| Error::changed(offset, "a batch lies elsewhere"))?;
    let length = message.size as usize - message.body_start;
    let body = bytes.slice_with_length(at + message.body_start, length);
    if inflated_size(&message.metadata, &body) > MAX_BLOCK_BYTES as u64 {
        return Err(too_large(offset));
    }
    Ok((message, body))
}

/// A message's decompressed size. Each compressed buffer starts with the size that it inflates to.
fn inflated_size(metadata: &arrow_ipc::Message, body: &[u8]) -> u64 {
    let dictionary = || metadata.header_as_dictionary_batch()?.data();
    let batch = metadata.header_as_record_batch().or_else(dictionary);
    let buffers = batch.and_then(|batch| batch.compression().and(batch.buffers()));
    let filled = buffers.into_iter().flatten().filter(|it| it.length() > 0);
    let sizes = filled.filter_map(|buffer| {
        let prefix = body.get(usize::try_from(buffer.offset()).ok()?..)?;
        u64::try_from(i64::from_le_bytes(*prefix.first_chunk()?)).ok()
    });
    sizes.fold(0, u64::saturating_add)
}

/// The batch with its numeric columns copied. A table keeps those columns, and as slices they would
/// keep the whole chunk's buffer alive.
fn detached(batch: &RecordBatch, fields: &Fields) -> Result<StructArray, ArrowError> {
    let copy = |(field, column): (&FieldRef, &ArrayRef)| match is_numeric(field) {
        true => arrow_select::concat::concat(&[column, &column.slice(0, 0)]),
        false => Ok(column.clone()),
    };
    let columns = fields.iter().zip(batch.columns()).map(copy);
    let columns = columns.collect::<Result<_, _>>()?;
    StructArray::try_new_with_length(fields.clone(), columns, None, batch.num_rows())
}
