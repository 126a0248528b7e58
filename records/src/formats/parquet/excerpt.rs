//! Reads only the part of a long footer that a chunk needs.
//!
//! A shuffled pass takes one chunk from one file and the next from another, so no cache of footers
//! helps. A footer is a *head* with the schema, a description of each row group, and a *tail* with
//! the metadata. Head, tail and the chunk's own descriptions make a short footer.

use std::ops::Range;

use super::fetch::Fetcher;
use super::footer::{Footer, RawFooter, TRAILER_BYTES};
use super::thrift::{Cursor, struct_list_header};
use crate::error::{Error, Result};
use crate::indexes::index::Chunk;

/// A shorter footer is read whole, and cached.
const LEAST_FOOTER_BYTES: usize = 256 << 10;

/// Gives each chunk a hint at its excerpt, and the excerpt's checksum.
pub(super) fn add_hints(chunks: &mut [Chunk], footer: &Footer, raw: &[u8]) {
    let (head, tail) = (footer.group_list.start, raw.len() - footer.group_list.end);
    if raw.len() < LEAST_FOOTER_BYTES || head + tail > raw.len() / 2 {
        return;
    }
    let ends =
        crc32fast::Hasher::new_with_initial(checksum([&raw[..head], &raw[raw.len() - tail..]]));
    for chunk in chunks {
        let Some(groups @ [first, ..]) = footer.groups_of(chunk) else {
            continue;
        };
        let Ok(rows_before) = u32::try_from(chunk.offset - first.first_row) else {
            continue;
        };
        let Range { start, end } = Footer::descriptions(groups);
        let (start, length) = ((start - footer.offset) as usize, (end - start) as usize);
        let mut hasher = ends.clone();
        hasher.update(&raw[start..start + length]);
        let [all, head, tail, start, length] =
            [raw.len(), head, tail, start, length].map(|it| it as u32);
        chunk.hint = Some([all, head, tail, start, length, rows_before]);
        chunk.checksum = Some(hasher.finalize());
    }
}

/// A footer that has only the row groups of `chunk`.
pub(super) fn read(
    fetcher: &mut Fetcher,
    file_size: u64,
    chunk: &Chunk,
    hint: [u32; 6],
    columns: &[String],
) -> Result<Footer> {
    let [all, head, tail, start, length, rows_before] = hint.map(u64::from);
    let offset = file_size.saturating_sub(TRAILER_BYTES + all);
    let differs = || Error::changed(offset, "its footer differs");
    if offset == 0 || head.max(tail).max(start + length) > all || rows_before > chunk.offset {
        return Err(differs());
    }
    let ranges = [0..head, all - tail..all, start..start + length];
    let ranges = ranges.map(|range| offset + range.start..offset + range.end);
    fetcher.prefetch(ranges.clone())?;
    let [head, tail, groups] = ranges.map(|range| fetcher.get(range, 0));
    let (head, tail, groups) = (head?, tail?, groups?);
    if Some(checksum([&head, &tail, &groups])) != chunk.checksum {
        return Err(differs());
    }
    let (mut cursor, mut count) = (Cursor::new(&groups), 0);
    while cursor.position < groups.len() {
        let skipped = cursor.fields(|cursor, _, kind| cursor.skip(kind));
        count += skipped.map(|()| 1).ok_or_else(differs)?;
    }
    let raw = RawFooter {
        offset,
        digest: chunk.digest,
        bytes: [&head[..], &struct_list_header(count), &groups, &tail].concat(),
    };
    Footer::parse(&raw, columns, Some(chunk.offset - rows_before))?.ok_or_else(differs)
}

fn checksum<const PARTS: usize>(parts: [&[u8]; PARTS]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}
