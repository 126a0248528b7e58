//! Says in a RecordIO file that its records are rows or arrays.
//!
//! The label is the comment in the gzip header of a first chunk that has no records, so every
//! other reader of RecordIO passes over it.

use flate2::GzBuilder;
use flate2::bufread::GzDecoder;

use crate::formats::row::RecordKind;

const PREFIX: &str = "croupier records: ";

/// The body of the chunk.
pub(crate) fn write(kind: &RecordKind) -> std::io::Result<Vec<u8>> {
    let labelled = GzBuilder::new().comment(format!("{PREFIX}{}", kind.name()));
    labelled.write(Vec::new(), Default::default()).finish()
}

/// The name of the kind, if this body of a chunk is a label.
pub(super) fn read(body: &[u8]) -> Option<String> {
    let decoder = GzDecoder::new(body);
    let comment = str::from_utf8(decoder.header()?.comment()?).ok()?;
    let name = comment.strip_prefix(PREFIX)?;
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"(,)".contains(&byte);
    let is_name = name.len() <= 256 && name.bytes().all(is_allowed);
    is_name.then(|| name.to_owned())
}
