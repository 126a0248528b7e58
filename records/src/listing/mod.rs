//! What patterns mean, and which of the files that they find make a data set.

pub(crate) mod braces;
pub(crate) mod found;
pub(crate) mod loose_files;
pub(crate) mod pattern;
pub(crate) mod shard_sets;
pub(crate) mod sidecars;
pub(crate) mod split_choice;
pub(crate) mod splits;
pub(crate) mod twins;
