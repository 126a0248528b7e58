//! Files that are compressed as a whole. RecordIO is inside, because its chunks can be small.

use croupier_records::ErrorKind::Damaged;
use croupier_records::{Storage, in_parallel};

use crate::samples::*;

fn packed(records: &Records) -> Vec<u8> {
    gzip(&Kind::Paddle(Dialect::GoPlain).encode(records).bytes)
}

#[test]
fn chunks_come_in_any_order_from_any_thread() {
    let folder = tempfile::tempdir().unwrap();
    let records = numbered(60, 50);
    let (file, index) = index(&put(&folder, "data", packed(&records)), None).unwrap();
    let storage = Storage::default();
    let check = |&number: &usize| {
        assert_eq!(
            read_chunk(&storage, &file, &index, number)?,
            records[3 * number..][..3]
        );
        Ok(())
    };
    let order: Vec<_> = (0..200).map(|turn| turn * turn / 7 % 20).collect();
    order.iter().try_for_each(check).unwrap();
    in_parallel(&order, check).unwrap();
}

/// Spoiling each file shows whether a read went back to its start.
#[test]
fn sixteen_interleaved_files_each_go_on_where_they_stood() {
    let folder = tempfile::tempdir().unwrap();
    let records = numbered(9, 50);
    let bytes = packed(&records);
    let (file, index) = index(&put(&folder, "0", &bytes), None).unwrap();
    let paths: Vec<_> = (0..16)
        .map(|number| put(&folder, &number.to_string(), &bytes))
        .collect();
    let storage = Storage::default();
    let read = |path, number: usize| {
        storage.read(path, file.size, &index.format, &index.chunks.at(number))
    };
    for path in &paths {
        assert_eq!(read(path, 0).unwrap().get(0), records[0]);
        std::fs::write(path, vec![0; bytes.len()]).unwrap();
    }
    for path in &paths {
        assert_eq!(read(path, 2).unwrap().bytes(0), records[6]);
    }
    assert_fails(read(&paths[0], 1), Damaged, &["changed after"]);
}
