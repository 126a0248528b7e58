//! Deals to groups of ranks, which take all of todo as one lease and share it out themselves.

use croupier_proto::limits;
use croupier_proto::v1::Lease;
use uuid::Uuid;

use super::job::{Job, Step};
use super::state::LeaseChange;

/// The most separate ranges that a group is dealt. Any position has fewer gaps.
pub(super) const GROUP_RANGES: usize = 2 * limits::RANGES;

impl Job {
    /// Gives what other trainers have left to the group that has waited longest.
    pub(super) fn deal_to_groups(&mut self, step: &mut Step) {
        if self.state().todo().next().is_none() {
            return;
        }
        let pass = self.state().pass();
        let wanting = self.to_deal_to().into_iter().filter_map(|id| {
            let trainer = self.trainers.get(&id)?;
            let is_ready =
                trainer.group && trainer.wants(pass) && self.lost_leases(id).next().is_none();
            is_ready.then_some((trainer.blocked_since.unwrap_or(u64::MAX), id))
        });
        let mut line: Vec<_> = wanting.collect();
        line.sort_unstable();
        for (_, trainer) in line {
            self.grant_all(step, trainer);
        }
    }

    fn grant_all(&mut self, step: &mut Step, trainer: Uuid) {
        let room = GROUP_RANGES.saturating_sub(self.ranges_held(trainer));
        let mut starts: Vec<_> = self.state().todo().map(|range| range.start).collect();
        let id = self.next_lease_id(trainer);
        let Some(id) = id.filter(|_| room > 0 && !starts.is_empty()) else {
            return;
        };
        let until = match room < starts.len() {
            true => *starts.select_nth_unstable(room).1,
            false => self.state().records,
        };
        self.record_lease(step, trainer, id, LeaseChange::DealtToGroup { until });
        if let Some(lease) = self.group_lease(trainer, id) {
            self.send_lease(step, trainer, lease);
        }
    }

    /// What is left of a lease, as a group is told it.
    pub(super) fn group_lease(&self, trainer: Uuid, id: u64) -> Option<Lease> {
        let lease = self.state().lease(trainer, id)?;
        let spans = lease.remaining.iter().map(|range| range.clone().into());
        Some(Lease {
            id,
            pass: self.state().pass(),
            spans: spans.collect(),
            regained: lease.history.lost_by == Some(trainer),
            ..Lease::default()
        })
    }

    pub(super) fn ranges_held(&self, trainer: Uuid) -> usize {
        let leases = self.state().leases_of(trainer);
        leases.map(|(_, lease)| lease.remaining.len()).sum()
    }
}
