//! Keeps its own books, by record id, and holds the product to them.
//!
//! It is told what callers were handed and what they acknowledged, which messages each stored turn
//! took in and sent out, and what the master's status says. It runs none of the product's logic.

/// Ends the run with a violation of `property`, unless the condition holds.
macro_rules! require {
    ($property:ident, $holds:expr, $($text:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::trainers::checker::Property::$property.broken(format!($($text)*)));
        }
    };
}
pub(crate) use require;

mod accounts;
mod blame;
mod callers;
mod commits;
mod ids;
mod retries;
mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use uuid::Uuid;

use self::blame::Evidence;
pub use self::callers::{Promise, Receipt};
pub use self::ids::Ids;
pub use self::retries::Retry;
pub use self::turns::{Dealt, Entry, Turn, View};
use crate::trainers::counts::{Count, Tally};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Property {
    /// Each record is consumed, or is reported as failed, with cause, or as skipped, on request.
    NoLoss,
    /// A record fails only if it is damaged, unreadable for all who tried over the stated time, or
    /// given up; or if it was alone in hand at as many deaths as the cap, which no other shares.
    /// With no other fault, a deadly record fails alone, after at most three crashes more. Its
    /// search starts again when another deadly record fails.
    Blame,
    /// The first stored commit of a record counts, however late, until the pass ends or the job is
    /// restored. Its trainer is told yes, and any other is told no.
    Commits,
    /// A record repeats only if its trainer lost its lease before reporting it, or by a restore.
    NoRepeat,
    /// The pass counter moves by one, when the pass is over, and back only by a restore or a retry.
    PassCounter,
    /// The status and the ledger agree with what trainers saw.
    Ledger,
    /// Once the faults stop, the pass ends.
    PassEnds,
    /// A record's bytes are those of its id.
    Bytes,
    /// The store holds all that anybody was told.
    Stored,
    /// A lease is taken away only after a whole timeout.
    Timeouts,
    /// No panic, no error out of place, and no batch beyond its size.
    Sanity,
}

#[derive(Debug)]
pub struct Violation {
    property: Property,
    text: String,
}

impl Property {
    pub fn broken(self, text: impl Into<String>) -> Violation {
        Violation {
            property: self,
            text: text.into(),
        }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "breaks {:?}: {}", self.property, self.text)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub records: u64,
    pub has_bytes: bool,
    pub trainer_timeout: u64,
    pub task_timeout: u64,
    pub max_failures: u32,
    /// They kill or hang whoever gets them, or raise an exception.
    pub deadly: Ids,
}

struct Lease {
    trainer: usize,
    round: usize,
    start: u64,
    /// By offset.
    order: Vec<u64>,
    ids: Ids,
    /// Still pending with the master.
    held: Ids,
    delivered: Ids,
    acknowledged: Ids,
    given_up: Ids,
    /// The master has heard that it is being read.
    is_started: bool,
    /// Lost before they were reported, so they may repeat.
    forfeited: Ids,
    /// Taken back by the master, and not reported since. A commit of them may still count.
    taken_back: Ids,
    /// Their first commit came under this lease.
    won: Ids,
}

#[derive(Default)]
struct Trainer {
    /// Places among all leases, by the master's number.
    leases: BTreeMap<u64, usize>,
    /// The places of those that have reached it.
    received: Vec<usize>,
    /// It has found their bytes wrong.
    damaged: Ids,
    /// It has failed to open their files.
    unreadable: Ids,
    polls: bool,
    sequence: u64,
    heard_at: u64,
    progress_at: u64,
    waiting_since: Option<u64>,
    /// Since then, all its heartbeats have said that it has no work, and wants some of this pass.
    idle_since: Option<u64>,
    /// It has been told that earlier rounds are over.
    knows_round: usize,
    /// When the master first heard that a connection of its has ended.
    disconnected_at: Option<u64>,
}

/// One attempt at a pass. A restore begins a new one, and so does a retry of a pass that has ended.
#[derive(Default)]
struct Round {
    pass: u64,
    /// It began after the last fault.
    is_calm: bool,
    first_lease: usize,
    done: Ids,
    /// Left out of a pass that was skipped, and then reopened.
    skipped: Ids,
    evidence: Evidence,
    /// Some trainer has really failed to read them, or has given them up.
    doomed: Ids,
    /// Bounds on the ledger's count of records that came twice. Only what a silent trainer held
    /// lies between the two.
    least_redealt: u64,
    most_redealt: u64,
    /// As the master last said.
    failed: u64,
    is_skipped: bool,
}

impl Round {
    /// The master knows that this many records have come, or will come, twice.
    fn count_repeats(&mut self, records: u64) {
        self.least_redealt += records;
        self.most_redealt += records;
    }
}

pub struct Checker {
    rules: Rules,
    all: Ids,
    /// The ids in each file.
    files: Vec<Ids>,
    round: Round,
    /// The last round to end of each pass.
    ended: BTreeMap<u64, Round>,
    /// Each round's pass, this one's included.
    passes: Vec<u64>,
    /// For each pass, the id at each offset, as far as leases have shown it.
    orders: BTreeMap<u64, (Vec<Option<u64>>, Ids)>,
    leases: Vec<Lease>,
    /// The places of the leases that may still hold records.
    live: Vec<usize>,
    trainers: Vec<Trainer>,
    restores: BTreeSet<Uuid>,
    /// The round that the last restore or reopening began.
    restored_round: usize,
    last_view: Option<View>,
    /// The time of the last turn.
    now: u64,
    /// When timeouts last started afresh.
    resumed_at: u64,
    is_calm: bool,
    has_ended_calm_pass: bool,
    progress_count: u64,
    tally: Tally,
}

/// A trainer's UUID ends in its number.
fn number_of(trainer: Uuid) -> usize {
    trainer.as_u64_pair().1 as usize
}

impl Checker {
    pub fn new(rules: Rules, files: Vec<Ids>) -> Self {
        Self {
            rules,
            all: (0..rules.records).collect(),
            files,
            round: Round::default(),
            ended: BTreeMap::new(),
            passes: vec![0],
            orders: BTreeMap::new(),
            leases: Vec::new(),
            live: Vec::new(),
            trainers: Vec::new(),
            restores: BTreeSet::new(),
            restored_round: 0,
            last_view: None,
            now: 0,
            resumed_at: 0,
            is_calm: false,
            has_ended_calm_pass: false,
            progress_count: 0,
            tally: Tally::new(),
        }
    }

    pub fn pass(&self) -> u64 {
        self.round.pass
    }

    /// Counts passes begun and restores.
    pub fn round(&self) -> usize {
        self.passes.len() - 1
    }

    /// Rises whenever a record is done or charged with a failure, or a round begins.
    pub fn progress_count(&self) -> u64 {
        self.progress_count
    }

    pub fn faults_are_over(&mut self) {
        self.is_calm = true;
    }

    pub fn has_ended_calm_pass(&self) -> bool {
        self.has_ended_calm_pass
    }

    pub fn into_tally(self) -> Tally {
        self.tally
    }

    fn count(&mut self, what: Count, count: u64) {
        if count > 0 {
            *self.tally.entry(what).or_default() += count;
        }
    }

    /// Returns the round before.
    fn begin_round(&mut self, pass: u64, done: Ids) -> Round {
        for at in self.live.drain(..) {
            self.leases[at].held = Ids::NONE;
        }
        self.passes.push(pass);
        self.progress_count += 1;
        for trainer in &mut self.trainers {
            trainer.idle_since = None;
        }
        let round = Round {
            pass,
            is_calm: self.is_calm,
            first_lease: self.leases.len(),
            done,
            ..Round::default()
        };
        std::mem::replace(&mut self.round, round)
    }

    fn leases_of(&self, trainer: usize) -> Vec<usize> {
        let live = self.live.iter().copied();
        live.filter(|&at| self.leases[at].trainer == trainer && self.leases[at].held.any())
            .collect()
    }
}
