//! CSV and TSV, in several dialects.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    croupier_fuzz::read(data, Some("csv"));
    croupier_fuzz::read(data, Some(r#"tsv?{"quotechar":"","column_names":["a","b"]}"#));
    croupier_fuzz::read(data, Some(r#"csv?{"delimiter":";","decimal":",","columns":["a"]}"#));
});
