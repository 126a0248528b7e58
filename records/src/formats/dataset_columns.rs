//! The facts about columns that depend on all files of a data set: the types in CSV and JSON, and
//! the columns that folders give.
//!
//! One file's index cannot hold these facts. So the data set adds them to each file's format text,
//! which then tells a reader all that it needs.

use super::files::{self, Classes};
use super::options::ReadOptions;
use super::partitions::Partitions;
use super::schema::{Number, Schema};
use super::{arrow, csv, json, lines, parquet};
use crate::error::Error;
use crate::indexes::index::FileIndex;

/// How a format's rows get their columns.
#[derive(Clone, Copy, PartialEq)]
enum Table {
    /// The file states its columns' types.
    Typed,
    Csv,
    Json,
    Files,
}

impl Table {
    /// `None` if the records are no rows of a table.
    fn of(format: &str) -> Option<Self> {
        let name = format.split(['+', '?']).next()?;
        let has_columns = || ReadOptions::parse(format).is_ok_and(|it| !it.1.columns.is_empty());
        Some(match name {
            _ if [parquet::FORMAT.name, arrow::FORMAT.name].contains(&name) => Self::Typed,
            _ if [csv::CSV.name, csv::TSV.name].contains(&name) => Self::Csv,
            _ if name == json::array::FORMAT.name => Self::Json,
            _ if name == lines::JSON.name && has_columns() => Self::Json,
            _ if name == files::FORMAT.name => Self::Files,
            _ => return None,
        })
    }
}

/// The columns of one data set.
#[derive(Debug, Default)]
pub struct DatasetColumns {
    partitions: Partitions,
    classes: Option<Classes>,
    /// The columns of CSV that are no text, and the fields of JSON that have floats.
    numbers: Option<Schema>,
    floats: Option<Schema>,
    /// The keys that any object of a JSON array has.
    keys: Vec<String>,
}

impl DatasetColumns {
    /// `locations` must be those of all files. `indexes` must be complete only if some files [infer
    /// their types](Self::infers_types).
    pub fn of<'a, 'b>(
        locations: impl Iterator<Item = &'a str> + Clone,
        indexes: impl Iterator<Item = &'b FileIndex> + Clone,
    ) -> Result<Self, Error> {
        if let Some(index) = indexes.clone().next().filter(|it| it.is_whole_file()) {
            let (classes, (_, options)) =
                (Classes::of(locations), ReadOptions::parse(&index.format)?);
            if classes.names.is_empty() && options.columns.iter().any(|it| it == files::LABEL) {
                return Err(Error::invalid(
                    "files have a label only if they lie in one level of two or more folders, \
                     as in cat/1.jpg and dog/1.jpg; correct the pattern or columns",
                ));
            }
            return Ok(Self {
                classes: Some(classes),
                ..Self::default()
            });
        }
        let mut schema = Schema::default();
        if indexes.clone().any(Self::infers_types) {
            schema = Schema::of_files(indexes.map(|index| index.findings.schema.as_str()));
        }
        Ok(Self {
            partitions: Partitions::of(locations),
            classes: None,
            numbers: schema.pruned(|number| number != Number::Object),
            floats: schema.pruned(|number| number == Number::F64),
            keys: schema.1.into_iter().map(|(name, _)| name).collect(),
        })
    }

    /// Whether the file's rows depend on the values in other files.
    pub fn infers_types(index: &FileIndex) -> bool {
        matches!(Table::of(&index.format), Some(Table::Csv | Table::Json))
    }

    /// Whether the data set adds nothing to its files' formats.
    pub fn is_empty(&self) -> bool {
        self.partitions.is_empty() && self.classes.is_none() && self.keys.is_empty()
    }

    /// The format in which to read one of the files, whose index names `format`.
    pub fn format_of(&self, location: &str, format: &str) -> String {
        let (Some(table), Ok((name, mut options))) =
            (Table::of(format), ReadOptions::parse(format))
        else {
            return format.to_owned();
        };
        options.partition = match &self.classes {
            Some(classes) => classes.columns_of(location),
            None => self.partitions.columns_of(location, &options.columns),
        };
        options.schema = match table {
            Table::Csv => self.numbers.clone(),
            Table::Json => self.floats.clone(),
            Table::Typed | Table::Files => None,
        };
        if table == Table::Json && options.columns.is_empty() {
            let added = options.partition.iter().map(|(name, _)| name);
            let added = added.filter(|name| !self.keys.contains(name));
            options.columns = self.keys.iter().chain(added).cloned().collect();
        }
        options.after(name)
    }

    /// Whether a folder gives `column` to the records of the file at `location`.
    pub(crate) fn is_given_by_folder(location: &str, format: &str, column: &str) -> bool {
        Partitions::has_column(location, column) && Table::of(format).is_some()
    }
}
