//! Refuses a data set with too many chunks, as soon as that is certain.
//!
//! The formats below end a chunk at 1 MiB, so the limit on chunks is about 134 TB of short records.
//! A longer record is a chunk by itself, up to 256 MiB. So a file's size proves only that the file
//! has one chunk for each 256 MiB, unless it holds padding or blank lines on that scale.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use croupier_proto::{Error, limits};
use croupier_records::{Listed, MAX_CHUNK_BYTES, MAX_CHUNKS, ReadOptions, TARGET_CHUNK_BYTES};

const _: () = assert!(MAX_CHUNKS == limits::CHUNKS);
const LIMIT: u64 = limits::CHUNKS as u64;
const USUAL_CEILING_BYTES: u64 = LIMIT * TARGET_CHUNK_BYTES as u64;

const SMALL_CHUNK_FORMATS: [&str; 9] = [
    "recordio", "tfrecord", "mxnet", "mlio", "lines", "jsonl", "json", "csv", "tsv",
];
const SMALL_CHUNK_EXTENSIONS: [&str; 11] = [
    "csv",
    "tsv",
    "recordio",
    "rec",
    "tfrecord",
    "tfrecords",
    "txt",
    "text",
    "json",
    "jsonl",
    "ndjson",
];
const ADVICE: &str = "split it into several data sets, or store it as Parquet, WebDataset or \
                      token files, whose chunks are larger";

/// The fewest chunks that a data set can have, given its files' sizes and what scans have found.
#[derive(Debug)]
pub struct ChunkCount {
    /// The format that was asked for, if any.
    format: String,
    least: AtomicU64,
    small_chunk_bytes: u64,
}

impl ChunkCount {
    /// Makes a first count from the sizes of `files`, which are to be indexed as `format`. Fails if
    /// that count is already above the limit.
    pub fn new<'a>(
        files: impl IntoIterator<Item = &'a Listed>,
        format: Option<&str>,
    ) -> Result<Self, Error> {
        let asked = ReadOptions::parse(format.unwrap_or_default());
        let mut count = ChunkCount {
            format: asked.map_or("", |(name, _)| name).to_owned(),
            least: 0.into(),
            small_chunk_bytes: 0,
        };
        for file in files {
            let bytes = count.small_chunk_bytes_of(file);
            count.small_chunk_bytes = count.small_chunk_bytes.saturating_add(bytes);
            count.add(bytes / MAX_CHUNK_BYTES as u64);
        }
        Self::check(count.least()).map(|()| count)
    }

    /// What to tell the user before a scan that will most likely end in a refusal.
    pub fn warning(&self) -> Option<String> {
        (self.small_chunk_bytes > USUAL_CEILING_BYTES).then(|| {
            format!(
                "the data set has {:.1} TB in formats whose ceiling is {:.1} TB. It will be refused \
                 at chunk {LIMIT}, unless its records or RecordIO chunks are longer than 1 MiB; \
                 {ADVICE}",
                self.small_chunk_bytes as f64 / 1e12,
                USUAL_CEILING_BYTES as f64 / 1e12,
            )
        })
    }

    /// Removes the estimate from `file`'s size. Call this once, before adding the file's real
    /// chunks. A count that has passed the limit stays there.
    pub fn begin(&self, file: &Listed) {
        let assumed = self.small_chunk_bytes_of(file) / MAX_CHUNK_BYTES as u64;
        let without = |least: u64| (least <= LIMIT).then(|| least.saturating_sub(assumed));
        let _ = self.least.fetch_update(Relaxed, Relaxed, without);
    }

    /// Adds chunks that were found, and says whether the data set may still fit.
    pub fn add(&self, chunks: u64) -> bool {
        self.least.fetch_add(chunks, Relaxed) + chunks <= LIMIT
    }

    /// The count so far.
    pub fn least(&self) -> u64 {
        self.least.load(Relaxed)
    }

    /// Refuses a data set that has at least this many chunks, if they are too many.
    pub fn check(least: u64) -> Result<(), Error> {
        if least > LIMIT {
            return Err(Error::LimitExceeded(format!(
                "chunks in the data set: at least {least} is above the limit of {LIMIT}, which is \
                 about {:.0} TB in chunks of 1 MiB; {ADVICE}",
                USUAL_CEILING_BYTES as f64 / 1e12
            )));
        }
        Ok(())
    }

    fn small_chunk_bytes_of(&self, file: &Listed) -> u64 {
        let has_small_chunks = if self.format.is_empty() {
            let mut endings = file.location.rsplit('.');
            let ending = endings.find(|ending| !["gz", "zst"].contains(ending));
            ending.is_some_and(|ending| SMALL_CHUNK_EXTENSIONS.contains(&ending))
        } else {
            SMALL_CHUNK_FORMATS.contains(&self.format.as_str())
        };
        if has_small_chunks { file.size } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(name: &str, size: u64) -> Listed {
        Listed {
            location: name.to_owned(),
            size,
            version: String::new(),
        }
    }

    #[test]
    fn sizes_refuse_only_what_the_longest_records_could_not_fit() {
        let most = LIMIT << 28;
        let count = |name, size, format| ChunkCount::new([&file(name, size)], format);
        assert!(count("a.txt", most, None).unwrap().warning().is_some());
        assert!(
            count("a.txt", LIMIT << 20, None)
                .unwrap()
                .warning()
                .is_none()
        );
        assert!(count("a.jsonl.gz", most + (1 << 28), None).is_err());
        assert!(count("a", 2 * most, Some("tfrecord")).is_err());
        for (name, format) in [("a", None), ("a.parquet", None), ("a.txt", Some("tokens"))] {
            assert!(count(name, 2 * most, format).unwrap().warning().is_none());
        }
    }

    #[test]
    fn files_that_wait_count_against_the_one_that_is_scanned() {
        let files = [file("a.txt", 5 << 28), file("b.txt", (LIMIT - 10) << 28)];
        let count = ChunkCount::new(&files, None).unwrap();
        count.begin(&files[0]);
        assert!(count.add(10) && !count.add(1));
    }
}
