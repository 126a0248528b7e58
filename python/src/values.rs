//! Turns records into Python's values: bytes, ids, dicts or arrays.

use std::sync::Mutex;

use croupier_client::{DatasetInfo, Error};
use croupier_records::{RecordKind, extension};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyByteArray, PyBytes, PyDict, PyInt, PyList, PyString, PyTuple};
use rmp::Marker;

use crate::blocking::exception;

const VALUES: &str = "croupier._values";
/// The limit on a row's nesting, so that a damaged row cannot overflow the stack.
const MAX_DEPTH: usize = 512;
const KEY_SLOTS: usize = 4096;
const LONGEST_KEPT_KEY: usize = 128;

/// A dict's key, with its bytes.
type Key = Option<(Box<[u8]>, Py<PyAny>)>;

/// A cache of dict keys, each in the slot of its hash. Reusing a string also saves Python from
/// hashing it again.
static KEYS: Mutex<[Key; KEY_SLOTS]> = Mutex::new([const { None }; KEY_SLOTS]);

/// What a data set's records become.
#[derive(Clone)]
pub enum Kind {
    /// The data set has only a length and no files, so its records are their ids.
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
            Self::Records(RecordKind::Row) => unpack_row(py, record),
            Self::Records(RecordKind::Array(dtype)) => {
                static TO_ARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
                let to_array = TO_ARRAY.import(py, VALUES, "to_array")?;
                to_array.call1((PyByteArray::new(py, record), dtype))
            }
        }
    }
}

/// Decodes a row's MessagePack bytes into Python's values.
#[pyfunction]
pub fn unpack_row<'py>(py: Python<'py>, record: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    // Never wait for the cache: the thread that has the lock may be waiting for the GIL, or may not
    // exist after a fork.
    let mut keys = KEYS.try_lock().ok();
    let mut unpacker = Unpacker {
        py,
        rest: record,
        keys: keys.as_deref_mut(),
    };
    let row = unpacker.value(MAX_DEPTH)?;
    match unpacker.rest {
        [] => Ok(row),
        _ => Err(not_a_row("bytes follow its end")),
    }
}

#[cold]
fn not_a_row(cause: &str) -> PyErr {
    exception(Error::BadData(format!("this is not a row: {cause}")))
}

/// Makes Python's values straight from MessagePack.
struct Unpacker<'a, 'py> {
    py: Python<'py>,
    rest: &'a [u8],
    keys: Option<&'a mut [Key; KEY_SLOTS]>,
}

impl<'a, 'py> Unpacker<'a, 'py> {
    #[inline]
    fn take(&mut self, length: usize) -> PyResult<&'a [u8]> {
        (self.rest.split_off(..length)).ok_or_else(|| not_a_row("it is cut short"))
    }

    #[inline]
    fn fixed<const BYTES: usize>(&mut self) -> PyResult<[u8; BYTES]> {
        let mut bytes = [0; BYTES];
        bytes.copy_from_slice(self.take(BYTES)?);
        Ok(bytes)
    }

    #[inline]
    fn marker(&mut self) -> PyResult<Marker> {
        Ok(Marker::from_u8(self.take(1)?[0]))
    }

    /// How many bytes, items or entries the value that opens with `marker` has.
    #[inline]
    fn length(&mut self, marker: Marker) -> PyResult<usize> {
        use Marker::*;
        Ok(match marker {
            FixStr(length) | FixArray(length) | FixMap(length) => length.into(),
            Str8 | Bin8 | Ext8 => self.take(1)?[0].into(),
            Str16 | Bin16 | Ext16 | Array16 | Map16 => u16::from_be_bytes(self.fixed()?).into(),
            Str32 | Bin32 | Ext32 | Array32 | Map32 => u32::from_be_bytes(self.fixed()?) as usize,
            FixExt1 => 1,
            FixExt2 => 2,
            FixExt4 => 4,
            FixExt8 => 8,
            FixExt16 => 16,
            _ => return Err(not_a_row("it is not MessagePack")),
        })
    }

    fn value(&mut self, depth: usize) -> PyResult<Bound<'py, PyAny>> {
        let marker = self.marker()?;
        match self.number(marker)? {
            Some(number) => Ok(number),
            None => self.sized(marker, depth),
        }
    }

    /// The value that opens with `marker`, if it has no length.
    #[inline]
    fn number(&mut self, marker: Marker) -> PyResult<Option<Bound<'py, PyAny>>> {
        use Marker::*;
        let py = self.py;
        match marker {
            Null => Ok(py.None().into_bound(py)),
            True => true.into_bound_py_any(py),
            False => false.into_bound_py_any(py),
            FixPos(number) => number.into_bound_py_any(py),
            FixNeg(number) => number.into_bound_py_any(py),
            U8 => u8::from_be_bytes(self.fixed()?).into_bound_py_any(py),
            U16 => u16::from_be_bytes(self.fixed()?).into_bound_py_any(py),
            U32 => u32::from_be_bytes(self.fixed()?).into_bound_py_any(py),
            U64 => u64::from_be_bytes(self.fixed()?).into_bound_py_any(py),
            I8 => i8::from_be_bytes(self.fixed()?).into_bound_py_any(py),
            I16 => i16::from_be_bytes(self.fixed()?).into_bound_py_any(py),
            I32 => i32::from_be_bytes(self.fixed()?).into_bound_py_any(py),
            I64 => i64::from_be_bytes(self.fixed()?).into_bound_py_any(py),
            F32 => f32::from_be_bytes(self.fixed()?).into_bound_py_any(py),
            F64 => f64::from_be_bytes(self.fixed()?).into_bound_py_any(py),
            _ => return Ok(None),
        }
        .map(Some)
    }

    fn sized(&mut self, marker: Marker, depth: usize) -> PyResult<Bound<'py, PyAny>> {
        use Marker::*;
        let length = self.length(marker)?;
        match marker {
            FixStr(_) | Str8 | Str16 | Str32 => text(self.py, self.take(length)?),
            Bin8 | Bin16 | Bin32 => Ok(PyBytes::new(self.py, self.take(length)?).into_any()),
            _ if depth == 0 => Err(not_a_row("it nests too deep")),
            FixArray(_) | Array16 | Array32 => self.list(length, depth - 1),
            FixMap(_) | Map16 | Map32 => self.dict(length, depth - 1),
            _ => self.extension(length, depth - 1),
        }
    }

    fn list(&mut self, length: usize, depth: usize) -> PyResult<Bound<'py, PyAny>> {
        // A damaged row can claim any length, so the first allocation is capped.
        let mut items = Vec::with_capacity(length.min(1 << 13));
        for _ in 0..length {
            items.push(self.value(depth)?);
        }
        Ok(PyList::new(self.py, items)?.into_any())
    }

    fn dict(&mut self, length: usize, depth: usize) -> PyResult<Bound<'py, PyAny>> {
        let dict = PyDict::new(self.py);
        for _ in 0..length {
            dict.set_item(self.key(depth)?, self.value(depth)?)?;
        }
        Ok(dict.into_any())
    }

    fn key(&mut self, depth: usize) -> PyResult<Bound<'py, PyAny>> {
        let next = self.rest.first().map(|byte| Marker::from_u8(*byte));
        if !matches!(next, Some(Marker::FixStr(_) | Marker::Str8)) {
            return self.value(depth);
        }
        let marker = self.marker()?;
        let length = self.length(marker)?;
        let (py, bytes) = (self.py, self.take(length)?);
        let Some(keys) = self.keys.as_mut().filter(|_| length <= LONGEST_KEPT_KEY) else {
            return text(py, bytes);
        };
        let mix = |hash: usize, byte: &u8| hash.wrapping_mul(31).wrapping_add((*byte).into());
        match &mut keys[bytes.iter().fold(0, mix) % KEY_SLOTS] {
            Some((known, key)) if **known == *bytes => Ok(key.bind(py).clone()),
            slot => {
                let key = text(py, bytes)?;
                *slot = Some((bytes.into(), key.clone().unbind()));
                Ok(key)
            }
        }
    }

    fn extension(&mut self, length: usize, depth: usize) -> PyResult<Bound<'py, PyAny>> {
        let (py, code) = (self.py, i8::from_be_bytes(self.fixed()?));
        let bytes = self.take(length)?;
        if code != extension::ENTRY {
            static FROM_EXTENSION: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
            let from_extension = FROM_EXTENSION.import(py, VALUES, "from_extension")?;
            return from_extension.call1((code, PyBytes::new(py, bytes)));
        }
        let after = std::mem::replace(&mut self.rest, bytes);
        if self.marker()? != Marker::FixArray(2) {
            return Err(not_a_row("a map's entry is not a pair"));
        }
        let pair = [self.value(depth)?, self.value(depth)?];
        self.rest = after;
        Ok(PyTuple::new(py, pair)?.into_any())
    }
}

#[inline]
fn text<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    match PyString::from_bytes(py, bytes) {
        Ok(text) => Ok(text.into_any()),
        // JSON can spell half of a surrogate pair.
        Err(_) => PyBytes::new(py, bytes).call_method1("decode", ("utf-8", "surrogatepass")),
    }
}
