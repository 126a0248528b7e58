//! The writer.

use croupier_records::{Compression, Writer};

use crate::samples::*;

#[test]
fn what_is_written_is_read_back_in_chunks() {
    let folder = tempfile::tempdir().unwrap();
    let path = text(folder.path().join("data"));
    let records = [
        vec![vec![]],
        numbered(3, 400_000),
        numbered(1, 1_100_000),
        vec![vec![]],
    ]
    .concat();
    for compression in ["none", "snappy", "gzip"] {
        let mut writer = Writer::create(&path, compression.parse().unwrap()).unwrap();
        records
            .iter()
            .for_each(|record| writer.write(record).unwrap());
        writer.finish().unwrap();
        assert!(read_path(&path, None).unwrap() == records);
        let chunks = index(&path, None).unwrap().1.chunks;
        assert_eq!(
            chunks.iter().map(|chunk| chunk.records).collect::<Vec<_>>(),
            [3, 1, 1, 1]
        );
    }
}

#[test]
fn the_smallest_chunk_has_the_bytes_that_go_writes() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    let mut writer = Writer::create(&path, Compression::None).unwrap();
    writer.write(b"").unwrap();
    writer.finish().unwrap();
    assert_eq!(
        std::fs::read(path).unwrap(),
        words(&[0x0102_0304, 0x2144_df1c, 0, 4, 1, 0])
    );
}

#[test]
fn an_unfinished_file_is_hidden_and_then_gone() {
    let folder = tempfile::tempdir().unwrap();
    let names = || -> Vec<_> {
        let entries = std::fs::read_dir(&folder).unwrap();
        entries
            .map(|entry| text(entry.unwrap().file_name()))
            .collect()
    };
    let mut writer = Writer::create(folder.path().join("data"), Compression::None).unwrap();
    numbered(2, 1 << 20)
        .iter()
        .for_each(|record| writer.write(record).unwrap());
    assert!(matches!(&names()[..], [name] if name.starts_with('.')));
    drop(writer);
    assert!(names().is_empty());
}
