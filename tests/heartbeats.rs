//! How many heartbeats a trainer sends: the client's machine and the queue, on a virtual clock.

use std::sync::Arc;

use croupier_client::machine::{self, Attempt, Call, Machine, Wait};
use croupier_master::journal::{Journal, Layout};
use croupier_master::queue::{self, Command, JobSettings, Queue, Reply};
use croupier_master::store::Contents;
use croupier_plan::{Plan, TaskSize};
use uuid::Uuid;

const JOB: &str = "train";
const TRAINER: Uuid = Uuid::from_u128(7);
/// The ticket of each command that is not a heartbeat. A heartbeat's is its sequence number.
const OPERATOR: u64 = 0;

struct World {
    queue: Queue,
    machine: Machine,
    now_ms: u64,
    is_timer_stale: bool,
    heartbeat_due_at: Option<u64>,
    heartbeats: u64,
    taken: u64,
}

impl World {
    fn new(records_per_task: u64, trainer_timeout: u64) -> Self {
        let settings = queue::Settings {
            trainer_timeout,
            task_timeout: 600_000,
            max_failures: 3,
        };
        let loaded = Journal::load(&Contents::new(), Layout::default(), settings, 0);
        let mut queue = loaded.unwrap().queue;
        let plan = Plan::of_length(100_000, TaskSize::Records(records_per_task), None).unwrap();
        let create = Command::SetDataset(Arc::new(plan), JobSettings::default());
        queue.handle(0, OPERATOR, JOB, create);
        Self {
            queue,
            machine: Machine::new(machine::Settings {
                job: JOB.to_owned(),
                trainer: TRAINER,
                name: String::new(),
                auto_commit: true,
                read_ahead_bytes: 0,
            }),
            now_ms: 0,
            is_timer_stale: false,
            heartbeat_due_at: None,
            heartbeats: 0,
            taken: 0,
        }
    }

    /// One millisecond. Like the real link, it asks the machine only when it has cause to.
    fn tick(&mut self) {
        let now = self.now_ms;
        if self.machine.wakes().link | std::mem::take(&mut self.is_timer_stale) {
            self.heartbeat_due_at = self.machine.heartbeat_due_at(now);
        }
        if self.heartbeat_due_at.is_some_and(|at| at <= now) {
            let request = Box::new(self.machine.heartbeat(now));
            let ticket = request.sequence;
            (self.queue).handle(now, ticket, JOB, Command::Heartbeat(TRAINER, request));
            self.heartbeats += 1;
            self.is_timer_stale = true;
        }
        for (ticket, reply) in self.queue.tick(now).replies {
            match reply {
                Ok(Reply::Heartbeat(response)) => self.machine.answered(ticket, Ok(*response)),
                Ok(_) => continue,
                Err(error) => self.machine.answered(ticket, Err(error)),
            }
            self.is_timer_stale = true;
        }
        self.now_ms += 1;
    }

    fn wait(&mut self, ms: u64) {
        (0..ms).for_each(|_| self.tick());
    }

    /// Takes the next record, which acknowledges the one before.
    fn take(&mut self) {
        let mut call = Call::new(0, 1, Wait::Any);
        for _ in 0..100 {
            if let Attempt::Batch(batch) = self.machine.take(self.now_ms, &mut call).unwrap() {
                assert_eq!(batch.ids(), [self.taken]);
                self.taken += 1;
                return;
            }
            self.tick();
        }
        panic!("no record came");
    }

    fn train(&mut self, records: u64, step_ms: u64) {
        for _ in 0..records {
            self.take();
            self.wait(step_ms);
        }
    }

    fn done(&self) -> u64 {
        self.queue.inspect(self.now_ms, JOB).unwrap().0.done
    }

    /// After a warm-up, at a task a second. Each task's end must reach the master at once.
    fn heartbeats_per_task(&mut self, records_per_task: u64) -> f64 {
        let step_ms = 1000 / records_per_task;
        self.train(5 * records_per_task, step_ms);
        let (before, tasks) = (self.heartbeats, 40);
        for _ in 0..tasks {
            self.train(1, 1);
            assert_eq!(self.done(), self.taken - 1);
            self.wait(step_ms - 1);
            self.train(records_per_task - 1, step_ms);
        }
        (self.heartbeats - before) as f64 / f64::from(tasks)
    }
}

#[test]
fn a_task_a_second_takes_little_over_a_heartbeat_each() {
    for records in [1, 10, 100] {
        let count = World::new(records, 10_000).heartbeats_per_task(records);
        assert_eq!(count, 1.125, "with {records} records in a task");
    }
}

#[test]
fn a_steady_trainer_that_stalls_reports_within_a_second() {
    for tasks in 5..14 {
        let mut world = World::new(10, 10_000);
        world.train(tasks * 10 + 1, 100);
        world.train(1, 1001);
        assert_eq!(world.done(), world.taken - 1);
    }
}

#[test]
fn a_steady_trainer_hears_news_at_once() {
    for tasks in 5..14 {
        let mut world = World::new(1, 10_000);
        world.train(tasks, 1000);
        world.train(1, 500);
        (world.queue).handle(world.now_ms, OPERATOR, JOB, Command::SkipPass(0));
        world.tick();
        assert_eq!(world.machine.master_pass(), Some(1));
        assert!(!world.machine.holds_leases());
    }
}

#[test]
fn a_steady_trainer_outlives_a_short_trainer_timeout() {
    let mut world = World::new(1, 400);
    world.train(20, 1000);
    let (status, _) = world.queue.inspect(world.now_ms, JOB).unwrap();
    assert_eq!((status.done, status.redealt), (19, 0));
}
