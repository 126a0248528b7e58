//! Hive's partitions: columns that are stored as the names of folders, such as `lang=en/`.

use std::borrow::Cow;
use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::listing::pattern::without_query;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
/// Folders that name more columns than this are no table, as with names in Base64.
const MAX_COLUMNS: usize = 64;

/// The columns that the folders of a data set's files name.
#[derive(Debug, Default)]
pub(crate) struct Partitions {
    /// The columns that rows get when the user chooses none, in the order of their first use.
    implied: Vec<String>,
    /// For each column that any folder names, whether all its values are integers.
    is_integer: HashMap<String, bool>,
}

impl Partitions {
    /// Looks at the locations of all files.
    ///
    /// The table starts at the deepest folder that holds all files and is no partition itself. A
    /// folder above that, as in `runs/lr=0.1/data/`, gives a column only if the user chooses that
    /// column. The same goes for all folders of a file that is read alone.
    pub fn of<'a>(locations: impl Iterator<Item = &'a str> + Clone) -> Self {
        let mut partitions = Self::default();
        if !locations.clone().any(|location| location.contains('=')) {
            return partitions;
        }
        let mut shared: Vec<_> = locations.clone().take(1).flat_map(folders).collect();
        for location in locations.clone() {
            let pairs = folders(location).zip(&shared);
            shared.truncate(pairs.take_while(|(own, other)| own == *other).count());
        }
        let is_alone = locations.clone().nth(1).is_none();
        while !is_alone && shared.pop_if(|folder| folder.contains('=')).is_some() {}
        for location in locations {
            for (column, _) in pairs(location, shared.len()) {
                if !partitions.implied.contains(&column) {
                    partitions.implied.push(column);
                }
            }
            if partitions.implied.len() > MAX_COLUMNS {
                return Self::default();
            }
            for (column, value) in pairs(location, 0) {
                let is_integer = partitions.is_integer.entry(column).or_insert(true);
                *is_integer &= value == NULL || integer(&value).is_some();
            }
        }
        partitions
    }

    /// Whether no folder names a column, so that every format stays as it is.
    pub fn is_empty(&self) -> bool {
        self.is_integer.is_empty()
    }

    /// The values that a file's folders give to the `chosen` columns, or else to those implied.
    pub fn columns_of(&self, location: &str, chosen: &[String]) -> Vec<(String, Value)> {
        let own: Vec<_> = pairs(location, 0).collect();
        let value_of = |column: &String| match own.iter().rfind(|(name, _)| name == column) {
            Some((_, value)) if value == NULL => Value::Null,
            Some((_, value)) if self.is_integer.get(column) == Some(&true) => integer(value).into(),
            Some((_, value)) => value.as_str().into(),
            None => Value::Null,
        };
        let columns = match chosen {
            [] => &self.implied,
            chosen => chosen,
        };
        let columns = columns
            .iter()
            .filter(|it| self.is_integer.contains_key(*it));
        columns.map(|it| (it.clone(), value_of(it))).collect()
    }

    /// Whether one of the folders of `location` names `column`.
    pub fn has_column(location: &str, column: &str) -> bool {
        pairs(location, 0).any(|(name, _)| name == column)
    }
}

fn folders(location: &str) -> impl Iterator<Item = Cow<'_, str>> {
    let (path, _) = without_query(location).rsplit_once('/').unwrap_or_default();
    // A web URL escapes the name once more.
    let is_escaped = path.starts_with("http://") || path.starts_with("https://");
    path.split('/').map(move |folder| match is_escaped {
        true => unescaped(folder),
        false => folder.into(),
    })
}

/// The column and the value that each folder names, from the folder at `depth` down.
fn pairs(location: &str, depth: usize) -> impl Iterator<Item = (String, String)> {
    folders(location).skip(depth).filter_map(|folder| {
        let (column, value) = folder.split_once('=')?;
        Some((unescaped(column).into(), unescaped(value).into()))
    })
}

fn unescaped(text: &str) -> Cow<'_, str> {
    (percent_decode_str(text).decode_utf8()).unwrap_or(text.into())
}

/// What pyarrow takes for an integer: 32 bits, in decimal or hexadecimal digits, without a plus.
fn integer(text: &str) -> Option<i32> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        _ if text.contains('+') => None,
        Some(digits) => u32::from_str_radix(digits, 16).ok().map(u32::cast_signed),
        None => text.parse().ok(),
    }
}

#[test]
fn a_web_url_is_unescaped_and_its_query_names_nothing() {
    let location = "https://host/t/city%3Da%2520b/0.parquet?path=/n=1/x";
    let columns = Partitions::of([location; 2].into_iter()).columns_of(location, &[]);
    assert_eq!(columns, [("city".to_owned(), "a b".into())]);
}
