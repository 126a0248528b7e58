//! Arrow's IPC files and streams, as Feather and Hugging Face's `save_to_disk` write them.
//!
//! A record is a row, and a chunk is a run of whole batches. Indexing notes where the schema and the
//! dictionaries lie, and each read fetches those again.

mod messages;
mod reading;

use arrow_ipc::{root_as_footer, root_as_message};
use arrow_schema::{Fields, Schema};

use self::messages::{FILE_MAGIC, Footer, Message, cut_short};
use super::chunk_size::target_bytes;
use super::columnar::contain::contain;
use super::columnar::{encoding, table};
use super::options::ReadOptions;
use super::row::RecordKind;
use super::{File, Format, Meter, Reader};
use crate::compression::input::Input;
use crate::error::{Error, Result};
use crate::indexes::index::Chunk;
use crate::limits::{MAX_BLOCK_BYTES, MAX_CHUNK_RECORDS};

pub(super) const FORMAT: Format = Format {
    name: "arrow",
    signature: |head| {
        head.starts_with(FILE_MAGIC)
            || matches!(head, [0xff, 0xff, 0xff, 0xff, _, _, _, 0, _, 0, 0, 0, ..])
    },
    extensions: &["arrow", "arrows", "feather"],
    refines: None,
    takes: &["columns"],
    kind: |_| RecordKind::Row,
    reader: Reader::Seeking {
        index,
        read: reading::read_rows,
        read_table: Some(reading::read_table),
    },
};

const MAX_DICTIONARIES: usize = 10_000;

/// The schema in `bytes`, which are a stream's first message if `offset` is 0, and else a footer.
fn schema_in(bytes: &[u8], offset: u64) -> Result<Schema> {
    contain(offset, "the schema", || {
        let schema = match offset {
            0 => {
                let start = if bytes.starts_with(&[0xff; 4]) { 8 } else { 4 };
                root_as_message(bytes.get(start..).unwrap_or_default())
                    .map(|it| it.header_as_schema())
            }
            _ => root_as_footer(bytes).map(|it| it.schema()),
        };
        let schema = schema
            .map_err(|it| it.to_string())?
            .ok_or("there is none")?;
        if !schema.endianness().equals_to_target_endianness() {
            return Err("its numbers are big-endian".to_owned());
        }
        arrow_ipc::convert::try_fb_to_schema(schema).map_err(|it| it.to_string())
    })
}

/// The numbers and the fields of the columns that are read.
fn chosen(schema: &Schema, options: &ReadOptions) -> (Vec<usize>, Fields) {
    let fields = schema.fields().iter().cloned().enumerate();
    let is_chosen = |name| options.columns.is_empty() || options.columns.contains(name);
    let chosen = fields.filter(|(at, _)| is_chosen(schema.field(*at).name()));
    let (numbers, fields): (_, Vec<_>) = chosen.unzip();
    (numbers, fields.into())
}

fn note_columns(schema: &Schema, options: &mut ReadOptions) -> Result<()> {
    let (_, fields) = chosen(schema, options);
    for (at, field) in fields.iter().enumerate() {
        let name = field.name();
        let cause = match encoding::can_write(field) {
            false => format!("is a {}, which Croupier cannot read", field.data_type()),
            _ if fields.find(name).is_some_and(|first| first.0 < at) => "comes twice".to_owned(),
            _ => continue,
        };
        return Err(Error::invalid(format!(
            "column {name:?} {cause}; choose other columns"
        )));
    }
    let names = schema.fields().iter().map(|field| field.name().as_str());
    options.findings.note_columns(&options.columns, names);
    options.findings.schema = table::schema_of(&fields).to_text();
    Ok(())
}

fn index(
    file: &dyn File,
    meter: &mut dyn Meter,
    options: &mut ReadOptions,
) -> Result<(Vec<Chunk>, bool)> {
    let mut input = Input::new(file.open()?, None);
    let (schema, mut offsets);
    if input.peek(FILE_MAGIC.len())? == FILE_MAGIC {
        let footer = Footer::read(&mut *file.open()?)?;
        offsets = Some(footer.message_offsets()?.into_iter());
        schema = (footer.offset, footer.bytes);
    } else {
        let message = Message::peek(&mut input)?.ok_or_else(|| cut_short(0))?;
        (schema, offsets) = ((0, message.sample.to_vec()), None);
        input.skip(schema.1.len() as u64)?;
    }
    note_columns(&schema_in(&schema.1, schema.0)?, options)?;
    options.preamble = vec![(schema.0, schema.1.len() as u64)];

    let mut chunker = Chunker {
        chunks: Vec::new(),
        schema_digest: crc32fast::hash(&schema.1),
        target_bytes: target_bytes(file.size()),
    };
    while let Some(offset) = (offsets.as_mut()).map_or(Some(input.position()), Iterator::next) {
        let gap = offset.checked_sub(input.position());
        if !input.skip(gap.ok_or_else(|| cut_short(offset))?)? {
            return Err(cut_short(file.size()));
        }
        let Some(message) = Message::peek(&mut input)? else {
            if offsets.is_some() || file.size() - offset > 8 {
                let cause = "data follows the stream's end, as when files are joined";
                return Err(Error::damaged(offset, cause));
            }
            break;
        };
        let size = message.size;
        if size > MAX_BLOCK_BYTES as u64 {
            return Err(too_large(offset));
        }
        if let Some(batch) = message.metadata.header_as_record_batch() {
            chunker.add(offset, &message, batch.length(), meter)?;
        } else if message.metadata.header_as_dictionary_batch().is_none() {
            let cause = "a message is neither a batch nor a dictionary, as when files are joined";
            return Err(Error::damaged(offset, cause));
        } else if options.preamble.len() > MAX_DICTIONARIES {
            let cause = format!("it has over {MAX_DICTIONARIES} dictionaries; save it as Parquet");
            return Err(Error::invalid(cause).at(offset));
        } else {
            options.preamble.push((offset, size));
            // Each read decodes the dictionaries again, which must not be most of its work.
            chunker.target_bytes = chunker.target_bytes.max(2 * size);
        }
        input.skip(size)?;
    }
    Ok((chunker.chunks, false))
}

fn too_large(offset: u64) -> Error {
    Error::invalid(format!(
        "a batch is limited to 4 GiB and {MAX_CHUNK_RECORDS} rows; write the file again in \
         smaller ones, as with max_chunksize in pyarrow"
    ))
    .at(offset)
}

fn add_to_digest(digest: u32, message: &Message) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(digest);
    hasher.update(message.sample);
    hasher.finalize()
}

/// Joins neighbouring batches until a chunk has its size.
struct Chunker {
    chunks: Vec<Chunk>,
    schema_digest: u32,
    target_bytes: u64,
}

impl Chunker {
    fn add(
        &mut self,
        offset: u64,
        batch: &Message,
        rows: i64,
        meter: &mut dyn Meter,
    ) -> Result<()> {
        let rows = u32::try_from(rows)
            .ok()
            .filter(|it| *it <= MAX_CHUNK_RECORDS);
        let (rows, size) = (rows.ok_or_else(|| too_large(offset))?, batch.size);
        let has_room = |chunk: &&mut Chunk| {
            chunk.offset + chunk.size == offset
                && chunk.size + size <= self.target_bytes
                && chunk.records + rows <= MAX_CHUNK_RECORDS
        };
        if let Some(chunk) = self.chunks.last_mut().filter(has_room) {
            (chunk.size, chunk.records) = (chunk.size + size, chunk.records + rows);
            chunk.digest = add_to_digest(chunk.digest, batch);
        } else if rows > 0 {
            meter.count_chunk()?;
            self.chunks.push(Chunk {
                offset,
                size,
                records: rows,
                digest: add_to_digest(self.schema_digest, batch),
                ..Chunk::default()
            });
        }
        Ok(())
    }
}
