//! Shuffles more records than fit in memory, so that every order is equally likely.
//!
//! Records that outgrow the memory are scattered at random over 128 files, the *piles*. Each pile
//! is then shuffled by itself in the same way. With 128 MiB of memory:
//!
//! ```text
//! 100 MiB   shuffled in memory
//! 10 GiB    128 piles of about 80 MiB, each shuffled in memory
//! 100 GiB   128 piles of about 800 MiB, each scattered again into piles of about 6 MiB
//! ```

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Context;
use fastrand::Rng;

/// How many files records are scattered over. macOS lets a process open 256.
const PILES: usize = 128;
const PILE_BUFFER_BYTES: usize = 64 << 10;

pub struct Shuffler {
    /// The start of the piles' paths.
    prefix: PathBuf,
    memory: usize,
    random: Rng,
    bytes: Vec<u8>,
    records: Vec<Range<usize>>,
    /// Empty while all records are in memory.
    piles: Vec<BufWriter<File>>,
}

impl Shuffler {
    /// Holds up to `memory` bytes, or one record if that is larger.
    pub fn new(prefix: PathBuf, memory: usize, seed: u64) -> Self {
        Self {
            prefix,
            memory,
            random: Rng::with_seed(seed),
            bytes: Vec::new(),
            records: Vec::new(),
            piles: Vec::new(),
        }
    }

    pub fn add(&mut self, record: &[u8]) -> anyhow::Result<()> {
        let held = self.bytes.len() + size_of_val(&self.records[..]);
        let fits = self.records.is_empty() || held + record.len() <= self.memory;
        if self.piles.is_empty() && fits {
            let start = self.bytes.len();
            self.bytes.extend_from_slice(record);
            self.records.push(start..self.bytes.len());
            return Ok(());
        }
        let scattered = self.spill().and_then(|()| self.scatter(record));
        scattered.with_context(|| no_room(&self.prefix))
    }

    /// Gives all records to `take`.
    pub fn finish(
        mut self,
        take: &mut dyn FnMut(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        if self.piles.is_empty() {
            self.random.shuffle(&mut self.records);
            return (self.records.into_iter()).try_for_each(|record| take(&self.bytes[record]));
        }
        let flushed = self.piles.drain(..).try_for_each(|mut pile| pile.flush());
        flushed.with_context(|| no_room(&self.prefix))?;
        for number in 0..PILES {
            let path = self.pile(number);
            let mut shuffler = Shuffler::new(path.clone(), self.memory, self.random.u64(..));
            (shuffler.take_pile(&path)).with_context(|| format!("cannot shuffle {path:?}"))?;
            shuffler.finish(take)?;
        }
        Ok(())
    }

    fn pile(&self, number: usize) -> PathBuf {
        self.prefix.with_added_extension(number.to_string())
    }

    /// Creates the piles, and moves the records in memory to them. Later calls do nothing.
    fn spill(&mut self) -> std::io::Result<()> {
        for number in self.piles.len()..PILES {
            let file = File::create(self.pile(number))?;
            (self.piles).push(BufWriter::with_capacity(PILE_BUFFER_BYTES, file));
        }
        let bytes = std::mem::take(&mut self.bytes);
        let mut records = std::mem::take(&mut self.records).into_iter();
        records.try_for_each(|record| self.scatter(&bytes[record]))
    }

    fn scatter(&mut self, record: &[u8]) -> std::io::Result<()> {
        let pile = &mut self.piles[self.random.u32(..PILES as u32) as usize];
        pile.write_all(&(record.len() as u32).to_le_bytes())?;
        pile.write_all(record)
    }

    fn take_pile(&mut self, path: &Path) -> anyhow::Result<()> {
        let mut pile = BufReader::with_capacity(PILE_BUFFER_BYTES, File::open(path)?);
        let (mut length, mut record) = ([0; 4], Vec::new());
        while !pile.fill_buf()?.is_empty() {
            pile.read_exact(&mut length)?;
            record.resize(u32::from_le_bytes(length) as usize, 0);
            pile.read_exact(&mut record)?;
            self.add(&record)?;
        }
        Ok(fs::remove_file(path)?)
    }
}

fn no_room(prefix: &Path) -> String {
    format!("cannot write {prefix:?}; --shuffle needs room there for all records, uncompressed")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shuffled(records: &[Vec<u8>], memory: usize, seed: u64) -> Vec<Vec<u8>> {
        let folder = tempfile::tempdir().unwrap();
        let mut shuffler = Shuffler::new(folder.path().join("pile"), memory, seed);
        for record in records {
            shuffler.add(record).unwrap();
            assert!(shuffler.bytes.len() <= memory || shuffler.records.len() == 1);
        }
        let mut out = Vec::new();
        let mut take = |record: &[u8]| {
            out.push(record.to_vec());
            Ok(())
        };
        shuffler.finish(&mut take).unwrap();
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
        out
    }

    #[test]
    fn records_are_kept_and_mixed_however_little_memory_there_is() {
        let mut records: Vec<_> = (0..4000_u16).map(|n| n.to_be_bytes().to_vec()).collect();
        records.extend([vec![0xff; 5000], vec![0xff; 5001]]);
        records.insert(0, Vec::new());
        // All in memory, then one level of piles, then two.
        for memory in [1 << 20, 16 << 10, 700] {
            let mut out = shuffled(&records, memory, 1);
            assert_eq!(out, shuffled(&records, memory, 1));
            let from_first_half = |record: &&Vec<u8>| **record < records[2000];
            let stayed = out[..2000].iter().filter(from_first_half).count();
            let ascents = out.windows(2).filter(|pair| pair[0] < pair[1]).count();
            assert!((900..1100).contains(&stayed), "{stayed}");
            assert!((1900..2100).contains(&ascents), "{ascents}");
            out.sort();
            assert_eq!(out, records);
        }
    }
}
