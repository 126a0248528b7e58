//! Reads a footer, checks it, and keeps what the chosen columns need of it.

use std::collections::BTreeMap;
use std::ops::Range;

use parquet::basic::Compression;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataOptions, ParquetMetaDataReader};

use super::columns::Columns;
use super::sizes;
use super::thrift::{Cursor, Kind};
use crate::error::{Error, Result};
use crate::formats::columnar::contain::{contain, malformed};
use crate::indexes::index::Chunk;
use crate::limits::MAX_CHUNK_RECORDS;
use crate::places::source::Source;

pub(super) const MAGIC: &[u8] = b"PAR1";
pub(super) const ENCRYPTED_MAGIC: &[u8] = b"PARE";

const MAX_FOOTER_BYTES: u64 = 128 << 20;
/// The crate recurses through a schema, and a stack that overflows ends the process.
const MAX_SCHEMA_DEPTH: usize = 64;
/// About how much memory a footer takes while it is parsed, for each of its bytes.
const PARSED_BYTES: usize = 8;
/// The footer's length, and the magic.
pub(super) const TRAILER_BYTES: u64 = 8;
/// Most footers come with the first request.
const TAIL_BYTES: u64 = 32 << 10;

pub(super) struct RawFooter {
    pub offset: u64,
    pub digest: u32,
    pub bytes: Vec<u8>,
}

pub(super) struct Footer {
    pub offset: u64,
    pub digest: u32,
    pub columns: Columns,
    /// The row groups, without the empty ones.
    pub groups: Vec<Group>,
    /// Where the list of all row groups lies in the footer's bytes.
    pub group_list: Range<usize>,
}

/// A row group.
pub(super) struct Group {
    pub first_row: u64,
    pub rows: u64,
    /// An estimate of the memory that the group's rows take.
    pub size: u64,
    /// Where the footer describes the group, and the checksum of those bytes.
    pub description: (Range<u64>, u32),
    /// One for each leaf of the chosen columns.
    pub leaves: Vec<Leaf>,
}

/// The pages of one leaf column in one row group, which Parquet calls a column chunk.
pub(super) struct Leaf {
    pub bytes: Range<u64>,
    /// Where the data pages start. Some writers count the dictionary among them.
    pub data_offset: u64,
    pub offset_index: Option<Range<u64>>,
    pub codec: Compression,
    pub uncompressed: u64,
    pub values: u64,
    /// The number of data pages, or 0 if the footer does not say.
    pub pages: u64,
    pub is_repeated: bool,
}

impl RawFooter {
    /// `reserve` is told how much memory the footer will take, before it is read.
    pub fn read(source: &mut dyn Source, reserve: impl FnOnce(usize)) -> Result<RawFooter> {
        let size = source.size();
        let tail_offset = size.saturating_sub(TAIL_BYTES);
        let mut tail = Vec::new();
        source.append(tail_offset, (size - tail_offset) as usize, &mut tail)?;
        if tail.ends_with(ENCRYPTED_MAGIC) {
            return Err(encrypted(size - 4));
        }
        let Some(length) = tail.strip_suffix(MAGIC).and_then(|rest| rest.last_chunk()) else {
            let cause = "it does not end with PAR1, so it is cut short, still being written, or not Parquet";
            return Err(Error::damaged(size, cause));
        };
        let (length, end) = (u64::from(u32::from_le_bytes(*length)), size - TRAILER_BYTES);
        if length + MAGIC.len() as u64 > end {
            let cause = format!("the footer claims {length} bytes, more than the file has");
            return Err(Error::damaged(end, cause));
        }
        if length > MAX_FOOTER_BYTES {
            return Err(Error::invalid(format!(
                "the footer claims {length} bytes, past the limit of {} MiB; \
                 if the file is not damaged, write it again with fewer row groups",
                MAX_FOOTER_BYTES >> 20
            ))
            .at(end));
        }
        reserve(length as usize * PARSED_BYTES);
        let offset = end - length;
        let mut bytes = Vec::with_capacity(length as usize);
        if offset < tail_offset {
            source.append(offset, (tail_offset - offset) as usize, &mut bytes)?;
        }
        let in_tail = offset.saturating_sub(tail_offset) as usize..(end - tail_offset) as usize;
        bytes.extend_from_slice(&tail[in_tail]);
        Ok(RawFooter {
            offset,
            digest: crc32fast::hash(&bytes),
            bytes,
        })
    }

    /// Checks that the footer is safe to hand to the `parquet` crate. Returns the place of the list
    /// of row groups, and of each group's description.
    fn outline(&self) -> Result<(Range<usize>, Vec<Range<usize>>)> {
        let (mut groups, mut depth, mut is_encrypted) = (Vec::new(), 0, false);
        let (mut cursor, mut list) = (Cursor::new(&self.bytes), 0..0);
        let walked = cursor.fields(|cursor, id, kind| match id {
            2 => schema_depth(cursor).map(|found| depth = found.max(depth)),
            4 => {
                list.start = cursor.position;
                cursor.items(|cursor, kind| {
                    let start = cursor.position;
                    cursor.skip(kind)?;
                    groups.push(start..cursor.position);
                    Some(())
                })?;
                list.end = cursor.position;
                Some(())
            }
            _ => {
                is_encrypted |= id == 8;
                cursor.skip(kind)
            }
        });
        if walked.is_none() {
            let offset = self.offset + cursor.position as u64;
            return Err(malformed(offset, "the footer is malformed"));
        }
        if is_encrypted {
            return Err(encrypted(self.offset));
        }
        if depth > MAX_SCHEMA_DEPTH {
            let limit = format!("its columns nest past the limit of {MAX_SCHEMA_DEPTH} levels");
            return Err(Error::invalid(limit).at(self.offset));
        }
        Ok((list, groups))
    }
}

/// What a Parquet file says of itself as a whole.
#[derive(Clone, Debug, Default)]
pub struct ParquetSummary {
    /// The number of rows.
    pub rows: u64,
    /// The footer's keys and values.
    pub metadata: BTreeMap<String, String>,
}

impl ParquetSummary {
    pub(crate) fn read(source: &mut dyn Source) -> Result<Self> {
        let raw = RawFooter::read(source, |_| {})?;
        raw.outline()?;
        let decode = || ParquetMetaDataReader::decode_metadata(&raw.bytes);
        let metadata = contain(raw.offset, "the footer", decode)?;
        let file = metadata.file_metadata();
        let pairs = file.key_value_metadata().into_iter().flatten().cloned();
        Ok(Self {
            rows: u64::try_from(file.num_rows()).unwrap_or(0),
            metadata: (pairs.filter_map(|pair| Some((pair.key, pair.value?)))).collect(),
        })
    }
}

/// A schema is a tree in depth-first order, whose nodes count their children.
fn schema_depth(cursor: &mut Cursor) -> Option<usize> {
    let (mut awaited, mut deepest) = (Vec::<u32>::new(), 0);
    cursor.items(|cursor, _: Kind| {
        let mut children = 0;
        cursor.fields(|cursor, id, kind| match id {
            5 => cursor.count(kind).map(|count| children = count),
            _ => cursor.skip(kind),
        })?;
        if let Some(siblings) = awaited.last_mut() {
            *siblings -= 1;
        }
        deepest = deepest.max(awaited.len());
        awaited.push(children);
        while awaited.pop_if(|count| *count == 0).is_some() {}
        Some(())
    })?;
    Some(deepest)
}

fn encrypted(offset: u64) -> Error {
    Error::invalid("it is encrypted Parquet, which Croupier cannot read; decrypt it").at(offset)
}

impl Footer {
    /// Parses a footer for the columns in `names`, or for all if that is empty. `None` for a file
    /// without rows, whatever its columns are. For an excerpt, `excerpt_row` is its first row.
    pub fn parse(
        raw: &RawFooter,
        names: &[String],
        excerpt_row: Option<u64>,
    ) -> Result<Option<Footer>> {
        let ((group_list, descriptions), offset) = (raw.outline()?, raw.offset);
        let options = ParquetMetaDataOptions::new().with_encoding_stats_as_mask(false);
        let metadata = contain(offset, "the footer", || {
            ParquetMetaDataReader::decode_metadata_with_options(&raw.bytes, Some(&options))
        })?;
        let counts = metadata.row_groups().iter().map(|group| group.num_rows());
        let total = metadata.file_metadata().num_rows();
        if counts.chain([total]).all(|rows| rows == 0) {
            return Ok(None);
        }
        let columns = Columns::choose(metadata.file_metadata(), names, offset)?;
        let miscounted = || malformed(offset, "the footer's counts contradict each other");
        if descriptions.len() != metadata.num_row_groups() {
            return Err(miscounted());
        }
        let (mut groups, mut first_row) = (Vec::new(), excerpt_row.unwrap_or(0));
        for (group, description) in metadata.row_groups().iter().zip(descriptions) {
            let rows = u64::try_from(group.num_rows()).map_err(|_| miscounted())?;
            if rows == 0 {
                continue;
            }
            let mut size = rows.saturating_mul(columns.row_overhead);
            let mut leaves = Vec::with_capacity(columns.leaves.len());
            for number in &columns.leaves {
                let leaf = group.columns().get(*number).ok_or_else(miscounted)?;
                leaves.push(Leaf::check(leaf, rows, offset)?);
                size = size.saturating_add(sizes::of_values(leaf));
            }
            let place = offset + description.start as u64..offset + description.end as u64;
            groups.push(Group {
                first_row,
                rows,
                size,
                description: (place, crc32fast::hash(&raw.bytes[description])),
                leaves,
            });
            first_row = first_row.checked_add(rows).ok_or_else(miscounted)?;
        }
        // Some writers leave the total at zero.
        if total != 0 && excerpt_row.is_none() && u64::try_from(total) != Ok(first_row) {
            return Err(miscounted());
        }
        Ok(Some(Footer {
            offset,
            digest: raw.digest,
            columns,
            groups,
            group_list,
        }))
    }

    /// The row groups that hold a chunk's rows: one at least.
    pub fn groups_of(&self, chunk: &Chunk) -> Option<&[Group]> {
        let end = chunk.offset.saturating_add(chunk.records.into());
        let ending_before = |row| (self.groups).partition_point(|it| it.first_row + it.rows <= row);
        let is_sound = (1..=MAX_CHUNK_RECORDS).contains(&chunk.records);
        let groups = is_sound.then(|| ending_before(chunk.offset)..=ending_before(end - 1))?;
        (self.groups.get(groups))
            .filter(|it| it.first().is_some_and(|it| it.first_row <= chunk.offset))
    }

    /// The part of the file that describes these row groups.
    pub fn descriptions(groups: &[Group]) -> Range<u64> {
        groups[0].description.0.start..groups[groups.len() - 1].description.0.end
    }

    pub fn memory(&self) -> usize {
        /// A leaf's part of the schema, in its several forms.
        const SCHEMA_BYTES: usize = 1024;
        let leaves = self.columns.leaves.len();
        let group = size_of::<Group>() + leaves * size_of::<Leaf>();
        self.groups.capacity() * group + (leaves + 1) * SCHEMA_BYTES
    }
}

impl Leaf {
    fn check(leaf: &ColumnChunkMetaData, rows: u64, footer: u64) -> Result<Leaf> {
        let name = leaf.column_path();
        if leaf.file_path().is_some_and(|path| !path.is_empty()) {
            let cause = "it only describes other Parquet files; leave it out";
            return Err(Error::invalid(cause).at(footer));
        }
        if leaf.compression() == Compression::LZO {
            let cause = format!("column {name} is in LZO; write it with another codec");
            return Err(Error::invalid(cause).at(footer));
        }
        let within = |start: i64, length: i64| {
            let start = u64::try_from(start).ok()?;
            let end = start + u64::try_from(length).ok()?;
            (start < end && end <= footer).then_some(start..end)
        };
        let checked = || {
            // Some writers give 0 for a dictionary that they do not have.
            let data = leaf.data_page_offset();
            let dictionary = leaf.dictionary_page_offset();
            let start = dictionary.filter(|start| (1..data).contains(start));
            let bytes = within(start.unwrap_or(data), leaf.compressed_size())?;
            let index = leaf.offset_index_offset().zip(leaf.offset_index_length());
            Some(Leaf {
                data_offset: (data as u64).min(bytes.end),
                bytes,
                offset_index: index.and_then(|(start, length)| within(start, length.into())),
                codec: leaf.compression(),
                uncompressed: u64::try_from(leaf.uncompressed_size()).ok()?,
                values: (u64::try_from(leaf.num_values()).ok()).filter(|values| *values >= rows)?,
                pages: sizes::data_pages(leaf).map(|(_, count)| count).sum(),
                is_repeated: leaf.column_descr().max_rep_level() > 0,
            })
        };
        checked().ok_or_else(|| {
            let cause = format!("the footer gives column {name} an impossible place or count");
            malformed(footer, cause)
        })
    }

    pub fn stored(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }
}
