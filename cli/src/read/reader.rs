//! The loop of a built-in trainer. A batch is acknowledged only after its sink has taken it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use croupier_client::{Batch, Client, Error, OnFailure, Options, Wait};

use crate::exit::Exit;
use crate::stop::Stop;

/// Batches are small, because records in hand repeat after a crash and cannot go to idle trainers.
const BATCH_RECORDS: usize = 256;

/// Where a reader's records go.
pub trait Sink {
    fn take(&mut self, batch: &Batch) -> anyhow::Result<()>;
    fn end_pass(&mut self, pass: u64) -> anyhow::Result<()>;
}

pub struct Reader {
    client: Arc<Client>,
    stop: Arc<Stop>,
    /// The signal that ended the reading must not also interrupt the last report.
    closing: Arc<AtomicBool>,
}

impl Reader {
    pub fn new(mut options: Options, stop: &Arc<Stop>) -> Result<Reader, Error> {
        // Only warn of failed records, since the exit status reports them.
        options.on_failure = OnFailure::Warn;
        let closing = Arc::new(AtomicBool::new(false));
        options.interrupted = Some(Arc::new({
            let (stop, closing) = (stop.clone(), closing.clone());
            move || stop.signal().is_some() && !closing.load(Ordering::Relaxed)
        }));
        Ok(Reader {
            client: Arc::new(Client::new(options)?),
            stop: stop.clone(),
            closing,
        })
    }

    pub fn client(&self) -> &Arc<Client> {
        &self.client
    }

    /// Reads until the job's pass is `until`, or a signal comes.
    pub fn read(&self, until: u64, sink: &mut impl Sink) -> anyhow::Result<()> {
        for pass in self.client.passes(until) {
            let pass = pass?;
            while let Some(batch) = self.client.take(pass, BATCH_RECORDS, Wait::Any)? {
                sink.take(&batch)?;
                if self.stop.signal().is_some() {
                    return Ok(());
                }
            }
            sink.end_pass(pass)?;
        }
        Ok(())
    }

    /// Hands back what is unread, and says how the reading ended.
    pub fn finish(&self, outcome: anyhow::Result<()>) -> anyhow::Result<Exit> {
        self.closing.store(true, Ordering::Relaxed);
        match outcome {
            Ok(()) => self.client.close()?,
            Err(error) => {
                self.client.abort();
                let interrupted = matches!(error.downcast_ref(), Some(Error::Interrupted(_)));
                let pipe_closed =
                    error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe);
                if !interrupted && !pipe_closed {
                    return Err(error);
                }
            }
        }
        Ok(match self.stop.signal() {
            Some(signal) => Exit::Signal(signal),
            None if self.client.failed_passes().is_empty() => Exit::Done,
            None => Exit::FailedTasks,
        })
    }
}
