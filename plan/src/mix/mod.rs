//! Mixes sources by weight, and packs their documents into rows.
//!
//! Each source gives its records in the order of their turns (see `lanes.rs`), pass after pass.
//! Which documents share a row depends on their sizes, which only decoding shows. So one rank, the
//! record's *holder*, decodes each record and tells the others its size. All ranks then work out
//! the same rows, and send each other the pieces. The rows depend on nothing but the data, the
//! weights and the seed. Without packing, a record counts as one token, and a row has room for one.
//!
//! | Module | Decides |
//! |---|---|
//! | `shares` | Which source gives the next row |
//! | `walk`, `holders` | A source's records, pass after pass, and the rank that reads each |
//! | `supply` | How far a source is decoded ahead |
//! | `feed`, `packing` | Which documents go into a row |
//! | `budget` | Which records share a step, if steps have a budget and no fixed number of rows |
//! | `dealing` | Each rank's rows, and the pieces that move between ranks |
//! | `schedule` | When to decode a round, and when a step is complete |
//! | `progress`, `source` | What a saved state holds |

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
