//! `croupier inspect --record`: finds one record by its id, and shows it.

use anyhow::{Context, bail};
use croupier_proto::text::printable;
use croupier_records::{
    DatasetColumns, Listed, RecordKind, Storage, check_columns, record_kind, without_secrets,
};
use serde_json::json;

use super::{Report, Totals, index, indexed};
use crate::as_json::{as_json, as_text};
use crate::terminal::{self, counted, print};

/// Files are indexed this many at a time, so that those well after the record are never opened.
const FILES_AT_ONCE: usize = 64;
const BYTES_PER_DUMP_LINE: usize = 16;

pub struct Record<'a> {
    id: u64,
    location: &'a str,
    /// Its number in its file.
    number: u64,
    bytes: Vec<u8>,
    kind: RecordKind,
}

/// Reads record `id` of the data set that `files` make.
pub fn find<'a>(
    storage: &Storage,
    files: &'a [Listed],
    format: Option<&str>,
    id: u64,
) -> anyhow::Result<Record<'a>> {
    let reports = index_as_far_as(storage, files, format, id)?;
    let locations = files.iter().map(|file| file.location.as_str());
    let columns = DatasetColumns::of(locations, reports.iter().flat_map(|it| &it.index))?;
    let mut records_before = 0;
    for Report {
        file,
        index,
        errors,
    } in &reports
    {
        // Without this file's count, the ids from here on are unknown.
        let Some(index) = index else {
            bail!("cannot find record {id}: {}", errors[0])
        };
        let number = id - records_before;
        for chunk in index.chunks.iter() {
            let place = id - records_before;
            if place < chunk.records.into() {
                check_columns(&indexed(&reports))?;
                let format = columns.format_of(&file.location, &index.format);
                let block = storage.read(&file.location, file.size, &format, &chunk);
                let block = block.with_context(|| format!("cannot read record {id}"))?;
                return Ok(Record {
                    id,
                    location: &file.location,
                    number,
                    bytes: block.get(place as usize).to_vec(),
                    kind: record_kind(&format)?,
                });
            }
            records_before += u64::from(chunk.records);
        }
    }
    let records = counted(records_before, "record");
    bail!("there is no record {id}: the files hold {records}, and ids start at 0")
}

/// Indexes files until record `id` is reached and every column's type is known, or a file fails.
fn index_as_far_as<'a>(
    storage: &Storage,
    files: &'a [Listed],
    format: Option<&str>,
    id: u64,
) -> anyhow::Result<Vec<Report<'a>>> {
    let (mut reports, mut records) = (Vec::new(), 0);
    for files in files.chunks(FILES_AT_ONCE) {
        let more = index(storage, files, format)?;
        records += Totals::of(&more).records;
        let has_failed = more.iter().any(|report| report.index.is_none());
        let needs_all = more
            .iter()
            .flat_map(|it| &it.index)
            .any(DatasetColumns::infers_types);
        reports.extend(more);
        if has_failed || !needs_all && records > id && check_columns(&indexed(&reports)).is_ok() {
            break;
        }
    }
    Ok(reports)
}

impl Record<'_> {
    pub fn print(&self, json: bool) -> anyhow::Result<()> {
        let Self {
            id,
            location,
            number,
            bytes,
            kind,
        } = self;
        let value = as_json(kind, bytes);
        let text = value.as_deref().or_else(|| as_text(bytes));
        if json {
            let record = json!({
                "id": id, "file": without_secrets(location), "number": number, "text": text, "hex": hex::encode(bytes),
            });
            print(format!("{record:#}\n"))?;
        } else {
            let size = counted(bytes.len() as u64, "byte");
            terminal::say(format_args!(
                "Record {id} is number {number} of {location}, and has {size}."
            ));
            print(text.map_or_else(|| hex_dump(bytes), harmless_lines))?;
        }
        Ok(())
    }
}

/// `text` with its line breaks and tabs, and with escapes for all other control characters.
fn harmless_lines(text: &str) -> String {
    let line = |line: &str| {
        line.split('\t')
            .map(printable)
            .collect::<Vec<_>>()
            .join("\t")
            + "\n"
    };
    text.split('\n').map(line).collect()
}

fn hex_dump(bytes: &[u8]) -> String {
    let line = |(number, bytes): (usize, &[u8])| {
        let offset = number * BYTES_PER_DUMP_LINE;
        let digits: String = bytes.iter().map(|byte| format!("{byte:02x} ")).collect();
        let shown = |&byte: &u8| match byte {
            b' '..=b'~' => char::from(byte),
            _ => '.',
        };
        let letters: String = bytes.iter().map(shown).collect();
        let width = 3 * BYTES_PER_DUMP_LINE;
        format!("{offset:08x}  {digits:width$} |{letters}|\n")
    };
    bytes
        .chunks(BYTES_PER_DUMP_LINE)
        .enumerate()
        .map(line)
        .collect()
}
