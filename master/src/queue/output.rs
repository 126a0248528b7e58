//! What the queue gives its driver: changes to store, replies to send and notices to log.

use std::sync::Arc;

use croupier_plan::Plan;
use croupier_proto::Error;
use serde::{Deserialize, Serialize};

use super::change::JobChange;
use super::command::Reply;
use super::state::JobSettings;
use super::types::{JobId, Millis, Ticket};

/// One entry of the journal. A stored format: add variants at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Change {
    Created {
        job: JobId,
        name: String,
        records: u64,
        settings: JobSettings,
        at: Millis,
    },
    Job(JobId, JobChange),
    Deleted(JobId),
}

/// Something that an operator should hear about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    /// Whether something went wrong.
    pub warning: bool,
    /// The job's name.
    pub job: String,
    /// The job's pass.
    pub pass: u64,
    /// The trainer's label, if the notice is about a trainer.
    pub trainer: Option<String>,
    /// The task's first offset, if the notice is about a task.
    pub task: Option<u64>,
    /// What happened.
    pub text: String,
}

/// What the queue wants done: first the changes stored, then the replies sent.
#[derive(Debug, Default)]
pub struct Output {
    /// The plans of the jobs that `changes` creates.
    pub(crate) plans: Vec<(JobId, Arc<Plan>)>,
    /// The plans of the jobs that `changes` deletes.
    pub(crate) dropped_plans: Vec<(JobId, Arc<Plan>)>,
    /// A job id was reserved, or a reserved id was used. Only a snapshot can store that, because
    /// journal entries create jobs in the order of their ids.
    pub(crate) needs_snapshot: bool,
    pub(crate) changes: Vec<Change>,
    /// Every command gets exactly one reply, in this output or a later one.
    pub replies: Vec<(Ticket, Result<Reply, Error>)>,
    /// For the log.
    pub notices: Vec<Notice>,
    /// When the next tick is due, even if no command comes.
    pub deadline: Option<Millis>,
}

impl Output {
    /// Whether there is nothing to store.
    pub fn changes_nothing(&self) -> bool {
        self.changes.is_empty()
    }
}
