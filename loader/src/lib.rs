//! The engine of the PyTorch Loader. Python runs the user's functions and carries messages between
//! ranks. All that is decided, read or gathered is here.
//!
//! This crate is internal, and any release may change it.

pub mod batch;
mod indexing;
mod link;
pub mod named_job;
mod own_job;
mod passes;
mod progress;
mod replica;
mod run;
mod stream;
mod waits;

pub use indexing::Indexing;
pub use link::{Link, Place};
pub use own_job::OwnJob;
pub use passes::Passes;
pub use progress::Progress;
pub use replica::ReplicaClient;
pub use run::{Action, Consumer, Outcome, Round, Rows, Run, Settings, SourceRecords, Step};
pub use stream::Readers;
pub use waits::RankWaits;
