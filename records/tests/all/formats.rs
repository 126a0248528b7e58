//! Recognition, and the particular traps of each binary format.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use croupier_records::ErrorKind::{Damaged, Invalid, Unopenable};
use croupier_records::{Chunk, MAX_CHUNK_BYTES, Storage, check_format};

use crate::samples::*;

#[test]
fn content_decides_the_format_whatever_the_name_says() {
    let folder = tempfile::tempdir().unwrap();
    for (kind, format) in [
        (Kind::Paddle(Dialect::FluidSnappy), "recordio"),
        (Kind::Mxnet, "mxnet"),
        (Kind::Tf, "tfrecord"),
        (Kind::TfGzip, "tfrecord+gzip"),
        (Kind::TfZlib, "tfrecord+zlib"),
    ] {
        let path = put(&folder, "data.txt", kind.encode(&numbered(4, 9)).bytes);
        let (_, index) = index(&path, None).unwrap();
        assert_eq!(
            (&*index.format, index.streamed),
            (format, format.contains('+'))
        );
    }
}

#[test]
fn a_tfrecord_length_may_spell_a_compression_header() {
    for length in [0x8b1f, 0x0178] {
        let records = numbered(2, length);
        assert_eq!(
            read("data", Kind::Tf.encode(&records).bytes, None),
            Ok(records)
        );
    }
}

#[test]
fn an_unknown_file_or_format_is_named_with_the_choices() {
    assert_fails(
        read("notes.md", "# Notes\n", None),
        Invalid,
        &["notes.md", "give the format lines"],
    );
    assert_fails(
        check_format("avro"),
        Invalid,
        &["avro", "recordio", "jsonl"],
    );
    assert_fails(read("a\x1b[2J", "?", None), Invalid, &["a\\u{1b}[2J"]);
    assert_fails(
        read("a.txt", "some words of plain text", Some("recordio")),
        Damaged,
        &["offset 0", "magic"],
    );
}

#[test]
fn a_file_of_another_kind_is_named_and_a_format_advised_only_if_one_could_work() {
    for (name, content, what, advises) in [
        ("a", &b"\xfd7zXZ\0\0"[..], "xz", false),
        ("a.jsonl.bz2", b"BZh51AY&SY", "bzip2", false),
        ("a", b"BZh9\x17rE8P\x90\0\0\0\0", "bzip2", false),
        ("a.pt", b"PK\x03\x04", "zip", false),
        ("a.jsonl", b"\x04\x22\x4d\x18", "lz4", false),
        ("a", b"\x89HDF\r\n\x1a\n", "HDF5", false),
        ("a.gz", &gzip(b"\x80\x04\x95"), "pickle", false),
        ("a", b"\xff\xd8\xff\xe0", "JPEG", true),
        ("a", b"\x89PNG\r\n\x1a\n", "PNG", true),
        (
            "a.parquet",
            b"version https://git-lfs.github.com/spec/v1\n",
            "LFS",
            false,
        ),
        ("a", b"\x05\0\x06\0", "dtype", false),
        ("a.log", b"{}\n", "format jsonl", true),
    ] {
        let error = read(name, content, None).unwrap_err().to_string();
        let (_, message) = error.split_once(&format!("/{name}: ")).unwrap();
        assert!(message.contains(what) && !message.contains("--"), "{error}");
        assert_eq!(message.contains("give the format"), advises, "{error}");
    }
}

#[test]
fn zeros_may_pad_the_members_of_a_gzip_file() {
    let member = gzip(b"a\n");
    for zeros in [1, 512, 100_000] {
        let padded = [member.clone(), vec![0; zeros]].concat().repeat(2);
        assert_eq!(read("a.txt.gz", &padded, None), Ok(records(&["a", "a"])));
        let signed = [&padded[..], b"signature"].concat();
        assert_fails(
            read("a.txt.gz", signed, None),
            Damaged,
            &["not gzip follow"],
        );
    }
}

#[test]
fn files_without_records_are_valid() {
    for bytes in [
        vec![],
        gzip(b""),
        zlib(b""),
        paddle(Dialect::GoPlain, &[]),
        paddle(Dialect::GoGzip, &[]),
    ] {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(
            index(&put(&folder, "data", bytes), None)
                .unwrap()
                .1
                .chunks
                .len(),
            0
        );
    }
}

#[test]
fn large_files_get_chunks_of_about_a_mebibyte_and_report_progress() {
    let mut records = numbered(250, 10_000);
    records.insert(120, vec![b'x'; 2_500_000]);
    let folder = tempfile::tempdir().unwrap();
    for kind in [Kind::Mxnet, Kind::Tf, Kind::TfZlib, Kind::Lines] {
        let path = put(&folder, "data", kind.encode(&records).bytes);
        let (file, _) = index(&path, kind.flag()).unwrap();
        let covered = AtomicU64::new(0);
        let progress = |bytes| _ = covered.fetch_add(bytes, Relaxed);
        let index = Storage::default()
            .index(&file, kind.flag(), &progress)
            .unwrap();
        assert_eq!(covered.into_inner(), file.size);
        let counts: Vec<_> = index.chunks.iter().map(|chunk| chunk.records).collect();
        assert_eq!(counts, [104, 16, 1, 104, 26], "{kind:?}");
        assert!(read_path(&path, kind.flag()).unwrap() == records);
    }
}

#[test]
fn damage_costs_one_chunk_and_not_its_neighbours() {
    let records = numbered(9, 300_000);
    let folder = tempfile::tempdir().unwrap();
    for kind in [Kind::Paddle(Dialect::GoPlain), Kind::Tf] {
        let mut bytes = kind.encode(&records).bytes;
        bytes[1_000_000] ^= 1;
        let (file, index) = index(&put(&folder, "data", bytes), None).unwrap();
        let read = |number| read_chunk(&Storage::default(), &file, &index, number);
        assert!(read(0).unwrap() == records[..3] && read(2).unwrap() == records[6..]);
        assert_fails(
            read(1),
            Damaged,
            &["checksum", &format!("offset {}", index.chunks.at(1).offset)],
        );
    }
}

#[test]
fn a_wrong_count_never_hides_or_invents_records() {
    let body = &paddle(Dialect::GoPlain, &numbered(3, 8))[20..];
    for count in [0, 2, 4, u32::MAX] {
        for bytes in [
            paddle_around(Dialect::GoPlain, count, body),
            paddle_around(Dialect::GoGzip, count, &gzip(body)),
        ] {
            assert_fails(
                read("data", bytes, None),
                Damaged,
                &["offset 0", "record count"],
            );
        }
    }
}

#[test]
fn a_length_larger_than_its_file_is_refused() {
    let overlong_record = paddle_around(Dialect::GoPlain, 1, &words(&[u32::MAX, 0]));
    assert_fails(read("data", overlong_record, None), Damaged, &["offset 0"]);
    for bytes in [
        words(&[0x0102_0304, 0, 0, u32::MAX, 1]),
        tfrecord_header(u64::MAX),
        gzip(&tfrecord_header(100 << 20)),
        [&MXNET_MAGIC[..], &words(&[(1 << 29) - 1])].concat(),
    ] {
        assert_fails(
            read("data", bytes, None),
            Damaged,
            &["offset 0", "cut short"],
        );
    }
}

#[test]
fn a_chunk_that_inflates_past_the_limit_is_refused() {
    let zeros = vec![0; 65_536];
    let packed = raw_snappy(&zeros);
    let frame = [
        &words(&[(packed.len() as u32 + 4) << 8, masked(&zeros)]),
        &packed[..],
    ]
    .concat();
    let frames = [
        &b"\xff\x06\0\0sNaPpY"[..],
        &frame.repeat(MAX_CHUNK_BYTES / 65_536 + 1),
    ]
    .concat();
    // Its size comes in its last four bytes, so the rest is never looked at.
    let member = [vec![0; 300_000], words(&[MAX_CHUNK_BYTES as u32 + 1])].concat();
    for (dialect, body) in [(Dialect::GoSnappy, frames), (Dialect::GoGzip, member)] {
        assert_fails(
            read("data", paddle_around(dialect, 1, &body), None),
            Invalid,
            &["offset 0", "256 MiB"],
        );
    }
    let claims_4_gib = paddle_around(Dialect::ElasticSnappy, 1, b"\xff\xff\xff\xff\x0f\0\0");
    assert_fails(read("data", claims_4_gib, None), Damaged, &["snappy"]);
    let streamed = gzip(&[tfrecord_header(1 << 40), vec![0; 2 << 20]].concat());
    assert_fails(
        read("data", streamed, None),
        Invalid,
        &["decompressed", "256 MiB"],
    );
}

#[test]
fn parts_must_come_in_order_and_be_joined_the_way_they_were_split() {
    let fragments = Kind::Mlio.encode(&records(&["hello world"])).bytes;
    assert_fails(read("data", fragments, None), Invalid, &["the format mlio"]);
    let aligned = [mxnet_part(1, b"abcd"), mxnet_part(3, b"e")].concat();
    assert_eq!(
        read("data", &aligned, None),
        Ok(vec![b"abcd\x0a\x23\xd7\xcee".to_vec()])
    );
    assert_eq!(
        read("data", &aligned, Some("mlio")),
        Ok(records(&["abcde"]))
    );
    assert_fails(
        read("data", mxnet_part(3, b"e"), None),
        Damaged,
        &["out of order"],
    );
    assert_fails(
        read("data", mxnet_part(1, b"abcd"), None),
        Damaged,
        &["cut short"],
    );
}

#[test]
fn joined_gzip_files_are_read_whole_and_joined_zlib_files_are_refused() {
    let record = tfrecord(b"a");
    assert_eq!(
        read("data", gzip(&record).repeat(2), None),
        Ok(records(&["a", "a"]))
    );
    assert_fails(
        read("data", zlib(&record).repeat(2), None),
        Damaged,
        &["follow"],
    );
}

#[test]
fn a_file_that_was_replaced_or_removed_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let storage = Storage::default();
    for kind in KINDS {
        let write = |texts| put(&folder, "data", kind.encode(&records(texts)).bytes);
        let (file, index) = index(&write(&["one"]), kind.flag()).unwrap();
        for other in [&["two"][..], &["one", "more"]] {
            let size = std::fs::metadata(write(other)).unwrap().len();
            // With another size no bytes are read, so the chunk is not known to be damaged.
            let kind = if size == file.size {
                Damaged
            } else {
                Unopenable
            };
            assert_fails(
                read_chunk(&storage, &file, &index, 0),
                kind,
                &["changed after"],
            );
        }
        write(&["one"]);
        assert_eq!(
            read_chunk(&storage, &file, &index, 0),
            Ok(records(&["one"]))
        );
        assert!(storage.can_open(&file.location));
        std::fs::remove_file(&file.location).unwrap();
        assert_fails(
            read_chunk(&storage, &file, &index, 0),
            Unopenable,
            &[&file.location],
        );
        assert!(!storage.can_open(&file.location));
    }
}

#[test]
fn a_chunk_that_no_index_holds_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    for kind in KINDS {
        let path = put(&folder, "data", kind.encode(&numbered(3, 5)).bytes);
        let (file, index) = index(&path, kind.flag()).unwrap();
        let good = index.chunks.at(0);
        for chunk in [
            Chunk {
                offset: u64::MAX,
                ..good
            },
            Chunk {
                size: 1 << 40,
                ..good
            },
            Chunk { size: 0, ..good },
            Chunk {
                records: u32::MAX,
                ..good
            },
        ] {
            assert!(
                Storage::default()
                    .read(&path, file.size, &index.format, &chunk)
                    .is_err()
            );
        }
    }
}
