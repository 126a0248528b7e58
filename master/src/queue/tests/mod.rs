//! Scenarios on a virtual clock. Every step is stored, loaded again and compared.

mod commits;
mod crashes;
mod failures;
mod groups;
mod jobs;
mod passes;
mod polling;
mod progress;
mod properties;
mod retries;
mod streams;
mod table;
mod unreadable;

use std::ops::Range;
use std::sync::Arc;

use croupier_proto::v1::{
    Damage, DamageKind, FailedRecord, HeartbeatRequest, HeartbeatResponse, JobStatus, Lease,
    LeaseReport, Verdict,
};
use croupier_proto::{Error, Position, limits};
use uuid::Uuid;

pub(crate) use self::table::*;
use super::{Command, JobSettings, Millis, Poll, Queue, Reply, Settings, Ticket};
use croupier_plan::{Plan, TaskSize};
