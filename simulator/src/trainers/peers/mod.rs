//! The processes that call a master: trainers, callers without heartbeats, and operators.

mod caller;
mod poller;
mod process;
mod trainer;

use std::sync::Arc;

use croupier_master::queue::{Command, JobSettings};
use croupier_plan::{Plan, TaskSize};

use self::poller::Poller;
use self::process::{Life, Process};
use self::trainer::Trainer;
use crate::trainers::checker::Violation;
use crate::trainers::counts::Count;
use crate::trainers::env::Env;
use crate::trainers::events::{Call, Event, PeerEvent};
use crate::trainers::scenario::JOB;

/// A second job, which only comes and goes.
const OTHER_JOB: &str = "other";

enum Role {
    Trainer(Box<Trainer>),
    Poller(Poller),
    /// It leaves after one RPC.
    Operator,
}

pub struct Peer {
    process: Process,
    role: Role,
}

impl Peer {
    pub fn join(env: &mut Env, number: usize) -> Self {
        let mut process = Process::new(env, number);
        let role = match env.rng.per_mille(env.scenario.pollers) {
            true => Role::Poller(Poller::new(env, &mut process)),
            false => Role::Trainer(Box::new(Trainer::new(env, &mut process))),
        };
        Self { process, role }
    }

    pub fn operator(env: &mut Env, number: usize) -> Self {
        let mut process = Process::new(env, number);
        let (job, command) = match env.rng.within(0..=8) {
            0 | 1 => (JOB, process::restore(env)),
            2 => (JOB, Command::Position),
            3 => (JOB, Command::SkipPass(env.checker.pass())),
            4 | 5 => (JOB, process::retry(env)),
            6 => (OTHER_JOB, Command::Delete),
            _ => {
                let plan = Plan::of_length(9, TaskSize::Default, None).expect("it has records");
                let settings = JobSettings {
                    temporary: env.rng.one_in(2),
                    ..JobSettings::default()
                };
                (OTHER_JOB, Command::SetDataset(Arc::new(plan), settings))
            }
        };
        process.ask_about(env, job, command);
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

    pub fn crash(&mut self, env: &mut Env) {
        env.count(Count::TrainerCrashes);
        self.process.exit(env);
    }

    pub fn freeze(&mut self, env: &mut Env) {
        env.count(Count::TrainerFreezes);
        self.process.frozen_until = env.now + env.outage();
    }

    pub fn cut_off(&mut self, env: &mut Env) {
        env.count(Count::Cuts);
        self.process.cut_until = env.now + env.outage();
    }

    pub fn handle(&mut self, env: &mut Env, event: PeerEvent) -> Result<(), Violation> {
        let process = &mut self.process;
        if process.life == Life::Gone {
            return Ok(());
        }
        if let Some(left) = env.left_of(process.frozen_until) {
            env.hold_up(left, Event::Peer(process.number, event));
            return Ok(());
        }
        if let PeerEvent::Answer(call, answer) = &event {
            env.note(format_args!(
                "peer {} gets {call:?} {answer:?}",
                process.number
            ));
        }
        match (event, &mut self.role) {
            (PeerEvent::Exit, _) => process.exit(env),
            (PeerEvent::Retry, _) => process.send_rpc(env),
            (PeerEvent::Caller(alarm), _) if alarm != process.alarms => {}
            (PeerEvent::Answer(Call::Rpc(attempt), answer), role) => {
                match (process.rpc_answered(env, attempt, answer), role) {
                    (None, _) => {}
                    (Some(answer), Role::Trainer(trainer)) => {
                        trainer.rpc_done(env, process, answer)?;
                    }
                    (Some(answer), Role::Poller(poller)) => {
                        poller.rpc_done(env, process, answer)?;
                    }
                    (Some(_), Role::Operator) => process.exit(env),
                }
            }
            (event, Role::Trainer(trainer)) => trainer.handle(env, process, event)?,
            (_, Role::Poller(poller)) => poller.come_back(env, process),
            (_, Role::Operator) => {}
        }
        if let Role::Trainer(trainer) = &mut self.role {
            trainer.wake(env, process);
        }
        if self.works() && env.rng.per_mille(env.rates.trainer_crash) {
            self.crash(env);
        }
        Ok(())
    }
}
