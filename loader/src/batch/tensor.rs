//! A tensor whose numbers still lie in their chunks. They are copied once, into the caller's buffer.

use std::borrow::Cow;

use croupier_records::{Number, Stored};

use super::Column;

/// The parts of one tensor, as little-endian bytes.
#[derive(Debug)]
pub struct Tensor<'a> {
    /// The type of the items, as PyTorch and NumPy name it.
    pub dtype: Cow<'static, str>,
    /// The size of each dimension.
    pub shape: Vec<usize>,
    /// The items' bytes, in order. Integers that must be widened to int64 come with their type.
    pub(super) parts: Vec<(Cow<'a, [u8]>, Option<Stored>)>,
}

impl Tensor<'_> {
    /// The size of the buffer that the tensor needs.
    pub fn bytes(&self) -> usize {
        self.parts.iter().map(|(bytes, it)| size(bytes, *it)).sum()
    }

    /// Fills a buffer of [`bytes`](Self::bytes) bytes.
    pub fn write(&self, mut out: &mut [u8]) {
        for (bytes, narrow) in &self.parts {
            let target;
            (target, out) = out.split_at_mut(size(bytes, *narrow));
            match narrow {
                None => target.copy_from_slice(bytes),
                Some(stored) => widen(bytes, *stored, target.as_chunks_mut().0, i64::to_le_bytes),
            }
        }
    }

    pub(super) fn into_owned(self) -> Tensor<'static> {
        let owned = |(bytes, narrow): (Cow<[u8]>, _)| (bytes.into_owned().into(), narrow);
        Tensor {
            dtype: self.dtype,
            shape: self.shape,
            parts: self.parts.into_iter().map(owned).collect(),
        }
    }
}

fn size(bytes: &[u8], narrow: Option<Stored>) -> usize {
    narrow.map_or(bytes.len(), |it| bytes.len() / it.bytes * size_of::<i64>())
}

/// Fills `out` with the integers in `bytes`, each as `store` gives it.
pub(super) fn widen<T>(bytes: &[u8], stored: Stored, out: &mut [T], store: impl Fn(i64) -> T) {
    macro_rules! each {
        ($kind:ty) => {
            for (target, item) in out.iter_mut().zip(bytes.as_chunks().0) {
                *target = store(<$kind>::from_le_bytes(*item) as _);
            }
        };
    }
    match (stored.bytes, stored.is_unsigned) {
        (1, true) => each!(u8),
        (2, true) => each!(u16),
        (4, true) => each!(u32),
        (1, false) => each!(i8),
        (2, false) => each!(i16),
        (4, false) => each!(i32),
        _ => each!(i64),
    }
}

/// The lengths of a column's lists, level by level.
#[derive(Default)]
pub(super) struct Lengths {
    outer: Vec<usize>,
    /// The length at each deeper level. In a tensor, all lists of a level are equally long.
    inner: Vec<Option<usize>>,
    is_irregular: bool,
}

impl Lengths {
    pub fn see(&mut self, level: usize, length: usize) {
        let Some(inner) = level.checked_sub(1) else {
            return self.outer.push(length);
        };
        self.inner.resize(self.inner.len().max(level), None);
        self.is_irregular |= *self.inner[inner].get_or_insert(length) != length;
    }

    /// The column of `rows` rows with these numbers. `None` if a row is no tensor.
    pub fn column<'a>(
        self,
        rows: usize,
        number: Number,
        parts: Vec<(Cow<'a, [u8]>, Option<Stored>)>,
    ) -> Option<Column<'a>> {
        let dtype = match number {
            Number::Bool => "bool",
            Number::Int => "int64",
            Number::F16 => "float16",
            Number::Object => return None,
            Number::F32 => "float32",
            Number::F64 => "float64",
        };
        let inner = self.inner.into_iter().flatten().collect();
        (!self.is_irregular).then(|| shaped(dtype.into(), rows, self.outer, inner, parts))
    }
}

fn shaped<'a>(
    dtype: Cow<'static, str>,
    rows: usize,
    lengths: Vec<usize>,
    inner: Vec<usize>,
    parts: Vec<(Cow<'a, [u8]>, Option<Stored>)>,
) -> Column<'a> {
    let is_ragged = lengths.iter().any(|length| *length != lengths[0]);
    let outer = match is_ragged {
        true => vec![lengths.iter().sum()],
        false => [rows].into_iter().chain(lengths.first().copied()).collect(),
    };
    let shape = [outer, inner].concat();
    let tensor = Tensor {
        dtype,
        shape,
        parts,
    };
    match is_ragged {
        true => Column::Ragged(tensor, lengths),
        false => Column::Tensor(tensor),
    }
}

/// The type of an array's items, its width, and the array's shape, as in `(3,32,32)uint8`.
pub(super) fn parse_dtype(dtype: &str) -> (&str, usize, Vec<usize>) {
    let (shape, name) = dtype.rsplit_once(')').unwrap_or(("", dtype));
    let bits = name
        .trim_start_matches(char::is_alphabetic)
        .parse()
        .unwrap_or(8);
    let sizes = shape.trim_start_matches('(').split(',');
    let shape = sizes.filter_map(|size| size.parse().ok()).collect();
    (name, (bits / 8_usize).max(1), shape)
}

/// Arrays keep their own type, since pictures and tokens would take several times the memory as int64.
pub(super) fn of_arrays<'a>(arrays: Vec<Cow<'a, [u8]>>, dtype: &str) -> Column<'a> {
    let (name, width, shape) = parse_dtype(dtype);
    let lengths = match shape.is_empty() {
        true => arrays.iter().map(|array| array.len() / width).collect(),
        false => Vec::new(),
    };
    let rows = arrays.len();
    let parts = arrays.into_iter().map(|array| (array, None)).collect();
    shaped(name.to_owned().into(), rows, lengths, shape, parts)
}
