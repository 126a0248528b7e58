//! What the queue remembers of a trainer. None of it is stored: heartbeats bring it all again.

use std::collections::BTreeMap;

use croupier_proto::v1::{Lease, Standing, Uncounted, WaitStatus};
use rangemap::RangeSet;
use uuid::Uuid;

use super::history::{Company, History};
use super::types::{Millis, Ticket};

#[derive(Debug, Default)]
pub(super) struct Trainer {
    pub name: String,
    /// The trainer polls and sends no heartbeats, so silence does not cost it a lease.
    pub polled: bool,
    /// The connection of its last poll, or zero.
    pub connection: u64,
    /// Whether the last two polls came on different connections. If so, a closed connection is no
    /// sign of death. `None` after the first poll.
    pub reconnects: Option<bool>,
    /// When the connection of its last poll ended, unless it reconnects.
    pub disconnected_at: Option<Millis>,
    /// The trainer is a group of ranks, which takes all of todo at once.
    pub group: bool,
    /// The trainer is a Loader that only reports progress. The status shows the rest of the pass as
    /// pending with it.
    pub reads_without_leases: bool,
    /// The trainer has left. Its entry stays for a while, to recognise its late requests.
    pub closed: bool,
    /// Whether the trainer holds a lease in the job's state.
    pub is_holder: bool,
    /// The `crashes` of its most suspect lease that is not processed, or zero if none is suspect.
    pub suspicion: u32,
    /// By lease, the offsets that its caller has processed and will commit later.
    pub processed: BTreeMap<u64, RangeSet<u64>>,
    /// Every record that the trainer holds is processed.
    pub has_processed_all: bool,
    pub sequence: u64,
    pub heard_at: Millis,
    /// When it last consumed a record, or was dealt a lease while it held none.
    pub progress_at: Millis,
    pub consumed: u64,
    /// The pass that its caller last asked for.
    pub pass: Option<u64>,
    pub blocked_since: Option<Millis>,
    /// The last request showed that a reply with a lease was lost. The trainer's lack of progress
    /// then does not mean that its caller is idle.
    pub missed_a_lease: bool,
    /// Its waits for data, from its last heartbeat.
    pub waits: Option<WaitStatus>,
    /// How many records the trainer would hand back. After a deal or a master's restart, 1 is
    /// assumed until the next heartbeat.
    pub spare: u64,
    /// When the trainer was asked to hand back records. Its next request clears this.
    pub asked_to_share_at: Option<Millis>,
    /// The last lease that a report outside a poll ended. A repeat of that report is accepted.
    pub last_finished: u64,
    /// About how many records its caller has been given, or soon will be, and has not consumed.
    /// `None` if it has not said.
    pub exposure: Option<u64>,
    /// Files that this trainer could not open but another has read. The next reply names them.
    pub read_by_others: Vec<String>,
    pub request: Option<Request>,
}

/// A request that has not been answered yet.
#[derive(Debug, Default)]
pub(super) struct Request {
    pub ticket: Ticket,
    /// When the request is answered even without news.
    pub until: Millis,
    /// The highest lease id that the trainer has received.
    pub newest: u64,
    /// The leases that the trainer believes it still holds.
    pub listed: Vec<u64>,
    pub want: usize,
    pub max_records: u64,
    /// The leases that the reply will carry.
    pub leases: Vec<Lease>,
    pub uncounted: Vec<Uncounted>,
    /// How many blocked callers the reply will ask the trainer to share with.
    pub share_with: u32,
    pub seen: Option<Standing>,
    /// Whether the reply must describe the data set.
    pub describe: bool,
}

/// What a waiting trainer asked, and what it last heard. Together they decide whether there is news
/// for it, so the queue checks once for all trainers with equal viewpoints. Only a job's sole
/// holder needs a check of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Viewpoint {
    pub pass: Option<u64>,
    pub is_blocked: bool,
    pub polled: bool,
    pub hand: Hand,
    /// The fields of the `Standing` that the trainer last saw. `Standing` itself is not `Ord`.
    seen: Option<(u64, i32, bool, bool)>,
}

/// The facts about a trainer's leases that limit which ranges it may be dealt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Hand {
    is_empty: bool,
    suspicion: u32,
}

impl Hand {
    /// Whether the trainer may also be dealt a range that allows only this `company`.
    pub fn takes(&self, company: Company, max_failures: u32) -> bool {
        let most_suspect = History {
            crashes: self.suspicion,
            ..History::default()
        };
        match (most_suspect.company(max_failures), company) {
            _ if self.is_empty => true,
            (Company::None, _) | (_, Company::None) => false,
            (own, other) => own.min(other) == Company::Any,
        }
    }
}

impl Viewpoint {
    pub fn has_seen(&self, standing: Standing) -> bool {
        self.seen == Some(fields(standing))
    }
}

fn fields(standing: Standing) -> (u64, i32, bool, bool) {
    let Standing {
        pass,
        verdict,
        awaits_commits,
        withheld,
    } = standing;
    (pass, verdict, awaits_commits, withheld)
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

    pub fn hand(&self) -> Hand {
        Hand {
            // A group takes all of todo, whatever it holds.
            is_empty: !self.is_holder || self.has_processed_all || self.group,
            suspicion: self.suspicion,
        }
    }

    /// Notes which pass the trainer's caller wants, whether the caller is blocked, and whether any
    /// lease has yet to reach it. Asking for another pass restarts the wait.
    pub fn ask(&mut self, now: Millis, pass: Option<u64>, waits: bool, undelivered: &[Lease]) {
        self.missed_a_lease = !undelivered.is_empty();
        let blocked = waits && !self.missed_a_lease && !self.closed;
        let since = self
            .blocked_since
            .filter(|_| self.pass == pass)
            .unwrap_or(now);
        self.blocked_since = (blocked && pass.is_some()).then_some(since);
        self.pass = pass;
    }

    /// The pass of which the trainer wants a lease right now, if any.
    pub fn wanted_pass(&self) -> Option<u64> {
        let request = self.request.as_ref()?;
        self.pass.filter(|_| request.want > 0)
    }

    pub fn wants(&self, pass: u64) -> bool {
        self.wanted_pass() == Some(pass)
    }

    /// The pass that its caller is blocked on, and since when.
    pub fn blocked(&self) -> Option<(u64, Millis)> {
        self.pass.zip(self.blocked_since)
    }

    /// Restarts the caller's wait at `now`, if the caller is blocked.
    pub fn restart_wait(&mut self, now: Millis) {
        self.blocked_since = self.blocked_since.and(Some(now));
    }

    /// Whether silence means that the trainer is gone. It does not while the master holds the
    /// trainer's request, nor while a polling caller holds a lease.
    pub fn can_time_out(&self) -> bool {
        self.request.is_none() && !(self.polled && self.is_holder)
    }

    /// `None` if it has no request.
    pub fn viewpoint(&self) -> Option<Viewpoint> {
        Some(Viewpoint {
            pass: self.pass,
            is_blocked: self.blocked_since.is_some(),
            polled: self.polled,
            hand: self.hand(),
            seen: self.request.as_ref()?.seen.map(fields),
        })
    }
}
