//! Gives each input of `croupier.map` its output exactly once.
//!
//! The output folder is the record of what is done: each file's footer lists the inputs that it
//! covers. A run goes in *rounds*. For example, with inputs 0 to 99:
//!
//! 1. Round 1 makes a job on the master. A worker stages a file for 0..60, wins the commit of those
//!    records, and publishes it. Another wins 60..100, and is frozen before it publishes.
//! 2. The job is over, but the footers cover only 0..60. Round 2 discards the staged file, and makes
//!    a new job in which 0..60 is done.
//! 3. The frozen worker wakes, finds that its round is over, and publishes nothing.
//!
//! So the master keeps the files of one round from overlapping, and the folder does the same
//! between rounds. All modules but `run` and `worker` are pure: the simulator drives them through
//! [`Folder`] and [`Master`].
//!
//! This crate is internal, and any release may change it.

mod coverage;
mod folder;
mod inputs;
mod launcher;
mod liveness;
mod names;
mod publishing;
mod round;
mod run;
mod shard;
mod worker;

pub use coverage::NOTE_KEY;
pub use folder::Folder;
pub use inputs::Inputs;
pub use launcher::{Launcher, Master, Order, Outcome, Wishes};
pub use liveness::{BEAT_INTERVAL_MS, beat};
pub use names::OutputName;
pub use publishing::publish;
pub use round::Round;
pub use run::Run;
pub use shard::Shard;
pub use worker::{Next, Worker};
