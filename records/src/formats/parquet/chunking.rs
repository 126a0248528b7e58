//! Cuts a file into chunks. Positions depend on the cuts, so the rules here can never change.
//!
//! Small row groups are joined and large ones divided, to approach a *target* of memory for a
//! chunk's decoded rows. A file of 600 MiB should have 100 chunks. If its rows take 1,200 MiB, the
//! target is 12 MiB:
//!
//! ```text
//! row groups                    chunks
//! 5, 5, 5 and 5 MiB             15 MiB, then 5 MiB   a chunk grows while it is below the target
//! 20 MiB                        20 MiB               under twice the target, a group stays whole
//! 60 MiB of 100,000 rows        5 of 20,000 rows     if its pages are small
//! ```
//!
//! A group is divided by its rows' average size, so a chunk of unusually long rows takes more.

use super::footer::{Footer, Group, Leaf};
use crate::error::Result;
use crate::formats::Meter;
use crate::formats::columnar::contain::malformed;
use crate::indexes::index::Chunk;
use crate::limits::{MAX_CHUNK_BYTES, too_large};

/// A large file gets a chunk for each this many stored bytes, so 100 TB make 16 million chunks.
const STORED_BYTES: u64 = 6 << 20;
/// A small file aims at this many chunks instead, so that it shuffles better.
const CHUNKS_PER_FILE: u64 = 16;
/// Bounds on the target. A chunk can take up to twice the target.
const MIN_TARGET_BYTES: u64 = 1 << 20;
const MAX_TARGET_BYTES: u64 = 32 << 20;
/// A chunk grows up to this size to hold a whole page, which is decompressed as one.
const MAX_BYTES_FOR_PAGES: u64 = 128 << 20;
/// The most bytes of a row group that may be decompressed only to find a row.
const MAX_SEARCHED_BYTES: u64 = 128 << 20;
/// Of one file. A damaged footer of a few bytes can claim any number of rows.
const MAX_CHUNKS: u64 = 1 << 20;

/// Joins small row groups, and divides large ones.
pub(super) fn cut(footer: &Footer, file_size: u64, meter: &mut dyn Meter) -> Result<Vec<Chunk>> {
    let total = (footer.groups.iter()).fold(0, |total, group| group.size.saturating_add(total));
    let target = (total / (file_size / STORED_BYTES).max(CHUNKS_PER_FILE))
        .clamp(MIN_TARGET_BYTES, MAX_TARGET_BYTES);
    if total / target > MAX_CHUNKS {
        let cause = format!("the footer claims rows of {} GiB in all", total >> 30);
        return Err(malformed(footer.offset, cause));
    }
    let mut chunks: Vec<Chunk> = Vec::new();
    let mut last_is_whole = false;
    for group in &footer.groups {
        if group.size / group.rows > MAX_CHUNK_BYTES as u64 {
            return Err(too_large(footer.offset, "a row runs"));
        }
        let step = rows_per_part(group, target);
        let may_join = std::mem::replace(&mut last_is_whole, step == group.rows) && last_is_whole;
        if let Some(last) = chunks.last_mut()
            && may_join
            && last.size < target
            && last.size + group.size <= 2 * target
        {
            last.size += group.size;
            last.records += group.rows as u32;
            continue;
        }
        for first in (0..group.rows).step_by(step as usize) {
            let rows = step.min(group.rows - first);
            meter.count_chunk()?;
            chunks.push(Chunk {
                offset: group.first_row + first,
                size: share(group.size, rows, group.rows),
                records: rows as u32,
                digest: footer.digest,
                checksum: None,
                hint: None,
            });
        }
    }
    Ok(chunks)
}

/// How many rows each chunk of `group` gets: all of them, if the group stays whole.
fn rows_per_part(group: &Group, target: u64) -> u64 {
    let page = |leaf: &Leaf| leaf.uncompressed.checked_div(leaf.pages).unwrap_or(0);
    let largest = group.leaves.iter().max_by_key(|leaf| page(leaf));
    if let Some(leaf) = largest.filter(|leaf| page(leaf) > target) {
        // Writers look at a page's size only every 1,024 values or so, and large values make large
        // pages. Where that explains the count of pages, cut between them.
        let rows = group
            .rows
            .div_ceil(leaf.pages)
            .next_power_of_two()
            .min(group.rows);
        if group.rows.div_ceil(rows) == leaf.pages
            && share(group.size, rows, group.rows) <= MAX_BYTES_FOR_PAGES
        {
            return rows;
        }
    }
    let pages = group.leaves.iter().map(page).fold(0, u64::saturating_add);
    let target = target.max(pages.min(MAX_BYTES_FOR_PAGES / 2));
    group.rows.div_ceil((group.size / target).max(1))
}

/// `amount * part / whole`, without overflow.
pub(super) fn share(amount: u64, part: u64, whole: u64) -> u64 {
    (u128::from(amount) * u128::from(part) / u128::from(whole)) as u64
}

/// Whether the file must be read in order. Without a page index, finding a row in a list column
/// means decompressing all earlier pages, which is too slow past [`MAX_SEARCHED_BYTES`].
pub(super) fn is_streamed(footer: &Footer) -> bool {
    footer.groups.iter().any(|group| {
        let lists = (group.leaves.iter()).filter(|leaf| leaf.is_repeated);
        let searched = lists.filter(|leaf| leaf.offset_index.is_none());
        searched.fold(0, |bytes, leaf| leaf.uncompressed.saturating_add(bytes)) > MAX_SEARCHED_BYTES
    })
}
