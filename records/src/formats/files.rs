//! Each file is a record: a row of its `path`, its `bytes` and perhaps a `label`.
//!
//! Indexing opens no file, since it needs only the file's size.

use std::collections::BTreeSet;

use rmp::encode::{self, ByteBuf};

use super::block::{Block, Span};
use super::entries::{packed_key, packed_value};
use super::options::ReadOptions;
use super::row::RecordKind;
use super::{File, Format, Reader};
use crate::error::{Error, Result};
use crate::indexes::index::Chunk;
use crate::limits::{MAX_CHUNK_BYTES, too_large};
use crate::listing::pattern::without_query;
use crate::listing::splits::common_folder;

pub(super) const FORMAT: Format = Format {
    name: "files",
    signature: |_| false,
    extensions: &[],
    refines: None,
    takes: &["columns"],
    kind: |_| RecordKind::Row,
    reader: Reader::Seeking {
        index: |file, _, options| Ok((vec![chunk_of(file.size(), options)?], false)),
        read,
        read_table: None,
    },
};

const PATH: &str = "path";
const BYTES: &str = "bytes";
pub(crate) const LABEL: &str = "label";

/// Whether a format's text, with any options, names this format.
pub(crate) fn is_named_in(format: &str) -> bool {
    format.split('?').next() == Some(FORMAT.name)
}

pub(super) fn chunk_of(size: u64, options: &ReadOptions) -> Result<Chunk> {
    let known = [PATH, BYTES, LABEL];
    if let Some(other) = options
        .columns
        .iter()
        .find(|it| !known.contains(&it.as_str()))
    {
        let cause = format!("a file has no column {other:?}, only {known:?}; correct columns");
        return Err(Error::invalid(cause));
    }
    if size > MAX_CHUNK_BYTES as u64 {
        return Err(too_large(0, "the file runs"));
    }
    Ok(Chunk {
        size,
        records: 1,
        ..Chunk::default()
    })
}

fn read(file: &dyn File, chunk: &Chunk, options: &ReadOptions) -> Result<Block> {
    super::framing::check_count(1, chunk)?;
    let size = chunk_of(file.size(), options)?.size as usize;
    let has_label = options.partition.iter().any(|(name, _)| name == LABEL);
    let columns = match &options.columns[..] {
        [] => [PATH, BYTES, LABEL][..2 + usize::from(has_label)].to_vec(),
        chosen => chosen.iter().map(String::as_str).collect(),
    };
    let room = usize::from(columns.contains(&BYTES)) * size + file.location().len() + 64;
    let mut out = ByteBuf::with_capacity(room);
    encode::write_map_len(&mut out, columns.len() as u32).ok();
    for column in columns {
        out.as_mut_vec().extend(packed_key(column));
        if column != BYTES {
            out.as_mut_vec().extend(packed_value(options, column));
            continue;
        }
        encode::write_bin_len(&mut out, size as u32).ok();
        let mut source = file.open()?;
        if size > 0 {
            source.append(0, size, out.as_mut_vec())?;
        }
    }
    let span = Span::new(0..out.as_slice().len());
    Ok(Block::new(out.into_vec(), vec![span]))
}

/// The folders of a data set's files, which give each one's `path` and `label`.
#[derive(Debug)]
pub(crate) struct Classes {
    /// The length of the deepest folder that holds all files, with its slash.
    root_bytes: usize,
    /// The classes' folders, sorted. Empty unless each file lies directly in a subfolder of the
    /// root.
    pub names: Vec<String>,
}

impl Classes {
    pub fn of<'a>(locations: impl Iterator<Item = &'a str>) -> Self {
        let locations: Vec<_> = locations.map(without_query).collect();
        let root_bytes = common_folder(&locations).len() + 1;
        let class = |location: &&'a str| {
            let (folder, name) = location.get(root_bytes..)?.split_once('/')?;
            (!name.contains('/')).then_some(folder)
        };
        let names: Option<BTreeSet<_>> = locations.iter().map(class).collect();
        let names = names.into_iter().flatten().map(str::to_owned).collect();
        Self { root_bytes, names }
    }

    /// The columns that a file's location gives.
    pub fn columns_of(&self, location: &str) -> Vec<(String, serde_json::Value)> {
        let path = without_query(location)
            .get(self.root_bytes..)
            .unwrap_or_default();
        let folder = path.split('/').next().unwrap_or_default();
        let label = self
            .names
            .binary_search_by(|name| name.as_str().cmp(folder));
        let label = label.ok().map(|label| (LABEL.to_owned(), label.into()));
        [(PATH.to_owned(), path.into())]
            .into_iter()
            .chain(label)
            .collect()
    }
}
