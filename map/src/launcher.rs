//! What one call of `map` does about rounds: it joins or begins one, waits for its end, and compares
//! the folder with the input. Any number of launchers may do that at once.

use std::sync::Arc;

use croupier_client::machine::Millis;
use croupier_plan::Plan;
use croupier_proto::v1::{FailedRecord, JobStatus};
use croupier_proto::{Error, Position};
use croupier_records::{Listed, Schema};
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use crate::coverage::{self, Coverage};
use crate::liveness::{Liveness, Watch};
use crate::names::SUCCESS;
use crate::publishing::sweep;
use crate::{Folder, Inputs, Round};

const WATCH_INTERVAL_MS: Millis = 100;
const ROUND_CHECK_INTERVAL_MS: Millis = 2000;
/// How long workers that have not left a finished job get to publish what they have won.
const PUBLISHING_MS: Millis = 10_000;
/// After this many rounds in a row that publish nothing, the launcher gives up with an error.
const MAX_FRUITLESS_ROUNDS: u32 = 20;

/// What a launcher asks of the master and of its own process. A job that is gone is `UnknownJob`.
#[allow(async_fn_in_trait)]
pub trait Master {
    /// Lists and indexes the input, as a job of one pass under a name that was never used.
    async fn create(&mut self, job: &str) -> Result<(), Error>;
    /// The job's files.
    async fn plan(&mut self, job: &str) -> Result<Arc<Plan>, Error>;
    /// Tells the job which records are done already.
    async fn restore(&mut self, job: &str, position: Position) -> Result<(), Error>;
    /// The job's queues and trainers.
    async fn status(&mut self, job: &str) -> Result<JobStatus, Error>;
    /// The records that have failed.
    async fn failed(&mut self, job: &str) -> Result<Vec<FailedRecord>, Error>;
    /// Does nothing if there is no such job.
    async fn delete(&mut self, job: &str) -> Result<(), Error>;
    /// Whether an input file exists.
    fn can_open(&self, location: &str) -> bool;
    /// A name for a job that no launcher will come up with again.
    fn new_job_name(&mut self) -> String;
    /// Starts or stops calling [`beat`](crate::beat). The first beat is written before this
    /// returns.
    async fn keep_beating(&mut self, is_on: bool) -> Result<(), Error>;
    /// The time in milliseconds since 1970.
    fn now(&self) -> Millis;
    /// Fails if the user interrupts.
    async fn sleep(&mut self, period: Millis) -> Result<(), Error>;
}

/// What the caller of `map` has asked for.
pub struct Wishes {
    /// A hash of the arguments. Launchers work together only if theirs are equal.
    pub request: String,
    /// Whether to remove the outputs of earlier runs.
    pub overwrite: bool,
    /// The input, as this launcher found it when it started.
    pub files: Vec<Listed>,
}

/// All that a worker needs to know of a round.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    /// The round, which is ready for workers.
    pub round: Round,
    /// The input files of the round's job.
    pub inputs: Inputs,
    /// The kind of the input's records, as `DatasetInfo` names it.
    pub record_kind: String,
    /// Whether equal digests mean equal content. In Parquet they do not, so a new file can have the
    /// digests of an old one.
    digests_cover_content: bool,
    /// The fields of the input's rows.
    pub schema: Schema,
}

/// The result of a run, once nothing is left to try.
#[derive(Debug)]
pub struct Outcome {
    /// How many input records have their outputs published.
    pub done: u64,
    /// The rows in the folder.
    pub rows: u64,
    /// The input records that are not done.
    pub failed: Vec<FailedRecord>,
}

/// Call [`enter`](Self::enter), then [`poll`](Self::poll) until it gives nothing, then
/// [`conclude`](Self::conclude). If that gives nothing, start over.
pub struct Launcher<F, M> {
    folder: Arc<F>,
    master: M,
    wishes: Wishes,
    coverage: Coverage,
    /// The order of the round that this launcher entered last.
    order: Option<Order>,
    round_checked_at: Millis,
    job_ended_at: Option<Millis>,
    /// How many records were done at the last conclusion, and how many conclusions in a row have
    /// added none.
    fruitless: (u64, u32),
}

impl<F: Folder, M: Master> Launcher<F, M> {
    /// Makes a launcher, without touching the folder or the master.
    pub fn new(folder: Arc<F>, master: M, wishes: Wishes) -> Self {
        Self {
            folder,
            master,
            wishes,
            coverage: Coverage::default(),
            order: None,
            round_checked_at: 0,
            job_ended_at: None,
            fruitless: (0, 0),
        }
    }

    /// Joins the round that is under way, or begins one.
    pub async fn enter(&mut self) -> Result<&Order, Error> {
        let mut watch = Watch::default();
        let order = loop {
            if let Some(Some(order)) = if_known(self.try_to_enter(&mut watch).await)? {
                break order;
            }
            self.master.keep_beating(false).await?;
            self.master.sleep(WATCH_INTERVAL_MS).await?;
        };
        (self.wishes.overwrite, self.job_ended_at) = (false, None);
        self.round_checked_at = self.master.now();
        Ok(self.order.insert(order))
    }

    async fn try_to_enter(&mut self, watch: &mut Watch) -> Result<Option<Order>, Error> {
        let latest = Round::latest(&*self.folder).await?;
        let left = self.order.as_ref().map(|order| &order.round.job);
        let Some(round) = latest.clone().filter(|round| Some(&round.job) != left) else {
            return self.begin(latest).await;
        };
        let status = match round.is_ready && round.request == self.wishes.request {
            true => if_known(self.master.status(&round.job).await)?,
            false => None,
        };
        let is_wanted = |it: &JobStatus| left.is_some() || !(is_over(it) || self.wishes.overwrite);
        if status.as_ref().is_some_and(is_wanted) {
            return self.join(round).await.map(Some);
        }
        match (watch.look(&*self.folder, round.number, self.master.now())).await? {
            Liveness::Silent => self.begin(latest).await,
            Liveness::Unknown => Ok(None),
            _ if status.is_some() => self.join(round).await.map(Some),
            Liveness::Lasting if round.is_ready => Err(Error::InvalidArgument(format!(
                "another run is writing to {}, with another master or other arguments. Wait for \
                 it, or stop it. To share the work, give both the same arguments and addr",
                self.folder.location()
            ))),
            _ => Ok(None),
        }
    }

    async fn join(&mut self, round: Round) -> Result<Order, Error> {
        let plan = self.master.plan(&round.job).await?;
        self.master.keep_beating(true).await?;
        Order::new(round, &plan)
    }

    async fn begin(&mut self, latest: Option<Round>) -> Result<Option<Order>, Error> {
        let folder = &*self.folder.clone();
        // The files may have been copied here without their rounds.
        let published = coverage::published(folder).await?;
        let rounds = published.iter().map(|(name, _)| name.round);
        let number = (rounds.chain(latest.as_ref().map(|it| it.number)).max()).unwrap_or(0) + 1;
        let round = Round {
            number,
            job: self.master.new_job_name(),
            request: self.wishes.request.clone(),
            since: match self.wishes.overwrite {
                true => number,
                false => latest.as_ref().map_or(0, |latest| latest.since),
            },
            is_ready: false,
        };
        self.master.keep_beating(true).await?;
        if !round.claim(folder).await? {
            return Ok(None);
        }
        self.wishes.overwrite = false;
        if let Some(latest) = latest {
            self.master.delete(&latest.job).await?;
        }
        self.master.create(&round.job).await?;
        let plan = self.master.plan(&round.job).await?;
        let mut order = Order::new(round, &plan)?;
        self.wishes.files = Vec::new();

        sweep(folder, number - 1).await?;
        let mut position = Position::new(plan.info(), 0);
        (self.survey(&order).await?.into_iter()).for_each(|ids| position.insert(ids));
        if let Some(schema) = self.coverage.schema() {
            (order.round.agree_on_schema(folder, schema.as_bytes())).await?;
        }
        self.master.restore(&order.round.job, position).await?;
        order.round.declare_ready(folder).await?;
        order.round.forget_earlier(folder).await?;
        Ok(Some(order))
    }

    /// The ids that are done. Removes `_SUCCESS` unless all are.
    async fn survey(&mut self, order: &Order) -> Result<RangeSet<u64>, Error> {
        (self.coverage.refresh(&*self.folder, order.round.since)).await?;
        let may_have_moved = |old: &str| order.digests_cover_content && !self.master.can_open(old);
        let done = self.coverage.ids_in(&order.inputs, may_have_moved);
        // A later round that overwrites can make a listing show files that never lay side by side.
        if done.is_err() && !order.round.is_latest(&*self.folder).await? {
            return Err(Error::UnknownJob(order.round.job.clone()));
        }
        if !(done.as_ref()).is_ok_and(|done| count(done) == order.inputs.records()) {
            self.folder.remove(SUCCESS).await?;
        }
        done
    }

    /// The job's status, for as long as the round goes on.
    pub async fn poll(&mut self) -> Result<Option<JobStatus>, Error> {
        let Some(Order { round, .. }) = &self.order else {
            return Ok(None);
        };
        let Some(status) = if_known(self.master.status(&round.job).await)? else {
            return Ok(None);
        };
        let now = self.master.now();
        if now >= self.round_checked_at + ROUND_CHECK_INTERVAL_MS {
            self.round_checked_at = now;
            if !round.is_latest(&*self.folder).await? {
                return Ok(None);
            }
        }
        let has_ended = is_over(&status)
            && (status.trainers.is_empty()
                || now >= *self.job_ended_at.get_or_insert(now) + PUBLISHING_MS);
        Ok((!has_ended).then_some(status))
    }

    /// The outcome, unless another round is needed.
    pub async fn conclude(&mut self) -> Result<Option<Outcome>, Error> {
        let Some(order) = self.order.clone() else {
            return Ok(None);
        };
        let folder = &*self.folder.clone();
        let Some(mut failed) = if_known(self.master.failed(&order.round.job).await)? else {
            return Ok(None);
        };
        if !order.inputs.include(&self.wishes.files) || !order.round.is_latest(folder).await? {
            return Ok(None);
        }
        sweep(folder, order.round.number).await?;
        let Some(ids) = if_known(self.survey(&order).await)? else {
            return Ok(None);
        };
        failed.retain(|record| !ids.contains(&record.id));
        let (done, rows) = (count(&ids), self.coverage.rows());
        if done + (failed.len() as u64) < order.inputs.records() {
            return self.note_shortfall(done).map(|()| None);
        }
        if failed.is_empty() {
            folder.write(SUCCESS, b"", true).await?;
        }
        // A later round may have more input, and may have removed `_SUCCESS` before this write.
        let is_latest = order.round.is_latest(folder).await?;
        if !is_latest {
            folder.remove(SUCCESS).await?;
        }
        Ok(is_latest.then_some(Outcome { done, rows, failed }))
    }

    fn note_shortfall(&mut self, done: u64) -> Result<(), Error> {
        let (before, rounds) = self.fruitless;
        self.fruitless = (done, if done == before { rounds + 1 } else { 0 });
        if self.fruitless.1 < MAX_FRUITLESS_ROUNDS {
            return Ok(());
        }
        Err(Error::Unavailable(format!(
            "workers keep finishing records whose outputs do not appear in {}. Check that all \
             machines see that same folder, and that nothing removes files from it",
            self.folder.location()
        )))
    }
}

impl Order {
    fn new(round: Round, plan: &Plan) -> Result<Self, Error> {
        Ok(Self {
            round,
            inputs: Inputs::of(plan)?,
            record_kind: plan.info().record_kind.clone(),
            digests_cover_content: plan.files().all(|(_, index)| index.covers_content()),
            schema: plan.schema(),
        })
    }
}

/// A pass in which everything has failed does not end, so a job with nothing left is over too.
fn is_over(job: &JobStatus) -> bool {
    job.pass > 0 || job.todo + job.pending == 0
}

fn count(ids: &RangeSet<u64>) -> u64 {
    ids.iter().map(|ids| ids.end - ids.start).sum()
}

fn if_known<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::UnknownJob(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}
