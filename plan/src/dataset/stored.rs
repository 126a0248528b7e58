//! A recipe's bytes, which masters store and send, in postcard's encoding.
//!
//! The recipe comes first, with its indexes in their first layout. What indexes have gained since
//! follows it. So the plans of earlier releases still open.

use std::sync::Arc;

use croupier_records::{Chunk, FileIndex, Findings};
use serde::{Deserialize, Serialize};

use super::Recipe;

/// What the first layout lacks.
#[derive(Serialize, Deserialize)]
struct Additions {
    scan_revision: u32,
    /// For each file that has any: its number, its findings, and its chunks' checksums.
    files: Vec<(usize, Findings, Vec<Option<u32>>)>,
}

impl Recipe {
    pub(super) fn stored(&self) -> impl Serialize {
        let files = self.files.iter().enumerate().filter_map(|(number, file)| {
            let FileIndex {
                chunks, findings, ..
            } = &*file.index;
            let has_checksums = chunks.iter().any(|chunk| chunk.checksum.is_some());
            let summed = if has_checksums { &chunks[..] } else { &[] };
            let checksums = summed.iter().map(|chunk| chunk.checksum);
            (has_checksums || *findings != Findings::default())
                .then(|| (number, findings.clone(), checksums.collect()))
        });
        let additions = Additions {
            scan_revision: self.scan_revision,
            files: files.collect(),
        };
        (self, additions)
    }

    pub(super) fn from_stored(bytes: &[u8]) -> postcard::Result<Recipe> {
        let (mut recipe, rest): (Recipe, _) = postcard::take_from_bytes(bytes)?;
        if rest.is_empty() {
            return Ok(recipe);
        }
        let additions: Additions = postcard::from_bytes(rest)?;
        recipe.scan_revision = additions.scan_revision;
        for (number, findings, checksums) in additions.files {
            let file = recipe.files.get_mut(number);
            let file = file.ok_or(postcard::Error::DeserializeBadEncoding)?;
            let index = Arc::make_mut(&mut file.index);
            index.findings = findings;
            for (chunk, checksum) in index.chunks.iter_mut().zip(checksums) {
                chunk.checksum = checksum;
            }
        }
        Ok(recipe)
    }
}

/// An index as its format, whether it is streamed, and four numbers for each chunk.
pub(super) mod first_layout {
    use serde::{Deserializer, Serializer};

    use super::*;

    type Layout<Text> = (Text, bool, Vec<(u64, u64, u32, u32)>);

    pub fn serialize<S: Serializer>(index: &FileIndex, out: S) -> Result<S::Ok, S::Error> {
        let numbers = |it: &Chunk| (it.offset, it.size, it.records, it.digest);
        let chunks = index.chunks.iter().map(numbers).collect();
        Layout::serialize(&(&index.format, index.streamed, chunks), out)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Arc<FileIndex>, D::Error> {
        let (format, streamed, chunks) = Layout::<String>::deserialize(input)?;
        let chunk = |(offset, size, records, digest)| Chunk {
            offset,
            size,
            records,
            digest,
            checksum: None,
        };
        Ok(Arc::new(FileIndex {
            format,
            streamed,
            chunks: chunks.into_iter().map(chunk).collect(),
            findings: Findings::default(),
        }))
    }
}
