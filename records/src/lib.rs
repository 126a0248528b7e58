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

mod compression;
mod error;
mod fault;
mod formats;
mod indexes;
mod limits;
mod listing;
mod parallel;
mod places;
mod storage;
#[doc(hidden)]
pub mod sync;

#[doc(hidden)]
pub use {
    compression::streams::decoder_bytes,
    error::{Error, ErrorKind, without_secrets},
    fault::Fault,
    formats::{
        Numbers, ParquetSummary, Stored, Table, Values,
        block::Block,
        buffers::buffer_size,
        check_format,
        dataset_columns::DatasetColumns,
        holdout::{Holdout, Selection, Sieve},
        options::ReadOptions,
        paddle::writer::{Compression, Writer},
        record_kind,
        row::{RecordKind, extension},
        schema::{Number, Schema},
    },
    indexes::{
        chunk_list::ChunkList,
        contents::{check_columns, check_contents, common_kind, contents_warning},
        index::{Chunk, FileIndex, Findings, Listed},
    },
    limits::{MAX_CHUNK_BYTES, MAX_CHUNKS, MAX_FILES, TARGET_CHUNK_BYTES},
    listing::pattern::{absolute, without_query, would_match},
    parallel::in_parallel,
    places::{
        objects::is_in_object_store,
        output_folder::{Entry, OutputFolder},
    },
    storage::{Catalog, FileOrder, IndexWriter, Listing, Scan, Storage},
};
