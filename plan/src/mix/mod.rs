//! Mixes sources by weight, and packs their documents into rows.
//!
//! Each source gives its records in the order of their turns, pass after pass. One rank decodes
//! each record and tells the others its size, so all ranks work out the same rows, and the rows
//! depend on nothing but the data, the weights and the seed.

mod budget;
mod dealing;
mod feed;
mod holders;
mod packing;
mod progress;
mod schedule;
mod shares;
mod source;
mod supply;
#[cfg(test)]
mod tests;
mod walk;

pub use budget::Budget;
pub use dealing::Dealt;
pub use packing::{Packing, Piece};
pub use progress::MixProgress;
pub use schedule::{MixAction, MixSchedule, MixStep, SourceOffsets};
pub use source::{Account, Source};
pub use supply::Report;
pub use walk::{Place, Walk};

/// A source's name, as messages give it.
fn named(source: &str) -> String {
    format!("source '{}'", source.escape_debug())
}
