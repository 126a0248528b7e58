//! What a caller does in the storm, instead of reading on.

use croupier_client::machine::Wait;
use croupier_master::queue::Command;

use super::{Acting, Then, process};
use crate::trainers::counts::Count;
use crate::trainers::env::Env;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Action {
    Commit,
    Checkpoint,
    Restore,
    Skip,
    /// It breaks out of its loop, and counts its passes itself.
    Break,
    Validate,
    HandBackAndValidate,
    Close,
    Drop,
    Hang,
    NewHabits,
}

/// A batch size, and a way to wait for it.
pub(super) fn habits(env: &mut Env) -> (usize, Wait) {
    use Wait::*;
    let waits = [Never, Answer, Answer, Any, Any, Fill, Fill, Fill];
    (env.rng.pick(&[1, 1, 2, 3, 8, 20]), env.rng.pick(&waits))
}

impl Acting<'_> {
    pub(super) fn random_action(&mut self, pass: u64) {
        use Action::*;
        let random_action = match self.env.rng.one_in(2) {
            true => self.env.rng.pick(&[Commit, Checkpoint, NewHabits]),
            false => (self.env.rng).pick(&[
                Restore,
                Skip,
                Break,
                Validate,
                HandBackAndValidate,
                Close,
                Drop,
                Hang,
            ]),
        };
        let number = self.process.number;
        self.env
            .note(format_args!("peer {number} chooses {random_action:?}"));
        match random_action {
            Commit => {
                self.acknowledge_all();
                self.machine.ack_all();
                self.commit(Then::Read);
            }
            Checkpoint => {
                self.come_back();
                self.commit(Then::Ask(Command::Position));
            }
            Restore => {
                self.machine.pause();
                let restore = process::restore(self.env);
                self.ask(restore, Then::Restored);
            }
            Skip => {
                self.come_back();
                self.commit(Then::Ask(Command::SkipPass(pass)));
            }
            Break => {
                self.process.pass = Some((pass + self.env.rng.within(0..=2)).saturating_sub(1));
                self.rest(0);
            }
            Validate | HandBackAndValidate => {
                if random_action == HandBackAndValidate {
                    self.machine.pause();
                }
                let time = self.env.outage();
                self.rest(time);
            }
            Close | Drop => {
                if random_action == Close {
                    self.come_back();
                }
                self.env.count(Count::Closes);
                self.machine.close();
                self.leave();
            }
            Hang => {
                self.env.count(Count::TrainerHangs);
                // Long enough that a job which waits for its death counts as standing still.
                self.process
                    .hang(self.env, 20 * self.env.scenario.rules.task_timeout);
            }
            NewHabits => {
                (self.caller.size, self.caller.wait) = habits(self.env);
                self.rest(0);
            }
        }
    }

    /// Its wait for records is interrupted, as by Ctrl-C.
    pub(super) fn interrupt(&mut self) {
        self.env.count(Count::Interrupts);
        self.machine.drop_gathered();
        let time = self.env.outage();
        self.rest(time);
    }
}
