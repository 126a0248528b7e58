//! A saved index, and reading by it. The checksum is made right, so that the fields are reached.
#![no_main]

use croupier_records::Storage;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().to_str().unwrap().to_owned();
    let mut bytes = [b"\0croupier index\n", data].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    let index = format!("{root}/a.index");
    std::fs::write(&index, bytes).unwrap();
    std::fs::write(format!("{root}/a"), "1\n2\n").unwrap();

    // The root keeps it from every other file and host that the bytes may name.
    let storage = Storage::with_roots(&[root]).unwrap();
    let Ok(catalog) = storage.catalog(&[index], None, None) else {
        return;
    };
    for (file, index) in catalog.files.iter().zip(catalog.saved.unwrap()) {
        for chunk in index.chunks.iter().take(64) {
            let _ = storage.read(&file.location, file.size, &index.format, &chunk);
        }
    }
});
