//! What is read, in which order and by whom. It has no clock, socket, file or thread.
//!
//! This crate is internal, and any release may change it.

mod ceiling;
mod dataset;
mod lanes;
mod progress;
mod schedule;
mod seeds;
mod storage;

pub use ceiling::ChunkCount;
pub use dataset::{PassOrder, Plan, Recipe, TaskSize, made_up_files};
pub use lanes::{LaneRun, Lanes};
pub use progress::{Progress, Share};
pub use schedule::{
    Action, Gathered, Loss, LossKind, Numbers, Raised, Rounds, Schedule, Shape, Step,
};
pub use seeds::{pass_seed, record_seed};
pub use storage::{asked_reading, indexed_chunk, storage_error};
