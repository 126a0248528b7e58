//! The queue: a pure state machine with no clock, socket, file or lock.
//!
//! Its driver feeds it commands with [`Queue::handle`], then calls [`Queue::settle`], stores the
//! changes that this returns, and only then sends the replies.

mod answers;
mod attention;
mod blame;
mod command;
mod consistency;
mod dealing;
mod failed;
mod groups;
mod job;
mod ledger;
mod ranges;
mod reports;
mod state;
mod status;
mod timeouts;
mod trainer;
mod unreadable;
pub(crate) mod version_1;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use croupier_proto::v1::JobStatus;
use croupier_proto::{Error, Position, limits};
use serde::{Deserialize, Serialize};

pub use command::{Command, Poll, Reply};
pub use failed::FailedRanges;
use job::{Job, Step};
pub use state::JobSettings;
#[cfg(test)]
pub(crate) use state::LeaseChange;
pub(crate) use state::{EVERYTHING, JobChange, JobState};

use croupier_plan::Plan;

/// A time or a duration in milliseconds. Times never go back while a queue runs, and are close
/// to Unix time so that a pass's duration survives a restart.
pub type Millis = u64;
/// Pairs a reply with its command.
pub type Ticket = u64;
/// Names a job in the store. Never used twice.
pub(crate) type JobId = u64;

/// The master's settings for all its jobs.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// How long a trainer may be silent.
    pub trainer_timeout: Millis,
    /// How long a trainer may consume nothing while another waits.
    pub task_timeout: Millis,
    /// How many failures in a row move a range to failed.
    pub max_failures: u32,
}

/// One entry of the journal. A stored format: add variants at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Change {
    Created {
        job: JobId,
        name: String,
        records: u64,
        settings: JobSettings,
        at: Millis,
    },
    Job(JobId, JobChange),
    Deleted(JobId),
}

/// Something that an operator should hear about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    /// Whether something went wrong.
    pub warning: bool,
    /// The job's name.
    pub job: String,
    /// The job's pass.
    pub pass: u64,
    /// The trainer's label, if it is about one.
    pub trainer: Option<String>,
    /// The first offset of the task, if it is about one.
    pub task: Option<u64>,
    /// What happened.
    pub text: String,
}

/// What the queue wants done: first the changes stored, then the replies sent.
#[derive(Debug, Default)]
pub struct Output {
    /// The plans of the jobs that `changes` creates.
    pub(crate) plans: Vec<(JobId, Arc<Plan>)>,
    /// The plans of the jobs that `changes` deletes.
    pub(crate) dropped_plans: Vec<(JobId, Arc<Plan>)>,
    /// An id was reserved or a reserved one was used, which only a snapshot can store.
    pub(crate) needs_snapshot: bool,
    pub(crate) changes: Vec<Change>,
    /// Every command gets exactly one, in this output or a later one.
    pub replies: Vec<(Ticket, Result<Reply, Error>)>,
    /// For the log.
    pub notices: Vec<Notice>,
    /// When to settle again, even if no command comes.
    pub deadline: Option<Millis>,
}

impl Output {
    /// Whether there is nothing to store.
    pub fn changes_nothing(&self) -> bool {
        self.changes.is_empty()
    }
}

/// All jobs of one master.
#[derive(Debug)]
pub struct Queue {
    settings: Settings,
    jobs: BTreeMap<JobId, Job>,
    ids: BTreeMap<String, JobId>,
    jobs_created: JobId,
    /// The ids of jobs whose plans are stored ahead of them.
    reserved: BTreeMap<String, JobId>,
    /// When each job must next be settled. A job that was given a command is due at once.
    agenda: BTreeSet<(Millis, JobId)>,
    output: Output,
}

impl Queue {
    /// A queue that goes on from stored state. Pending tasks stay with their trainers.
    pub(crate) fn new(
        settings: Settings,
        jobs_created: JobId,
        jobs: impl IntoIterator<Item = (JobId, JobState, Arc<Plan>)>,
        now: Millis,
    ) -> Self {
        let mut queue = Self {
            settings,
            jobs: BTreeMap::new(),
            ids: BTreeMap::new(),
            jobs_created,
            reserved: BTreeMap::new(),
            agenda: BTreeSet::new(),
            output: Output::default(),
        };
        for (id, state, plan) in jobs {
            queue.insert(Job::new(id, state, plan, now));
        }
        queue
    }

    /// Takes one command for the job called `name`. `Status` with an empty name covers all jobs.
    pub fn handle(&mut self, now: Millis, ticket: Ticket, name: &str, command: Command) {
        let reply = match (self.ids.get(name).copied(), command) {
            (None, Command::Status) if name.is_empty() => Ok(Some(Reply::Status(
                self.ids
                    .values()
                    .map(|id| self.jobs[id].status(now))
                    .collect(),
            ))),
            (None, Command::SetDataset(plan, settings)) => {
                self.create(now, name, plan, settings).map(Some)
            }
            (None, _) => Err(unknown_job(name)),
            (Some(id), Command::Delete) => {
                self.delete(id, now, "deleted");
                Ok(Some(Reply::Done))
            }
            (Some(id), command) => {
                self.schedule(id, Some(0));
                let step = &mut Step {
                    now,
                    settings: &self.settings,
                    output: &mut self.output,
                };
                self.jobs
                    .get_mut(&id)
                    .map_or(Ok(None), |job| job.handle(step, ticket, command))
            }
        };
        if let Some(reply) = reply.transpose() {
            self.output.replies.push((ticket, reply));
        }
    }

    /// Applies timeouts, advances passes, deals tasks and answers those who have news.
    pub fn settle(&mut self, now: Millis) -> Output {
        let due: Vec<_> = self
            .agenda
            .range(..=(now, JobId::MAX))
            .map(|&(_, id)| id)
            .collect();
        for id in due {
            let step = &mut Step {
                now,
                settings: &self.settings,
                output: &mut self.output,
            };
            let Some(job) = self.jobs.get_mut(&id) else {
                continue;
            };
            if job.abandoned_at(step).is_some_and(|at| at <= now) {
                self.delete(id, now, "removed, since its trainers have abandoned it");
            } else {
                let deadline = job.settle(step);
                self.schedule(id, deadline);
            }
        }
        self.output.deadline = self.agenda.first().map(|&(at, _)| at);
        std::mem::take(&mut self.output)
    }

    /// Starts all timeouts afresh, after a time in which trainers could not be heard.
    pub fn resume(&mut self, now: Millis) {
        self.agenda.clear();
        for (&id, job) in &mut self.jobs {
            job.resume(now);
            job.due = Some(0);
            self.agenda.insert((0, id));
        }
    }

    /// What `Status` and `Position` would say of a job. Unlike them, it makes no turn due.
    pub fn inspect(&self, now: Millis, name: &str) -> Option<(JobStatus, Position)> {
        let job = &self.jobs[self.ids.get(name)?];
        Some((job.status(now), job.position()))
    }

    /// What a snapshot holds.
    pub(crate) fn stored(&self) -> (JobId, BTreeMap<JobId, &JobState>) {
        (
            self.jobs_created,
            self.jobs
                .iter()
                .map(|(id, job)| (*id, job.state()))
                .collect(),
        )
    }

    pub(crate) fn plans(&self) -> impl Iterator<Item = &Arc<Plan>> {
        self.jobs.values().map(|job| &job.plan)
    }

    /// Sets an id aside for a new job, unless `name` has one. The caller must store the plan under
    /// it before the `SetDataset` that creates the job.
    pub(crate) fn reserve(&mut self, name: &str) -> Result<Option<JobId>, Error> {
        if self.ids.contains_key(name) || self.reserved.contains_key(name) {
            return Ok(None);
        }
        let id = self.next_id()?;
        self.reserved.insert(name.to_owned(), id);
        self.output.needs_snapshot = true;
        Ok(Some(id))
    }

    fn next_id(&mut self) -> Result<JobId, Error> {
        let jobs = self.jobs.len() + self.reserved.len();
        limits::check("jobs on this master", jobs + 1, limits::JOBS)?;
        self.jobs_created += 1;
        Ok(self.jobs_created - 1)
    }

    fn create(
        &mut self,
        now: Millis,
        name: &str,
        plan: Arc<Plan>,
        settings: JobSettings,
    ) -> Result<Reply, Error> {
        let reserved = self.reserved.remove(name);
        let (id, info) = (reserved.map_or_else(|| self.next_id(), Ok)?, plan.info());
        let (name, records) = (name.to_owned(), info.records);
        let text = format!("created, with {records} records in {} tasks", info.tasks);
        let job = Job::new(
            id,
            JobState::new(name.clone(), records, settings, now),
            plan.clone(),
            now,
        );
        self.output.notices.push(job.notice(text));
        match reserved {
            Some(_) => self.output.needs_snapshot = true,
            None => self.output.plans.push((id, plan)),
        }
        self.output.changes.push(Change::Created {
            job: id,
            name,
            records,
            settings,
            at: now,
        });
        self.insert(job);
        Ok(Reply::Pass(0))
    }

    fn insert(&mut self, job: Job) {
        let id = job.id;
        self.ids.insert(job.state().name.clone(), id);
        self.jobs.insert(id, job);
        self.schedule(id, Some(0));
    }

    fn delete(&mut self, id: JobId, now: Millis, why: &str) {
        self.schedule(id, None);
        let Some(mut job) = self.jobs.remove(&id) else {
            return;
        };
        let name = job.state().name.clone();
        self.ids.remove(&name);
        self.output.notices.push(job.notice(why.to_owned()));
        self.output.changes.push(Change::Deleted(id));
        self.output.dropped_plans.push((id, job.plan.clone()));
        job.refuse_waiting(
            &mut Step {
                now,
                settings: &self.settings,
                output: &mut self.output,
            },
            &unknown_job(&name),
        );
    }

    fn schedule(&mut self, id: JobId, due: Option<Millis>) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| job.due != due) else {
            return;
        };
        if let Some(old) = std::mem::replace(&mut job.due, due) {
            self.agenda.remove(&(old, id));
        }
        self.agenda.extend(due.map(|at| (at, id)));
    }
}

fn unknown_job(name: &str) -> Error {
    Error::UnknownJob(format!(
        "there is no job {name:?}; check the name, or create it with set_dataset or `croupier job submit`"
    ))
}

#[cfg(test)]
pub(crate) mod tests;
