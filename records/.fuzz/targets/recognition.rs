//! Choosing a format, and decompressing whole files.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    croupier_fuzz::read(data, None);
});
