//! The client's core: a state machine with no clock, socket, file or thread.
//!
//! Three parties drive it, and none of its calls blocks. The caller uses [`Machine::take`] and
//! [`Machine::ack`]. The link to the master sends [`Machine::heartbeat`] and brings back the
//! answer. Readers ask for [`Machine::next_read`] and bring back the records.
//!
//! The state is split into parts that each have one job. The machine passes events between them.

mod delivery;
mod failed_passes;
mod heartbeat;
mod interleaving;
mod late_commits;
mod lease;
mod leases;
mod link;
mod pace;
mod reading;
mod take;
#[cfg(test)]
mod tests;
mod time;
mod uncounted;
mod unreadable;

use std::sync::Arc;

use croupier_proto::text::shorten;
use croupier_proto::v1::{DatasetInfo, Ledger, Verdict};
use croupier_proto::{Error, limits};
use croupier_records::without_secrets;
use uuid::Uuid;

use crate::Batch;
pub use crate::read_ahead::{ReadFailure, Records, Slot};
use delivery::Delivery;
use failed_passes::FailedPasses;
use interleaving::Interleaver;
pub use late_commits::LeaseSpan;
use lease::HeldLease;
use leases::Leases;
use link::Link;
use reading::{FailureAction, Reading};
pub use take::{Attempt, Call, Wait};
pub use time::Millis;
use uncounted::UncountedRecords;

/// A trainer's identity and options.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The job's name.
    pub job: String,
    /// The trainer's id, which no other trainer ever uses.
    pub trainer: Uuid,
    /// A label for people.
    pub name: String,
    /// Whether asking for more records acknowledges those delivered before.
    pub auto_commit: bool,
    /// The memory for chunks.
    pub read_ahead_bytes: usize,
}

/// Who has new work since [`Machine::wakes`] was last called.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wakes {
    /// The next heartbeat may be due sooner.
    pub link: bool,
    /// There may be a chunk to read.
    pub readers: bool,
}

/// One trainer's leases, and all that it knows of its job.
#[derive(Debug)]
pub struct Machine {
    settings: Settings,
    dataset: Option<DatasetInfo>,
    /// The pass that the caller last asked for.
    pass: Option<u64>,
    /// How many passes the caller's loop runs for, if it has said.
    passes: Option<u64>,
    /// Why this trainer can read nothing, until the caller is told.
    broken: Option<Error>,
    /// The master has had to withhold suspect records because the caller commits late. Later takes
    /// end at once in that case, so that the caller can commit.
    commits_late: bool,
    closing: bool,
    /// The error that closed the client. Empty if there was none.
    crash: String,

    link: Link,
    leases: Leases,
    reading: Reading,
    interleaver: Interleaver,
    delivery: Delivery,
    failed_passes: FailedPasses,
    uncounted: UncountedRecords,
}

impl Machine {
    /// A trainer that has asked for nothing yet.
    pub fn new(settings: Settings) -> Self {
        Self {
            dataset: None,
            pass: None,
            passes: None,
            broken: None,
            commits_late: false,
            closing: false,
            crash: String::new(),
            link: Link::default(),
            leases: Leases::new(),
            reading: Reading::new(settings.read_ahead_bytes),
            interleaver: Interleaver::new(settings.trainer.as_u64_pair().1),
            delivery: Delivery::new(settings.trainer, settings.auto_commit),
            failed_passes: FailedPasses::default(),
            uncounted: UncountedRecords::default(),
            settings,
        }
    }

    /// Says which threads must be woken, and clears those flags.
    #[inline]
    pub fn wakes(&mut self) -> Wakes {
        Wakes {
            link: self.link.take_wake(),
            readers: self.reading.take_wake(),
        }
    }

    /// The job's data set, once it is known.
    pub fn dataset(&self) -> Option<&DatasetInfo> {
        self.dataset.as_ref()
    }

    /// Ties the trainer to this data set, even if the job's name is later reused for another.
    pub fn set_dataset(&mut self, dataset: DatasetInfo) {
        if self
            .dataset()
            .is_some_and(|known| known.fingerprint != dataset.fingerprint)
        {
            self.forget_job();
        }
        self.interleaver.set_width_for(&dataset);
        self.dataset = Some(dataset);
    }

    /// The job is gone, and its leases with it.
    pub fn forget_job(&mut self) {
        self.pause();
        self.abandon_leases();
    }

    /// Tells the master that the caller's loop ends with pass `until`, so that the job can finish.
    pub fn plan_passes(&mut self, until: u64) {
        self.passes = Some(until).filter(|until| (1..=limits::COUNTER).contains(until));
    }

    /// Fails once the client is closed.
    pub fn check_open(&self) -> Result<(), Error> {
        if self.closing { Err(closed()) } else { Ok(()) }
    }

    /// The master's pass, as last heard.
    pub fn master_pass(&self) -> Option<u64> {
        self.link.seen().map(|seen| seen.pass)
    }

    /// Acknowledges one batch.
    pub fn ack(&mut self, batch: &Batch) -> Result<(), Error> {
        if batch.trainer != self.settings.trainer && !batch.is_empty() {
            return Err(Error::InvalidArgument(
                "this batch came from another client; commit it there".to_owned(),
            ));
        }
        self.ack_spans(&batch.spans);
        Ok(())
    }

    /// The ids of an acknowledged batch that do not count for this trainer. The answer is final
    /// once the master has confirmed a heartbeat made after the acknowledgement.
    pub fn uncounted(&self, batch: &Batch) -> Vec<u64> {
        self.uncounted.uncounted_ids(batch)
    }

    /// Whether any delivered record has turned out not to count since the last call.
    pub fn take_uncounted(&mut self) -> bool {
        self.uncounted.take_news()
    }

    /// Reports records as failed. They must be delivered, and not yet acknowledged.
    pub fn give_up(&mut self, ids: &[u64], cause: &str) -> Result<(), Error> {
        self.leases.give_up(ids, cause, &mut self.link)
    }

    /// Acknowledges all that was delivered.
    pub fn ack_all(&mut self) {
        self.leases.ack_all(&mut self.link);
    }

    /// The caller asks for more, which acknowledges the last delivery unless commits are explicit.
    #[inline]
    pub fn come_back(&mut self) {
        self.delivery.ack_in_hand(&mut self.leases, &mut self.link);
    }

    /// Whether all of the pass is dealt, and this trainer's leases only wait to be committed or
    /// reported.
    pub fn awaits_own_commits(&self) -> bool {
        self.link.last_saw(Verdict::NoMoreTasks)
            && self.leases.untaken() == 0
            && self.leases.iter().any(|lease| !lease.is_lost)
    }

    /// Whether the master has no more to deal for now, and this trainer has taken all its records.
    pub fn has_run_dry(&self) -> bool {
        self.link.verdict() == Some(Verdict::NoMoreTasks) && self.leases.untaken() == 0
    }

    /// Whether any lease has records left to take.
    pub fn has_untaken(&self) -> bool {
        self.leases.untaken() > 0
    }

    /// Whether the trainer has a lease whose end the master has not confirmed.
    pub fn holds_leases(&self) -> bool {
        !self.leases.is_empty()
    }

    /// Gives up the batch being filled. Its records go back to the master.
    pub fn drop_gathered(&mut self) {
        if self.delivery.hand_back_gathered(&mut self.leases) {
            self.leases_changed();
            self.link.make_urgent();
        }
    }

    /// Undoes the last delivery, of these `ids`, which never reached the caller. Its records go
    /// back to the master.
    pub fn undeliver(&mut self, ids: &[u64]) {
        self.drop_gathered();
        (self.leases.iter_mut()).for_each(|lease| lease.undeliver(ids));
        self.leases_changed();
        self.link.make_urgent();
    }

    /// Hands back the last delivery, which the caller's next take would have acknowledged.
    pub fn hand_back_in_hand(&mut self) {
        self.drop_gathered();
        self.delivery.hand_back_in_hand(&mut self.leases);
        self.leases_changed();
        self.link.make_urgent();
    }

    /// Hands back all that is not delivered, and fetches nothing until the next take.
    pub fn pause(&mut self) {
        self.switch_pass(None);
    }

    /// Hands back all that is not acknowledged, for good.
    pub fn close(&mut self) {
        self.pause();
        self.closing = true;
    }

    /// As [`close`](Self::close), because of an error that the records in hand may have caused.
    pub fn crash(&mut self, cause: &str) {
        if !self.closing {
            self.crash = shorten(&without_secrets(cause), limits::CAUSE_BYTES);
            self.close();
        }
    }

    /// Whether [`next_failed_pass`](Self::next_failed_pass) would return a ledger.
    #[inline]
    pub fn has_failures_to_tell(&self) -> bool {
        !self.failed_passes.unreported.is_empty()
    }

    /// The next pass with failures that the caller has not been told of.
    #[inline]
    pub fn next_failed_pass(&mut self) -> Option<Ledger> {
        self.failed_passes.unreported.pop_front()
    }

    /// The recent passes with failures that this trainer has heard of.
    pub fn failed_passes(&self) -> Vec<Ledger> {
        self.failed_passes.recent.iter().cloned().collect()
    }

    /// A chunk to read now. Each must come back through [`read_done`](Self::read_done).
    pub fn next_read(&mut self) -> Option<Arc<Slot>> {
        self.reading.begin(&self.leases, self.interleaver.width())
    }

    /// Whether a lease still needs this chunk.
    pub fn needs(&self, slot: &Arc<Slot>) -> bool {
        self.leases.need(slot)
    }

    /// Takes the result of a read. Ask [`next_read`](Self::next_read) again afterwards.
    pub fn read_done(&mut self, slot: &Arc<Slot>, result: Result<Records, ReadFailure>) {
        match self.reading.finish(slot, result, &self.leases) {
            None => {}
            Some(FailureAction::Report(cause, kind)) => {
                self.leases.damage(slot, &cause, kind);
                self.leases_changed();
                self.link.make_urgent();
            }
            Some(FailureAction::Stop(error)) => {
                self.pause();
                self.broken = Some(error);
            }
        }
    }

    fn switch_pass(&mut self, pass: Option<u64>) {
        self.pass = pass;
        self.drop_gathered();
        self.delivery.end_wait();
        self.leases.leave_pass();
        self.leases_changed();
        self.reading.chunks.forget_recent();
        self.link.forget_answers();
        self.link.make_urgent();
    }

    /// No master knows these leases, so nothing that was delivered under them counts.
    fn abandon_leases(&mut self) {
        for lease in self.leases.iter() {
            self.uncounted.insert(lease, [lease.delivered_offsets()]);
        }
        self.drop_leases(|_| true);
    }

    fn drop_leases(&mut self, chosen: impl Fn(&HeldLease) -> bool) {
        if (self.leases.iter()).any(|lease| lease.is_gathered() && chosen(lease)) {
            self.drop_gathered();
        }
        self.leases.remove(chosen);
        self.leases_changed();
    }

    fn leases_changed(&mut self) {
        self.interleaver.reset();
        self.reading.set_needed(None);
    }
}

pub(crate) fn closed() -> Error {
    Error::Closed("the client is closed".to_owned())
}
