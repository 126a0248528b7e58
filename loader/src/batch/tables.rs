//! Gathers rows of tables. A shuffled chunk is kept in its pass's order, so the rows come in runs.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use croupier_records::{Number, Schema, Table, Values};

use super::tensor::Lengths;
use super::{Column, Record, packed_key, values};

/// The batch's columns, or `None` unless all records are rows of tables.
pub(super) fn gather<'a>(records: &[&'a Record], schema: &Schema) -> Option<Column<'a>> {
    let mut runs: Vec<(&'a Arc<Table>, Range<usize>)> = Vec::new();
    for record in records {
        let Record::Row(table, row) = record else {
            return None;
        };
        match runs.last_mut() {
            Some((last, rows)) if Arc::ptr_eq(last, table) && rows.end == *row => rows.end += 1,
            _ => runs.push((table, *row..row + 1)),
        }
    }
    let mut names: Vec<&str> = Vec::new();
    let stored = runs.iter().flat_map(|(table, _)| {
        let columns = table.columns().iter();
        columns.map(|(name, _)| &**name).enumerate()
    });
    let expected = schema.1.iter().map(|(name, _)| name.as_str()).enumerate();
    for (at, name) in stored.chain(expected) {
        if names.get(at) != Some(&name) && !names.contains(&name) {
            names.push(name);
        }
    }
    let column = |(at, name): (usize, &&str)| {
        let parts = runs.iter().map(|(table, rows)| {
            let mut columns = table.columns().get(at).into_iter().chain(table.columns());
            let found = columns.find(|(known, _)| **known == **name);
            (found.map(|(_, values)| values), rows.clone())
        });
        let (parts, schema): (Vec<_>, _) = (parts.collect(), schema.field(name.as_bytes(), at));
        let column = of_numbers(&parts, records.len(), schema);
        let column = column.unwrap_or_else(|| values::gather(packed(&parts), schema));
        (packed_key(name), column)
    };
    Some(Column::Struct(
        names.iter().enumerate().map(column).collect(),
    ))
}

/// Some rows of a column, which their table may lack.
type ColumnSlice<'a> = (Option<&'a Values>, Range<usize>);

/// `None` unless all parts have numbers of the column's type, in lists that make tensors.
fn of_numbers<'a>(parts: &[ColumnSlice<'a>], rows: usize, schema: &Schema) -> Option<Column<'a>> {
    let (mut lengths, mut items) = (Lengths::default(), Vec::with_capacity(parts.len()));
    let (mut number, mut depth) = (schema.0, None);
    for (values, rows) in parts {
        let Some(Values::Numbers(numbers)) = values else {
            return None;
        };
        let stored = numbers.stored();
        if *number.get_or_insert(stored.number) != stored.number
            || *depth.get_or_insert(numbers.depth()) != numbers.depth()
        {
            return None;
        }
        let bytes = numbers.items(rows.clone(), |level, length| lengths.see(level, length));
        let is_narrow = stored.number == Number::Int && stored.bytes < size_of::<i64>();
        items.push((bytes.into(), is_narrow.then_some(stored)));
    }
    lengths.column(rows, number?, items)
}

fn packed<'a>(parts: &[ColumnSlice<'a>]) -> Vec<Cow<'a, [u8]>> {
    let value = |values: Option<&'a Values>, row| match values {
        None => Cow::Borrowed(values::NIL),
        Some(Values::Packed(block)) => block.get(row).into(),
        Some(Values::Constant(value)) => value.into(),
        Some(numbers) => {
            let mut value = Vec::new();
            numbers.pack(row, &mut value);
            value.into()
        }
    };
    let values = parts.iter();
    (values.flat_map(|(values, rows)| rows.clone().map(|row| value(*values, row)))).collect()
}
