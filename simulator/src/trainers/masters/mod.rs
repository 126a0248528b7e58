//! Two masters and their store: elections, crashes, and writes that may or may not land.

mod term;

use croupier_master::journal::{Journal, Loaded};
use croupier_master::queue::Millis;
use croupier_master::store::{Contents, StoreError, Write};

use self::term::{Progress, Term};
use crate::trainers::checker::{Property, Turn, Violation};
use crate::trainers::counts::Count;
use crate::trainers::env::Env;
use crate::trainers::events::{Event, MasterEvent};
use crate::trainers::scenario::{JOB, MASTERS};
use crate::trainers::store;

#[derive(Default)]
struct Master {
    term: Option<Term>,
    frozen_until: Millis,
}

pub struct Masters {
    masters: [Master; MASTERS],
    contents: Contents,
    /// The store takes writes from this term alone.
    fence: u64,
    /// The turn that the leader is storing. The checker gets it once it is stored, or told.
    unstored: Option<Turn>,
}

impl Masters {
    pub fn new(env: &mut Env) -> Self {
        env.after(0, Event::Master(0, MasterEvent::Campaign));
        Self {
            masters: Default::default(),
            contents: Contents::new(),
            fence: 0,
            unstored: None,
        }
    }

    pub fn handle(
        &mut self,
        env: &mut Env,
        at: usize,
        event: MasterEvent,
    ) -> Result<(), Violation> {
        let master = &mut self.masters[at];
        if let Some(left) = env.left_of(master.frozen_until)
            && !matches!(event, MasterEvent::Write(..))
        {
            if let MasterEvent::Request(request) = &event {
                env.break_call(request.sender);
            }
            env.hold_up(left, Event::Master(at, event));
            return Ok(());
        }
        match (event, &mut master.term) {
            (MasterEvent::Campaign, _) => self.campaign(env, at)?,
            (MasterEvent::Write(number, write), _) => self.land(env, at, number, write)?,
            (MasterEvent::Request(request), Some(term)) => term.receive(env, request),
            (MasterEvent::Request(request), None) => env.refuse(request.sender, 1),
            (MasterEvent::Turn(number), Some(term)) if term.number == number => {
                if let Some(turn) = term.turn(env) {
                    if number == self.fence {
                        self.unstored = Some(turn);
                    }
                    self.go_on(env, at, None)?;
                }
            }
            (MasterEvent::Written(number, outcome), Some(term)) if term.number == number => {
                self.go_on(env, at, Some(outcome))?;
            }
            (MasterEvent::Deposed(number), Some(term)) if term.number == number => {
                self.end_term(env, at);
            }
            _ => {}
        }
        Ok(())
    }

    pub fn crash(&mut self, env: &mut Env, at: usize) {
        if self.masters[at].term.is_some() {
            env.count(Count::MasterCrashes);
            self.end_term(env, at);
        }
    }

    pub fn freeze(&mut self, env: &mut Env, at: usize) {
        env.count(Count::MasterFreezes);
        self.masters[at].frozen_until = env.now + env.outage();
        if env.rng.one_in(2) {
            self.fail_over(env);
        }
    }

    /// The store gives the lead to the standby, and the leader hears of it only later.
    pub fn fail_over(&mut self, env: &mut Env) {
        let Some(standby) = self.masters.iter().position(|master| master.term.is_none()) else {
            return;
        };
        env.after(0, Event::Master(standby, MasterEvent::Campaign));
    }

    /// Whether what is stored at the end is what was told.
    pub fn check_store(&self, env: &mut Env) -> Result<(), Violation> {
        self.load(env, env.now).map(drop)
    }

    fn load(&self, env: &mut Env, now: Millis) -> Result<Loaded, Violation> {
        let scenario = &env.scenario;
        let loaded = Journal::load(&self.contents, scenario.layout, scenario.settings(), now)
            .map_err(|error| Property::Stored.broken(error.to_string()))?;
        env.checker
            .loaded(env.now, loaded.queue.inspect(now, JOB))?;
        Ok(loaded)
    }

    fn campaign(&mut self, env: &mut Env, at: usize) -> Result<(), Violation> {
        if (self.masters[at].term.as_ref()).is_some_and(|term| term.number == self.fence) {
            return Ok(());
        }
        self.end_term(env, at);
        for (other, master) in self.masters.iter_mut().enumerate() {
            if let Some(term) = &mut master.term {
                env.count(Count::Usurpations);
                // Its own count of its lease may have run out first, as it should, or not.
                term.outlast(env.scenario.clocks_stop && !env.rng.one_in(4));
                let unaware_for = env.outage();
                let deposed = MasterEvent::Deposed(term.number);
                env.hold_up(unaware_for, Event::Master(other, deposed));
            }
        }
        self.fence += 1;
        self.unstored = None;
        env.note(format_args!("master {at} begins term {}", self.fence));
        let skew = env.rng.within(0..=100_000);
        let loaded = self.load(env, env.now + skew)?;
        self.masters[at].term = Some(Term::begin(env, at, self.fence, skew, loaded));
        self.go_on(env, at, None)
    }

    fn end_term(&mut self, env: &mut Env, at: usize) {
        let Some(term) = self.masters[at].term.take() else {
            return;
        };
        env.note(format_args!("master {at} ends term {}", term.number));
        if term.number == self.fence {
            let (delay, next) = (env.outage(), env.rng.index(MASTERS));
            env.hold_up(delay, Event::Master(next, MasterEvent::Campaign));
        }
        term.end(env);
    }

    /// Runs a master's commit up to its next write, or to its replies.
    fn go_on(
        &mut self,
        env: &mut Env,
        at: usize,
        outcome: Option<Result<(), StoreError>>,
    ) -> Result<(), Violation> {
        let Some(term) = &mut self.masters[at].term else {
            return Ok(());
        };
        let is_between_writes = outcome.is_some();
        match term.go_on(env, outcome) {
            Progress::Ended => self.end_term(env, at),
            Progress::Writing(_) | Progress::Stored(_)
                if is_between_writes && env.rng.per_mille(env.rates.store_fault) =>
            {
                if self.unstored.is_some() {
                    env.count(Count::TornCommits);
                }
                self.crash(env, at);
            }
            Progress::Writing(write) => {
                let mut delay = env.rng.within(0..=env.scenario.longest_write);
                if env.rng.per_mille(env.rates.store_fault) {
                    env.count(Count::StoreStalls);
                    delay = env.outage();
                }
                let number = term.number;
                env.hold_up(delay, Event::Master(at, MasterEvent::Write(number, write)));
                if env.rng.per_mille(env.rates.store_fault) {
                    env.count(Count::UnknownWrites);
                    let unknown = Err(StoreError::TermEnded("the outcome is unknown".to_owned()));
                    let event = MasterEvent::Written(number, unknown);
                    env.hold_up(delay / 2, Event::Master(at, event));
                }
            }
            Progress::Stored(replies) => {
                if let Some(turn) = self.unstored.take_if(|_| term.number == self.fence) {
                    env.checker.turn(turn)?;
                }
                term.reply(env, replies);
            }
        }
        Ok(())
    }

    fn land(
        &mut self,
        env: &mut Env,
        at: usize,
        number: u64,
        write: Write,
    ) -> Result<(), Violation> {
        let outcome = if number == self.fence {
            let keys: Vec<_> = store::keys(&write).collect();
            env.note(format_args!("term {number} writes {keys:?}"));
            let starts_snapshot = |key: &&str| key.starts_with("snapshot/") && key.ends_with("/0");
            if keys.iter().any(starts_snapshot) {
                env.count(Count::Snapshots);
            }
            if let Some(turn) = self.unstored.take_if(|_| keys.contains(&"head")) {
                env.checker.turn(turn)?;
            }
            store::apply(&mut self.contents, write);
            Ok(())
        } else {
            env.count(Count::FencedWrites);
            Err(StoreError::TermEnded("another master leads".to_owned()))
        };
        let delay = env.rng.within(0..=1);
        env.after(
            delay,
            Event::Master(at, MasterEvent::Written(number, outcome)),
        );
        Ok(())
    }
}
