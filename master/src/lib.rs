//! Croupier's master: the queue, its stores and the gRPC service.

pub mod plan;
pub mod queue;
pub mod store;
