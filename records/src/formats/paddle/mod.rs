//! Paddle RecordIO: chunks of a 20-byte header and a body of length-prefixed records.

mod header;
mod prefetch;
mod snappy;
pub(crate) mod writer;

use std::io::{self, Read};

use flate2::bufread::MultiGzDecoder;

use self::header::{Codec, Header};
pub(crate) use self::header::{HEADER_BYTES, MAGIC};
use self::prefetch::HeaderPrefetch;
use super::framing::LongRecord;
use super::{Format, Meter, Reader, label, word};
use crate::compression::input::Input;
use crate::error::{Error, Result};
use crate::formats::block::{Block, Span};
use crate::formats::options::ReadOptions;
use crate::formats::row::RecordKind;
use crate::indexes::index::Chunk;
use crate::limits::{MAX_CHUNK_BYTES, MAX_CHUNK_RECORDS, too_large};

pub(super) const FORMAT: Format = Format {
    name: "recordio",
    signature: |head| word(head, 0) == Some(MAGIC),
    extensions: &[],
    refines: None,
    takes: &[],
    kind: |options| (options.label.as_deref()).map_or(RecordKind::Bytes, RecordKind::named),
    reader: Reader::Sequential {
        scan,
        decode: |bytes, chunk, _| decode(bytes, chunk),
    },
};

/// Reads headers only.
fn scan(input: &mut Input, meter: &mut dyn Meter, options: &mut ReadOptions) -> Result<Vec<Chunk>> {
    let (mut chunks, mut prefetch) = (Vec::<Chunk>::new(), HeaderPrefetch::default());
    loop {
        let offset = input.position();
        if let (Some(last), Some(source)) = (chunks.last(), input.plain_source()) {
            prefetch.fetch_from(source, offset, last.size)?;
        }
        let header = match prefetch.header(offset) {
            Some(bytes) => Header::parse(&bytes, offset)?,
            None if input.peek(HEADER_BYTES)?.is_empty() => return Ok(chunks),
            None => Header::parse(input.peek(HEADER_BYTES)?, offset)?,
        };
        let chunk = Chunk {
            offset,
            size: HEADER_BYTES as u64 + u64::from(header.size),
            records: header.count,
            digest: header.checksum,
            checksum: None,
            hint: None,
        };
        let cut_short = || {
            let size = chunk.size;
            Error::damaged(
                offset,
                format!("the file is cut short: a chunk of {size} bytes runs past its end"),
            )
        };
        if input.remaining().is_some_and(|left| chunk.size > left) {
            return Err(cut_short());
        }
        if chunk.size > MAX_CHUNK_BYTES as u64 {
            return Err(too_large(offset, "a chunk runs"));
        }
        // No checksum covers the count, and a damaged one would add records that do not exist.
        let room = match header.code {
            0 => header.size / 4,
            _ => header.size.saturating_mul(MAX_RECORDS_PER_STORED_BYTE),
        };
        if header.count > room.min(MAX_CHUNK_RECORDS) {
            return Err(wrong_count(offset, header.count));
        }
        if header.count > 0 {
            meter.count_chunk()?;
            chunks.push(chunk);
        } else if header.size > 0 {
            // No task will ever read this chunk, so make sure now that it hides no records.
            meter.reserve(chunk.size as usize + MAX_CHUNK_BYTES);
            let mut stored = Vec::with_capacity(chunk.size as usize);
            LongRecord { input, offset }
                .pass(chunk.size, |piece| stored.extend_from_slice(piece))?;
            if offset == 0 {
                options.label = label::read(&stored[HEADER_BYTES..]);
            }
            decode(stored, &chunk)?;
            meter.reserve(0);
            continue;
        }
        if !input.skip(chunk.size)? {
            return Err(cut_short());
        }
    }
}

/// Deflate shrinks at most 1,032-fold, and a record takes at least 4 bytes.
const MAX_RECORDS_PER_STORED_BYTE: u32 = 258;

fn decode(stored: Vec<u8>, chunk: &Chunk) -> Result<Block> {
    let offset = chunk.offset;
    let header = Header::parse(&stored, offset)?;
    let body = &stored[HEADER_BYTES..];
    if (header.checksum, header.count, header.size as usize)
        != (chunk.digest, chunk.records, body.len())
    {
        return Err(Error::changed(offset, "this chunk's header differs"));
    }
    let codec = header
        .verify(body)
        .ok_or_else(|| Error::damaged(offset, "the chunk fails its checksum"))?;
    let (buffer, start) = match codec {
        Codec::None => (stored, HEADER_BYTES),
        Codec::FramedSnappy => (snappy::framed(stored, HEADER_BYTES, offset)?, 0),
        Codec::StreamSnappy => (snappy::stream(stored, HEADER_BYTES, offset)?, 0),
        Codec::RawSnappy => (snappy::raw(stored, HEADER_BYTES, offset)?, 0),
        Codec::Gzip => (gunzip(body, offset, MAX_CHUNK_BYTES)?, 0),
    };
    let spans = split(&buffer, start, header.count);
    let spans = spans.ok_or_else(|| wrong_count(offset, header.count))?;
    Ok(Block::new(buffer, spans))
}

/// Finds `count` records, which must use up the buffer exactly.
fn split(buffer: &[u8], mut next: usize, count: u32) -> Option<Vec<Span>> {
    if count as usize > buffer.len() / 4 || count > MAX_CHUNK_RECORDS {
        return None;
    }
    let mut spans = Vec::with_capacity(count as usize);
    for _ in 0..count {
        let start = next + 4;
        next = start.checked_add(word(buffer, next)? as usize)?;
        spans.push(Span::new(start..next));
    }
    (next == buffer.len()).then_some(spans)
}

fn gunzip(body: &[u8], offset: u64, limit: usize) -> Result<Vec<u8>> {
    let malformed = |error: io::Error| {
        Error::damaged(
            offset,
            format!("the chunk's gzip data is malformed ({error})"),
        )
    };
    let inflate = |room: usize| {
        let mut out = crate::formats::buffers::take(room);
        let mut decoder = MultiGzDecoder::new(body);
        (&mut decoder)
            .take(room as u64)
            .read_to_end(&mut out)
            .map_err(malformed)?;
        let mut rest = decoder.take((limit + 1 - out.len()) as u64);
        let excess = io::copy(&mut rest, &mut io::sink()).map_err(malformed)?;
        Ok((out, excess as usize))
    };
    // The trailer states the size. If it understates, count the rest without keeping it.
    let stated = word(body, body.len().saturating_sub(4)).unwrap_or(0) as usize;
    if stated / 1032 > body.len() {
        return Err(malformed(io::Error::other("its size is impossible")));
    }
    if stated > limit {
        return Err(too_large(offset, "the chunk inflates"));
    }
    let (out, excess) = inflate(stated)?;
    match out.len() + excess {
        size if size > limit => Err(too_large(offset, "the chunk inflates")),
        size if excess > 0 => Ok(inflate(size)?.0),
        _ => Ok(out),
    }
}

fn wrong_count(offset: u64, count: u32) -> Error {
    let cause = format!("the chunk's record count, {count}, does not fit its content");
    Error::damaged(offset, cause)
}

#[cfg(test)]
mod tests {
    use std::ops::Range;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;
    use crate::indexes::budget::Budget;
    use crate::places::source::Source;

    /// A store that counts the requests which wait for one another, and the bytes.
    struct Store<'a> {
        file: &'a [u8],
        gathers: bool,
        counts: &'a [AtomicUsize; 2],
    }

    impl Store<'_> {
        fn get(&self, range: &Range<u64>) -> Vec<u8> {
            self.counts[1].fetch_add((range.end - range.start) as usize, Relaxed);
            self.file[range.start as usize..range.end as usize].to_vec()
        }
    }

    impl Source for Store<'_> {
        fn size(&self) -> u64 {
            self.file.len() as u64
        }

        fn request_cost(&self) -> usize {
            256
        }

        fn append(&mut self, offset: u64, length: usize, out: &mut Vec<u8>) -> Result<()> {
            self.counts[0].fetch_add(1, Relaxed);
            out.extend(self.get(&(offset..offset + length as u64)));
            Ok(())
        }

        fn gather(&mut self, ranges: &[Range<u64>]) -> Option<Result<Vec<Vec<u8>>>> {
            self.gathers.then(|| {
                self.counts[0].fetch_add(1, Relaxed);
                Ok(ranges.iter().map(|range| self.get(range)).collect())
            })
        }
    }

    fn scanned(file: &[u8], gathers: bool) -> (Result<Vec<Chunk>>, [usize; 2]) {
        let (counts, budget) = (Default::default(), Budget::default());
        let store = Store {
            file,
            gathers,
            counts: &counts,
        };
        let mut meter = budget.admit(&store, &|| true);
        let chunks = scan(
            &mut Input::new(Box::new(store), None),
            &mut meter,
            &mut ReadOptions::default(),
        );
        (chunks, counts.map(AtomicUsize::into_inner))
    }

    fn chunk_of(body: &[u8]) -> Vec<u8> {
        let words = [MAGIC, crc32fast::hash(body), 0, body.len() as u32, 1];
        [words.map(u32::to_le_bytes).as_flattened(), body].concat()
    }

    /// Sizes that look random, from `least` up to `least + spread`.
    fn sizes(count: u32, least: usize, spread: usize) -> impl Iterator<Item = usize> {
        (0..count).map(move |n| least + crc32fast::hash(&n.to_le_bytes()) as usize % spread)
    }

    #[test]
    fn a_remote_scan_waits_for_a_tenth_of_the_requests() {
        for (count, spread) in [(128, 1), (200, 100), (500, 1000), (5000, 300)] {
            let chunks = sizes(count, 1000, spread).flat_map(|size| chunk_of(&vec![7; size]));
            let file: Vec<_> = chunks.collect();
            let ((plain, [serial, _]), (prefetched, [waits, bytes])) =
                (scanned(&file, false), scanned(&file, true));
            assert_eq!(prefetched.unwrap(), plain.unwrap());
            assert!(waits * 10 <= serial, "{count} chunks: {waits} for {serial}");
            assert!(bytes * 3 < file.len(), "{count} chunks: {bytes} bytes");
        }
    }

    #[test]
    fn false_headers_and_damage_give_what_a_plain_scan_gives() {
        // Each record is a RecordIO file itself, so most headers are false.
        let nested = |size: usize| chunk_of(&chunk_of(&[7; 80]).repeat(size / 100));
        let file: Vec<_> = sizes(150, 100, 3000).flat_map(nested).collect();
        let starts: Vec<_> = scanned(&file, false)
            .0
            .unwrap()
            .iter()
            .map(|chunk| chunk.offset as usize)
            .collect();
        assert_eq!(starts.len(), 150);
        let agree = |file: &[u8]| assert_eq!(scanned(file, true).0, scanned(file, false).0);
        agree(&file);
        for (number, start) in starts.into_iter().enumerate() {
            let (mut damaged, at) = (file.clone(), start + number % 23);
            damaged[at] ^= 1;
            agree(&damaged);
            agree(&file[..at]);
        }
    }

    #[test]
    fn a_trailer_that_understates_the_size_does_not_lift_the_limit() {
        let mut member = Vec::new();
        let mut encoder = flate2::read::GzEncoder::new(&[7; 100][..], Default::default());
        encoder.read_to_end(&mut member).unwrap();
        assert_eq!(gunzip(&member.repeat(3), 0, 300), Ok(vec![7; 300]));
        let refusal = too_large(0, "the chunk inflates");
        assert_eq!(gunzip(&member.repeat(3), 0, 299), Err(refusal));
    }
}
