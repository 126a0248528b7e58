//! Two masters and their store: elections, crashes, and writes that may or may not land.

mod term;

use croupier_master::journal::{Journal, Loaded};
use croupier_master::queue::Millis;
use croupier_master::store::{Contents, StoreError, Write};

use self::term::{Progress, Term};
use crate::checker::{Property, Turn, Violation};
use crate::scenario::JOB;
use crate::stage::{Count, Event, Request, Stage};
use crate::store;

/// Most of them name their term, and mean nothing to a later one.
#[derive(Debug)]
pub enum MasterEvent {
    Request(Request),
    Campaign,
    Turn(u64),
    /// A write reaches the store, whatever has become of its master.
    Write(u64, Write),
    Written(u64, Result<(), StoreError>),
    /// The master hears that its term is over.
    Deposed(u64),
}

#[derive(Default)]
struct Master {
    term: Option<Term>,
    frozen_until: Millis,
}

pub struct Masters {
    masters: [Master; Self::COUNT],
    contents: Contents,
    /// The store takes writes from this term alone.
    fence: u64,
    /// The turn that the leader is storing. The checker gets it once it is stored, or told.
    unstored: Option<Turn>,
}

impl Masters {
    pub const COUNT: usize = 2;

    pub fn new(stage: &mut Stage) -> Self {
        stage.after(0, Event::Master(0, MasterEvent::Campaign));
        Self {
            masters: Default::default(),
            contents: Contents::new(),
            fence: 0,
            unstored: None,
        }
    }

    pub fn handle(
        &mut self,
        stage: &mut Stage,
        at: usize,
        event: MasterEvent,
    ) -> Result<(), Violation> {
        let master = &mut self.masters[at];
        if let Some(left) = stage.left_of(master.frozen_until)
            && !matches!(event, MasterEvent::Write(..))
        {
            if let MasterEvent::Request(request) = &event {
                stage.break_call(request.sender);
            }
            stage.hold_up(left, Event::Master(at, event));
            return Ok(());
        }
        match (event, &mut master.term) {
            (MasterEvent::Campaign, _) => self.campaign(stage, at)?,
            (MasterEvent::Write(number, write), _) => self.land(stage, at, number, write)?,
            (MasterEvent::Request(request), Some(term)) => term.receive(stage, request),
            (MasterEvent::Request(request), None) => stage.refuse(request.sender, 1),
            (MasterEvent::Turn(number), Some(term)) if term.number == number => {
                if let Some(turn) = term.turn(stage) {
                    if number == self.fence {
                        self.unstored = Some(turn);
                    }
                    self.go_on(stage, at, None)?;
                }
            }
            (MasterEvent::Written(number, outcome), Some(term)) if term.number == number => {
                self.go_on(stage, at, Some(outcome))?;
            }
            (MasterEvent::Deposed(number), Some(term)) if term.number == number => {
                self.end_term(stage, at);
            }
            _ => {}
        }
        Ok(())
    }

    pub fn crash(&mut self, stage: &mut Stage, at: usize) {
        if self.masters[at].term.is_some() {
            stage.count(Count::MasterCrashes);
            self.end_term(stage, at);
        }
    }

    pub fn freeze(&mut self, stage: &mut Stage, at: usize) {
        stage.count(Count::MasterFreezes);
        self.masters[at].frozen_until = stage.now + stage.outage();
        if stage.dice.one_in(2) {
            self.usurp(stage);
        }
    }

    /// The store gives the lead to the standby, and the leader hears of it only later.
    pub fn usurp(&mut self, stage: &mut Stage) {
        let Some(standby) = self.masters.iter().position(|master| master.term.is_none()) else {
            return;
        };
        stage.after(0, Event::Master(standby, MasterEvent::Campaign));
    }

    /// Whether what is stored at the end is what was told.
    pub fn check_store(&self, stage: &mut Stage) -> Result<(), Violation> {
        self.load(stage, stage.now).map(drop)
    }

    fn load(&self, stage: &mut Stage, now: Millis) -> Result<Loaded, Violation> {
        let scenario = &stage.scenario;
        let loaded = Journal::load(&self.contents, scenario.layout, scenario.settings(), now)
            .map_err(|error| Property::Stored.broken(error.to_string()))?;
        stage
            .checker
            .loaded(stage.now, loaded.queue.inspect(now, JOB))?;
        Ok(loaded)
    }

    fn campaign(&mut self, stage: &mut Stage, at: usize) -> Result<(), Violation> {
        if (self.masters[at].term.as_ref()).is_some_and(|term| term.number == self.fence) {
            return Ok(());
        }
        self.end_term(stage, at);
        for (other, master) in self.masters.iter_mut().enumerate() {
            if let Some(term) = &mut master.term {
                stage.count(Count::Usurpations);
                // Its own count of its lease may have run out first, as it should, or not.
                term.outlast(stage.scenario.clocks_stop && !stage.dice.one_in(4));
                let unaware_for = stage.outage();
                let deposed = MasterEvent::Deposed(term.number);
                stage.hold_up(unaware_for, Event::Master(other, deposed));
            }
        }
        self.fence += 1;
        self.unstored = None;
        stage.note(format_args!("master {at} begins term {}", self.fence));
        let skew = stage.dice.within(0..=100_000);
        let loaded = self.load(stage, stage.now + skew)?;
        self.masters[at].term = Some(Term::begin(stage, at, self.fence, skew, loaded));
        self.go_on(stage, at, None)
    }

    fn end_term(&mut self, stage: &mut Stage, at: usize) {
        let Some(term) = self.masters[at].term.take() else {
            return;
        };
        stage.note(format_args!("master {at} ends term {}", term.number));
        if term.number == self.fence {
            let (delay, next) = (stage.outage(), stage.dice.index(Self::COUNT));
            stage.hold_up(delay, Event::Master(next, MasterEvent::Campaign));
        }
        term.end(stage);
    }

    /// Runs a master's commit up to its next write, or to its replies.
    fn go_on(
        &mut self,
        stage: &mut Stage,
        at: usize,
        outcome: Option<Result<(), StoreError>>,
    ) -> Result<(), Violation> {
        let Some(term) = &mut self.masters[at].term else {
            return Ok(());
        };
        let is_between_writes = outcome.is_some();
        match term.go_on(stage, outcome) {
            Progress::Ended => self.end_term(stage, at),
            Progress::Writing(_) | Progress::Stored(_)
                if is_between_writes && stage.dice.per_mille(stage.rates.store_fault) =>
            {
                if self.unstored.is_some() {
                    stage.count(Count::TornCommits);
                }
                self.crash(stage, at);
            }
            Progress::Writing(write) => {
                let mut delay = stage.dice.within(0..=stage.scenario.longest_write);
                if stage.dice.per_mille(stage.rates.store_fault) {
                    stage.count(Count::StoreStalls);
                    delay = stage.outage();
                }
                let number = term.number;
                stage.hold_up(delay, Event::Master(at, MasterEvent::Write(number, write)));
                if stage.dice.per_mille(stage.rates.store_fault) {
                    stage.count(Count::UnknownWrites);
                    let unknown = Err(StoreError::TermEnded("the outcome is unknown".to_owned()));
                    let event = MasterEvent::Written(number, unknown);
                    stage.hold_up(delay / 2, Event::Master(at, event));
                }
            }
            Progress::Stored(replies) => {
                if let Some(turn) = self.unstored.take_if(|_| term.number == self.fence) {
                    stage.checker.turn(turn)?;
                }
                term.reply(stage, replies);
            }
        }
        Ok(())
    }

    fn land(
        &mut self,
        stage: &mut Stage,
        at: usize,
        number: u64,
        write: Write,
    ) -> Result<(), Violation> {
        let outcome = if number == self.fence {
            let keys: Vec<_> = store::keys(&write).collect();
            stage.note(format_args!("term {number} writes {keys:?}"));
            let starts_snapshot = |key: &&str| key.starts_with("snapshot/") && key.ends_with("/0");
            if keys.iter().any(starts_snapshot) {
                stage.count(Count::Snapshots);
            }
            if let Some(turn) = self.unstored.take_if(|_| keys.contains(&"head")) {
                stage.checker.turn(turn)?;
            }
            store::apply(&mut self.contents, write);
            Ok(())
        } else {
            stage.count(Count::FencedWrites);
            Err(StoreError::TermEnded("another master leads".to_owned()))
        };
        let delay = stage.dice.within(0..=1);
        stage.after(
            delay,
            Event::Master(at, MasterEvent::Written(number, outcome)),
        );
        Ok(())
    }
}
