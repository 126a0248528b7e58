//! What operators rely on: access control, limits, metrics and the status page.

mod access;
mod browser;
pub mod http;
mod isolation;
mod limits;
mod mixes;
mod monitoring;
mod page;
mod stalls;
mod standby;
mod tls;
mod waits;
pub mod wire;
