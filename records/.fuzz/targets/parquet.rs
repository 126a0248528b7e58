//! Parquet: as it comes, and as a footer with the magic and its length around it.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    croupier_fuzz::read(data, Some("parquet"));
    let length = (data.len() as u32).to_le_bytes();
    croupier_fuzz::read(&[b"PAR1", data, &length, b"PAR1"].concat(), Some("parquet"));
});
