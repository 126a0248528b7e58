//! Processes on a virtual clock, and all that they share.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use croupier_master::queue::{Command, Millis, Reply};
use croupier_master::store::Contents;
use croupier_proto::Error;

use crate::rng::Rng;
use crate::stored_queue::StoredQueue;

/// An input file's name, and a record's number in it.
pub type Record = (u64, u64);
type Task = Pin<Box<dyn Future<Output = ()>>>;
/// How often each fault came before each kind of step.
pub type Tally = BTreeMap<(&'static str, Fault), u64>;

#[derive(Default)]
pub struct File {
    /// For an output file, its note.
    pub bytes: Vec<u8>,
    /// What its rows were really computed from.
    pub records: Vec<Record>,
    pub has_rows: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Crash,
    Freeze,
    Loss,
}

#[derive(Default)]
struct Life {
    is_launcher: bool,
    frozen_until: Millis,
}

pub struct Env {
    pub rng: Rng,
    now: Millis,
    pub is_calm: bool,
    /// Per mille, for each step of the storm.
    trouble: u64,
    /// It copies and then deletes, and a request may land long after its sender has died.
    pub is_object_store: bool,
    pub has_shared_master: bool,
    pub may_overwrite: bool,
    /// By name, the records in each chunk.
    pub inputs: BTreeMap<u64, Vec<u32>>,
    /// One in so many records raises, and one kills its worker.
    rarities: (u64, u64),
    pub files: BTreeMap<String, Rc<File>>,
    /// By the process that holds it. The shared one is 0.
    pub masters: BTreeMap<u64, StoredQueue>,
    /// How many healthy records the function was called on.
    pub computed: u64,
    pub violation: Option<String>,
    pub tally: Tally,
    lives: BTreeMap<u64, Life>,
    /// By when each goes on, with its process.
    tasks: BTreeMap<(Millis, u64), (u64, Task)>,
    /// When the task that is running wants to go on.
    wake_at: Millis,
    numbers: u64,
}

impl Env {
    pub fn next_number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    pub fn records(&self) -> impl Iterator<Item = Record> {
        let records = |chunks: &Vec<u32>| u64::from(chunks.iter().sum::<u32>());
        (self.inputs.iter()).flat_map(move |(file, it)| (0..records(it)).map(|row| (*file, row)))
    }

    pub fn is_bad(&self, (file, row): &Record) -> bool {
        (file + row) % self.rarities.0 == 7
    }

    pub fn is_deadly(&self, (file, row): &Record) -> bool {
        (file + row) % self.rarities.1 == 11
    }

    /// A fault that is this many times rarer than one at a step.
    pub fn strikes(&mut self, rarity: u64) -> bool {
        !self.is_calm && self.rng.per_mille(self.trouble) && self.rng.one_in(rarity)
    }

    fn count(&mut self, step: &'static str, fault: Fault) {
        *self.tally.entry((step, fault)).or_default() += 1;
    }

    fn add_input(&mut self) {
        let chunks = (0..self.rng.within(1..=3)).map(|_| self.rng.up_to(12) as u32);
        let chunks = chunks.collect();
        self.inputs
            .entry(self.rng.within(100..=999))
            .or_insert(chunks);
    }
}

#[derive(Clone)]
pub struct World(Rc<RefCell<Env>>);

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::new(seed);
        let is_object_store = rng.one_in(2);
        let mut env = Env {
            trouble: rng.pick(&[10, 30, 80, 150]),
            has_shared_master: !rng.one_in(3),
            // A store cannot call back a copy that is under way, so that may outlast an overwrite.
            may_overwrite: !is_object_store && rng.one_in(3),
            rarities: (rng.pick(&[1, 1, 13]), rng.pick(&[1, 1, 1, 40])),
            is_object_store,
            rng,
            now: 0,
            is_calm: false,
            inputs: BTreeMap::new(),
            files: BTreeMap::new(),
            masters: [(0, StoredQueue::load(Contents::new(), 0))].into(),
            computed: 0,
            violation: None,
            tally: Tally::new(),
            lives: BTreeMap::new(),
            tasks: BTreeMap::new(),
            wake_at: 0,
            numbers: 0,
        };
        (0..env.rng.within(1..=4)).for_each(|_| env.add_input());
        Self(Rc::new(RefCell::new(env)))
    }

    pub fn env(&self) -> RefMut<'_, Env> {
        self.0.borrow_mut()
    }

    pub fn now(&self) -> Millis {
        self.env().now
    }

    pub fn launchers(&self) -> u64 {
        self.env()
            .lives
            .values()
            .filter(|it| it.is_launcher)
            .count() as u64
    }

    pub fn has_processes(&self) -> bool {
        !self.env().tasks.is_empty()
    }

    pub fn start(&self, is_launcher: bool) -> Process {
        let mut env = self.env();
        let (id, frozen_until) = (env.next_number(), 0);
        env.lives.insert(
            id,
            Life {
                is_launcher,
                frozen_until,
            },
        );
        let world = self.clone();
        Process { world, id }
    }

    /// The faults that come at no step of a process.
    pub fn disturb(&self) {
        let env = &mut *self.env();
        let now = env.now;
        match env.rng.within(0..=60) {
            0 => env.add_input(),
            1 => {
                env.count("the master's state", Fault::Loss);
                env.masters
                    .insert(0, StoredQueue::load(Contents::new(), now));
            }
            2 => {
                env.count("the master", Fault::Crash);
                env.masters.get_mut(&0).unwrap().restart(now);
            }
            3 => {
                env.count("everything", Fault::Crash);
                env.lives.clear();
                env.masters.retain(|id, _| *id == 0);
            }
            _ => {}
        }
    }

    pub fn run_while(&self, goes_on: impl Fn() -> bool) -> Result<(), String> {
        while goes_on() {
            let Some(((due, _), (id, mut task))) = self.env().tasks.pop_first() else {
                self.env().now += 100;
                continue;
            };
            let frozen_until = {
                let mut env = self.env();
                env.now = env.now.max(due);
                env.lives.get(&id).map(|life| life.frozen_until)
            };
            let wake_at = match frozen_until {
                None if id > 0 => continue,
                Some(until) if until > self.now() => until,
                _ => match task.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                    Poll::Pending => self.env().wake_at,
                    Poll::Ready(()) => continue,
                },
            };
            self.schedule(wake_at, id, task);
            self.env().violation.take().map_or(Ok(()), Err)?;
        }
        self.env().violation.take().map_or(Ok(()), Err)
    }

    /// A task of process 0 outlives whoever began it.
    pub fn schedule(&self, at: Millis, process: u64, task: Task) {
        let mut env = self.env();
        let number = env.next_number();
        env.tasks.insert((at, number), (process, task));
    }
}

#[derive(Clone)]
pub struct Process {
    pub world: World,
    pub id: u64,
}

impl Process {
    pub fn env(&self) -> RefMut<'_, Env> {
        self.world.env()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        (self.world).schedule(self.world.now(), self.id, Box::pin(task));
    }

    pub fn is_alive(&self) -> bool {
        self.env().lives.contains_key(&self.id)
    }

    /// None of its tasks goes on after its next wait.
    pub fn exit(&self) {
        self.env().lives.remove(&self.id);
        self.env().masters.remove(&self.id);
    }

    pub async fn sleep(&self, period: Millis) {
        let mut wake_at = Some(self.world.now() + period);
        let poll = |_: &mut Context| match wake_at.take() {
            None => Poll::Ready(()),
            Some(at) => {
                self.env().wake_at = at;
                Poll::Pending
            }
        };
        poll_fn(poll).await;
    }

    /// Comes before each thing that the process does to the world.
    pub async fn step(&self, name: &'static str, rarity: u64) {
        // A launcher takes many steps before its workers can take any.
        let is_launcher = (self.env().lives.get(&self.id)).is_some_and(|it| it.is_launcher);
        let rarity = if is_launcher { rarity * 12 } else { rarity };
        if self.env().strikes(rarity) {
            self.env().count(name, Fault::Crash);
            self.exit();
        } else if self.env().strikes(rarity) {
            let env = &mut *self.env();
            env.count(name, Fault::Freeze);
            let until = env.now + env.rng.pick(&[300, 1500, 4000, 15_000, 40_000]);
            env.lives
                .entry(self.id)
                .and_modify(|it| it.frozen_until = until);
        }
        let delay = self.env().rng.within(1..=10);
        self.sleep(delay).await;
    }

    /// One attempt at a request to the master that process `master` holds.
    pub fn send(&self, master: u64, job: &str, command: Command) -> Result<Reply, Error> {
        let lost = || Err(Error::Unavailable("no answer".to_owned()));
        let env = &mut *self.env();
        let (ticket, now, loses_request) = (env.next_number(), env.now, env.strikes(1));
        let is_frozen = env
            .lives
            .get(&master)
            .is_some_and(|it| it.frozen_until > now);
        let Some(master) = (env.masters.get_mut(&master)).filter(|_| !loses_request && !is_frozen)
        else {
            return lost();
        };
        master.queue.handle(now, ticket, job, command);
        let replies = master.tick(now).replies;
        let reply = replies.into_iter().find(|(it, _)| *it == ticket);
        (reply.filter(|_| !env.strikes(1))).map_or_else(lost, |(_, reply)| reply)
    }
}
