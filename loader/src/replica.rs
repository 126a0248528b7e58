//! The client of one torchft replica group. The other replicas wait for this one's steps, so its
//! waits for the master are short.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use croupier_client::machine::{Attempt, Call, Wait};
use croupier_client::{Batch, Client, Dataset, OnFailure, Options};
use croupier_plan::{Cause, Conclusion, PassOrder, Plan, Replica};
use croupier_proto::{Error, Position};

use crate::batch::Record;
use crate::stream::{Readers, Wanted};

/// The longest wait for records that are on their way. It is far below torchft's timeouts.
const READING_WAIT: Duration = Duration::from_secs(5);
/// The wait for news while no replica has records, and for the last reports of a pass.
const IDLE_WAIT: Duration = Duration::from_secs(1);
/// How often the master is asked for failed records, and how long its answer may take.
const FAILURE_CHECK: Duration = Duration::from_secs(1);

/// Why a take gave no batch.
enum Miss {
    NotYet,
    MasterIsAhead,
    MasterIsBehind,
}

/// One trainer of a named job, whose batches count only once they are in the weights.
#[derive(Debug)]
pub struct ReplicaClient {
    client: Client,
    dataset: Dataset,
    plan: Arc<Plan>,
    /// Decides which batches are trained on, and when. Knows each batch by its key in `batches`.
    pub replica: Replica,
    batches: BTreeMap<u64, Batch>,
    taken: u64,
    /// How many of the `taken` batches `take` has returned.
    returned: u64,
    /// The take under way, and the order of its pass.
    call: Option<Call>,
    order: (u64, PassOrder),
    /// Whether the master's position has been compared with the one that was last loaded.
    has_compared: bool,
    conclusion: Conclusion,
    /// A second client, which asks for failed records. Unlike `client`, it does not wait for a
    /// master that is away.
    inquirer: Client,
    inquired_at: Instant,
    /// The latest pass whose failures the caller has been told of.
    told_of: Option<u64>,
}

impl ReplicaClient {
    /// Creates or joins the job.
    pub fn new(mut options: Options, dataset: Dataset) -> Result<Self, Error> {
        options.auto_commit = false;
        let client = Client::new(options.clone())?;
        options.timeout = FAILURE_CHECK;
        options.on_warning = Some(Arc::new(|_| ()));
        client.set_dataset(&dataset)?;
        let plan = Arc::new(client.plan()?);
        Ok(Self {
            client,
            dataset,
            replica: Replica::new(plan.clone()),
            batches: BTreeMap::new(),
            taken: 0,
            returned: 0,
            call: None,
            order: (0, PassOrder::new(plan.clone(), 0)),
            has_compared: false,
            conclusion: Conclusion::default(),
            inquirer: Client::new(options)?,
            inquired_at: Instant::now(),
            told_of: None,
            plan,
        })
    }

    /// The data set.
    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// The client, for leaving the job.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// As [`Replica::load`].
    pub fn load(&mut self, trained: Position, heals: bool) -> Result<(), Error> {
        self.replica.load(trained, heals)?;
        self.has_compared = heals;
        Ok(())
    }

    /// Takes batches of `size` until `ahead` of them are waiting, and returns the new ones with
    /// their numbers. Blocks only while no batch is waiting, and not for a batch that the master
    /// may never deal.
    pub fn take(&mut self, size: usize, ahead: usize) -> Result<Vec<(u64, Batch)>, Error> {
        self.client.shared.waits.begin(Cause::Reading);
        let outcome = self.take_until(size, ahead);
        self.client.shared.waits.end();
        match outcome {
            // The master has lost the job. Create it again, and restore the weights' position.
            Err(Error::UnknownJob(_)) => {
                self.client.set_dataset(&self.dataset)?;
                self.call = None;
                self.replica.ask_for_restore();
            }
            other => other?,
        }
        let first = std::mem::replace(&mut self.returned, self.taken);
        let new = self.batches.range(first..);
        Ok(new
            .map(|(number, batch)| (*number, batch.clone()))
            .collect())
    }

    /// Gives up on records of the current pass, whose transform raised.
    pub fn fail(&mut self, ids: &[u64], cause: &str) -> Result<(), Error> {
        self.client.fail(ids, cause)?;
        let first = ids.first().map(|id| (*id, cause));
        self.tell_of(self.replica.trained().pass(), first)
    }

    /// The numbers of the batches that are not finished.
    pub fn held(&self) -> Vec<u64> {
        self.batches.keys().copied().collect()
    }

    /// The ids and records at some `offsets` of pass 0, for filler. No lease is taken.
    pub fn sample(&self, offsets: std::ops::Range<u64>) -> Result<(Vec<u64>, Vec<Bytes>), Error> {
        let (plan, options) = (self.plan.clone(), &self.client.shared.options);
        let count = (offsets.end - offsets.start) as usize;
        let (lane, pass) = (0, 0);
        let wanted = std::iter::once(Wanted {
            lane,
            pass,
            offsets,
        });
        let mut fetched = (Readers::new(options)?.open(plan, wanted, 1, 0, false)).take(count)?;
        for unread in fetched.unread.iter().rev() {
            fetched.ids.drain(unread.rows.clone());
            fetched.records.drain(unread.rows.clone());
        }
        Ok((
            fetched.ids,
            fetched.records.iter().map(Record::bytes).collect(),
        ))
    }

    /// Ends a step, as [`Replica::conclude`] does, and returns whether the optimizer takes the
    /// step. The answer must not depend on the master, so calls to the master are left to the next
    /// take.
    pub fn conclude(&mut self, is_committed: bool, place: Option<usize>) -> Result<bool, Error> {
        self.conclusion = self.replica.conclude(is_committed, place);
        self.acknowledge()?;
        Ok(self.conclusion.trains)
    }

    fn take_until(&mut self, size: usize, ahead: usize) -> Result<(), Error> {
        let conclusion = std::mem::take(&mut self.conclusion);
        if conclusion.hands_back {
            self.hand_back()?;
        }
        if self.replica.has_rival() {
            return Err(Error::InvalidArgument(format!(
                "job {:?} keeps counting records that these weights do not hold, so a second \
                 torchft quorum or another trainer reads it too; give all replica groups of a \
                 model one lighthouse, and each model its own job=",
                self.client.job()
            )));
        }
        if conclusion.restores {
            let master_pass = self.client.status()?.pass;
            (self.client).restore(&self.replica.position_for(master_pass))?;
        }
        if !self.has_compared {
            if self.client.position()? != *self.replica.trained() {
                self.replica.ask_for_restore();
            }
            self.has_compared = true;
        }
        let (began, pass) = (Instant::now(), self.replica.trained().pass());
        if self.order.0 != pass {
            (self.order, self.call) = ((pass, PassOrder::new(self.plan.clone(), pass)), None);
        }
        self.acknowledge()?;
        while self.replica.is_active() && self.replica.waiting().count() < ahead {
            let may_wait =
                self.replica.waiting().next().is_none() && began.elapsed() < READING_WAIT;
            match self.take_one(size, may_wait.then_some(began))? {
                Ok(batch) => self.add(batch)?,
                Err(Miss::NotYet) => break,
                Err(Miss::MasterIsBehind) => self.replica.ask_for_restore(),
                Err(Miss::MasterIsAhead) => self.compare_failures()?,
            }
        }
        self.look_for_failures(pass)?;
        match self.client.shared.options.on_failure {
            // Warns of each ended pass's total of failed records.
            OnFailure::Warn => self.client.tell_failures(),
            _ => Ok(()),
        }
    }

    /// A run may stop long before its pass ends, so failures are not left until then.
    fn look_for_failures(&mut self, pass: u64) -> Result<(), Error> {
        let is_due = self.told_of != Some(pass) && self.inquired_at.elapsed() >= FAILURE_CHECK;
        if !is_due || !self.replica.is_active() || self.client.shared.lock().outage.is_some() {
            return Ok(());
        }
        // If the master does not answer, the next check or the pass's end finds the failures.
        let failed = self.inquirer.failed(pass).unwrap_or_default();
        self.inquired_at = Instant::now();
        self.tell_of(pass, failed.first().map(|it| (it.id, &*it.cause)))
    }

    /// `failure` is a failed record's id and cause. The caller hears of one in each pass.
    fn tell_of(&mut self, pass: u64, failure: Option<(u64, &str)>) -> Result<(), Error> {
        let Some((id, cause)) = failure.filter(|_| self.told_of != Some(pass)) else {
            return Ok(());
        };
        self.told_of = Some(pass);
        let job = self.client.job();
        let text =
            format!("job {job:?}: records failed in pass {pass}, such as record {id}: {cause}");
        if self.client.shared.options.on_failure == OnFailure::Raise {
            return Err(Error::TasksFailed(format!(
                "{text}. Mend the cause and run `croupier job retry`, or go on without them with \
                 on_failure=\"warn\""
            )));
        }
        self.client.warn(&text);
        Ok(())
    }

    /// Tries to take one batch. Waits only if given `began`, the time at which the wait started.
    fn take_one(
        &mut self,
        size: usize,
        began: Option<Instant>,
    ) -> Result<Result<Batch, Miss>, Error> {
        let (shared, pass, was_idle) = (&self.client.shared, self.order.0, self.replica.was_idle());
        let mut call = (self.call.take()).unwrap_or_else(|| Call::new(pass, size, Wait::Fill));
        let (outage, timeout) = (shared.lock().outage.clone(), shared.options.timeout);
        if let Some(search) = &outage
            && search.since.is_some_and(|since| since.elapsed() >= timeout)
        {
            return Err(search.gave_up(timeout));
        }
        let outcome = self.client.wait_for(|machine| {
            let step = machine.take(shared.now(), &mut call);
            let master_pass = machine.master_pass().unwrap_or(pass);
            let is_dry = match step {
                Ok(Attempt::Batch(batch)) => return Ok(Some(Ok(batch))),
                Ok(Attempt::Over) if master_pass > pass => {
                    return Ok(Some(Err(Miss::MasterIsAhead)));
                }
                Ok(Attempt::Over) => true,
                Ok(Attempt::Pending) | Err(Error::PassStalled(_)) => {
                    outage.is_some() || machine.has_run_dry()
                }
                Err(error) => return Err(error),
            };
            let is_behind = master_pass < pass && outage.is_none();
            let patience = match (is_dry, was_idle) {
                (true, false) => Duration::ZERO,
                (true, true) => IDLE_WAIT,
                _ if is_behind => IDLE_WAIT,
                _ => READING_WAIT,
            };
            Ok(match began {
                Some(began) if began.elapsed() < patience => None,
                Some(_) if is_behind => Some(Err(Miss::MasterIsBehind)),
                _ => Some(Err(Miss::NotYet)),
            })
        })?;
        self.call = matches!(outcome, Err(Miss::NotYet)).then_some(call);
        Ok(outcome)
    }

    fn add(&mut self, batch: Batch) -> Result<(), Error> {
        let (mut ids, mut offset_of) = (Vec::new(), HashMap::new());
        for (_, offsets) in &batch.spans {
            self.order.1.push_ids(offsets.clone(), &mut ids);
            offset_of.extend(ids.drain(..).zip(offsets.clone()));
        }
        let offsets = batch.ids().iter().map(|id| offset_of.get(id).copied());
        let offsets = offsets.collect::<Option<_>>().ok_or_else(|| {
            Error::Internal("a batch holds a record that its leases do not".to_owned())
        })?;
        self.replica.add(self.taken, batch.pass(), offsets);
        self.batches.insert(self.taken, batch);
        self.taken += 1;
        self.acknowledge()
    }

    /// Reports the batches that are in the weights, and does not wait for the master.
    fn acknowledge(&mut self) -> Result<(), Error> {
        for number in self.replica.take_finished() {
            if let Some(batch) = self.batches.remove(&number) {
                self.client.shared.lock().machine.ack(&batch)?;
            }
        }
        Ok(())
    }

    fn compare_failures(&mut self) -> Result<(), Error> {
        let (pass, order) = &mut self.order;
        let failed = match self.client.failed(*pass) {
            Ok(failed) => failed,
            // The master is so far ahead that it has forgotten this pass's failures.
            Err(Error::InvalidArgument(_)) => Vec::new(),
            Err(error) => return Err(error),
        };
        let ids: BTreeSet<_> = failed.iter().map(|record| record.id).collect();
        self.replica.master_is_ahead(|untrained| {
            let mut offsets = untrained.iter().flat_map(Clone::clone);
            offsets.all(|offset| ids.contains(&order.id_at(offset)))
        });
        self.tell_of(self.order.0, failed.first().map(|it| (it.id, &*it.cause)))
    }

    /// Hands back all batches. Only a trainer that leaves can hand back delivered records, so the
    /// client is replaced by a new one.
    fn hand_back(&mut self) -> Result<(), Error> {
        (self.batches, self.call) = (BTreeMap::new(), None);
        if !self.client.shared.lock().machine.holds_leases() {
            self.client.shared.lock().machine.pause();
            return Ok(());
        }
        let successor = Client::new(self.client.shared.options.clone())?;
        {
            let (old, mut new) = (self.client.shared.lock(), successor.shared.lock());
            new.root = old.root.clone();
            if let Some(dataset) = old.machine.dataset() {
                new.machine.set_dataset(dataset.clone());
            }
        }
        self.client = successor;
        Ok(())
    }
}
