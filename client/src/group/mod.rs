//! A group of ranks as one trainer. It leases all that is todo, and reports in the background.
//!
//! Its job is of one of two kinds. An *own* job only mirrors the group's progress, so that status
//! can show it. A *named* job may be shared with other trainers, and decides what the group reads.

mod leases;
mod link;
mod machine;
mod mirror;
mod progress;
mod sharing;
mod source;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use croupier_plan::Lanes;
use croupier_proto::v1::{
    DeleteJobRequest, GetPositionRequest, HeartbeatRequest, RestoreRequest, SkipPassRequest,
    SourceStatus,
};
use croupier_proto::{Error, Position};
use rangemap::RangeSet;
use uuid::Uuid;

use self::link::Link;
use self::machine::Machine;
use self::source::SourceReport;
use crate::connection::Stub;
use crate::jobs::call;
use crate::shared::INTERRUPT_CHECK_INTERVAL;
use crate::{Client, WaitTimer};

/// The longest wait for something that training does not depend on.
const BRIEF_WAIT: Duration = Duration::from_secs(2);

/// A group's link to its master. One rank has it.
pub struct Group {
    client: Client,
    link: Arc<Link>,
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

impl Group {
    /// `client` has set its data set. A job that is not shared only mirrors the group's progress.
    pub fn new(client: Client, is_shared: bool) -> Result<Self, Error> {
        let base = HeartbeatRequest {
            job: client.job(),
            trainer: Uuid::new_v4().to_string(),
            name: client.shared.options.name.clone(),
            ..HeartbeatRequest::default()
        };
        let machine = Machine::new(base, client.dataset()?, is_shared);
        let link = Arc::new(Link::new(client.shared.clone(), machine, is_shared));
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

    /// From now on the group reads `lanes`, and has consumed `start` and the turns below `cursor`.
    /// An own job is moved there in the background.
    pub fn follow(&self, start: Position, lanes: Arc<Lanes>, cursor: u64) {
        self.link
            .with(|machine| machine.follow(&start, lanes, cursor));
    }

    /// The turns below `cursor` are consumed, except the `failed` offsets.
    pub fn advance(&self, cursor: u64, failed: Vec<(Range<u64>, String)>) {
        {
            let mut mailbox = self.link.mailbox.lock();
            mailbox.cursor = mailbox.cursor.max(Some(cursor));
            mailbox.failed.extend(failed);
        }
        self.pass_on_warning();
    }

    /// The source that an own job stands for has consumed `start` and the turns below `cursor` of
    /// `lanes`. It has read the passes since the last call to their ends, except the `failed`
    /// offsets, which come with their passes. This never waits for the master.
    ///
    /// The job shows as part of a mix from the first call on, so make one even for a source that
    /// never moves. Any move but one forwards needs [`follow`](Self::follow) first.
    pub fn report_source(
        &self,
        start: &Arc<Position>,
        lanes: &Arc<Lanes>,
        cursor: u64,
        failed: Vec<(u64, Range<u64>, String)>,
        status: SourceStatus,
    ) {
        let mut report = SourceReport {
            start: start.clone(),
            lanes: lanes.clone(),
            cursor,
            failed: Default::default(),
        };
        for (pass, offsets, cause) in failed {
            report.add_failure(pass, offsets, cause);
        }
        {
            let mut mailbox = self.link.mailbox.lock();
            let earlier = mailbox.source.take().map(|(report, _)| report);
            mailbox.source = Some((report.after(earlier), status));
        }
        self.pass_on_warning();
    }

    /// From now on each heartbeat carries what `waits` shows.
    pub fn report_waits(&self, waits: Arc<WaitTimer>) {
        self.link.waits.get_or_init(|| waits);
    }

    /// Ends the pass, with what is left skipped. For an own job it waits only briefly, and never
    /// fails. A named job is not skipped if the grant is lost, or if all its records failed.
    pub fn end_pass(&self) -> Result<(), Error> {
        if !self.link.is_shared {
            self.link.with(Machine::end_own_pass);
            self.report(WaitLimit::Brief(Instant::now())).ok();
            self.pass_on_warning();
            return Ok(());
        }
        self.report(WaitLimit::Full)?;
        let pass = self.link.with(|machine| {
            let (sharing, leases) = machine.named()?;
            sharing.pass_to_skip(leases)
        })?;
        if let Some(pass) = pass {
            let (client, job) = (&self.client, self.client.job());
            call!(client.skip_pass(SkipPassRequest { job, pass }))?;
        }
        self.forget()
    }

    /// Reports all, hands back the rest, and leaves. An own job is deleted.
    pub fn close(&self) -> Result<(), Error> {
        self.leave(WaitLimit::Full)
    }

    /// Takes all of `pass` that is todo. Waits until the group holds `least` records, or until
    /// nobody else holds any. `None` once the pass is over.
    pub fn acquire(&self, pass: u64, least: u64) -> Result<Option<Grant>, Error> {
        self.report(WaitLimit::Full)?;
        let sequence = self.link.with(|machine| {
            let (sharing, leases) = machine.named()?;
            sharing.acquire(leases, pass, least);
            Ok::<_, Error>(machine.flush())
        })?;
        let offsets = self.wait(WaitLimit::Full, |machine| {
            if !machine.confirms(sequence)? {
                return Ok(None);
            }
            let (sharing, leases) = machine.named()?;
            let granted = sharing.grant(leases).transpose()?;
            if granted.is_some() {
                // The master must stop counting the group as one that waits.
                machine.flush();
            }
            Ok(granted)
        });
        let grant = offsets.and_then(|offsets| {
            let Some(offsets) = offsets else {
                return Ok(None);
            };
            let status = self.client.status()?;
            let is_all = status.todo == 0 && status.pending == progress::size(&offsets);
            Ok(Some(Grant { offsets, is_all }))
        });
        if !matches!(grant, Ok(Some(_))) {
            self.pause(0);
        }
        grant
    }

    /// How many other trainers want a share. Zero means that the grant is lost, so stop soon.
    pub fn share_request(&self) -> Option<u32> {
        self.link.mailbox.lock().share_request
    }

    /// Hands back the turns from `turn` on.
    pub fn keep_until(&self, turn: u64) {
        self.link.with(|machine| {
            if let Ok((sharing, _)) = machine.named() {
                sharing.keep_until(turn);
                machine.flush();
            }
        });
    }

    /// The caller has stopped, with the turns below `delivered`. Until the next
    /// [`acquire`](Self::acquire), the rest goes to whoever asks.
    pub fn pause(&self, delivered: u64) {
        self.link.with(|machine| {
            if let Ok((sharing, _)) = machine.named() {
                sharing.pause(delivered);
                machine.flush();
            }
        });
    }

    /// Reports all, moves a named job, and returns its position.
    pub fn restore(&self, position: &Position) -> Result<Position, Error> {
        position.check_dataset(&self.client.dataset()?)?;
        self.report(WaitLimit::Full)?;
        self.forget()?;
        let client = &self.client;
        call!(client.restore(RestoreRequest {
            job: client.job(),
            position: position.to_bytes().into(),
            request_id: Uuid::new_v4().to_string(),
        }))?;
        self.position()
    }

    /// Reports all, and returns the job's position.
    pub fn position(&self) -> Result<Position, Error> {
        self.report(WaitLimit::Full)?;
        let (client, job) = (&self.client, self.client.job());
        Position::from_bytes(&call!(client.get_position(GetPositionRequest { job }))?.position)
    }

    fn forget(&self) -> Result<(), Error> {
        self.link.with(|machine| {
            let (sharing, leases) = machine.named()?;
            sharing.forget(leases);
            Ok(())
        })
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
        if !self.link.is_shared {
            self.pass_on_warning();
            self.link.with(Machine::stop);
            // The master removes a job that this fails to delete, once it is abandoned.
            self.delete_job().ok();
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

    fn delete_job(&self) -> Result<(), Error> {
        let (began, job) = (Instant::now(), self.client.job());
        let send = |mut stub: Stub, request| async move { stub.delete_job(request).await };
        let meanwhile = || match began.elapsed() + INTERRUPT_CHECK_INTERVAL < BRIEF_WAIT {
            true => Ok(()),
            false => Err(self.unanswered()),
        };
        let request = DeleteJobRequest { job };
        (self
            .client
            .shared
            .request(BRIEF_WAIT, request, send, meanwhile))
        .map(drop)
    }

    fn unanswered(&self) -> Error {
        Error::Unavailable(format!(
            "no master answered in time at {}. Start `croupier master`, or check the address",
            self.client.shared.options.addr
        ))
    }

    fn pass_on_warning(&self) {
        let warning = self.link.mailbox.lock().warning.take();
        if let Some(warning) = warning {
            self.client.warn(&warning);
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.leave(WaitLimit::Brief(Instant::now())).ok();
        // The client has no heartbeats of its own, so it must not wait for a last one.
        self.client.shared.stop();
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Group").field(&self.client).finish()
    }
}
