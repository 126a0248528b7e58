//! Parquet. A record is a row, as a MessagePack map.
//!
//! A chunk is a run of rows. Its `offset` is its first row's number, its `size` a guess of the
//! memory that its rows take, and its `digest` the checksum of the file's footer.
//!
//! The `parquet` crate decodes footers and pages. All bytes are fetched before it is called, so a
//! failure of storage is never taken for damage.

mod chunking;
mod columns;
mod excerpt;
mod fetch;
mod footer;
mod levels;
mod lru;
mod page;
mod reading;
mod seeking;
mod sizes;
mod thrift;

pub use self::footer::ParquetSummary;
use self::footer::{ENCRYPTED_MAGIC, Footer, MAGIC, RawFooter};
use super::columnar::table;
use super::{File, Format, Meter, Reader};
use crate::error::Result;
use crate::formats::options::ReadOptions;
use crate::formats::row::RecordKind;
use crate::indexes::index::Chunk;

pub(super) const FORMAT: Format = Format {
    name: "parquet",
    signature,
    extensions: &["parquet"],
    refines: None,
    takes: &["columns"],
    kind: |_| RecordKind::Row,
    reader: Reader::Seeking {
        index,
        read: reading::read_rows,
        read_table: Some(reading::read_table),
    },
};

/// Text can start with the same letters, as in "PARENT". What follows them in Parquet is Thrift or,
/// if encrypted, a length, and both have control characters.
fn signature(head: &[u8]) -> bool {
    let rest = (head.strip_prefix(MAGIC)).or_else(|| head.strip_prefix(ENCRYPTED_MAGIC));
    let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    rest.is_some_and(|rest| rest.iter().take(12).any(is_binary))
}

fn index(
    file: &dyn File,
    meter: &mut dyn Meter,
    options: &mut ReadOptions,
) -> Result<(Vec<Chunk>, bool)> {
    let raw = RawFooter::read(&mut *file.open()?, |bytes| meter.reserve(bytes))?;
    let Some(footer) = Footer::parse(&raw, &options.columns, None)? else {
        return Ok((Vec::new(), false));
    };
    options.findings = footer.columns.findings.clone();
    options.findings.schema = table::schema_of(&footer.columns.fields).to_text();
    let mut chunks = chunking::cut(&footer, file.size(), meter)?;
    excerpt::add_hints(&mut chunks, &footer, &raw.bytes);
    meter.reserve(0);
    Ok((chunks, chunking::is_streamed(&footer)))
}
