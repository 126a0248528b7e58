//! A job that only shows a Loader's progress. Each report holds the whole state, so any report can
//! be lost or repeated, and training never depends on the master.

mod backlog;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use croupier_client::Client;
use croupier_client::connection::Stub;
use croupier_client::shared::{INTERRUPT_CHECK_INTERVAL, Shared};
use croupier_proto::Error;
use croupier_proto::v1::{DeleteJobRequest, HeartbeatRequest, SourceStatus};
use croupier_records::sync::{Condvar, Mutex};

use self::backlog::Backlog;
use crate::RankWaits;
use crate::link::{Failure, Place};
use crate::named_job::{BRIEF_WAIT, group_heartbeat};

const REPORT_INTERVAL: Duration = Duration::from_millis(500);
/// The master may be away for this long without a warning.
const QUIET_OUTAGE: Duration = Duration::from_secs(5);

/// A Loader's own job, which gets reports from a background thread. Dropping it deletes the job.
pub struct OwnJob {
    client: Client,
    reporter: Arc<Reporter>,
}

struct Reporter {
    shared: Arc<Shared>,
    waits: Arc<RankWaits>,
    state: Mutex<Outbox>,
    changed: Condvar,
}

struct Outbox {
    backlog: Backlog,
    /// The latest heartbeat, without its reports.
    heartbeat: HeartbeatRequest,
    is_urgent: bool,
    is_over: bool,
    /// When the first report that is still unanswered was made.
    unanswered_since: Option<Instant>,
    /// A warning for the caller's thread to show. A job warns only once.
    warning: Option<String>,
    has_warned: bool,
}

impl OwnJob {
    /// Starts the reporting thread. `client` must have set its data set.
    pub fn new(client: Client, waits: Arc<RankWaits>) -> Result<Self, Error> {
        let state = Outbox {
            backlog: Backlog::new(client.dataset()?.records),
            heartbeat: group_heartbeat(&client)?,
            is_urgent: false,
            is_over: false,
            unanswered_since: None,
            warning: None,
            has_warned: false,
        };
        client.stop_heartbeats();
        let reporter = Arc::new(Reporter {
            shared: client.shared.clone(),
            waits,
            state: Mutex::new(state),
            changed: Condvar::default(),
        });
        let served = reporter.clone();
        thread::Builder::new()
            .name("croupier-report".to_owned())
            .spawn(|| served.serve())
            .map_err(|error| Error::Internal(format!("cannot start a thread: {error}")))?;
        Ok(Self { client, reporter })
    }

    /// For the calls that inspect the job.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The Loader has jumped to `place`, from wherever it stood.
    pub fn move_to(&self, place: Place) {
        self.reporter.state.lock().backlog.move_to(place);
    }

    /// The Loader has read on to `place`. A `source` shows the job as part of a mix.
    pub fn advance(&self, place: Place, failed: Vec<Failure>, source: Option<SourceStatus>) {
        let mut state = self.reporter.state.lock();
        state.backlog.advance(place, failed);
        state.heartbeat.source = source;
        let warning = state.warning.take();
        drop(state);
        warning.inspect(|warning| self.client.warn(warning));
    }

    /// Ends the pass, and waits briefly until the master shows that.
    pub fn end_pass(&self) {
        let (began, mut state) = (Instant::now(), self.reporter.state.lock());
        state.backlog.end_pass();
        state.is_urgent = true;
        self.reporter.changed.notify_all();
        while state.backlog.has_ended_passes()
            && !state.is_over
            && (state.unanswered_since.unwrap_or(began).min(began)).elapsed() < BRIEF_WAIT
        {
            (self.reporter.changed).wait_for(&mut state, INTERRUPT_CHECK_INTERVAL);
        }
        let warning = state.warning.take();
        drop(state);
        warning.inspect(|warning| self.client.warn(warning));
    }

    /// Deletes the job. If that fails, the master removes it once it is abandoned.
    pub fn close(&self) {
        let mut state = self.reporter.state.lock();
        let (was_over, warning) = (
            std::mem::replace(&mut state.is_over, true),
            state.warning.take(),
        );
        drop(state);
        self.reporter.changed.notify_all();
        warning.inspect(|warning| self.client.warn(warning));
        if was_over {
            return;
        }
        let (began, job) = (Instant::now(), self.client.job());
        let send = |mut stub: Stub, request| async move { stub.delete_job(request).await };
        let meanwhile = || match began.elapsed() + INTERRUPT_CHECK_INTERVAL < BRIEF_WAIT {
            true => Ok(()),
            false => Err(Error::Interrupted("the master is away".to_owned())),
        };
        let shared = &self.client.shared;
        (shared.request(BRIEF_WAIT, DeleteJobRequest { job }, send, meanwhile)).ok();
    }
}

impl Reporter {
    fn serve(self: Arc<Self>) {
        loop {
            (self.state.lock().unanswered_since).get_or_insert_with(Instant::now);
            // Each attempt makes its report afresh, so the first after an outage is up to date.
            let reporter = self.clone();
            let send = move |mut stub: Stub, ()| {
                let (request, sent) = reporter.report();
                async move { Ok(stub.heartbeat(request).await?.map(|_| sent)) }
            };
            let timeout = self.shared.attempt_timeout();
            let outcome = self
                .shared
                .request(timeout, (), send, || self.keep_waiting());
            let mut state = self.state.lock();
            match outcome {
                Ok(sent) => {
                    state.backlog.confirm(&sent);
                    state.unanswered_since = None;
                }
                Err(_) if state.is_over => {}
                Err(error) => {
                    self.warn(&mut state, &error.to_string());
                    state.is_over = matches!(
                        error,
                        Error::UnknownJob(_) | Error::DatasetMismatch(_) | Error::Closed(_)
                    );
                }
            }
            self.changed.notify_all();
            if !state.is_urgent && !state.is_over {
                self.changed.wait_for(&mut state, REPORT_INTERVAL);
            }
            if state.is_over {
                return;
            }
        }
    }

    fn report(&self) -> (HeartbeatRequest, Backlog) {
        let (mut request, backlog) = {
            let mut state = self.state.lock();
            state.is_urgent = false;
            state.heartbeat.sequence += 1;
            (state.heartbeat.clone(), state.backlog.clone())
        };
        (request.progress, request.waits) = (backlog.reports(), self.waits.timer.status());
        (request, backlog)
    }

    fn keep_waiting(&self) -> Result<(), Error> {
        let mut state = self.state.lock();
        if (state.unanswered_since).is_some_and(|since| since.elapsed() >= QUIET_OUTAGE) {
            let cause = format!("no master answers at {}", self.shared.options.addr);
            self.warn(&mut state, &cause);
        }
        match state.is_over {
            true => Err(Error::Closed("the Loader is closed".to_owned())),
            false => Ok(()),
        }
    }

    fn warn(&self, state: &mut Outbox, cause: &str) {
        if !std::mem::replace(&mut state.has_warned, true) {
            state.warning = Some(format!(
                "cannot report progress to job {:?}, so its status is out of date; training goes \
                 on: {cause}",
                self.shared.options.job
            ));
        }
    }
}

impl Drop for OwnJob {
    fn drop(&mut self) {
        self.close();
        // The client has no heartbeats of its own, so it must not wait for a last one.
        self.client.shared.stop();
    }
}

impl std::fmt::Debug for OwnJob {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("OwnJob").field(&self.client).finish()
    }
}
