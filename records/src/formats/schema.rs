//! The fields of a data set's rows, and the types of their numbers. With these a batch has the same
//! columns and types, whichever files its rows come from.

use serde::{Deserialize, Serialize};

/// A longer one is left out of its file's index. Batches then go by their own rows.
const MAX_TEXT_BYTES: usize = 16 << 10;

/// The type of a tensor in a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Number {
    Bool,
    Int,
    F16,
    F32,
    F64,
}

impl Number {
    /// The narrowest type that holds the values of both.
    pub fn widest(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (Self::Int, Self::F16 | Self::F32) => Self::F64,
            (_, wider) => wider,
        }
    }
}

/// A value's type of number, and its fields if it is a struct. A list has the schema of its items.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema(pub Option<Number>, pub Vec<(String, Schema)>);

impl Schema {
    /// All that any of these texts of [`to_text`](Self::to_text) has.
    pub fn of_files<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let (mut schema, mut previous) = (Self::default(), "");
        for text in texts {
            if text != std::mem::replace(&mut previous, text) {
                schema.merge(serde_json::from_str(text).unwrap_or_default());
            }
        }
        schema
    }

    pub(crate) fn to_text(&self) -> String {
        let text = serde_json::to_string(self).ok();
        (text.filter(|text| text.len() <= MAX_TEXT_BYTES)).unwrap_or_default()
    }

    /// Adds what the other has.
    pub fn merge(&mut self, Self(number, fields): Self) {
        self.0 = self.0.into_iter().chain(number).reduce(Number::widest);
        for (name, field) in fields {
            match self.1.iter_mut().find(|(known, _)| *known == name) {
                Some((_, known)) => known.merge(field),
                None => self.1.push((name, field)),
            }
        }
    }
}
