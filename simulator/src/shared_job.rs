//! Loaders that share a job by `job=`: the real queue, journal, schedule and heartbeats.
//!
//! No record may be lost. One may come twice only if the master took a lease from a Loader that
//! delivered it. Once the faults stop, a whole pass must end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use croupier_loader::Place;
use croupier_loader::named_job::Machine;
use croupier_master::queue::{Command, JobSettings, Millis, Reply, Ticket};
use croupier_master::store::Contents;
use croupier_plan::{Action, Plan, Progress, Schedule, Shape, Share, TaskSize};
use croupier_proto::Position;
use croupier_proto::v1::{HeartbeatRequest, HeartbeatResponse};
use uuid::Uuid;

use crate::rng::Rng;
use crate::stored_queue::{SETTINGS, StoredQueue};

const JOB: &str = "train";

const TICK: Millis = 10;
const STORM: Millis = 8000;
const CALM: Millis = 60_000;
/// A request without a reply is sent again after this long.
const ATTEMPT: Millis = 400;

/// What a run has been through.
#[derive(Debug, Default)]
pub struct Tally {
    pub passes: u64,
    pub shares: u64,
    pub revocations: u64,
    pub repeats: u64,
}

enum Doing {
    /// Waits until this heartbeat is stored, and then asks for records.
    Reporting(u64),
    Acquiring(u64),
    Reading {
        schedule: Box<Schedule>,
        early_end: Option<u64>,
        is_sharing: bool,
    },
}

/// The ranks of one Loader, as its session and its run drive them.
struct Loader {
    id: Uuid,
    machine: Machine,
    progress: Progress,
    shape: Shape,
    doing: Doing,
    /// The heartbeat under way, its latest ticket, and when that was sent.
    under_way: Option<(HeartbeatRequest, Ticket, Millis)>,
    frozen_until: Millis,
}

enum Message {
    Request(Uuid, HeartbeatRequest),
    Reply(HeartbeatResponse),
}

struct World {
    rng: Rng,
    now: Millis,
    plan: Arc<Plan>,
    master: StoredQueue,
    /// When each arrives, and its ticket.
    network: Vec<(Millis, Ticket, Message)>,
    tickets: Ticket,
    /// Per mille, during the storm.
    trouble: u64,
    /// By pass and offset, who was given the record.
    delivered: BTreeMap<(u64, u64), Vec<Uuid>>,
    revoked: BTreeSet<(u64, String)>,
    tally: Tally,
}

pub fn run(seed: u64) -> Result<Tally, String> {
    let mut world = World::new(seed);
    let mut loaders: Vec<_> = (0..world.rng.within(1..=4))
        .map(|_| world.loader())
        .collect();
    let mut calm_pass = None;
    while world.now < STORM + CALM {
        world.now += TICK;
        world.serve();
        for loader in &mut loaders {
            if world.strikes(40) {
                *loader = world.loader();
            } else if world.strikes(40) {
                loader.frozen_until = world.now + world.rng.up_to(3 * SETTINGS.trainer_timeout);
            } else if world.now >= loader.frozen_until {
                world.exchange(loader);
                world.work(loader).map_err(|error| error.to_string())?;
            }
        }
        if world.strikes(40) {
            world.master.restart(world.now);
        }
        let pass = world.position().pass();
        if world.now >= STORM && pass > *calm_pass.get_or_insert(pass) + 1 {
            return world.check(pass);
        }
    }
    Err(format!("pass {} never ends", world.position().pass()))
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::new(seed);
        let plan = Plan::of_length(rng.up_to(300), TaskSize::Default, None);
        let mut world = Self {
            trouble: rng.pick(&[0, 20, 100, 300]),
            rng,
            now: 0,
            plan: Arc::new(plan.unwrap()),
            master: StoredQueue::load(Contents::new(), 0),
            network: Vec::new(),
            tickets: 0,
            delivered: BTreeMap::new(),
            revoked: BTreeSet::new(),
            tally: Tally::default(),
        };
        let create = Command::SetDataset(world.plan.clone(), JobSettings::default());
        world.master.queue.handle(0, 0, JOB, create);
        world.serve();
        world
    }

    fn loader(&mut self) -> Loader {
        let id = Uuid::from_u128(self.rng.roll().into());
        let mut machine = Machine::new(HeartbeatRequest {
            name: id.to_string(),
            group: true,
            fingerprint: self.plan.info().fingerprint.clone(),
            ..HeartbeatRequest::default()
        });
        Loader {
            id,
            doing: Doing::Reporting(machine.flush()),
            machine,
            progress: Progress::new(self.plan.clone()),
            shape: Shape {
                ranks: 1,
                rank: 0,
                batch_size: self.rng.up_to(16),
                drop_last: false,
            },
            under_way: None,
            frozen_until: 0,
        }
    }

    /// A fault that is this many times rarer than a lost message.
    fn strikes(&mut self, rarity: u64) -> bool {
        self.now < STORM && self.rng.per_mille(self.trouble) && self.rng.one_in(rarity)
    }

    fn position(&self) -> Position {
        self.master.queue.inspect(self.now, JOB).unwrap().1
    }

    fn post(&mut self, ticket: Ticket, message: Message) {
        let delay = if self.strikes(1) { 2 * ATTEMPT } else { TICK };
        if !self.strikes(1) {
            let due = self.now + self.rng.up_to(delay);
            self.network.push((due, ticket, message));
        }
    }

    fn serve(&mut self) {
        let now = self.now;
        let is_due = |it: &mut (_, _, _)| it.0 <= now && matches!(it.2, Message::Request(..));
        for (_, ticket, message) in self.network.extract_if(.., is_due) {
            if let Message::Request(id, request) = message {
                (self.master.queue).handle(
                    now,
                    ticket,
                    JOB,
                    Command::Heartbeat(id, request.into()),
                );
            }
        }
        let output = self.master.tick(now);
        let revocations = output.notices.into_iter();
        for notice in revocations.filter(|notice| notice.text.starts_with("took back")) {
            self.revoked
                .extend(notice.trainer.map(|it| (notice.pass, it)));
            self.tally.revocations += 1;
        }
        for (ticket, reply) in output.replies {
            if let Ok(Reply::Heartbeat(response)) = reply {
                self.post(ticket, Message::Reply(*response));
            }
        }
    }

    /// What the thread that sends heartbeats does.
    fn exchange(&mut self, loader: &mut Loader) {
        let mut again = None;
        if let Some((request, ticket, sent_at)) = loader.under_way.take() {
            let is_due = |it: &(_, _, _)| it.0 <= self.now && matches!(it.2, Message::Reply(_));
            let reply = (self.network.iter()).position(|it| it.1 == ticket && is_due(it));
            match reply.map(|at| self.network.swap_remove(at).2) {
                Some(Message::Reply(response)) => {
                    return loader.machine.answered(&request, response);
                }
                _ if request.hold && loader.machine.is_urgent() => {}
                _ if self.now >= sent_at + ATTEMPT => again = Some(request),
                _ => return loader.under_way = Some((request, ticket, sent_at)),
            }
        }
        if let Some(request) = again.or_else(|| loader.machine.heartbeat()) {
            self.tickets += 1;
            self.post(self.tickets, Message::Request(loader.id, request.clone()));
            loader.under_way = Some((request, self.tickets, self.now));
        }
    }

    fn work(&mut self, loader: &mut Loader) -> Result<(), croupier_proto::Error> {
        let (machine, progress) = (&mut loader.machine, &mut loader.progress);
        match &mut loader.doing {
            Doing::Reporting(sequence) => {
                if machine.confirms(*sequence)? {
                    progress.follow(self.position());
                    loader.doing = Doing::Acquiring(machine.acquire(progress.pass(), 1));
                }
            }
            Doing::Acquiring(sequence) => {
                let Some(granted) = machine.grant(*sequence)? else {
                    return Ok(());
                };
                let position = self.position();
                let Some(offsets) = granted.filter(|_| position.pass() == progress.pass()) else {
                    machine.pause(0);
                    loader.doing = Doing::Reporting(machine.flush());
                    return Ok(());
                };
                let (lanes, share) = (self.rng.within(1..=5), Share { position, offsets });
                let schedule = progress.begin(loader.shape, Some(lanes as usize), Some(share))?;
                machine.follow(Place {
                    start: progress.start().clone().into(),
                    lanes: progress.lanes(),
                    cursor: progress.cursor(),
                });
                loader.doing = Doing::Reading {
                    schedule: schedule.into(),
                    early_end: None,
                    is_sharing: false,
                };
            }
            Doing::Reading {
                schedule,
                early_end,
                is_sharing,
            } => {
                if let Some(turn) = schedule.early_end().filter(|it| Some(*it) != *early_end) {
                    machine.keep_until(turn);
                    (*early_end, *is_sharing) = (Some(turn), false);
                    self.tally.shares += 1;
                }
                if let Some(others) = machine.share_request().filter(|_| !*is_sharing) {
                    schedule.share_with(others);
                    *is_sharing = true;
                }
                let step = match schedule.poll() {
                    Action::Step(step) | Action::End(step) => step,
                    _ => return schedule.decoded(Vec::new(), 0),
                };
                let offsets = progress.lanes().offsets_in(progress.cursor()..step.cursor);
                for offset in offsets.into_iter().flatten() {
                    let takers = self.delivered.entry((progress.pass(), offset));
                    takers.or_default().push(loader.id);
                }
                progress.advance(step.cursor, 1);
                machine.advance(step.cursor, Vec::new());
                if step.is_last {
                    machine.pause(step.cursor);
                    loader.doing = Doing::Reporting(machine.flush());
                }
            }
        }
        Ok(())
    }

    fn check(mut self, passes: u64) -> Result<Tally, String> {
        let records = self.plan.info().records;
        for (pass, offset) in (0..passes).flat_map(|pass| (0..records).map(move |it| (pass, it))) {
            let takers = self.delivered.remove(&(pass, offset)).unwrap_or_default();
            let is_sound = |id: &&Uuid| !self.revoked.contains(&(pass, id.to_string()));
            if takers.is_empty() || takers.iter().filter(is_sound).count() > 1 {
                return Err(format!("offset {offset} of pass {pass} went to {takers:?}"));
            }
            self.tally.repeats += takers.len() as u64 - 1;
        }
        let ledgers = self.master.queue.inspect(self.now, JOB).unwrap().0.ledgers;
        match ledgers.iter().find(|ledger| ledger.done != records) {
            Some(ledger) => Err(format!("a pass ended with {ledger:?}")),
            None => Ok(Tally {
                passes,
                ..self.tally
            }),
        }
    }
}
