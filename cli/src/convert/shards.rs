//! Writes records to one file after another.

use anyhow::Context;
use croupier_records::{Compression, RecordKind, Writer};

use super::output::Output;

pub struct Shards<'a> {
    output: &'a Output,
    kind: RecordKind,
    compression: Compression,
    /// How many records each file gets.
    counts: &'a [u64],
    finished: usize,
    /// The file that is being written, and how many more records it gets.
    open: Option<(Writer, u64)>,
}

impl<'a> Shards<'a> {
    pub fn new(
        output: &'a Output,
        kind: RecordKind,
        compression: Compression,
        counts: &'a [u64],
    ) -> Self {
        Self {
            output,
            kind,
            compression,
            counts,
            finished: 0,
            open: None,
        }
    }

    pub fn write(&mut self, record: &[u8]) -> anyhow::Result<()> {
        let (writer, room) = match &mut self.open {
            Some(open) => open,
            None => {
                let count =
                    (self.counts.get(self.finished)).context("more records than indexed")?;
                let path = self.output.staged(self.finished);
                let writer = Writer::create_for(&self.kind, path, self.compression)?;
                self.open.insert((writer, *count))
            }
        };
        writer.write(record)?;
        *room -= 1;
        if let Some((writer, _)) = self.open.take_if(|(_, room)| *room == 0) {
            writer.finish()?;
            self.finished += 1;
        }
        Ok(())
    }
}
