//! One run: plays the events in order, keeps trainers coming, and calls the calm and the end.

use croupier_master::queue::Millis;

use crate::checker::{Property, Violation};
use crate::faults;
use crate::masters::Masters;
use crate::peers::Peer;
use crate::stage::{Count, Event, Stage, Tally};

/// Far more than any run needs, so that a loop which makes no headway ends.
const MOST_EVENTS: u64 = 300_000;

pub struct World {
    stage: Stage,
    masters: Masters,
    peers: Vec<Peer>,
    events: u64,
    /// The checker's count of headway, and when it last changed.
    headway: (u64, Millis),
}

impl World {
    pub fn new(seed: u64, traced: bool) -> Self {
        let mut stage = Stage::new(seed, traced);
        stage.after(0, Event::Supervise);
        Self {
            masters: Masters::new(&mut stage),
            stage,
            peers: Vec::new(),
            events: 0,
            headway: (0, 0),
        }
    }

    pub fn run(&mut self) -> Result<(), Violation> {
        while !self.stage.checker.has_ended_calm_pass() {
            self.events += 1;
            let stage = &mut self.stage;
            if self.events == stage.scenario.storm {
                stage.calm();
            }
            if self.events == MOST_EVENTS {
                return Err(Property::PassEnds.broken("the job is busy, and gets nowhere"));
            }
            match stage.next_event() {
                Event::Master(master, event) => self.masters.handle(stage, master, event)?,
                Event::Peer(peer, event) => self.peers[peer].handle(stage, event)?,
                Event::Supervise => self.supervise()?,
            }
            let stage = &mut self.stage;
            if stage.dice.per_mille(stage.rates.blow) {
                faults::strike(stage, &mut self.masters, &mut self.peers);
            }
            if stage.now > stage.healed_at {
                stage.checker.faults_are_over();
            }
        }
        self.masters.check_store(&mut self.stage)
    }

    pub fn finish(self) -> (Tally, Vec<String>) {
        let mut tally = self.stage.tally;
        tally.insert(Count::Events, self.events);
        tally.extend(self.stage.checker.into_tally());
        (tally, self.stage.trace.unwrap_or_default())
    }

    /// Replaces trainers that are gone, and notices a job that stands still.
    fn supervise(&mut self) -> Result<(), Violation> {
        let stage = &mut self.stage;
        let rules = stage.scenario.rules;
        stage.after(rules.trainer_timeout / 2, Event::Supervise);

        // Those who wait for a later pass are only told of the stall once all live trainers wait.
        let pass = stage.checker.pass();
        let any_hangs = self.peers.iter().any(Peer::hangs);
        let can_work = |peer: &&Peer| peer.works() && !(any_hangs && peer.pass() > Some(pass));
        for _ in self.peers.iter().filter(can_work).count()..stage.scenario.peers {
            self.peers.push(Peer::join(stage, self.peers.len()));
        }

        let headway = stage.checker.headway();
        if headway != self.headway.0 || !stage.is_calm {
            self.headway = (headway, stage.now);
        }
        let patience = 3 * (rules.task_timeout + rules.trainer_timeout) + 5000;
        if stage.now > self.headway.1 + patience {
            let text = format!("pass {pass} has stood still for {patience} ms without a fault");
            return Err(Property::PassEnds.broken(text));
        }
        Ok(())
    }
}
