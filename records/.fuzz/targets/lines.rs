//! Text and JSON Lines.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    croupier_fuzz::read(data, Some("lines"));
    croupier_fuzz::read(data, Some("jsonl"));
    croupier_fuzz::read(data, Some(r#"jsonl?{"columns":["a","b"]}"#));
});
