//! Files made by each format's original writer. They are not ours to ship, so they may be absent.

use std::io::Write;
use std::path::PathBuf;

use sha2::{Digest, Sha256};

use crate::samples::{read_path, text};

#[test]
fn files_from_other_writers_give_their_known_digests() {
    let beside = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/fixtures");
    let folder = PathBuf::from(std::env::var_os("CROUPIER_FIXTURES").unwrap_or(beside.into()));
    let Ok(manifest) = std::fs::read(folder.join("manifest.json")) else {
        // Written past the test runner's capture, so that it shows.
        let notice = format!("SKIPPED: conformance, as {} is absent\n", folder.display());
        return std::io::stderr().write_all(notice.as_bytes()).unwrap();
    };
    let mut entries: Vec<serde_json::Value> = serde_json::from_slice(&manifest).unwrap();
    entries.retain(|entry| entry["format"] != "mxnet-idx");
    assert!(!entries.is_empty());
    for entry in entries {
        let path = text(folder.join(entry["path"].as_str().unwrap()));
        let records = read_path(&path, (entry["dialect"] == "mlio").then_some("mlio")).unwrap();
        let mut digest = Sha256::new();
        for record in &records {
            digest.update((record.len() as u64).to_le_bytes());
            digest.update(record);
        }
        assert_eq!(entry["records"], records.len(), "{path}");
        assert_eq!(
            entry["sha256"],
            format!("{:x}", digest.finalize()),
            "{path}"
        );
    }
}
