//! A recipe's bytes, which masters store and send, in postcard's encoding.
//!
//! The recipe comes first, with each index in `first_layout`. The scan revision and each index's
//! findings and chunks follow. Plans of earlier releases end after the recipe, and still open.

use std::sync::Arc;

use croupier_records::{Chunk, ChunkList, FileIndex, Findings};
use serde::{Deserialize, Serialize};

use super::Recipe;

impl Recipe {
    pub(super) fn stored(&self) -> impl Serialize {
        let indexes = self.files.iter().map(|file| file.whole_index());
        let additions: Vec<_> = indexes.map(|it| (&it.findings, &it.chunks)).collect();
        (self, self.scan_revision, additions)
    }

    pub(super) fn from_stored(bytes: &[u8]) -> postcard::Result<Recipe> {
        let (mut recipe, rest): (Recipe, _) = postcard::take_from_bytes(bytes)?;
        if rest.is_empty() {
            return Ok(recipe);
        }
        let additions: Vec<(Findings, ChunkList)>;
        (recipe.scan_revision, additions) = postcard::from_bytes(rest)?;
        if additions.len() != recipe.files.len() {
            return Err(postcard::Error::DeserializeBadEncoding);
        }
        for (file, addition) in recipe.files.iter_mut().zip(additions) {
            let index = Arc::make_mut(&mut file.index);
            (index.findings, index.chunks) = addition;
        }
        Ok(recipe)
    }
}

/// An index as its format, whether it is streamed, and a list with four numbers for each chunk.
/// Only earlier releases fill that list.
pub(super) mod first_layout {
    use serde::{Deserializer, Serializer};

    use super::*;

    type Layout<Text> = (Text, bool, Vec<(u64, u64, u32, u32)>);

    pub fn serialize<S: Serializer>(index: &FileIndex, out: S) -> Result<S::Ok, S::Error> {
        Layout::serialize(&(&index.format, index.streamed, Vec::new()), out)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Arc<FileIndex>, D::Error> {
        let (format, streamed, chunks) = Layout::<String>::deserialize(input)?;
        let chunk = |(offset, size, records, digest)| Chunk {
            offset,
            size,
            records,
            digest,
            ..Chunk::default()
        };
        Ok(Arc::new(FileIndex {
            format,
            streamed,
            chunks: chunks.into_iter().map(chunk).collect(),
            findings: Findings::default(),
        }))
    }
}
