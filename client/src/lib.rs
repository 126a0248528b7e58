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
mod connection;
mod credentials;
mod dataset;
mod group;
mod indexing;
mod iteration;
mod jobs;
mod leaving;
mod link;
#[doc(hidden)]
pub mod machine;
mod options;
mod read_ahead;
mod reader;
mod replica;
mod shared;
mod stream;
mod waits;

pub use batch::{Batch, Record};
pub use client::Client;
#[doc(hidden)]
pub use connection::check_address;
pub use croupier_proto::v1::{
    DatasetInfo, FailedRecord, Failure, JobStatus, Ledger, SourceStatus, TrainerStatus, WaitStatus,
};
#[doc(hidden)]
pub use croupier_proto::v1::{GetStatusResponse, IndexingStatus};
pub use croupier_proto::{Error, Position};
pub use dataset::Dataset;
#[doc(hidden)]
pub use group::{Grant, Group};
#[doc(hidden)]
pub use indexing::Indexing;
#[doc(hidden)]
pub use machine::Wait;
pub use options::{OnFailure, Options};
#[doc(hidden)]
pub use replica::ReplicaClient;
#[doc(hidden)]
pub use stream::{Fetched, Readers, RecordStream, Unread, Wanted, open_sources};
#[doc(hidden)]
pub use waits::WaitTimer;
