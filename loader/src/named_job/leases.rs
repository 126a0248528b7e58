//! The leases of a *group*, which is all ranks of one Loader, and the heartbeats that report on
//! them. Each lease is a set of offsets.
//!
//! A lease keeps its offsets until the master has confirmed their outcomes, so any heartbeat may
//! be lost, repeated or overtaken.

use std::collections::BTreeMap;
use std::ops::Range;

use croupier_proto::limits;
use croupier_proto::v1::{
    Damage, DamageKind, HeartbeatRequest, HeartbeatResponse, LeaseReport, Standing, Verdict,
};
use rangemap::RangeSet;

use super::outcomes::{Outcome, Outcomes};

/// The most ranges in one heartbeat. They fit in a request even if each has the longest cause.
const REPORTED_RANGES: usize = 20_000;

#[derive(Debug, Default)]
pub(super) struct Leases {
    held: BTreeMap<u64, RangeSet<u64>>,
    /// What every heartbeat says, and the counters.
    base: HeartbeatRequest,
    /// Whether the last answer left nothing that the group could still be dealt.
    has_all_leases: bool,
}

/// What an answer has changed.
#[derive(Debug, Default)]
pub(super) struct News {
    pub has_lost: bool,
    /// No earlier lease is left, as after a restore.
    pub has_lost_all: bool,
    /// The offsets of each new lease, and whether the group had lost them itself.
    pub dealt: Vec<(RangeSet<u64>, bool)>,
}

impl Leases {
    pub fn new(base: HeartbeatRequest) -> Self {
        Self {
            base,
            ..Self::default()
        }
    }

    pub fn pass(&self) -> Option<u64> {
        self.base.pass
    }

    /// The number of the last heartbeat that was made.
    pub fn sequence(&self) -> u64 {
        self.base.sequence
    }

    pub fn standing(&self) -> Option<Standing> {
        self.base.seen
    }

    pub fn has_all_leases(&self) -> bool {
        self.has_all_leases
    }

    pub fn is_full(&self) -> bool {
        self.held.len() >= limits::LEASES
    }

    /// Drops all leases, which the master then takes back, and accepts only those of `pass`.
    pub fn switch_pass(&mut self, pass: Option<u64>) {
        self.held.clear();
        (self.base.pass, self.has_all_leases) = (pass, false);
    }

    pub fn ranges(&self) -> impl Iterator<Item = &Range<u64>> {
        self.held.values().flat_map(RangeSet::iter)
    }

    pub fn has_unreported(&self, outcomes: &Outcomes) -> bool {
        self.ranges()
            .any(|range| outcomes.by_offset.overlaps(range))
    }

    /// The next heartbeat. It lists outcomes by offset, so a partial report splits no range in two.
    pub fn heartbeat(&mut self, outcomes: &Outcomes, wants: bool) -> HeartbeatRequest {
        self.base.sequence += 1;
        let mut room = REPORTED_RANGES;
        let reports = self.held.iter().map(|(&id, offsets)| {
            let mut report = LeaseReport {
                id,
                ..LeaseReport::default()
            };
            let parts = offsets.iter().flat_map(|range| outcomes.within(range));
            for (part, outcome) in parts.take(room) {
                room -= 1;
                match outcome {
                    Outcome::Consumed => report.consumed.push(part.into()),
                    Outcome::HandedBack => report.handed_back.push(part.into()),
                    Outcome::Failed(cause) => report.damaged.push(Damage {
                        span: Some(part.into()),
                        cause: cause.to_string(),
                        kind: DamageKind::GivenUp.into(),
                    }),
                }
            }
            report
        });
        let leases = reports.collect();
        HeartbeatRequest {
            leases,
            want: u32::from(wants) * limits::LEASES_PER_REPLY as u32,
            hold: room > 0,
            ..self.base.clone()
        }
    }

    pub fn answered(&mut self, request: &HeartbeatRequest, response: &HeartbeatResponse) -> News {
        let mut news = News::default();
        for id in &response.lost {
            news.has_lost |= self.held.remove(id).is_some();
        }
        for report in &request.leases {
            let Some(offsets) = self.held.get_mut(&report.id) else {
                continue;
            };
            let failed = report
                .damaged
                .iter()
                .filter_map(|damage| damage.span.as_ref());
            for span in failed.chain(&report.consumed).chain(&report.handed_back) {
                offsets.remove((*span).into());
            }
        }
        self.held.retain(|_, offsets| !offsets.is_empty());
        news.has_lost_all = news.has_lost && self.held.is_empty();
        for lease in &response.leases {
            if lease.id <= self.base.newest_lease {
                continue;
            }
            self.base.newest_lease = lease.id;
            if self.pass() == Some(lease.pass) {
                let ranges =
                    (lease.spans.iter()).map(|span| span.start..span.end.min(limits::RECORDS));
                let offsets: RangeSet<_> = ranges.filter(|range| !range.is_empty()).collect();
                self.held.insert(lease.id, offsets.clone());
                news.dealt.push((offsets, lease.regained));
            }
        }
        self.held.retain(|_, offsets| !offsets.is_empty());
        self.base.seen = response.standing;
        let has_more = response.standing.unwrap_or_default().verdict() == Verdict::Dealing
            && !response.leases.is_empty();
        self.has_all_leases = request.want > 0
            && request.pass == self.pass()
            && response.lost.is_empty()
            && !has_more;
        news
    }
}
