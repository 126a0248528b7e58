//! A file's chunks, in 8 to 15 bytes each. A corpus can have a hundred million, in every rank.
//!
//! Each chunk is a byte of flags, and then the fields that differ from the chunk before it.
//! Offsets, sizes and counts are stored as differences in zigzag varints, and digests and checksums
//! as four bytes. The first chunk is compared with zeros:
//!
//! ```text
//! offset  size  records  digest   flags                                   bytes
//!      0   100        3       7   NEW_SIZE | NEW_RECORDS | NEW_DIGEST     28, 200 1, 6, 7 0 0 0
//!    100    99        3       7   NEW_SIZE (offset 0 + 100 bytes)         4, 1
//!    103    99        3       7   STARTS_AT_ROW (offset 100 + 3 records)  1
//!     50    99        3       7   NEW_OFFSET (103 - 53)                   2, 105
//! ```
//!
//! Indexes and masters store these bytes, so the encoding can never change.

use std::cell::RefCell;
use std::io::Write;
use std::{fmt, iter};

use bytes::{Bytes, BytesMut};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::indexes::index::Chunk;

/// This many chunks make a *run*. A run's first chunk is compared with zeros, so a lookup decodes
/// only one run.
const RUN: usize = 32;
/// Lists that total less than this stay in memory: see [`ChunkList::spill`].
const LEAST_SPILLED_BYTES: usize = 16 << 20;
const BLOCK_BYTES: usize = 256 << 10;

const STARTS_AT_ROW: u8 = 1;
const NEW_OFFSET: u8 = 2;
const NEW_SIZE: u8 = 4;
const NEW_RECORDS: u8 = 8;
const NEW_DIGEST: u8 = 16;
const HAS_CHECKSUM: u8 = 32;
const HAS_HINT: u8 = 64;

/// Chunks, in file order.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct ChunkList {
    bytes: Bytes,
    /// Where each run but the first starts: in the bytes, and in the file's records.
    runs: Box<[(usize, u64)]>,
    len: usize,
    records: u64,
    size: u64,
}

impl ChunkList {
    /// Takes an encoded list. `None` if the bytes do not decode.
    pub(crate) fn from_bytes(bytes: Bytes) -> Option<Self> {
        let (mut list, mut runs) = (Self::default(), Vec::new());
        let (mut rest, mut chunk) = (&bytes[..], Chunk::default());
        while !rest.is_empty() {
            if list.len > 0 && list.len % RUN == 0 {
                runs.push((bytes.len() - rest.len(), list.records));
                chunk = Chunk::default();
            }
            chunk = decode(&mut rest, &chunk)?;
            list.len += 1;
            list.records += u64::from(chunk.records);
            list.size = list.size.saturating_add(chunk.size);
        }
        (list.bytes, list.runs) = (bytes, runs.into());
        Some(list)
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The number of chunks.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the list has no chunks.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The number of records in all chunks.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// The sum of the chunks' sizes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Each chunk in turn.
    pub fn iter(&self) -> impl Iterator<Item = Chunk> + Clone + use<'_> {
        self.counted_from(0).map(|(chunk, _)| chunk)
    }

    /// The chunk with this number. Panics unless `number` is below [`len`](Self::len).
    pub fn at(&self, number: usize) -> Chunk {
        self.counted_at(number).0
    }

    /// As [`at`](Self::at), with the number of records before it.
    pub fn counted_at(&self, number: usize) -> (Chunk, u64) {
        let found = self.counted_from(number / RUN).nth(number % RUN);
        found.expect("the list has a chunk with this number")
    }

    /// The number of the chunk that holds this record of the file, or else `len`.
    pub fn holding(&self, record: u64) -> usize {
        let run = self.runs.partition_point(|(_, before)| *before <= record);
        let ends_before =
            |(chunk, before): &(Chunk, u64)| before + u64::from(chunk.records) <= record;
        run * RUN + self.counted_from(run).take_while(ends_before).count()
    }

    fn counted_from(&self, run: usize) -> impl Iterator<Item = (Chunk, u64)> + Clone + use<'_> {
        let (start, mut before) = run.checked_sub(1).map_or((0, 0), |it| self.runs[it]);
        let (mut rest, mut chunk, mut count) = (&self.bytes[start..], Chunk::default(), 0);
        iter::from_fn(move || {
            before += u64::from(chunk.records);
            let previous = if count % RUN == 0 {
                Chunk::default()
            } else {
                chunk
            };
            (chunk, count) = (decode(&mut rest, &previous)?, count + 1);
            Some((chunk, before))
        })
    }

    /// Moves large lists into a temporary file, of which only the pages in use take memory. If that
    /// cannot be written, they stay as they are.
    #[allow(unsafe_code)]
    pub fn spill(lists: Vec<&mut ChunkList>) {
        let spill = || {
            let mut file = std::io::BufWriter::new(tempfile::tempfile()?);
            lists.iter().try_for_each(|it| file.write_all(&it.bytes))?;
            // SAFETY: the file has no name, and this process never writes to it again.
            unsafe { memmap2::Mmap::map(&file.into_inner()?) }
        };
        if lists.iter().map(|it| it.bytes.len()).sum::<usize>() >= LEAST_SPILLED_BYTES
            && let Ok(mapped) = spill()
        {
            let mut rest = Bytes::from_owner(mapped);
            for list in lists {
                list.bytes = rest.split_to(list.bytes.len());
            }
            // By itself, glibc gives back only the end of its heap.
            // SAFETY: the call has no preconditions.
            #[cfg(target_env = "gnu")]
            unsafe {
                libc::malloc_trim(0);
            }
        }
    }
}

impl FromIterator<Chunk> for ChunkList {
    fn from_iter<I: IntoIterator<Item = Chunk>>(chunks: I) -> Self {
        let (mut bytes, mut previous) = (Vec::new(), Chunk::default());
        for (number, chunk) in chunks.into_iter().enumerate() {
            if number % RUN == 0 {
                previous = Chunk::default();
            }
            encode(&mut bytes, &chunk, &previous);
            previous = chunk;
        }
        Self::from_bytes(bytes.into_boxed_slice().into()).expect("what was encoded decodes")
    }
}

fn encode(out: &mut Vec<u8>, chunk: &Chunk, before: &Chunk) {
    let follows = |length: u64| chunk.offset == before.offset.wrapping_add(length);
    let offset = match (follows(before.size), follows(before.records.into())) {
        (true, _) => 0,
        (_, true) => STARTS_AT_ROW,
        _ => NEW_OFFSET,
    };
    let flag = |flag: u8, is_set: bool| flag * u8::from(is_set);
    let flags = offset
        | flag(NEW_SIZE, chunk.size != before.size)
        | flag(NEW_RECORDS, chunk.records != before.records)
        | flag(NEW_DIGEST, chunk.digest != before.digest)
        | flag(HAS_CHECKSUM, chunk.checksum.is_some())
        | flag(HAS_HINT, chunk.hint.is_some());
    out.push(flags);
    let mut put_change = |flag: u8, new: u64, old: u64| {
        if flags & flag != 0 {
            postcard::to_io(&(new.wrapping_sub(old) as i64), &mut *out).ok();
        }
    };
    put_change(NEW_OFFSET, chunk.offset, before.offset);
    put_change(NEW_SIZE, chunk.size, before.size);
    put_change(NEW_RECORDS, chunk.records.into(), before.records.into());
    let hints = [chunk.hint, before.hint].map(Option::unwrap_or_default);
    for (new, old) in hints[0].into_iter().zip(hints[1]) {
        put_change(HAS_HINT, new.into(), old.into());
    }
    let digest = (flags & NEW_DIGEST != 0).then_some(chunk.digest);
    out.extend((digest.into_iter().chain(chunk.checksum)).flat_map(u32::to_le_bytes));
}

#[inline]
fn decode(rest: &mut &[u8], before: &Chunk) -> Option<Chunk> {
    let flags = *rest.split_off_first()?;
    let mut changed = |flag: u8, old: u64| {
        let mut change = 0_i64;
        if flags & flag != 0 {
            (change, *rest) = postcard::take_from_bytes(rest).ok()?;
        }
        Some(old.wrapping_add(change as u64))
    };
    let mut chunk = *before;
    chunk.offset = match flags & (STARTS_AT_ROW | NEW_OFFSET) {
        0 => before.offset.wrapping_add(before.size),
        STARTS_AT_ROW => before.offset.wrapping_add(before.records.into()),
        _ => changed(NEW_OFFSET, before.offset)?,
    };
    chunk.size = changed(NEW_SIZE, before.size)?;
    chunk.records = changed(NEW_RECORDS, before.records.into())? as u32;
    chunk.hint = (flags & HAS_HINT != 0).then(|| before.hint.unwrap_or_default());
    for number in chunk.hint.iter_mut().flatten() {
        *number = changed(HAS_HINT, (*number).into())? as u32;
    }
    let mut word = || Some(u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?));
    if flags & NEW_DIGEST != 0 {
        chunk.digest = word()?;
    }
    chunk.checksum = match flags & HAS_CHECKSUM {
        0 => None,
        _ => Some(word()?),
    };
    Some(chunk)
}

impl Serialize for ChunkList {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_bytes(&self.bytes)
    }
}

impl<'de> Deserialize<'de> for ChunkList {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let bytes = beside_others(&Bytes::deserialize(input)?);
        Self::from_bytes(bytes).ok_or_else(|| D::Error::custom("a list of chunks is cut short"))
    }
}

/// Copies a list into a block of memory that holds only lists. Allocated one by one, lists would
/// lie between file names, and a spill would leave holes too small to return to the system.
fn beside_others(bytes: &[u8]) -> Bytes {
    thread_local!(static BLOCK: RefCell<BytesMut> = RefCell::default());
    BLOCK.with_borrow_mut(|block| {
        if block.capacity() < bytes.len() {
            *block = BytesMut::with_capacity(BLOCK_BYTES.max(bytes.len()));
        }
        block.extend_from_slice(bytes);
        block.split().freeze()
    })
}

impl fmt::Debug for ChunkList {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_list().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn chunks() -> impl Strategy<Value = Vec<Chunk>> {
        let wide = || prop_oneof![0..3_u64, any::<u64>()];
        let narrow = || prop_oneof![1..3_u32, 1..=u32::MAX];
        let fields = (
            wide(),
            wide(),
            narrow(),
            narrow(),
            any::<(Option<u32>, Option<[u32; 6]>)>(),
        );
        let chunk = fields.prop_map(|(offset, size, records, digest, (checksum, hint))| Chunk {
            offset,
            size,
            records,
            digest,
            checksum,
            hint,
        });
        proptest::collection::vec(chunk, 0..100)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(50) })]
        #[test]
        fn any_chunks_come_back_by_number_and_by_record(chunks in chunks()) {
            let list = ChunkList::from_iter(chunks.clone());
            assert_eq!(Vec::from_iter(list.iter()), chunks);
            let mut before = 0;
            for (number, chunk) in chunks.iter().enumerate() {
                assert_eq!((list.counted_at(number), list.holding(before)), ((*chunk, before), number));
                before += u64::from(chunk.records);
                assert_eq!(list.holding(before - 1), number);
            }
            assert_eq!((list.records(), list.holding(before)), (before, chunks.len()));
        }
    }

    #[test]
    fn the_bytes_are_pinned() {
        let chunk = |offset, size, checksum, hint| Chunk {
            offset,
            size,
            records: 3,
            digest: 7,
            checksum,
            hint,
        };
        let list = ChunkList::from_iter([
            chunk(0, 100, None, None),
            chunk(100, 99, Some(1), None),
            chunk(103, 99, None, Some([1, 0, 0, 0, 0, 2])),
            chunk(50, 99, None, None),
        ]);
        let bytes = [
            28, 200, 1, 6, 7, 0, 0, 0, 36, 1, 1, 0, 0, 0, 65, 2, 0, 0, 0, 0, 4, 2, 105,
        ];
        assert_eq!(list.as_bytes(), bytes);
        assert_eq!(ChunkList::from_bytes(bytes[..7].to_vec().into()), None);
    }

    #[test]
    fn spilled_lists_are_the_same() {
        let chunk = |digest| Chunk {
            digest,
            records: 1,
            ..Chunk::default()
        };
        let lists =
            [0..100_000, 5..6, 0..0].map(|digests| ChunkList::from_iter(digests.map(chunk)));
        let all = Vec::from_iter(lists.iter().cycle().take(120).cloned());
        let mut spilled = all.clone();
        ChunkList::spill(spilled.iter_mut().collect());
        assert!(spilled == all && spilled[0].bytes.as_ptr() != all[0].bytes.as_ptr());
    }
}
