//! All that a group's link decides. It has no clock, socket or thread.

use std::sync::Arc;

use croupier_plan::Lanes;
use croupier_proto::v1::{DatasetInfo, HeartbeatRequest, HeartbeatResponse, SourceStatus};
use croupier_proto::{Error, Position};

use super::leases::Leases;
use super::mirror::{Call, Mirror};
use super::progress::Failures;
use super::sharing::Sharing;
use super::source::SourceReport;

#[derive(Debug)]
enum Role {
    Own(Mirror),
    Named(Sharing),
    /// The group has left, or its own job is gone.
    Over,
}

#[derive(Debug)]
pub(super) struct Machine {
    leases: Leases,
    role: Role,
    /// Every heartbeat carries it, since the master does not store it.
    source: Option<SourceStatus>,
    is_urgent: bool,
    is_leaving: bool,
    /// The last heartbeat that was answered.
    confirmed: u64,
    /// The last refusal, and the heartbeat that it came at.
    refusal: Option<(u64, Error)>,
}

impl Machine {
    /// `base` names the job and the trainer.
    pub fn new(base: HeartbeatRequest, dataset: DatasetInfo, is_shared: bool) -> Self {
        Self {
            leases: Leases::new(HeartbeatRequest {
                group: true,
                fingerprint: dataset.fingerprint.clone(),
                ..base
            }),
            role: match is_shared {
                true => Role::Named(Sharing::new()),
                false => Role::Own(Mirror::new(dataset)),
            },
            source: None,
            is_urgent: true,
            is_leaving: false,
            confirmed: 0,
            refusal: None,
        }
    }

    pub fn follow(&mut self, start: &Position, lanes: Arc<Lanes>, cursor: u64) {
        match &mut self.role {
            Role::Own(mirror) => {
                mirror.follow(start, lanes, cursor);
                self.is_urgent = true;
            }
            Role::Named(sharing) if self.leases.pass() == Some(start.pass()) => {
                sharing.follow(lanes, cursor);
            }
            Role::Named(_) | Role::Over => {}
        }
    }

    pub fn advance(&mut self, cursor: u64, failed: Failures) {
        match &mut self.role {
            Role::Own(mirror) => mirror.advance(cursor, failed),
            Role::Named(sharing) => sharing.advance(cursor, failed),
            Role::Over => {}
        }
    }

    pub fn report_source(&mut self, report: SourceReport, status: SourceStatus) {
        if let Role::Own(mirror) = &mut self.role {
            mirror.report_source(report);
            self.source = Some(status);
        }
    }

    pub fn end_own_pass(&mut self) {
        if let Role::Own(mirror) = &mut self.role {
            mirror.end_pass();
        }
    }

    /// The part that only a named job has.
    pub fn named(&mut self) -> Result<(&mut Sharing, &mut Leases), Error> {
        match &mut self.role {
            Role::Named(sharing) => Ok((sharing, &mut self.leases)),
            Role::Own(_) => Err(Error::InvalidArgument(
                "only a named job can be shared".to_owned(),
            )),
            Role::Over => Err(Error::Closed("the group has left its job".to_owned())),
        }
    }

    pub fn share_request(&self) -> Option<u32> {
        match &self.role {
            Role::Named(sharing) => sharing.share_request(),
            Role::Own(_) | Role::Over => None,
        }
    }

    /// The next heartbeat hands back all that it does not report, and is the last.
    pub fn leave(&mut self) {
        self.is_leaving = true;
    }

    pub fn stop(&mut self) {
        self.role = Role::Over;
        self.is_urgent = true;
    }

    pub fn is_over(&self) -> bool {
        matches!(self.role, Role::Over)
    }

    /// Whether the next call should not wait for a held reply.
    pub fn is_urgent(&self) -> bool {
        self.is_urgent
    }

    /// Asks for a heartbeat at once, and returns its number for [`confirms`](Self::confirms).
    pub fn flush(&mut self) -> u64 {
        self.is_urgent = true;
        self.leases.sequence() + 1
    }

    /// Whether that heartbeat is answered, and all is stored. Fails if the master refused.
    pub fn confirms(&mut self, sequence: u64) -> Result<bool, Error> {
        if let Some((_, error)) = self.refusal.as_ref().filter(|(at, _)| *at >= sequence) {
            return Err(error.clone());
        }
        let is_synced = match &self.role {
            Role::Own(mirror) => mirror.is_synced(&self.leases),
            Role::Named(sharing) => sharing.is_synced(&self.leases),
            Role::Over => return Ok(true),
        };
        // Ask for another heartbeat only once the last is answered, or the link would spin.
        self.is_urgent |= !is_synced && self.confirmed == self.leases.sequence();
        Ok(is_synced && self.confirmed >= sequence)
    }

    /// Make one call at a time, and give up on a held one only for one that is urgent.
    pub fn next_call(&mut self) -> Option<Call> {
        let mut call = match &mut self.role {
            Role::Own(mirror) => mirror.next_call(&mut self.leases),
            Role::Named(sharing) => Call::Heartbeat(sharing.heartbeat(&mut self.leases).into()),
            Role::Over => return None,
        };
        if let Call::Heartbeat(request) = &mut call {
            // Until one is answered, what was urgent in a lost heartbeat is urgent in the next.
            request.hold &= !self.is_urgent && self.confirmed + 1 == request.sequence;
            request.closing = self.is_leaving;
            request.source.clone_from(&self.source);
        }
        self.is_urgent = false;
        Some(call)
    }

    pub fn answered(&mut self, request: &HeartbeatRequest, response: HeartbeatResponse) {
        (self.confirmed, self.refusal) = (request.sequence, None);
        let news = self.leases.answered(request, &response);
        match &mut self.role {
            _ if request.closing => self.stop(),
            Role::Own(mirror) => {
                mirror.job_pass = response.standing.map(|standing| standing.pass);
                // A tiny source of a mix ends passes faster than they are reported, so its job is
                // never in sync. Its heartbeats keep their usual pace.
                self.is_urgent |=
                    self.source.is_none() && !mirror.is_synced(&self.leases) && !request.hold;
            }
            Role::Named(sharing) => {
                self.is_urgent |= sharing.answered(&self.leases, &news, response);
            }
            Role::Over => {}
        }
    }

    /// A restore or a skip has left the group's own job in `pass`.
    pub fn moved(&mut self, pass: u64) {
        if let Role::Own(mirror) = &mut self.role {
            mirror.moved(pass);
        }
        self.is_urgent = true;
    }

    pub fn refused(&mut self, error: Error) {
        let is_gone = matches!(error, Error::UnknownJob(_) | Error::DatasetMismatch(_));
        match &mut self.role {
            Role::Own(_) if is_gone => self.stop(),
            Role::Named(sharing) if is_gone => sharing.lose(&mut self.leases),
            _ => {}
        }
        self.refusal = Some((self.leases.sequence(), error));
    }
}
