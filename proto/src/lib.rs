//! Croupier's wire contract: its messages, typed errors, limits, positions and shuffle.
//!
//! This crate is internal, and any release may change it. The stable interfaces are
//! `croupier/v1/master.proto` and what `croupier-client` re-exports.

#[doc(hidden)]
pub mod dial;
mod error;
#[doc(hidden)]
pub mod limits;
mod messages;
mod position;
#[doc(hidden)]
pub mod protocol;
mod shuffle;
#[doc(hidden)]
pub mod text;

pub use error::Error;
pub use position::Position;
#[doc(hidden)]
pub use {
    error::{leader_hint, standby_status},
    shuffle::{Permutation, mix},
};

/// The generated messages and service of `croupier.v1`.
#[allow(missing_docs, clippy::all)]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/croupier.v1.rs"));
}

/// The encoded descriptors of `croupier.v1`, for reflection.
#[doc(hidden)]
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
