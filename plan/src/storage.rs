//! Translates between the protocol's types and those of `croupier_records`.

use croupier_proto::v1::SetDatasetRequest;
use croupier_proto::{Error, v1};
use croupier_records::{Chunk, ErrorKind, FileOrder, ReadOptions, check_format};

/// Converts a failure to list, index or read files into the error that callers see.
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
        checksum: chunk.checksum,
        hint: chunk.hint[..].try_into().ok(),
    }
}

/// The format, with its options, in which `request` wants its files indexed, and their order.
pub fn asked_reading(request: &SetDatasetRequest) -> Result<(Option<String>, FileOrder), Error> {
    let mut options = match &*request.options {
        "" => ReadOptions::default(),
        json => ReadOptions::from_json(json).map_err(storage_error)?,
    };
    options.columns.extend_from_slice(&request.columns);
    options.dtype = (Some(request.dtype.clone()).filter(|it| !it.is_empty())).or(options.dtype);
    options.window = request.window.or(options.window);
    let format = Some(options.after(&request.format)).filter(|format| !format.is_empty());
    let order = request.file_order.parse().map_err(storage_error)?;
    if request.length.is_some() && (format.is_some() || order != FileOrder::Sorted) {
        let why = "a length has no format, columns or other options for files";
        return Err(Error::InvalidArgument(why.to_owned()));
    }
    if let Some(format) = &format {
        check_format(format).map_err(storage_error)?;
    }
    Ok((format, order))
}
