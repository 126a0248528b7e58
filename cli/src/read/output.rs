//! Writes a reader's records to stdout, with no buffer left between batches.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use anyhow::Context;
use croupier_client::{Batch, DatasetInfo};
use croupier_records::RecordKind;

use super::reader::Sink;
use crate::as_json::as_json;
use crate::terminal::counted;

/// A pipe takes a write of this size whole, so readers that share one do not split each other's
/// lines.
const ATOMIC_BYTES: usize = nix::libc::PIPE_BUF;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// How many records this trainer read, after each pass
    Count,
    /// Each record as it is, or a row or array as JSON, and a line break
    Lines,
    /// PASS<tab>HEX for each record
    Hex,
}

pub struct Printer {
    format: Format,
    ids_only: bool,
    kind: RecordKind,
    stdout: File,
    lines: Vec<u8>,
    count: u64,
}

impl Printer {
    pub fn new(format: Format, dataset: &DatasetInfo) -> io::Result<Printer> {
        Ok(Printer {
            format,
            ids_only: dataset.files == 0,
            kind: RecordKind::named(&dataset.record_kind),
            stdout: io::stdout().as_fd().try_clone_to_owned()?.into(),
            lines: Vec::new(),
            count: 0,
        })
    }

    fn add_line(&mut self, prefix: &str, record: &[u8]) -> anyhow::Result<()> {
        let earlier = self.lines.len();
        if self.format == Format::Hex {
            self.lines.extend(prefix.as_bytes());
            let start = self.lines.len();
            self.lines.resize(start + 2 * record.len(), 0);
            hex::encode_to_slice(record, &mut self.lines[start..])?;
        } else if let Some(json) = as_json(&self.kind, record) {
            self.lines.extend(json.as_bytes());
        } else {
            self.lines.extend(record);
        }
        self.lines.push(b'\n');
        if self.lines.len() > ATOMIC_BYTES {
            self.write_out(earlier)?;
        }
        Ok(())
    }

    fn write_out(&mut self, bytes: usize) -> anyhow::Result<()> {
        let written = self.stdout.write_all(self.lines.drain(..bytes).as_slice());
        written.context("cannot write to standard output")
    }
}

impl Sink for Printer {
    fn take(&mut self, batch: &Batch) -> anyhow::Result<()> {
        if self.format == Format::Count {
            self.count += batch.len() as u64;
            return Ok(());
        }
        let prefix = format!("{}\t", batch.pass());
        if self.ids_only {
            for id in batch.ids() {
                self.add_line(&prefix, id.to_string().as_bytes())?;
            }
        } else {
            for record in batch.records() {
                self.add_line(&prefix, record)?;
            }
        }
        self.write_out(self.lines.len())
    }

    fn end_pass(&mut self, pass: u64) -> anyhow::Result<()> {
        if self.format == Format::Count {
            let count = std::mem::take(&mut self.count);
            writeln!(self.lines, "pass {pass}: {}", counted(count, "record"))?;
        }
        self.write_out(self.lines.len())
    }
}
