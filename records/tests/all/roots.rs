//! Nothing outside the data roots can be read, or shown to exist.

use std::os::unix::fs::symlink;

use croupier_records::ErrorKind::{Forbidden, Invalid};
use croupier_records::Storage;
use tempfile::TempDir;

use crate::samples::*;

/// A root, `data`, between `secret.txt` and `data2`.
fn setting() -> (TempDir, String, Storage) {
    let folder = tempfile::tempdir().unwrap();
    let top = text(folder.path().canonicalize().unwrap());
    for name in ["data/a.txt", "data/sub/b.txt", "data2/c.txt", "secret.txt"] {
        put(&top, name, "line\n");
    }
    let storage = Storage::with_roots(&[format!("{top}/data")]).unwrap();
    (folder, top, storage)
}

#[test]
fn all_inside_a_root_can_be_read() {
    let (_folder, top, storage) = setting();
    symlink(format!("{top}/data/sub"), format!("{top}/data/link")).unwrap();
    for pattern in [
        "data/sub/*",
        "data/link/b.txt",
        "data/sub/../a.txt",
        "data/**/b.txt",
    ] {
        let file = storage
            .list(&[format!("{top}/{pattern}")])
            .unwrap()
            .remove(0);
        let index = storage.index(&file, None, &|_| {}).unwrap();
        assert_eq!(
            read_chunk(&storage, &file, &index, 0),
            Ok(records(&["line"]))
        );
    }
}

#[test]
fn a_root_that_is_a_link_has_both_names() {
    let (_folder, top, _) = setting();
    symlink("data", format!("{top}/alias")).unwrap();
    let storage = Storage::with_roots(&[format!("{top}/alias")]).unwrap();
    for name in ["alias", "data"] {
        assert_eq!(storage.list(&[format!("{top}/{name}")]).unwrap().len(), 2);
    }
    assert_fails(
        Storage::with_roots(&[format!("{top}/none")]),
        Invalid,
        &["--data-root"],
    );
}

#[test]
fn a_refusal_is_the_same_whether_or_not_the_target_exists() {
    let (_folder, top, storage) = setting();
    symlink("../secret.txt", format!("{top}/data/sub.txt")).unwrap();
    symlink(&top, format!("{top}/data/up")).unwrap();
    put(&top, "data/absolute.list", format!("{top}/secret.txt"));
    put(&top, "data/relative.list", "../secret.txt");
    let patterns = [
        "/**",
        "/",
        "TOP",
        "TOP/*",
        "TOP/d*/a.txt",
        "TOP/secret.txt",
        "TOP/data2/c.txt",
        "TOP/data/../secret.txt",
        "TOP/data2/../data/a.txt",
        "TOP/data/..",
        "TOP/data/sub.txt",
        "TOP/data/*.txt",
        "TOP/data",
        "TOP/data/up/secret.txt",
        "TOP/data/up/*",
        "@TOP/secret.txt",
        "@TOP/data/absolute.list",
        "@TOP/data/relative.list",
        "s3://bucket/key",
    ];
    let refusals = || {
        patterns.map(|pattern| {
            storage
                .list(&[pattern.replace("TOP", &top)])
                .expect_err(pattern)
        })
    };
    let while_there = refusals();
    for refusal in &while_there {
        assert_eq!(refusal.kind(), Forbidden, "{refusal}");
    }
    std::fs::remove_file(format!("{top}/secret.txt")).unwrap();
    std::fs::remove_dir_all(format!("{top}/data2")).unwrap();
    assert_eq!(refusals(), while_there);
}

#[test]
fn indexing_and_reading_check_for_themselves() {
    let (_folder, top, storage) = setting();
    let inside = format!("{top}/data/a.txt");
    for location in [format!("{top}/secret.txt"), inside.clone()] {
        let (file, index) = index(&location, None).unwrap();
        if location == inside {
            std::fs::remove_file(&inside).unwrap();
            symlink("../secret.txt", &inside).unwrap();
        }
        assert_fails(
            storage.index(&file, None, &|_| {}),
            Forbidden,
            &["--data-root"],
        );
        assert_fails(
            read_chunk(&storage, &file, &index, 0),
            Forbidden,
            &["--data-root"],
        );
        assert!(!storage.can_open(&location));
    }
}
