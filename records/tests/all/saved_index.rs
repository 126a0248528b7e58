//! Saved indexes: their bytes, and what a wrong one cannot do.

use std::fs;
use std::sync::Arc;

use croupier_records::ErrorKind::{Damaged, Forbidden, Invalid};
use croupier_records::{
    Catalog, Error, FileIndex, FileOrder, Findings, IndexWriter, Listed, Storage,
};
use tempfile::{TempDir, tempdir};

use crate::samples::*;

/// Of `a.txt`, which holds "1\n2\n", asked for as lines in numeric order, with the warning "w".
const VERSION_1: &[u8] = b"\0croupier index\n\x01\0\0\0\
    \x05\0\0\0lines\x07\0\0\0numeric\x01\0\0\0\x01\0\0\0w\
    \x01\0\0\0\x01\x05\0\0\0a.txt\x04\0\0\0\0\0\0\0\
    \x05\0\0\0lines\0\x01\0\0\0\0\0\0\0\0\0\0\0\x04\0\0\0\0\0\0\0\x02\0\0\0\x61\x78\xe1\x69\
    \x7a\x23\xcd\x3e";

/// The same, with no checksum for the chunk and no findings.
fn version_2() -> Vec<u8> {
    let (start, names) = (&VERSION_1[..16], &VERSION_1[17..VERSION_1.len() - 32]);
    let chunks = b"\x07\0\0\0\0\0\0\0\x1c\x08\x04\x61\x78\xe1\x69";
    with_right_checksum([start, &[2], names, chunks, &[0; 25 + 4]].concat())
}

fn folder_with_data() -> TempDir {
    let folder = tempdir().unwrap();
    put(&folder, "a.txt", "1\n2\n");
    folder
}

/// Under a root, so that no damaged name leads anywhere else.
fn open(
    folder: &TempDir,
    order: Option<FileOrder>,
    format: Option<&str>,
) -> Result<Catalog, Error> {
    let index = text(folder.path().join("train.index"));
    Storage::with_roots(&[text(folder)])?.catalog(&[index], order, format)
}

fn open_bytes(folder: &TempDir, bytes: &[u8]) -> Result<Catalog, Error> {
    put(folder, "train.index", bytes);
    open(folder, None, None)
}

/// Saves the index of `a.txt`, after `edit` has had its way.
fn save(folder: &TempDir, edit: impl FnOnce(&mut Listed, &mut FileIndex)) -> Vec<u8> {
    let (mut file, mut index) = index(&text(folder.path().join("a.txt")), None).unwrap();
    edit(&mut file, &mut index);
    let catalog = Catalog {
        files: vec![file],
        warnings: vec!["w".to_owned()],
        saved: None,
    };
    let path = text(folder.path().join("train.index"));
    let writer = IndexWriter::create(&path).unwrap();
    let indexes = [Arc::new(index)];
    (writer.finish(&catalog, &indexes, FileOrder::Numeric, Some("lines"))).unwrap();
    fs::read(path).unwrap()
}

fn with_right_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.truncate(bytes.len() - 4);
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

#[test]
fn version_2_is_written_and_both_versions_open_in_any_folder() {
    assert_eq!(save(&folder_with_data(), |_, _| {}), version_2());

    let folder = folder_with_data();
    let catalog = open_bytes(&folder, VERSION_1).unwrap();
    assert_eq!(open_bytes(&folder, &version_2()).unwrap(), catalog);
    let (file, index) = (&catalog.files[0], &catalog.saved.as_ref().unwrap()[0]);
    assert_eq!(file.location, text(folder.path().join("a.txt")));
    assert_eq!(catalog.warnings, ["w"]);
    let read = read_chunk(&Storage::default(), file, index, 0);
    assert_eq!(read.unwrap(), records(&["1", "2"]));
}

#[test]
fn version_2_keeps_checksums_and_findings() {
    let (folder, mut expected) = (folder_with_data(), None);
    let bytes = save(&folder, |_, index| {
        change_first_chunk(index, |it| it.checksum = Some(5));
        index.findings = Findings {
            absent_columns: vec!["a".into()],
            other_columns: vec!["b".into()],
            outer_samples: vec![("c".into(), vec!["d".into()])],
            tokens_left_out: 6,
            may_be_one_document: true,
            schema: "e".into(),
        };
        expected = Some(vec![Arc::new(index.clone())]);
    });
    let added = b"\x05\0\0\0\x01\0\0\0\x01\0\0\0a\x01\0\0\0\x01\0\0\0b\
        \x01\0\0\0\x01\0\0\0c\x01\0\0\0\x01\0\0\0d\x06\0\0\0\0\0\0\0\x01\x01\0\0\0e";
    assert!(bytes[..bytes.len() - 4].ends_with(added));
    assert_eq!(open(&folder, None, None).unwrap().saved, expected);
}

#[test]
fn arrays_in_version_1_get_their_shape() {
    let folder = tempdir().unwrap();
    let array = crate::tokens::npy("'<u2'", "False", "(2, 3, 2)", &[0; 24]);
    let (file, shaped) = index(&put(&folder, "a.npy", array), None).unwrap();
    let flat = index(&file.location, Some("tokens-unchecked")).unwrap().1;
    let catalog = Catalog {
        files: vec![file],
        ..Catalog::default()
    };
    let path = text(folder.path().join("train.index"));
    let writer = IndexWriter::create(&path).unwrap();
    (writer.finish(&catalog, &[Arc::new(flat.clone())], FileOrder::Sorted, None)).unwrap();
    let mut bytes = fs::read(path).unwrap();
    bytes[16] = 1;
    let format = flat.format.as_bytes();
    let start = bytes.windows(format.len()).position(|it| it == format);
    bytes.truncate(start.unwrap() + format.len() + 1);
    let chunk = flat.chunks.at(0);
    bytes.extend(1_u32.to_le_bytes());
    bytes.extend([chunk.offset, chunk.size].map(u64::to_le_bytes).concat());
    bytes.extend(
        [chunk.records, chunk.digest, 0]
            .map(u32::to_le_bytes)
            .concat(),
    );
    put(&folder, "train.index", with_right_checksum(bytes));
    for (format, expected) in [(None, shaped), (Some("tokens-unchecked"), flat)] {
        assert_eq!(
            *open(&folder, None, format).unwrap().saved.unwrap()[0],
            expected
        );
    }
}

#[test]
fn every_cut_and_every_flipped_bit_is_refused() {
    let folder = folder_with_data();
    for length in 1..VERSION_1.len() {
        let words = ["train.index", "at offset", "cut short", "croupier index"];
        assert_fails(open_bytes(&folder, &VERSION_1[..length]), Damaged, &words);
    }
    let longer = [VERSION_1, b"\0"].concat();
    assert_fails(open_bytes(&folder, &longer), Damaged, &["more bytes"]);
    // Without its magic number, it is a file of unknown format like any other.
    for bit in 16 * 8..VERSION_1.len() * 8 {
        let mut bytes = VERSION_1.to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        let message = open_bytes(&folder, &bytes).unwrap_err().to_string();
        assert!(message.contains("croupier index"), "{message}");
    }
}

#[test]
fn no_field_under_a_right_checksum_gives_wrong_records() {
    let folder = folder_with_data();
    for at in 16..VERSION_1.len() - 4 {
        for byte in [0, 1, 3, b'/', 0x7f, 0xff] {
            let mut bytes = VERSION_1.to_vec();
            bytes[at] = byte;
            let Ok(catalog) = open_bytes(&folder, &with_right_checksum(bytes)) else {
                continue;
            };
            let index = &catalog.saved.unwrap()[0];
            if let Ok(read) = read_chunk(&Storage::default(), &catalog.files[0], index, 0) {
                assert_eq!(read, records(&["1", "2"]));
            }
        }
    }
}

#[test]
fn a_later_version_and_impossible_entries_are_named() {
    let folder = folder_with_data();
    let mut later = VERSION_1.to_vec();
    later[16] = 3;
    assert_fails(
        open_bytes(&folder, &later),
        Invalid,
        &["version 3", "upgrade"],
    );

    let edits: [fn(&mut FileIndex); 7] = [
        |index| change_first_chunk(index, |it| it.records = 0),
        |index| change_first_chunk(index, |it| it.records = u32::MAX),
        |index| change_first_chunk(index, |it| it.size = 5),
        |index| change_first_chunk(index, |it| it.offset = u64::MAX),
        |index| index.chunks = [index.chunks.at(0); 2].into_iter().collect(),
        |index| index.streamed = true,
        |index| index.format = "unheard of".to_owned(),
    ];
    for edit in edits {
        save(&folder, |_, index| edit(index));
        assert_fails(
            open(&folder, None, None),
            Invalid,
            &["train.index", "a.txt"],
        );
    }
}

#[test]
fn it_reaches_nothing_outside_the_roots() {
    let (folder, outside) = (folder_with_data(), folder_with_data());
    std::os::unix::fs::symlink(&outside, folder.path().join("link")).unwrap();
    let name = text(outside.path().file_name().unwrap());
    for location in [
        format!("{}/a.txt", text(&outside)),
        format!("{}/absent.txt", text(&outside)),
        format!("{}/link/a.txt", text(&folder)),
        format!("{}/../{name}/a.txt", text(&folder)),
        "unknown://bucket/a.txt".to_owned(),
    ] {
        save(&folder, |file, _| file.location = location);
        assert_fails(open(&folder, None, None), Forbidden, &["--data-root"]);
    }
}

#[test]
fn options_may_repeat_it_and_not_contradict_it() {
    let folder = folder_with_data();
    save(&folder, |_, _| {});
    open(&folder, Some(FileOrder::Numeric), Some("lines")).unwrap();
    for (order, format, words) in [
        (Some(FileOrder::Sorted), None, "with file order numeric"),
        (None, Some("jsonl"), "with format lines"),
        (None, Some(r#"?{"columns":["a"]}"#), "without columns"),
        (None, Some(r#"?{"window":8}"#), "cannot give window 8"),
    ] {
        assert_fails(open(&folder, order, format), Invalid, &[words]);
    }
    let both = ["a.txt", "train.index"].map(|name| text(folder.path().join(name)));
    assert_fails(
        Storage::default().catalog(&both, None, None),
        Invalid,
        &["alone"],
    );
}

#[test]
fn changed_data_says_to_index_again() {
    let folder = folder_with_data();
    let catalog = open_bytes(&folder, VERSION_1).unwrap();
    let words = ["a.txt", "changed after", "croupier index"];
    put(&folder, "a.txt", "3\n4\n");
    let index = &catalog.saved.unwrap()[0];
    let read = read_chunk(&Storage::default(), &catalog.files[0], index, 0);
    assert_fails(read, Damaged, &words);
    let path = put(&folder, "a.txt", "1\n2\n3\n");
    assert_fails(open(&folder, None, None), Damaged, &words);
    fs::remove_file(path).unwrap();
    assert_fails(open(&folder, None, None), Damaged, &words);
}

#[test]
fn another_programs_file_of_such_a_name_is_neither_opened_nor_replaced() {
    let folder = tempdir().unwrap();
    let catalog = open_bytes(&folder, b"0 24\n").unwrap();
    assert!(catalog.saved.is_none());
    let writer = IndexWriter::create(&catalog.files[0].location);
    assert_fails(writer, Invalid, &["another name"]);
}
