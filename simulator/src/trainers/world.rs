//! One run: plays the events in order, keeps trainers coming, and decides when the faults stop and the run ends.

use croupier_master::queue::Millis;

use crate::trainers::checker::{Property, Violation};
use crate::trainers::counts::{Count, Tally};
use crate::trainers::env::Env;
use crate::trainers::events::Event;
use crate::trainers::faults;
use crate::trainers::masters::Masters;
use crate::trainers::peers::Peer;

/// Far more than any run needs, so that a loop which makes no progress ends.
const MOST_EVENTS: u64 = 300_000;

pub struct World {
    env: Env,
    masters: Masters,
    peers: Vec<Peer>,
    events: u64,
    /// The checker's progress count, and when it last changed.
    progress_count: (u64, Millis),
}

impl World {
    pub fn new(seed: u64, traced: bool) -> Self {
        let mut env = Env::new(seed, traced);
        env.after(0, Event::Supervise);
        Self {
            masters: Masters::new(&mut env),
            env,
            peers: Vec::new(),
            events: 0,
            progress_count: (0, 0),
        }
    }

    pub fn run(&mut self) -> Result<(), Violation> {
        while !self.env.checker.has_ended_calm_pass() {
            self.events += 1;
            let env = &mut self.env;
            if self.events == env.scenario.storm {
                env.calm();
            }
            if self.events == MOST_EVENTS {
                return Err(Property::PassEnds.broken("the job is busy, and gets nowhere"));
            }
            match env.next_event() {
                Event::Master(master, event) => self.masters.handle(env, master, event)?,
                Event::Peer(peer, event) => self.peers[peer].handle(env, event)?,
                Event::Supervise => self.supervise()?,
            }
            let env = &mut self.env;
            if env.rng.per_mille(env.rates.injected_fault) {
                faults::inject(env, &mut self.masters, &mut self.peers);
            }
            if env.now > env.healed_at {
                env.checker.faults_are_over();
            }
        }
        self.masters.check_store(&mut self.env)
    }

    pub fn finish(self) -> (Tally, Vec<String>) {
        let mut tally = self.env.tally;
        tally.insert(Count::Events, self.events);
        tally.extend(self.env.checker.into_tally());
        (tally, self.env.trace.unwrap_or_default())
    }

    /// Replaces trainers that are gone, and notices a job that stands still.
    fn supervise(&mut self) -> Result<(), Violation> {
        let env = &mut self.env;
        let rules = env.scenario.rules;
        env.after(rules.trainer_timeout / 2, Event::Supervise);

        // Those who wait for a later pass are only told of the stall once all live trainers wait.
        let pass = env.checker.pass();
        let any_hangs = self.peers.iter().any(Peer::hangs);
        let can_work = |peer: &&Peer| peer.works() && !(any_hangs && peer.pass() > Some(pass));
        for _ in self.peers.iter().filter(can_work).count()..env.scenario.peers {
            self.peers.push(Peer::join(env, self.peers.len()));
        }

        let progress_count = env.checker.progress_count();
        if progress_count != self.progress_count.0 || !env.is_calm {
            self.progress_count = (progress_count, env.now);
        }
        let patience = 3 * (rules.task_timeout + rules.trainer_timeout) + 5000;
        if env.now > self.progress_count.1 + patience {
            let text = format!("pass {pass} has stood still for {patience} ms without a fault");
            return Err(Property::PassEnds.broken(text));
        }
        Ok(())
    }
}
