//! The disk cache of remote data. What it saves is counted in the bytes that a server sends.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use croupier_records::ErrorKind::*;
use croupier_records::{FileIndex, Listed, Storage, in_parallel};

use crate::alone::assert_passes;
use crate::mock_web::{Answer, Server, another_process};
use crate::samples::*;

const OBJECT: &str = "s3://bucket/a.txt";

type Indexed = (Listed, FileIndex);

/// As [`Server::alone`], with a cache. In a process from [`reader`], it reads what that was given.
fn with_cache(test: &str, limit: &str) -> Option<Server> {
    if let Ok(task) = std::env::var("READ") {
        pass(
            &Storage::default(),
            &serde_json::from_str(&task).unwrap(),
            7,
        );
        return None;
    }
    let variables = [
        ("CROUPIER_DATA_CACHE", limit),
        ("CROUPIER_CACHE_DIR", "~/cache"),
    ];
    Server::alone(&format!("data_cache::{test}"), &variables)
}

fn reader(prelude: &str, indexed: &Indexed) -> Child {
    let task = serde_json::to_string(indexed).unwrap();
    another_process(prelude).env("READ", task).spawn().unwrap()
}

fn finish(reader: Child) {
    assert_passes(reader.wait_with_output().unwrap());
}

/// Reads every chunk, `stride` apart. Reading checks them against the index.
fn pass(storage: &Storage, (file, index): &Indexed, stride: usize) {
    let mut order: Vec<_> = index.chunks.iter().collect();
    order.sort_by_key(|chunk| chunk.offset as usize % stride);
    for chunk in order {
        storage
            .read(&file.location, file.size, &index.format, &chunk)
            .unwrap();
    }
}

fn lines(megabytes: usize) -> Vec<u8> {
    Kind::Lines.encode(&numbered(10 * megabytes, 100_000)).bytes
}

/// Serves a file, and indexes it without leaving anything in the cache.
fn uncached(server: &Server, location: &str, bytes: &[u8]) -> Indexed {
    server.serve(bytes, 1);
    let indexed = index(location, None).unwrap();
    fs::remove_dir_all(folder()).unwrap();
    server.sent();
    indexed
}

fn folder() -> PathBuf {
    std::env::home_dir().unwrap().join("cache/data")
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() {
                files(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

fn bytes_kept() -> u64 {
    files(&folder())
        .iter()
        .map(|path| path.metadata().unwrap().len())
        .sum()
}

#[track_caller]
fn assert_all_cached(server: &Server, indexed: &Indexed) {
    server.sent();
    pass(&Storage::default(), indexed, 5);
    assert!(server.sent() < indexed.0.size as usize / 100);
}

#[test]
fn a_second_pass_reads_under_a_hundredth_in_any_order_and_process() {
    let Some(server) = with_cache(
        "a_second_pass_reads_under_a_hundredth_in_any_order_and_process",
        "1GB",
    ) else {
        return;
    };
    let mut stream = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    stream.write_all(&lines(3)).unwrap();
    let small_chunks = Kind::Paddle(Dialect::GoPlain)
        .encode(&numbered(120, 20_000))
        .bytes;
    let on_hub = format!("hf://datasets/o/n@{}/a.txt", "1".repeat(40));
    for (location, bytes) in [
        (OBJECT, lines(3)),
        (
            &format!("{}/a.txt.gz?sig=1", server.url),
            stream.finish().unwrap(),
        ),
        (&format!("{}/a.recordio", server.url), small_chunks),
        (&on_hub, lines(2)),
    ] {
        let (indexed, size) = (uncached(&server, location, &bytes), bytes.len());
        let (storage, (file, index)) = (Storage::default(), &indexed);
        in_parallel(&Vec::from_iter(index.chunks.iter()), |chunk| {
            storage.read(location, file.size, &index.format, chunk)
        })
        .unwrap();
        assert!(
            (size..size + size / 100).contains(&server.sent()),
            "{location}"
        );
        pass(&storage, &indexed, 3);
        finish(reader("", &indexed));
        assert!(server.sent() < size / 100, "{location}");

        fs::remove_dir_all(folder()).unwrap();
        Storage::default().index(file, None, &|_| {}).unwrap();
        assert!(server.sent() < size + size / 50, "{location}");
        assert_all_cached(&server, &indexed);
    }
}

#[test]
fn a_replaced_object_is_never_read_in_its_old_version() {
    let Some(server) = with_cache("a_replaced_object_is_never_read_in_its_old_version", "1GB")
    else {
        return;
    };
    for location in [OBJECT.to_owned(), format!("{}/a.txt", server.url)] {
        server.serve("old\n", 1);
        let (running, old) = (Storage::default(), index(&location, None).unwrap());
        pass(&running, &old, 1);
        server.serve("new\n", 2);
        assert_fails(
            read_chunk(&Storage::default(), &old.0, &old.1, 0),
            Damaged,
            &["changed"],
        );
        let (file, new) = index(&location, None).unwrap();
        assert_eq!(read_chunk(&running, &file, &new, 0), Ok(records(&["new"])));
        server.serve("third\n", 3);
        assert_fails(
            read_chunk(&Storage::default(), &file, &new, 0),
            Unopenable,
            &["6 bytes"],
        );
    }

    // Replaced between the question about its version and the download.
    let old = uncached(&server, OBJECT, b"old\n");
    server.answer(|request| {
        Answer::file(
            request,
            b"new\n",
            if request.method == "HEAD" { 1 } else { 2 },
        )
    });
    assert_fails(
        read_chunk(&Storage::default(), &old.0, &old.1, 0),
        Damaged,
        &[],
    );
    assert!(!folder().exists());

    server.answer(|request| {
        Answer::file(request, b"a\n", 1)
            .without("etag")
            .without("last-modified")
    });
    read_path(&format!("{}/a.txt", server.url), None).unwrap();
    assert!(!folder().exists());
}

#[test]
fn a_damaged_download_does_not_outlive_the_repair() {
    let Some(server) = with_cache("a_damaged_download_does_not_outlive_the_repair", "1GB") else {
        return;
    };
    for kind in [Kind::Tf, Kind::TfGzip] {
        let good = kind.encode(&numbered(900, 40)).bytes;
        let (mut bad, storage) = (good.clone(), Storage::default());
        bad[good.len() / 2] ^= 0x55;
        let indexed = uncached(&server, "s3://bucket/a", &good);
        // The version stays the same, as it does when the damage happens on the way.
        server.serve(&*bad, 1);
        assert_fails(
            read_chunk(&storage, &indexed.0, &indexed.1, 0),
            Damaged,
            &[],
        );
        server.serve(&*good, 1);
        pass(&storage, &indexed, 1);
        server.requests();
        pass(&Storage::default(), &indexed, 1);
        assert!(
            server
                .requests()
                .iter()
                .all(|request| request.method == "HEAD")
        );

        server.serve(&*bad, 1);
        assert_ne!(
            storage.index(&indexed.0, None, &|_| {}).as_ref(),
            Ok(&indexed.1)
        );
        server.serve(&*good, 1);
        assert_eq!(storage.index(&indexed.0, None, &|_| {}), Ok(indexed.1));
    }
}

#[test]
fn damaged_and_half_written_entries_are_downloaded_again() {
    let Some(server) = with_cache(
        "damaged_and_half_written_entries_are_downloaded_again",
        "1GB",
    ) else {
        return;
    };
    let bytes = lines(2);
    let indexed = uncached(&server, OBJECT, &bytes);
    pass(&Storage::default(), &indexed, 1);
    let harms: [fn(&mut Vec<u8>); 4] = [
        |entry| entry[100] ^= 1,
        |entry| entry[100..].fill(0),
        |entry| entry.truncate(100),
        |entry| entry.clear(),
    ];
    for harm in harms {
        for path in files(&folder()) {
            let mut entry = fs::read(&path).unwrap();
            harm(&mut entry);
            fs::write(path, entry).unwrap();
        }
        // With no server to fall back on, an entry that was served would show as damage.
        server.answer(move |request| match &*request.method {
            "HEAD" => Answer::file(request, b"", 1).with("content-length", indexed.0.size),
            _ => Answer::new(403, ""),
        });
        server.requests();
        assert_fails(
            read_chunk(&Storage::default(), &indexed.0, &indexed.1, 0),
            Refused,
            &[],
        );
        // One for the version and one after the refusal. A read that was repeated would ask again.
        assert_eq!(
            server
                .requests()
                .iter()
                .filter(|request| request.method == "HEAD")
                .count(),
            2
        );
        server.serve(&*bytes, 1);
        pass(&Storage::default(), &indexed, 1);
        assert_all_cached(&server, &indexed);
    }
}

#[test]
fn processes_share_the_limit_and_delete_only_blocks() {
    let Some(server) = with_cache("processes_share_the_limit_and_delete_only_blocks", "3MB") else {
        return;
    };
    let bytes = lines(6);
    let indexed = uncached(&server, OBJECT, &bytes);
    let foreign = (0..64)
        .map(|shard| format!("{shard:02x}/notes.block"))
        .chain(["notes".into()]);
    let foreign: Vec<_> = foreign.map(|name| put(folder(), &name, "mine")).collect();
    let (count, (busy, is_busy)) = (AtomicUsize::new(0), std::sync::mpsc::channel());
    server.answer(move |request| {
        if count.fetch_add(1, SeqCst) == 2 {
            busy.send(()).unwrap();
        }
        Answer::file(request, &bytes, 1)
    });
    let mut killed = reader("", &indexed);
    is_busy.recv().unwrap();
    killed.kill().unwrap();
    killed.wait().unwrap();
    let readers = ["a", "b", "c"].map(|name| {
        let mut other = indexed.clone();
        other.0.location = format!("s3://bucket/{name}.txt");
        reader("", &other)
    });
    readers.into_iter().for_each(finish);
    assert!((2_000_000..3_000_000).contains(&bytes_kept()));

    // Data that fits takes the place of what earlier runs left.
    server.serve(lines(2), 2);
    assert_all_cached(&server, &index(OBJECT, None).unwrap());
    assert!(bytes_kept() < 3_000_000);
    assert!(foreign.iter().all(|path| Path::new(path).exists()));
}

#[test]
fn passes_over_more_than_fits_keep_a_part() {
    let Some(server) = with_cache("passes_over_more_than_fits_keep_a_part", "3MB") else {
        return;
    };
    let (indexed, storage) = (uncached(&server, OBJECT, &lines(6)), Storage::default());
    pass(&storage, &indexed, 1);
    for stride in [1, 1, 7] {
        server.sent();
        pass(&storage, &indexed, stride);
        assert!((3_000_000..4_100_000).contains(&server.sent()));
    }
}

#[test]
fn a_cache_that_cannot_be_written_is_read_past() {
    let Some(server) = with_cache("a_cache_that_cannot_be_written_is_read_past", "1GB") else {
        return;
    };
    let indexed = uncached(&server, OBJECT, &lines(3));
    // Writes fail, as on a full disk.
    finish(reader("trap '' XFSZ; ulimit -f 8", &indexed));
    assert!(bytes_kept() < 4096 && server.sent() < 4_100_000);
    fs::remove_dir_all(folder()).unwrap();
    fs::write(folder(), "not a folder").unwrap();
    pass(&Storage::default(), &indexed, 1);
    assert!(server.sent() < 4_100_000);
}

#[test]
fn it_is_off_by_default_and_a_bad_size_is_named() {
    let test = "it_is_off_by_default_and_a_bad_size_is_named";
    let server = Server::alone(
        &format!("data_cache::{test}"),
        &[("CROUPIER_CACHE_DIR", "~/cache")],
    );
    let Some(server) = server.or_else(|| with_cache(test, "lots")) else {
        return;
    };
    server.serve("a\n", 1);
    if std::env::var_os("CROUPIER_DATA_CACHE").is_none() {
        read_path(OBJECT, None).unwrap();
        return assert!(!folder().exists());
    }
    let words = ["CROUPIER_DATA_CACHE", "lots", "200GB"];
    assert_fails(read_path(OBJECT, None), Invalid, &words);
    assert_fails(Storage::with_roots(&[]), Invalid, &words);
}
