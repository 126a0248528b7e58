//! Tests with real processes. They are one program, because each link takes long.

mod bad_input;
mod client;
mod commands;
mod convert;
mod crashes;
mod harness;
mod ops;
mod passes;
mod run;
mod sources;
