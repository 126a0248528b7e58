//! Croupier's master: the queue, its stores and the gRPC service.

pub mod store;
