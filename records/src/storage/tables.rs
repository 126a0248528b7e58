//! Notices the files of Delta Lake, Iceberg and Hudi tables, which only the table's log can tell
//! from those that it has replaced or deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use super::Storage;
use crate::error::{Error, ErrorKind, Result};
use crate::listing::pattern::{base_name, folder_name, is_url};
use crate::parallel::in_parallel;

/// The most remote folders to check for a log, among those whose files have no UUID in their names.
/// A check costs a request, and a table has such names only if it adopted existing files.
const MAX_PLAIN_FOLDERS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Table {
    Delta,
    Iceberg,
    Hudi,
}

impl Table {
    /// The name of the log's folder, within the table's folder.
    fn log(self) -> &'static str {
        match self {
            Table::Delta => "_delta_log",
            Table::Iceberg => "metadata",
            Table::Hudi => ".hoodie",
        }
    }

    fn is_in_log(self, name: &str) -> bool {
        self != Table::Iceberg || name.contains(".metadata.json") || name.ends_with(".avro")
    }

    fn refusal(self, folder: &str) -> Error {
        let (table, live_files) = match self {
            Table::Delta => ("a Delta Lake", "deltalake.DeltaTable(path).file_uris()"),
            Table::Iceberg => (
                "an Iceberg",
                "[task.file.file_path for task in table.scan().plan_files()]",
            ),
            Table::Hudi => (
                "a Hudi",
                "spark.read.format('hudi').load(path).inputFiles()",
            ),
        };
        Error::invalid(format!(
            "{folder} is {table} table, whose files include deleted and replaced rows; export it \
             as plain Parquet, or, if it keeps no deletes or updates apart from its data files, \
             write the paths of its live files, `{live_files}`, to a list and give @LIST"
        ))
    }
}

impl Storage {
    /// Refuses these files if any is a table's.
    pub(super) fn check_no_table(&self, locations: &[&str]) -> Result<()> {
        let parquet = locations.iter().filter(|it| it.ends_with(".parquet"));
        let (sure, plain) = folders_to_look_at(parquet.copied());
        let plain = plain.into_iter().flat_map(suspects);
        // Hudi never adopts existing files, so its files always have UUIDs.
        let plain = plain.filter(|(table, _)| *table != Table::Hudi);
        let sure = sure.into_iter().flat_map(suspects);
        let suspects: BTreeSet<_> = sure.chain(plain).collect();
        in_parallel(&Vec::from_iter(suspects), |&(table, folder)| {
            let names = unless_hidden(self.some_names_in(&format!("{folder}/{}", table.log())))?;
            match names.iter().any(|it| table.is_in_log(it)) {
                true => Err(table.refusal(folder)),
                false => Ok(()),
            }
        })?;
        Ok(())
    }
}

/// The folders that hold these files or their partitions: all that are local or have files with
/// UUIDs, and a sample of the others.
pub(super) fn folders_to_look_at<'a>(
    locations: impl Iterator<Item = &'a str>,
) -> (Vec<&'a str>, Vec<&'a str>) {
    let mut has_uuids = BTreeMap::<_, bool>::new();
    for location in locations {
        let folder = above(location).find(|folder| !is_partition(folder));
        *has_uuids.entry(folder.unwrap_or_default()).or_default() |= has_uuid(location);
    }
    let (sure, plain): (Vec<&str>, Vec<&str>) =
        (has_uuids.keys().copied()).partition(|folder| has_uuids[folder] || !is_url(folder));
    let step = plain.len().div_ceil(MAX_PLAIN_FOLDERS).max(1);
    (sure, plain.into_iter().step_by(step).collect())
}

/// Turns any error but an outage into an empty answer, since a user who may read the data may still
/// be forbidden to list the folders around it.
pub(super) fn unless_hidden<T: Default>(outcome: Result<T>) -> Result<T> {
    match outcome {
        Err(error) if error.kind() != ErrorKind::Unavailable => Ok(T::default()),
        outcome => outcome,
    }
}

/// The tables that could keep data in `folder`, each with its own folder.
fn suspects(folder: &str) -> Vec<(Table, &str)> {
    let mut suspects = Vec::new();
    for (height, folder) in [folder].into_iter().chain(above(folder)).enumerate() {
        // Delta may put files in folders with random names.
        if height <= 1 {
            suspects.push((Table::Delta, folder));
        }
        if base_name(folder) == "data" {
            suspects.extend(above(folder).next().map(|table| (Table::Iceberg, table)));
        }
        suspects.push((Table::Hudi, folder));
    }
    suspects
}

/// The folders that hold a location, from the nearest to its bucket or repository.
fn above(location: &str) -> impl Iterator<Item = &str> {
    let slashes_at_top = match location.split_once("://") {
        Some(("hf", _)) => 4,
        Some(_) if is_url(location) => 2,
        _ => 1,
    };
    let folders = successors(Some(folder_name(location)), |it| Some(folder_name(it)));
    folders.take_while(move |folder| folder.matches('/').count() >= slashes_at_top)
}

fn is_partition(folder: &str) -> bool {
    base_name(folder).contains('=')
}

fn has_uuid(location: &str) -> bool {
    let groups = base_name(location).split(|it: char| !it.is_ascii_hexdigit());
    let lengths: Vec<_> = groups.map(str::len).collect();
    lengths.windows(5).any(|it| it == [8, 4, 4, 4, 12])
}
