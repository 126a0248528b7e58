//! Any bytes pass for bare tokens. This refuses files whose bytes show them to be something else.
//!
//! Tokens can spell a short signature by chance, so each test here needs four bytes or more.

use std::collections::HashSet;
use std::io::{self, Read};

use super::dtype::Dtype;
use super::megatron::idx_location;
use super::read_bytes;
use crate::compression::FileCodec;
use crate::error::{Error, ErrorKind, Result};
use crate::formats::{File, mxnet, parquet, tfrecord, webdataset, word};
use crate::places::source::Source;

const SIGNATURES: [(&[u8], &str); 9] = [
    (b"PK\x03\x04", "a zip archive, as torch.save writes"),
    (b"\x80\x02\x8a\x0a", "a pickle, as torch.save wrote"),
    (b"\x89HDF\r\n", "HDF5"),
    (b"ARROW1\0\0", "an Arrow file"),
    (b"GGUF", "a GGUF model"),
    (b"MMIDIDX\0", "Megatron's index"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
    (b"\xfd7zXZ\0", "compressed with xz"),
    (b"\x04\x22\x4d\x18", "compressed with lz4"),
];
const FAIRSEQ_MAGIC: &[u8] = b"TNTIDX\0\0";
/// Fewer tokens say too little about their type.
const MIN_TOKENS: usize = 256;
/// No vocabulary is this large.
const VOCABULARY: u64 = 1 << 20;

/// Refuses a file that does not look like bare tokens of `dtype`. `source` is the open `file`, and
/// `head` is its start, in which no known header was found.
pub(super) fn check(
    file: &dyn File,
    source: &mut dyn Source,
    head: &[u8],
    dtype: Dtype,
) -> Result<()> {
    let export = "leave it out, or save its tokens with NumPy";
    let (what, cure) = if let Some(what) = other_kind(head, file.size()) {
        (what.to_owned(), export)
    } else if dtype.bytes > 1 && is_text(head) {
        ("text".to_owned(), "leave it out, or tokenize it")
    } else if is_lit_data(source, head)? {
        ("a chunk of LitData, with offsets first".to_owned(), export)
    } else if file.location().ends_with(".pbin") {
        (
            "packed by Modalities, with a header and an index".to_owned(),
            export,
        )
    } else if has_fairseq_idx(file)? {
        let what = "in fairseq's or Megatron's old layout, which may add 1 to each token";
        (what.to_owned(), "write it again with --dataset-impl mmap")
    } else if let Some(other) = other_width(head, dtype) {
        let what = format!("of a {other} type than {}", dtype.name);
        (what, "give the dtype that it was written with")
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!(
        "this seems to be {what}; {cure}, \
         or give the format tokens-unchecked if all its bytes are tokens of {}",
        dtype.name
    ))
    .at(0))
}

fn other_kind(head: &[u8], size: u64) -> Option<&'static str> {
    let formats = [
        (parquet::FORMAT, "Parquet"),
        (webdataset::FORMAT, "a tar archive"),
        (tfrecord::FORMAT, "TFRecord"),
        (mxnet::DMLC, "MXNet RecordIO"),
    ];
    let by_format = (formats.iter()).find_map(|(it, what)| (it.signature)(head).then_some(*what));
    let by_signature = SIGNATURES.iter().find(|(it, _)| head.starts_with(it));
    let is_length_at = |at: usize| {
        let bytes = head.get(at..).and_then(<[u8]>::first_chunk);
        bytes.is_some_and(|bytes| (2..size).contains(&u64::from_le_bytes(*bytes)))
    };
    by_format
        .or(by_signature.map(|(_, what)| *what))
        .or(match head {
            [0x1f, 0x8b, 8, ..] if is_gzip(head) => Some("compressed with gzip"),
            [0x80, 4 | 5, 0x95, ..] if is_length_at(3) => Some("a pickle"),
            [_, _, _, _, _, _, _, _, b'{', b'"', b'A'..=b'z', ..] if is_length_at(0) => {
                Some("a safetensors file")
            }
            _ if has_dated_header(head) => Some("a file of llm.c's kind, with an unknown header"),
            _ => None,
        })
}

fn is_gzip(head: &[u8]) -> bool {
    let outcome = io::copy(
        &mut FileCodec::Gzip.decoder(head).take(1 << 16),
        &mut io::sink(),
    );
    outcome.map_or_else(|it| it.kind() == io::ErrorKind::UnexpectedEof, |_| true)
}

/// llm.c and its forks start evaluation sets, models and tokenizers with 256 words: a date, a
/// version, a few counts, and zeros.
fn has_dated_header(head: &[u8]) -> bool {
    word(head, 0).is_some_and(|date| (20_240_101..20_400_101).contains(&date))
        && (head.get(512..1024)).is_some_and(|rest| rest.iter().all(|byte| *byte == 0))
}

fn is_text(head: &[u8]) -> bool {
    let is_printable = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    head.len() >= MIN_TOKENS && head.contains(&b'\n') && head.iter().all(is_printable)
}

/// LitData writes a count of items, the offset of each and of their end, and then the items.
fn is_lit_data(source: &mut dyn Source, head: &[u8]) -> Result<bool> {
    let Some((items, first)) = word(head, 0).zip(word(head, 4)) else {
        return Ok(false);
    };
    let (first, size) = (u64::from(first), source.size());
    if first != 4 * (u64::from(items) + 2) || first > size {
        return Ok(false);
    }
    let end = word(&read_bytes(source, first - 4, 4)?, 0);
    Ok(end.map(u64::from) == Some(size))
}

fn has_fairseq_idx(file: &dyn File) -> Result<bool> {
    let length = FAIRSEQ_MAGIC.len() as u64;
    match idx_location(file).map(|location| file.open_other(&location)) {
        Some(Ok(Some(mut idx))) if idx.size() >= length => {
            Ok(read_bytes(&mut *idx, 0, length)? == FAIRSEQ_MAGIC)
        }
        // A store may refuse a file that does not exist, as `find_idx` explains.
        Some(Err(error)) if error.kind() != ErrorKind::Refused => Err(error),
        _ => Ok(false),
    }
}

/// Whether the tokens seem `"wider"` or `"narrower"` than `dtype`. Read too narrow, every other
/// token is the nearly empty upper half of a real one. Read too wide, most tokens are two real ones
/// joined, and far past any vocabulary.
fn other_width(head: &[u8], dtype: Dtype) -> Option<&'static str> {
    let width = dtype.bytes as usize;
    let magnitude = |bytes: &[u8]| {
        let is_negative = dtype.name.starts_with("int") && bytes[width - 1] >= 0x80;
        let mut padded = [if is_negative { 0xff } else { 0 }; 8];
        padded[..width].copy_from_slice(bytes);
        i64::from_le_bytes(padded).unsigned_abs()
    };
    let tokens: Vec<_> = head.chunks_exact(width).map(magnitude).collect();
    if !dtype.name.contains("int") || tokens.len() < MIN_TOKENS {
        return None;
    }
    let is_mostly = |least: u64, step: usize| {
        let large = tokens.iter().step_by(step).filter(|token| **token >= least);
        2 * large.count() > tokens.len() / step
    };
    let upper_half = if width == 2 { VOCABULARY >> 16 } else { 1 };
    let mut odd = tokens.iter().skip(1).step_by(2);
    if width < 8 && odd.all(|token| *token < upper_half) && is_mostly(upper_half, 2) {
        return Some("wider");
    }
    (is_mostly(VOCABULARY, 1) && has_like_halves(head, width)).then_some("narrower")
}

/// Two tokens that are read as one come from one vocabulary: the same values recur in both halves,
/// or both stop at the same bound. The halves of ids and hashes do neither.
fn has_like_halves(head: &[u8], width: usize) -> bool {
    let value = |bytes: &[u8]| (bytes.iter().rev()).fold(0, |all, it| all << 8 | u64::from(*it));
    let (lower, upper): (Vec<u64>, Vec<u64>) = (head.chunks_exact(width))
        .map(|token| (value(&token[..width / 2]), value(&token[width / 2..])))
        .unzip();
    let recurs = |half: &[u64], other: &[u64]| {
        let other: HashSet<_> = other.iter().collect();
        4 * half.iter().filter(|it| other.contains(it)).count() > half.len()
    };
    let [first, second] = [&lower, &upper].map(|it| it.iter().copied().max().unwrap_or(0));
    let (bound, range) = (first.max(second), 1_u64 << (4 * width));
    recurs(&lower, &upper) && recurs(&upper, &lower)
        || 10 * first.abs_diff(second) < bound && bound < range - range / 50
}
