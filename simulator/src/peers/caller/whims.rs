//! What a caller does in the storm, instead of reading on.

use croupier_client::machine::Wait;
use croupier_master::queue::Command;

use super::{Acting, Then, process};
use crate::stage::{Count, Stage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Whim {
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
pub(super) fn habits(stage: &mut Stage) -> (usize, Wait) {
    use Wait::*;
    let waits = [Never, Answer, Answer, Any, Any, Fill, Fill, Fill];
    (
        stage.dice.pick(&[1, 1, 2, 3, 8, 20]),
        stage.dice.pick(&waits),
    )
}

impl Acting<'_> {
    pub(super) fn whim(&mut self, pass: u64) {
        use Whim::*;
        let whim = match self.stage.dice.one_in(2) {
            true => self.stage.dice.pick(&[Commit, Checkpoint, NewHabits]),
            false => (self.stage.dice).pick(&[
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
        self.stage
            .note(format_args!("peer {number} chooses {whim:?}"));
        match whim {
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
                let restore = process::restore(self.stage);
                self.ask(restore, Then::Restored);
            }
            Skip => {
                self.come_back();
                self.commit(Then::Ask(Command::SkipPass(pass)));
            }
            Break => {
                self.process.pass = Some((pass + self.stage.dice.within(0..=2)).saturating_sub(1));
                self.rest(0);
            }
            Validate | HandBackAndValidate => {
                if whim == HandBackAndValidate {
                    self.machine.pause();
                }
                let time = self.stage.outage();
                self.rest(time);
            }
            Close | Drop => {
                if whim == Close {
                    self.come_back();
                }
                self.stage.count(Count::Closes);
                self.machine.close();
                self.leave();
            }
            Hang => {
                self.stage.count(Count::TrainerHangs);
                // Long enough that a job which waits for its death counts as standing still.
                self.process
                    .hang(self.stage, 20 * self.stage.scenario.rules.task_timeout);
            }
            NewHabits => {
                (self.caller.size, self.caller.wait) = habits(self.stage);
                self.rest(0);
            }
        }
    }

    /// Its wait for records is interrupted, as by Ctrl-C.
    pub(super) fn interrupt(&mut self) {
        self.stage.count(Count::Interrupts);
        self.machine.drop_gathered();
        let time = self.stage.outage();
        self.rest(time);
    }
}
