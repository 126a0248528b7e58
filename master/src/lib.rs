//! Croupier's master: the queue, its stores, the gRPC service and the status page.
//!
//! This crate is internal, and any release may change it. Run a master with `croupier master`.

mod driver;
mod indexer;
mod server;
mod service;
#[doc(hidden)]
pub mod store;
mod web;

// The pure parts, which the simulator drives without tokio.
#[doc(hidden)]
pub mod dealer;
#[doc(hidden)]
pub mod journal;
#[doc(hidden)]
pub mod queue;

#[doc(hidden)]
pub use {
    server::{Config, Tls, serve},
    web::{
        by_mix, last_pass, latest_failures, mix_activity, mix_of, mix_trainer, wait_summary,
        waiting_for,
    },
};
