//! One worker's part in one round, with a real client and a real folder. The caller computes the
//! outputs, and writes them into the file that the worker opens.

use std::fs::File;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use croupier_client::machine::{Attempt, Call};
use croupier_client::{Batch, Client, Options, Wait};
use croupier_plan::{indexed_chunk, storage_error};
use croupier_proto::Error;
use croupier_records::{Block, OutputFolder};
use pollster::block_on;
use uuid::Uuid;

use crate::{Order, OutputName, Round, Shard, publish};

/// A worker closes its file after waiting this long for records. A shorter wait may only be the
/// pause before the master deals more suspect records.
const IDLE_AFTER: Duration = Duration::from_millis(200);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// What a worker should do now.
pub enum Next {
    /// Compute this batch's outputs.
    Batch(Batch),
    /// No batch yet: finish the batches in hand, close the file if it is due, and ask again.
    Pending,
    /// As `Pending`, but the master has nothing more: close the file once no batch is in hand.
    Idle,
    /// The round is over, so leave.
    Over,
}

/// One worker of a round. Dropping it hands back all records whose outputs are not published.
pub struct Worker {
    client: Client,
    folder: OutputFolder,
    order: Arc<Order>,
    batch_size: usize,
    /// The take that has not ended, and when it began.
    call: Option<(Call, Instant)>,
    shard: Shard,
    staged: Option<(OutputName, File)>,
}

impl Worker {
    /// `order` is from [`Run::enter`](crate::Run::enter).
    pub fn new(
        mut options: Options,
        output: &str,
        order: &[u8],
        batch_size: usize,
    ) -> Result<Self, Error> {
        let order: Order = postcard::from_bytes(order).map_err(|_| {
            Error::Internal("a worker cannot read its order; run one version everywhere".to_owned())
        })?;
        let folder = OutputFolder::new(output).map_err(storage_error)?;
        if block_on(Round::latest(&folder))?.is_none() {
            return Err(Error::InvalidArgument(format!(
                "this worker does not see the run in {output}. All machines must share that folder"
            )));
        }
        options.job.clone_from(&order.round.job);
        (options.auto_commit, options.keeps_columns) = (false, true);
        Ok(Self {
            client: Client::new(options)?,
            folder,
            order: order.into(),
            batch_size,
            call: None,
            shard: Shard::default(),
            staged: None,
        })
    }

    /// The worker's round and inputs.
    pub fn order(&self) -> &Arc<Order> {
        &self.order
    }

    /// Waits for a batch. The wait is brief if the caller has other work: it `has_batches` that are
    /// not added yet, or its file has records to publish.
    pub fn take(&mut self, has_batches: bool) -> Result<Next, Error> {
        let new_call = || (Call::new(0, self.batch_size, Wait::Fill), Instant::now());
        let (mut call, began) = self.call.take().unwrap_or_else(new_call);
        let (asked, has_more_to_do) = (Instant::now(), has_batches || !self.shard.is_empty());
        let next = self.client.wait_for(|machine| {
            let now = self.client.shared.now();
            if self.shard.is_due(machine, 0, now) {
                return Ok(Some(Next::Pending));
            }
            let attempt = machine.take(now, &mut call)?;
            let is_idle = machine.has_run_dry() && began.elapsed() >= IDLE_AFTER;
            Ok(match attempt {
                Attempt::Batch(batch) => Some(Next::Batch(batch)),
                Attempt::Over if machine.master_pass() > Some(0) => Some(Next::Over),
                _ if !has_more_to_do => None,
                Attempt::Over => Some(Next::Idle),
                Attempt::Pending if is_idle => Some(Next::Idle),
                Attempt::Pending => (asked.elapsed() >= POLL_INTERVAL).then_some(Next::Pending),
            })
        });
        match next {
            Err(Error::UnknownJob(_)) => return Ok(Next::Over),
            Ok(Next::Pending | Next::Idle) => self.call = Some((call, began)),
            _ => {}
        }
        next
    }

    /// Adds a batch whose outputs are written. `failures` are the ids that gave no output, with
    /// causes.
    pub fn add(&mut self, batch: &Batch, failures: &[(u64, String)]) {
        let (now, machine) = (self.client.shared.now(), &mut self.client.shared.lock());
        (self.shard).add(&mut machine.machine, &batch.spans, failures, now);
    }

    /// Whether the file, which has this many bytes, should close now.
    pub fn is_file_due(&self, bytes: u64) -> bool {
        let shared = &self.client.shared;
        (self.shard).is_due(&shared.lock().machine, bytes, shared.now())
    }

    /// The schema of all files, in base64: the first that any worker has proposed.
    pub fn agree_on_schema(&self, proposal: &[u8]) -> Result<Vec<u8>, Error> {
        block_on(self.order.round.agree_on_schema(&self.folder, proposal))
    }

    /// Opens the file for the batches that are added from now on.
    pub fn open_file(&mut self) -> Result<&File, Error> {
        let (round, id) = (self.order.round.number, Uuid::new_v4());
        let name = OutputName { round, id };
        let file = self.folder.create(&name.staged()).map_err(storage_error)?;
        Ok(&self.staged.insert((name, file)).1)
    }

    /// What the file's footer must say, or `None` if there is no need for a file.
    pub fn note(&self) -> Option<String> {
        (!self.shard.is_empty()).then(|| self.shard.note(&self.order.inputs))
    }

    /// Commits the records of the finished file, and publishes the file if no other worker
    /// committed any of them first.
    pub fn publish(&mut self, has_rows: bool) -> Result<(), Error> {
        let Some((name, file)) = &self.staged else {
            return Ok(());
        };
        (self.folder.store(&name.staged(), file)).map_err(storage_error)?;
        let (name, spans) = (*name, std::mem::take(&mut self.shard).spans());
        self.staged = None;
        let commit = async || {
            let heartbeat = {
                let machine = &mut self.client.shared.lock().machine;
                machine.ack_spans(&spans);
                machine.flush()
            };
            (self.client).wait_for(|it| Ok(it.confirms(heartbeat)?.then(|| it.counts(&spans))))
        };
        let round = &self.order.round;
        block_on(publish(&self.folder, round, name, has_rows, commit))
    }

    /// A record on which the user's function is known to have succeeded: its id, its chunk and its
    /// place there. If other workers have processed records but committed none, waits for a commit.
    pub fn proven_record(&self) -> Result<Option<(u64, Block, usize)>, Error> {
        let id = loop {
            let has_processed = self.client.status()?.processed > 0;
            let position = self.client.position()?;
            match position.offsets().next() {
                _ if position.pass() > 0 => {
                    return Err(Error::PassFinished("the round is over".to_owned()));
                }
                Some(ids) => break ids.start,
                None if !has_processed => return Ok(None),
                None => thread::sleep(POLL_INTERVAL * 5),
            }
            self.client.run_hooks()?;
        };
        let plan = self.client.plan()?;
        let piece = plan.chunk_holding(id);
        let Some((piece, chunk)) = piece.as_ref().and_then(|it| Some((it, it.chunk.as_ref()?)))
        else {
            return Ok(None);
        };
        let (storage, location) = (&self.client.shared.files.storage, &plan.info().root);
        let indexed = indexed_chunk(chunk, piece.chunk_records);
        let location = chunk.location(location);
        let block = storage.read(&location, chunk.file_size, &chunk.format, &indexed);
        let place = (id - piece.first_id) as usize;
        Ok(Some((id, block.map_err(storage_error)?, place)))
    }

    /// Leaves after an error. The master suspects the batches that are not added of causing it.
    pub fn crash(&self, cause: &str) {
        self.client.crash(cause);
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.folder.stop_waiting();
        if let Some((name, _)) = self.staged.take() {
            // If this fails, the next sweep removes the file.
            OutputFolder::remove(&self.folder, &name.staged()).ok();
        }
    }
}
