//! The headers that NumPy, llm.c and lit-gpt put before their tokens.

use super::dtype::{self, Dtype};
use crate::error::{Error, Result};
use crate::formats::word;

const NPY_MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit.
const MAX_DIMENSIONS: usize = 64;
const LLMC_HEADER_BYTES: usize = 1024;
/// Each kind's magic, version and type.
const LLMC_KINDS: [(u32, u32, &str); 2] = [(20_240_520, 1, "uint16"), (20_240_801, 7, "uint32")];
const LIT_GPT_MAGIC: &[u8] = b"LITPKDS";
const LIT_GPT_HEADER_BYTES: usize = 24;
/// lit-gpt's types by their codes, which start at 1. Megatron has the two floats the other way
/// round.
const LIT_GPT_DTYPES: [&str; 8] = [
    "uint8", "int8", "int16", "int32", "int64", "float32", "float64", "uint16",
];

/// Where a file's tokens lie. They run to its end.
pub(super) struct Array {
    pub start: u64,
    pub dtype: Dtype,
    pub tokens: u64,
    /// The shape of each row. Empty if it has no rows.
    pub row_shape: Vec<u64>,
}

impl Array {
    /// The tokens in each row, if it has rows.
    pub fn row(&self) -> Option<u64> {
        (!self.row_shape.is_empty()).then(|| product(&self.row_shape))
    }
}

fn product(sizes: &[u64]) -> u64 {
    (sizes.iter()).fold(1_u64, |all, size| all.saturating_mul(*size))
}

pub(super) fn starts_with_header(head: &[u8]) -> bool {
    head.starts_with(NPY_MAGIC) || llmc_kind(head).is_some() || is_lit_gpt(head)
}

pub(super) fn is_lit_gpt(head: &[u8]) -> bool {
    // The version follows, so text that starts with these letters has no zero there.
    head.starts_with(LIT_GPT_MAGIC) && head.get(8).is_none_or(|byte| *byte == 0)
}

/// Reads the header, if `head` starts with one, and checks it against the file's size.
pub(super) fn parse(head: &[u8], file_size: u64) -> Result<Option<Array>> {
    let array = match llmc_kind(head) {
        Some((version, dtype)) => llmc(head, version, dtype)?,
        None if head.starts_with(NPY_MAGIC) => npy(head)?,
        None if is_lit_gpt(head) => lit_gpt(head)?,
        None => return Ok(None),
    };
    let Array { tokens, dtype, .. } = array;
    let end = (tokens.saturating_mul(dtype.bytes)).saturating_add(array.start);
    let announced = format!("its header announces {tokens} tokens of {}", dtype.name);
    if end > file_size {
        let cause = format!("the file is cut short: {announced}");
        return Err(Error::damaged(file_size, cause));
    }
    if end < file_size {
        let cause = format!("{announced}, and {} more bytes follow", file_size - end);
        return Err(Error::damaged(end, cause));
    }
    Ok(Some(array))
}

/// The version and type of an llm.c header. Bare tokens can spell the magic number, so the version
/// or the header's padding must match too.
fn llmc_kind(head: &[u8]) -> Option<(u32, &'static str)> {
    let (_, version, dtype) =
        (LLMC_KINDS.into_iter()).find(|kind| word(head, 0) == Some(kind.0))?;
    let padding = head.get(12..LLMC_HEADER_BYTES);
    let is_padded = padding.is_some_and(|bytes| bytes.iter().all(|byte| *byte == 0));
    (word(head, 4) == Some(version) || is_padded).then_some((version, dtype))
}

fn llmc(head: &[u8], version: u32, dtype: &str) -> Result<Array> {
    let (found, tokens) = word(head, 4).zip(word(head, 8)).ok_or_else(|| cut(head))?;
    if found != version {
        let why = format!("its llm.c header has version {found}, and only {version} can be read");
        return Err(Error::invalid(why).at(4));
    }
    Ok(Array {
        start: LLMC_HEADER_BYTES as u64,
        dtype: Dtype::named(dtype)?,
        tokens: tokens.into(),
        row_shape: Vec::new(),
    })
}

/// After the magic come a u64 version, a byte for the type, and a u64 count of tokens.
fn lit_gpt(head: &[u8]) -> Result<Array> {
    let long = |at: usize| Some(u64::from_le_bytes(*head.get(at..)?.first_chunk()?));
    let (version, tokens) = long(7).zip(long(16)).ok_or_else(|| cut(head))?;
    if version != 1 {
        let why = format!("its lit-gpt header has version {version}, and only 1 can be read");
        return Err(Error::invalid(why).at(7));
    }
    let code = usize::from(head[15]);
    let Some(dtype) = LIT_GPT_DTYPES.get(code.wrapping_sub(1)) else {
        return Err(Error::damaged(15, format!("no type has the code {code}")));
    };
    Ok(Array {
        start: LIT_GPT_HEADER_BYTES as u64,
        dtype: Dtype::named(dtype)?,
        tokens,
        row_shape: Vec::new(),
    })
}

fn npy(head: &[u8]) -> Result<Array> {
    let (text_start, length) = match head[NPY_MAGIC.len()..] {
        [1, _, low, high, ..] => (10, u16::from_le_bytes([low, high]).into()),
        [2 | 3, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d])),
        [version @ (0 | 4..), ..] => {
            let why = format!("its .npy header has version {version}, and 1 to 3 can be read");
            return Err(Error::invalid(why).at(NPY_MAGIC.len() as u64));
        }
        _ => return Err(cut(head)),
    };
    // Only padding, or a structured type's fields, can run on past `head`.
    let text = &head[text_start..];
    let text = String::from_utf8_lossy(text.get(..length as usize).unwrap_or(text));
    let text = text.replace('"', "'");
    let at = text_start as u64;
    let malformed = || Error::damaged(at, "its .npy header is cut short or malformed");
    let refuse = |what: &str, cure: &str| Error::invalid(format!("it holds {what}; {cure}")).at(at);

    let descr = value_of(&text, "descr").ok_or_else(malformed)?;
    if descr.starts_with('[') {
        return Err(refuse("a structured array", "save each field by itself"));
    }
    let descr = enclosed(descr, '\'', '\'').ok_or_else(malformed)?;
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let dtype = match Dtype::with_code(code) {
        Some(dtype) if descr.starts_with('>') && dtype.bytes > 1 => {
            let cure = format!("save array.astype('<{code}')");
            return Err(refuse("big-endian numbers", &cure));
        }
        Some(dtype) => dtype,
        None if code.starts_with('O') => {
            let cure = "save an array of numbers";
            return Err(refuse("an object array, which is a pickle", cure));
        }
        None => {
            let cure = format!("save one of {}", dtype::names());
            return Err(refuse(&format!("the type {descr:?}"), &cure));
        }
    };
    match value_of(&text, "fortran_order") {
        Some(value) if value.starts_with("False") => {}
        Some(value) if value.starts_with("True") => {
            let cure = "save numpy.ascontiguousarray(array)";
            return Err(refuse("an array in Fortran order", cure));
        }
        _ => return Err(malformed()),
    }
    let shape = shape_in(&text).filter(|shape| shape.len() <= MAX_DIMENSIONS);
    let shape = shape.ok_or_else(malformed)?;
    Ok(Array {
        start: at + u64::from(length),
        dtype,
        tokens: product(&shape),
        row_shape: shape.into_iter().skip(1).collect(),
    })
}

/// The text from a key's value on, in a Python dict.
fn value_of<'a>(dict: &'a str, key: &str) -> Option<&'a str> {
    let (_, rest) = dict.split_once(&format!("'{key}'"))?;
    Some(rest.trim_start().strip_prefix(':')?.trim_start())
}

fn enclosed(text: &str, open: char, close: char) -> Option<&str> {
    Some(text.strip_prefix(open)?.split_once(close)?.0)
}

fn shape_in(dict: &str) -> Option<Vec<u64>> {
    let sizes = enclosed(value_of(dict, "shape")?, '(', ')')?;
    // Python 2 wrote an L after a long integer.
    let size = |text: &str| text.trim().trim_end_matches('L').parse().ok();
    sizes.trim().split_terminator(',').map(size).collect()
}

fn cut(head: &[u8]) -> Error {
    Error::damaged(head.len() as u64, "the file is cut short in its header")
}
