//! The thread that sends the ranks' heartbeats, and what it shares with their caller.

use std::sync::Arc;
use std::time::{Duration, Instant};

use croupier_client::connection::Stub;
use croupier_client::shared::Shared;
use croupier_proto::Error;
use croupier_proto::v1::{HeartbeatRequest, HeartbeatResponse};
use croupier_records::sync::{Condvar, Mutex};
use tokio::sync::Notify;
use tonic::{Response, Status};

use super::machine::Machine;
use super::outcomes::Failures;
use crate::RankWaits;

/// The pause between calls. A master answers at once for as long as another trainer wants a share.
const LINGER: Duration = Duration::from_millis(50);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);

/// The state that a training step touches. It has its own lock, because a large report keeps the
/// machine's lock for long.
#[derive(Default)]
pub(super) struct Mailbox {
    pub cursor: Option<u64>,
    pub failed: Failures,
    pub share_request: Option<u32>,
    /// When the first call that is still unanswered was made.
    pub unanswered_since: Option<Instant>,
    is_urgent: bool,
}

pub(super) struct Heartbeats {
    shared: Arc<Shared>,
    /// Lock the machine before the mailbox, never after.
    machine: Mutex<Machine>,
    pub mailbox: Mutex<Mailbox>,
    waits: Arc<RankWaits>,
    /// Signalled when a call to the master ends.
    news: Condvar,
    /// Signalled when a heartbeat is urgent. The `Condvar` ends the pause between calls, and the
    /// `Notify` ends the wait for a held reply.
    urgency: (Condvar, Notify),
}

impl Heartbeats {
    pub fn new(shared: Arc<Shared>, machine: Machine, waits: Arc<RankWaits>) -> Self {
        Self {
            shared,
            machine: Mutex::new(machine),
            mailbox: Mutex::default(),
            waits,
            news: Condvar::default(),
            urgency: Default::default(),
        }
    }

    /// Runs `action` on the machine, after telling the machine of the steps in the mailbox.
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
        let (cursor, failed) = {
            let mut mailbox = self.mailbox.lock();
            let failed = std::mem::take(&mut mailbox.failed);
            (mailbox.cursor.take(), failed)
        };
        if let Some(cursor) = cursor {
            machine.advance(cursor, failed);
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
        while let Some(mut request) = self.with(Machine::heartbeat) {
            (self.mailbox.lock().unanswered_since).get_or_insert_with(Instant::now);
            request.waits = self.waits.timer.status();
            let (this, timeout) = (self.clone(), self.shared.attempt_timeout());
            let send = move |stub, request| this.clone().heartbeat(stub, request);
            let pause = match (self.shared).request(timeout, request.clone(), send, || Ok(())) {
                Ok(response) => {
                    self.mailbox.lock().unanswered_since = None;
                    self.with(|machine| machine.answered(&request, response));
                    LINGER
                }
                Err(Error::Interrupted(_)) => continue,
                Err(Error::Closed(_)) => break,
                Err(error) => {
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
}
