//! A file's chunks, and how indexes are checked, stored and cached.

pub(crate) mod budget;
pub(crate) mod cache;
pub(crate) mod check;
pub(crate) mod chunk_list;
pub(crate) mod codec;
pub(crate) mod contents;
pub(crate) mod index;
