//! The flags that say how to list and read files.

use clap::value_parser;
use croupier_client::Dataset;
use croupier_records::{Error, FileOrder, Listed, ReadOptions, Storage, check_format};

use crate::terminal;

#[derive(Debug, clap::Args)]
pub struct FileFlags {
    /// The files' format, if their content and names do not tell
    #[arg(long, env = "CROUPIER_FORMAT", value_parser = format_name)]
    format: Option<String>,
    /// Keep only these columns of a table, or these fields of WebDataset
    #[arg(
        long,
        env = "CROUPIER_COLUMNS",
        value_name = "NAME,...",
        value_delimiter = ','
    )]
    columns: Vec<String>,
    /// The type of the tokens in token files, such as uint16
    #[arg(long, env = "CROUPIER_DTYPE", value_name = "TYPE")]
    dtype: Option<String>,
    /// Cut token files into records of N tokens
    #[arg(long, env = "CROUPIER_WINDOW", value_name = "N", value_parser = value_parser!(u64).range(1..))]
    window: Option<u64>,
    /// Read only this split's files, such as train or validation
    #[arg(long, env = "CROUPIER_SPLIT", value_name = "NAME")]
    split: Option<String>,
    /// What separates a CSV's fields [default: a comma, or a tab in TSV]
    #[arg(long, env = "CROUPIER_DELIMITER", value_name = "CHARACTER")]
    delimiter: Option<String>,
    /// What a CSV's fields are quoted with, or '' if quotes are ordinary text [default: "]
    #[arg(long, env = "CROUPIER_QUOTECHAR", value_name = "CHARACTER")]
    quotechar: Option<String>,
    /// A CSV's decimal point [default: .]
    #[arg(long, env = "CROUPIER_DECIMAL", value_name = "CHARACTER")]
    decimal: Option<String>,
    /// Name the columns of a CSV that has no header
    #[arg(
        long,
        env = "CROUPIER_COLUMN_NAMES",
        value_name = "NAME,...",
        value_delimiter = ','
    )]
    column_names: Vec<String>,
    /// The order of the files, which decides the records' ids [default: sorted]
    #[arg(long, env = "CROUPIER_FILE_ORDER", value_name = "ORDER", value_parser = ["sorted", "numeric", "given"])]
    file_order: Option<String>,
}

/// The ids of these flags.
pub const NAMES: [&str; 10] = [
    "format",
    "columns",
    "dtype",
    "window",
    "split",
    "delimiter",
    "quotechar",
    "decimal",
    "column_names",
    "file_order",
];

fn format_name(name: &str) -> Result<String, Error> {
    check_format(name).map(|()| name.to_owned())
}

impl FileFlags {
    fn options(&self) -> ReadOptions {
        ReadOptions {
            columns: self.columns.clone(),
            dtype: self.dtype.clone(),
            window: self.window,
            split: self.split.clone(),
            delimiter: self.delimiter.clone(),
            quotechar: self.quotechar.clone(),
            decimal: self.decimal.clone(),
            column_names: self.column_names.clone(),
            ..ReadOptions::default()
        }
    }

    /// The format's name together with its options, as indexing takes it.
    pub fn format(&self) -> Result<Option<String>, Error> {
        let format = self
            .options()
            .after(self.format.as_deref().unwrap_or_default());
        let format = Some(format).filter(|format| !format.is_empty());
        format.as_deref().map_or(Ok(()), check_format)?;
        Ok(format)
    }

    /// The order of the files, if one is asked for.
    pub fn order(&self) -> Result<Option<FileOrder>, Error> {
        self.file_order.as_deref().map(str::parse).transpose()
    }

    /// Lists the files, and shows the listing's warnings. Loads a saved index into `storage`.
    pub fn list(&self, storage: &Storage, patterns: &[String]) -> Result<Vec<Listed>, Error> {
        let catalog = storage.catalog(patterns, self.order()?, self.format()?.as_deref())?;
        catalog.warnings.iter().for_each(terminal::warning);
        storage.adopt(&catalog);
        Ok(catalog.files)
    }

    pub fn describe(self, dataset: &mut Dataset) {
        dataset.options = Some(self.options().to_json());
        dataset.format = self.format;
        dataset.file_order = self.file_order;
    }
}
