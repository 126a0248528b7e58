//! The caller's side of the machine: gives it records, or says why there are none.

use croupier_proto::Error;
use croupier_proto::v1::Verdict;

use super::Machine;
use super::interleaving::NoRecord;
use super::time::Millis;
use crate::Batch;

/// The master may withhold suspect records until the caller commits its open batches. A take ends
/// after waiting this long for that, since the caller may commit only after its loop.
const COMMIT_WAIT_MS: Millis = 10_000;

/// What a take waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Nothing: where `Fill` would wait or fail, the take gives an empty batch.
    Never,
    /// One record, or the master's answer, even if that answer is to wait.
    Answer,
    /// One record, or the end of the pass.
    Any,
    /// A full batch. It is short if the master has no more to deal for now.
    Fill,
}

/// One take, over all its attempts.
#[derive(Clone, Debug)]
pub struct Call {
    pass: u64,
    size: usize,
    wait: Wait,
    /// Only answers to heartbeats after this one can end the take. A restore may have outdated
    /// earlier answers.
    after: Option<u64>,
    /// When the take first found no lease with records left.
    starved_at: Option<Millis>,
}

impl Call {
    /// A call for up to `size` records of `pass`.
    pub fn new(pass: u64, size: usize, wait: Wait) -> Self {
        Self {
            pass,
            size: size.max(1),
            wait,
            after: None,
            starved_at: None,
        }
    }
}

/// How an attempt to take ended.
#[derive(Debug)]
pub enum Attempt {
    /// A batch, which is never empty.
    Batch(Batch),
    /// The pass has ended, or holds nothing more for this caller until it commits.
    Over,
    /// Try again with the same call, after an answer or a read, and at least once a second.
    Pending,
}

impl Machine {
    /// Shows the next record to `show`, if one is in memory and no failure must be reported first.
    #[inline]
    pub fn take_ready<R>(&mut self, pass: u64, show: impl FnOnce(u64, &[u8]) -> R) -> Option<R> {
        if self.pass != Some(pass)
            || self.leases.is_prefetch_paused
            || self.delivery.gathered() > 0
            || self.has_failures_to_tell()
        {
            return None;
        }
        self.come_back();
        let at = self.choose().ok()?;
        let (shown, ends_chunk) = self.delivery.deliver_one(&mut self.leases[at], show);
        if ends_chunk {
            self.finish_chunk(at);
        }
        shown
    }

    /// The pass that the caller last asked for, unless it has paused since.
    pub fn asked_pass(&self) -> Option<u64> {
        self.pass
    }

    /// Whether a pending take waits for a chunk. A lease that is dealt again also waits for the
    /// master to store its start.
    pub fn waits_for_reading(&self) -> bool {
        let mut firsts = self.leases.runs().take(self.interleaver.width());
        firsts.any(|run| !self.leases[run.start].is_ready())
    }

    /// Makes one attempt at `call`.
    pub fn take(&mut self, now: Millis, call: &mut Call) -> Result<Attempt, Error> {
        self.check_open()?;
        self.come_back();
        if call.wait != Wait::Never
            && let Some(error) = self.broken.take()
        {
            return Err(error);
        }
        let must_be_told = call.wait == Wait::Never && self.has_failures_to_tell();
        if must_be_told || self.broken.is_some() || self.reading.is_rechecking() {
            return Ok(Attempt::Pending);
        }
        self.ask_for(call.pass);
        let Err(why) = self.fill_batch(call.size) else {
            return Ok(self.deliver(call));
        };
        if matches!(call.wait, Wait::Any | Wait::Answer) && self.delivery.gathered() > 0 {
            return Ok(self.deliver(call));
        }
        if call.wait == Wait::Never {
            return Ok(Attempt::Pending);
        }
        let attempt = match why {
            NoRecord::Starved => self.without_leases(now, call),
            // The take may be waiting for a heartbeat to be stored, so a refusal must fail it.
            NoRecord::NotReady => self
                .confirms(*call.after.get_or_insert(self.link.sequence()) + 1)
                .map(|_| Attempt::Pending),
        };
        if !matches!(attempt, Ok(Attempt::Pending)) && !self.delivery.told_to_wait {
            self.delivery.end_wait();
        }
        attempt
    }

    fn ask_for(&mut self, pass: u64) {
        if !self.link.is_active() {
            self.link.flush();
        }
        if self.pass != Some(pass) {
            self.switch_pass(Some(pass));
        }
        if std::mem::take(&mut self.leases.is_prefetch_paused) {
            self.reading.wake();
            self.link.make_urgent();
        }
    }

    #[inline]
    fn choose(&mut self) -> Result<usize, NoRecord> {
        (self.interleaver).choose(&mut self.leases, &mut self.reading, &mut self.link)
    }

    /// Fills the batch to `size`, or as far as the records in memory allow.
    fn fill_batch(&mut self, size: usize) -> Result<(), NoRecord> {
        self.delivery.batch_size = size;
        if self.delivery.gathered() > size {
            self.drop_gathered();
        }
        while let missing @ 1.. = self.delivery.missing() {
            let at = self.choose()?;
            let most = if self.interleaver.has_one_member() {
                missing
            } else {
                1
            };
            if self.delivery.gather(&mut self.leases[at], most) {
                self.finish_chunk(at);
            }
        }
        Ok(())
    }

    /// The lease at `at` has given the last record of a chunk.
    #[cold]
    fn finish_chunk(&mut self, at: usize) {
        self.reading.wake();
        if self.leases[at].untaken == 0 {
            self.interleaver.reset();
            // With explicit commits, nothing else would ask for the next lease in time.
            if !self.settings.auto_commit {
                self.link.make_urgent();
            }
        }
    }

    fn deliver(&mut self, call: &Call) -> Attempt {
        Attempt::Batch(self.delivery.deliver(call.pass, &mut self.leases))
    }

    /// The outcome for a caller that has taken all that its leases held.
    fn without_leases(&mut self, now: Millis, call: &mut Call) -> Result<Attempt, Error> {
        let (verdict, has_gathered) = (self.link.verdict(), self.delivery.gathered() > 0);
        let is_all_dealt = verdict.is_some_and(|verdict| verdict != Verdict::Dealing);
        if call.wait == Wait::Fill && is_all_dealt && has_gathered {
            return Ok(self.deliver(call));
        }
        if !self.delivery.is_blocked(now, &self.leases) && self.leases.untaken() == 0 {
            self.link.make_urgent();
        }
        self.delivery.starved_at = Some(now);
        if call.starved_at.is_none() {
            call.starved_at = Some(now);
            // A caller that was told to wait, and asks again, waits for the reply that is held.
            let is_repeat =
                std::mem::take(&mut self.delivery.told_to_wait) && !self.link.is_urgent();
            call.after = Some(if is_repeat {
                self.link.confirmed()
            } else {
                self.link.flush() - 1
            });
            if verdict == Some(Verdict::Dealing) {
                self.leases.hold_more_ahead();
            }
        }
        let Some(outcome) = self.link.answer_after(call.after.unwrap_or(0)) else {
            return Ok(Attempt::Pending);
        };
        let (standing, explanation) = outcome.clone()?;
        let verdict = standing.verdict();
        let has_open_records = self.leases.has_open_records();
        if standing.withheld
            && has_open_records
            && call.starved_at <= now.checked_sub(COMMIT_WAIT_MS)
        {
            self.commits_late = true;
        }
        let waits_in_vain = has_open_records
            && (standing.awaits_commits || (standing.withheld && self.commits_late));
        let is_over = verdict == Verdict::PassFinished || waits_in_vain;
        if is_over && has_gathered {
            return Ok(self.deliver(call));
        }
        let is_wait = matches!(verdict, Verdict::NoMoreTasks | Verdict::PassNotStarted);
        match verdict.to_error(call.pass, standing.pass, &explanation) {
            Some(error) if call.wait == Wait::Answer => {
                self.delivery.told_to_wait = is_wait;
                Err(error)
            }
            _ if is_over => Ok(Attempt::Over),
            Some(error) if !is_wait => Err(error),
            _ => Ok(Attempt::Pending),
        }
    }
}
