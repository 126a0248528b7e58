//! The fields of a data set's rows, and the types of their numbers. With these a batch has the same
//! columns and types, whichever files its rows come from.

use serde::{Deserialize, Serialize};

use super::options::MAX_FORMAT_BYTES;

/// A nested object with more keys than this is a map, whose keys are data and not columns.
pub(super) const MAX_NESTED_FIELDS: usize = 1000;

/// The type of a tensor in a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Number {
    Bool,
    Int,
    F16,
    F32,
    F64,
    /// As in NumPy: some of the values are no numbers, so a batch has Python's values.
    Object,
}

impl Number {
    /// The narrowest type that holds the values of both.
    pub fn widest(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (Self::Bool, wider) if wider != Self::Bool => Self::Object,
            (Self::Int, Self::F16 | Self::F32) => Self::F64,
            (_, wider) => wider,
        }
    }
}

/// A value's type of number, and its fields if it is a struct. A list has the schema of its items.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema(pub Option<Number>, pub Vec<(String, Schema)>);

impl Schema {
    /// Merges the schemas of several files, each given as the text from `to_text`.
    pub fn of_files<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let (mut schema, mut previous) = (Self::default(), "");
        for text in texts {
            if text != std::mem::replace(&mut previous, text) {
                schema.merge(serde_json::from_str(text).unwrap_or_default());
            }
        }
        schema
    }

    /// The schema as JSON, or nothing if that is too long for an index. Each batch then takes its
    /// types from its own rows.
    pub(crate) fn to_text(&self) -> String {
        let text = serde_json::to_string(self).ok();
        (text.filter(|text| text.len() <= MAX_FORMAT_BYTES)).unwrap_or_default()
    }

    /// Adds another schema's fields, and widens the types to hold both.
    pub fn merge(&mut self, Self(number, fields): Self) {
        for (hint, (name, field)) in fields.into_iter().enumerate() {
            let Some(at) = self.place_of(name.as_bytes(), hint) else {
                self.1.push((name, field));
                continue;
            };
            let known = &mut self.1[at].1;
            known.merge(field);
            if known.1.len() > MAX_NESTED_FIELDS {
                known.see(Number::Object);
            }
        }
        number.or(self.0).into_iter().for_each(|it| self.see(it));
    }

    /// Widens the type to hold `number`. A schema that also has fields becomes `Object`.
    #[inline]
    pub(crate) fn see(&mut self, number: Number) {
        self.0 = Some(self.0.map_or(number, |known| known.widest(number)));
        if !self.1.is_empty() {
            *self = Self(Some(Number::Object), Vec::new());
        }
    }

    /// Where a field is. `hint` is the place to try first.
    #[inline]
    pub(crate) fn place_of(&self, name: &[u8], hint: usize) -> Option<usize> {
        let is_named = |(known, _): &(String, Schema)| known.as_bytes() == name;
        match self.1.get(hint).is_some_and(is_named) {
            true => Some(hint),
            false => self.1.iter().position(is_named),
        }
    }

    /// The schema of a field, which is likely to be at the place `hint`.
    pub fn field(&self, name: &[u8], hint: usize) -> &Schema {
        static UNKNOWN: Schema = Schema(None, Vec::new());
        (self.place_of(name, hint)).map_or(&UNKNOWN, |at| &self.1[at].1)
    }

    /// Only the fields that have a `wanted` type, and those that lead to them.
    pub(crate) fn pruned(&self, wanted: fn(Number) -> bool) -> Option<Self> {
        let fields = self.1.iter();
        let fields = fields.filter_map(|(name, it)| Some((name.clone(), it.pruned(wanted)?)));
        let pruned = Self(self.0.filter(|it| wanted(*it)), fields.collect());
        (pruned != Self::default()).then_some(pruned)
    }
}
