//! Tests with real processes. They are one program, because each link takes long.

mod bad_input;
mod capacity;
mod chaos;
mod client;
mod cluster;
mod commands;
mod compose;
mod convert;
mod crashes;
mod failover;
mod faults;
mod groups;
mod harness;
mod heartbeats;
mod ops;
mod passes;
mod run;
mod sources;
mod stored_state;
mod stores;
