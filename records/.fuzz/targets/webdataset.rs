//! WebDataset: as it comes, and with the checksum of each header put right.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    croupier_fuzz::read(data, Some("webdataset"));
    let mut file = data.to_vec();
    file.resize(data.len().next_multiple_of(512) + 1024, 0);
    for block in file.chunks_mut(512).filter(|block| block[0] != 0) {
        block[148..156].fill(b' ');
        let sum: u32 = block.iter().map(|&byte| u32::from(byte)).sum();
        block[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    }
    croupier_fuzz::read(&file, Some("webdataset"));
    croupier_fuzz::read(&file, Some(r#"webdataset?{"columns":["a"]}"#));
});
