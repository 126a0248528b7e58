//! Closes a client. If the caller's loop over a pass ran out, closing succeeds only once that pass
//! has ended on the master too.

use std::thread;
use std::time::{Duration, Instant};

use croupier_proto::Error;
use croupier_proto::v1::JobStatus;

use crate::Client;
use crate::shared::INTERRUPT_CHECK_INTERVAL;

/// How long an aborted client waits for the master to confirm that it has left.
const ABORT_TIMEOUT: Duration = Duration::from_secs(2);
/// A pass is deserted once nobody has held or awaited its records for this long. Trainers need
/// about a second to find a master that has restarted.
const DESERTED_AFTER: Duration = Duration::from_secs(3);
const LONGEST_POLL_INTERVAL: Duration = Duration::from_secs(1);

impl Client {
    /// Acknowledges the records in hand, unless commits are explicit, and hands back the rest.
    /// Returns once the master has stored that. During a panic it acknowledges nothing.
    ///
    /// With explicit commits, an iteration can end before its pass does. `close` then waits for the
    /// pass, and gives [`Error::PassStalled`] if nobody is left to finish it. A pass whose failures
    /// the caller has not been told of gives [`Error::TasksFailed`].
    pub fn close(&self) -> Result<(), Error> {
        if thread::panicking() {
            self.crash("a panic");
            return Ok(());
        }
        {
            let mut state = self.shared.lock();
            state.machine.come_back();
            if let Some(pass) = state.exhausted_pass
                && state.machine.asked_pass() == Some(pass)
            {
                state.machine.plan_passes(pass.saturating_add(1));
            }
        }
        self.finish()
    }

    /// Like [`close`](Self::close), but acknowledges nothing more.
    #[doc(hidden)]
    pub fn finish(&self) -> Result<(), Error> {
        if self.shared.stopped.is_cancelled() {
            return Ok(());
        }
        let result = self.leave_and_see_pass_out();
        self.shared.stop();
        match result {
            Err(Error::UnknownJob(_) | Error::DatasetMismatch(_) | Error::Closed(_)) => Ok(()),
            other => other.and_then(|()| self.tell_failures()),
        }
    }

    /// Like [`finish`](Self::finish), but waits only briefly, and not for the pass.
    #[doc(hidden)]
    pub fn abort(&self) {
        if let Some(last_heartbeat) = self.leave() {
            let began = Instant::now();
            let mut state = self.shared.lock();
            while state.machine.confirms(last_heartbeat) == Ok(false)
                && (state.outage.is_none() || state.machine.holds_leases())
                && !self.shared.stopped.is_cancelled()
                && began.elapsed() < ABORT_TIMEOUT
            {
                state.sleep(&self.shared.wake_callers, INTERRUPT_CHECK_INTERVAL);
            }
        }
        self.shared.stop();
    }

    /// Like [`abort`](Self::abort), because of an error that the records in hand may have caused.
    #[doc(hidden)]
    pub fn crash(&self, cause: &str) {
        self.shared.lock().machine.crash(cause);
        self.abort();
    }

    /// Starts to leave, and returns the heartbeat that says so, if the master must be told.
    #[doc(hidden)]
    pub fn leave(&self) -> Option<u64> {
        let mut state = self.shared.lock();
        if state.last_heartbeat.is_none() {
            // After a restore, the pass is no longer the one that the caller read.
            let asked = state.machine.asked_pass();
            state.exhausted_pass = state.exhausted_pass.filter(|pass| asked == Some(*pass));
            state.machine.close();
            state.last_heartbeat = state.machine.is_active().then(|| state.machine.flush());
        }
        (state.last_heartbeat).filter(|_| !self.shared.stopped.is_cancelled())
    }

    /// The pass that [`finish`](Self::finish) would wait for, as far as this trainer has heard.
    #[doc(hidden)]
    pub fn unfinished_pass(&self) -> Option<u64> {
        let pass = self.shared.lock().unfinished_pass();
        pass.filter(|_| !self.shared.stopped.is_cancelled())
    }

    fn leave_and_see_pass_out(&self) -> Result<(), Error> {
        let has_news = self.shared.lock().machine.holds_leases();
        if !has_news && self.unfinished_pass().is_none() {
            self.abort();
            return Ok(());
        }
        if let Some(last_heartbeat) = self.leave() {
            self.wait_for(|machine| Ok(machine.confirms(last_heartbeat)?.then_some(())))?;
        }
        self.unfinished_pass()
            .map_or(Ok(()), |pass| self.see_out(pass))
    }

    /// Waits while other trainers finish `pass`.
    fn see_out(&self, pass: u64) -> Result<(), Error> {
        let began = Instant::now();
        let (mut attended_at, mut moved_at, mut left) = (began, began, 0);
        loop {
            let status = self.status()?;
            if status.pass > pass {
                self.learn_of_pass(status, pass);
                return Ok(());
            }
            if is_attended(&status) {
                attended_at = Instant::now();
            }
            if std::mem::replace(&mut left, status.todo + status.pending) != left {
                moved_at = Instant::now();
            }
            let why = if attended_at.elapsed() >= DESERTED_AFTER {
                "no other trainer is reading them"
            } else if moved_at.elapsed() >= self.shared.options.timeout {
                "no other trainer has finished one within this client's timeout"
            } else {
                self.rest((began.elapsed() / 4).min(LONGEST_POLL_INTERVAL))?;
                continue;
            };
            return Err(Error::PassStalled(format!(
                "pass {pass} of job {:?} is unfinished: {left} records are left, and {why}. \
                 batches() ends early while this trainer has uncommitted batches, so loop with \
                 passes(), and commit every batch inside that loop",
                status.name
            )));
        }
    }

    /// Notes the failures of `pass`, which has ended, for the caller to be told of.
    pub(crate) fn learn_of_pass(&self, status: JobStatus, pass: u64) {
        if let Some(ledger) = status.ledgers.into_iter().find(|it| it.pass == pass) {
            self.shared.lock().machine.learn_of(ledger);
        }
    }

    /// Sleeps for at least `period`, unless interrupted.
    fn rest(&self, period: Duration) -> Result<(), Error> {
        let began = Instant::now();
        loop {
            thread::sleep(INTERRUPT_CHECK_INTERVAL);
            self.run_hooks()?;
            if began.elapsed() >= period {
                return Ok(());
            }
        }
    }
}

/// Whether any trainer holds records of the job's pass, or waits for some.
fn is_attended(job: &JobStatus) -> bool {
    let mut trainers = job.trainers.iter();
    job.pending > 0 || trainers.any(|trainer| trainer.waiting_for_pass == Some(job.pass))
}

impl Drop for Client {
    fn drop(&mut self) {
        if thread::panicking() {
            self.crash("a panic");
        } else {
            self.abort();
        }
    }
}
