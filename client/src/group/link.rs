//! The thread that makes a group's calls, and what it shares with the group's caller.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use croupier_proto::Error;
use croupier_proto::v1::{
    HeartbeatRequest, HeartbeatResponse, RestoreRequest, SkipPassRequest, SourceStatus,
};
use croupier_records::sync::{Condvar, Mutex};
use tokio::sync::Notify;
use tonic::{Response, Status};
use uuid::Uuid;

use super::machine::Machine;
use super::mirror::Call;
use super::progress::Failures;
use super::source::SourceReport;
use crate::WaitTimer;
use crate::connection::Stub;
use crate::shared::Shared;

/// The pause between calls. A master answers at once for as long as another trainer wants a share.
const LINGER: Duration = Duration::from_millis(50);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);
/// An own job's master may be away for this long without a warning.
const QUIET_OUTAGE: Duration = Duration::from_secs(5);

/// What a training step touches. It is apart from the machine, which a large report keeps busy.
#[derive(Default)]
pub(super) struct Mailbox {
    pub cursor: Option<u64>,
    pub failed: Failures,
    pub source: Option<(SourceReport, SourceStatus)>,
    pub share_request: Option<u32>,
    /// For the caller to pass on.
    pub warning: Option<String>,
    has_warned: bool,
    /// When the first call that is still unanswered was made.
    pub unanswered_since: Option<Instant>,
    is_urgent: bool,
}

pub(super) struct Link {
    shared: Arc<Shared>,
    pub is_shared: bool,
    /// Locked before the mailbox.
    machine: Mutex<Machine>,
    pub mailbox: Mutex<Mailbox>,
    pub waits: OnceLock<Arc<WaitTimer>>,
    /// A call has ended.
    news: Condvar,
    /// A call is urgent: for the thread between calls, and during a held one.
    urgency: (Condvar, Notify),
}

impl Link {
    pub fn new(shared: Arc<Shared>, machine: Machine, is_shared: bool) -> Self {
        Self {
            shared,
            is_shared,
            machine: Mutex::new(machine),
            mailbox: Mutex::default(),
            waits: OnceLock::new(),
            news: Condvar::default(),
            urgency: Default::default(),
        }
    }

    /// Runs `action` on a machine that knows of all steps so far.
    pub fn with<T>(&self, action: impl FnOnce(&mut Machine) -> T) -> T {
        self.run(&mut self.machine.lock(), action)
    }

    /// Tries `attempt`, and if it has no result, waits for the end of a call or for `longest`.
    pub fn poll<T>(
        &self,
        longest: Duration,
        attempt: impl FnOnce(&mut Machine) -> Option<T>,
    ) -> Option<T> {
        let mut machine = self.machine.lock();
        let result = self.run(&mut machine, attempt);
        if result.is_none() {
            self.news.wait_for(&mut machine, longest);
        }
        result
    }

    fn run<T>(&self, machine: &mut Machine, action: impl FnOnce(&mut Machine) -> T) -> T {
        let (cursor, failed, source) = {
            let mut mailbox = self.mailbox.lock();
            let failed = std::mem::take(&mut mailbox.failed);
            (mailbox.cursor.take(), failed, mailbox.source.take())
        };
        if let Some(cursor) = cursor {
            machine.advance(cursor, failed);
        }
        if let Some((report, status)) = source {
            machine.report_source(report, status);
        }
        let result = action(machine);
        let mut mailbox = self.mailbox.lock();
        (mailbox.share_request, mailbox.is_urgent) = (machine.share_request(), machine.is_urgent());
        if mailbox.is_urgent {
            self.urgency.0.notify_one();
            self.urgency.1.notify_one();
        }
        result
    }

    pub fn serve(self: Arc<Self>) {
        while let Some(call) = self.with(Machine::next_call) {
            (self.mailbox.lock().unanswered_since).get_or_insert_with(Instant::now);
            let pause = match self.make(call) {
                Ok(()) => LINGER,
                Err(Error::Interrupted(_)) => continue,
                Err(Error::Closed(_)) => break,
                Err(_) if self.with(|machine| machine.is_over()) => break,
                Err(error) => {
                    self.warn(&error.to_string());
                    self.with(|machine| machine.refused(error));
                    PAUSE_AFTER_REFUSAL
                }
            };
            self.news.notify_all();
            let mut machine = self.machine.lock();
            if !machine.is_urgent() {
                self.urgency.0.wait_for(&mut machine, pause);
            }
        }
        self.with(Machine::stop);
        self.news.notify_all();
    }

    fn make(self: &Arc<Self>, call: Call) -> Result<(), Error> {
        let job = self.shared.options.job.clone();
        let pass = match call {
            Call::Heartbeat(mut request) => {
                request.waits = self.waits.get().and_then(|waits| waits.status());
                let link = self.clone();
                let send = move |stub, request| link.clone().heartbeat(stub, request);
                let response = self.request((*request).clone(), send)?;
                self.with(|machine| machine.answered(&request, response));
                return Ok(());
            }
            Call::Restore(position) => {
                let request = RestoreRequest {
                    job,
                    position: position.to_bytes().into(),
                    request_id: Uuid::new_v4().to_string(),
                };
                let send = |mut stub: Stub, request| async move { stub.restore(request).await };
                self.request(request, send)?.pass
            }
            Call::SkipPass(pass) => {
                let send = |mut stub: Stub, request| async move { stub.skip_pass(request).await };
                self.request(SkipPassRequest { job, pass }, send)?.pass
            }
        };
        self.with(|machine| machine.moved(pass));
        Ok(())
    }

    fn request<R, T, F>(
        &self,
        request: R,
        send: impl Fn(Stub, R) -> F + Send + Sync + 'static,
    ) -> Result<T, Error>
    where
        R: Clone + Send + Sync + 'static,
        T: Send + 'static,
        F: Future<Output = Result<Response<T>, Status>> + Send,
    {
        let meanwhile = || {
            if self.has_waited(QUIET_OUTAGE) {
                self.warn(&format!(
                    "no master answers at {}",
                    self.shared.options.addr
                ));
            }
            Ok(())
        };
        let attempt_timeout = self.shared.attempt_timeout();
        let reply = self
            .shared
            .request(attempt_timeout, request, send, meanwhile)?;
        self.mailbox.lock().unanswered_since = None;
        Ok(reply)
    }

    /// Gives `Interrupted` if the master may hold the reply and the next call is urgent.
    async fn heartbeat(
        self: Arc<Self>,
        mut stub: Stub,
        request: HeartbeatRequest,
    ) -> Result<Response<HeartbeatResponse>, Status> {
        let hold = request.hold;
        // An overtaken request runs to its end in its own task. Cancelling it would reset its
        // HTTP/2 stream, and servers close a connection that resets many.
        let exchange = tokio::spawn(async move { stub.heartbeat(request).await });
        let urgency = async {
            while !self.mailbox.lock().is_urgent {
                self.urgency.1.notified().await;
            }
        };
        tokio::select! {
            biased;
            reply = exchange => reply.unwrap_or_else(|error| Err(Status::unavailable(error.to_string()))),
            () = urgency, if hold => Err(Error::Interrupted("overtaken".to_owned()).into()),
        }
    }

    /// Whether no call has been answered for `long`.
    pub fn has_waited(&self, long: Duration) -> bool {
        let since = self.mailbox.lock().unanswered_since;
        since.is_some_and(|since| since.elapsed() >= long)
    }

    /// An own job's troubles are told once. A named job's reach its caller as errors.
    fn warn(&self, cause: &str) {
        let mut mailbox = self.mailbox.lock();
        if !self.is_shared && !std::mem::replace(&mut mailbox.has_warned, true) {
            mailbox.warning = Some(format!(
                "cannot report progress to job {:?}, so its status is out of date; training goes on: {cause}",
                self.shared.options.job
            ));
        }
    }
}
