//! The cache of indexes: when it answers, and that nothing in it can do more than cost a scan.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use croupier_records::ErrorKind::Forbidden;
use croupier_records::{Error, FileIndex, Listed, Storage, in_parallel};
use tempfile::tempdir;

use crate::samples::*;

/// Where the entry of [`object`] lies, and its bytes.
const PATH: &str = "36/a4d2141d6b95659b6d50da6b826fe4c8-c83e7fc628a37bd60c7467d85cab5bd6";
const ENTRY: &[u8] = b"\0croupier cache\n\x02\0\0\0\
    \x41\0\0\0a4d2141d6b95659b6d50da6b826fe4c8-c83e7fc628a37bd60c7467d85cab5bd6\0\0\0\0\
    \x05\0\0\0lines\0\x07\0\0\0\0\0\0\0\x1c\x08\x04\x61\x78\xe1\x69\
    \0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x8c\x3f\x37\xc4";

/// No store has its scheme, so only a cache can index it.
fn object() -> Listed {
    Listed {
        location: "unknown://bucket/a.txt".to_owned(),
        size: 4,
        version: "v".to_owned(),
    }
}

fn caching(folder: impl AsRef<Path>) -> Storage {
    Storage::default().with_index_cache_in(folder.as_ref().to_owned())
}

fn scan(storage: &Storage, file: &Listed, format: Option<&str>) -> Result<FileIndex, Error> {
    let scan = storage.scan(file, format, &|_| {}, &|| true)?;
    Ok(FileIndex::clone(&scan.unwrap().index))
}

/// Whether a new process reads the file, which is longer than a head, to get its right index.
fn is_read(cache: impl AsRef<Path>, path: &str, format: Option<&str>) -> bool {
    let (file, right) = index(path, format).unwrap();
    let steps = AtomicUsize::new(0);
    let step = |_| _ = steps.fetch_add(1, Relaxed);
    let scan = caching(cache).scan(&file, format, &step, &|| true);
    assert_eq!(*scan.unwrap().unwrap().index, right);
    steps.into_inner() > 1
}

fn entries(cache: impl AsRef<Path>) -> Vec<PathBuf> {
    let inside = |folder: &Path| fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    inside(cache.as_ref()).flat_map(|it| inside(&it)).collect()
}

#[test]
fn an_entry_is_written_and_opens() {
    let (data, cache, other) = (tempdir().unwrap(), tempdir().unwrap(), tempdir().unwrap());
    let (_, index) = index(&put(&data, "a.txt", "1\n2\n"), None).unwrap();
    put(&cache, PATH, ENTRY);
    let scan = caching(&cache).scan(&object(), None, &|_| {}, &|| true);
    let scan = scan.unwrap().unwrap();
    assert_eq!(*scan.index, index);
    caching(&other).keep(&scan, None);
    assert_eq!(fs::read(other.path().join(PATH)).unwrap(), ENTRY);
}

#[test]
fn an_entry_answers_only_whole_for_its_own_file_and_under_the_roots() {
    let cache = tempdir().unwrap();
    let answers = |file: Listed| scan(&caching(&cache), &file, None).is_ok();
    for at in 0..ENTRY.len() {
        let mut flipped = ENTRY.to_vec();
        flipped[at] ^= 0x80;
        for bytes in [&ENTRY[..at], &flipped] {
            put(&cache, PATH, bytes);
            assert!(!answers(object()));
        }
    }
    put(&cache, PATH, ENTRY);
    assert!(answers(object()));
    let version = "w".to_owned();
    assert!(!answers(Listed {
        version,
        ..object()
    }));
    assert!(!answers(Listed {
        size: 5,
        ..object()
    }));
    let rooted = Storage::with_roots(&[text(&cache)]).unwrap();
    let rooted = rooted.with_index_cache_in(cache.path().to_owned());
    assert_fails(scan(&rooted, &object(), None), Forbidden, &[]);
}

#[test]
fn a_file_is_read_once_for_each_content_and_format() {
    let (data, cache) = (tempdir().unwrap(), tempdir().unwrap());
    let path = put(&data, "a.txt", "1\n".repeat(5000));
    let modified = fs::metadata(&path).unwrap().modified().unwrap();
    for line in ["12345\n", "12\n34\n", "1\n2\n3\n"] {
        // At once, at the same size, and with the old time, as `cp -p` does.
        fs::write(&path, line.repeat(1000)).unwrap();
        let file = File::options().write(true).open(&path).unwrap();
        file.set_modified(modified).unwrap();
        for expected in [true, false] {
            assert_eq!(is_read(&cache, &path, None), expected);
            assert_eq!(is_read(&cache, &path, Some("jsonl")), expected);
        }
    }
}

#[test]
fn a_file_that_changes_during_its_scan_is_not_cached() {
    let (data, cache) = (tempdir().unwrap(), tempdir().unwrap());
    let (file, _) = index(&put(&data, "a.txt", "1\n2\n"), None).unwrap();
    let rewrite = || fs::write(&file.location, "123\n").is_ok();
    caching(&cache)
        .scan(&file, None, &|_| {}, &rewrite)
        .unwrap();
    assert!(entries(&cache).is_empty());
}

#[test]
fn a_spoilt_cache_costs_a_scan() {
    let (data, cache) = (tempdir().unwrap(), tempdir().unwrap());
    let path = put(&data, "a.txt", "1\n".repeat(5000));
    assert!(is_read(&cache, &path, None));
    let entry = &entries(&cache)[0];
    for bytes in [&b""[..], b"notes", ENTRY] {
        fs::write(entry, bytes).unwrap();
        assert!(is_read(&cache, &path, None) && !is_read(&cache, &path, None));
    }
    fs::remove_file(entry).unwrap();
    fs::create_dir(entry).unwrap();
    // Nor can a folder be made inside a file.
    for cache in [text(&cache), format!("{path}/cache")] {
        assert!(is_read(&cache, &path, None) && is_read(&cache, &path, None));
    }
    assert_eq!(entries(&cache).len(), 1);
}

#[test]
fn many_fill_one_cache_at_once() {
    let (data, cache) = (tempdir().unwrap(), tempdir().unwrap());
    let path = put(&data, "a.txt", "1\n".repeat(5000));
    in_parallel(&[(); 64], |()| Ok(is_read(&cache, &path, None))).unwrap();
    assert!(entries(&cache).len() == 1 && !is_read(&cache, &path, None));
}

#[test]
fn a_chunk_that_differs_ends_its_entry_and_leaves_one_mark() {
    let (data, cache) = (tempdir().unwrap(), tempdir().unwrap());
    let path = put(&data, "a.txt", "1\n".repeat(5000));
    assert!(is_read(&cache, &path, None));
    let (file, mut index) = index(&path, None).unwrap();
    change_first_chunk(&mut index, |it| it.digest ^= 1);
    let reader = caching(&cache);
    reader.fault(&read_chunk(&reader, &file, &index, 0).unwrap_err(), []);
    assert!(is_read(&cache, &path, None));
    let files = [object(), file];
    assert_eq!(caching(&cache).forget_doubted(&files), [1]);
    assert!(caching(&cache).forget_doubted(&files).is_empty());
}
