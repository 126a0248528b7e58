//! Turns records into Python's values: bytes, ids, dicts or arrays.

use croupier_client::{DatasetInfo, Error};
use croupier_records::{RecordKind, extension};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyByteArray, PyBytes, PyDict, PyInt, PyList, PyString, PyTuple};
use rmpv::ValueRef;

use crate::waiting::exception;

const VALUES: &str = "croupier._values";
/// Rows nest no deeper than this, and a damaged one must not overflow the stack.
const MAX_DEPTH: usize = 512;

/// What a data set's records become.
#[derive(Clone)]
pub enum Kind {
    /// The data set is a length.
    Ids,
    Records(RecordKind),
}

impl Kind {
    pub fn of(dataset: &DatasetInfo) -> Self {
        match dataset.files {
            0 => Self::Ids,
            _ => Self::Records(RecordKind::named(&dataset.record_kind)),
        }
    }

    #[inline]
    pub fn convert<'py>(
        &self,
        py: Python<'py>,
        id: u64,
        record: &[u8],
    ) -> PyResult<Bound<'py, PyAny>> {
        match self {
            Self::Ids => Ok(PyInt::new(py, id).into_any()),
            Self::Records(RecordKind::Bytes) => Ok(PyBytes::new(py, record).into_any()),
            Self::Records(RecordKind::Row) => unpack(py, record, MAX_DEPTH),
            Self::Records(RecordKind::Array(dtype)) => {
                static TO_ARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
                let to_array = TO_ARRAY.import(py, VALUES, "to_array")?;
                to_array.call1((PyByteArray::new(py, record), dtype))
            }
        }
    }
}

/// The dict of a row's bytes.
#[pyfunction]
pub fn unpack_row<'py>(py: Python<'py>, record: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    unpack(py, record, MAX_DEPTH)
}

fn unpack<'py>(py: Python<'py>, mut bytes: &[u8], depth: usize) -> PyResult<Bound<'py, PyAny>> {
    let value = rmpv::decode::read_value_ref_with_max_depth(&mut bytes, depth);
    let not_a_row = |error| exception(Error::BadData(format!("this is not a row: {error}")));
    convert(py, &value.map_err(not_a_row)?, depth)
}

fn convert<'py>(py: Python<'py>, value: &ValueRef, depth: usize) -> PyResult<Bound<'py, PyAny>> {
    match value {
        ValueRef::Nil => Ok(py.None().into_bound(py)),
        ValueRef::Boolean(truth) => truth.into_bound_py_any(py),
        ValueRef::Integer(number) => match number.as_i64() {
            Some(number) => number.into_bound_py_any(py),
            None => number.as_u64().into_bound_py_any(py),
        },
        ValueRef::F32(number) => number.into_bound_py_any(py),
        ValueRef::F64(number) => number.into_bound_py_any(py),
        ValueRef::String(text) => match text.as_str() {
            Some(text) => Ok(PyString::new(py, text).into_any()),
            // JSON can spell half of a surrogate pair.
            None => {
                PyBytes::new(py, text.as_bytes()).call_method1("decode", ("utf-8", "surrogatepass"))
            }
        },
        ValueRef::Binary(bytes) => Ok(PyBytes::new(py, bytes).into_any()),
        ValueRef::Array(items) => {
            let items = items.iter().map(|item| convert(py, item, depth));
            Ok(PyList::new(py, items.collect::<PyResult<Vec<_>>>()?)?.into_any())
        }
        ValueRef::Map(entries) => {
            let dict = PyDict::new(py);
            for (key, value) in entries {
                dict.set_item(convert(py, key, depth)?, convert(py, value, depth)?)?;
            }
            Ok(dict.into_any())
        }
        ValueRef::Ext(extension::ENTRY, bytes) => {
            let pair = unpack(py, bytes, depth.saturating_sub(8))?;
            py.get_type::<PyTuple>().call1((pair,))
        }
        ValueRef::Ext(code, bytes) => {
            static FROM_EXTENSION: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
            let from_extension = FROM_EXTENSION.import(py, VALUES, "from_extension")?;
            from_extension.call1((*code, PyBytes::new(py, bytes)))
        }
    }
}
