//! The parsers alone, fed from memory, so that fuzzing neither builds nor touches any storage.
#![allow(dead_code, unused_imports)]

#[path = "../../src/block.rs"]
mod block;
#[path = "../../src/error.rs"]
mod error;
#[path = "../../src/formats/mod.rs"]
mod formats;
#[path = "../../src/index.rs"]
mod index;
#[path = "../../src/input.rs"]
mod input;
#[path = "../../src/limits.rs"]
mod limits;
#[path = "../../src/packing.rs"]
mod packing;
#[path = "../../src/source.rs"]
mod source;

use error::Result;

impl source::Source for &[u8] {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn request_cost(&self) -> usize {
        8
    }

    fn append(&mut self, offset: u64, length: usize, out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(&self[offset as usize..][..length]);
        Ok(())
    }
}

impl formats::Meter for () {
    fn hold(&mut self, _: usize) {}

    fn count_chunk(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Indexes a file and reads each chunk, which must agree with the index or be called damaged.
pub fn read(file: &[u8], format: Option<&str>) {
    let Ok(index) = formats::index(Box::new(file), "file", format, &mut ()) else {
        return;
    };
    let layout = formats::Layout::named(&index.format).unwrap();
    let mut input = input::Input::new(Box::new(file), layout.packing);
    for chunk in &index.chunks {
        assert!(chunk.records > 0);
        assert!(input.skip(chunk.offset - input.position()).unwrap());
        let bytes = input.take(chunk.size as usize).unwrap();
        assert_eq!(bytes.len() as u64, chunk.size);
        match (layout.format.decode)(bytes, chunk) {
            Ok(block) => assert_eq!(block.iter().map(|_| 1).sum::<u32>(), chunk.records),
            Err(error) => assert!(!error.to_string().contains("changed after"), "{error}"),
        }
    }
}
