//! zstd around other formats: frames, windows, cuts and damage.

use std::io::Write;

use croupier_records::ErrorKind::{Damaged, Invalid};
use croupier_records::{Storage, in_parallel};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::samples::*;

const MIB: usize = 1 << 20;
/// The byte of a frame's header that gives its window, if the content's size is not known.
const WINDOW_AT: usize = 5;

/// A frame with a checksum and no content size, as the command writes from a pipe.
pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.include_checksum(true).unwrap();
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn with_window(log: u8, bytes: &[u8]) -> Vec<u8> {
    let mut frame = zstd(bytes);
    frame[WINDOW_AT] = (log - 10) << 3;
    frame
}

fn skippable(length: usize) -> Vec<u8> {
    [words(&[0x184d_2a5e, length as u32]), vec![b'?'; length]].concat()
}

fn unpacked_kinds() -> impl Iterator<Item = Kind> {
    let packed = [Kind::TfGzip, Kind::TfZlib, Kind::LinesGzip];
    KINDS.into_iter().filter(move |kind| !packed.contains(kind))
}

#[test]
fn every_format_has_the_chunks_that_it_has_without_zstd() {
    let folder = tempfile::tempdir().unwrap();
    let records = numbered(30, 50_000);
    for kind in [
        Kind::Paddle(Dialect::GoPlain),
        Kind::Mxnet,
        Kind::Tf,
        Kind::Lines,
    ] {
        let bytes = kind.encode(&records).bytes;
        let (_, plain) = index(&put(&folder, "plain", &bytes), kind.flag()).unwrap();
        let path = put(&folder, "packed", zstd(&bytes));
        let (_, packed) = index(&path, kind.flag()).unwrap();
        assert_eq!(packed.format, plain.format + "+zstd");
        assert!(packed.streamed && packed.chunks == plain.chunks);
        assert!(read_path(&path, kind.flag()).unwrap() == records);
    }
}

#[test]
fn lines_cross_frames_of_every_kind() {
    let sized = zstd::bulk::compress(b"b\nc", 1).unwrap();
    for first in [vec![], skippable(0), skippable(200_000), zstd(b"")] {
        let frames = [
            first,
            zstd(b"a\nb"),
            skippable(3),
            sized.clone(),
            skippable(0),
        ];
        for (name, format) in [
            ("a.txt.zst", None),
            ("A.TXT.ZSTD", None),
            ("a", Some("lines")),
        ] {
            assert_eq!(
                read(name, frames.concat(), format),
                Ok(records(&["a", "bb", "c"]))
            );
        }
    }
    for empty in [zstd(b""), skippable(5)] {
        assert_eq!(read("a.zst", empty, None), Ok(vec![]));
    }
    assert_eq!(
        read("a.txt", "P*M\x18 text", None),
        Ok(records(&["P*M\x18 text"]))
    );
}

#[test]
fn a_signature_is_found_behind_a_first_block_that_does_not_compress() {
    let noise = (0..50_000_u32).map(|number| masked(&number.to_le_bytes()));
    let records = vec![words(&noise.collect::<Vec<_>>())];
    let packed = zstd(&Kind::Tf.encode(&records).bytes);
    assert!(packed.len() > 128 << 10 && read("a", packed, None) == Ok(records));
}

#[test]
fn small_files_with_the_longest_window_are_read_side_by_side() {
    let folder = tempfile::tempdir().unwrap();
    let records = numbered(3, 600_000);
    let packed = with_window(31, &Kind::Lines.encode(&records).bytes);
    for number in 0..8 {
        put(&folder, &format!("{number}.txt.zst"), &packed);
    }
    let storage = Storage::default();
    let files = storage.list(&[text(&folder)]).unwrap();
    let indexes = in_parallel(&files, |file| storage.index(file, None, &|_| {})).unwrap();
    for number in 0..3 {
        for (file, index) in files.iter().zip(&indexes) {
            assert!(read_chunk(&storage, file, index, number).unwrap() == records[number..][..1]);
        }
    }
    assert_eq!(storage.bytes_decompressed(), 8 * 3 * 600_001);
}

#[test]
fn content_can_refer_far_back() {
    let noise = (0..20_000_u32).map(|number| format!("{:x}", masked(&number.to_le_bytes())));
    let far = noise.collect::<String>().into_bytes();
    let records = vec![far.clone(), vec![b'x'; 9 * MIB], far.clone()];
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.long_distance_matching(true).unwrap();
    encoder.window_log(24).unwrap();
    encoder
        .write_all(&Kind::Lines.encode(&records).bytes)
        .unwrap();
    let frame = encoder.finish().unwrap();
    assert!(frame.len() < 3 * zstd(&far).len() / 2);
    let twice = read("a.txt.zst", frame.repeat(2), None).unwrap();
    assert!(twice[..3] == records && twice[3..] == records);
}

#[test]
fn what_cannot_be_decompressed_is_named() {
    let second = [zstd(b"a\n"), with_window(32, b"b\n")].concat();
    assert_fails(
        read("a.txt.zst", second, None),
        Invalid,
        &["offset 2", "window", "2 GiB"],
    );
    let mut needs_dictionary = zstd(b"a\n");
    needs_dictionary[4] |= 1;
    needs_dictionary.insert(WINDOW_AT + 1, 9);
    assert_fails(
        read("a.txt.zst", needs_dictionary, None),
        Invalid,
        &["dictionary"],
    );
    for after in [&b"\n"[..], &[0; 512], &gzip(b"b\n")] {
        let bytes = [&zstd(b"a\n"), after].concat();
        assert_fails(
            read("a.txt.zst", bytes, None),
            Damaged,
            &["not zstd follow"],
        );
    }
}

#[test]
fn a_cut_anywhere_but_between_frames_is_found_by_indexing() {
    let frames = [skippable(4), zstd(b"a\n"), skippable(2), zstd(b"b\n")];
    let ends: Vec<_> = (0..=4)
        .map(|count| frames[..count].concat().len())
        .collect();
    let (whole, folder) = (frames.concat(), tempfile::tempdir().unwrap());
    for cut in (0..whole.len()).filter(|cut| !ends.contains(cut)) {
        let path = put(&folder, "a.txt.zst", &whole[..cut]);
        assert_fails(
            index(&path, None),
            Damaged,
            &["a.txt.zst: at offset", "cut short"],
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 8,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damage_before_or_after_indexing_is_never_misread(
        records in vec(vec(any::<u8>(), 0..40), 1..9),
        hits in vec((any::<Index>(), 1..=255_u8), 4),
    ) {
        let folder = tempfile::tempdir().unwrap();
        for kind in unpacked_kinds() {
            let records = kind.fit(records.clone());
            let whole = zstd(&kind.encode(&records).bytes);
            let path = put(&folder, "sample", &whole);
            prop_assert_eq!(&read_path(&path, kind.flag()).unwrap(), &records);
            let (file, index) = index(&path, kind.flag()).unwrap();
            for (place, flip) in &hits {
                let mut bytes = whole.clone();
                // Without its magic number it is another kind of file.
                *place.get_mut(&mut bytes[4..]) ^= flip;
                put(&folder, "sample", &bytes);
                let chunk = |number| read_chunk(&Storage::default(), &file, &index, number);
                let chunks: Result<Vec<_>, _> = (0..index.chunks.len()).map(chunk).collect();
                for outcome in [chunks.map(|chunks| chunks.concat()), read_path(&path, kind.flag())] {
                    match outcome {
                        Ok(read) => prop_assert_eq!(&read, &records),
                        Err(error) => {
                            prop_assert!(matches!(error.kind(), Damaged | Invalid), "{}", error);
                            prop_assert!(error.to_string().contains("/sample: at offset "), "{}", error);
                        }
                    }
                }
            }
        }
    }
}
