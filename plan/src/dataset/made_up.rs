//! Indexes of files that do not exist, for the tests of this crate and of those above it.

use std::sync::Arc;

use croupier_records::{Chunk, FileIndex, Listed};

/// Files named `0`, `1`, ... under `root`, each with chunks of the given record counts.
pub fn made_up_files(
    root: &str,
    shapes: &[Vec<u32>],
    streamed: bool,
) -> Vec<(Listed, Arc<FileIndex>)> {
    let file = |(number, shape): (usize, &Vec<u32>)| {
        let chunks = (0..).zip(shape).map(|(at, &records)| Chunk {
            offset: at * 100,
            size: 100,
            records,
            digest: 7,
            checksum: None,
            hint: None,
        });
        let listed = Listed {
            location: format!("{root}{number}"),
            size: shape.len() as u64 * 100,
            version: root.into(),
        };
        (
            listed,
            Arc::new(FileIndex {
                format: "recordio".into(),
                streamed,
                chunks: chunks.collect(),
                findings: Default::default(),
            }),
        )
    };
    shapes.iter().enumerate().map(file).collect()
}
