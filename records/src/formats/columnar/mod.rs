//! Turns Arrow's arrays into rows or tables, for the formats that decode to them.

pub(super) mod contain;
pub(super) mod encoding;
pub(super) mod table;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, FieldRef};

/// The names of extension types.
pub(super) const UUID: &str = "arrow.uuid";
pub(super) const BOOL8: &str = "arrow.bool8";
pub(super) const INT96: &str = "croupier.int96";

/// What a list of any kind holds.
pub(super) fn item_of(list: &DataType) -> Option<&FieldRef> {
    use DataType::*;
    match list {
        List(item) | LargeList(item) | FixedSizeList(item, _) => Some(item),
        _ => None,
    }
}

/// The bounds and the items of lists of any kind. `None` too if they have 2^31 items or more.
fn lists(array: &dyn Array) -> Option<(OffsetBuffer<i32>, &ArrayRef)> {
    if let Some(lists) = array.as_list_opt::<i32>() {
        return Some((lists.offsets().clone(), lists.values()));
    }
    let (bounds, items): (Option<Vec<_>>, _) = match array.as_list_opt::<i64>() {
        Some(lists) => {
            let bounds = lists.offsets().iter().map(|at| i32::try_from(*at).ok());
            (bounds.collect(), lists.values())
        }
        None => {
            let lists = array.as_fixed_size_list_opt()?;
            let rows = 0..=i32::try_from(lists.len())
                .ok()
                .filter(|it| *it <= 1 << 28)?;
            let bounds = rows.map(|row| row.checked_mul(lists.value_length()));
            (bounds.collect(), lists.values())
        }
    };
    Some((OffsetBuffer::new(bounds?.into()), items))
}
