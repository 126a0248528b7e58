//! Counts what is in a decompressed page, without decoding its values.

use parquet::basic::Encoding;
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;

use super::thrift::Cursor;

/// The rows that start in a page.
#[derive(Default)]
pub(super) struct Starts {
    pub rows: u64,
    /// Whether the page's first values belong to a row of the page before.
    pub continues_row: bool,
}

/// Counts the rows that start in a page: one at each repetition level of 0. `None` unless `page` is
/// a version 1 data page with valid RLE levels.
pub(super) fn count_rows(page: &Page, column: &ColumnDescriptor) -> Option<Starts> {
    let Page::DataPage {
        buf,
        rep_level_encoding: Encoding::RLE,
        ..
    } = page
    else {
        return None;
    };
    let mut cursor = Cursor::new(with_length(&mut Cursor::new(buf))?);
    let (width, values) = (bit_width(column.max_rep_level()), page.num_values().into());
    let (mut starts, mut seen) = (Starts::default(), 0_u64);
    while seen < values {
        let run = cursor.varint()?;
        let (is_packed, length) = (run % 2 == 1, run / 2);
        if is_packed {
            let count = length.checked_mul(8)?.min(values - seen);
            let bits = cursor.take((count * width).div_ceil(8))?;
            let is_clear = |bit: u64| (bits[(bit / 8) as usize] >> (bit % 8)) & 1 == 0;
            let is_start = |level: &u64| (level * width..(level + 1) * width).all(is_clear);
            starts.continues_row |= seen == 0 && count > 0 && !is_start(&0);
            starts.rows += (0..count).filter(is_start).count() as u64;
            seen += count;
        } else {
            let count = length.min(values - seen);
            let is_start = cursor
                .take(width.div_ceil(8))?
                .iter()
                .all(|byte| *byte == 0);
            starts.continues_row |= seen == 0 && count > 0 && !is_start;
            starts.rows += if is_start { count } else { 0 };
            seen += count;
        }
    }
    Some(starts)
}

/// Checks the counts that open delta-encoded strings, since the `parquet` crate allocates for them
/// unchecked. `None` if a count exceeds the page's values.
pub(super) fn check_lengths(page: &Page, column: &ColumnDescriptor) -> Option<()> {
    let has_prefixes = match page.encoding() {
        Encoding::DELTA_BYTE_ARRAY => true,
        Encoding::DELTA_LENGTH_BYTE_ARRAY => false,
        _ => return Some(()),
    };
    let (mut cursor, values) = (Cursor::new(page.buffer()), u64::from(page.num_values()));
    match *page {
        Page::DataPage {
            rep_level_encoding,
            def_level_encoding,
            ..
        } => {
            for (most, encoding) in [
                (column.max_rep_level(), rep_level_encoding),
                (column.max_def_level(), def_level_encoding),
            ] {
                match encoding {
                    Encoding::RLE if most > 0 => with_length(&mut cursor)?,
                    _ => cursor.take((values * bit_width(most)).div_ceil(8))?,
                };
            }
        }
        Page::DataPageV2 {
            rep_levels_byte_len,
            def_levels_byte_len,
            ..
        } => {
            cursor.take(u64::from(rep_levels_byte_len) + u64::from(def_levels_byte_len))?;
        }
        Page::DictionaryPage { .. } => return None,
    }
    // A page of nulls may end here.
    if cursor.position == page.buffer().len() {
        return Some(());
    }
    let (block, miniblocks, count) = delta_header(&mut cursor, values)?;
    if !has_prefixes {
        return Some(());
    }
    let each = block.checked_div(miniblocks).filter(|each| *each > 0)?;
    let mut left = count.saturating_sub(1);
    while left > 0 {
        cursor.varint()?;
        for width in cursor.take(miniblocks)? {
            if left > 0 {
                cursor.take(each.checked_mul((*width).into())? / 8)?;
                left = left.saturating_sub(each);
            }
        }
    }
    delta_header(&mut cursor, values).map(drop)
}

/// The values in a block, the miniblocks in a block, and the values in all.
fn delta_header(cursor: &mut Cursor, most: u64) -> Option<(u64, u64, u64)> {
    let (block, miniblocks, count) = (cursor.varint()?, cursor.varint()?, cursor.varint()?);
    let _first_value = cursor.varint()?;
    (count <= most && miniblocks <= u16::MAX.into()).then_some((block, miniblocks, count))
}

fn with_length<'a>(cursor: &mut Cursor<'a>) -> Option<&'a [u8]> {
    let length = u32::from_le_bytes(*cursor.take(4)?.first_chunk()?);
    cursor.take(length.into())
}

fn bit_width(most: i16) -> u64 {
    (i16::BITS - most.leading_zeros()).into()
}
