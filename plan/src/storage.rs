//! Translates between the wire's types and those of the files.

use croupier_proto::{Error, v1};
use croupier_records::{Chunk, ErrorKind};

/// A failure to list, index or read files, as callers are told of it.
pub fn storage_error(error: croupier_records::Error) -> Error {
    let variant = match error.kind() {
        ErrorKind::Invalid => Error::InvalidArgument,
        ErrorKind::Forbidden => Error::PermissionDenied,
        ErrorKind::Unopenable | ErrorKind::Refused | ErrorKind::Damaged => Error::BadData,
        ErrorKind::Unavailable => Error::Unavailable,
    };
    variant(error.to_string())
}

/// A chunk of `records` records, as its file's index has it.
pub fn indexed_chunk(chunk: &v1::Chunk, records: u64) -> Chunk {
    Chunk {
        offset: chunk.offset,
        size: chunk.size,
        records: u32::try_from(records).unwrap_or(u32::MAX),
        digest: chunk.digest,
    }
}
