//! A training script: it uses the client's core as the blocking calls do, and sometimes acts at random.

mod actions;
mod commits;
mod failures;

use croupier_client::Batch;
use croupier_client::machine::{Attempt, Call, Machine, Wait};
use croupier_master::queue::{Command, Reply};
use croupier_proto::Error;

use super::process::{self, Process, Work};
use crate::trainers::checker::{Promise, Property, Receipt, Violation, require};
use crate::trainers::counts::Count;
use crate::trainers::env::Env;
use crate::trainers::events::PeerEvent;

/// A blocked call tries again this often, even without news.
const RETRY_INTERVAL_MS: u64 = 1000;

/// A caller with this many records in flight has a full hand.
const FULL_HAND: usize = 64;

/// A record from the fast path has no batch.
type Delivery = (Option<Batch>, Receipt);

enum Doing {
    Resting,
    Taking(Call),
    /// Waits until the master has stored this heartbeat.
    /// It then has the verdicts on this many of the unconfirmed deliveries.
    Committing(u64, Promise, usize, Then),
    Asking(Then),
}

enum Then {
    Read,
    NextPass,
    Ask(Command),
    Joined,
    Restored,
    Retried,
    Commit,
    Exit,
}

pub struct Caller {
    doing: Doing,
    auto_commit: bool,
    size: usize,
    wait: Wait,
    /// It takes all that it can, and other threads work on that later.
    is_pipeline: bool,
    /// Delivered and not acknowledged.
    open: Vec<Delivery>,
    /// Acknowledged, and it has yet to hear whether they count.
    unconfirmed: Vec<Delivery>,
    /// Those whose verdicts the next `commit()` sums up.
    since_commit: Vec<Receipt>,
    /// The round in which it began to ask, unless it has had a final answer since.
    asking_since: Option<usize>,
    is_leaving: bool,
}

/// A caller, with all that its step touches.
pub struct Acting<'a> {
    caller: &'a mut Caller,
    machine: &'a mut Machine,
    env: &'a mut Env,
    process: &'a mut Process,
}

impl Caller {
    pub fn new(env: &mut Env, process: &mut Process, auto_commit: bool) -> Self {
        // Without `set_dataset`, the first heartbeat's answer describes the data set.
        let doing = if env.rng.one_in(3) {
            process.rest(env, 0);
            Doing::Resting
        } else {
            process.set_dataset(env);
            Doing::Asking(Then::Joined)
        };
        let (size, wait) = actions::habits(env);
        Self {
            doing,
            auto_commit,
            size,
            wait,
            is_pipeline: !auto_commit && env.rng.per_mille(env.scenario.pipelines),
            open: Vec::new(),
            unconfirmed: Vec::new(),
            since_commit: Vec::new(),
            asking_since: None,
            is_leaving: false,
        }
    }

    pub fn at<'a>(
        &'a mut self,
        machine: &'a mut Machine,
        env: &'a mut Env,
        process: &'a mut Process,
    ) -> Acting<'a> {
        Acting {
            caller: self,
            machine,
            env,
            process,
        }
    }
}

impl Acting<'_> {
    /// Its alarm has rung.
    pub fn wake_up(&mut self) -> Result<(), Violation> {
        match (&self.caller.doing, self.process.pass) {
            (Doing::Resting, None) => self.next_pass(),
            (Doing::Resting, Some(pass))
                if self.env.rng.per_mille(self.env.rates.random_action) =>
            {
                self.random_action(pass);
            }
            (Doing::Resting, Some(pass)) => return self.take(pass),
            (Doing::Taking(_), _) => {
                self.process.rest(self.env, RETRY_INTERVAL_MS);
                return self.look();
            }
            _ => {}
        }
        Ok(())
    }

    /// Tries again at whatever it is blocked on.
    pub fn look(&mut self) -> Result<(), Violation> {
        let confirmed = match &mut self.caller.doing {
            Doing::Taking(_) if self.env.rng.per_mille(self.env.rates.random_action / 8) => {
                self.interrupt();
                return Ok(());
            }
            Doing::Taking(call) => {
                let attempt = self.machine.take(self.env.now, call);
                return self.taken(attempt);
            }
            Doing::Committing(heartbeat, ..) => self.machine.confirms(*heartbeat),
            _ => return Ok(()),
        };
        if confirmed == Ok(false) {
            return Ok(());
        }
        match (
            std::mem::replace(&mut self.caller.doing, Doing::Resting),
            confirmed,
        ) {
            (Doing::Committing(_, promise, deliveries, then), Ok(_)) => {
                self.env.checker.commit_returns(promise)?;
                self.hear_verdicts(deliveries)?;
                self.go_on(then);
            }
            (_, Err(error)) => self.refused(error)?,
            _ => {}
        }
        Ok(())
    }

    pub fn rpc_done(&mut self, answer: Result<Reply, Error>) -> Result<(), Violation> {
        match (
            std::mem::replace(&mut self.caller.doing, Doing::Resting),
            answer,
        ) {
            // Later work may have made a retry impossible.
            (
                Doing::Asking(Then::Retried),
                Err(Error::InvalidArgument(_) | Error::PassNotStarted(_)),
            ) => self.next_pass(),
            (_, Err(error)) => self.refused(error)?,
            (Doing::Asking(then), Ok(_)) => self.go_on(then),
            _ => {}
        }
        Ok(())
    }

    fn go_on(&mut self, then: Then) {
        match then {
            Then::Read => self.rest(0),
            Then::NextPass => {
                let pass = self.machine.master_pass();
                // Its own open batches may hold up the pass that it has just left.
                let is_same = std::mem::replace(&mut self.process.pass, pass) == pass;
                self.rest(if is_same {
                    self.env.scenario.longest_work + 50
                } else {
                    0
                });
            }
            Then::Ask(command @ Command::Position) => self.ask(command, Then::Read),
            Then::Ask(command @ Command::RetryFailed(_)) => self.ask(command, Then::Retried),
            Then::Ask(command) => self.ask(command, Then::Commit),
            Then::Joined => {
                self.machine.set_dataset(self.env.plan.info().clone());
                self.next_pass();
            }
            Then::Restored => {
                self.machine.drop_gathered();
                self.commit(Then::NextPass);
            }
            Then::Commit | Then::Retried => self.commit(Then::NextPass),
            Then::Exit => self.process.exit(self.env),
        }
    }

    fn take(&mut self, pass: u64) -> Result<(), Violation> {
        let Caller {
            size,
            wait,
            auto_commit,
            ..
        } = *self.caller;
        if auto_commit {
            self.acknowledge_all();
        }
        if auto_commit
            && size == 1
            && let Some((id, bytes)) = self
                .machine
                .take_ready(pass, |id, bytes| (id, bytes.to_vec()))
        {
            return self.delivered(&[id], &[bytes], None);
        }
        if let Ok(Attempt::Batch(batch)) = self
            .machine
            .take(0, &mut Call::new(pass, size, Wait::Never))
        {
            return self.taken(Ok(Attempt::Batch(batch)));
        }
        // One that does not wait has other work, and keeps what it has gathered meanwhile.
        if wait == Wait::Never && !self.env.rng.one_in(3) {
            let time = self.env.rng.within(0..=self.env.scenario.longest_work);
            self.rest(time);
            return Ok(());
        }
        let wait = if wait == Wait::Never {
            Wait::Fill
        } else {
            wait
        };
        while self.machine.next_failed_pass().is_some() {}
        self.caller
            .asking_since
            .get_or_insert(self.env.checker.round());
        self.caller.doing = Doing::Taking(Call::new(pass, size, wait));
        self.look()?;
        if matches!(self.caller.doing, Doing::Taking(_)) {
            self.process.rest(self.env, RETRY_INTERVAL_MS);
        }
        Ok(())
    }

    fn taken(&mut self, attempt: Result<Attempt, Error>) -> Result<(), Violation> {
        let (number, pass) = (self.process.number, self.process.pass.unwrap_or(0));
        let error = match attempt {
            Ok(Attempt::Pending) => return Ok(()),
            Ok(Attempt::Batch(batch)) => {
                require!(
                    Sanity,
                    (1..=self.caller.size).contains(&batch.len()) && batch.pass() == pass,
                    "trainer {number} got {batch:?}"
                );
                return self.delivered(batch.ids(), batch.records(), Some(batch.clone()));
            }
            Ok(Attempt::Over) => None,
            Err(error) => Some(error),
        };
        self.env.note(format_args!(
            "peer {number} has no more of pass {pass}: {error:?}"
        ));
        self.machine.drop_gathered();
        match error {
            Some(Error::NoMoreTasks(_) | Error::PassNotStarted(_)) => self.rest(0),
            None | Some(Error::PassFinished(_)) => {
                let since = self.caller.asking_since.take().unwrap_or(0);
                if error.is_some() || self.caller.auto_commit {
                    let warnings = self.machine.failed_passes();
                    self.env
                        .checker
                        .told_finished(number, pass, since, &warnings)?;
                }
                self.leave_pass(pass);
            }
            Some(error) => self.refused(error)?,
        }
        Ok(())
    }

    fn delivered(
        &mut self,
        ids: &[u64],
        records: &[impl AsRef<[u8]>],
        batch: Option<Batch>,
    ) -> Result<(), Violation> {
        let (number, pass) = (self.process.number, self.process.pass.unwrap_or(0));
        (self.caller.doing, self.caller.asking_since) = (Doing::Resting, None);
        let in_hand = ids.iter().copied().collect();
        let work = if self.caller.is_pipeline {
            self.env
                .note(format_args!("peer {number} queues {in_hand:?} of {pass}"));
            self.process.rest(self.env, 0);
            Work::GoesOn
        } else {
            self.process.work_on(self.env, in_hand)
        };
        require!(
            Bytes,
            ids.len() == records.len(),
            "{ids:?} came with other records"
        );
        let records = ids.iter().copied().zip(records.iter().map(AsRef::as_ref));
        let receipt = self.env.checker.delivered(number, pass, records)?;
        match work {
            Work::GoesOn => self.give_up_some(in_hand)?,
            Work::Raises => self.raise(),
            Work::Dies => {}
        }
        self.caller.open.push((batch, receipt));
        let batches = self.caller.open.iter().flat_map(|(batch, _)| batch);
        if batches.map(Batch::len).sum::<usize>() >= FULL_HAND {
            self.env.count(Count::FullHands);
        }
        if !self.caller.auto_commit {
            let scenario = &self.env.scenario;
            let longest = match self.caller.is_pipeline {
                true => (4 * scenario.longest_work).max(scenario.rules.trainer_timeout / 2),
                false => 4 * scenario.longest_work,
            };
            let delay = self.env.rng.up_to(longest);
            self.process.after(self.env, delay, PeerEvent::Commit);
        }
        Ok(())
    }

    fn refused(&mut self, error: Error) -> Result<(), Violation> {
        match error {
            _ if self.caller.is_leaving => self.process.exit(self.env),
            Error::UnknownJob(_) => {
                self.caller.doing = Doing::Asking(Then::Joined);
                self.process.set_dataset(self.env);
            }
            Error::AllTasksFailed(_) => {
                let command = process::retry_or_skip(self.env);
                self.ask(command, Then::Commit);
            }
            Error::BadData(_) if self.process.blind_to.any() => self.stop_blind(),
            Error::PassStalled(_)
            | Error::PassNotStarted(_)
            | Error::BadData(_)
            | Error::Unavailable(_) => self.next_pass(),
            error => return Err(Property::Sanity.broken(format!("a caller got {error:?}"))),
        }
        Ok(())
    }

    fn next_pass(&mut self) {
        self.come_back();
        self.commit(Then::NextPass);
    }

    /// Exits once the master has heard of it.
    fn leave(&mut self) {
        self.caller.is_leaving = true;
        self.commit(Then::Exit);
    }

    fn come_back(&mut self) {
        if self.caller.auto_commit {
            self.acknowledge_all();
        }
        self.machine.come_back();
    }

    fn ask(&mut self, command: Command, then: Then) {
        self.caller.doing = Doing::Asking(then);
        self.process.ask(self.env, command);
    }

    fn rest(&mut self, time: u64) {
        self.caller.doing = Doing::Resting;
        self.process.rest(self.env, time);
    }
}
