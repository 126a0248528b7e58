//! Fetches the pages that hold some of a row group's rows.
//!
//! A chunk needs only its own pages and their dictionary, so large row groups shuffle well. For a
//! column with pages of 1,000 rows, and a chunk of rows 1,500..2,500:
//!
//! ```text
//! marks at row   0        1,000    2,000    3,000
//!                | page 0 | page 1 | page 2 | page 3 ...
//! fetched                 |-----------------|    `rows_before` is 1,000; decoding skips 500 more
//! ```
//!
//! A page index gives all marks at once. Without one, the pages' headers are walked as far as
//! needed, which in an object store can cost a request for each page. Version 1 headers do not
//! count the rows of a list column, so those pages are decompressed too. The marks are cached for
//! the group's other chunks, in a third of the [`Kept`](crate::formats::Kept) budget.

use std::collections::VecDeque;
use std::iter;
use std::ops::Range;
use std::sync::Arc;

use parquet::file::page_index::index_reader::decode_offset_index;
use parquet::schema::types::ColumnDescPtr;

use super::chunking::share;
use super::fetch::Fetcher;
use super::footer::{Footer, Group, Leaf};
use super::levels::{self, Starts};
use super::lru::Lru;
use super::page::{Header, StoredPage};
use crate::error::{Error, Result};
use crate::formats::File;
use crate::formats::columnar::contain::{contain, malformed};
use crate::sync::Mutex;

/// By the file's location and digest, and the leaf's offset.
type PageMaps = Lru<(String, u32, u64), Mutex<PageMap>>;

const HEADER_BYTES: u64 = 16 << 10;
/// How far a walk reads ahead when it needs every byte.
const STRIDE_BYTES: u64 = 4 << 20;

/// A place where both a page and a row start, or where the last ones end.
#[derive(Clone, Copy)]
struct Mark {
    offset: u64,
    row: u64,
}

/// What is known of one leaf's pages.
struct PageMap {
    /// In order, from row 0 on.
    marks: Vec<Mark>,
    /// The first page that was not looked at, and how many rows start before it.
    next: Mark,
}

/// A run of one leaf's pages, after their dictionary if they need one.
pub(super) struct Pages {
    /// How many of the group's rows come before these pages.
    pub rows_before: u64,
    pub pages: VecDeque<StoredPage>,
}

/// For each leaf, the pages that hold these `rows` of `group`.
pub(super) fn fetch_pages(
    file: &dyn File,
    fetcher: &mut Fetcher,
    footer: &Footer,
    group: &Group,
    rows: &Range<u64>,
) -> Result<Vec<Pages>> {
    let spans = if *rows == (0..group.rows) {
        group.leaves.iter().map(|leaf| whole(leaf, group)).collect()
    } else {
        locate(file, fetcher, footer, group, rows)?
    };
    fetcher.prefetch(spans.iter().map(|span| span.start.offset..span.end.offset))?;
    let leaves = group.leaves.iter().zip(footer.columns.descriptors());
    (leaves.zip(spans))
        .map(|((leaf, column), span)| split(fetcher, leaf, column, span))
        .collect()
}

fn whole(leaf: &Leaf, group: &Group) -> Range<Mark> {
    let mark = |offset, row| Mark { offset, row };
    mark(leaf.bytes.start, 0)..mark(leaf.bytes.end, group.rows)
}

/// For each leaf, the nearest marks that enclose `rows`.
fn locate(
    file: &dyn File,
    fetcher: &mut Fetcher,
    footer: &Footer,
    group: &Group,
    rows: &Range<u64>,
) -> Result<Vec<Range<Mark>>> {
    let maps = file.kept().get::<PageMaps>();
    let key = |leaf: &Leaf| (file.location().to_owned(), footer.digest, leaf.bytes.start);
    // Fetch small leaves whole: neighbours then share a request, which beats a part of each.
    let cost = fetcher.request_cost();
    let small = group.leaves.iter().filter(|leaf| leaf.stored() <= cost);
    let unknown = (group.leaves.iter()).filter(|leaf| maps.get(&key(leaf)).is_none());
    let indexes = unknown.filter_map(|leaf| leaf.offset_index.clone());
    fetcher.prefetch(small.map(|leaf| leaf.bytes.clone()).chain(indexes))?;

    let mut spans = Vec::new();
    for (leaf, column) in group.leaves.iter().zip(footer.columns.descriptors()) {
        let keep = |shared: &Arc<Mutex<PageMap>>, map: &PageMap| {
            let entry = 2 * file.location().len() + 256;
            let bytes = entry + map.marks.capacity() * size_of::<Mark>();
            maps.put(key(leaf), shared.clone(), bytes, file.kept().budget() / 3);
        };
        let shared = match maps.get(&key(leaf)) {
            Some(shared) => shared,
            None => Arc::new(Mutex::new(PageMap::begin(fetcher, leaf, group)?)),
        };
        // Other threads wait for this walk, which is quicker than walking the same pages again.
        let mut map = shared.lock();
        keep(&shared, &map);
        map.walk(fetcher, leaf, column, group, rows.start)?;
        let start = map.marks[map.marks.partition_point(|mark| mark.row <= rows.start) - 1];
        if map.reached() < rows.end {
            // The pages ahead are wanted whole, so one request brings them and their headers.
            let left = rows.end.saturating_sub(map.next.row);
            let page = leaf.stored().checked_div(leaf.pages).unwrap_or(0);
            let guess = share(leaf.stored(), left, group.rows) + page.min(STRIDE_BYTES);
            let end = leaf.bytes.end.min(map.next.offset + guess + HEADER_BYTES);
            fetcher.prefetch(iter::once(start.offset..end))?;
            map.walk(fetcher, leaf, column, group, rows.end)?;
        }
        spans.push(start..map.marks[map.marks.partition_point(|mark| mark.row < rows.end)]);
        keep(&shared, &map);
    }
    Ok(spans)
}

impl PageMap {
    fn begin(fetcher: &mut Fetcher, leaf: &Leaf, group: &Group) -> Result<PageMap> {
        let Range { start, end } = whole(leaf, group);
        let Some(place) = leaf.offset_index.clone() else {
            return Ok(PageMap {
                marks: vec![start],
                next: start,
            });
        };
        let (offset, bytes) = (place.start, fetcher.get(place, 0)?);
        let index = contain(offset, "a page index", || decode_offset_index(&bytes))?;
        let marks = index.page_locations().iter().map(|page| Mark {
            offset: page.offset as u64,
            row: page.first_row_index as u64,
        });
        let marks: Vec<_> = marks.chain([end]).collect();
        let is_sound = marks[0].row == 0
            && marks[0].offset >= start.offset
            && marks
                .is_sorted_by(|left, right| left.offset < right.offset && left.row <= right.row);
        if !is_sound {
            return Err(malformed(offset, "a page index is out of order"));
        }
        Ok(PageMap { marks, next: end })
    }

    fn reached(&self) -> u64 {
        self.marks.last().map_or(0, |mark| mark.row)
    }

    /// Reads page headers until the map has a mark at `row` or after it.
    fn walk(
        &mut self,
        fetcher: &mut Fetcher,
        leaf: &Leaf,
        column: &ColumnDescPtr,
        group: &Group,
        row: u64,
    ) -> Result<()> {
        let end = leaf.bytes.end;
        let mut stride = HEADER_BYTES;
        while self.reached() < row {
            let here = self.next;
            if here.offset == end {
                return Err(miscounted(leaf.bytes.start, column));
            }
            let header = Header::read(
                fetcher,
                leaf,
                here.offset..end,
                end.min(here.offset + stride),
            )?;
            let (offset, told) = (header.bytes.end, header.rows(leaf));
            let starts = match told {
                Some(rows) => Starts {
                    rows,
                    continues_row: false,
                },
                None => {
                    let ahead = end.min(offset + STRIDE_BYTES);
                    let page = StoredPage::fetch(fetcher, leaf, header, ahead)?.open(column)?;
                    let starts = levels::count_rows(&page, column);
                    starts.ok_or_else(|| miscounted(here.offset, column))?
                }
            };
            let next = Mark {
                offset,
                row: here.row + starts.rows,
            };
            if next.row > group.rows || (offset == end && next.row < group.rows) {
                return Err(miscounted(here.offset, column));
            }
            if told.is_none() && !starts.continues_row && here.row > self.reached() {
                self.marks.push(here);
            }
            if (told.is_some() && starts.rows > 0) || offset == end {
                self.marks.push(next);
            }
            self.next = next;
            let cost = fetcher.request_cost();
            stride = if offset - here.offset < cost {
                4 * cost
            } else {
                HEADER_BYTES
            };
        }
        Ok(())
    }
}

/// Splits `span` into pages, and puts the dictionary in front if they need it.
fn split(
    fetcher: &mut Fetcher,
    leaf: &Leaf,
    column: &ColumnDescPtr,
    span: Range<Mark>,
) -> Result<Pages> {
    let (mut pages, mut offset) = (VecDeque::new(), span.start.offset);
    let mut rows = Some(0);
    while offset < span.end.offset {
        let header = Header::read(fetcher, leaf, offset..span.end.offset, 0)?;
        offset = header.bytes.end;
        rows = rows
            .zip(header.rows(leaf))
            .map(|(before, more)| before + more);
        // The crate would take an empty page for the column's end.
        if header.values > 0 || header.is_dictionary() {
            pages.push_back(StoredPage::fetch(fetcher, leaf, header, 0)?);
        }
    }
    if rows.is_some_and(|rows| rows != span.end.row - span.start.row) {
        return Err(miscounted(span.start.offset, column));
    }
    let has_dictionary = pages
        .front()
        .is_some_and(|page| page.header.is_dictionary());
    if !has_dictionary && pages.iter().any(|page| page.header.needs_dictionary()) {
        let ahead = leaf.data_offset.min(leaf.bytes.start + STRIDE_BYTES);
        let header = Header::read(fetcher, leaf, leaf.bytes.clone(), ahead)?;
        if !header.is_dictionary() {
            let cause = format!("column {} lacks its dictionary", column.path());
            return Err(malformed(leaf.bytes.start, cause));
        }
        pages.push_front(StoredPage::fetch(fetcher, leaf, header, 0)?);
    }
    Ok(Pages {
        rows_before: span.start.row,
        pages,
    })
}

fn miscounted(offset: u64, column: &ColumnDescPtr) -> Error {
    let name = column.path();
    malformed(
        offset,
        format!("the pages of column {name} do not hold the rows that they should"),
    )
}
