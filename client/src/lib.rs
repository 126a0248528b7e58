//! Croupier's client: reads the records that a master deals.
