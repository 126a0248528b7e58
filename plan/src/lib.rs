//! Decides which records are read, in which order and by whom, with no clock, socket, file or
//! thread of its own.
//!
//! This crate is internal, and any release may change it.

mod ceiling;
mod dataset;
mod lanes;
mod mix;
mod progress;
mod replica;
mod schedule;
mod seeds;
mod state;
mod storage;
mod waits;

pub use ceiling::ChunkCount;
pub use dataset::{PassOrder, Plan, TaskSize, made_up_files, shown_dataset};
pub use lanes::{LaneRun, Lanes};
pub use mix::{
    Account, Budget, Dealt, MixAction, MixProgress, MixSchedule, MixStep, Packing, Piece, Place,
    Report, Source, SourceOffsets, Walk,
};
pub use progress::{Progress, Share};
pub use replica::{Conclusion, Replica};
pub use schedule::{
    Action, Gathered, Loss, LossKind, Numbers, Raised, Rounds, Schedule, Shape, Step, Unopened,
};
pub use seeds::{draw_seed, pass_seed, record_seed, source_seed};
pub use storage::{asked_reading, indexed_chunk, storage_error};
pub use waits::{Cause, WaitMeter};
