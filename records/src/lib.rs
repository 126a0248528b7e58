//! Splits record files into chunks, reads chunks and writes RecordIO.
//!
//! This crate is internal, and any release may change it. Programs use `croupier-client`.
//!
//! ```
//! use croupier_records::{Compression, Storage, Writer};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = format!("{}/train.recordio", folder.path().display());
//! let mut writer = Writer::create(&path, Compression::Snappy)?;
//! writer.write(b"a record")?;
//! writer.finish()?;
//!
//! let storage = Storage::default();
//! let file = &storage.list(&[path])?[0];
//! let index = storage.index(file, None, &|_| {})?;
//! let block = storage.read(&file.location, file.size, &index.format, &index.chunks.at(0))?;
//! assert_eq!(block.get(0), b"a record");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod block;
mod braces;
mod budget;
mod buffers;
mod cache_folder;
mod chunk_list;
mod contents;
mod data_cache;
mod disk;
mod error;
mod fault;
mod formats;
mod found;
mod index;
mod index_cache;
mod index_check;
mod index_codec;
mod input;
mod limits;
mod objects;
mod options;
mod output_folder;
mod packing;
mod parallel;
mod patience;
mod pattern;
mod remote;
mod roots;
mod row;
mod schema;
mod shard_sets;
mod sidecars;
mod source;
mod splits;
mod storage;
mod streams;
#[doc(hidden)]
pub mod sync;
mod twins;
mod web;
mod writer;

#[doc(hidden)]
pub use {
    block::Block,
    buffers::buffer_size,
    chunk_list::ChunkList,
    contents::{Partitions, check_columns, check_contents, common_kind, contents_warning},
    error::{Error, ErrorKind, without_secrets},
    fault::Fault,
    formats::{Numbers, ParquetSummary, Stored, Table, Values, check_format, record_kind},
    index::{Chunk, FileIndex, Findings, Listed},
    limits::{MAX_CHUNK_BYTES, MAX_CHUNKS, MAX_FILES, TARGET_CHUNK_BYTES},
    objects::is_in_object_store,
    options::ReadOptions,
    output_folder::{Entry, OutputFolder},
    parallel::in_parallel,
    pattern::{absolute, without_query, would_match},
    row::{RecordKind, extension},
    schema::{Number, Schema},
    storage::{Catalog, FileOrder, IndexWriter, Listing, Scan, Storage},
    streams::decoder_bytes,
    writer::{Compression, Writer},
};
