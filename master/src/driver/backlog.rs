//! Stores and removes large plans one write at a time, between turns, so that other jobs never wait
//! for more than one such write.
//!
//! The queue reserves the job's id, and another thread encodes the plan. The job's commands are
//! held until the last page is stored, and only then is the job created. A plan is removed only
//! after its job is deleted. So a term that ends midway leaves only orphans, which the next term
//! removes.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use tokio::task::{JoinError, JoinSet};

use super::Envelope;
use crate::dealer::Dealer;
use crate::journal::{self, Layout};
use crate::queue::{Command, JobId};
use crate::store::{Store, StoreError, Write};
use croupier_plan::Plan;

#[derive(Default)]
pub(super) struct Backlog {
    /// The commands for each job whose plan is being stored. The first creates the job.
    held: HashMap<String, Vec<Envelope>>,
    /// The commands that were held for jobs whose plans are stored by now.
    released: Vec<Envelope>,
    encoding: JoinSet<PlanWrites>,
    /// The plans with writes left. They take turns, so that a small plan need not wait for a large
    /// one.
    pending: VecDeque<PlanWrites>,
}

struct PlanWrites {
    writes: VecDeque<Write>,
    /// The job that waits for these writes. `None` when a plan is being removed.
    job: Option<String>,
}

impl Backlog {
    /// Empties `batch`, and returns the commands for this turn. It holds back those for jobs whose
    /// large plans are not stored yet.
    pub fn admit(&mut self, batch: &mut Vec<Envelope>, dealer: &mut Dealer) -> Vec<Envelope> {
        let mut all = std::mem::take(&mut self.released);
        all.append(batch);
        if self.held.is_empty() && all.iter().all(|envelope| large_plan(envelope).is_none()) {
            return all;
        }
        // Large plans go first, so that no job comes or goes between this check and their turn.
        all.sort_by_key(|envelope| large_plan(envelope).is_none());
        let mut admitted = Vec::with_capacity(all.len());
        for envelope in all {
            if let Some(held) = self.held.get_mut(&envelope.job) {
                held.push(envelope);
                continue;
            }
            let Some(plan) = large_plan(&envelope) else {
                admitted.push(envelope);
                continue;
            };
            match dealer.reserve(&envelope.job) {
                Ok(None) => admitted.push(envelope),
                Ok(Some(id)) => {
                    self.encode(envelope.job.clone(), id, plan.clone());
                    self.held.insert(envelope.job.clone(), vec![envelope]);
                }
                Err(error) => drop(envelope.replier.send(Err(error))),
            }
        }
        admitted
    }

    fn encode(&mut self, job: String, id: JobId, plan: Arc<Plan>) {
        self.encoding.spawn_blocking(move || PlanWrites {
            writes: Layout::default().store_plan(id, &plan).into(),
            job: Some(job),
        });
    }

    /// Queues the removal of a large plan, once its job's deletion is stored.
    pub fn remove(&mut self, id: JobId, plan: &Plan) {
        self.pending.push_back(PlanWrites {
            writes: Layout::default().remove_plan(id, plan).into(),
            job: None,
        });
    }

    /// Makes one write, if any is waiting.
    pub async fn advance(&mut self, store: &mut dyn Store) -> Result<(), StoreError> {
        while let Some(encoded) = self.encoding.try_join_next() {
            self.accept(encoded)?;
        }
        let Some(mut plan) = self.pending.pop_front() else {
            return Ok(());
        };
        if let Some(write) = plan.writes.pop_front() {
            store.write(write).await?;
        }
        if !plan.writes.is_empty() {
            self.pending.push_back(plan);
        } else if let Some(held) = plan.job.and_then(|job| self.held.remove(&job)) {
            self.released.extend(held);
        }
        Ok(())
    }

    /// Waits until there is a write to make or a job to create. It is safe to cancel.
    pub async fn ready(&mut self) -> Result<(), StoreError> {
        if !self.pending.is_empty() || !self.released.is_empty() {
            tokio::task::yield_now().await;
            return Ok(());
        }
        match self.encoding.join_next().await {
            Some(encoded) => self.accept(encoded),
            None => std::future::pending().await,
        }
    }

    fn accept(&mut self, encoded: Result<PlanWrites, JoinError>) -> Result<(), StoreError> {
        let stopped = |error| StoreError::Fatal(format!("encoding a job's plan stopped: {error}"));
        self.pending.push_back(encoded.map_err(stopped)?);
        Ok(())
    }
}

/// The plan that a command brings, if it is large.
pub(super) fn large_plan(envelope: &Envelope) -> Option<&Arc<Plan>> {
    match &envelope.command {
        Command::SetDataset(plan, _) if journal::is_large(plan) => Some(plan),
        _ => None,
    }
}
