//! TFRecord: as it comes, and with the checksums of its lengths put right.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    croupier_fuzz::read(data, Some("tfrecord"));
    let mut file = data.to_vec();
    let mut rest = &mut file[..];
    while let Some(header) = rest.first_chunk_mut::<12>() {
        let length = *header.first_chunk::<8>().unwrap();
        let checksum = crc_fast::crc32_iscsi(&length)
            .rotate_right(15)
            .wrapping_add(0xa282_ead8);
        header[8..].copy_from_slice(&checksum.to_le_bytes());
        let size = u64::from_le_bytes(length).saturating_add(16);
        rest = rest.get_mut(size as usize..).unwrap_or_default();
    }
    croupier_fuzz::read(&file, Some("tfrecord"));
});
