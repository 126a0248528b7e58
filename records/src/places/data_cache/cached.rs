//! A remote file, read through the cache in blocks that lie at fixed offsets.

use std::ops::Range;
use std::sync::Arc;

use super::blocks::Key;
use super::shared::Shared;
use crate::error::Result;
use crate::places::remote::{Purpose, Remote};
use crate::places::source::Source;

/// Whole blocks are downloaded, so scattered chunks of 1 MiB cost about half as much again.
const BLOCK_BYTES: u64 = 512 << 10;
/// The most blocks that are downloaded together.
const LONGEST_RUN: usize = 32;
/// A shorter read during indexing is only a look at a header, which is not worth a whole block.
const GLANCE_BYTES: u64 = 64 << 10;

pub(super) struct Cached {
    shared: Arc<Shared>,
    location: String,
    remote: Remote,
    purpose: Purpose,
    /// The block that this source downloaded last. A scan's next read starts in it.
    latest: Option<Key>,
}

struct Block {
    key: Key,
    span: Range<u64>,
}

/// The caller's buffer for the bytes in `span`.
struct Wanted<'a> {
    span: Range<u64>,
    buffer: &'a mut [u8],
}

impl Wanted<'_> {
    /// Copies in the part of `bytes` that overlaps the span. `bytes` start at `offset`.
    fn fill(&mut self, offset: u64, bytes: &[u8]) {
        let start = offset.max(self.span.start);
        let length = (self.span.end.min(offset + bytes.len() as u64) - start) as usize;
        self.buffer[(start - self.span.start) as usize..][..length]
            .copy_from_slice(&bytes[(start - offset) as usize..][..length]);
    }
}

impl Cached {
    pub fn new(shared: Arc<Shared>, location: &str, remote: Remote, purpose: Purpose) -> Cached {
        Cached {
            shared,
            location: location.to_owned(),
            remote,
            purpose,
            latest: None,
        }
    }

    /// Fills `wanted` from the cache or the server. Returns false if the server has another
    /// version.
    fn read(&mut self, version: &str, wanted: &mut Wanted) -> Result<bool> {
        let (shared, size) = (self.shared.clone(), self.remote.size);
        let is_doubted = shared.doubted.lock().contains(&self.location);
        // Only an index can expose a bad download, so indexing must not trust earlier downloads.
        let trusts_all = self.purpose == Purpose::Reading && !is_doubted;
        let latest = self.latest.take().filter(|_| !is_doubted);
        let load = |block: &Block, wanted: &mut Wanted| {
            let length = (block.span.end - block.span.start) as usize;
            (trusts_all || latest.as_ref() == Some(&block.key))
                && (shared.blocks.get(&block.key, length))
                    .map(|bytes| wanted.fill(block.span.start, &bytes))
                    .is_some()
        };
        let first = wanted.span.start - wanted.span.start % BLOCK_BYTES;
        let blocks = (first..wanted.span.end)
            .step_by(BLOCK_BYTES as usize)
            .map(|start| Block {
                key: Key::new(&self.location, size, version, start),
                span: start..size.min(start + BLOCK_BYTES),
            });
        let mut missing: Vec<_> = blocks.filter(|block| !load(block, wanted)).collect();
        let is_glance = self.purpose == Purpose::Indexing
            && wanted.span.end - wanted.span.start < GLANCE_BYTES
            && first + BLOCK_BYTES < size;
        self.latest.clone_from(&latest);
        while !missing.is_empty() {
            let keeps = is_doubted || !is_glance && shared.blocks.accepts();
            let claim = Claim::next(&shared, &mut missing, keeps);
            // Another thread may have downloaded the blocks at the run's ends meanwhile.
            let mut run = &claim.run[..];
            while let [block, rest @ ..] = run
                && load(block, wanted)
            {
                run = rest;
            }
            while let [rest @ .., block] = run
                && load(block, wanted)
            {
                run = rest;
            }
            let (Some(first), Some(last)) = (run.first(), run.last()) else {
                continue;
            };
            let span = match keeps {
                true => first.span.start..last.span.end,
                false => {
                    first.span.start.max(wanted.span.start)..last.span.end.min(wanted.span.end)
                }
            };
            let mut bytes = Vec::new();
            if self.remote.download(span.clone(), &mut bytes)?.as_deref() != Some(version) {
                return Ok(false);
            }
            wanted.fill(span.start, &bytes);
            if keeps {
                for (block, bytes) in run.iter().zip(bytes.chunks(BLOCK_BYTES as usize)) {
                    shared.blocks.put(&block.key, bytes);
                }
                self.latest = Some(last.key.clone());
            }
        }
        Ok(true)
    }
}

/// Neighbouring blocks that one thread downloads.
struct Claim<'a> {
    shared: &'a Shared,
    run: Vec<Block>,
    /// Whether other threads wait for these blocks, which helps only if the cache will keep them.
    is_exclusive: bool,
}

impl<'a> Claim<'a> {
    /// Takes the first run out of `missing` that no other thread has, and waits if there is none.
    fn next(shared: &'a Shared, missing: &mut Vec<Block>, is_exclusive: bool) -> Claim<'a> {
        let mut downloading = shared.downloading.lock();
        let run: Vec<_> = loop {
            let is_free = |block: &Block| !is_exclusive || !downloading.contains(&block.key);
            if let Some(start) = missing.iter().position(is_free) {
                let goes_on =
                    |pair: &&[Block]| pair[0].span.end == pair[1].span.start && is_free(&pair[1]);
                let more = missing[start..]
                    .windows(2)
                    .take(LONGEST_RUN - 1)
                    .take_while(goes_on)
                    .count();
                break missing.drain(start..=start + more).collect();
            }
            shared.arrived.wait(&mut downloading);
        };
        if is_exclusive {
            downloading.extend(run.iter().map(|block| block.key.clone()));
        }
        Claim {
            shared,
            run,
            is_exclusive,
        }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if self.is_exclusive {
            let mut downloading = self.shared.downloading.lock();
            for block in &self.run {
                downloading.remove(&block.key);
            }
            self.shared.arrived.notify_all();
        }
    }
}

impl Source for Cached {
    fn size(&self) -> u64 {
        self.remote.size
    }

    fn request_cost(&self) -> usize {
        self.remote.request_cost()
    }

    fn append(&mut self, offset: u64, length: usize, out: &mut Vec<u8>) -> Result<()> {
        let (span, held) = (offset..offset + length as u64, out.len());
        if !span.is_empty()
            && span.end <= self.remote.size
            && let Some(version) = self.shared.version(&self.location, &self.remote)?
        {
            out.reserve_exact(length);
            out.resize(held + length, 0);
            let buffer = &mut out[held..];
            let outcome = self.read(&version, &mut Wanted { span, buffer });
            if outcome == Ok(true) {
                return Ok(());
            }
            out.truncate(held);
            self.shared.forget_version(&self.location, self.remote.size);
            outcome?;
        }
        self.remote.append(offset, length, out)
    }

    fn gather(&mut self, ranges: &[Range<u64>]) -> Option<Result<Vec<Vec<u8>>>> {
        self.remote.gather(ranges)
    }
}
