//! The state machine of the ranks as one trainer of a named job. It has no clock, socket or thread.

use croupier_proto::Error;
use croupier_proto::v1::{HeartbeatRequest, HeartbeatResponse};
use rangemap::RangeSet;

use super::leases::Leases;
use super::outcomes::Failures;
use super::sharing::Sharing;
use crate::Place;

/// The ranks' side of the heartbeats.
#[derive(Debug)]
pub struct Machine {
    leases: Leases,
    sharing: Sharing,
    is_urgent: bool,
    is_leaving: bool,
    is_over: bool,
    /// The last heartbeat that was answered.
    confirmed: u64,
    /// The master's last refusal, with the number of the refused heartbeat.
    refusal: Option<(u64, Error)>,
}

impl Machine {
    /// `base` is what every heartbeat says.
    pub fn new(base: HeartbeatRequest) -> Self {
        Self {
            leases: Leases::new(base),
            sharing: Sharing::new(),
            is_urgent: true,
            is_leaving: false,
            is_over: false,
            confirmed: 0,
            refusal: None,
        }
    }

    /// Asks for all of `pass` that is todo. Returns the heartbeat for [`grant`](Self::grant).
    pub fn acquire(&mut self, pass: u64, least: u64) -> u64 {
        self.sharing.acquire(&mut self.leases, pass, least);
        self.flush()
    }

    /// The offsets that the ranks may read. `None` while the ranks must wait, and `Some(None)` once
    /// the pass is over.
    pub fn grant(&mut self, sequence: u64) -> Result<Option<Option<RangeSet<u64>>>, Error> {
        if !self.confirms(sequence)? {
            return Ok(None);
        }
        if self.is_over {
            return Err(Error::Closed("the ranks have left their job".to_owned()));
        }
        let granted = self.sharing.grant(&self.leases).transpose()?;
        // The master must stop counting the ranks as a trainer that waits.
        self.is_urgent |= granted.is_some();
        Ok(granted)
    }

    /// From now on, turns are counted in the lanes of `place`.
    pub fn follow(&mut self, place: Place) {
        if self.leases.pass() == Some(place.pass()) {
            self.sharing.follow(place.lanes, place.cursor);
        }
    }

    /// The turns below `cursor` are consumed, except the `failed` offsets.
    pub fn advance(&mut self, cursor: u64, failed: Failures) {
        self.sharing.advance(cursor, failed);
    }

    /// How many other trainers want a share. Zero means that the grant is lost, so stop soon.
    pub fn share_request(&self) -> Option<u32> {
        self.sharing.share_request()
    }

    /// Hands back the turns from `turn` on.
    pub fn keep_until(&mut self, turn: u64) {
        self.sharing.keep_until(turn);
        self.flush();
    }

    /// The ranks have stopped, and keep the turns below `delivered`. Until the ranks acquire again,
    /// the rest goes to any trainer that asks.
    pub fn pause(&mut self, delivered: u64) {
        self.sharing.pause(delivered);
        self.flush();
    }

    pub(super) fn pass_to_skip(&self) -> Result<Option<u64>, Error> {
        self.sharing.pass_to_skip(&self.leases)
    }

    pub(super) fn forget(&mut self) {
        self.sharing.forget(&mut self.leases);
    }

    /// The next heartbeat hands back all that it does not report, and is the last.
    pub fn leave(&mut self) {
        self.is_leaving = true;
    }

    pub(super) fn stop(&mut self) {
        (self.is_over, self.is_urgent) = (true, true);
    }

    /// Whether the next heartbeat should not wait for a held reply.
    pub fn is_urgent(&self) -> bool {
        self.is_urgent
    }

    /// Asks for a heartbeat at once, and returns its number for [`confirms`](Self::confirms).
    pub fn flush(&mut self) -> u64 {
        self.is_urgent = true;
        self.leases.sequence() + 1
    }

    /// Whether heartbeat `sequence` is answered, and the master has stored all outcomes. Fails if
    /// the master refused.
    pub fn confirms(&mut self, sequence: u64) -> Result<bool, Error> {
        if let Some((_, error)) = self.refusal.as_ref().filter(|(at, _)| *at >= sequence) {
            return Err(error.clone());
        }
        let is_synced = self.sharing.is_synced(&self.leases);
        // Ask for another heartbeat only once the last is answered, or the link would spin.
        self.is_urgent |= !is_synced && self.confirmed == self.leases.sequence();
        Ok(self.is_over || (is_synced && self.confirmed >= sequence))
    }

    /// The next heartbeat, or `None` once the ranks have left. Send one at a time, and stop waiting
    /// for a held reply only when the next heartbeat is urgent.
    pub fn heartbeat(&mut self) -> Option<HeartbeatRequest> {
        if self.is_over {
            return None;
        }
        let mut request = self.sharing.heartbeat(&mut self.leases);
        // A lost heartbeat may have been urgent, so allow a hold only if the last was answered.
        request.hold &= !self.is_urgent && self.confirmed + 1 == request.sequence;
        (request.closing, self.is_urgent) = (self.is_leaving, false);
        Some(request)
    }

    /// Takes the reply to the latest heartbeat.
    pub fn answered(&mut self, request: &HeartbeatRequest, response: HeartbeatResponse) {
        (self.confirmed, self.refusal) = (request.sequence, None);
        let news = self.leases.answered(request, &response);
        match request.closing {
            true => self.stop(),
            false => self.is_urgent |= self.sharing.answered(&self.leases, &news, response),
        }
    }

    pub(super) fn refused(&mut self, error: Error) {
        if matches!(error, Error::UnknownJob(_) | Error::DatasetMismatch(_)) {
            self.sharing.lose(&mut self.leases);
        }
        self.refusal = Some((self.leases.sequence(), error));
    }
}
