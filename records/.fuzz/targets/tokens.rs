//! Token files: as they come, as the rest of a NumPy file, and as the rest of a Megatron index.
#![no_main]

use croupier_fuzz::read_files;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let numpy = [b"\x93NUMPY", data].concat();
    let index = [b"MMIDIDX\0\0\x01\0\0\0\0\0\0\0", data].concat();
    for options in ["", r#"?{"window":3}"#, r#"?{"dtype":"uint16","window":3}"#] {
        let format = format!("tokens{options}");
        read_files(&[("bare.bin", data)], Some(&format));
        read_files(&[("array.npy", &numpy)], Some(&format));
        read_files(&[("pair.bin", &[7; 64]), ("pair.idx", &index)], Some(&format));
    }
});
