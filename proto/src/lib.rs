//! Croupier's wire contract and typed errors.
