//! Small files that stand for much memory, and records that are longer than a chunk.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::Write;

use croupier_records::ErrorKind::{Damaged, Invalid};
use croupier_records::{MAX_CHUNK_BYTES, Storage, in_parallel};

use crate::alone::{is_alone, run_alone};
use crate::samples::*;

const MIB: usize = 1 << 20;

pub fn peak_memory() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let (_, peak) = status.split_once("VmHWM:").unwrap();
    peak.split_whitespace()
        .next()
        .unwrap()
        .parse::<usize>()
        .unwrap()
        << 10
}

/// A file of `size` bytes, which are zero after `start`.
pub fn sparse(folder: &tempfile::TempDir, name: &str, start: &[u8], size: usize) -> String {
    let path = put(folder, name, start);
    let file = File::options().write(true).open(&path).unwrap();
    file.set_len(size as u64).unwrap();
    path
}

/// Indexes the file sixteen times at once, and checks that its last chunk has this size.
fn index_sixteen(path: String, last_chunk: usize) {
    let storage = Storage::default();
    let files = vec![storage.list(&[path]).unwrap().remove(0); 16];
    for index in in_parallel(&files, |file| storage.index(file, None, &|_| {})).unwrap() {
        assert_eq!(index.chunks.iter().last().unwrap().size, last_chunk as u64);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_long_record_is_not_kept() {
    if !is_alone() {
        return run_alone("long_records::a_long_record_is_not_kept", &[]);
    }
    let (folder, length) = (tempfile::tempdir().unwrap(), 12 * MIB);
    let line = gzip(&[b'x'; MIB / 4]).repeat(4 * length / MIB);
    index_sixteen(put(&folder, "a.txt.gz", line), length);
    let mxnet = [&MXNET_MAGIC[..], &words(&[length as u32])].concat();
    for (header, size) in [
        (tfrecord_header(length as u64), length + 16),
        (mxnet, length + 8),
    ] {
        index_sixteen(sparse(&folder, "a", &header, size), size);
    }
    assert!(peak_memory() < 8 * length, "{} bytes", peak_memory());
}

#[test]
#[cfg(target_os = "linux")]
fn long_json_lines_wait_for_room() {
    if !is_alone() {
        // Otherwise glibc keeps what a thread has freed, which the peak would count.
        let variables = [("MALLOC_MMAP_THRESHOLD_", "1048576")];
        return run_alone("long_records::long_json_lines_wait_for_room", &variables);
    }
    let (folder, length) = (tempfile::tempdir().unwrap(), 24 * MIB);
    let path = sparse(&folder, "a.jsonl", b"1\n", 1 + length);
    let mut file = File::options().append(true).open(&path).unwrap();
    file.write_all(b"\n").unwrap();
    index_sixteen(path, length);
    assert!(peak_memory() < 8 * length, "{} bytes", peak_memory());
}

#[test]
fn a_record_past_the_limit_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let length = MAX_CHUNK_BYTES as u32;
    let line = sparse(&folder, "a.txt", b"1\n", MAX_CHUNK_BYTES + 3);
    assert_fails(index(&line, None), Invalid, &["offset 2", "256 MiB"]);
    let document = sparse(&folder, "a.json", &[b'['; 512], MAX_CHUNK_BYTES + 1);
    assert_fails(
        index(&document, None),
        Invalid,
        &["256 MiB", "one JSON document"],
    );
    // The header is enough: a scan that went on would find these files cut short.
    let mxnet = [&MXNET_MAGIC[..], &words(&[length])].concat();
    for header in [tfrecord_header(length.into()), mxnet] {
        let packed = [gzip(&header), gzip(&[0; MIB / 4]).repeat(5)].concat();
        assert_fails(read("a", packed, None), Invalid, &["256 MiB"]);
    }
}

/// Reading verifies each digest against the whole chunk.
#[test]
fn a_long_record_is_a_chunk_by_itself() {
    let folder = tempfile::tempdir().unwrap();
    let mut long = vec![b'x'; 2 * MIB - 14];
    long[MIB..][..4].copy_from_slice(&MXNET_MAGIC);
    for kind in [Kind::Tf, Kind::TfGzip, Kind::Mxnet, Kind::Lines] {
        let records = kind.fit(vec![vec![1], long.clone(), vec![2], vec![3]]);
        let bytes = kind.encode(&records).bytes;
        let path = put(&folder, "data", &bytes);
        let chunks = index(&path, kind.flag()).unwrap().1.chunks;
        let counts: Vec<_> = chunks.iter().map(|chunk| chunk.records).collect();
        assert_eq!(counts, [1, 1, 2], "{kind:?}");
        assert!(read_path(&path, kind.flag()) == Ok(records), "{kind:?}");
    }
    for kind in [Kind::Tf, Kind::Mxnet] {
        let cut = &kind.encode(&[long.clone()]).bytes[..MIB + MIB / 2];
        for bytes in [cut.to_vec(), gzip(cut)] {
            assert_fails(
                read("a", bytes, None),
                Damaged,
                &["offset 0", "1572864 are left"],
            );
        }
    }
}

#[test]
fn long_lines_are_checked_as_short_ones_are() {
    let long = "1".repeat(MIB - 1);
    assert_fails(
        read("a.txt", format!("{long}\rb"), None),
        Invalid,
        &["CR alone"],
    );
    assert!(read("a.txt", format!("{long}11\r "), None).is_ok());
    let cut = format!("1\n[\"{long}");
    assert_fails(read("a.jsonl", cut, None), Damaged, &["last JSON value"]);
    let saved = format!("{}\n\"{long}\"\n", " ".repeat(MIB));
    assert!(read("a.jsonl", saved, None) == Ok(records(&[&format!("\"{long}\"")])));

    let folder = tempfile::tempdir().unwrap();
    let list = format!("@{}", put(&folder, "list", long + "11"));
    assert_fails(
        Storage::default().list(&[list]),
        Invalid,
        &["too long to name a file"],
    );
}

#[test]
fn a_scan_can_be_stopped_at_any_chunk() {
    let folder = tempfile::tempdir().unwrap();
    let bytes = gzip(&paddle(Dialect::GoPlain, &[vec![]]).repeat(100));
    let (file, whole) = index(&put(&folder, "data", bytes), None).unwrap();
    for (limit, expected, calls) in [(10, None, 11), (100, Some(whole), 100)] {
        let count = Cell::new(0);
        let count_chunk = || count.replace(count.get() + 1) < limit;
        let index = Storage::default().index_while(&file, None, &|_| {}, &count_chunk);
        assert_eq!((index, count.get()), (Ok(expected), calls));
    }
}
