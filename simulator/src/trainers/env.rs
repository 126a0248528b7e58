//! What all actors share: the clock, the agenda, the network, the random numbers and the checker.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use croupier_master::queue::{Millis, Reply};
use croupier_plan::Plan;
use croupier_proto::{Error, Position};

use crate::rng::Rng;
use crate::trainers::checker::{Checker, Ids};
use crate::trainers::counts::{Count, Tally};
use crate::trainers::events::{Event, MasterEvent, PeerEvent, Request, Sender};
use crate::trainers::scenario::{Rates, Scenario};

const BRIEF_OUTAGE_MS: Millis = 20;

pub struct Env {
    pub now: Millis,
    pub rng: Rng,
    pub scenario: Scenario,
    pub plan: Arc<Plan>,
    /// All zero in the calm.
    pub rates: Rates,
    pub is_calm: bool,
    /// When the last fault will have worn off.
    pub healed_at: Millis,
    /// Until then, nobody can open the files of these records.
    pub blip: (Millis, Ids),
    /// Until then, the storage answers nobody.
    pub storage_down_until: Millis,
    /// What a restore may go to.
    pub positions: Vec<Position>,
    pub checker: Checker,
    pub tally: Tally,
    pub trace: Option<Vec<String>>,
    /// By time, order of scheduling, and whether a fault holds the event up.
    agenda: BTreeMap<(Millis, u64, bool), Box<Event>>,
    scheduled: u64,
}

impl Env {
    pub fn new(seed: u64, traced: bool) -> Self {
        let mut rng = Rng::new(seed);
        let scenario = Scenario::new(&mut rng);
        Self {
            now: 0,
            rng,
            plan: scenario.plan(),
            rates: scenario.rates,
            is_calm: false,
            healed_at: Millis::MAX,
            blip: (0, Ids::NONE),
            storage_down_until: 0,
            positions: Vec::new(),
            checker: Checker::new(scenario.rules, scenario.ids_by_file()),
            tally: Tally::new(),
            trace: traced.then(|| vec![format!("{scenario:?}")]),
            scenario,
            agenda: BTreeMap::new(),
            scheduled: 0,
        }
    }

    pub fn after(&mut self, delay: Millis, event: Event) {
        self.schedule(delay, false, event);
    }

    /// As `after`, except that the calm cuts the delay short.
    pub fn hold_up(&mut self, delay: Millis, event: Event) {
        self.schedule(delay, true, event);
    }

    fn schedule(&mut self, delay: Millis, is_held_up: bool, event: Event) {
        self.scheduled += 1;
        let key = (self.now + delay, self.scheduled, is_held_up);
        self.agenda.insert(key, Box::new(event));
    }

    /// Stops all faults. Whatever they were holding up arrives at once, in any order.
    pub fn calm(&mut self) {
        self.note(format_args!("the faults stop"));
        (self.is_calm, self.rates) = (true, Rates::default());
        self.healed_at = self.now + 3 * BRIEF_OUTAGE_MS;
        let held_up = self
            .agenda
            .extract_if(.., |(_, _, is_held_up), _| *is_held_up);
        for (_, event) in held_up.collect::<Vec<_>>() {
            let delay = self.outage();
            self.after(delay, *event);
        }
    }

    /// What is left of a freeze or a cut.
    pub fn left_of(&self, until: Millis) -> Option<Millis> {
        (until > self.now && !self.is_calm).then(|| until - self.now)
    }

    /// Moves the clock to the next event.
    pub fn next_event(&mut self) -> Event {
        let ((at, ..), event) = self.agenda.pop_first().expect("the supervisor never stops");
        self.now = at;
        *event
    }

    pub fn note(&mut self, text: fmt::Arguments) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:>7} {text}", self.now));
        }
    }

    pub fn count(&mut self, what: Count) {
        self.note(format_args!("  {what:?}"));
        *self.tally.entry(what).or_default() += 1;
    }

    /// How long a fault lasts: often a moment, and sometimes longer than any timeout.
    pub fn outage(&mut self) -> Millis {
        let timeout = self.scenario.rules.task_timeout;
        if self.is_calm {
            self.rng.within(1..=BRIEF_OUTAGE_MS)
        } else if self.rng.one_in(3) {
            self.rng.within(1..=timeout * 2)
        } else {
            self.rng.up_to(timeout)
        }
    }

    /// A few records, or all, to name the files that a fault strikes.
    pub fn some_records(&mut self) -> Ids {
        let records = self.scenario.rules.records;
        match self.rng.within(0..=3) {
            0 => (0..records).collect(),
            count => (0..count).map(|_| self.rng.roll() % records).collect(),
        }
    }

    pub fn send(&mut self, master: usize, request: Request) {
        let sender = request.sender;
        self.transmit(sender, request, |request| {
            Event::Master(master, MasterEvent::Request(request))
        });
    }

    pub fn answer(&mut self, sender: Sender, answer: Result<Reply, Error>) {
        self.transmit(sender, answer, |answer| {
            Event::Peer(sender.peer, PeerEvent::Answer(sender.call, answer))
        });
    }

    /// Ends a call without an answer, as a refused or broken connection does.
    pub fn break_call(&mut self, sender: Sender) {
        let delay = self.outage().div_ceil(2);
        self.refuse(sender, delay);
    }

    pub fn refuse(&mut self, sender: Sender, delay: Millis) {
        let error = Err(Error::Unavailable(String::new()));
        let answer = PeerEvent::Answer(sender.call, error);
        self.hold_up(delay, Event::Peer(sender.peer, answer));
    }

    pub fn flight(&mut self) -> Millis {
        self.rng.within(1..=self.scenario.longest_flight)
    }

    fn transmit<T: Clone>(&mut self, sender: Sender, message: T, arrival: impl Fn(T) -> Event) {
        if self.rng.per_mille(self.rates.repeat) {
            self.count(Count::MessagesRepeated);
            let delay = self.outage();
            self.hold_up(delay, arrival(message.clone()));
        }
        if self.rng.per_mille(self.rates.loss) {
            self.count(Count::MessagesLost);
            return self.break_call(sender);
        }
        let mut delay = self.flight();
        if self.rng.per_mille(self.rates.delay) {
            self.count(Count::MessagesDelayed);
            delay = self.outage();
            if self.rng.one_in(2) {
                self.break_call(sender);
            }
        }
        self.hold_up(delay, arrival(message));
    }
}
