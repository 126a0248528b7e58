//! `job=`: the ranks as one trainer of a job that others may share. They lease all that is todo,
//! report in the background, and hand back a part when another trainer asks.

mod heartbeats;
mod leases;
mod machine;
mod outcomes;
mod sharing;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use croupier_client::shared::INTERRUPT_CHECK_INTERVAL;
use croupier_client::{Client, call};
use croupier_proto::v1::{GetPositionRequest, HeartbeatRequest, RestoreRequest, SkipPassRequest};
use croupier_proto::{Error, Position};
use rangemap::RangeSet;
use uuid::Uuid;

use self::heartbeats::Heartbeats;
pub use self::machine::Machine;
pub use self::outcomes::Failures;
use crate::{Place, RankWaits};

/// The longest wait for something that training does not depend on.
pub(crate) const BRIEF_WAIT: Duration = Duration::from_secs(2);

/// The blocking calls around a [`Machine`]. Only one rank has a `NamedJob`.
pub struct NamedJob {
    client: Client,
    link: Arc<Heartbeats>,
    is_closed: AtomicBool,
}

/// What a group may read of a named job's pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    /// All that the group holds and has not consumed.
    pub offsets: RangeSet<u64>,
    /// Whether nothing else of the pass is todo or pending.
    pub is_all: bool,
}

/// How long a wait may last.
#[derive(Clone, Copy)]
enum WaitLimit {
    /// Until an interrupt, or until the master has been away for the client's timeout.
    Full,
    /// Until [`BRIEF_WAIT`] after this time, and not while the master is away.
    Brief(Instant),
}

/// What every heartbeat of a Loader's ranks says.
pub(crate) fn group_heartbeat(client: &Client) -> Result<HeartbeatRequest, Error> {
    Ok(HeartbeatRequest {
        job: client.job(),
        trainer: Uuid::new_v4().to_string(),
        name: client.shared.options.name.clone(),
        group: true,
        fingerprint: client.dataset()?.fingerprint,
        ..HeartbeatRequest::default()
    })
}

impl NamedJob {
    /// Starts the ranks' heartbeats. `client` must have set its data set.
    pub fn new(client: Client, waits: Arc<RankWaits>) -> Result<Self, Error> {
        let machine = Machine::new(group_heartbeat(&client)?);
        let link = Arc::new(Heartbeats::new(client.shared.clone(), machine, waits));
        client.stop_heartbeats();
        let served = link.clone();
        thread::Builder::new()
            .name("croupier-group".to_owned())
            .spawn(|| served.serve())
            .map_err(|error| {
                Error::Internal(format!("cannot start the group's thread: {error}"))
            })?;
        Ok(Self {
            client,
            link,
            is_closed: false.into(),
        })
    }

    /// For the calls that inspect the job. Reading, positions and restores go through the group.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// As [`Machine::follow`].
    pub fn follow(&self, place: Place) {
        self.link.with(|machine| machine.follow(place));
    }

    /// As [`Machine::advance`], without ever waiting.
    pub fn advance(&self, cursor: u64, failed: Failures) {
        let mut mailbox = self.link.mailbox.lock();
        mailbox.cursor = mailbox.cursor.max(Some(cursor));
        mailbox.failed.extend(failed);
    }

    /// Ends the pass, with what is left skipped, unless the grant is lost or all records failed.
    pub fn end_pass(&self) -> Result<(), Error> {
        self.report(WaitLimit::Full)?;
        let pass = self.link.with(|machine| machine.pass_to_skip())?;
        if let Some(pass) = pass {
            let (client, job) = (&self.client, self.client.job());
            call!(client.skip_pass(SkipPassRequest { job, pass }))?;
        }
        self.link.with(Machine::forget);
        Ok(())
    }

    /// Reports all progress, hands back the unread records, and leaves.
    pub fn close(&self) -> Result<(), Error> {
        self.leave(WaitLimit::Full)
    }

    /// Takes all of `pass` that is todo. Waits until the group holds `least` records, or until
    /// nobody else holds any. `None` once the pass is over.
    pub fn acquire(&self, pass: u64, least: u64) -> Result<Option<Grant>, Error> {
        self.report(WaitLimit::Full)?;
        let sequence = self.link.with(|machine| machine.acquire(pass, least));
        let offsets = self.wait(WaitLimit::Full, |machine| machine.grant(sequence));
        let grant = offsets.and_then(|offsets| {
            let Some(offsets) = offsets else {
                return Ok(None);
            };
            let status = self.client.status()?;
            let is_all = status.todo == 0 && status.pending == outcomes::size(&offsets);
            Ok(Some(Grant { offsets, is_all }))
        });
        if !matches!(grant, Ok(Some(_))) {
            self.pause(0);
        }
        grant
    }

    /// As [`Machine::share_request`].
    pub fn share_request(&self) -> Option<u32> {
        self.link.mailbox.lock().share_request
    }

    /// As [`Machine::keep_until`].
    pub fn keep_until(&self, turn: u64) {
        self.link.with(|machine| machine.keep_until(turn));
    }

    /// As [`Machine::pause`].
    pub fn pause(&self, delivered: u64) {
        self.link.with(|machine| machine.pause(delivered));
    }

    /// A summary of the failed records of `pass`, if it has ended with any.
    pub fn failures(&self, pass: u64) -> Result<Option<String>, Error> {
        let mut ledgers = self.client.status()?.ledgers.into_iter();
        let ledger = ledgers.find(|ledger| ledger.pass == pass && ledger.failed > 0);
        Ok(ledger.map(|ledger| ledger.failure_summary()))
    }

    /// Reports all progress, moves the job to `position`, and returns the job's position.
    pub fn restore(&self, position: &Position) -> Result<Position, Error> {
        position.check_dataset(&self.client.dataset()?)?;
        self.report(WaitLimit::Full)?;
        self.link.with(Machine::forget);
        let client = &self.client;
        call!(client.restore(RestoreRequest {
            job: client.job(),
            position: position.to_bytes().into(),
            request_id: Uuid::new_v4().to_string(),
        }))?;
        self.position()
    }

    /// Reports all progress, and returns the job's position.
    pub fn position(&self) -> Result<Position, Error> {
        self.report(WaitLimit::Full)?;
        let (client, job) = (&self.client, self.client.job());
        Position::from_bytes(&call!(client.get_position(GetPositionRequest { job }))?.position)
    }

    /// Waits until the master has stored all that the group has done.
    fn report(&self, limit: WaitLimit) -> Result<(), Error> {
        let sequence = self.link.with(Machine::flush);
        self.wait(limit, |machine| {
            Ok(machine.confirms(sequence)?.then_some(()))
        })
    }

    fn wait<T>(
        &self,
        limit: WaitLimit,
        mut attempt: impl FnMut(&mut Machine) -> Result<Option<T>, Error>,
    ) -> Result<T, Error> {
        let (began, options) = (Instant::now(), &self.client.shared.options);
        loop {
            let is_out_of_time = match limit {
                WaitLimit::Brief(since) => {
                    since.elapsed() >= BRIEF_WAIT || self.link.has_waited(BRIEF_WAIT)
                }
                WaitLimit::Full => {
                    let longest = options.timeout.max(BRIEF_WAIT);
                    began.elapsed() >= longest && self.link.has_waited(longest + BRIEF_WAIT)
                }
            };
            let longest = if is_out_of_time {
                Duration::ZERO
            } else {
                INTERRUPT_CHECK_INTERVAL
            };
            if let Some(result) = self
                .link
                .poll(longest, |machine| attempt(machine).transpose())
            {
                return result;
            }
            if is_out_of_time {
                return Err(self.unanswered());
            }
            if let WaitLimit::Full = limit {
                self.client.run_hooks()?;
            }
        }
    }

    fn leave(&self, limit: WaitLimit) -> Result<(), Error> {
        if self.is_closed.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        let result = self.report(limit).and_then(|()| {
            self.link.with(Machine::leave);
            self.report(limit)
        });
        self.link.with(Machine::stop);
        match result {
            Err(Error::UnknownJob(_) | Error::DatasetMismatch(_)) => Ok(()),
            other => other,
        }
    }

    fn unanswered(&self) -> Error {
        Error::Unavailable(format!(
            "no master answered in time at {}. Start `croupier master`, or check the address",
            self.client.shared.options.addr
        ))
    }
}

impl Drop for NamedJob {
    fn drop(&mut self) {
        self.leave(WaitLimit::Brief(Instant::now())).ok();
        // The client has no heartbeats of its own, so it must not wait for a last one.
        self.client.shared.stop();
    }
}

impl fmt::Debug for NamedJob {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("NamedJob").field(&self.client).finish()
    }
}
