//! Guesses from a footer how much memory values take as MessagePack.
//!
//! Chunks are cut by these guesses, and positions depend on the cuts, so they can never change.

use parquet::basic::{ConvertedType, Encoding, LogicalType, PageType, Type};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;

/// A time, a decimal or a UUID, with its header.
const EXTENSION_BYTES: u64 = 18;
const STRING_HEADER_BYTES: u64 = 2;
/// The most that a dictionary's string counts as, if nothing tells its length. Writers leave out
/// the statistics of long strings, and a guess that is far too low would make a chunk unreadable.
const UNKNOWN_STRING_BYTES: u64 = 1024;

pub(super) fn of_values(leaf: &ColumnChunkMetaData) -> u64 {
    let (column, values) = (leaf.column_descr(), leaf.num_values() as u64);
    let is_extension = matches!(
        column.logical_type_ref(),
        Some(LogicalType::Time(_) | LogicalType::Timestamp(_) | LogicalType::Uuid)
    ) || column.converted_type() == ConvertedType::DECIMAL;
    let each = match leaf.column_type() {
        _ if is_extension => EXTENSION_BYTES,
        Type::INT96 => EXTENSION_BYTES,
        Type::BOOLEAN => 1,
        Type::INT32 => widest_integer(leaf).unwrap_or(5),
        Type::INT64 => widest_integer(leaf).unwrap_or(9),
        Type::FLOAT => 5,
        Type::DOUBLE => 9,
        Type::FIXED_LEN_BYTE_ARRAY => STRING_HEADER_BYTES + column.type_length().max(0) as u64,
        Type::BYTE_ARRAY => STRING_HEADER_BYTES,
    };
    // The last term limits what a chunk fetches to about 8 times its size, whatever the counts say.
    (values.saturating_mul(each))
        .saturating_add(string_bytes(leaf))
        .max(leaf.compressed_size() as u64 / 8)
}

/// How many data pages there are in each encoding, if the footer says.
pub(super) fn data_pages(leaf: &ColumnChunkMetaData) -> impl Iterator<Item = (Encoding, u64)> {
    (leaf.page_encoding_stats().into_iter().flatten())
        .filter(|pages| pages.page_type != PageType::DICTIONARY_PAGE)
        .map(|pages| (pages.encoding, pages.count.max(0) as u64))
}

fn widest_integer(leaf: &ColumnChunkMetaData) -> Option<u64> {
    let (least, most) = match leaf.statistics()? {
        Statistics::Int32(range) => ((*range.min_opt()?).into(), (*range.max_opt()?).into()),
        Statistics::Int64(range) => (*range.min_opt()?, *range.max_opt()?),
        _ => return None,
    };
    let width = |number: i64| match number {
        -32..128 => 1,
        -128..256 => 2,
        -32_768..65_536 => 3,
        -0x8000_0000..0x1_0000_0000 => 5,
        _ => 9,
    };
    Some(width(least).max(width(most)))
}

fn string_bytes(leaf: &ColumnChunkMetaData) -> u64 {
    if leaf.column_type() != Type::BYTE_ARRAY {
        return 0;
    }
    if let Some(Ok(exact)) = leaf.unencoded_byte_array_data_bytes().map(u64::try_from) {
        return exact;
    }
    let encoded = leaf.uncompressed_size() as u64;
    let shares_bytes = |encoding| {
        use Encoding::{DELTA_BYTE_ARRAY, PLAIN_DICTIONARY, RLE_DICTIONARY};
        matches!(
            encoding,
            PLAIN_DICTIONARY | RLE_DICTIONARY | DELTA_BYTE_ARRAY
        )
    };
    // A writer that fell back from its dictionary has stored most strings in full.
    if !leaf.encodings().any(shares_bytes)
        || data_pages(leaf).any(|(encoding, _)| !shares_bytes(encoding))
    {
        return encoded;
    }
    let statistics = leaf.statistics();
    let typical = statistics
        .and_then(|range| Some(range.min_bytes_opt()?.len() + range.max_bytes_opt()?.len()))
        .map_or(encoded.min(UNKNOWN_STRING_BYTES), |both| both as u64 / 2);
    let nulls = statistics.and_then(Statistics::null_count_opt).unwrap_or(0);
    let strings = (leaf.num_values() as u64).saturating_sub(nulls);
    encoded.max(strings.saturating_mul(typical))
}
