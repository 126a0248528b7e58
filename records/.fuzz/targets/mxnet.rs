//! MXNet RecordIO, with both ways of joining parts.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    croupier_fuzz::read(data, Some("mxnet"));
    croupier_fuzz::read(data, Some("mlio"));
});
