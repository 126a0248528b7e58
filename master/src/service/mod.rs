//! The gRPC service: it checks each request, asks the queue and words the answer.

mod check;
mod connection;
mod grpc;
mod limiter;
mod plans;
mod reader;
mod records;
mod waits;

use std::sync::Arc;
use std::time::Duration;

use croupier_proto::Error;
use croupier_proto::message;
use croupier_proto::v1::{GetStatusResponse, Lease, SetDatasetRequest, SetDatasetResponse};
use croupier_records::Storage;
use tokio::time::Instant;
use uuid::Uuid;

pub(crate) use self::connection::Connection;
use self::limiter::JobLimiter;
use self::plans::Plans;
use self::reader::Reader;
use self::waits::Waits;
use crate::driver::{Handle, Role};
use crate::indexer::{Indexer, PlanRequest};
use crate::queue::{Command, Millis, Poll, Reply};
use crate::store::{Stall, Stalls};
use croupier_plan::Plan;

/// How many commands whose cost grows with their job may be under way for one job.
const COSTLY_AT_ONCE: usize = 4;
/// How often a call that waits for the status looks whether the store has stalled.
const STALL_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Unwraps the one `Reply` variant that a command can get.
macro_rules! content {
    ($reply:expr, $variant:ident) => {
        match $reply {
            Reply::$variant(content) => Ok(content),
            _ => Err(Error::Internal(
                concat!("the queue's reply is not ", stringify!($variant)).to_owned(),
            )),
        }
    };
}
use content;

#[derive(Clone)]
pub(crate) struct Service {
    driver: Handle,
    stalls: Stalls,
    indexer: Arc<Indexer>,
    /// Only a master with data roots serves records.
    reader: Option<Reader>,
    plans: Plans,
    costly: JobLimiter,
    waits: Waits,
}

impl Service {
    /// `served` is the storage from which callers may read records through this master.
    pub fn new(
        driver: Handle,
        stalls: Stalls,
        indexer: Arc<Indexer>,
        served: Option<Arc<Storage>>,
    ) -> Self {
        Self {
            driver,
            stalls,
            indexer,
            reader: served.map(Reader::new),
            plans: Plans::new(),
            costly: JobLimiter::new(COSTLY_AT_ONCE),
            waits: Waits::new(),
        }
    }

    pub fn role(&self) -> Role {
        self.driver.role()
    }

    /// Why the store holds this master up, if it does.
    pub fn stall(&self) -> Option<Arc<Stall>> {
        self.stalls.longest()
    }

    /// Like every answer, the status waits for the store. If the store has stalled, the caller is
    /// told the cause instead.
    async fn status_or_stall(&self, job: &str) -> Result<GetStatusResponse, Error> {
        let refusal = async {
            loop {
                match self.stall() {
                    Some(stall) => return stalled(&stall),
                    None => tokio::time::sleep(STALL_POLL_INTERVAL).await,
                }
            }
        };
        tokio::select! {
            biased;
            error = refusal => Err(error),
            status = self.status(job) => status,
        }
    }

    /// Describes `job`, or all jobs if that is empty.
    pub async fn status(&self, job: &str) -> Result<GetStatusResponse, Error> {
        let indexing = self.indexer.progress(job);
        let reply = match job {
            "" => self.ask_with_permit(job, Command::Status).await,
            _ => self.ask(job, Command::Status).await,
        };
        let mut jobs = match reply {
            Err(Error::UnknownJob(_)) if !indexing.is_empty() => Vec::new(),
            reply => content!(reply?, Status)?,
        };
        self.waits.add_to(&mut jobs);
        Ok(message!(GetStatusResponse { jobs, indexing }))
    }

    async fn ask(&self, job: &str, command: Command) -> Result<Reply, Error> {
        check::job(job)?;
        self.ask_with_permit(job, command).await
    }

    async fn ask_with_permit(&self, job: &str, command: Command) -> Result<Reply, Error> {
        let _permit = match command {
            Command::Status
            | Command::Position
            | Command::ListFailed(..)
            | Command::Restore(..)
            | Command::SetDataset(..) => Some(self.costly.acquire(job).await),
            _ => None,
        };
        self.driver.ask(job, command).await
    }

    async fn plan(&self, job: &str) -> Result<Arc<Plan>, Error> {
        content!(self.ask(job, Command::Plan).await?, Plan)
    }

    async fn create_or_join(
        &self,
        request: SetDatasetRequest,
    ) -> Result<SetDatasetResponse, Error> {
        let (task_size, settings) = check::dataset(&request)?;
        let (format, file_order) = croupier_plan::asked_reading(&request)?;
        let file_order = (!request.file_order.is_empty()).then_some(file_order);
        let SetDatasetRequest {
            job,
            patterns,
            length,
            passes,
            ..
        } = request;
        let seed = request.shuffle.then_some(request.seed);
        let plan = match length {
            Some(length) => Arc::new(Plan::of_length(length, task_size, seed)?),
            None => {
                // A standby must refuse now, before it spends minutes indexing the files.
                if let Err(error @ Error::Unavailable(_)) = self.plan(&job).await {
                    return Err(error);
                }
                self.indexer
                    .plan(PlanRequest {
                        job: job.clone(),
                        patterns,
                        format,
                        file_order,
                        task_size,
                        seed,
                    })
                    .await?
            }
        };
        let (dataset, warnings) = (plan.info().clone(), plan.warnings());
        let pass = content!(
            self.ask(&job, Command::SetDataset(plan, settings)).await?,
            Pass
        )?;
        if let Some(passes) = passes {
            self.ask(&job, Command::SetPasses(passes)).await?;
        }
        Ok(SetDatasetResponse {
            pass,
            dataset: Some(dataset),
            warnings,
        })
    }

    /// Polls for a lease for a caller without heartbeats, until `until`. The queue holds each poll
    /// for under a second, so a caller that has gone soon stops counting as waiting.
    async fn lease(
        &self,
        job: &str,
        trainer: Uuid,
        poll: &Poll,
        until: Instant,
        connection: &Connection,
    ) -> Result<Lease, Error> {
        check::job(job)?;
        self.watch(connection, job, trainer);
        let left = || until.saturating_duration_since(Instant::now()).as_millis() as Millis;
        loop {
            match self
                .ask(
                    job,
                    Command::Poll(
                        trainer,
                        Poll {
                            wait: left(),
                            connection: connection.id,
                            ..poll.clone()
                        },
                    ),
                )
                .await
            {
                Err(Error::NoMoreTasks(_) | Error::PassNotStarted(_)) if left() > 0 => {}
                reply => return content!(reply?, Lease),
            }
        }
    }
}

fn stalled(stall: &Stall) -> Error {
    Error::Unavailable(format!("this master has been {stall}"))
}

fn after(wait_ms: u32) -> Instant {
    Instant::now() + Duration::from_millis(wait_ms.into())
}

#[cfg(test)]
mod tests;
