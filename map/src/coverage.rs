//! Finds which input records are done, from the footers of the published files.
//!
//! Footers name files and rows, so they stay true when the input grows:
//!
//! ```text
//! a footer says     b.jsonl, rows 0..60
//! first run         inputs: b.jsonl (100 records)                  done: ids 0..60
//! later run         inputs: a.jsonl (50 records), then b.jsonl     done: ids 50..110
//! ```

use std::collections::{BTreeMap, HashMap, HashSet};

use croupier_proto::Error;
use croupier_records::{Entry, ParquetSummary};
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use crate::inputs::{Covered, Inputs};
use crate::names::{SUCCESS, WITHOUT_ROWS};
use crate::{Folder, OutputName};

/// The footer's key for a file's note.
pub const NOTE_KEY: &str = "croupier.map";
const NOTE_VERSION: u32 = 1;
/// Arrow's writers keep a file's schema here.
const SCHEMA_KEY: &str = "ARROW:schema";
/// At most this many footers are in memory at once.
const FOOTERS_AT_ONCE: usize = 1024;

/// The inputs whose outputs a file holds, as JSON.
#[derive(Serialize, Deserialize)]
struct Note {
    version: u32,
    inputs: Vec<Covered>,
}

pub(crate) fn note_for(inputs: &Inputs, ids: &RangeSet<u64>) -> String {
    let (version, inputs) = (NOTE_VERSION, inputs.describe(ids));
    serde_json::to_string(&Note { version, inputs }).expect("numbers and text always encode")
}

/// The published files. Refuses a folder that holds anything else which a reader would take for data.
pub(crate) async fn published(folder: &impl Folder) -> Result<Vec<(OutputName, Entry)>, Error> {
    let mut files = Vec::new();
    for entry in folder.list("").await? {
        match OutputName::parse_published(&entry.name) {
            Some(name) => files.push((name, entry)),
            None if entry.name.starts_with(['.', '_']) || entry.name == "lost+found/" => {}
            None => return Err(foreign(folder, &entry.name)),
        }
    }
    for mut entry in folder.list(WITHOUT_ROWS).await? {
        if let Some(name) = OutputName::parse(&entry.name) {
            entry.name = name.published(false);
            files.push((name, entry));
        }
    }
    Ok(files)
}

fn foreign(folder: &impl Folder, name: &str) -> Error {
    Error::InvalidArgument(format!(
        "{} holds {name:?}, which croupier.map did not write. Give a new or empty folder",
        folder.location()
    ))
}

/// The footers that have been read. A published file never changes, so each is read once.
#[derive(Default)]
pub(crate) struct Coverage {
    /// For each published file, by name: its number of rows, and the inputs that it covers.
    files: BTreeMap<String, (u64, Vec<Covered>)>,
    schema: Option<String>,
}

impl Coverage {
    /// Reads the footers of new files, and removes the files of rounds before `since`.
    pub async fn refresh(&mut self, folder: &impl Folder, since: u64) -> Result<(), Error> {
        let (mut known, mut unread) = (std::mem::take(&mut self.files), Vec::new());
        let mut is_marked = true;
        for (name, entry) in published(folder).await? {
            if name.round < since {
                if std::mem::take(&mut is_marked) {
                    folder.remove(SUCCESS).await?;
                }
                folder.remove(&entry.name).await?;
            } else if let Some(file) = known.remove(&entry.name) {
                self.files.insert(entry.name, file);
            } else {
                unread.push(entry);
            }
        }
        if self.rows() == 0 {
            self.schema = None;
        }
        for entries in unread.chunks(FOOTERS_AT_ONCE) {
            for (entry, summary) in entries.iter().zip(folder.summaries(entries).await?) {
                summary.map_or(Ok(()), |summary| self.add(folder, &entry.name, summary))?;
            }
        }
        Ok(())
    }

    fn add(&mut self, folder: &impl Folder, name: &str, file: ParquetSummary) -> Result<(), Error> {
        let (location, mut metadata) = (folder.location(), file.metadata);
        let text = metadata.remove(NOTE_KEY);
        let note = serde_json::from_str::<Note>(&text.ok_or_else(|| foreign(folder, name))?).ok();
        let Some(note) = note.filter(|note| note.version <= NOTE_VERSION) else {
            return Err(Error::BadData(format!(
                "{location}/{name} is damaged, or from a later Croupier. Upgrade, or remove the \
                 file to have its outputs computed again"
            )));
        };
        if let Some(schema) = metadata.remove(SCHEMA_KEY).filter(|_| file.rows > 0) {
            self.schema.get_or_insert(schema);
        }
        self.files.insert(name.to_owned(), (file.rows, note.inputs));
        Ok(())
    }

    /// The output rows in all files.
    pub fn rows(&self) -> u64 {
        (self.files.values()).fold(0, |sum, (rows, _)| sum.saturating_add(*rows))
    }

    /// The published files' Arrow schema in base64, if any file has rows.
    pub fn schema(&self) -> Option<&str> {
        self.schema.as_deref()
    }

    /// The ids of the records of `inputs` that are done. If an input looks like a file that a
    /// footer names elsewhere, `may_have_moved` is asked about that old location.
    pub fn ids_in(
        &self,
        inputs: &Inputs,
        may_have_moved: impl Fn(&str) -> bool,
    ) -> Result<RangeSet<u64>, Error> {
        let mut rows_by_file = HashMap::<_, RangeSet<u64>>::new();
        let all = self.files.iter();
        let all = all.flat_map(|(name, (_, inputs))| inputs.iter().map(move |it| (name, it)));
        for (name, Covered { input, rows }) in all {
            let seen = rows_by_file.entry(input).or_default();
            for rows in rows.iter().map(|(start, end)| *start..*end) {
                if rows.is_empty() || seen.overlaps(&rows) {
                    return Err(Error::BadData(format!(
                        "{name} and another file both hold the output of record {} of {}, as when \
                         two folders are merged. Remove {name}, and run again",
                        rows.start, input.file
                    )));
                }
                seen.insert(rows);
            }
        }
        let (finder, mut done) = (inputs.finder(), RangeSet::new());
        let named: HashSet<_> = rows_by_file.keys().map(|it| it.file.as_str()).collect();
        for (input, rows) in &rows_by_file {
            let ids = finder.ids_of(
                input,
                |it| named.contains(it),
                || may_have_moved(&input.file),
            );
            if let Some(ids) = ids? {
                let id = |row: u64| ids.start.saturating_add(row).min(ids.end);
                let ranges = rows.iter().map(|rows| id(rows.start)..id(rows.end));
                done.extend(ranges.filter(|range| !range.is_empty()));
            }
        }
        Ok(done)
    }
}
