//! Turns Arrow's arrays into rows or tables, for the formats that decode to them.

pub(super) mod contain;
pub(super) mod encoding;
pub(super) mod table;

/// The names of extension types.
pub(super) const UUID: &str = "arrow.uuid";
pub(super) const BOOL8: &str = "arrow.bool8";
pub(super) const INT96: &str = "croupier.int96";
