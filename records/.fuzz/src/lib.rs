//! Reads bytes as a file, the way that every user's file is read.

use std::fs;
use std::sync::LazyLock;

use croupier_records::{DatasetColumns, Listed, Storage};
use tempfile::TempDir;

/// Indexes a file and reads each chunk, which must agree with the index or be called damaged.
pub fn read(content: &[u8], format: Option<&str>) {
    read_files(&[("file", content)], format);
}

/// As [`read`], for the first of these named files.
pub fn read_files(files: &[(&str, &[u8])], format: Option<&str>) {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());
    for (name, content) in files {
        fs::write(FOLDER.path().join(name), content).unwrap();
    }
    let (name, content) = files[0];
    // A file without a version is never served from a cache.
    let file = Listed {
        location: format!("{}/{name}", FOLDER.path().display()),
        size: content.len() as u64,
        version: String::new(),
    };
    let storage = Storage::default();
    let Ok(index) = storage.index(&file, format, &|_| {}) else {
        return;
    };
    let columns = DatasetColumns::of([&*file.location].into_iter(), [&index].into_iter());
    let format = columns.unwrap().format_of(&file.location, &index.format);
    for chunk in index.chunks.iter().take(64) {
        assert!(chunk.records > 0);
        if let Some(Ok(table)) = storage.read_table(&file.location, file.size, &format, &chunk) {
            assert_eq!(table.rows(), chunk.records as usize);
            table.select(vec![chunk.records - 1]).pack(0);
        }
        match storage.read(&file.location, file.size, &format, &chunk) {
            Ok(block) => assert_eq!(block.iter().count(), chunk.records as usize),
            Err(error) => assert!(!error.to_string().contains("changed after"), "{error}"),
        }
    }
}
