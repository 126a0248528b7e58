//! What indexing learns about a file. Masters store these types, so keep their fields compatible.

use serde::{Deserialize, Serialize};

use crate::ChunkList;

/// A file that a pattern matched.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Listed {
    /// An absolute path, or an object's URL.
    pub location: String,
    /// The file's size in bytes.
    pub size: u64,
    /// Changes when the file is rewritten. Only a cache key: copies of a file differ in it.
    pub version: String,
}

impl Listed {
    /// Whether its location has a part that is never shown, such as a URL's signature.
    pub fn holds_secret(&self) -> bool {
        crate::error::without_secrets(&self.location) != self.location
    }
}

/// The smallest part of a file that can be read alone. It holds at least one record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Chunk {
    /// Where the chunk starts: in the file or, if that is compressed, in its decompressed bytes.
    /// For Parquet it is a row's number, and for Megatron's documents a document's.
    pub offset: u64,
    /// How many bytes the chunk covers. For Parquet, an estimate of its rows' memory.
    pub size: u64,
    /// The number of records.
    pub records: u32,
    /// A hash of the chunk's content or, in some formats, of headers only. Reading checks it, to
    /// notice a changed file.
    pub digest: u32,
    /// Covers the bytes that `digest` leaves out, if indexing read them all. Reading checks it too,
    /// but it is no part of a fingerprint.
    pub checksum: Option<u32>,
    /// Where a long Parquet footer describes the chunk. Without the hint, reading is only slower.
    pub hint: Option<[u32; 6]>,
}

/// A file's chunks, in file order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileIndex {
    /// The name under which the file's chunks are read.
    pub format: String,
    /// Whether the chunks are cheap only when read in order, as in a file compressed as a whole.
    pub streamed: bool,
    /// Empty for a file without records.
    pub chunks: ChunkList,
    /// Facts that can be judged only together with the data set's other files.
    pub findings: Findings,
}

/// What a scan notes for the checks of a whole data set. Empty findings pass every check.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Findings {
    /// The chosen columns that no record of the file has.
    pub absent_columns: Vec<String>,
    /// If any are absent, some of the columns that the file has.
    pub other_columns: Vec<String>,
    /// The key and the fields' names of an archive's first sample, and of its last.
    pub outer_samples: Vec<(String, Vec<String>)>,
    /// The tokens at the file's end that fill no window.
    pub tokens_left_out: u64,
    /// The file has one line of JSON, with lists or objects that could be the rows.
    pub may_be_one_document: bool,
    /// The rows' [`Schema`](crate::Schema) as text, or empty if that is not known.
    pub schema: String,
}

impl Findings {
    /// The most names that a list of examples has.
    pub(crate) const LISTED_NAMES: usize = 40;

    /// Adds the start of `name` to a list of examples, if the list has room and lacks it.
    pub(crate) fn list(names: &mut Vec<String>, name: &[u8]) {
        const LISTED_BYTES: usize = 40;
        let name = String::from_utf8_lossy(&name[..name.len().min(LISTED_BYTES)]);
        if names.len() < Self::LISTED_NAMES && !names.iter().any(|listed| *listed == name) {
            names.push(name.into_owned());
        }
    }

    /// Notes which of the `chosen` columns a table with these `names` lacks.
    pub(crate) fn note_columns<'a>(
        &mut self,
        chosen: &[String],
        names: impl Iterator<Item = &'a str> + Clone,
    ) {
        let is_absent = |column: &&String| names.clone().all(|name| name != *column);
        let absent = chosen.iter().filter(is_absent).cloned().collect();
        let mut others = Vec::new();
        names.for_each(|name| Self::list(&mut others, name.as_bytes()));
        self.note_absent(absent, others);
    }

    pub(crate) fn note_absent(&mut self, columns: Vec<String>, others: Vec<String>) {
        if !columns.is_empty() {
            (self.absent_columns, self.other_columns) = (columns, others);
        }
    }
}

impl FileIndex {
    /// Part of the cache's key. Raise it when a change makes a scan give another index, or a
    /// refusal, for a file that it accepted before.
    pub const SCAN_REVISION: u32 = 3;

    /// Whether each file is a record, under the format `files`.
    pub fn is_whole_file(&self) -> bool {
        crate::formats::files::is_named_in(&self.format)
    }

    /// Whether files with the same chunks have the same records. Other digests cover only headers.
    pub fn covers_content(&self) -> bool {
        crate::formats::has_full_digests(&self.format)
    }

    /// How many records the file holds.
    pub fn records(&self) -> u64 {
        self.chunks.records()
    }
}
