//! Files that are compressed as a whole.

use std::os::unix::fs::FileExt;

use croupier_records::ErrorKind::Damaged;
use croupier_records::{Storage, in_parallel};

use crate::samples::*;

#[test]
fn chunks_come_in_any_order_from_any_thread() {
    let folder = tempfile::tempdir().unwrap();
    let records = numbered(12, 500_000);
    let (file, index) = index(
        &put(&folder, "data", Kind::TfGzip.encode(&records).bytes),
        None,
    )
    .unwrap();
    let storage = Storage::default();
    let check = |&number: &usize| {
        assert!(read_chunk(&storage, &file, &index, number)? == records[2 * number..][..2]);
        Ok(())
    };
    let order = [0, 1, 1, 4, 2, 5, 0, 3];
    order.iter().try_for_each(check).unwrap();
    in_parallel(&order, check).unwrap();
}

/// Spoiling each file's start shows whether a read went back to it.
#[test]
fn sixteen_interleaved_files_each_go_on_where_they_stood() {
    let folder = tempfile::tempdir().unwrap();
    let records = numbered(3, 600_000);
    let bytes = Kind::LinesGzip.encode(&records).bytes;
    let (file, index) = index(&put(&folder, "0.txt.gz", &bytes), None).unwrap();
    let paths: Vec<_> = (0..16)
        .map(|number| put(&folder, &format!("{number}.txt.gz"), &bytes))
        .collect();
    let storage = Storage::default();
    let read =
        |path, number: usize| storage.read(path, file.size, &index.format, &index.chunks[number]);
    for path in &paths {
        assert!(read(path, 0).unwrap().get(0) == records[0]);
        let spoiled = std::fs::File::options().write(true).open(path).unwrap();
        spoiled.write_all_at(b"??", 0).unwrap();
    }
    for path in &paths {
        assert!(read(path, 2).unwrap().bytes(0) == records[2]);
    }
    assert_fails(read(&paths[0], 1), Damaged, &["changed after"]);
}
