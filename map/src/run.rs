//! A launcher with a real folder, a real master and a real clock.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use croupier_client::machine::Millis;
use croupier_client::{Client, Dataset, OnFailure, Options};
use croupier_plan::{Plan, asked_reading, storage_error};
use croupier_proto::v1::{FailedRecord, JobStatus};
use croupier_proto::{Error, Position};
use croupier_records::{OutputFolder, Storage, would_match};
use pollster::block_on;
use prost::Message;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::names::BEAT;
use crate::{BEAT_INTERVAL_MS, Launcher, Master, Outcome, OutputName, Wishes, beat};

/// One call of `map`. Its methods are those of [`Launcher`], and block.
pub struct Run(Launcher<OutputFolder, RealMaster>);

impl Run {
    /// Lists the input, and writes nothing. The name of each round's job starts with `options.job`.
    pub fn new(
        mut options: Options,
        mut dataset: Dataset,
        output: &str,
        overwrite: bool,
    ) -> Result<Self, Error> {
        let folder = Arc::new(OutputFolder::new(output).map_err(storage_error)?);
        (dataset.passes, dataset.temporary) = (Some(1), true);
        options.on_failure = OnFailure::Warn;
        let request = dataset.to_request("")?;
        refuse_output_in_input(&request.patterns, folder.location())?;
        let (format, order) = asked_reading(&request)?;
        let order = (!request.file_order.is_empty()).then_some(order);
        let storage = Storage::default();
        let catalog = storage.catalog(&request.patterns, order, format.as_deref());
        let hash = Sha256::new_with_prefix([u8::from(overwrite)]);
        let wishes = Wishes {
            request: hex::encode(&hash.chain_update(request.encode_to_vec()).finalize()[..12]),
            overwrite,
            files: catalog.map_err(storage_error)?.files,
        };
        let master = RealMaster {
            options,
            dataset,
            client: None,
            storage,
            folder: folder.clone(),
            beating: None,
        };
        Ok(Self(Launcher::new(folder, master, wishes)))
    }

    /// The round's job, and its order for [`Worker::new`](crate::Worker::new).
    pub fn enter(&mut self) -> Result<(String, Vec<u8>), Error> {
        let order = block_on(self.0.enter())?;
        let bytes = postcard::to_stdvec(order).expect("numbers and text always encode");
        Ok((order.round.job.clone(), bytes))
    }

    /// The job's status, for as long as the round goes on.
    pub fn poll(&mut self) -> Result<Option<JobStatus>, Error> {
        block_on(self.0.poll())
    }

    /// The outcome, unless another round is needed.
    pub fn conclude(&mut self) -> Result<Option<Outcome>, Error> {
        block_on(self.0.conclude())
    }
}

fn refuse_output_in_input(patterns: &[String], output: &str) -> Result<(), Error> {
    let (round, id) = (1, Uuid::new_v4());
    let file = format!("{output}/{}", OutputName { round, id }.published(true));
    match patterns.iter().find(|pattern| would_match(pattern, &file)) {
        None => Ok(()),
        Some(pattern) => Err(Error::InvalidArgument(format!(
            "the output folder {output} lies inside the input {pattern}, so the next run would \
             take the outputs for input. Write elsewhere, or narrow the pattern"
        ))),
    }
}

struct RealMaster {
    options: Options,
    dataset: Dataset,
    client: Option<Client>,
    storage: Storage,
    folder: Arc<OutputFolder>,
    /// The thread ends when the sender is dropped.
    beating: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl RealMaster {
    fn client_of(&mut self, job: &str) -> Result<&Client, Error> {
        let client = match self.client.take() {
            Some(client) if client.job() == job => client,
            _ => {
                let mut options = self.options.clone();
                job.clone_into(&mut options.job);
                Client::new(options)?
            }
        };
        Ok(self.client.insert(client))
    }

    /// Returns whether the beating thread was running.
    fn stop_beating(&mut self) -> bool {
        let thread = self.beating.take().map(|(_stop, thread)| thread);
        thread.map(JoinHandle::join).is_some()
    }
}

impl Master for RealMaster {
    async fn create(&mut self, job: &str) -> Result<(), Error> {
        let dataset = self.dataset.clone();
        self.client_of(job)?.set_dataset(&dataset)?;
        // `set_dataset` made the client one of the job's trainers, which a launcher must not be.
        self.client = None;
        Ok(())
    }

    async fn plan(&mut self, job: &str) -> Result<Arc<Plan>, Error> {
        self.client_of(job)?.plan().map(Arc::new)
    }

    async fn restore(&mut self, job: &str, position: Position) -> Result<(), Error> {
        self.client_of(job)?.restore(&position).map(drop)
    }

    async fn status(&mut self, job: &str) -> Result<JobStatus, Error> {
        self.client_of(job)?.status()
    }

    async fn failed(&mut self, job: &str) -> Result<Vec<FailedRecord>, Error> {
        self.client_of(job)?.failed(0)
    }

    async fn delete(&mut self, job: &str) -> Result<(), Error> {
        self.client_of(job)?.delete_job().map(drop)
    }

    fn can_open(&self, location: &str) -> bool {
        self.storage.can_open(location)
    }

    fn new_job_name(&mut self) -> String {
        let id = Uuid::new_v4().simple().to_string();
        format!("{}-{}", self.options.job, &id[..10])
    }

    async fn keep_beating(&mut self, is_on: bool) -> Result<(), Error> {
        if !is_on {
            self.stop_beating();
        } else if self.beating.is_none() {
            beat(&*self.folder, self.now()).await?;
            let (folder, (stop, stopped)) = (self.folder.clone(), mpsc::channel());
            let interval = Duration::from_millis(BEAT_INTERVAL_MS);
            let thread = thread::Builder::new().spawn(move || {
                while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                    // Whatever is wrong with the folder stops the workers too, and they say why.
                    block_on(beat(&*folder, wall_clock())).ok();
                }
            });
            let cannot_start = |error| Error::Internal(format!("cannot start a thread: {error}"));
            self.beating = Some((stop, thread.map_err(cannot_start)?));
        }
        Ok(())
    }

    fn now(&self) -> Millis {
        wall_clock()
    }

    async fn sleep(&mut self, period: Millis) -> Result<(), Error> {
        thread::sleep(Duration::from_millis(period));
        self.options.check_interrupt()
    }
}

impl Drop for RealMaster {
    /// Removes the beat, so that the next run need not wait to see whether this one is alive.
    fn drop(&mut self) {
        self.folder.stop_waiting();
        if self.stop_beating() {
            OutputFolder::remove(&self.folder, BEAT).ok();
        }
    }
}

fn wall_clock() -> Millis {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_1970.as_millis() as Millis
}
