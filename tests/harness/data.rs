//! Data sets whose records hold their ids, and checks on what came out.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use croupier_client::Dataset;
use croupier_records::{Compression, Writer};
use serde_json::Value;
use tempfile::TempDir;

/// A temporary folder of RecordIO files. Each record is its id in decimal, padded with zeros.
pub struct Data {
    folder: TempDir,
    records: u64,
}

impl Data {
    /// Records of 100 bytes. A file has one chunk for every 10,082 of them.
    pub fn new(files: u64, records_per_file: u64) -> Data {
        let folder = TempDir::with_prefix("data set ").unwrap();
        let data = Data {
            folder,
            records: files * records_per_file,
        };
        for file in 0..files {
            let mut writer = Writer::create(data.file(file), Compression::None).unwrap();
            for id in file * records_per_file..(file + 1) * records_per_file {
                writer.write(format!("{id:0100}").as_bytes()).unwrap();
            }
            writer.finish().unwrap();
        }
        data
    }

    /// The folder, whose name has a space in it.
    pub fn path(&self) -> &str {
        self.folder.path().to_str().unwrap()
    }

    pub fn file(&self, number: u64) -> PathBuf {
        self.folder.path().join(format!("{number:05}.recordio"))
    }

    pub fn records(&self) -> u64 {
        self.records
    }

    pub fn dataset(&self) -> Dataset {
        Dataset::files([self.path()])
    }

    /// Flips a bit in a file's first record, or flips it back. Only reading finds that.
    pub fn damage(&self, file: u64) {
        let mut bytes = fs::read(self.file(file)).unwrap();
        bytes[30] ^= 1;
        fs::write(self.file(file), bytes).unwrap();
    }
}

/// The passes and records in the output of `read --output hex`, less a last line that was cut.
pub fn records_of(output: &str) -> Vec<(u64, Vec<u8>)> {
    let parse = |line: &str| {
        let (pass, record) = line.strip_suffix('\n')?.split_once('\t').expect("a tab");
        Some((pass.parse().unwrap(), hex::decode(record).unwrap()))
    };
    output.split_inclusive('\n').filter_map(parse).collect()
}

/// The ids in the output of `read --output hex` over a [`Data`] or a length, in their order.
pub fn ids_by_pass(output: &str) -> BTreeMap<u64, Vec<u64>> {
    let mut passes = BTreeMap::<_, Vec<_>>::new();
    for (pass, record) in records_of(output) {
        let id = str::from_utf8(&record).unwrap().parse().unwrap();
        passes.entry(pass).or_default().push(id);
    }
    passes
}

/// Checks that no id below `records` is lost, and returns those that came more than once.
#[track_caller]
pub fn repeats(ids: &[u64], records: u64) -> Vec<u64> {
    let mut counts = vec![0; records as usize];
    for &id in ids {
        counts[id as usize] += 1;
    }
    let with = |wanted: fn(u32) -> bool| -> Vec<_> {
        (0..records)
            .filter(|&id| wanted(counts[id as usize]))
            .collect()
    };
    let lost = with(|count| count == 0);
    assert!(
        lost.is_empty(),
        "{} ids are lost, from {}",
        lost.len(),
        lost[0]
    );
    with(|count| count > 1)
}

/// Checks that `ids` has each id below `records` exactly once.
#[track_caller]
pub fn assert_each_once(ids: &[u64], records: u64) {
    let again = repeats(ids, records);
    assert!(
        again.is_empty(),
        "{} ids repeat, from {}",
        again.len(),
        again[0]
    );
}

/// The folder of files from other writers, and its manifest's entries for those with records.
/// They are not ours to ship, so they may be absent; `test` is then reported as skipped.
pub fn fixtures(test: &str) -> Option<(PathBuf, Vec<Value>)> {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/fixtures");
    let folder = std::env::var_os("CROUPIER_FIXTURES").map_or_else(beside, PathBuf::from);
    let Ok(manifest) = fs::read(folder.join("manifest.json")) else {
        // Written past the test runner's capture, so that it shows.
        let notice = format!("SKIPPED: {test}, as {} is absent\n", folder.display());
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
        return None;
    };
    let mut entries: Vec<Value> = serde_json::from_slice(&manifest).unwrap();
    entries.retain(|entry| entry["format"] != "mxnet-idx" && entry["records"] != 0);
    assert!(!entries.is_empty());
    Some((folder.canonicalize().unwrap(), entries))
}
