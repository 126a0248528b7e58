//! Gathered columns, as Python's values.

use std::borrow::Cow;

use croupier_loader::batch::{Column, Tensor};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyDict, PyList};

use crate::values::unpack_row;

/// Copies of this size release the GIL. A shorter copy is not worth the wait to get the GIL back.
const LONG_COPY_BYTES: usize = 256 << 10;

/// Converts a column. `of_buffer` makes a tensor or an array from a buffer, a dtype, a shape and,
/// for a ragged column, the rows' lengths.
pub fn convert<'py>(of_buffer: &Bound<'py, PyAny>, column: Column) -> PyResult<Bound<'py, PyAny>> {
    let py = of_buffer.py();
    let list = |values: Vec<Cow<[u8]>>, make: &dyn Fn(&[u8]) -> PyResult<Bound<'py, PyAny>>| {
        let values: PyResult<Vec<_>> = values.iter().map(|value| make(value)).collect();
        Ok(PyList::new(py, values?)?.into_any())
    };
    match column {
        Column::Tensor(numbers) => tensor(of_buffer, &numbers, None),
        Column::Ragged(numbers, lengths) => tensor(of_buffer, &numbers, Some(lengths)),
        Column::Values(values) => list(values, &|value| unpack_row(py, value)),
        Column::Bytes(values) => list(values, &|value| Ok(PyBytes::new(py, value).into_any())),
        Column::Struct(fields) => {
            let dict = PyDict::new(py);
            for (key, column) in fields {
                dict.set_item(unpack_row(py, &key)?, convert(of_buffer, column)?)?;
            }
            Ok(dict.into_any())
        }
    }
}

fn tensor<'py>(
    of_buffer: &Bound<'py, PyAny>,
    numbers: &Tensor,
    lengths: Option<Vec<usize>>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = of_buffer.py();
    let buffer = PyByteArray::new_with(py, numbers.bytes(), |out| {
        match out.len() < LONG_COPY_BYTES {
            true => numbers.write(out),
            false => py.detach(|| numbers.write(out)),
        }
        Ok(())
    })?;
    of_buffer.call1((buffer, &*numbers.dtype, &numbers.shape, lengths))
}
