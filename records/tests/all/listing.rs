//! Patterns, folders and saved lists.

use std::os::unix::fs::symlink;

use croupier_records::ErrorKind::{Invalid, Unopenable};
use croupier_records::{Error, MAX_FILES, Storage, absolute, check_format, in_parallel};
use tempfile::TempDir;

use crate::samples::{assert_fails, put, text};

fn folder_with(names: &[&str]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for name in names {
        put(&folder, name, "");
    }
    folder
}

/// Patterns and results are relative to the folder.
fn list(folder: &TempDir, patterns: &[&str]) -> Result<Vec<String>, Error> {
    let prefix = text(folder.path().canonicalize().unwrap()) + "/";
    let anchored = |pattern: &&str| match pattern.strip_prefix('@') {
        Some(list) => format!("@{prefix}{list}"),
        None => format!("{prefix}{pattern}"),
    };
    let files = Storage::default().list(&patterns.iter().map(anchored).collect::<Vec<_>>())?;
    Ok(files
        .iter()
        .map(|file| file.location.replacen(&prefix, "", 1))
        .collect())
}

#[test]
fn files_are_sorted_and_count_once() {
    let folder = folder_with(&["b.rec", "a.rec", "sub/c.rec", "sub/deep/d.rec", "e.txt"]);
    symlink("a.rec", folder.path().join("latest")).unwrap();
    let list = |patterns| list(&folder, patterns).unwrap();
    assert_eq!(
        list(&["b.rec", "*.rec", ".//a.rec", "sub/../b.rec", "latest"]),
        ["a.rec", "b.rec"]
    );
    assert_eq!(
        list(&["**/*.rec"]),
        ["a.rec", "b.rec", "sub/c.rec", "sub/deep/d.rec"]
    );
    assert_eq!(
        list(&["*/c.rec", "{a,e}.???"]),
        ["a.rec", "e.txt", "sub/c.rec"]
    );
    for pattern in ["sub", "sub/", "sub/*", "sub/**", "s[tu]b"] {
        assert_eq!(
            self::list(&folder, &[pattern]).unwrap(),
            ["sub/c.rec", "sub/deep/d.rec"]
        );
    }
}

#[test]
fn clutter_is_passed_over_unless_it_is_named() {
    let folder = folder_with(&[
        "a.rec",
        "a.idx",
        "_SUCCESS",
        ".DS_Store",
        "._a.rec",
        ".git/HEAD",
        "_temporary/0/a.rec",
    ]);
    for pattern in ["", "*", "**", "**/*.rec"] {
        assert_eq!(list(&folder, &[pattern]).unwrap(), ["a.rec"], "{pattern}");
    }
    assert_eq!(
        list(&folder, &["a.idx", "._*"]).unwrap(),
        ["._a.rec", "a.idx"]
    );
}

#[test]
fn a_name_that_exists_is_no_glob() {
    let folder = folder_with(&[
        "run [1]/a[0].rec",
        "run [1]/a0.rec",
        "run 1/b.rec",
        "[/c.rec",
    ]);
    assert_eq!(
        list(&folder, &["run [1]/a[0].rec"]).unwrap(),
        ["run [1]/a[0].rec"]
    );
    assert_eq!(
        list(&folder, &["run [1]/*.rec"]).unwrap(),
        ["run [1]/a0.rec", "run [1]/a[0].rec"]
    );
    assert_eq!(list(&folder, &["[/*"]).unwrap(), ["[/c.rec"]);
}

#[test]
fn every_pattern_must_match() {
    let folder = folder_with(&["a.rec", "empty/_SUCCESS"]);
    for pattern in ["*.tfrecord", "missing", "missing/*", "a.rec/x", "empty"] {
        assert_fails(
            list(&folder, &["a.rec", pattern]),
            Invalid,
            &[pattern, "no data file"],
        );
    }
    assert_fails(
        list(&folder, &["a[.rec"]),
        Invalid,
        &["correct the pattern"],
    );
    assert_fails(
        Storage::default().list(&["ftp://host/a".into()]),
        Invalid,
        &["s3://"],
    );
    assert_fails(
        Storage::default().list(&["s3://*/a".into()]),
        Invalid,
        &["BUCKET"],
    );
}

#[test]
fn link_loops_end_and_what_cannot_be_data_is_named() {
    let folder = folder_with(&["data/a.rec"]);
    symlink(".", folder.path().join("data/again")).unwrap();
    assert_eq!(list(&folder, &["data"]).unwrap(), ["data/a.rec"]);
    symlink("gone", folder.path().join("data/b.rec")).unwrap();
    assert_fails(list(&folder, &["data"]), Unopenable, &["data/b.rec"]);
    assert_eq!(list(&folder, &["**/a.rec"]).unwrap(), ["data/a.rec"]);
    symlink("itself", folder.path().join("itself")).unwrap();
    assert_fails(list(&folder, &["itself"]), Unopenable, &["symbolic links"]);
    let _socket = std::os::unix::net::UnixListener::bind(folder.path().join("socket")).unwrap();
    assert_fails(
        list(&folder, &["s*"]),
        Unopenable,
        &["socket", "regular file"],
    );
}

#[test]
fn a_saved_list_names_files_and_ignores_later_ones() {
    let folder = folder_with(&["data/a*.rec", "data/b.rec", "data/added.rec"]);
    let absolute = text(folder.path().canonicalize().unwrap().join("data/b.rec"));
    put(
        &folder,
        "train.list",
        format!("\u{feff}{absolute}\r\n\r\n./data/a*.rec"),
    );
    assert_eq!(
        list(&folder, &["@train.list"]).unwrap(),
        ["data/a*.rec", "data/b.rec"]
    );
    put(&folder, "train.list", "data/b.rec\n\ndata/gone.rec\n");
    assert_fails(
        list(&folder, &["@train.list"]),
        Unopenable,
        &["train.list", "line 3"],
    );
    put(&folder, "train.list", "\n");
    assert_fails(list(&folder, &["@train.list"]), Invalid, &["train.list"]);
    put(&folder, "train.list", "a\n".repeat(MAX_FILES + 1));
    assert_fails(list(&folder, &["@train.list"]), Invalid, &["4000000 files"]);
}

#[test]
fn a_replaced_file_has_a_new_version() {
    let folder = folder_with(&["a", "b"]);
    let path = text(folder.path().join("a"));
    let version = || {
        Storage::default()
            .list(std::slice::from_ref(&path))
            .unwrap()
            .remove(0)
            .version
    };
    let before = version();
    assert_eq!(version(), before);
    std::fs::rename(folder.path().join("b"), &path).unwrap();
    assert_ne!(version(), before);
}

#[test]
fn relative_patterns_are_anchored_at_the_current_folder() {
    let here = std::env::current_dir().unwrap();
    assert_eq!(absolute("./a b/*.rec"), Ok(text(here.join("a b/*.rec"))));
    assert_eq!(
        absolute("@../a"),
        Ok(format!("@{}", text(here.with_file_name("a"))))
    );
    for unchanged in ["/data/*", "s3://bucket/a?", "@gs://bucket/list"] {
        assert_eq!(absolute(unchanged).unwrap(), unchanged);
    }
    assert_fails(absolute(""), Invalid, &["empty"]);
}

#[test]
fn parallel_work_keeps_its_order_and_reports_the_earliest_error() {
    let numbers: Vec<u32> = (0..1000).collect();
    assert_eq!(
        in_parallel(&numbers, |number| Ok(*number)),
        Ok(numbers.clone())
    );
    let outcome = in_parallel(&numbers, |number| match number {
        ..500 => Ok(()),
        500..516 => check_format(&format!("number {number}")),
        _ => panic!("a thread went on after its error"),
    });
    assert_fails(outcome, Invalid, &["number 500"]);
}
