//! What every peer has: whether it is alive, a connection, and one RPC that it repeats until it is answered.

use std::ops::Range;

use croupier_master::queue::{Command, Millis, Reply};
use croupier_proto::v1::Chunk;
use croupier_proto::{Error, Position};
use uuid::Uuid;

use crate::trainers::checker::Ids;
use crate::trainers::counts::Count;
use crate::trainers::env::Env;
use crate::trainers::events::{Call, Event, PeerEvent, Request, Sender};
use crate::trainers::scenario::{JOB, MASTERS};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Life {
    Working,
    /// Its caller will never come back, and its other threads go on.
    Hanging,
    Gone,
}

/// What a batch does to its caller.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    GoesOn,
    /// By a signal, or by hanging.
    Dies,
    /// The caller has yet to leave.
    Raises,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Read {
    Sound,
    Damaged,
    /// The file cannot be opened.
    Unreadable,
}

pub struct Process {
    pub number: usize,
    pub id: Uuid,
    pub life: Life,
    /// The pass that its caller reads.
    pub pass: Option<u64>,
    pub frozen_until: Millis,
    pub cut_until: Millis,
    /// Only the caller's latest alarm counts.
    pub alarms: u64,
    /// It cannot open the files of these records, as with a bad mount.
    pub blind_to: Ids,
    /// The number of the connection that it polls on, or zero.
    pub connection: u64,
    /// It dies on whatever it gets first, as by running out of memory.
    is_frail: bool,
    master: usize,
    rpc: Option<(&'static str, Command)>,
    attempts: u64,
}

impl Process {
    pub fn new(env: &mut Env, number: usize) -> Self {
        env.checker.joined();
        Self {
            number,
            id: Uuid::from_u64_pair(env.rng.roll(), number as u64),
            life: Life::Working,
            pass: None,
            frozen_until: 0,
            cut_until: 0,
            alarms: 0,
            connection: 0,
            blind_to: match env.rng.per_mille(env.rates.blind) {
                true => env.some_records(),
                false => Ids::NONE,
            },
            is_frail: env.rng.per_mille(env.rates.frail),
            master: env.rng.index(MASTERS),
            rpc: None,
            attempts: 0,
        }
    }

    pub fn exit(&mut self, env: &mut Env) {
        env.note(format_args!("peer {} is gone", self.number));
        self.life = Life::Gone;
        self.disconnect(env);
    }

    /// Ends the connection that it has polled on. The master does not always notice.
    pub fn disconnect(&mut self, env: &mut Env) {
        if self.connection > 0 && !env.rng.one_in(4) {
            env.count(Count::Disconnections);
            let command = Command::Disconnected(self.id, self.connection);
            self.send(env, Call::Rpc(0), JOB, command);
        }
    }

    pub fn after(&self, env: &mut Env, delay: Millis, event: PeerEvent) {
        env.after(delay, Event::Peer(self.number, event));
    }

    /// The caller goes on after `delay`.
    pub fn rest(&mut self, env: &mut Env, delay: Millis) {
        self.alarms += 1;
        env.hold_up(
            delay,
            Event::Peer(self.number, PeerEvent::Caller(self.alarms)),
        );
    }

    /// The caller never goes on, and the process is killed after `delay`.
    pub fn hang(&mut self, env: &mut Env, delay: Millis) {
        self.alarms += 1;
        self.life = Life::Hanging;
        self.after(env, delay, PeerEvent::Exit);
    }

    /// The caller works on `ids`, which may be the end of it.
    pub fn work_on(&mut self, env: &mut Env, ids: Ids) -> Work {
        let time = env.rng.within(0..=env.scenario.longest_work);
        let work = self.outcome_of(env, ids, time);
        if work == Work::GoesOn {
            self.rest(env, time);
        }
        work
    }

    /// What comes of work on `ids` that takes this much `time`.
    pub fn outcome_of(&mut self, env: &mut Env, ids: Ids, time: Millis) -> Work {
        let (rules, pass) = (env.scenario.rules, self.pass);
        env.note(format_args!(
            "peer {} works on {ids:?} of {pass:?}",
            self.number
        ));
        if (ids & rules.deadly).any() {
            env.count(Count::DeadlyRecords);
        } else if self.is_frail && !env.is_calm {
            env.count(Count::FrailDeaths);
        } else {
            return Work::GoesOn;
        }
        match env.rng.within(0..=9) {
            0 => self.hang(env, rules.task_timeout * 2),
            1..4 => self.hang(env, time),
            4..7 => self.exit(env),
            _ => return Work::Raises,
        }
        Work::Dies
    }

    /// The ids in a chunk, and what comes of reading it this time.
    pub fn read(&self, env: &mut Env, chunk: &Chunk) -> (Range<u64>, Read) {
        let (ids, file) = (env.scenario.ids_in(chunk), env.scenario.file_of(chunk));
        let set: Ids = ids.clone().collect();
        let (fault, read) = if (file & env.scenario.gone).any() {
            (Count::GoneReads, Read::Unreadable)
        } else if (file & self.blind_to).any() {
            (Count::BlindReads, Read::Unreadable)
        } else if (file & env.blip.1).any() && env.left_of(env.blip.0).is_some() {
            (Count::BlipReads, Read::Unreadable)
        } else if (set & env.scenario.damaged).any() {
            (Count::LastingDamage, Read::Damaged)
        } else if env.rng.per_mille(env.rates.passing_damage) {
            (Count::PassingDamage, Read::Damaged)
        } else {
            return (ids, Read::Sound);
        };
        env.note(format_args!("peer {} cannot read {ids:?}", self.number));
        env.count(fault);
        match read {
            Read::Unreadable => env.checker.could_not_open(self.number, file),
            _ => env.checker.found_damaged(self.number, set),
        }
        (ids, read)
    }

    pub fn send(&mut self, env: &mut Env, call: Call, job: &'static str, command: Command) {
        let sender = Sender {
            peer: self.number,
            call,
        };
        if let Some(left) = env.left_of(self.cut_until) {
            let delay = env.rng.within(1..=left);
            return env.refuse(sender, delay);
        }
        env.send(
            self.master,
            Request {
                sender,
                job,
                command,
            },
        );
    }

    /// Turns to the other master, and says how long to wait first.
    pub fn back_off(&mut self, env: &mut Env) -> Millis {
        self.master = (self.master + 1) % MASTERS;
        env.rng.within(1..=env.scenario.rules.trainer_timeout / 8)
    }

    pub fn ask(&mut self, env: &mut Env, command: Command) {
        self.ask_about(env, JOB, command);
    }

    pub fn ask_about(&mut self, env: &mut Env, job: &'static str, command: Command) {
        self.alarms += 1;
        self.rpc = Some((job, command));
        self.send_rpc(env);
    }

    pub fn set_dataset(&mut self, env: &mut Env) {
        self.ask(env, env.scenario.set_dataset(&env.plan));
    }

    pub fn send_rpc(&mut self, env: &mut Env) {
        if let Some((job, command)) = self.rpc.clone() {
            self.attempts += 1;
            self.send(env, Call::Rpc(self.attempts), job, command);
        }
    }

    /// Returns the answer, if it ends the RPC.
    pub fn rpc_answered(
        &mut self,
        env: &mut Env,
        attempt: u64,
        answer: Result<Reply, Error>,
    ) -> Option<Result<Reply, Error>> {
        if attempt != self.attempts {
            return None;
        }
        self.attempts += 1;
        match &answer {
            Err(Error::Unavailable(_)) => {
                let delay = self.back_off(env);
                self.after(env, delay, PeerEvent::Retry);
                return None;
            }
            Ok(Reply::Position(position)) => {
                let saved = Position::from_bytes(&position.to_bytes());
                env.positions.push(saved.expect("a position reads back"));
            }
            _ => {}
        }
        self.rpc = None;
        Some(answer)
    }
}

/// A restore to a saved position, or to the start of a pass before or after the master's.
pub fn restore(env: &mut Env) -> Command {
    let position = if env.positions.is_empty() || env.rng.one_in(4) {
        let pass = (env.checker.pass() + env.rng.within(0..=3)).saturating_sub(2);
        Position::new(env.plan.info(), pass)
    } else {
        env.positions[env.rng.index(env.positions.len())].clone()
    };
    Command::Restore(Uuid::from_u64_pair(env.rng.roll(), 0), position)
}

/// A retry of the pass that has just ended, of this one, or of whichever has failures.
pub fn retry(env: &mut Env) -> Command {
    let pass = env.checker.pass();
    Command::RetryFailed(env.rng.pick(&[None, Some(pass), pass.checked_sub(1)]))
}

/// What an operator does about a pass in which everything failed.
pub fn retry_or_skip(env: &mut Env) -> Command {
    match env.rng.one_in(3) {
        true => Command::RetryFailed(None),
        false => Command::SkipPass(env.checker.pass()),
    }
}
