//! The processes that call a master: trainers, callers without heartbeats, and operators.

mod caller;
mod poller;
mod process;
mod trainer;

use std::sync::Arc;

use croupier_client::machine::Slot;
use croupier_master::queue::{Command, JobSettings, Reply};
use croupier_plan::{Plan, TaskSize};
use croupier_proto::Error;

use self::poller::Poller;
use self::process::{Life, Process};
use self::trainer::Trainer;
use crate::checker::Violation;
use crate::scenario::JOB;
use crate::stage::{Call, Count, Event, Stage};

/// A second job, which only comes and goes.
const OTHER_JOB: &str = "other";

#[derive(Debug)]
pub enum PeerEvent {
    Answer(Call, Result<Reply, Error>),
    /// The errand goes out again.
    Retry,
    /// The caller's alarm, by number.
    Caller(u64),
    /// The link is woken, or its pause after this heartbeat is over.
    Link(Option<u64>),
    Readers,
    Read(Arc<Slot>),
    /// Another thread finishes a batch.
    Commit,
    Exit,
}

enum Role {
    Trainer(Box<Trainer>),
    Poller(Poller),
    /// It leaves after one errand.
    Operator,
}

pub struct Peer {
    process: Process,
    role: Role,
}

impl Peer {
    pub fn join(stage: &mut Stage, number: usize) -> Self {
        let mut process = Process::new(stage, number);
        let role = match stage.dice.per_mille(stage.scenario.pollers) {
            true => Role::Poller(Poller::new(stage, &mut process)),
            false => Role::Trainer(Box::new(Trainer::new(stage, &mut process))),
        };
        Self { process, role }
    }

    pub fn operator(stage: &mut Stage, number: usize) -> Self {
        let mut process = Process::new(stage, number);
        let (job, command) = match stage.dice.within(0..=8) {
            0 | 1 => (JOB, process::restore(stage)),
            2 => (JOB, Command::Position),
            3 => (JOB, Command::SkipPass(stage.checker.pass())),
            4 | 5 => (JOB, process::retry(stage)),
            6 => (OTHER_JOB, Command::Delete),
            _ => {
                let plan = Plan::of_length(9, TaskSize::Default, None).expect("it has records");
                let settings = JobSettings {
                    temporary: stage.dice.one_in(2),
                    ..JobSettings::default()
                };
                (OTHER_JOB, Command::SetDataset(Arc::new(plan), settings))
            }
        };
        process.ask_about(stage, job, command);
        let role = Role::Operator;
        Self { process, role }
    }

    pub fn works(&self) -> bool {
        self.process.life == Life::Working && !matches!(self.role, Role::Operator)
    }

    pub fn hangs(&self) -> bool {
        self.process.life == Life::Hanging
    }

    pub fn pass(&self) -> Option<u64> {
        self.process.pass
    }

    pub fn crash(&mut self, stage: &mut Stage) {
        stage.count(Count::TrainerCrashes);
        self.process.exit(stage);
    }

    pub fn freeze(&mut self, stage: &mut Stage) {
        stage.count(Count::TrainerFreezes);
        self.process.frozen_until = stage.now + stage.outage();
    }

    pub fn cut_off(&mut self, stage: &mut Stage) {
        stage.count(Count::Cuts);
        self.process.cut_until = stage.now + stage.outage();
    }

    pub fn handle(&mut self, stage: &mut Stage, event: PeerEvent) -> Result<(), Violation> {
        let process = &mut self.process;
        if process.life == Life::Gone {
            return Ok(());
        }
        if let Some(left) = stage.left_of(process.frozen_until) {
            stage.hold_up(left, Event::Peer(process.number, event));
            return Ok(());
        }
        if let PeerEvent::Answer(call, answer) = &event {
            stage.note(format_args!(
                "peer {} gets {call:?} {answer:?}",
                process.number
            ));
        }
        match (event, &mut self.role) {
            (PeerEvent::Exit, _) => process.exit(stage),
            (PeerEvent::Retry, _) => process.send_errand(stage),
            (PeerEvent::Caller(alarm), _) if alarm != process.alarms => {}
            (PeerEvent::Answer(Call::Errand(attempt), answer), role) => {
                match (process.errand_answered(stage, attempt, answer), role) {
                    (None, _) => {}
                    (Some(answer), Role::Trainer(trainer)) => {
                        trainer.errand_done(stage, process, answer)?;
                    }
                    (Some(answer), Role::Poller(poller)) => {
                        poller.errand_done(stage, process, answer)?;
                    }
                    (Some(_), Role::Operator) => process.exit(stage),
                }
            }
            (event, Role::Trainer(trainer)) => trainer.handle(stage, process, event)?,
            (_, Role::Poller(poller)) => poller.come_back(stage, process),
            (_, Role::Operator) => {}
        }
        if let Role::Trainer(trainer) = &mut self.role {
            trainer.wake(stage, process);
        }
        if self.works() && stage.dice.per_mille(stage.rates.trainer_crash) {
            self.crash(stage);
        }
        Ok(())
    }
}
