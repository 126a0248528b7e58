//! Croupier's wire contract: its messages, typed errors, limits, positions and shuffle.
//!
//! The stable interfaces are `croupier/v1/master.proto` and what `croupier-client` re-exports.

mod error;
pub mod limits;
mod messages;
mod position;
mod shuffle;
pub mod text;

pub use error::{Error, leader_hint, standby_status};
pub use position::Position;
pub use shuffle::{Permutation, mix};

/// The generated messages and service of `croupier.v1`.
#[allow(missing_docs, clippy::all)]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/croupier.v1.rs"));
}

/// The encoded descriptors of `croupier.v1`, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
