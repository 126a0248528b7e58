//! The client's core: a state machine with no clock, socket, file or thread.
//!
//! Three parties drive it, and none of its calls blocks. The caller uses [`Machine::take`] and
//! [`Machine::ack`]. The link to the master sends [`Machine::heartbeat`] and brings back the
//! answer. Readers ask for [`Machine::next_read`] and bring back the records.

mod delivery;
mod heartbeat;
mod lease;
mod mixing;
mod reading;
#[cfg(test)]
mod tests;
mod unreadable;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use croupier_proto::text::shorten;
use croupier_proto::v1::{DatasetInfo, Ledger, Standing, Verdict};
use croupier_proto::{Error, limits};
use rangemap::RangeSet;
use uuid::Uuid;

use crate::Batch;
use crate::read_ahead::Chunks;
pub use crate::read_ahead::{ReadFailure, Records, Slot};
pub use delivery::{Call, Step, Wait};
use lease::Held;
use mixing::Mix;
use unreadable::Unreadable;

/// A time in milliseconds, from any start.
pub type Millis = u64;

/// How many leases are held beyond those being read: at first, and at most.
const AHEAD: std::ops::RangeInclusive<usize> = 3..=48;

/// Who a machine is, and how it behaves.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The job's name.
    pub job: String,
    /// Never used by another.
    pub trainer: Uuid,
    /// A label for people.
    pub name: String,
    /// Whether coming back for more acknowledges what came before.
    pub auto_commit: bool,
    /// The memory for chunks.
    pub read_ahead_bytes: usize,
}

/// Who has new work since [`Machine::wakes`] was last called.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wakes {
    /// A heartbeat has become urgent.
    pub link: bool,
    /// There may be a chunk to read.
    pub readers: bool,
}

/// The master's answer to one heartbeat.
#[derive(Debug)]
struct Answer {
    sequence: u64,
    /// The standing and its explanation.
    outcome: Result<(Standing, String), Error>,
}

/// One trainer's leases, and all that it knows of its job.
#[derive(Debug)]
pub struct Machine {
    settings: Settings,
    dataset: Option<DatasetInfo>,
    /// The pass that the caller last asked for.
    pass: Option<u64>,
    /// By id.
    leases: Vec<Held>,
    newest_lease: u64,
    ahead: usize,
    chunks: Chunks,
    /// The chunk that the caller waits for. It is read even if the budget is spent.
    needed: Option<Arc<Slot>>,
    unreadable: Unreadable,
    mix: Mix,

    /// The batch being filled, and the leases that it draws on.
    gathered: Batch,
    gathered_from: Vec<u64>,
    /// The leases of the last delivery.
    in_hand: Vec<u64>,
    batch_size: u64,
    /// A pass, and how many more of its records may be delivered.
    quota: Option<(u64, u64)>,
    /// When the caller last found nothing at all to take.
    starved_at: Option<Millis>,
    /// The last call ended by telling the caller to wait.
    told_to_wait: bool,
    /// Why this trainer can read nothing, until the caller is told.
    broken: Option<Error>,
    /// Leases were lost, so the caller may be stuck: fetch nothing until it returns.
    halted: bool,
    /// It has handed back part of this pass, and must not fetch that again to read ahead.
    has_shared: bool,
    /// A lease was lost while the caller had records of it in hand.
    lost_open_records: bool,

    active: bool,
    closing: bool,
    /// The error that made it close, if one did.
    crash: String,
    urgent: bool,
    wakes: Wakes,
    /// The last heartbeat made.
    sequence: u64,
    /// The last heartbeat that the master has stored.
    confirmed: u64,
    /// Heartbeats up to this one asked about another pass.
    asked_after: u64,
    answer: Option<Answer>,
    seen: Option<Standing>,
    failed_passes: VecDeque<Ledger>,
    untold_failures: VecDeque<Ledger>,
}

impl Machine {
    /// A trainer that has asked for nothing yet.
    pub fn new(settings: Settings) -> Self {
        Self {
            dataset: None,
            pass: None,
            leases: Vec::new(),
            newest_lease: 0,
            ahead: *AHEAD.start(),
            chunks: Chunks::new(settings.read_ahead_bytes),
            needed: None,
            unreadable: Unreadable::default(),
            mix: Mix::new(settings.trainer.as_u64_pair().1),
            gathered: Batch::default(),
            gathered_from: Vec::new(),
            in_hand: Vec::new(),
            batch_size: 1,
            quota: None,
            starved_at: None,
            told_to_wait: false,
            broken: None,
            halted: false,
            has_shared: false,
            lost_open_records: false,
            active: false,
            closing: false,
            crash: String::new(),
            urgent: false,
            wakes: Wakes::default(),
            sequence: 0,
            confirmed: 0,
            asked_after: 0,
            answer: None,
            seen: None,
            failed_passes: VecDeque::new(),
            untold_failures: VecDeque::new(),
            settings,
        }
    }

    /// Says who must be woken, once.
    #[inline]
    pub fn wakes(&mut self) -> Wakes {
        std::mem::take(&mut self.wakes)
    }

    /// The job's data set, once it is known.
    pub fn dataset(&self) -> Option<&DatasetInfo> {
        self.dataset.as_ref()
    }

    /// Works on this data set from now on, and on no other of the same job name.
    pub fn set_dataset(&mut self, dataset: DatasetInfo) {
        if self
            .dataset
            .as_ref()
            .is_some_and(|known| known.fingerprint != dataset.fingerprint)
        {
            self.forget_job();
        }
        self.dataset = Some(dataset);
    }

    /// The job is gone, and its leases with it.
    pub fn forget_job(&mut self) {
        self.pause();
        self.drop_leases(|_| true);
        self.quota = None;
    }

    /// Fails once it is closed.
    pub fn check_open(&self) -> Result<(), Error> {
        if self.closing { Err(closed()) } else { Ok(()) }
    }

    /// The master's pass, as last heard.
    pub fn master_pass(&self) -> Option<u64> {
        self.seen.map(|seen| seen.pass)
    }

    /// Acknowledges one batch.
    pub fn ack(&mut self, batch: &Batch) -> Result<(), Error> {
        if batch.trainer != self.settings.trainer && !batch.is_empty() {
            return Err(Error::InvalidArgument(
                "this batch came from another client; commit it there".to_owned(),
            ));
        }
        for (id, offsets) in &batch.spans {
            self.acknowledge(*id, |lease| lease.ack(offsets.clone()));
        }
        Ok(())
    }

    /// Has records that are delivered, and not yet acknowledged, counted as failed.
    pub fn give_up(&mut self, ids: &[u64], cause: &str) -> Result<(), Error> {
        let mut by_lease = BTreeMap::<_, RangeSet<u64>>::new();
        for &id in ids {
            let mut open = self.leases.iter().filter(|lease| lease.is_open());
            match open.find_map(|lease| Some((lease.id, lease.open_offset(id)?))) {
                Some((lease, at)) => by_lease.entry(lease).or_default().insert(at..at + 1),
                // It may have gone with its lease. Then it is dealt again, as after a late commit.
                None if self.lost_open_records => {}
                None => {
                    return Err(Error::InvalidArgument(format!(
                        "cannot fail record {id}: this client has not delivered it, or it is \
                         acknowledged already"
                    )));
                }
            }
        }
        let cause = shorten(cause, limits::CAUSE_BYTES);
        for (id, ranges) in by_lease {
            for offsets in ranges {
                self.acknowledge(id, |lease| lease.give_up(offsets, &cause));
            }
        }
        Ok(())
    }

    /// Acknowledges all that was delivered.
    pub fn ack_all(&mut self) {
        for at in 0..self.leases.len() {
            self.acknowledge(self.leases[at].id, Held::ack_delivered);
        }
    }

    /// The caller is back, which acknowledges the last delivery unless commits are explicit.
    #[inline]
    pub fn come_back(&mut self) {
        while let Some(id) = self.in_hand.pop() {
            self.acknowledge(id, Held::ack_delivered);
        }
    }

    /// Whether the caller has records that are not acknowledged.
    fn has_open_records(&self) -> bool {
        self.leases.iter().any(Held::is_open)
    }

    /// Whether all of the pass is dealt, and what is left here lacks only commits or their report.
    pub fn awaits_own_commits(&self) -> bool {
        let is_dealt = self
            .seen
            .is_some_and(|seen| seen.verdict() == Verdict::NoMoreTasks);
        is_dealt && self.untaken() == 0 && self.holds_leases()
    }

    /// Whether the master has yet to hear the end of any lease.
    pub fn holds_leases(&self) -> bool {
        !self.leases.is_empty()
    }

    /// Delivers at most `records` more of `pass`, and holds no more than that.
    pub fn set_quota(&mut self, pass: u64, records: Option<u64>) {
        self.drop_gathered();
        self.quota = records.map(|records| (pass, records));
        self.keep_to_quota();
        if self.pass == Some(pass) {
            self.hurry();
        }
    }

    /// Hands back all that is not delivered, and fetches nothing until the next take.
    pub fn pause(&mut self) {
        self.turn_to(None);
    }

    /// Hands back all that is not acknowledged, for good.
    pub fn close(&mut self) {
        self.pause();
        self.closing = true;
    }

    /// As [`close`](Self::close), because of an error that the records in hand may have caused.
    pub fn crash(&mut self, cause: &str) {
        if !self.closing {
            self.crash = shorten(cause, limits::CAUSE_BYTES);
            self.close();
        }
    }

    /// Whether [`next_failed_pass`](Self::next_failed_pass) has one.
    #[inline]
    pub fn has_failures_to_tell(&self) -> bool {
        !self.untold_failures.is_empty()
    }

    /// The next pass with failures that the caller has not been told of.
    #[inline]
    pub fn next_failed_pass(&mut self) -> Option<Ledger> {
        self.untold_failures.pop_front()
    }

    /// The recent passes with failures that this trainer has heard of.
    pub fn failed_passes(&self) -> Vec<Ledger> {
        self.failed_passes.iter().cloned().collect()
    }

    #[inline]
    fn find(&self, id: u64) -> Option<usize> {
        self.leases.binary_search_by_key(&id, |lease| lease.id).ok()
    }

    #[inline]
    fn acknowledge(&mut self, id: u64, ack: impl FnOnce(&mut Held)) {
        let Some(at) = self.find(id) else { return };
        let lease = &mut self.leases[at];
        ack(lease);
        if lease.is_finished() && lease.finished_in.is_none() {
            self.hurry();
        }
    }

    fn hurry(&mut self) {
        self.wakes.link |= !self.urgent;
        self.urgent = true;
    }

    fn turn_to(&mut self, pass: Option<u64>) {
        self.drop_gathered();
        self.leases.iter_mut().for_each(Held::hand_back_undelivered);
        self.leases_changed();
        self.chunks.forget_recent();
        self.pass = pass;
        self.asked_after = self.sequence;
        self.answer = None;
        self.starved_at = None;
        self.told_to_wait = false;
        self.has_shared = false;
        self.lost_open_records = false;
        self.hurry();
    }

    fn untaken(&self) -> u64 {
        self.leases.iter().map(|lease| lease.untaken).sum()
    }

    /// How many more records may be taken in the caller's pass.
    #[inline]
    fn allowance(&self) -> Option<u64> {
        let (_, records) = self.quota.filter(|(pass, _)| self.pass == Some(*pass))?;
        Some(records.saturating_sub(self.gathered.len() as u64))
    }

    fn keep_to_quota(&mut self) {
        if let Some(allowance) = self.allowance() {
            self.keep_only(allowance);
        }
    }

    /// Hands back the untaken records after the first `count`.
    fn keep_only(&mut self, count: u64) {
        let mut excess = self.untaken().saturating_sub(count);
        if excess > 0 {
            for lease in self.leases.iter_mut().rev() {
                excess -= lease.hand_back(excess);
            }
            self.leases_changed();
            self.hurry();
        }
    }

    /// Gives up the batch being filled. Its records go back to the master.
    pub fn drop_gathered(&mut self) {
        if self.gathered_from.is_empty() {
            return;
        }
        let gathered = self.leases.iter_mut().filter(|lease| lease.is_gathered());
        gathered.for_each(Held::hand_back_undelivered);
        self.gathered = Batch::default();
        self.gathered_from.clear();
        self.leases_changed();
        self.hurry();
    }

    fn drop_leases(&mut self, chosen: impl Fn(&Held) -> bool) {
        if self
            .leases
            .iter()
            .any(|lease| lease.is_gathered() && chosen(lease))
        {
            self.drop_gathered();
        }
        self.leases.retain(|lease| !chosen(lease));
        self.leases_changed();
    }

    fn leases_changed(&mut self) {
        self.mix.members.clear();
        self.needed = None;
        self.wakes.readers = true;
    }
}

pub(crate) fn closed() -> Error {
    Error::Closed("the client is closed".to_owned())
}
