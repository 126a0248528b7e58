//! Croupier's master: the queue, its stores, the gRPC service and the status page.

mod driver;
mod indexer;
mod server;
mod service;
pub mod store;
mod web;

// The pure parts, which the simulator drives without tokio.
#[doc(hidden)]
pub mod dealer;
#[doc(hidden)]
pub mod journal;
#[doc(hidden)]
pub mod plan;
#[doc(hidden)]
pub mod queue;

pub use server::{Config, ServeError, Tls, TlsError, serve};
