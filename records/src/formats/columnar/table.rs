//! A chunk as columns, for a reader that wants batches of tensors and no rows.
//!
//! Numbers and lists of numbers stay in Arrow's buffers. Other columns become Python values in a
//! batch, so they are kept as MessagePack. That also frees the pages that held their text.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{Array, ArrayRef, StructArray, UInt32Array};
use arrow_buffer::{Buffer, OffsetBuffer};
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Fields, TimeUnit};
use rmp::encode::{self, ByteBuf};

use super::encoding::{Sink, writer};
use super::{BOOL8, INT96, item_of, lists};
use crate::formats::block::{Block, Span};
use crate::formats::buffers;
use crate::formats::entries::{Origin, entries_of};
use crate::formats::options::ReadOptions;
use crate::formats::schema::{Number, Schema};
use crate::indexes::index::Chunk;
use crate::limits::MAX_CHUNK_BYTES;

/// Some rows, column by column.
#[derive(Debug)]
pub struct Table {
    rows: usize,
    columns: Vec<(Arc<str>, Values)>,
    /// The columns that come from the file, as they were decoded.
    fields: Fields,
}

/// One column of a table.
#[derive(Debug)]
pub enum Values {
    /// Numbers, or lists of them, without a null.
    Numbers(Numbers),
    /// A MessagePack value for each row.
    Packed(Block),
    /// One MessagePack value for all rows.
    Constant(Vec<u8>),
}

/// An Arrow array, and the buffers within it.
#[derive(Debug)]
pub struct Numbers {
    field: FieldRef,
    array: ArrayRef,
    /// The offsets of each level of lists, from the outside in.
    offsets: Vec<OffsetBuffer<i32>>,
    items: Buffer,
    stored: Stored,
}

/// How a number lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    /// The number's type in a batch.
    pub number: Number,
    /// The number's width in bytes.
    pub bytes: usize,
    /// False for floats.
    pub is_unsigned: bool,
}

impl Stored {
    fn of(field: &Field) -> Option<Self> {
        let kind = field.data_type();
        let number = match kind {
            DataType::Float16 => Number::F16,
            DataType::Float32 => Number::F32,
            DataType::Float64 => Number::F64,
            _ if kind.is_integer() && field.extension_type_name() != Some(BOOL8) => Number::Int,
            _ => return None,
        };
        Some(Self {
            number,
            bytes: kind.primitive_width()?,
            is_unsigned: kind.is_unsigned_integer(),
        })
    }
}

fn innermost(field: &Field) -> &Field {
    item_of(field.data_type()).map_or(field, |item| innermost(item))
}

/// Whether a table keeps this column in Arrow's buffers.
pub(crate) fn is_numeric(field: &Field) -> bool {
    Stored::of(innermost(field)).is_some()
}

pub(crate) fn schema_of(fields: &Fields) -> Schema {
    let of_field = |field: &Field| match field.data_type() {
        DataType::Struct(fields) => schema_of(fields),
        DataType::Boolean => Schema(Some(Number::Bool), Vec::new()),
        _ => Schema(Stored::of(field).map(|it| it.number), Vec::new()),
    };
    let named = |field: &FieldRef| (field.name().clone(), of_field(innermost(field)));
    Schema(None, fields.iter().map(named).collect())
}

impl Numbers {
    /// `None` if the array has a null, or an integer that a tensor of int64 cannot hold.
    fn new(field: FieldRef, array: ArrayRef) -> Option<Self> {
        let (stored, mut offsets, mut inner) = (Stored::of(innermost(&field))?, Vec::new(), &array);
        while let Some((bounds, items)) = lists(inner).filter(|_| inner.null_count() == 0) {
            offsets.push(bounds);
            inner = items;
        }
        let unsigned = inner.as_primitive_opt::<UInt64Type>();
        let overflows = unsigned.is_some_and(|it| it.values().iter().any(|n| *n > i64::MAX as u64));
        if inner.null_count() > 0 || overflows || inner.data_type().is_nested() {
            return None;
        }
        let data = inner.to_data();
        let items = data.buffers().first()?.slice(data.offset() * stored.bytes);
        Some(Self {
            field,
            array,
            offsets,
            items,
            stored,
        })
    }

    /// How the numbers lie in memory.
    pub fn stored(&self) -> Stored {
        self.stored
    }

    /// How many levels of lists the column has.
    pub fn depth(&self) -> usize {
        self.offsets.len()
    }

    /// The bytes of the numbers in `rows`. `see` gets the level and the length of each list.
    pub fn items(&self, mut rows: Range<usize>, mut see: impl FnMut(usize, usize)) -> &[u8] {
        for (level, offsets) in self.offsets.iter().enumerate() {
            let bounds = &offsets[rows.start..=rows.end];
            (bounds.windows(2)).for_each(|pair| see(level, (pair[1] - pair[0]) as usize));
            rows = bounds[0] as usize..bounds[bounds.len() - 1] as usize;
        }
        &self.items[rows.start * self.stored.bytes..rows.end * self.stored.bytes]
    }
}

impl Values {
    /// Appends a row's value, as MessagePack.
    pub fn pack(&self, row: usize, out: &mut Vec<u8>) {
        match self {
            Self::Packed(block) => out.extend_from_slice(block.get(row)),
            Self::Constant(value) => out.extend_from_slice(value),
            Self::Numbers(numbers) => {
                let mut bytes = ByteBuf::from_vec(std::mem::take(out));
                let write = writer(&numbers.field, &numbers.array);
                write.expect("all numbers have a writer")(row..row + 1, &mut bytes);
                *out = bytes.into_vec();
            }
        }
    }

    fn select(&self, rows: &UInt32Array) -> Self {
        match self {
            Self::Packed(block) => Self::Packed(block.select(rows.values())),
            Self::Constant(value) => Self::Constant(value.clone()),
            Self::Numbers(Numbers { field, array, .. }) => {
                let taken = arrow_select::take::take(array, rows, None).ok();
                let numbers = taken.and_then(|array| Numbers::new(field.clone(), array));
                Self::Numbers(numbers.expect("some of its rows fit where all did"))
            }
        }
    }
}

impl Table {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Each column, with its name.
    pub fn columns(&self) -> &[(Arc<str>, Values)] {
        &self.columns
    }

    /// A copy of the rows with these numbers, none of them twice.
    pub fn select(&self, numbers: Vec<u32>) -> Self {
        let numbers = UInt32Array::from(numbers);
        let select = |(name, values): &(Arc<str>, Values)| (name.clone(), values.select(&numbers));
        Self {
            rows: numbers.len(),
            columns: self.columns.iter().map(select).collect(),
            fields: self.fields.clone(),
        }
    }

    /// The columns' types, as an Arrow stream without batches.
    pub fn arrow_schema(&self) -> Option<Vec<u8>> {
        let shown = |field: &FieldRef| match field.extension_type_name() {
            Some(INT96) => Field::new(
                field.name(),
                DataType::Timestamp(TimeUnit::Nanosecond, None),
                true,
            )
            .into(),
            _ => field.clone(),
        };
        let schema = arrow_schema::Schema::new(Fields::from_iter(self.fields.iter().map(shown)));
        StreamWriter::try_new(Vec::new(), &schema)
            .ok()?
            .into_inner()
            .ok()
    }

    /// One row as a MessagePack map, the form that it has as a record.
    pub fn pack(&self, row: usize) -> Vec<u8> {
        let mut out = Vec::new();
        // Writing to memory cannot fail.
        encode::write_map_len(&mut out, self.columns.len() as u32).ok();
        for (name, values) in &self.columns {
            encode::write_str(&mut out, name).ok();
            values.pack(row, &mut out);
        }
        out
    }

    /// The table's memory, in bytes.
    pub fn memory(&self) -> usize {
        let memory = |(_, values): &(_, Values)| match values {
            Values::Numbers(numbers) => numbers.array.get_array_memory_size(),
            Values::Packed(block) => block.memory(),
            Values::Constant(value) => value.len(),
        };
        self.columns.iter().map(memory).sum()
    }
}

/// The columns of a chunk, so far.
pub(crate) struct TableBuilder {
    rows: usize,
    bytes: usize,
    longest_value: usize,
    entries: Vec<(String, Origin)>,
    columns: Vec<(FieldRef, Builder)>,
}

enum Builder {
    Arrays(Vec<ArrayRef>),
    Packed(ByteBuf, Vec<Span>),
}

impl TableBuilder {
    pub fn new(fields: &Fields, options: &ReadOptions) -> Self {
        let builder = |field: &FieldRef| match is_numeric(field) {
            true => (field.clone(), Builder::Arrays(Vec::new())),
            false => (field.clone(), Builder::Packed(ByteBuf::new(), Vec::new())),
        };
        Self {
            rows: 0,
            bytes: 0,
            longest_value: 0,
            entries: entries_of(fields.iter().map(|it| it.name().as_str()), options),
            columns: fields.iter().map(builder).collect(),
        }
    }

    pub fn finish(self) -> Result<Table, ArrowError> {
        let finish = |(field, builder): (FieldRef, Builder)| {
            let (mut bytes, mut spans) = (ByteBuf::new(), Vec::new());
            match builder {
                Builder::Packed(packed, places) => (bytes, spans) = (packed, places),
                Builder::Arrays(arrays) => {
                    let arrays: Vec<_> = arrays.iter().map(AsRef::as_ref).collect();
                    let array = arrow_select::concat::concat(&arrays)?;
                    if let Some(numbers) = Numbers::new(field.clone(), array.clone()) {
                        return Ok(Some(Values::Numbers(numbers)));
                    }
                    pack_all(&field, &array, &mut bytes, &mut spans)?;
                }
            }
            let block = Block::new(buffers::fitted(bytes.into_vec()), spans);
            Ok::<_, ArrowError>(Some(Values::Packed(block)))
        };
        let fields = self.columns.iter().map(|it| it.0.clone()).collect();
        let decoded = self.columns.into_iter().map(finish);
        let mut decoded = decoded.collect::<Result<Vec<_>, _>>()?;
        let column = |(name, origin): (String, Origin)| match origin {
            Origin::Column(number) => Some((name.into(), decoded[number].take()?)),
            Origin::Constant(value) => Some((name.into(), Values::Constant(value))),
        };
        Ok(Table {
            rows: self.rows,
            columns: self.entries.into_iter().filter_map(column).collect(),
            fields,
        })
    }
}

/// Appends each value as MessagePack, and returns the size of the longest.
fn pack_all(
    field: &Field,
    array: &ArrayRef,
    out: &mut ByteBuf,
    spans: &mut Vec<Span>,
) -> Result<usize, ArrowError> {
    let (write, mut longest) = (writer(field, array)?, 0);
    for row in 0..array.len() {
        let start = out.as_slice().len();
        write(row..row + 1, out);
        spans.push(Span::new(start..out.as_slice().len()));
        longest = longest.max(out.as_slice().len() - start);
    }
    Ok(longest)
}

impl Sink for TableBuilder {
    fn append(&mut self, chunk: &Chunk, batch: &StructArray) -> Result<(), ArrowError> {
        for ((field, builder), array) in self.columns.iter_mut().zip(batch.columns()) {
            match builder {
                Builder::Arrays(arrays) => {
                    self.bytes += array.get_buffer_memory_size();
                    arrays.push(array.clone());
                }
                Builder::Packed(out, spans) => {
                    let before = out.as_slice().len();
                    self.longest_value =
                        (self.longest_value).max(pack_all(field, array, out, spans)?);
                    self.bytes += out.as_slice().len() - before;
                    if self.rows == 0 {
                        make_room_for_the_rest(out, batch.len(), chunk.records as usize);
                    }
                }
            }
        }
        self.rows += batch.len();
        Ok(())
    }

    fn rows(&self) -> usize {
        self.rows
    }

    fn sizes(&self) -> (usize, usize) {
        (self.bytes, self.longest_value)
    }
}

/// Reserves room for all of a column's values, going by the size of its first `rows`.
fn make_room_for_the_rest(out: &mut ByteBuf, rows: usize, all_rows: usize) {
    let guess = (out.as_slice().len() / rows.max(1)).saturating_mul(all_rows);
    let mut roomy = buffers::take((guess + guess / 8).min(MAX_CHUNK_BYTES));
    roomy.extend_from_slice(out.as_slice());
    *out = ByteBuf::from_vec(roomy);
}
