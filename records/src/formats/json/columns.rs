//! Makes rows of JSON objects: an array's items, or lines with `columns`.
//!
//! Indexing parses every line as reading will. A line that gives no row becomes a chunk by itself,
//! so that it fails alone.

use super::row::{Flaw, Learner, Out, Picker};
use crate::error::{Error, Result};
use crate::formats::block::{Block, Span};
use crate::formats::buffers;
use crate::formats::entries::packed_value;
use crate::formats::options::ReadOptions;
use crate::formats::schema::Schema;
use crate::indexes::index::Findings;
use crate::limits::MAX_CHUNK_BYTES;

/// A file may have this many bad lines, and one more for every hundred good ones before them.
const MAX_BAD_LINES: u64 = 100;

/// What indexing learns about a file's rows.
pub(crate) struct Survey<'a> {
    columns: &'a [String],
    picker: Picker<'a>,
    learner: Learner,
    /// For each column, whether any row has it.
    found: Vec<bool>,
    keys: Vec<String>,
    good: u64,
    bad: u64,
    first_bad: Option<(u64, Flaw)>,
}

impl<'a> Survey<'a> {
    pub fn new(columns: &'a [String]) -> Self {
        Survey {
            columns,
            picker: Picker::new(columns, &Schema::default()),
            learner: Learner::default(),
            found: vec![false; columns.len()],
            keys: Vec::new(),
            good: 0,
            bad: 0,
            first_bad: None,
        }
    }

    /// Surveys a line, and returns the size of its row. `None` if the line gives no row.
    pub fn add(&mut self, line: &[u8], offset: u64) -> Result<Option<usize>> {
        let lacks_a_column = self.found.contains(&false);
        let keys = &mut self.keys;
        let see_key = |key: &[u8]| {
            if lacks_a_column {
                Findings::list(keys, key);
            }
        };
        self.learner.size = 0;
        match write_row(&mut self.picker, line, &mut self.learner, see_key) {
            Ok(()) => {
                self.good += 1;
                for (in_file, in_line) in self.found.iter_mut().zip(self.picker.found()) {
                    *in_file |= in_line;
                }
                Ok(Some(self.learner.size))
            }
            Err(flaw) => {
                self.bad += 1;
                self.first_bad.get_or_insert((offset, flaw));
                if self.bad > MAX_BAD_LINES + self.good / 100 {
                    self.refuse_bad_lines()?;
                }
                Ok(None)
            }
        }
    }

    /// As [`add`](Self::add), for an array's item. One bad item refuses the whole file.
    pub fn add_item(&mut self, item: &[u8], offset: u64) -> Result<Option<usize>> {
        let size = self.add(item, offset)?;
        if let Some((_, Flaw(flaw))) = &self.first_bad {
            return Err(Error::invalid(format!("this item {flaw}; correct it")).at(offset));
        }
        if self.picker.schema.0.is_some() {
            let cause = "its objects have too many different keys to be rows; give columns";
            return Err(Error::invalid(cause).at(offset));
        }
        Ok(size)
    }

    /// Notes the columns' types, and the columns that no row has.
    pub fn finish(self, findings: &mut Findings) -> Result<()> {
        if self.good == 0 {
            return self.refuse_bad_lines();
        }
        let columns = self.columns.iter().zip(self.found);
        let absent = columns
            .filter(|(_, found)| !found)
            .map(|(it, _)| it.clone());
        findings.note_absent(absent.collect(), self.keys);
        findings.schema = self.picker.schema.to_text();
        Ok(())
    }

    fn refuse_bad_lines(&self) -> Result<()> {
        let Some((offset, Flaw(flaw))) = &self.first_bad else {
            return Ok(());
        };
        let (bad, lines) = (self.bad, self.bad + self.good);
        Err(Error::invalid(format!(
            "this line {flaw}, and {bad} of the first {lines} lines give no row; \
             leave out columns to get the lines as they are, or leave the file out"
        ))
        .at(*offset))
    }
}

/// The rows of these lines, each given with its offset in the file.
pub(crate) fn rows<'a>(
    lines: impl Iterator<Item = (u64, &'a [u8])>,
    options: &ReadOptions,
    expected_bytes: usize,
) -> Result<Block> {
    let unknown = Schema::default();
    let mut picker = Picker::new(
        &options.columns,
        options.schema.as_ref().unwrap_or(&unknown),
    );
    let defaults = options.columns.iter();
    picker.defaults = defaults.map(|it| packed_value(options, it)).collect();
    let mut spans = Vec::with_capacity(lines.size_hint().0);
    let mut rows = buffers::take(expected_bytes);
    for (offset, line) in lines {
        let start = rows.len();
        write_row(&mut picker, line, &mut rows, |_| {}).map_err(|Flaw(flaw)| {
            Error::invalid(format!("this line {flaw}; correct it, or remove it")).at(offset)
        })?;
        spans.push(Span::new(start..rows.len()));
    }
    Ok(Block::new(buffers::fitted(rows), spans))
}

fn write_row(
    picker: &mut Picker,
    line: &[u8],
    out: &mut impl Out,
    see_key: impl FnMut(&[u8]),
) -> Result<(), Flaw> {
    let start = out.size();
    picker.write_row(line, out, see_key)?;
    if out.size() - start > MAX_CHUNK_BYTES {
        let limit = MAX_CHUNK_BYTES >> 20;
        return Err(Flaw(format!("makes a row past the limit of {limit} MiB")));
    }
    Ok(())
}
