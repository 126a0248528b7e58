//! Gathers MessagePack values, by the same rules as the columns of a table.

use std::borrow::Cow;
use std::collections::HashMap;

use croupier_records::{Number, Schema};
use half::f16;
use rmp::Marker;
use rmpv::ValueRef;
use rmpv::decode::{read_value_ref, read_value_ref_with_max_depth};

use super::tensor::Lengths;
use super::{Column, packed_key};

pub(super) const NIL: &[u8] = &[0xc0];
/// Deeper values stay Python's values, so that no row can overflow the stack.
const MAX_DEPTH: usize = 64;

pub(super) fn gather<'a>(values: Vec<Cow<'a, [u8]>>, schema: &Schema) -> Column<'a> {
    let borrowed = values.iter().map(|value| match value {
        Cow::Borrowed(value) => Some(*value),
        Cow::Owned(_) => None,
    });
    match borrowed.collect() {
        Some(values) => column(values, schema),
        None => owned(column(values.iter().map(AsRef::as_ref).collect(), schema)),
    }
}

fn column<'a>(values: Vec<&'a [u8]>, schema: &Schema) -> Column<'a> {
    use Marker::*;
    let marker = values.first().and_then(|value| value.first());
    let column = match marker.map(|byte| Marker::from_u8(*byte)) {
        _ if schema.0 == Some(Number::Object) => None,
        Some(FixMap(_) | Map16 | Map32) => of_maps(&values, schema),
        Some(FixStr(_) | Str8 | Str16 | Str32) => None,
        _ => of_numbers(&values, schema),
    };
    column.unwrap_or_else(|| Column::Values(values.into_iter().map(Cow::Borrowed).collect()))
}

/// A key that only some maps have is nil in the others.
fn of_maps<'a>(maps: &[&'a [u8]], schema: &Schema) -> Option<Column<'a>> {
    let mut fields: Vec<(&[u8], Vec<&'a [u8]>)> = Vec::new();
    let mut places = HashMap::new();
    for (row, mut rest) in maps.iter().copied().enumerate() {
        for at in 0..rmp::decode::read_map_len(&mut rest).ok()? as usize {
            let (key, value) = (take_value(&mut rest)?, take_value(&mut rest)?);
            let at = match fields.get(at) {
                Some((known, _)) if *known == key => at,
                _ => *places.entry(key).or_insert_with(|| {
                    fields.push((key, vec![NIL; maps.len()]));
                    fields.len() - 1
                }),
            };
            fields[at].1[row] = value;
        }
        // Leftover bytes mean a damaged row. Unpacking the row later reports the error.
        rest.is_empty().then_some(())?;
    }
    let columns = fields.into_iter().enumerate().map(|(at, (key, values))| {
        let name = match read_value_ref(&mut &*key) {
            Ok(ValueRef::String(name)) => name.into_bytes(),
            _ => Vec::new(),
        };
        (key.to_vec(), column(values, schema.field(&name, at)))
    });
    let mut columns: Vec<_> = columns.collect();
    for key in schema.1.iter().map(|(name, _)| packed_key(name)) {
        if !places.contains_key(&key[..]) {
            columns.push((key, Column::Values(vec![NIL.into(); maps.len()])));
        }
    }
    Some(Column::Struct(columns))
}

fn take_value<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let before = *rest;
    read_value_ref_with_max_depth(rest, MAX_DEPTH).ok()?;
    Some(&before[..before.len() - rest.len()])
}

#[derive(Default)]
struct Numbers {
    /// Each number, as an integer and as a float.
    items: Vec<(i64, f64)>,
    number: Option<Number>,
    /// How many lists enclose each number.
    depth: Option<usize>,
    deepest_list: Option<usize>,
    lengths: Lengths,
}

impl Numbers {
    fn add(&mut self, value: &ValueRef, level: usize) -> Option<()> {
        let (number, item) = match value {
            ValueRef::Array(items) => {
                self.lengths.see(level, items.len());
                self.deepest_list = self.deepest_list.max(Some(level));
                return items.iter().try_for_each(|item| self.add(item, level + 1));
            }
            ValueRef::Boolean(truth) => (Number::Bool, (i64::from(*truth), 0.0)),
            ValueRef::Integer(it) => (Number::Int, (it.as_i64()?, it.as_f64()?)),
            ValueRef::F32(float) => (Number::F32, (0, f64::from(*float))),
            ValueRef::F64(float) => (Number::F64, (0, *float)),
            _ => return None,
        };
        self.number = Some(self.number.unwrap_or(number).widest(number));
        self.items.push(item);
        (*self.depth.get_or_insert(level) == level).then_some(())
    }
}

fn of_numbers(values: &[&[u8]], schema: &Schema) -> Option<Column<'static>> {
    let mut numbers = Numbers::default();
    for mut value in values.iter().copied() {
        numbers.add(
            &read_value_ref_with_max_depth(&mut value, MAX_DEPTH).ok()?,
            0,
        )?;
    }
    if (numbers.depth).is_some_and(|depth| numbers.deepest_list >= Some(depth)) {
        return None;
    }
    let number = match (numbers.number, schema.0) {
        (Some(Number::Bool), _) => Number::Bool,
        // MessagePack has no float16, so that comes as float32.
        (Some(Number::F32), Some(Number::F16)) => Number::F16,
        (Some(seen), Some(stated)) => seen.widest(stated),
        (seen, stated) => seen.or(stated)?,
    };
    let mut bytes = Vec::with_capacity(numbers.items.len() * size_of::<i64>());
    for (integer, float) in numbers.items {
        match number {
            Number::Bool => bytes.push(integer as u8),
            Number::Int => bytes.extend(integer.to_le_bytes()),
            Number::Object => return None,
            Number::F16 => bytes.extend(f16::from_f64(float).to_le_bytes()),
            Number::F32 => bytes.extend((float as f32).to_le_bytes()),
            Number::F64 => bytes.extend(float.to_le_bytes()),
        }
    }
    (numbers.lengths).column(values.len(), number, vec![(bytes.into(), None)])
}

fn owned(column: Column) -> Column<'static> {
    let all = |list: Vec<Cow<[u8]>>| list.into_iter().map(|it| it.into_owned().into()).collect();
    match column {
        Column::Tensor(tensor) => Column::Tensor(tensor.into_owned()),
        Column::Ragged(tensor, lengths) => Column::Ragged(tensor.into_owned(), lengths),
        Column::Values(values) => Column::Values(all(values)),
        Column::Bytes(values) => Column::Bytes(all(values)),
        Column::Struct(fields) => {
            Column::Struct((fields.into_iter().map(|(key, it)| (key, owned(it)))).collect())
        }
    }
}
