//! What a user can say about how to read files, and how that travels with a format's name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::holdout::{Holdout, Selection};
use super::schema::Schema;
use crate::error::{Error, Result};
use crate::indexes::index::Findings;

/// Every chunk on the wire carries its format's text, which may hold a wide table's header.
pub(crate) const MAX_FORMAT_BYTES: usize = 1 << 20;

/// How to read a file, beyond its format. Indexes store these options, so never rename a field.
///
/// A user's option travels in this one value, from an argument or a flag to its format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReadOptions {
    /// The columns or fields to keep. Empty for all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    /// The type of the tokens, by NumPy's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dtype: Option<String>,
    /// How many tokens make a record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<u64>,
    /// What separates a CSV's fields.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delimiter: Option<String>,
    /// What a CSV's fields may be quoted with. Empty if quotes are ordinary text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quotechar: Option<String>,
    /// A CSV's decimal point.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decimal: Option<String>,
    /// The names of the columns of a CSV that has no header.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub column_names: Vec<String>,
    /// For listing only: the split whose files are read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split: Option<String>,
    /// For a data set only: each holdout divides what the one before it kept, and takes one side.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holdouts: Vec<Holdout>,
    /// Found by indexing: the tokens at the file's end that fill no window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remainder: Option<u64>,
    /// Found by indexing: the memory that a zstd decoder comes to take, if that is unusually much.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<usize>,
    /// Found by indexing: the kind of record that a RecordIO file says it holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// Found by indexing: the shape of an array's rows, if they have several dimensions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shape: Vec<u64>,
    /// Found by indexing: the name of each of a CSV's columns, or nothing for one that is not read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub header: Vec<String>,
    /// Found by indexing: the offset and the size of an Arrow file's schema, and of each dictionary.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub preamble: Vec<(u64, u64)>,
    /// Added by a data set: the columns that the file's path gives, each with its value.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partition: Vec<(String, Value)>,
    /// Added by a data set: the types that its CSV or JSON has in all files together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<Schema>,
    /// Added by a data set with holdouts: which of one chunk's records to keep.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selection: Option<Selection>,
    /// For indexing only: the format was asked for as `NAME-unchecked`.
    #[serde(skip)]
    pub is_unchecked: bool,
    /// For indexing only: where a scan leaves [`FileIndex::findings`](crate::FileIndex::findings).
    #[serde(skip)]
    pub findings: Findings,
}

impl ReadOptions {
    /// The format's text, such as `parquet?{"columns":["text"]}`. Without options it is only
    /// `name`.
    pub fn after(&self, name: &str) -> String {
        match &*self.to_json() {
            "{}" => name.to_owned(),
            options => format!("{name}?{options}"),
        }
    }

    /// Undoes [`after`](Self::after).
    pub fn parse(format: &str) -> Result<(&str, Self), Error> {
        match format.split_once('?') {
            Some((name, options)) => Ok((name, Self::from_json(options)?)),
            None => Ok((format, Self::default())),
        }
    }

    /// An object with the options that are set.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("numbers and text always encode")
    }

    /// Undoes [`to_json`](Self::to_json).
    pub fn from_json(json: &str) -> Result<Self, Error> {
        if json.len() > MAX_FORMAT_BYTES {
            return Err(Error::invalid(format!(
                "the columns' names are limited to {MAX_FORMAT_BYTES} bytes in all; \
                 name fewer with columns"
            )));
        }
        serde_json::from_str(json).map_err(|error| {
            let cause = error.to_string();
            let cause = cause.split(", expected one of").next().unwrap_or_default();
            Error::invalid(format!(
                "cannot use these options ({cause:.200}); correct them, or upgrade Croupier"
            ))
        })
    }

    /// The options that are set, by name.
    pub(crate) fn given(&self) -> BTreeMap<String, Value> {
        serde_json::from_str(&self.to_json()).unwrap_or_default()
    }

    /// `format` without the options that only choose among files and records, so that all splits
    /// and holdouts share a file's index.
    pub(crate) fn for_scan(format: Option<&str>) -> Result<Option<String>> {
        let (name, mut options) = Self::parse(format.unwrap_or_default())?;
        (options.split, options.holdouts) = Default::default();
        Ok(Some(options.after(name)).filter(|format| !format.is_empty()))
    }
}
