//! Taking records, and acknowledging them.

use std::iter;
use std::time::Instant;

use croupier_plan::Cause;
use croupier_proto::Error;

use crate::machine::{Attempt, Call, Machine, Wait};
use crate::{Batch, Client, Record};

impl Client {
    /// The next record of `pass`. Unless commits are explicit, the call acknowledges the previous
    /// record.
    ///
    /// Break on [`Error::PassFinished`]. After [`Error::NoMoreTasks`] or
    /// [`Error::PassNotStarted`], call again: that call waits for news, for about a second.
    pub fn next_record(&self, pass: u64) -> Result<Record, Error> {
        let record = self.take(pass, 1, Wait::Answer)?.and_then(only_record);
        record.ok_or_else(|| {
            Error::NoMoreTasks(format!("pass {pass} holds nothing more for this trainer"))
        })
    }

    /// This trainer's records of `pass`. The iterator waits when it must, and ends with the pass or
    /// after an error. A later call goes on where this one stopped.
    pub fn records(&self, pass: u64) -> impl Iterator<Item = Result<Record, Error>> {
        until_error(move || Ok(self.take(pass, 1, Wait::Any)?.and_then(only_record)))
    }

    /// As [`records`](Self::records), in batches of `size`. A batch is short when the master has no
    /// more to deal for now, as around a record that is suspected of crashing trainers.
    ///
    /// With explicit commits, the iterator ends early if the pass may be waiting for this trainer's
    /// uncommitted batches. Commit them inside a loop over [`passes`](Self::passes), which then
    /// yields the same pass again.
    pub fn batches(&self, pass: u64, size: usize) -> impl Iterator<Item = Result<Batch, Error>> {
        until_error(move || self.take(pass, size, Wait::Fill))
    }

    /// Yields the job's current pass at each step, until the job reaches pass `until`. The job is
    /// then finished, unless more passes were asked for.
    pub fn passes(&self, until: u64) -> impl Iterator<Item = Result<u64, Error>> {
        let mut previous = None;
        until_error(move || {
            previous = self.next_pass(previous, until)?;
            Ok(previous)
        })
    }

    /// Acknowledges all that was delivered, and waits until the master has stored that.
    ///
    /// The first commit that is stored for a record counts, however late, until its pass ends or
    /// the job is restored. Returns whether this trainer's commit was the first for every record
    /// that it has acknowledged since the last call.
    pub fn commit(&self) -> Result<bool, Error> {
        self.synchronise(Machine::ack_all)?;
        Ok(!self.shared.lock().machine.take_uncounted())
    }

    /// Acknowledges one batch, from any thread and in any order, and waits until the master has
    /// stored that. Returns whether this trainer's commit is the one that counts for all of it.
    pub fn commit_batch(&self, batch: &Batch) -> Result<bool, Error> {
        self.shared.lock().machine.ack(batch)?;
        self.synchronise(|_| {})?;
        Ok(self.uncounted(batch).is_empty())
    }

    /// The ids in a committed batch whose commit does not count for this trainer, as when another
    /// trainer committed them first.
    pub fn uncounted(&self, batch: &Batch) -> Vec<u64> {
        self.shared.lock().machine.uncounted(batch)
    }

    /// Gives up on records that are delivered and not yet acknowledged, and returns once the master
    /// has stored that. They count as failed at once, and [`failed`](Self::failed) lists them with
    /// `cause`. The rest of their batch is acknowledged as usual.
    pub fn fail(&self, ids: &[u64], cause: &str) -> Result<(), Error> {
        {
            let machine = &mut self.shared.lock().machine;
            machine.check_open()?;
            machine.give_up(ids, cause)?;
        }
        self.synchronise(|_| {})
    }

    /// Makes a change, and waits until the master has stored all that this trainer has to report.
    pub(crate) fn synchronise(&self, change: impl FnOnce(&mut Machine)) -> Result<(), Error> {
        let heartbeat = {
            let mut state = self.shared.lock();
            state.machine.check_open()?;
            change(&mut state.machine);
            if !state.machine.is_active() {
                return Ok(());
            }
            state.machine.flush()
        };
        self.wait_for(|machine| Ok(machine.confirms(heartbeat)?.then_some(())))?;
        // Once the caller has seen its pass end, a retry of that pass is other trainers' work.
        let mut state = self.shared.lock();
        state.ended_early = state.unfinished_pass().is_some();
        Ok(())
    }
}

/// For the Python binding and the command.
#[doc(hidden)]
impl Client {
    /// Up to `size` records, or `None` once the pass holds no more for this caller.
    pub fn take(&self, pass: u64, size: usize, wait: Wait) -> Result<Option<Batch>, Error> {
        if size == 0 {
            return Err(Error::InvalidArgument(
                "the batch size must be at least 1".to_owned(),
            ));
        }
        let mut call = Call::new(pass, size, wait);
        {
            let mut state = self.shared.lock();
            state.exhausted_pass = None;
            let mut at_once = Call::new(pass, size, Wait::Never);
            if let Ok(Attempt::Batch(batch)) = state.machine.take(0, &mut at_once) {
                return Ok(Some(batch));
            }
        }
        if wait == Wait::Never {
            return Ok(Some(Batch::default()));
        }
        let waits = &self.shared.waits;
        let mut attempt = || {
            self.tell_failures()?;
            self.wait_for(
                |machine| match machine.take(self.shared.now(), &mut call)? {
                    Attempt::Batch(batch) => Ok(Some(Some(batch))),
                    Attempt::Over => Ok(Some(None)),
                    Attempt::Pending => {
                        match machine.waits_for_reading() {
                            true => waits.switch(Cause::Master, Cause::Reading),
                            false => waits.switch(Cause::Reading, Cause::Master),
                        };
                        Ok(None)
                    }
                },
            )
        };
        waits.begin(Cause::Reading);
        let result = attempt();
        waits.end();
        if matches!(result, Ok(None) | Err(Error::PassFinished(_))) {
            self.shared.lock().exhaust(pass);
        }
        if !matches!(result, Ok(Some(_))) {
            self.shared.lock().machine.drop_gathered();
            self.tell_failures()?;
        }
        result
    }

    /// Shows the next record to `show`, without a copy, if that needs no wait.
    #[inline]
    pub fn take_ready<R>(&self, pass: u64, show: impl FnOnce(u64, &[u8]) -> R) -> Option<R> {
        let mut state = self.shared.lock();
        state.exhausted_pass = None;
        state.machine.take_ready(pass, show)
    }

    /// Hands back the records that were just taken, because they could not be given to the user.
    pub fn undeliver(&self, ids: &[u64]) {
        self.shared.lock().machine.undeliver(ids);
    }

    /// Hands back the records in hand, because the work on them was cut short.
    #[doc(hidden)]
    pub fn hand_back_in_hand(&self) {
        self.shared.lock().machine.hand_back_in_hand();
    }

    /// One step of [`passes`](Self::passes).
    pub fn next_pass(&self, previous: Option<u64>, until: u64) -> Result<Option<u64>, Error> {
        self.synchronise(|machine| {
            machine.plan_passes(until);
            machine.come_back();
            machine.flush();
        })?;
        let began = Instant::now();
        let pass = self.wait_for(|machine| {
            let pass = machine.master_pass().unwrap_or(0);
            if previous != Some(pass) || !machine.awaits_own_commits() {
                return Ok(Some(pass));
            }
            // The caller may commit only after its loop. Closing then waits for the pass.
            if pass.saturating_add(1) >= until {
                return Ok(Some(until));
            }
            if began.elapsed() >= self.shared.options.timeout {
                return Err(Error::PassStalled(format!(
                    "pass {pass} cannot end before this trainer commits its batches; commit them, or call skip_pass({pass})"
                )));
            }
            Ok(None)
        })?;
        if let Some(previous) = previous.filter(|_| pass >= until) {
            self.shared.lock().exhaust(previous);
        }
        let comes_too_late = previous.is_none() && pass >= until && until > 0;
        // A trainer that crashed on the last record must hear of that failure after its restart.
        if comes_too_late {
            self.learn_of_pass(self.status()?, until - 1);
        }
        self.tell_failures()?;
        if comes_too_late {
            self.warn(&format!(
                "job {:?} is already at pass {pass}, so reading until pass {until} gives nothing. \
                 Use another job name, restore a position, or delete the job",
                self.shared.options.job
            ));
        }
        Ok((pass < until).then_some(pass))
    }
}

fn only_record(mut batch: Batch) -> Option<Record> {
    Some(Record {
        id: batch.ids.pop()?,
        data: batch.records.pop()?,
    })
}

fn until_error<T>(
    mut next: impl FnMut() -> Result<Option<T>, Error>,
) -> impl Iterator<Item = Result<T, Error>> {
    let mut failed = false;
    let items = iter::from_fn(move || {
        let item = if failed { None } else { next().transpose() };
        failed = matches!(item, Some(Err(_)));
        item
    });
    items.fuse()
}
