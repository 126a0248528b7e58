//! What the queue can be asked, and what it answers.

use std::sync::Arc;

use croupier_plan::Plan;
use croupier_proto::Position;
use croupier_proto::v1::{HeartbeatRequest, HeartbeatResponse, JobStatus, Lease, LeaseReport};
use uuid::Uuid;

use super::failed_ranges::FailedRanges;
use super::state::JobSettings;
use super::types::Millis;

/// A request about one job. Each variant's comment names the [`Reply`] that it gets.
#[derive(Clone, Debug)]
pub enum Command {
    /// Creates or joins the job: `Pass`.
    SetDataset(Arc<Plan>, JobSettings),
    /// Says after how many passes the job is finished: `Done`.
    SetPasses(u64),
    /// A trainer's whole state: `Heartbeat`, perhaps later.
    Heartbeat(Uuid, Box<HeartbeatRequest>),
    /// A caller without heartbeats asks for its one lease: `Lease`, perhaps later.
    Poll(Uuid, Poll),
    /// A caller without heartbeats reports on its lease: `Done`.
    Report(Uuid, LeaseReport),
    /// A polling caller's connection, given by its number, has ended: `Done`.
    Disconnected(Uuid, u64),
    /// Describes the job: `Status`.
    Status,
    /// Fetches the job's files and chunks: `Plan`.
    Plan,
    /// Asks which records are consumed: `Position`.
    Position,
    /// Moves the job to a position. The UUID identifies retries of the call: `Pass`.
    Restore(Uuid, Position),
    /// Ends this pass, unless it is over already: `Pass`.
    SkipPass(u64),
    /// Lists a pass's failed records, from an offset on: `Failed`.
    ListFailed(u64, u64),
    /// Deals a pass's failed records again. With `None`, the queue picks the pass: `Retried`.
    RetryFailed(Option<u64>),
    /// Removes the job: `Done`.
    Delete,
    /// A trainer asks to be the only one that saves the model for this period: `Granted`.
    RequestSaveModel(Uuid, Millis),
}

/// What a caller without heartbeats asks for.
#[derive(Clone, Debug, Default)]
pub struct Poll {
    /// The caller's label.
    pub name: String,
    /// The pass that the caller wants records of.
    pub pass: u64,
    /// The id of a lease that the caller has consumed, or zero.
    pub finished: u64,
    /// The most records that a new lease may hold.
    pub max_records: u64,
    /// How long to hold the reply, at most, if there is nothing to deal.
    pub wait: Millis,
    /// The caller is leaving. The reply is then `Done`.
    pub closing: bool,
    /// The number of the connection that carried the poll. Never zero.
    pub connection: u64,
}

/// The answer to a [`Command`].
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Reply {
    Done,
    Pass(u64),
    Failed(Box<FailedRanges>),
    Retried { pass: u64, records: u64 },
    Granted(bool),
    Heartbeat(Box<HeartbeatResponse>),
    Lease(Lease),
    Status(Vec<JobStatus>),
    Plan(Arc<Plan>),
    Position(Position),
}
