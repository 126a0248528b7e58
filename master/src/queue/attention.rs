//! Which trainers a job must look at, so that a heartbeat costs the same among ten or ten thousand.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::Millis;
use super::answers::Outlook;
use super::job::{Job, Step};

/// None of this changes what a job does. The default, which looks at everybody, is always right.
#[derive(Debug, Default)]
pub(super) struct Attention {
    /// Those whose request or leases have changed since the job last settled.
    touched: BTreeSet<Uuid>,
    /// When each held request is due. Entries outlive their requests.
    holds: BTreeSet<(Millis, Uuid)>,
    /// What those who are held have been judged by.
    pub outlook: Option<Outlook>,
    /// No trainer times out before this.
    pub next_timeout: Millis,
}

impl Attention {
    /// For a change that may concern any trainer.
    pub fn widen(&mut self) {
        (self.outlook, self.next_timeout) = (None, 0);
    }

    pub fn hold(&mut self, trainer: Uuid, until: Millis) {
        self.holds.insert((until, trainer));
    }
}

impl Job {
    /// Notes that a trainer may want a lease or have news, and that a timeout may have begun.
    pub(super) fn touch(&mut self, step: &Step, trainer: Uuid) {
        let shortest = step.settings.trainer_timeout.min(self.task_timeout(step));
        let attention = &mut self.attention;
        attention.touched.insert(trainer);
        attention.next_timeout = attention
            .next_timeout
            .min(step.now.saturating_add(shortest));
    }

    /// All who may want a lease. If todo was left over last time, all who wanted one then got it.
    pub(super) fn to_deal_to(&self) -> Vec<Uuid> {
        match self.attention.outlook {
            Some(outlook) if outlook.has_todo => self.attention.touched.iter().copied().collect(),
            _ => self.trainers.keys().copied().collect(),
        }
    }

    /// All whose answer may be due, who count as looked at from here on.
    pub(super) fn take_to_answer(&mut self, now: Millis, outlook: Outlook) -> Vec<Uuid> {
        let attention = &mut self.attention;
        while let Some(&(_, trainer)) = attention.holds.first().filter(|(until, _)| *until <= now) {
            attention.holds.pop_first();
            attention.touched.insert(trainer);
        }
        let touched = std::mem::take(&mut attention.touched);
        if attention.outlook.replace(outlook) == Some(outlook) {
            touched.into_iter().collect()
        } else {
            self.trainers.keys().copied().collect()
        }
    }

    pub(super) fn next_hold_ends_at(&mut self) -> Option<Millis> {
        while let Some(&(until, id)) = self.attention.holds.first() {
            let request = self
                .trainers
                .get(&id)
                .and_then(|trainer| trainer.request.as_ref());
            if request.is_some_and(|request| request.until == until) {
                return Some(until);
            }
            self.attention.holds.pop_first();
        }
        None
    }
}
