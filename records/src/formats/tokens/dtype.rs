//! The types that tokens can have.

use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Dtype {
    /// As NumPy calls it.
    pub name: &'static str,
    /// As a `.npy` header spells it, after the byte order.
    code: &'static str,
    pub bytes: u64,
}

const DTYPES: [Dtype; 12] = [
    Dtype::new("uint8", "u1", 1),
    Dtype::new("uint16", "u2", 2),
    Dtype::new("uint32", "u4", 4),
    Dtype::new("uint64", "u8", 8),
    Dtype::new("int8", "i1", 1),
    Dtype::new("int16", "i2", 2),
    Dtype::new("int32", "i4", 4),
    Dtype::new("int64", "i8", 8),
    Dtype::new("float16", "f2", 2),
    Dtype::new("float32", "f4", 4),
    Dtype::new("float64", "f8", 8),
    Dtype::new("bool", "b1", 1),
];

impl Dtype {
    const fn new(name: &'static str, code: &'static str, bytes: u64) -> Dtype {
        Dtype { name, code, bytes }
    }

    pub fn named(name: &str) -> Result<Dtype> {
        let found = DTYPES.into_iter().find(|dtype| dtype.name == name);
        found.ok_or_else(|| {
            Error::invalid(format!("unknown dtype {name:?}; use one of {}", names()))
        })
    }

    pub fn with_code(code: &str) -> Option<Dtype> {
        DTYPES.into_iter().find(|dtype| dtype.code == code)
    }
}

pub(super) fn names() -> String {
    DTYPES.map(|dtype| dtype.name).join(", ")
}
