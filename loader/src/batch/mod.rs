//! Gathers records into the columns of a batch, with no Python object for a row or a number.

mod documents;
mod tables;
mod tensor;
mod values;

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use croupier_records::{RecordKind, Schema, Table};

pub use documents::{Document, IGNORED, SEQUENCE_KEYS, Sequence, is_label, pack, sequence_bounds};
pub use tensor::Tensor;

/// A record as it was read.
#[derive(Clone, Debug)]
pub enum Record {
    /// The record's bytes, which its [`RecordKind`] says how to read.
    Bytes(Bytes),
    /// A table, and the row in it.
    Row(Arc<Table>, usize),
}

impl Record {
    /// A row as MessagePack, and any other record as it is.
    pub fn bytes(&self) -> Bytes {
        match self {
            Self::Bytes(bytes) => bytes.clone(),
            Self::Row(table, row) => table.pack(*row).into(),
        }
    }

    fn view(&self) -> Cow<'_, [u8]> {
        match self {
            Self::Bytes(bytes) => Cow::Borrowed(bytes),
            Self::Row(table, row) => Cow::Owned(table.pack(*row)),
        }
    }
}

/// A batch, or one of its columns.
#[derive(Debug)]
pub enum Column<'a> {
    /// One tensor, whose first dimension is the batch's rows.
    Tensor(Tensor<'a>),
    /// A list of tensors: all of them joined along their first dimension, and the length of each.
    Ragged(Tensor<'a>, Vec<usize>),
    /// A list of Python's values, each as MessagePack.
    Values(Vec<Cow<'a, [u8]>>),
    /// A list of `bytes`.
    Bytes(Vec<Cow<'a, [u8]>>),
    /// A dict of columns. Each key is MessagePack.
    Struct(Vec<(Vec<u8>, Column<'a>)>),
}

/// The batch of `records`, which are all of one `kind`.
pub fn gather<'a>(records: &[&'a Record], kind: &RecordKind, schema: &Schema) -> Column<'a> {
    let views = || records.iter().map(|record| record.view()).collect();
    match kind {
        RecordKind::Bytes => Column::Bytes(views()),
        RecordKind::Array(dtype) => tensor::of_arrays(views(), dtype),
        RecordKind::Row => {
            tables::gather(records, schema).unwrap_or_else(|| values::gather(views(), schema))
        }
    }
}

fn packed_key(name: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(name.len() + 5);
    // Writing to memory cannot fail.
    rmp::encode::write_str(&mut key, name).ok();
    key
}
