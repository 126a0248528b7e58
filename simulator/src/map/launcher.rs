//! One call of `map`, as the Python package drives it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use croupier_map::{BEAT_INTERVAL_MS, Launcher, Master, Order, Outcome, Wishes, beat};
use croupier_master::queue::{Command, JobSettings, Millis, Reply};
use croupier_master::store::Contents;
use croupier_plan::{Plan, TaskSize, made_up_files};
use croupier_proto::v1::{FailedRecord, JobStatus};
use croupier_proto::{Error, Position};
use croupier_records::{Chunk, FileIndex, Listed};
use uuid::Uuid;

use super::worker::work;
use super::world::{Env, Process, Record, World};
use crate::stored_queue::StoredQueue;

/// The clock of beats counts from 1970.
const EPOCH: Millis = 1 << 40;

pub fn launch(world: &World, overwrite: bool) {
    let process = world.start(true);
    let master = process.id * u64::from(!world.env().has_shared_master);
    let own = || StoredQueue::load(Contents::new(), 0);
    world.env().masters.entry(master).or_insert_with(own);
    process.clone().spawn(async move {
        let records: Vec<_> = process.env().records().collect();
        let was_calm = process.env().is_calm;
        let violation = match run(&process, master, overwrite).await {
            Ok(outcome) => check(&process.env(), &records, &outcome).err(),
            Err(error) if !was_calm && error.to_string().contains("another run") => None,
            Err(error) => Some(error.to_string()),
        };
        if violation.is_some() {
            process.env().violation = violation;
        }
        process.exit();
    });
}

async fn run(process: &Process, master: u64, overwrite: bool) -> Result<Outcome, Error> {
    let wishes = Wishes {
        request: overwrite.to_string(),
        overwrite,
        files: (indexed(&process.env()).into_iter().map(|it| it.0)).collect(),
    };
    let link = Link {
        process: process.clone(),
        master,
        beating: Rc::default(),
    };
    #[allow(clippy::arc_with_non_send_sync)]
    let mut launcher = Launcher::new(Arc::new(process.clone()), link, wishes);
    let order = Rc::new(RefCell::new(None::<Order>));
    let (size, mut workers) = (process.env().rng.within(1..=3), Vec::<Process>::new());
    loop {
        *order.borrow_mut() = Some(launcher.enter().await?.clone());
        while launcher.poll().await?.is_some() {
            workers.retain(Process::is_alive);
            if (workers.len() as u64) < size {
                let worker = process.world.start(false);
                worker.spawn(work(worker.clone(), process.clone(), master, order.clone()));
                workers.push(worker);
            }
            process.sleep(200).await;
        }
        if let Some(outcome) = launcher.conclude().await? {
            return Ok(outcome);
        }
    }
}

/// Each record that the launcher saw has its output, or is listed as failed.
fn check(env: &Env, records: &[Record], outcome: &Outcome) -> Result<(), String> {
    let (visible, failed) = (env.visible(), &outcome.failed);
    let is_failed = |record: &Record| {
        let is_it = |it: &FailedRecord| (it.file == location(record.0)) && it.number == record.1;
        failed.iter().any(is_it)
    };
    let mut missing = (records.iter()).filter(|it| !visible.contains_key(it) && !is_failed(it));
    match missing.next().filter(|_| !env.may_overwrite) {
        Some(record) => Err(format!("a run ended without {record:?}")),
        None => Ok(()),
    }
}

fn location(file: u64) -> String {
    format!("/in/{file}")
}

fn indexed(env: &Env) -> Vec<(Listed, Arc<FileIndex>)> {
    let shapes: Vec<_> = env.inputs.values().cloned().collect();
    let mut files = made_up_files("/in/", &shapes, false);
    for ((listed, index), name) in files.iter_mut().zip(env.inputs.keys()) {
        listed.location = location(*name);
        let digest = *name as u32;
        Arc::make_mut(index).chunks = index
            .chunks
            .iter()
            .map(|it| Chunk { digest, ..it })
            .collect();
    }
    files
}

struct Link {
    process: Process,
    master: u64,
    /// That of the task that beats.
    beating: Rc<Cell<bool>>,
}

impl Link {
    async fn ask(&self, step: &'static str, job: &str, command: Command) -> Result<Reply, Error> {
        loop {
            let rarity = if step == "status" { 8 } else { 1 };
            self.process.step(step, rarity).await;
            match self.process.send(self.master, job, command.clone()) {
                Err(Error::Unavailable(_)) => self.process.sleep(100).await,
                answer => return answer,
            }
        }
    }
}

impl Master for Link {
    async fn create(&mut self, job: &str) -> Result<(), Error> {
        let plan = Plan::of_files(indexed(&self.process.env()), TaskSize::Chunks(1), None)?;
        let command = Command::SetDataset(plan.into(), JobSettings::default());
        self.ask("create the job", job, command).await.map(drop)
    }

    async fn plan(&mut self, job: &str) -> Result<Arc<Plan>, Error> {
        match self.ask("get the plan", job, Command::Plan).await? {
            Reply::Plan(plan) => Ok(plan),
            other => panic!("{other:?}"),
        }
    }

    async fn restore(&mut self, job: &str, position: Position) -> Result<(), Error> {
        let request = Uuid::from_u128(self.process.env().next_number().into());
        let command = Command::Restore(request, position);
        self.ask("restore", job, command).await.map(drop)
    }

    async fn status(&mut self, job: &str) -> Result<JobStatus, Error> {
        match self.ask("status", job, Command::Status).await? {
            Reply::Status(mut jobs) => Ok(jobs.remove(0)),
            other => panic!("{other:?}"),
        }
    }

    async fn failed(&mut self, job: &str) -> Result<Vec<FailedRecord>, Error> {
        match (self.ask("list failures", job, Command::ListFailed(0, 0))).await? {
            Reply::Failed(ranges) => Ok(ranges.into_page().records),
            other => panic!("{other:?}"),
        }
    }

    async fn delete(&mut self, job: &str) -> Result<(), Error> {
        match self.ask("delete the job", job, Command::Delete).await {
            Err(Error::UnknownJob(_)) => Ok(()),
            answer => answer.map(drop),
        }
    }

    fn can_open(&self, _: &str) -> bool {
        true
    }

    fn new_job_name(&mut self) -> String {
        self.process.env().next_number().to_string()
    }

    async fn keep_beating(&mut self, is_on: bool) -> Result<(), Error> {
        if !is_on {
            std::mem::take(&mut self.beating).set(false);
        } else if !self.beating.replace(true) {
            beat(&self.process, self.now()).await?;
            let (process, beating) = (self.process.clone(), self.beating.clone());
            self.process.spawn(async move {
                process.sleep(BEAT_INTERVAL_MS).await;
                while beating.get() {
                    beat(&process, EPOCH + process.world.now()).await.unwrap();
                    process.sleep(BEAT_INTERVAL_MS).await;
                }
            });
        }
        Ok(())
    }

    fn now(&self) -> Millis {
        EPOCH + self.process.world.now()
    }

    async fn sleep(&mut self, period: Millis) -> Result<(), Error> {
        self.process.sleep(period).await;
        Ok(())
    }
}
