//! What indexing learns about a file. Masters store these types, so their fields are a format.

use serde::{Deserialize, Serialize};

/// A file that a pattern matched.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Listed {
    /// An absolute path, or an object's URL.
    pub location: String,
    /// Its size in bytes.
    pub size: u64,
    /// Changes when the file is rewritten. Only a cache key: copies of a file differ in it.
    pub version: String,
}

/// The smallest part of a file that can be read alone. It holds at least one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Chunk {
    /// Where it starts: in the file or, if the file is streamed, in its decompressed bytes.
    pub offset: u64,
    /// How many bytes it covers from `offset`.
    pub size: u64,
    /// How many records it holds.
    pub records: u32,
    /// Stands for its content. Reading checks it, so a changed file is never misread.
    pub digest: u32,
}

/// A file's chunks, in file order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileIndex {
    /// The name under which the file's chunks are read.
    pub format: String,
    /// The file is compressed as a whole, so its chunks are cheap only when read in order.
    pub streamed: bool,
    /// Empty for a file without records.
    pub chunks: Vec<Chunk>,
}

impl FileIndex {
    /// How many records the file holds.
    pub fn records(&self) -> u64 {
        self.chunks
            .iter()
            .map(|chunk| u64::from(chunk.records))
            .sum()
    }
}
