//! Data sets with as many files and tasks as a test wants, and hardly any bytes.

use std::path::Path;

use croupier_client::Dataset;

const PADDLE_MAGIC: u32 = 0x0102_0304;

/// Later files are links to these, since making and removing many files is slow.
pub const DISTINCT_FILES: u64 = 100;

/// RecordIO files in which every record is a chunk and a task. Those of the distinct files hold
/// their own ids.
pub fn one_record_chunks(dir: &Path, files: u64, records_per_file: u64) -> Dataset {
    let path = |file: u64| dir.join(format!("train-{file:06}-of-{files:06}.recordio"));
    for file in 0..files.min(DISTINCT_FILES) {
        let mut bytes = Vec::new();
        for id in file * records_per_file..(file + 1) * records_per_file {
            let body = [&8u32.to_le_bytes()[..], &id.to_le_bytes()].concat();
            let header = [
                PADDLE_MAGIC,
                crc32fast::hash(&body),
                0,
                body.len() as u32,
                1,
            ];
            bytes.extend_from_slice(header.map(u32::to_le_bytes).as_flattened());
            bytes.extend_from_slice(&body);
        }
        std::fs::write(path(file), bytes).unwrap();
    }
    for file in DISTINCT_FILES..files {
        std::fs::hard_link(path(file % DISTINCT_FILES), path(file)).unwrap();
    }
    let mut dataset = Dataset::files([dir.to_str().unwrap()]).shuffled(1);
    dataset.chunks_per_task = Some(1);
    dataset
}
