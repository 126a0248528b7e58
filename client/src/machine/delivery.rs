//! Hands records to the caller, or says why there are none.

use croupier_proto::Error;
use croupier_proto::v1::Verdict;

use super::mixing::Lack;
use super::{AHEAD, Machine, Millis};
use crate::Batch;
use crate::read_ahead::Records;

/// The most room that a batch is given before its records arrive.
const RESERVED_RECORDS: usize = 1 << 16;

/// What a take waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// As `Fill`, but where that would wait or fail, this gives an empty batch.
    Never,
    /// One record, or the master's answer, even if that is to wait.
    Answer,
    /// One record, or the end of the pass.
    Any,
    /// A full batch. It is short if the master has no more to deal for now.
    Fill,
    /// A full batch. It is short, and the last, once the quota is met or no other trainer has
    /// records to spare.
    Quota,
}

/// One take, over all its attempts.
#[derive(Clone, Debug)]
pub struct Call {
    pass: u64,
    size: usize,
    wait: Wait,
    /// Only answers to later heartbeats can end it: a restore may have outdated the others.
    after: Option<u64>,
    starved: bool,
}

impl Call {
    /// A call for up to `size` records of `pass`.
    pub fn new(pass: u64, size: usize, wait: Wait) -> Self {
        Self {
            pass,
            size: size.max(1),
            wait,
            after: None,
            starved: false,
        }
    }
}

/// How an attempt to take ended.
#[derive(Debug)]
pub enum Step {
    /// Never empty.
    Batch(Batch),
    /// The pass holds nothing more for this caller.
    Over,
    /// Try again with the same call, after an answer or a read, and at least once a second.
    Pending,
}

impl Machine {
    /// Shows the next record to `show`, if one is ready and there is nothing else to tell.
    #[inline]
    pub fn take_ready<R>(&mut self, pass: u64, show: impl FnOnce(u64, &[u8]) -> R) -> Option<R> {
        if self.pass != Some(pass)
            || self.halted
            || !self.gathered.is_empty()
            || self.has_failures_to_tell()
        {
            return None;
        }
        self.come_back();
        let at = self.choose().ok()?;
        let (mut show, mut shown) = (Some(show), None);
        let show_once = |id, records: &Records, index| {
            shown = show.take().map(|show| show(id, records.get(index)));
        };
        if self.leases[at].take(1, show_once) {
            self.finish_chunk(at);
        }
        let lease = &mut self.leases[at];
        lease.deliver();
        if self.settings.auto_commit {
            self.in_hand.push(lease.id);
        }
        self.batch_size = 1;
        self.count_delivery(1);
        shown
    }

    /// Makes one attempt at `call`.
    pub fn take(&mut self, now: Millis, call: &mut Call) -> Result<Step, Error> {
        self.check_open()?;
        self.come_back();
        if call.wait != Wait::Never
            && let Some(error) = self.broken.take()
        {
            return Err(error);
        }
        if self.broken.is_some() || !self.unreadable.rechecks.is_empty() {
            return Ok(Step::Pending);
        }
        self.ask_for(call.pass);
        self.batch_size = call.size as u64;
        let Err(lack) = self.gather(call.size) else {
            return Ok(Step::Batch(self.deliver(call.pass)));
        };
        let is_enough = lack == Lack::Boundary || matches!(call.wait, Wait::Any | Wait::Answer);
        if is_enough && !self.gathered.is_empty() {
            return Ok(Step::Batch(self.deliver(call.pass)));
        }
        if call.wait == Wait::Never {
            return Ok(Step::Pending);
        }
        let step = match lack {
            Lack::Commits if !self.mix.waits_for_commits(now) => self.take(now, call),
            Lack::Starved => self.without_leases(now, call),
            // A refusal must end the wait for a confirmation too.
            _ => self
                .confirms(*call.after.get_or_insert(self.sequence) + 1)
                .map(|_| Step::Pending),
        };
        if !matches!(step, Ok(Step::Pending)) && !self.told_to_wait {
            self.starved_at = None;
        }
        step
    }

    fn ask_for(&mut self, pass: u64) {
        if !self.active {
            self.flush();
        }
        if self.pass != Some(pass) {
            self.turn_to(Some(pass));
        }
        if std::mem::take(&mut self.halted) {
            self.wakes.readers = true;
            self.hurry();
        }
    }

    fn starve(&mut self, now: Millis) {
        if !self.is_blocked(now) && self.untaken() == 0 {
            self.hurry();
        }
        self.starved_at = Some(now);
    }

    /// Fills the batch to `size`, or as far as it can.
    fn gather(&mut self, size: usize) -> Result<(), Lack> {
        if self.gathered.len() > size {
            self.drop_gathered();
        }
        while self.gathered.len() < size {
            let at = self.choose()?;
            if !self.leases[at].is_gathered() {
                self.gathered_from.push(self.leases[at].id);
            }
            let missing = size - self.gathered.len();
            let most = if self.mix.members.len() == 1 {
                missing as u64
            } else {
                1
            };
            let (batch, lease) = (&mut self.gathered, self.leases[at].id);
            if batch.is_empty() {
                batch.reserve(missing.min(RESERVED_RECORDS));
            }
            let push = |id, records: &Records, index| batch.push(id, records.bytes(index), lease);
            if self.leases[at].take(most, push) {
                self.finish_chunk(at);
            }
        }
        Ok(())
    }

    /// The lease at `at` has given the last record of a chunk.
    #[cold]
    fn finish_chunk(&mut self, at: usize) {
        self.wakes.readers = true;
        if self.leases[at].untaken == 0 {
            self.mix.members.clear();
            // With explicit commits, nothing else would ask for the next lease in time.
            if !self.settings.auto_commit {
                self.hurry();
            }
        }
    }

    fn deliver(&mut self, pass: u64) -> Batch {
        let mut batch = Batch {
            pass,
            trainer: self.settings.trainer,
            ..std::mem::take(&mut self.gathered)
        };
        while let Some(id) = self.gathered_from.pop() {
            let Some(at) = self.find(id) else { continue };
            let offsets = self.leases[at].deliver();
            self.leases[at].intact(offsets, |offsets| batch.spans.push((id, offsets)));
            if self.settings.auto_commit {
                self.in_hand.push(id);
            }
        }
        self.count_delivery(batch.len() as u64);
        batch
    }

    #[inline]
    fn count_delivery(&mut self, records: u64) {
        self.starved_at = None;
        self.told_to_wait = false;
        if let Some((_, quota)) = self
            .quota
            .as_mut()
            .filter(|(pass, _)| self.pass == Some(*pass))
        {
            *quota = quota.saturating_sub(records);
        }
    }

    /// The step for a caller that has taken all that its leases held.
    fn without_leases(&mut self, now: Millis, call: &mut Call) -> Result<Step, Error> {
        let standing = self
            .answer
            .as_ref()
            .and_then(|answer| Some(answer.outcome.as_ref().ok()?.0));
        let verdict = standing.map_or(Verdict::Dealing, |standing| standing.verdict());
        let quota_is_met = self.allowance() == Some(0);
        if quota_is_met || (call.wait == Wait::Fill && verdict != Verdict::Dealing) {
            if !self.gathered.is_empty() {
                return Ok(Step::Batch(self.deliver(call.pass)));
            }
            if quota_is_met {
                return Ok(Step::Over);
            }
        }
        self.starve(now);
        if !std::mem::replace(&mut call.starved, true) {
            // A caller that was told to wait, and asks again, waits for the reply that is held.
            let is_repeat = std::mem::take(&mut self.told_to_wait) && !self.urgent;
            call.after = Some(if is_repeat {
                self.confirmed
            } else {
                self.flush() - 1
            });
            if standing.is_some() && verdict == Verdict::Dealing {
                self.ahead = (self.ahead * 2).min(*AHEAD.end());
            }
        }
        let Some(answer) = self
            .answer
            .as_ref()
            .filter(|answer| Some(answer.sequence) > call.after)
        else {
            return Ok(Step::Pending);
        };
        let (standing, explanation) = answer.outcome.clone()?;
        let verdict = standing.verdict();
        let waits_in_vain = match call.wait {
            Wait::Quota => standing.settled,
            _ => standing.awaits_commits && self.has_open_records(),
        };
        let is_over = verdict == Verdict::PassFinished || waits_in_vain;
        if is_over && !self.gathered.is_empty() {
            return Ok(Step::Batch(self.deliver(call.pass)));
        }
        let is_wait = matches!(verdict, Verdict::NoMoreTasks | Verdict::PassNotStarted);
        match verdict.to_error(call.pass, standing.pass, &explanation) {
            Some(error) if call.wait == Wait::Answer => {
                self.told_to_wait = is_wait;
                Err(error)
            }
            _ if is_over => Ok(Step::Over),
            Some(error) if !is_wait => Err(error),
            _ => Ok(Step::Pending),
        }
    }
}
