//! The calls that set up, inspect and move a job.

use std::time::Duration;

use croupier_plan::{Plan, shown_dataset};
use croupier_proto::v1::{
    DatasetInfo, DeleteJobRequest, FailedRecord, GetPlanRequest, GetPositionRequest,
    GetStatusRequest, GetStatusResponse, JobStatus, Ledger, ListFailedRequest,
    RequestSaveModelRequest, RestoreRequest, RetryFailedRequest, SkipPassRequest,
};
use croupier_proto::{Error, Position};
use uuid::Uuid;

use crate::dataset::milliseconds;
use crate::machine::Machine;
use crate::{Client, Dataset};

/// Sends a request until a master answers it.
#[doc(hidden)]
#[macro_export]
macro_rules! call {
    ($client:ident.$method:ident($request:expr)) => {
        call!($client.$method($request), $client.shared.attempt_timeout())
    };
    ($client:ident.$method:ident($request:expr), $attempt_timeout:expr) => {{
        let send = |mut stub: $crate::connection::Stub, request| async move {
            stub.$method(request).await
        };
        $client
            .shared
            .request($attempt_timeout, $request, send, || $client.run_hooks())
    }};
}

impl Client {
    /// Creates the job, or joins it if it has the same data set, and returns its current pass.
    /// Every trainer may call it.
    pub fn set_dataset(&self, dataset: &Dataset) -> Result<u64, Error> {
        let request = dataset.to_request(&self.job())?;
        // Indexing can take any time, so there is no timeout. Pings detect a master that dies.
        let reply = call!(self.set_dataset(request), Duration::MAX)?;
        let described = reply.dataset.ok_or_else(incomplete)?;
        reply.warnings.iter().for_each(|warning| self.warn(warning));
        let mut state = self.shared.lock();
        state.root = Some(described.root.clone());
        state.machine.set_dataset(described);
        if dataset.temporary {
            // Heartbeats keep the job from being removed.
            state.machine.flush();
        }
        Ok(reply.pass)
    }

    /// The job's data set, as indexed.
    pub fn dataset(&self) -> Result<DatasetInfo, Error> {
        let known = self.shared.lock().machine.dataset().cloned();
        let known = known.map(shown_dataset);
        known.map_or_else(|| self.status()?.dataset.ok_or_else(incomplete), Ok)
    }

    /// The job's plan, with its files under this client's root.
    #[doc(hidden)]
    pub fn plan(&self) -> Result<Plan, Error> {
        let mut bytes = Vec::new();
        loop {
            let (job, offset) = (self.job(), bytes.len() as u64);
            let reply = call!(self.get_plan(GetPlanRequest { job, offset }))?;
            bytes.extend_from_slice(&reply.page);
            if reply.page.is_empty() || bytes.len() as u64 >= reply.size {
                break;
            }
        }
        let root = self.shared.lock().root.clone();
        let plan = Plan::from_bytes(&bytes, root.as_deref())?;
        if plan.info().fingerprint != self.dataset()?.fingerprint {
            return Err(Error::DatasetMismatch(format!(
                "job {:?} was created again, with another data set",
                self.job()
            )));
        }
        Ok(plan)
    }

    /// Ends the heartbeats that keep a temporary job alive, for a Loader that sends its own.
    #[doc(hidden)]
    pub fn stop_heartbeats(&self) {
        let mut state = self.shared.lock();
        if state.machine.is_active() {
            state.machine.close();
            state.machine.flush();
        }
    }

    /// A bookmark of the consumed records. Unless commits are explicit, the records in hand are
    /// acknowledged first. The position is exact once all other trainers have committed and paused.
    pub fn position(&self) -> Result<Position, Error> {
        self.synchronise(Machine::come_back)?;
        Position::from_bytes(
            &call!(self.get_position(GetPositionRequest { job: self.job() }))?.position,
        )
    }

    /// Moves the job to `position`, revokes all its leases, and returns its pass.
    pub fn restore(&self, position: &Position) -> Result<u64, Error> {
        let request = RestoreRequest {
            job: self.job(),
            position: position.to_bytes().into(),
            request_id: Uuid::new_v4().to_string(),
        };
        self.shared.lock().machine.pause();
        let pass = call!(self.restore(request))?.pass;
        self.synchronise(Machine::drop_gathered)?;
        Ok(pass)
    }

    /// Ends `pass` now, unless it is over, and returns the job's pass. What is left counts as
    /// skipped.
    pub fn skip_pass(&self, pass: u64) -> Result<u64, Error> {
        self.synchronise(Machine::come_back)?;
        let current = call!(self.skip_pass(SkipPassRequest {
            job: self.job(),
            pass
        }))?
        .pass;
        // The answer to this heartbeat revokes the leases that were read ahead.
        self.synchronise(|_| {})?;
        Ok(current)
    }

    /// Whether this trainer is the one to save the model for the next `period`.
    pub fn request_save_model(&self, period: Duration) -> Result<bool, Error> {
        let request = RequestSaveModelRequest {
            job: self.job(),
            trainer: self.trainer.to_string(),
            duration_ms: milliseconds(period),
        };
        Ok(call!(self.request_save_model(request))?.granted)
    }

    /// The job's pass, queues, trainers, failures and ledgers.
    pub fn status(&self) -> Result<JobStatus, Error> {
        let job = self.job();
        let status = self
            .master_status(Some(&job))?
            .jobs
            .into_iter()
            .find(|status| status.name == job);
        status.ok_or_else(|| {
            Error::UnknownJob(format!(
                "there is no job {job:?} yet; its files may still be being indexed"
            ))
        })
    }

    /// The status of one job or of all, with the data sets that are being indexed.
    #[doc(hidden)]
    pub fn master_status(&self, job: Option<&str>) -> Result<GetStatusResponse, Error> {
        call!(self.get_status(GetStatusRequest {
            job: job.unwrap_or_default().to_owned()
        }))
    }

    /// The records that have failed in `pass`, by id.
    pub fn failed(&self, pass: u64) -> Result<Vec<FailedRecord>, Error> {
        let (mut records, mut next) = (Vec::new(), Some(0));
        while let Some(offset) = next {
            let job = self.job();
            let page = call!(self.list_failed(ListFailedRequest { job, pass, offset }))?;
            records.extend(page.records);
            next = page.next_offset.filter(|next| *next > offset);
        }
        records.sort_unstable_by_key(|record| record.id);
        Ok(records)
    }

    /// Has the current pass's failed records dealt again, and returns how many there were. If
    /// nothing of that pass is dealt or asked for yet, the previous pass is retried instead.
    pub fn retry_failed(&self) -> Result<u64, Error> {
        self.retry(None)
    }

    /// Has the failed records of `pass` dealt again, and says how many there were. If the pass has
    /// ended, the job goes back to it, unless a trainer has gone on to a later one.
    pub fn retry_failed_in(&self, pass: u64) -> Result<u64, Error> {
        self.retry(Some(pass))
    }

    fn retry(&self, pass: Option<u64>) -> Result<u64, Error> {
        let job = self.job();
        Ok(call!(self.retry_failed(RetryFailedRequest { job, pass }))?.records)
    }

    /// Removes the job and its state, and says whether it existed.
    pub fn delete_job(&self) -> Result<bool, Error> {
        let existed = call!(self.delete_job(DeleteJobRequest { job: self.job() }))?.existed;
        self.shared.lock().machine.forget_job();
        Ok(existed)
    }

    /// The ledgers of recent passes that ended with failed records while this trainer took part.
    pub fn failed_passes(&self) -> Vec<Ledger> {
        self.shared.lock().machine.failed_passes()
    }

    #[doc(hidden)]
    pub fn job(&self) -> String {
        self.shared.options.job.clone()
    }
}

fn incomplete() -> Error {
    Error::Internal("the master's reply does not describe the data set".to_owned())
}
