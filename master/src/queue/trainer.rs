//! What the queue remembers of a trainer. None of it is stored: heartbeats bring it all again.

use croupier_proto::v1::{Lease, Standing, WaitStatus};
use uuid::Uuid;

use super::{Millis, Ticket};

#[derive(Debug, Default)]
pub(super) struct Trainer {
    pub name: String,
    /// It sends no heartbeats, so silence costs it no lease.
    pub polled: bool,
    /// It is a group of ranks, which takes all of todo at once.
    pub group: bool,
    /// It has left. The entry stays for a while, so that its late requests are known as late.
    pub closed: bool,
    pub sequence: u64,
    pub heard_at: Millis,
    /// When it last consumed, or last came to hold anything.
    pub progress_at: Millis,
    pub consumed: u64,
    /// The pass that its caller last asked for.
    pub pass: Option<u64>,
    pub blocked_since: Option<Millis>,
    /// As its last heartbeat gave them.
    pub waits: Option<WaitStatus>,
    /// Records that it would hand back. Not yet known after a deal or a restart, so then 1.
    pub spare: u64,
    /// Set until its next request, which brings its answer.
    pub asked_to_share_at: Option<Millis>,
    /// The lease that its last lone report ended, so that the report can be repeated.
    pub last_finished: u64,
    /// The suspect lease that its caller works on, or zero. `None` if it has not said.
    pub reading_alone: Option<u64>,
    /// Files that it could not open and another has read, until it is told.
    pub read_by_others: Vec<String>,
    pub request: Option<Request>,
}

/// A request that has not been answered yet.
#[derive(Debug, Default)]
pub(super) struct Request {
    pub ticket: Ticket,
    /// When it is answered even without news.
    pub until: Millis,
    /// The highest lease id that the trainer has received.
    pub newest: u64,
    /// The leases that the trainer believes it still holds.
    pub listed: Vec<u64>,
    pub want: usize,
    pub max_records: u64,
    /// The leases that the reply will carry.
    pub leases: Vec<Lease>,
    /// How many blocked callers the reply will ask it to share with.
    pub share_with: u32,
    pub seen: Option<Standing>,
    pub describe: bool,
}

impl Trainer {
    pub fn new(now: Millis) -> Self {
        Self {
            heard_at: now,
            progress_at: now,
            spare: 1,
            ..Self::default()
        }
    }

    pub fn label(&self, id: Uuid) -> String {
        if self.name.is_empty() {
            id.to_string()
        } else {
            self.name.clone()
        }
    }

    /// Notes what its caller is doing. A wait for another pass is a new wait.
    pub fn ask(&mut self, now: Millis, pass: Option<u64>, blocked: bool) {
        let since = self
            .blocked_since
            .filter(|_| self.pass == pass)
            .unwrap_or(now);
        self.blocked_since = (blocked && pass.is_some()).then_some(since);
        self.pass = pass;
    }

    /// Whether it could be dealt a lease of `pass` right now.
    pub fn wants(&self, pass: u64) -> bool {
        self.pass == Some(pass)
            && self
                .request
                .as_ref()
                .is_some_and(|request| request.want > 0)
    }
}
