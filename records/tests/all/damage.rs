//! Seeded properties: whole files come back, and cut or damaged ones are reported.

use croupier_records::{Error, ErrorKind, Storage};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::samples::*;

fn some_records() -> impl Strategy<Value = Records> {
    let piece = prop_oneof![
        4 => vec(any::<u8>(), 0..9),
        1 => Just(MXNET_MAGIC.to_vec()),
        1 => Just(vec![4, 3, 2, 1]),
        1 => Just(vec![0; 40]),
    ];
    vec(vec(piece, 0..4).prop_map(|pieces| pieces.concat()), 1..9)
}

fn assert_located(error: &Error) {
    let message = error.to_string();
    assert!(message.contains("/sample: at offset "), "{message}");
    assert!(
        matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Invalid),
        "{message}"
    );
}

#[test]
fn repairing_damaged_data_leaves_the_index_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let chunks = |bytes: &[u8]| index(&put(&folder, "a", bytes), None).unwrap().1.chunks;
    let good = Kind::Tf.encode(&records(&["first", "second"])).bytes;
    let mut damaged = good.clone();
    damaged[13] ^= 1;
    assert_eq!(chunks(&damaged), chunks(&good));
    let swapped = Kind::Tf.encode(&records(&["second", "first"])).bytes;
    assert_ne!(chunks(&swapped), chunks(&good));
    // Positions depend on it.
    assert_eq!(chunks(&good).at(0).digest, 2_223_808_994);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whole_files_give_their_records(records in some_records()) {
        for kind in KINDS {
            let records = kind.fit(records.clone());
            let read = read("sample", kind.encode(&records).bytes, kind.flag());
            prop_assert_eq!(read, Ok(records), "{:?}", kind);
        }
    }

    #[test]
    fn a_cut_inside_a_record_or_header_is_found_by_indexing(records in some_records(), cuts in vec(any::<Index>(), 8)) {
        let folder = tempfile::tempdir().unwrap();
        // Text that is cut is still text, and so is the first byte of a gzip file.
        for kind in KINDS.into_iter().filter(|kind| *kind != Kind::Lines) {
            let records = kind.fit(records.clone());
            let sample = kind.encode(&records);
            for cut in cuts.iter().map(|cut| cut.index(sample.bytes.len())) {
                let path = put(&folder, "sample", &sample.bytes[..cut]);
                if sample.boundaries.contains(&cut) {
                    prop_assert!(records.starts_with(&read_path(&path, kind.flag()).unwrap()));
                } else if (kind, cut) != (Kind::LinesGzip, 1) {
                    let outcome = index(&path, kind.flag());
                    prop_assert!(outcome.is_err(), "{:?} cut at {}", kind, cut);
                    assert_located(&outcome.unwrap_err());
                }
            }
        }
    }

    #[test]
    fn damage_is_reported_wherever_a_checksum_covers_it(
        records in some_records(),
        hits in vec((any::<Index>(), 1..=255_u8), 8),
    ) {
        for kind in KINDS {
            let records = kind.fit(records.clone());
            for (place, flip) in &hits {
                let mut bytes = kind.encode(&records).bytes;
                let at = place.index(bytes.len());
                bytes[at] ^= flip;
                match (read("sample", bytes, kind.flag()), kind) {
                    (Err(error), _) => assert_located(&error),
                    (Ok(_), Kind::Mxnet | Kind::Mlio | Kind::Lines) => {}
                    (Ok(_), Kind::LinesGzip) if at < 2 => {}
                    // A gzip header's time, or a spare bit of the stream, holds no data.
                    (Ok(read), Kind::TfGzip | Kind::TfZlib | Kind::LinesGzip) => prop_assert_eq!(&read, &records),
                    (Ok(_), _) => prop_assert!(false, "{:?} took damage at {}", kind, at),
                }
            }
        }
    }

    #[test]
    fn a_change_after_indexing_is_never_misread(records in some_records(), place: Index, flip in 1..=255_u8) {
        let folder = tempfile::tempdir().unwrap();
        for kind in KINDS {
            let records = kind.fit(records.clone());
            let mut bytes = kind.encode(&records).bytes;
            let (file, index) = index(&put(&folder, "sample", &bytes), kind.flag()).unwrap();
            *place.get_mut(&mut bytes) ^= flip;
            put(&folder, "sample", &bytes);
            let storage = Storage::default();
            let chunks = (0..index.chunks.len()).map(|number| read_chunk(&storage, &file, &index, number));
            match chunks.collect::<Result<Vec<_>, _>>() {
                Ok(chunks) => prop_assert!(index.streamed && chunks.concat() == records, "{:?}", kind),
                Err(error) => assert_located(&error),
            }
        }
    }
}

#[test]
fn a_flipped_bit_has_its_compressed_file_read_four_times_at_most() {
    let folder = tempfile::tempdir().unwrap();
    let lines =
        (0..400_000_u64).map(|it| format!("{:020}\n", it.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
    let content: String = lines.collect();
    let zstd = zstd::encode_all(content.as_bytes(), 1).unwrap();
    for (name, good) in [("a.txt.zst", zstd), ("a.txt.gz", gzip(content.as_bytes()))] {
        let (file, index) = index(&put(&folder, name, &good), None).unwrap();
        for place in [4, 8, 12].map(|it| good.len() / 16 * it) {
            let (storage, mut bad) = (Storage::default(), good.clone());
            bad[place] ^= 16;
            put(&folder, name, bad);
            // As a Loader and a master do, each chunk is tried three times.
            let is_read =
                |number| (0..3).any(|_| read_chunk(&storage, &file, &index, number).is_ok());
            let read: Vec<_> = (0..index.chunks.len()).map(is_read).collect();
            assert!(read[0] && read.contains(&false));
            assert!(storage.bytes_decompressed() <= 4 * content.len() as u64);

            std::fs::remove_file(&file.location).unwrap();
            put(&folder, name, &good);
            assert!((0..index.chunks.len()).all(is_read), "it was put right");
        }
    }
}
