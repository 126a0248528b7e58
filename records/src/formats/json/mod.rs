//! JSON, as lines or as one array.

pub(super) mod array;
pub(super) mod columns;
mod row;
pub(super) mod shape;
