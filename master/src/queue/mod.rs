//! The queue: a pure state machine with no clock, socket, file or lock.
//!
//! The driver feeds the queue commands with [`Queue::handle`], then calls [`Queue::tick`], stores
//! the changes that the tick returns, and only then sends the replies.
//!
//! A job tracks ranges of *offsets*, which are places in the pass's order. Each offset is in
//! exactly one of four queues:
//!
//! | Queue | Holds |
//! |---|---|
//! | todo | Ranges that were never dealt, came back, or are parked for an unreadable file |
//! | pending | The unconsumed ranges of each lease |
//! | failed | Ranges that the pass goes without, and their causes |
//! | done | All other offsets. Only their count is stored |
//!
//! So the state grows with the work in flight, not with the data set. A pass ends when todo and
//! pending are both empty, unless every record failed.
//!
//! `job` holds one job's data. The files of rules add methods to `Job`, and each uses only the
//! files after it in this list: `handlers`, `reports`, `answers`, `timeouts`, `blame`, `commits`,
//! `unreadable`, `groups`, `dealing`, `failed`, `status`.

mod answers;
mod blame;
mod change;
mod claims;
mod command;
mod commits;
mod consistency;
mod dealing;
mod failed;
mod failed_ranges;
mod groups;
mod handlers;
mod history;
mod index;
mod job;
mod ledger;
mod output;
mod processed;
mod progress_reports;
mod ranges;
mod reports;
mod state;
mod status;
mod timeouts;
mod trainer;
mod trainers;
mod types;
mod unreadable;
mod unreadable_file;
pub(crate) mod version_1;
pub(crate) mod version_2;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use croupier_plan::Plan;
use croupier_proto::v1::JobStatus;
use croupier_proto::{Error, Position, limits};

pub(crate) use change::EVERYTHING;
#[cfg(test)]
pub(crate) use change::{JobChange, LeaseChange};
pub use command::{Command, Poll, Reply};
pub use failed_ranges::FailedRanges;
use job::{Context, Job};
pub(crate) use output::Change;
pub use output::{Notice, Output};
pub use state::JobSettings;
pub(crate) use state::JobState;
pub(crate) use types::JobId;
pub use types::{Millis, Settings, Ticket};

/// All jobs of one master.
#[derive(Debug)]
pub struct Queue {
    settings: Settings,
    jobs: BTreeMap<JobId, Job>,
    ids: BTreeMap<String, JobId>,
    jobs_created: JobId,
    /// The ids of jobs whose plans are stored ahead of them.
    reserved: BTreeMap<String, JobId>,
    /// When each job's next tick is due. A job that was given a command is due at once.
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
                let cx = &mut Context {
                    now,
                    settings: &self.settings,
                    output: &mut self.output,
                };
                self.jobs
                    .get_mut(&id)
                    .map_or(Ok(None), |job| job.handle(cx, ticket, command))
            }
        };
        if let Some(reply) = reply.transpose() {
            self.output.replies.push((ticket, reply));
        }
    }

    /// Applies timeouts, advances passes, deals tasks, and answers the requests that are due.
    pub fn tick(&mut self, now: Millis) -> Output {
        let due: Vec<_> = self
            .agenda
            .range(..=(now, JobId::MAX))
            .map(|&(_, id)| id)
            .collect();
        for id in due {
            let cx = &mut Context {
                now,
                settings: &self.settings,
                output: &mut self.output,
            };
            let Some(job) = self.jobs.get_mut(&id) else {
                continue;
            };
            if job.abandoned_at(cx).is_some_and(|at| at <= now) {
                self.delete(id, now, "removed, since its trainers have abandoned it");
            } else {
                let deadline = job.tick(cx);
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

    /// A job's status and position. Unlike the commands for those, this schedules no tick.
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

    /// Sets an id aside for a new job, unless `name` already has one. The caller must store the
    /// plan under that id before it sends the `SetDataset` that creates the job.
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
            &mut Context {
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
