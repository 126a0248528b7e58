//! What the queue can be asked, and what it answers.

use std::sync::Arc;

use croupier_plan::Plan;
use croupier_proto::Position;
use croupier_proto::v1::{HeartbeatRequest, HeartbeatResponse, JobStatus, Lease, LeaseReport};
use uuid::Uuid;

use super::failed_ranges::FailedRanges;
use super::state::JobSettings;
use super::types::Millis;

/// A request about one job. Each names the [`Reply`] that it gets.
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
    /// The connection with this number, on which a caller without heartbeats asked, has ended: `Done`.
    Disconnected(Uuid, u64),
    /// `Status`.
    Status,
    /// `Plan`.
    Plan,
    /// `Position`.
    Position,
    /// With the call's UUID: `Pass`.
    Restore(Uuid, Position),
    /// `Pass`.
    SkipPass(u64),
    /// For a pass, from an offset on: `Failed`.
    ListFailed(u64, u64),
    /// For that pass, or the one that suits: `Retried`.
    RetryFailed(Option<u64>),
    /// `Done`.
    Delete,
    /// For a trainer and a period: `Granted`.
    RequestSaveModel(Uuid, Millis),
}

/// What a caller without heartbeats asks for.
#[derive(Clone, Debug, Default)]
pub struct Poll {
    /// The caller's label.
    pub name: String,
    /// The pass that it wants records of.
    pub pass: u64,
    /// A lease that it has consumed, or zero.
    pub finished: u64,
    /// The most records that a new lease may hold.
    pub max_records: u64,
    /// How long to hold the reply, at most, if there is nothing to deal.
    pub wait: Millis,
    /// It leaves, and is answered `Done`.
    pub closing: bool,
    /// The number of the connection that it came on. Never zero.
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
