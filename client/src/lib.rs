//! Croupier's client: reads the records that a master deals.
//!
//! ```no_run
//! use croupier_client::{Client, Dataset};
//!
//! let client = Client::connect("127.0.0.1:7070", "train")?;
//! client.set_dataset(&Dataset::files(["data/*.recordio"]).shuffled(1))?;
//! for pass in client.passes(10) {
//!     for record in client.records(pass?) {
//!         println!("{} bytes", record?.data.len());
//!     }
//! }
//! client.close()?;
//! # Ok::<(), croupier_client::Error>(())
//! ```

mod batch;
mod client;
mod credentials;
mod dataset;
mod iteration;
mod jobs;
mod leaving;
mod link;
mod options;
mod waits;

// The Loader's crate and the simulator build on these.
#[doc(hidden)]
pub mod connection;
#[doc(hidden)]
pub mod machine;
#[doc(hidden)]
pub mod read_ahead;
#[doc(hidden)]
pub mod reader;
#[doc(hidden)]
pub mod shared;

pub use batch::{Batch, Record};
pub use client::Client;
pub use croupier_proto::v1::{
    DatasetInfo, FailedRecord, Failure, JobStatus, Ledger, SourceStatus, TrainerStatus, WaitStatus,
};
pub use croupier_proto::{Error, Position};
pub use dataset::Dataset;
pub use options::{OnFailure, Options};
#[doc(hidden)]
pub use {
    connection::check_address,
    croupier_proto::v1::{GetStatusResponse, IndexingStatus},
    machine::Wait,
    waits::WaitTimer,
};
