//! Reads a chunk: finds its footer, fetches its pages, and has the crate decode them.

use std::iter;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::StructArray;
use arrow_schema::Fields;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelector};
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::schema::types::ColumnDescPtr;

use super::chunking::share;
use super::columns::Columns;
use super::excerpt;
use super::fetch::Fetcher;
use super::footer::{Footer, Group, Leaf, RawFooter};
use super::lru::Lru;
use super::seeking::{Pages, fetch_pages};
use crate::error::{Error, Result};
use crate::formats::File;
use crate::formats::block::Block;
use crate::formats::columnar::contain::contain;
use crate::formats::columnar::encoding::{Rows, Sink};
use crate::formats::columnar::table::{Table, TableBuilder};
use crate::formats::options::ReadOptions;
use crate::indexes::index::Chunk;
use crate::limits::MAX_CHUNK_BYTES;
use crate::sync::Mutex;

/// Parsed footers, by the file's location, size and digest, and the chosen columns. They may take
/// two thirds of the [`Kept`](crate::formats::Kept) budget, which is usually 32 MiB.
type Footers = Lru<(String, u64, u32, Vec<String>), Footer>;

/// Rows are decoded a few at a time, so that they are encoded while still in the processor's cache.
const BATCH_BYTES: u64 = 256 << 10;
const BATCH_ROWS: u64 = 1024;

/// A page is decompressed whole, and can take 2 GiB. Reads of very large pages take turns.
#[derive(Default)]
struct LargePageTurn(Mutex<()>);

pub(super) fn read_rows(file: &dyn File, chunk: &Chunk, options: &ReadOptions) -> Result<Block> {
    let rows = read(file, chunk, options, |it| Rows::new(chunk, it, options))?;
    Ok(rows.into_block())
}

pub(super) fn read_table(file: &dyn File, chunk: &Chunk, options: &ReadOptions) -> Result<Table> {
    let columns = read(file, chunk, options, |it| TableBuilder::new(it, options))?;
    let first = chunk.offset;
    contain(0, format_args!("the rows from {first} on"), || {
        columns.finish()
    })
}

fn read<S: Sink>(
    file: &dyn File,
    chunk: &Chunk,
    options: &ReadOptions,
    sink: impl FnOnce(&Fields) -> S,
) -> Result<S> {
    let (footer, is_cached, mut fetcher) = footer_for(file, chunk, options)?;
    let past_end = || Error::changed(footer.offset, "a chunk lies past its last row");
    let groups = footer.groups_of(chunk).ok_or_else(past_end)?;
    let rows_of = |group: &Group| {
        let end = chunk.offset + u64::from(chunk.records) - group.first_row;
        chunk.offset.saturating_sub(group.first_row)..end.min(group.rows)
    };
    let is_large =
        |leaf: &Leaf| leaf.uncompressed.checked_div(leaf.pages) > Some(MAX_CHUNK_BYTES as u64);
    let has_large_pages = groups.iter().flat_map(|group| &group.leaves).any(is_large);
    let turn = has_large_pages.then(|| file.kept().get::<LargePageTurn>());
    let _turn = turn.as_ref().map(|turn| turn.0.lock());
    let whole = groups
        .iter()
        .filter(|group| rows_of(group) == (0..group.rows));
    let columns = whole
        .flat_map(|group| &group.leaves)
        .map(|leaf| leaf.bytes.clone());
    // Fetch the bytes for `check_unchanged` along with the columns, which saves a round trip.
    fetcher.prefetch(columns.chain(is_cached.then(|| Footer::descriptions(groups))))?;
    if is_cached {
        check_unchanged(&mut fetcher, groups)?;
    }
    let pages = (groups.iter())
        .map(|group| fetch_pages(file, &mut fetcher, &footer, group, &rows_of(group)))
        .collect::<Result<Vec<_>>>()?;
    drop(fetcher);

    let mut out = sink(&footer.columns.fields);
    for (group, pages) in groups.iter().zip(pages) {
        decode(
            &footer.columns,
            chunk,
            group,
            rows_of(group),
            pages,
            &mut out,
        )?;
    }
    Ok(out)
}

/// A footer that has the chunk's row groups, whether it is from the cache, and the open file.
fn footer_for(
    file: &dyn File,
    chunk: &Chunk,
    options: &ReadOptions,
) -> Result<(Arc<Footer>, bool, Fetcher)> {
    let (mut source, columns) = (file.open()?, &options.columns);
    if let Some(hint) = chunk.hint {
        let mut fetcher = Fetcher::new(source);
        let footer = excerpt::read(&mut fetcher, file.size(), chunk, hint, columns)?;
        return Ok((footer.into(), false, fetcher));
    }
    let footers = file.kept().get::<Footers>();
    let key = (
        file.location().to_owned(),
        file.size(),
        chunk.digest,
        columns.clone(),
    );
    if let Some(footer) = footers.get(&key) {
        return Ok((footer, true, Fetcher::new(source)));
    }
    let raw = RawFooter::read(&mut *source, drop)?;
    if raw.digest != chunk.digest {
        return Err(Error::changed(raw.offset, "its footer differs"));
    }
    let no_rows = Error::changed(raw.offset, "it has no rows");
    let footer = Arc::new(Footer::parse(&raw, columns, None)?.ok_or(no_rows)?);
    footers.put(
        key,
        footer.clone(),
        footer.memory(),
        file.kept().budget() / 3 * 2,
    );
    Ok((footer, false, Fetcher::new(source)))
}

/// A cached footer must not be used on a file that has since been replaced.
fn check_unchanged(fetcher: &mut Fetcher, groups: &[Group]) -> Result<()> {
    let range = Footer::descriptions(groups);
    let (start, bytes) = (range.start, fetcher.get(range, 0)?);
    for Group {
        description: (place, checksum),
        ..
    } in groups
    {
        let within = (place.start - start) as usize..(place.end - start) as usize;
        if crc32fast::hash(&bytes[within]) != *checksum {
            return Err(Error::changed(place.start, "its footer differs"));
        }
    }
    Ok(())
}

fn decode(
    columns: &Columns,
    chunk: &Chunk,
    group: &Group,
    rows: Range<u64>,
    pages: Vec<Pages>,
    out: &mut impl Sink,
) -> Result<()> {
    let (count, before) = ((rows.end - rows.start) as usize, out.rows());
    let fetched = Fetched {
        columns,
        rows: group.rows as usize,
        pages: Mutex::new(pages.into_iter().map(Some).collect()),
        failure: Arc::default(),
    };
    let batch_rows = share(group.rows, BATCH_BYTES, group.size).clamp(1, BATCH_ROWS) as usize;
    // Read a whole group to the end of its pages, to notice rows that the footer does not count.
    let selection = (rows != (0..group.rows)).then(|| {
        vec![
            RowSelector::skip(rows.start as usize),
            RowSelector::select(count),
        ]
        .into()
    });
    let offset = (group.leaves.first()).map_or(group.description.0.start, |leaf| leaf.bytes.start);
    let first = group.first_row + rows.start;
    let what = format_args!("rows {first} to {}", first + count as u64 - 1);
    let outcome = contain(offset, what, || {
        if group.leaves.is_empty() {
            return Ok(out.append(chunk, &StructArray::new_empty_fields(count, None))?);
        }
        let levels = &columns.levels;
        for batch in ParquetRecordBatchReader::try_new_with_row_groups(
            levels, &fetched, batch_rows, selection,
        )? {
            out.append(chunk, &StructArray::from(batch?))?;
            if out.is_too_large() || out.rows() - before > count {
                break;
            }
        }
        if !out.is_too_large() && out.rows() - before != count {
            return Err(ParquetError::General(
                "the pages hold more rows or fewer".into(),
            ));
        }
        Ok(())
    });
    if let Some(failure) = fetched.failure.lock().take() {
        return Err(failure);
    }
    outcome?;
    out.check_size(offset, what)
}

/// Shows fetched pages to the crate as a row group.
struct Fetched<'a> {
    columns: &'a Columns,
    rows: usize,
    pages: Mutex<Vec<Option<Pages>>>,
    /// A page's error, which would lose its kind and its place on the way through the crate.
    failure: Arc<Mutex<Option<Error>>>,
}

impl RowGroups for Fetched<'_> {
    fn num_rows(&self) -> usize {
        self.rows
    }

    fn column_chunks(&self, leaf: usize) -> ParquetResult<Box<dyn PageIterator>> {
        let reader = self.pages.lock()[leaf].take().map(|pages| LeafReader {
            pages,
            column: self.columns.descriptors()[leaf].clone(),
            failure: self.failure.clone(),
        });
        Ok(Box::new(OneLeaf(reader)))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(iter::empty())
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.columns.metadata
    }
}

struct OneLeaf(Option<LeafReader>);

impl Iterator for OneLeaf {
    type Item = ParquetResult<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(Ok(Box::new(self.0.take()?)))
    }
}

impl PageIterator for OneLeaf {}

/// The pages that were not fetched appear as one page, which the crate skips.
struct LeafReader {
    pages: Pages,
    column: ColumnDescPtr,
    failure: Arc<Mutex<Option<Error>>>,
}

impl PageReader for LeafReader {
    fn get_next_page(&mut self) -> ParquetResult<Option<Page>> {
        if self.pages.rows_before > 0 {
            return Err(ParquetError::General("a page was not fetched".into()));
        }
        let page = self
            .pages
            .pages
            .pop_front()
            .map(|page| page.open(&self.column));
        page.transpose().map_err(|error| {
            *self.failure.lock() = Some(error.clone());
            ParquetError::External(error.into())
        })
    }

    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        if self.pages.rows_before > 0 {
            return Ok(Some(PageMetadata {
                num_rows: Some(self.pages.rows_before as usize),
                num_levels: None,
                is_dict: false,
            }));
        }
        Ok(self.pages.pages.front().map(|page| PageMetadata {
            num_rows: None,
            num_levels: Some(page.header.values as usize),
            is_dict: page.header.is_dictionary(),
        }))
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        if std::mem::take(&mut self.pages.rows_before) == 0 {
            self.pages.pages.pop_front();
        }
        Ok(())
    }
}

impl Iterator for LeafReader {
    type Item = ParquetResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
