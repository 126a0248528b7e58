//! What every peer has: a life, a connection, and one errand that it repeats until it is answered.

use std::ops::Range;

use croupier_master::queue::{Command, Millis, Reply};
use croupier_proto::v1::Chunk;
use croupier_proto::{Error, Position};
use uuid::Uuid;

use super::PeerEvent;
use crate::checker::Ids;
use crate::masters::Masters;
use crate::scenario::JOB;
use crate::stage::{Call, Count, Event, Request, Sender, Stage};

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
    /// It dies on whatever it gets first, as by running out of memory.
    is_frail: bool,
    master: usize,
    errand: Option<(&'static str, Command)>,
    attempts: u64,
}

impl Process {
    pub fn new(stage: &mut Stage, number: usize) -> Self {
        stage.checker.joined();
        Self {
            number,
            id: Uuid::from_u64_pair(stage.dice.roll(), number as u64),
            life: Life::Working,
            pass: None,
            frozen_until: 0,
            cut_until: 0,
            alarms: 0,
            blind_to: match stage.dice.per_mille(stage.rates.blind) {
                true => stage.some_records(),
                false => Ids::NONE,
            },
            is_frail: stage.dice.per_mille(stage.rates.frail),
            master: stage.dice.index(Masters::COUNT),
            errand: None,
            attempts: 0,
        }
    }

    pub fn exit(&mut self, stage: &mut Stage) {
        stage.note(format_args!("peer {} is gone", self.number));
        self.life = Life::Gone;
    }

    pub fn after(&self, stage: &mut Stage, delay: Millis, event: PeerEvent) {
        stage.after(delay, Event::Peer(self.number, event));
    }

    /// The caller goes on after `delay`.
    pub fn rest(&mut self, stage: &mut Stage, delay: Millis) {
        self.alarms += 1;
        stage.hold_up(
            delay,
            Event::Peer(self.number, PeerEvent::Caller(self.alarms)),
        );
    }

    /// The caller never goes on, and the process is killed after `delay`.
    pub fn hang(&mut self, stage: &mut Stage, delay: Millis) {
        self.alarms += 1;
        self.life = Life::Hanging;
        self.after(stage, delay, PeerEvent::Exit);
    }

    /// The caller works on `ids`, which may be the end of it.
    pub fn work_on(&mut self, stage: &mut Stage, ids: Ids) -> Work {
        let (rules, pass) = (stage.scenario.rules, self.pass);
        let time = stage.dice.within(0..=stage.scenario.longest_work);
        stage.note(format_args!(
            "peer {} works on {ids:?} of {pass:?}",
            self.number
        ));
        if (ids & rules.deadly).any() {
            stage.count(Count::DeadlyRecords);
        } else if self.is_frail && !stage.is_calm {
            stage.count(Count::FrailDeaths);
        } else {
            self.rest(stage, time);
            return Work::GoesOn;
        }
        match stage.dice.within(0..=9) {
            0 => self.hang(stage, rules.task_timeout * 2),
            1..4 => self.hang(stage, time),
            4..7 => self.exit(stage),
            _ => return Work::Raises,
        }
        Work::Dies
    }

    /// The ids in a chunk, and what comes of reading it this time.
    pub fn read(&self, stage: &mut Stage, chunk: &Chunk) -> (Range<u64>, Read) {
        let (ids, file) = (stage.scenario.ids_in(chunk), stage.scenario.file_of(chunk));
        let set: Ids = ids.clone().collect();
        let (fault, read) = if (file & stage.scenario.gone).any() {
            (Count::GoneReads, Read::Unreadable)
        } else if (file & self.blind_to).any() {
            (Count::BlindReads, Read::Unreadable)
        } else if (file & stage.blip.1).any() && stage.left_of(stage.blip.0).is_some() {
            (Count::BlipReads, Read::Unreadable)
        } else if (set & stage.scenario.damaged).any() {
            (Count::LastingDamage, Read::Damaged)
        } else if stage.dice.per_mille(stage.rates.passing_damage) {
            (Count::PassingDamage, Read::Damaged)
        } else {
            return (ids, Read::Sound);
        };
        stage.note(format_args!("peer {} cannot read {ids:?}", self.number));
        stage.count(fault);
        match read {
            Read::Unreadable => stage.checker.could_not_open(self.number, file),
            _ => stage.checker.found_damaged(self.number, set),
        }
        (ids, read)
    }

    pub fn send(&mut self, stage: &mut Stage, call: Call, job: &'static str, command: Command) {
        let sender = Sender {
            peer: self.number,
            call,
        };
        if let Some(left) = stage.left_of(self.cut_until) {
            let delay = stage.dice.within(1..=left);
            return stage.refuse(sender, delay);
        }
        stage.send(
            self.master,
            Request {
                sender,
                job,
                command,
            },
        );
    }

    /// Turns to the other master, and says how long to wait first.
    pub fn back_off(&mut self, stage: &mut Stage) -> Millis {
        self.master = (self.master + 1) % Masters::COUNT;
        stage
            .dice
            .within(1..=stage.scenario.rules.trainer_timeout / 8)
    }

    pub fn ask(&mut self, stage: &mut Stage, command: Command) {
        self.ask_about(stage, JOB, command);
    }

    pub fn ask_about(&mut self, stage: &mut Stage, job: &'static str, command: Command) {
        self.alarms += 1;
        self.errand = Some((job, command));
        self.send_errand(stage);
    }

    pub fn set_dataset(&mut self, stage: &mut Stage) {
        self.ask(stage, stage.scenario.set_dataset(&stage.plan));
    }

    pub fn send_errand(&mut self, stage: &mut Stage) {
        if let Some((job, command)) = self.errand.clone() {
            self.attempts += 1;
            self.send(stage, Call::Errand(self.attempts), job, command);
        }
    }

    /// Returns the answer, if it ends the errand.
    pub fn errand_answered(
        &mut self,
        stage: &mut Stage,
        attempt: u64,
        answer: Result<Reply, Error>,
    ) -> Option<Result<Reply, Error>> {
        if attempt != self.attempts {
            return None;
        }
        self.attempts += 1;
        match &answer {
            Err(Error::Unavailable(_)) => {
                let delay = self.back_off(stage);
                self.after(stage, delay, PeerEvent::Retry);
                return None;
            }
            Ok(Reply::Position(position)) => {
                let saved = Position::from_bytes(&position.to_bytes());
                stage.positions.push(saved.expect("a position reads back"));
            }
            _ => {}
        }
        self.errand = None;
        Some(answer)
    }
}

/// A restore to a saved position, or to the start of a pass before or after the master's.
pub fn restore(stage: &mut Stage) -> Command {
    let position = if stage.positions.is_empty() || stage.dice.one_in(4) {
        let pass = (stage.checker.pass() + stage.dice.within(0..=3)).saturating_sub(2);
        Position::new(stage.plan.info(), pass)
    } else {
        stage.positions[stage.dice.index(stage.positions.len())].clone()
    };
    Command::Restore(Uuid::from_u64_pair(stage.dice.roll(), 0), position)
}

/// A retry of the pass that has just ended, of this one, or of whichever has failures.
pub fn retry(stage: &mut Stage) -> Command {
    let pass = stage.checker.pass();
    Command::RetryFailed(stage.dice.pick(&[None, Some(pass), pass.checked_sub(1)]))
}

/// What an operator does about a pass in which everything failed.
pub fn retry_or_skip(stage: &mut Stage) -> Command {
    match stage.dice.one_in(3) {
        true => Command::RetryFailed(None),
        false => Command::SkipPass(stage.checker.pass()),
    }
}
