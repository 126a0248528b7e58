//! Splits record files into chunks, reads chunks and writes RecordIO.

mod index;

pub use index::{Chunk, FileIndex, Listed};
