//! Paddle RecordIO: as it comes, and with its first checksum put right so that the body is parsed.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    croupier_fuzz::read(data, Some("recordio"));
    let Some((header, body)) = data.split_first_chunk::<20>() else {
        return;
    };
    let word = |at: usize| u32::from_le_bytes(header[at..at + 4].try_into().unwrap());
    let size = body.len() as u32;
    let (ieee, castagnoli) = (crc32fast::hash(body), crc_fast::crc32_iscsi(body));
    for words in [
        [0x0102_0304, ieee, word(8), size, word(16)],
        [0x0102_0304, word(4), ieee, word(12), size],
        [0x0102_0304, word(4), castagnoli, word(12), size],
    ] {
        let chunk = [words.map(u32::to_le_bytes).as_flattened(), body].concat();
        croupier_fuzz::read(&chunk, Some("recordio"));
    }
});
