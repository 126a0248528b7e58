//! The threads around the client's real core: its link to the master, and its readers.

use std::sync::Arc;

use croupier_client::machine::{Machine, ReadFailure, Records, Settings, Slot};
use croupier_master::queue::{Command, Reply};
use croupier_proto::Error;

use super::caller::Caller;
use super::process::{Process, Read};
use crate::trainers::checker::{Violation, require};
use crate::trainers::counts::Count;
use crate::trainers::env::Env;
use crate::trainers::events::{Call, Event, PeerEvent};
use crate::trainers::scenario::{JOB, Scenario};

const LINGER_MS: u64 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    Idle,
    Waiting {
        may_be_held: bool,
    },
    /// Between an answer and the next heartbeat.
    Lingering,
    BackingOff,
    Closed,
}

pub struct Trainer {
    machine: Machine,
    caller: Caller,
    link: Link,
    sequence: u64,
    is_closing: bool,
    free_readers: u64,
    readers_are_woken: bool,
}

impl Trainer {
    pub fn new(env: &mut Env, process: &mut Process) -> Self {
        let auto_commit = !env.rng.per_mille(env.scenario.explicit_commits);
        let settings = Settings {
            job: JOB.to_owned(),
            trainer: process.id,
            name: String::new(),
            auto_commit,
            read_ahead_bytes: env.rng.pick(&[0, 150, 600, 1 << 20]),
        };
        env.note(format_args!("peer {} joins: {settings:?}", process.number));
        Self {
            machine: Machine::new(settings),
            caller: Caller::new(env, process, auto_commit),
            link: Link::Idle,
            sequence: 0,
            is_closing: false,
            free_readers: env.rng.within(1..=4),
            readers_are_woken: false,
        }
    }

    pub fn handle(
        &mut self,
        env: &mut Env,
        process: &mut Process,
        event: PeerEvent,
    ) -> Result<(), Violation> {
        match event {
            PeerEvent::Answer(Call::Heartbeat(sequence), answer) => {
                self.answered(env, process, sequence, answer)?;
            }
            PeerEvent::Link(paused_after) => {
                let is_due = match self.link {
                    Link::Idle => self.machine.is_active(),
                    Link::Lingering | Link::BackingOff if paused_after == Some(self.sequence) => {
                        true
                    }
                    Link::Lingering | Link::Waiting { may_be_held: true } => {
                        self.machine.is_urgent()
                    }
                    _ => false,
                };
                if is_due {
                    self.beat(env, process);
                }
            }
            PeerEvent::Readers => {
                self.readers_are_woken = false;
                self.begin_reads(env, process);
            }
            PeerEvent::Read(slot) => {
                // A reader waits an outage out, unless its timeout comes first.
                if let Some(left) = env.left_of(env.storage_down_until)
                    && !env.rng.one_in(4)
                {
                    env.hold_up(left, Event::Peer(process.number, PeerEvent::Read(slot)));
                    return Ok(());
                }
                let result = read(env, process, &slot);
                self.machine.read_done(&slot, result);
                drop(slot);
                self.free_readers += 1;
                self.begin_reads(env, process);
                self.caller.at(&mut self.machine, env, process).look()?;
            }
            PeerEvent::Commit => self
                .caller
                .at(&mut self.machine, env, process)
                .commit_one()?,
            _ => self.caller.at(&mut self.machine, env, process).wake_up()?,
        }
        Ok(())
    }

    pub fn rpc_done(
        &mut self,
        env: &mut Env,
        process: &mut Process,
        answer: Result<Reply, Error>,
    ) -> Result<(), Violation> {
        self.caller
            .at(&mut self.machine, env, process)
            .rpc_done(answer)
    }

    /// Wakes only those whom the core names, so that a wake-up which it forgets is a hang.
    pub fn wake(&mut self, env: &mut Env, process: &Process) {
        let wakes = self.machine.wakes();
        if wakes.link {
            let delay = env.rng.within(0..=1);
            process.after(env, delay, PeerEvent::Link(None));
        }
        let has_files = env.scenario.rules.has_bytes;
        if wakes.readers && has_files && !std::mem::replace(&mut self.readers_are_woken, true) {
            let delay = env.rng.within(0..=2);
            process.after(env, delay, PeerEvent::Readers);
        }
    }

    fn beat(&mut self, env: &mut Env, process: &mut Process) {
        let request = self.machine.heartbeat(env.now);
        (self.sequence, self.is_closing) = (request.sequence, request.closing);
        self.link = Link::Waiting {
            may_be_held: request.hold,
        };
        let command = Command::Heartbeat(process.id, Box::new(request));
        process.send(env, Call::Heartbeat(self.sequence), JOB, command);
    }

    fn answered(
        &mut self,
        env: &mut Env,
        process: &mut Process,
        sequence: u64,
        answer: Result<Reply, Error>,
    ) -> Result<(), Violation> {
        let answer = answer.map(|reply| match reply {
            Reply::Heartbeat(response) => *response,
            other => panic!("a heartbeat was answered with {other:?}"),
        });
        if sequence != self.sequence || self.link == Link::Closed {
            self.machine.answered(sequence, answer);
            return Ok(());
        }
        if !matches!(self.link, Link::Waiting { .. }) {
            return Ok(());
        }
        let (link, pause) = match &answer {
            Err(Error::Unavailable(_)) => (Link::BackingOff, process.back_off(env)),
            _ if self.is_closing => (Link::Closed, 0),
            Err(Error::UnknownJob(_)) => (Link::Lingering, 1000),
            Err(error) => {
                require!(Sanity, false, "a heartbeat was refused: {error}");
                return Ok(());
            }
            Ok(response) => {
                for lease in &response.leases {
                    env.checker.received(process.number, lease.id)?;
                }
                (Link::Lingering, LINGER_MS)
            }
        };
        self.link = link;
        self.machine.answered(sequence, answer);
        let is_urgent = link == Link::Lingering && self.machine.is_urgent();
        let pause = if is_urgent { 0 } else { pause };
        process.after(env, pause, PeerEvent::Link(Some(sequence)));
        self.caller.at(&mut self.machine, env, process).look()
    }

    fn begin_reads(&mut self, env: &mut Env, process: &Process) {
        while self.free_readers > 0
            && let Some(slot) = self.machine.next_read()
        {
            self.free_readers -= 1;
            let time = env.rng.within(1..=env.scenario.longest_read);
            process.after(env, time, PeerEvent::Read(slot));
        }
    }
}

fn read(env: &mut Env, process: &Process, slot: &Arc<Slot>) -> Result<Records, ReadFailure> {
    let chunk = slot
        .piece
        .chunk
        .as_ref()
        .expect("only chunks of files are read");
    if env.rng.per_mille(env.rates.passing_damage / 10) {
        env.count(Count::BadMounts);
        return Err(ReadFailure::Trainer(Error::BadData(
            "a bad mount".to_owned(),
        )));
    }
    if env.left_of(env.storage_down_until).is_some() {
        env.count(Count::OutageStops);
        let error = Error::Unavailable("the storage does not answer".to_owned());
        return Err(ReadFailure::Trainer(error));
    }
    match process.read(env, chunk) {
        (ids, Read::Sound) => Ok(Records::List(ids.map(Scenario::bytes_of).collect())),
        (_, Read::Unreadable) => Err(ReadFailure::Unreadable(format!(
            "file {} is missing",
            chunk.file
        ))),
        // A chunk that has changed may read well, with too few records.
        (ids, Read::Damaged) if env.rng.one_in(4) => {
            Ok(Records::List(ids.skip(1).map(Scenario::bytes_of).collect()))
        }
        (ids, Read::Damaged) => Err(ReadFailure::Damage(format!("{ids:?} are damaged"))),
    }
}
