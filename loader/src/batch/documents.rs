//! Documents of tokens, and the batch of rows that they are packed into.

use std::borrow::Cow;
use std::ops::Range;

use arrow_buffer::ToByteSlice;
use croupier_proto::Error;
use croupier_records::{Number, RecordKind, Stored, Values};
use serde::{Deserialize, Serialize};

use super::tensor::{parse_dtype, widen};
use super::{Column, Record, Tensor, packed_key};

/// The label that PyTorch's losses ignore.
pub const IGNORED: i64 = -100;
/// The keys with which a packed batch tells a model where its sequences begin and end.
pub const SEQUENCE_KEYS: [&str; 7] = [
    "use_cache",
    "cu_seq_lens_q",
    "cu_seq_lens_k",
    "max_length_q",
    "max_length_k",
    "cu_seqlens",
    "max_seqlen",
];
const TOKENS: &str = "input_ids";
const LABELS: &str = "labels";
const SHIFTED: &str = "shift_labels";
const POSITIONS: &str = "position_ids";
/// As chat templates and TRL give them: 1 for the tokens to train on.
const LABEL_MASKS: [&str; 2] = ["assistant_masks", "completion_mask"];

/// A number for each token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Sequence {
    Integers(Vec<i64>),
    Floats(Vec<f32>),
}

macro_rules! each_kind {
    ($sequence:expr, $items:ident => $made:expr) => {
        match $sequence {
            Sequence::Integers($items) => Sequence::Integers($made),
            Sequence::Floats($items) => Sequence::Floats($made),
        }
    };
}

impl Sequence {
    fn len(&self) -> usize {
        match self {
            Self::Integers(items) => items.len(),
            Self::Floats(items) => items.len(),
        }
    }

    fn at(&self, place: usize) -> f64 {
        match self {
            Self::Integers(items) => items[place] as f64,
            Self::Floats(items) => items[place].into(),
        }
    }

    /// Each item comes from the place that `source` gives, or else is [`IGNORED`].
    fn picked(&self, source: impl Fn(usize) -> Option<usize>) -> Self {
        let places = (0..self.len()).map(source);
        each_kind!(self, items => places.map(|at| at.map_or(IGNORED as _, |at| items[at])).collect())
    }
}

/// Named sequences of equal length, one of which is `input_ids`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Document(Vec<(String, Sequence)>);

impl Document {
    /// Applies the label masks. Tokens that `attention_mask` hides are removed, since a packed
    /// batch has no such mask, and gets new positions.
    pub fn new(sequences: Vec<(String, Sequence)>) -> Result<Self, Error> {
        let mut document = Self(sequences);
        document.check()?;
        document.make_labels();
        let (positions, mask) = (
            document.remove(POSITIONS),
            document.remove("attention_mask"),
        );
        let all = 0..document.tokens();
        let kept = mask.map(|mask| Vec::from_iter(all.clone().filter(|at| mask.at(*at) != 0.0)));
        if let Some(positions) = positions {
            let counts_up = |(count, at): (usize, usize)| positions.at(at) == count as f64;
            let kept = kept.as_ref().map(|kept| kept.iter().copied().enumerate());
            if !all.clone().enumerate().all(counts_up)
                && !kept.is_some_and(|mut it| it.all(counts_up))
            {
                return Err(invalid(
                    "packing numbers each document's tokens from 0, and this one has other \
                     'position_ids'; leave them out, or give them another name",
                ));
            }
        }
        if let Some(kept) = kept.filter(|kept| kept.len() < all.len()) {
            for (_, sequence) in &mut document.0 {
                *sequence = each_kind!(&*sequence, it => kept.iter().map(|at| it[*at]).collect());
            }
        }
        Ok(document)
    }

    /// `None` unless the record is an array of integers, or a table's row of lists of integers.
    pub fn of_record(record: &Record, kind: &RecordKind) -> Option<Self> {
        let integers = |bytes: &[u8], stored: Stored| {
            let mut items = vec![0; bytes.len() / stored.bytes];
            widen(bytes, stored, &mut items, |item| item);
            (stored.number == Number::Int).then_some(Sequence::Integers(items))
        };
        let sequences = match (record, kind) {
            (Record::Bytes(array), RecordKind::Array(dtype)) => {
                let (name, bytes, _) = parse_dtype(dtype);
                let stored = (name.contains("int") && name != "uint64").then_some(Stored {
                    number: Number::Int,
                    bytes,
                    is_unsigned: name.starts_with('u'),
                })?;
                vec![(TOKENS.to_owned(), integers(array, stored)?)]
            }
            (Record::Row(table, row), _) => {
                let columns = table.columns().iter().map(|(name, values)| match values {
                    Values::Numbers(it) if it.depth() == 1 => {
                        let bytes = it.items(*row..row + 1, |_, _| ());
                        Some((name.to_string(), integers(bytes, it.stored())?))
                    }
                    _ => None,
                });
                columns.collect::<Option<_>>()?
            }
            _ => return None,
        };
        Self::new(sequences).ok()
    }

    /// How many tokens the document has.
    pub fn tokens(&self) -> usize {
        self.get(TOKENS).map_or(0, Sequence::len)
    }

    /// The names of the document's sequences.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(key, _)| key.as_str())
    }

    /// Whether the two documents can be in one batch: their keys must match, except for `labels`.
    pub fn has_keys_of(&self, other: &Self) -> bool {
        let covers =
            |one: &Self, two: &Self| two.keys().all(|it| it == LABELS || one.get(it).is_some());
        covers(self, other) && covers(other, self)
    }

    /// How many of the document's tokens a loss would count.
    pub fn count_labels(&self) -> usize {
        let labels = self.or_tokens(LABELS);
        let counts = |at: &usize| labels.at(*at) != IGNORED as f64;
        (1..labels.len()).filter(counts).count()
    }

    /// A copy of a range of the document's tokens.
    pub fn piece(&self, tokens: Range<usize>) -> Self {
        let cut = |sequence: &Sequence| each_kind!(sequence, it => it[tokens.clone()].to_vec());
        Self(
            self.0
                .iter()
                .map(|(key, it)| (key.clone(), cut(it)))
                .collect(),
        )
    }

    /// The document as bytes, to send to another process.
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("numbers and text always encode")
    }

    /// Undoes [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let document: Self = postcard::from_bytes(bytes).map_err(|it| invalid(it.to_string()))?;
        document.check().map(|()| document)
    }

    fn get(&self, key: &str) -> Option<&Sequence> {
        let found = self.0.iter().find(|(known, _)| known == key);
        found.map(|(_, sequence)| sequence)
    }

    fn or_tokens(&self, key: &str) -> &Sequence {
        let sequence = self.get(key).or_else(|| self.get(TOKENS));
        sequence.expect("a document has tokens")
    }

    fn set(&mut self, key: &str, sequence: Sequence) {
        match self.0.iter_mut().find(|(known, _)| known == key) {
            Some((_, old)) => *old = sequence,
            None => self.0.push((key.to_owned(), sequence)),
        }
    }

    fn remove(&mut self, key: &str) -> Option<Sequence> {
        let at = self.0.iter().position(|(known, _)| known == key)?;
        Some(self.0.remove(at).1)
    }

    fn check(&self) -> Result<(), Error> {
        if let Some(key) = self.keys().find(|key| SEQUENCE_KEYS.contains(key)) {
            let why = format!("a packed batch has its own '{key}'; rename the document's");
            return Err(invalid(why));
        }
        if !matches!(self.get(TOKENS), Some(Sequence::Integers(_))) {
            return Err(invalid(
                "to pack, 'input_ids' must hold token ids or numbers: integers",
            ));
        }
        if self.0.iter().any(|(_, it)| it.len() != self.tokens()) {
            let lengths = self
                .0
                .iter()
                .map(|(key, it)| format!("'{key}': {}", it.len()));
            return Err(invalid(format!(
                "to pack, a document's sequences must have one length: {{{}}}",
                lengths.collect::<Vec<_>>().join(", ")
            )));
        }
        Ok(())
    }

    /// Derives `labels` from `shift_labels` if need be, and applies the label masks to both.
    fn make_labels(&mut self) {
        if let (Some(shifted), None) = (self.get(SHIFTED), self.get(LABELS)) {
            self.set(LABELS, shifted.picked(|at| at.checked_sub(1)));
        }
        for name in LABEL_MASKS {
            let Some(mask) = self.get(name).cloned() else {
                continue;
            };
            let counts = |at: usize| mask.at(at.min(mask.len() - 1)) != 0.0;
            let labels = self.or_tokens(LABELS);
            self.set(LABELS, labels.picked(|at| counts(at).then_some(at)));
            if let Some(shifted) = self.get(SHIFTED) {
                self.set(SHIFTED, shifted.picked(|at| counts(at + 1).then_some(at)));
            }
        }
    }
}

fn invalid(why: impl Into<String>) -> Error {
    Error::InvalidArgument(why.into())
}

/// Whether a key holds what a loss compares with, as `shift_labels` and `target_ids` do.
pub fn is_label(key: &str) -> bool {
    let word = key.strip_suffix("_ids").unwrap_or(key).rsplit('_').next();
    let word = word.map(|word| word.strip_suffix('s').unwrap_or(word));
    matches!(word, Some("label" | "target" | "tag"))
}

/// The batch of `rows`, whose documents have the same keys. A row after the first may be empty.
///
/// One row with the documents `[1, 2, 3]` and `[4, 5]`, a `length` of 7 and a `pad_id` of 0:
///
/// ```text
/// input_ids        1   2   3     4   5     0     0
/// labels        -100   2   3  -100   5  -100  -100
/// position_ids     0   1   2     0   1     0     1
/// ```
pub fn pack<'a>(rows: &[Vec<&'a Document>], length: usize, pad_id: i64) -> Column<'a> {
    let documents = || rows.iter().flatten();
    let sample = documents().take(1).flat_map(|document| document.keys());
    let others = sample.filter(|key| ![TOKENS, LABELS].contains(key));
    let keys = [TOKENS, LABELS]
        .into_iter()
        .chain(others)
        .chain([POSITIONS]);
    let column = |key: &str| {
        let is_float = |it: &&Document| matches!(it.or_tokens(key), Sequence::Floats(_));
        let mut out = Joined {
            is_float: documents().any(is_float),
            parts: Vec::new(),
        };
        for row in rows {
            let mut room = length;
            for document in row {
                room -= document.tokens().min(room);
                match key {
                    POSITIONS => out.extend(0..document.tokens() as i64),
                    // A document's first token must not be predicted from the one before it.
                    LABELS => out.add(document.or_tokens(key), Some(IGNORED)),
                    _ => out.add(document.or_tokens(key), None),
                }
            }
            // Padding is a sequence of its own, so that no document attends to it.
            match key {
                POSITIONS => out.extend(0..room as i64),
                _ => out.extend(std::iter::repeat_n(padding(key, pad_id), room)),
            }
        }
        let tensor = Tensor {
            dtype: if out.is_float { "float32" } else { "int64" }.into(),
            shape: vec![rows.len(), length],
            parts: out.parts,
        };
        (packed_key(key), Column::Tensor(tensor))
    };
    Column::Struct(keys.map(column).collect())
}

/// Where each sequence of a packed batch begins, counting through its rows, and where the last
/// ends. For the example of [`pack`], the bounds are 0, 3, 5 and 7.
pub fn sequence_bounds(rows: &[Vec<&Document>], length: usize) -> Vec<usize> {
    let mut bounds = vec![0];
    for (number, row) in rows.iter().enumerate() {
        let mut end = number * length;
        for document in row {
            end += document.tokens();
            bounds.push(end);
        }
        bounds.push((number + 1) * length);
    }
    bounds.dedup();
    bounds
}

fn padding(key: &str, pad_id: i64) -> i64 {
    match key {
        _ if is_label(key) => IGNORED,
        _ if key.ends_with(TOKENS) => pad_id,
        // A collator for masked language models would otherwise choose padding to predict.
        _ => i64::from(key == "special_tokens_mask"),
    }
}

/// The bytes of a tensor of int64, or of float32 if any document has floats there.
struct Joined<'a> {
    is_float: bool,
    parts: Vec<(Cow<'a, [u8]>, Option<Stored>)>,
}

impl<'a> Joined<'a> {
    fn extend(&mut self, items: impl Iterator<Item = i64>) {
        let bytes = match self.is_float {
            true => Vec::from_iter(items.map(|it| (it as f32).to_le_bytes())).into_flattened(),
            false => Vec::from_iter(items.map(i64::to_le_bytes)).into_flattened(),
        };
        self.parts.push((bytes.into(), None));
    }

    /// `first` takes the place of the sequence's own first item.
    fn add(&mut self, sequence: &'a Sequence, first: Option<i64>) {
        let first = first.filter(|_| sequence.len() > 0);
        self.extend(first.into_iter());
        let rest = usize::from(first.is_some())..;
        let bytes = match sequence {
            Sequence::Integers(items) if self.is_float => {
                return self.extend(items[rest].iter().copied());
            }
            Sequence::Integers(items) => items[rest].to_byte_slice(),
            Sequence::Floats(items) => items[rest].to_byte_slice(),
        };
        self.parts.push((bytes.into(), None));
    }
}
