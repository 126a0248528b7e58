//! JSON arrays.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    croupier_fuzz::read_files(&[("file.json", data)], None);
    croupier_fuzz::read(data, Some(r#"json?{"columns":["a","b"]}"#));
});
