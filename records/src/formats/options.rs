//! What a user can say about how to read files, and how that travels with a format's name.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::indexes::index::Findings;

/// Every chunk on the wire carries its format's text.
const MAX_BYTES: usize = 8192;

/// How to read a file, beyond its format. Indexes store it, so keep each field's name.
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
    /// Added by a data set: the columns that the file's folders name, each with its value.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partition: Vec<(String, serde_json::Value)>,
    /// For indexing only: the format was asked for as `NAME-unchecked`.
    #[serde(skip)]
    pub is_unchecked: bool,
    /// For indexing only: where a scan leaves [`FileIndex::findings`](crate::FileIndex::findings).
    #[serde(skip)]
    pub findings: Findings,
}

impl ReadOptions {
    /// Such as `parquet?{"columns":["text"]}`. Without options it is only `name`.
    pub fn after(&self, name: &str) -> String {
        let options = serde_json::to_string(self).expect("numbers and text always encode");
        match &*options {
            "{}" => name.to_owned(),
            _ => format!("{name}?{options}"),
        }
    }

    /// Undoes [`after`](Self::after).
    pub fn split(format: &str) -> Result<(&str, Self), Error> {
        if format.len() > MAX_BYTES {
            return Err(Error::invalid(format!(
                "the columns' names are limited to {MAX_BYTES} bytes in all; name fewer"
            )));
        }
        let Some((name, options)) = format.split_once('?') else {
            return Ok((format, Self::default()));
        };
        let unknown = |_| Error::invalid(format!("unknown format {format:?}; upgrade Croupier"));
        Ok((name, serde_json::from_str(options).map_err(unknown)?))
    }
}
