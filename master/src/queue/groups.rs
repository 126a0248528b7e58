//! Deals to groups of ranks, which take all of todo as one lease and share it out themselves.

use croupier_proto::limits;
use uuid::Uuid;

use super::change::LeaseChange;
use super::job::{Context, Job};

/// The most separate ranges that a group may hold. It exceeds the gaps of any position, so a
/// restored pass fits in one lease.
pub(super) const GROUP_RANGES: usize = 2 * limits::RANGES;

impl Job {
    /// Gives the rest of todo to the group that has waited longest.
    pub(super) fn deal_to_groups(&mut self, cx: &mut Context) {
        if self.state().todo().next().is_none() {
            return;
        }
        for trainer in self.ready_for_lease(true) {
            self.grant_all(cx, trainer);
        }
    }

    fn grant_all(&mut self, cx: &mut Context, trainer: Uuid) {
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
        self.record_lease(cx, trainer, id, LeaseChange::DealtToGroup { until });
        if let Some(lease) = self.group_lease(trainer, id) {
            self.send_lease(cx, trainer, lease);
        }
    }

    pub(super) fn ranges_held(&self, trainer: Uuid) -> usize {
        let leases = self.state().leases_of(trainer);
        leases.map(|(_, lease)| lease.remaining.len()).sum()
    }
}
