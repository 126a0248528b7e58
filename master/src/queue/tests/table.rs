//! A master without tokio, and trainers that do only what a test tells them.

use std::collections::BTreeMap;

use rangemap::RangeSet;

use super::*;
use crate::journal::{Journal, Layout, Loaded};
use crate::queue::{Context, Notice, Output};
use crate::store::{Contents, MAX_WRITE_BYTES, MAX_WRITE_OPS, Op, Write};

pub(crate) const JOB: &str = "train";
pub(crate) const TRAINER_TIMEOUT: Millis = 10_000;
pub(crate) const TASK_TIMEOUT: Millis = 60_000;
pub(crate) const SETTINGS: Settings = Settings {
    trainer_timeout: TRAINER_TIMEOUT,
    task_timeout: TASK_TIMEOUT,
    max_failures: 3,
};
/// Snapshots come often, and values span pages and writes.
pub(crate) const CRAMPED: Layout = Layout {
    page_bytes: 48,
    write_ops: 2,
    journal_bytes: 1000,
    journal_ratio: 0,
};

pub(crate) fn length(records: u64, per_task: u64) -> Arc<Plan> {
    Arc::new(Plan::of_length(records, TaskSize::Records(per_task), None).unwrap())
}

pub(crate) fn span(lease: &Lease) -> Range<u64> {
    lease.span.unwrap().into()
}

pub(crate) fn ids(lease: &Lease) -> Vec<u64> {
    let slots = lease
        .pieces
        .iter()
        .flat_map(|piece| (0..piece.records).map(move |k| (piece, piece.first_slot + k)));
    slots
        .map(|(piece, slot)| piece.first_id + piece.order().at(slot))
        .collect()
}

pub(crate) fn verdict(reply: &HeartbeatResponse) -> Verdict {
    reply.standing.unwrap().verdict()
}

/// Makes a write as a store would, checking all that a store asks of one.
pub(crate) fn apply(contents: &mut Contents, write: &Write) {
    let puts = || {
        write.iter().filter_map(|op| {
            if let Op::Put(key, value) = op {
                Some((key, value))
            } else {
                None
            }
        })
    };
    assert!(write.len() <= MAX_WRITE_OPS);
    assert!(puts().map(|(_, value)| value.len()).sum::<usize>() <= MAX_WRITE_BYTES);
    for op in write {
        match op {
            Op::Put(key, value) => drop(contents.insert(key.clone(), value.clone())),
            Op::DeletePrefix(prefix) => {
                assert!(
                    puts().all(|(key, _)| !key.starts_with(prefix)),
                    "two operations touch {prefix}"
                );
                contents.retain(|key, _| !key.starts_with(prefix));
            }
        }
    }
}

pub(crate) struct Table {
    pub queue: Queue,
    pub journal: Journal,
    pub contents: Contents,
    pub now: Millis,
    pub notices: Vec<Notice>,
    /// The writes of the latest step.
    pub writes: Vec<Write>,
    /// Whether each step is loaded again and compared.
    pub verifies: bool,
    layout: Layout,
    deadline: Option<Millis>,
    tickets: Ticket,
    replies: BTreeMap<Ticket, Result<Reply, Error>>,
}

impl Table {
    pub fn load(mut contents: Contents, layout: Layout, now: Millis) -> Self {
        let Loaded {
            queue,
            journal,
            cleanup,
        } = Journal::load(&contents, layout, SETTINGS, now).unwrap();
        cleanup.iter().for_each(|write| apply(&mut contents, write));
        let (notices, writes, replies) = Default::default();
        Self {
            queue,
            journal,
            contents,
            now,
            notices,
            writes,
            verifies: true,
            layout,
            deadline: Some(now),
            tickets: 0,
            replies,
        }
    }

    pub fn empty(layout: Layout) -> Self {
        Self::load(Contents::new(), layout, 1_000_000)
    }

    pub fn with(plan: Arc<Plan>, settings: JobSettings) -> Self {
        let mut table = Self::empty(CRAMPED);
        table.ask(Command::SetDataset(plan, settings)).unwrap();
        table
    }

    pub fn new(records: u64, per_task: u64) -> Self {
        Self::with(length(records, per_task), JobSettings::default())
    }

    /// The master dies, and another goes on from the store after `downtime`.
    pub fn restart(&mut self, downtime: Millis) {
        let contents = std::mem::take(&mut self.contents);
        *self = Self {
            tickets: self.tickets,
            ..Self::load(contents, self.layout, self.now + downtime)
        };
    }

    /// Hands over a command without a tick, as when several come in one batch.
    pub fn submit(&mut self, job: &str, command: Command) -> Ticket {
        self.tickets += 1;
        self.queue.handle(self.now, self.tickets, job, command);
        self.tickets
    }

    pub fn tick(&mut self) {
        let output = self.queue.tick(self.now);
        self.writes = self.journal.commit(&self.queue, &output);
        self.writes
            .iter()
            .for_each(|write| apply(&mut self.contents, write));
        if self.verifies && !self.writes.is_empty() {
            let loaded = Journal::load(&self.contents, self.layout, SETTINGS, self.now).unwrap();
            assert_eq!(loaded.queue.stored(), self.queue.stored());
            assert_eq!(loaded.cleanup, [] as [Write; 0]);
        }
        assert!(
            output.deadline.is_none_or(|deadline| deadline > self.now),
            "the driver would spin"
        );
        self.deadline = output.deadline;
        self.notices.extend(output.notices);
        if self.verifies {
            self.check_that_nobody_was_overlooked();
        }
        for (ticket, reply) in output.replies {
            assert!(
                self.replies.insert(ticket, reply).is_none(),
                "a command got two replies"
            );
        }
    }

    /// The indexes must match the trainers, and a tick that looks at every request must find no work.
    fn check_that_nobody_was_overlooked(&mut self) {
        for job in self.queue.jobs.values_mut() {
            assert_eq!(*job.trainers.indexes(), job.trainers.rebuilt_indexes());
            let holders = job.trainers.iter().filter(|(_, trainer)| trainer.is_holder);
            assert!(holders.map(|(id, _)| id).eq(job.state().holders.keys()));
            job.trainers.update_all(|_| ());
            let output = &mut Output::default();
            let deadline = job.tick(&mut Context {
                now: self.now,
                settings: &SETTINGS,
                output,
            });
            assert!(
                output.changes.is_empty() && output.replies.is_empty(),
                "{output:?}"
            );
            assert!(job.due.unwrap_or(Millis::MAX) <= deadline.unwrap_or(Millis::MAX));
        }
    }

    pub fn reply(&mut self, ticket: Ticket) -> Option<Result<Reply, Error>> {
        self.replies.remove(&ticket)
    }

    pub fn ask_job(&mut self, job: &str, command: Command) -> Result<Reply, Error> {
        let ticket = self.submit(job, command);
        self.tick();
        self.reply(ticket).expect("the reply was held")
    }

    pub fn ask(&mut self, command: Command) -> Result<Reply, Error> {
        self.ask_job(JOB, command)
    }

    /// Asks for something whose reply is a pass or a count.
    pub fn number(&mut self, command: Command) -> u64 {
        match self.ask(command) {
            Ok(
                Reply::Pass(number)
                | Reply::Retried {
                    records: number, ..
                },
            ) => number,
            other => panic!("{other:?}"),
        }
    }

    pub fn status(&mut self) -> JobStatus {
        let Ok(Reply::Status(mut jobs)) = self.ask(Command::Status) else {
            panic!("no status")
        };
        jobs.remove(0)
    }

    /// Todo, pending, done and failed.
    pub fn queues(&mut self) -> [u64; 4] {
        let status = self.status();
        [status.todo, status.pending, status.done, status.failed]
    }

    /// In the pass's order.
    pub fn failed(&mut self, pass: u64) -> Result<Vec<FailedRecord>, Error> {
        let (mut records, mut next) = (Vec::new(), Some(0));
        while let Some(offset) = next {
            let Reply::Failed(ranges) = self.ask(Command::ListFailed(pass, offset))? else {
                panic!("no list")
            };
            let page = ranges.into_page();
            records.extend(page.records);
            next = page.next_offset;
        }
        Ok(records)
    }

    pub fn failed_ids(&mut self, pass: u64) -> Vec<u64> {
        let failed = self.failed(pass).unwrap();
        failed.iter().map(|record| record.id).collect()
    }

    pub fn position(&mut self) -> Position {
        let Ok(Reply::Position(position)) = self.ask(Command::Position) else {
            panic!("no position")
        };
        position
    }

    /// Lets time pass in silence. The queue runs only at the deadlines that it has named.
    pub fn sleep(&mut self, duration: Millis) {
        let end = self.now + duration;
        while let Some(deadline) = self.deadline.filter(|deadline| *deadline <= end) {
            self.now = self.now.max(deadline);
            self.tick();
        }
        self.now = end;
    }

    /// Lets whole seconds pass, with a heartbeat from each of `alive` at the end of each.
    pub fn live(&mut self, duration: Millis, alive: &mut [&mut Player]) {
        for _ in 0..duration / 1000 {
            self.sleep(1000);
            for player in &mut *alive {
                self.beat(player);
            }
        }
    }

    pub fn send(&mut self, player: &mut Player, hold: bool) {
        player.ticket = self.submit(JOB, player.heartbeat(hold));
        self.tick();
    }

    pub fn try_receive(&mut self, player: &mut Player) -> Option<Result<HeartbeatResponse, Error>> {
        Some(self.reply(player.ticket)?.map(|reply| {
            let Reply::Heartbeat(reply) = reply else {
                panic!("{reply:?}")
            };
            player.take_in(&reply);
            *reply
        }))
    }

    pub fn receive(&mut self, player: &mut Player) -> Option<HeartbeatResponse> {
        self.try_receive(player).map(Result::unwrap)
    }

    pub fn beat(&mut self, player: &mut Player) -> HeartbeatResponse {
        self.send(player, false);
        self.receive(player).expect("the reply was held")
    }

    /// Leaves a heartbeat with the master, which has no news for it.
    pub fn hold(&mut self, player: &mut Player) {
        self.beat(player);
        self.send(player, true);
        assert_eq!(self.receive(player), None);
    }

    pub fn take<const COUNT: usize>(&mut self, player: &mut Player) -> [Lease; COUNT] {
        player.request.want = COUNT as u32;
        self.beat(player)
            .leases
            .try_into()
            .expect("another number of leases")
    }

    pub fn finish(&mut self, player: &mut Player, lease: &Lease) -> HeartbeatResponse {
        player.consume(lease, span(lease));
        self.beat(player)
    }

    /// Takes the next task and reports all of it as damaged.
    pub fn spoil(&mut self, player: &mut Player, cause: &str) -> HeartbeatResponse {
        let [lease] = self.take(player);
        player.damage(&lease, span(&lease), cause);
        self.beat(player)
    }
}

/// A trainer that sends heartbeats.
#[derive(Clone, Debug)]
pub(crate) struct Player {
    pub id: Uuid,
    pub request: HeartbeatRequest,
    /// Each lease, with what has not been consumed, damaged or handed back.
    pub hand: BTreeMap<u64, (Lease, RangeSet<u64>)>,
    pub ticket: Ticket,
    /// The leases that the heartbeat in flight reports as over.
    over: Vec<u64>,
}

pub(crate) fn players<const COUNT: usize>() -> [Player; COUNT] {
    std::array::from_fn(|number| Player::new(number as u128 + 1))
}

impl Player {
    pub fn new(number: u128) -> Self {
        let request = HeartbeatRequest {
            name: format!("trainer {number}"),
            pass: Some(0),
            ..Default::default()
        };
        Self {
            id: Uuid::from_u128(number),
            request,
            hand: BTreeMap::new(),
            ticket: 0,
            over: Vec::new(),
        }
    }

    /// Its caller waits for a record of `pass`, until a lease comes.
    pub fn block(&mut self, pass: u64) {
        (self.request.pass, self.request.blocked, self.request.want) = (Some(pass), true, 1);
    }

    pub fn start(&mut self, lease: &Lease) {
        self.report(lease, 0..0).started = true;
    }

    pub fn consume(&mut self, lease: &Lease, range: Range<u64>) {
        self.start(lease);
        self.report(lease, range.clone())
            .consumed
            .push(range.into());
    }

    pub fn process(&mut self, lease: &Lease, range: Range<u64>) {
        self.start(lease);
        self.report(lease, 0..0).processed.push(range.into());
    }

    pub fn damage(&mut self, lease: &Lease, range: Range<u64>, cause: &str) {
        self.exclude(lease, range, cause, DamageKind::Unspecified);
    }

    pub fn exclude(&mut self, lease: &Lease, range: Range<u64>, cause: &str, kind: DamageKind) {
        self.report(lease, range.clone()).damaged.push(Damage {
            span: Some(range.into()),
            cause: cause.to_owned(),
            kind: kind.into(),
        });
    }

    pub fn keep_until(&mut self, lease: &Lease, offset: u64) {
        let until = &mut self.report(lease, offset..u64::MAX).keep_until;
        *until = Some(until.unwrap_or(u64::MAX).min(offset));
    }

    pub fn heartbeat(&mut self, hold: bool) -> Command {
        self.request.sequence += 1;
        self.over = self
            .hand
            .iter()
            .filter(|(_, (_, left))| left.is_empty())
            .map(|(id, _)| *id)
            .collect();
        Command::Heartbeat(
            self.id,
            Box::new(HeartbeatRequest {
                hold,
                ..self.request.clone()
            }),
        )
    }

    fn report(&mut self, lease: &Lease, reported: Range<u64>) -> &mut LeaseReport {
        if !reported.is_empty() {
            self.hand.get_mut(&lease.id).unwrap().1.remove(reported);
        }
        self.request
            .leases
            .iter_mut()
            .find(|report| report.id == lease.id)
            .unwrap()
    }

    fn take_in(&mut self, reply: &HeartbeatResponse) {
        self.hand
            .retain(|id, _| !self.over.contains(id) && !reply.lost.contains(id));
        self.request
            .leases
            .retain(|report| self.hand.contains_key(&report.id));
        self.request.seen = reply.standing;
        for lease in &reply.leases {
            assert!(lease.id > self.request.newest_lease, "lease ids must rise");
            self.request.newest_lease = lease.id;
            self.request.leases.push(LeaseReport {
                id: lease.id,
                ..Default::default()
            });
            let spans = lease.spans.iter().chain(&lease.span);
            let offsets = spans.map(|span| Range::from(*span)).collect();
            self.hand.insert(lease.id, (lease.clone(), offsets));
            (self.request.want, self.request.blocked) = (0, false);
        }
    }
}
