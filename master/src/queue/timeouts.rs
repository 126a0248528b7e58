//! Timeouts: what the queue does when time passes, and when it must next wake.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::blame::Death;
use super::change::JobChange;
use super::job::{Context, Job};
use super::types::Millis;

const SILENT: &str = "its trainer died or fell silent while reading it";
const DISCONNECTED: &str = "its caller's connection ended while another waited";
const STUCK: &str = "its trainer consumed nothing for the task timeout while another waited";

impl Job {
    pub(super) fn expire(&mut self, cx: &mut Context) {
        self.time_out_trainers(cx);
        if self.grant_ends_at().is_some_and(|end| end <= cx.now) {
            self.record(cx, JobChange::SaveGrant(None));
        }
    }

    fn time_out_trainers(&mut self, cx: &mut Context) {
        self.remove_silent(cx);
        let mut stuck: Vec<_> = self.task_timeouts(cx, cx.now).map(|(_, id)| id).collect();
        let due = self.disconnection_timeouts(cx);
        let due = due.take_while(|(at, _)| *at <= cx.now);
        let gone: Vec<_> = due.map(|(_, id)| (id, DISCONNECTED)).collect();
        if stuck.is_empty() && gone.is_empty() {
            return;
        }
        stuck.sort_unstable();
        for (id, cause) in gone
            .into_iter()
            .chain(stuck.into_iter().map(|id| (id, STUCK)))
        {
            self.revoke(cx, id, Death::TimedOut, cause);
        }
        // A silent polling caller is kept only while it holds a lease, and it may just have lost
        // that.
        self.remove_silent(cx);
    }

    fn remove_silent(&mut self, cx: &mut Context) {
        let due = self
            .trainer_timeouts(cx)
            .take_while(|(at, _)| *at <= cx.now);
        let mut silent: Vec<_> = due.map(|(_, id)| id).collect();
        if silent.is_empty() {
            return;
        }
        silent.sort_unstable();
        for id in silent {
            self.revoke(cx, id, Death::TimedOut, SILENT);
            self.trainers.remove(id);
        }
        self.settle_absent(cx);
    }

    pub(super) fn next_deadline(&self, cx: &Context) -> Option<Millis> {
        // `task_timeouts` is sorted except for its first item, so the soonest is among the first
        // two.
        let timeouts = (self.trainers.indexes().request_deadlines.iter().take(1))
            .chain(self.trainer_timeouts(cx).take(1))
            .chain(self.disconnection_timeouts(cx).take(1))
            .chain(self.task_timeouts(cx, Millis::MAX - 1).take(2))
            .map(|(at, _)| at);
        // A stall or a stalemate only changes replies, so one that has begun needs no further tick.
        let answers = [self.stalls_at(cx), self.stalemate_at(cx)]
            .into_iter()
            .flatten();
        let others = [
            self.grant_ends_at(),
            self.abandoned_at(cx),
            self.next_trial_at(cx),
        ]
        .into_iter()
        .flatten();
        timeouts
            .chain(answers.filter(|at| *at > cx.now))
            .chain(others)
            .min()
    }

    pub(super) fn resume(&mut self, now: Millis) {
        self.heard_at = now;
        self.granted_at = now;
        self.trainers.update_all(|trainer| {
            trainer.heard_at = now;
            trainer.progress_at = now;
            trainer.restart_wait(now);
        });
        for file in self.unreadable.values_mut() {
            file.restart(now);
        }
    }

    pub(super) fn grant_ends_at(&self) -> Option<Millis> {
        self.state()
            .save_grant
            .map(|grant| self.granted_at.saturating_add(grant.duration))
    }

    /// When a temporary job is removed, unless a trainer is heard from.
    pub(super) fn abandoned_at(&self, cx: &Context) -> Option<Millis> {
        let timeout = self.task_timeout(cx).max(cx.settings.trainer_timeout);
        self.state()
            .settings
            .temporary
            .then(|| self.heard_at.saturating_add(timeout))
    }

    /// When all live trainers will have waited for a later pass for a whole trainer timeout.
    pub(super) fn stalls_at(&self, cx: &Context) -> Option<Millis> {
        let indexes = self.trainers.indexes();
        let ahead = || {
            indexes
                .blocked
                .range(self.state().pass() + 1..)
                .map(|(_, set)| set)
        };
        let (latest, _) = ahead().filter_map(BTreeSet::last).max()?;
        (ahead().map(BTreeSet::len).sum::<usize>() == indexes.live)
            .then(|| latest.saturating_add(cx.settings.trainer_timeout))
    }

    /// When all holders will have waited for each other's commits for a whole trainer timeout.
    pub(super) fn stalemate_at(&self, cx: &Context) -> Option<Millis> {
        let (blocked, pass) = (
            &self.trainers.indexes().blocked_holders,
            self.state().pass(),
        );
        let (latest, _) = blocked.get(pass).next_back()?;
        (blocked.count(pass) == self.state().holders.len())
            .then(|| latest.saturating_add(cx.settings.trainer_timeout))
    }

    /// When each silent trainer will count as gone, soonest first.
    fn trainer_timeouts(&self, cx: &Context) -> impl Iterator<Item = (Millis, Uuid)> {
        let timeout = cx.settings.trainer_timeout;
        let silent = self.trainers.indexes().silent.iter();
        silent.map(move |(heard_at, id)| (heard_at.saturating_add(timeout), id))
    }

    /// When each holder whose connection has ended will have kept another waiting for a trainer
    /// timeout, soonest first.
    fn disconnection_timeouts(&self, cx: &Context) -> impl Iterator<Item = (Millis, Uuid)> {
        let (indexes, timeout) = (self.trainers.indexes(), cx.settings.trainer_timeout);
        let waits = indexes.blocked.range(self.state().pass()..);
        let longest = waits.filter_map(|(_, waits)| waits.first()).min().copied();
        longest.into_iter().flat_map(move |(since, _)| {
            let gone = indexes.disconnected.iter();
            gone.map(move |(at, id)| (at.max(since).saturating_add(timeout), id))
        })
    }

    /// Each holder whose task timeout falls by `until`, and when. A holder times out once it has
    /// consumed nothing, and another trainer has waited, both for the whole timeout. Otherwise the
    /// first trainer back from a shared pause would take the leases of the rest.
    ///
    /// The trainer that has waited longest comes first, since its own wait does not count against
    /// it. The others follow soonest first.
    fn task_timeouts(&self, cx: &Context, until: Millis) -> impl Iterator<Item = (Millis, Uuid)> {
        let (indexes, timeout) = (self.trainers.indexes(), self.task_timeout(cx));
        let waits = || {
            let by_pass = indexes.blocked.range(self.state().pass()..);
            by_pass.flat_map(|(_, waits)| waits.iter().take(2).copied())
        };
        let longest = waits().min();
        let second = waits().filter(|wait| Some(*wait) != longest).min();
        let due = move |since: Millis, progress_at: Millis, id: Uuid| {
            let at = since.max(progress_at).saturating_add(timeout);
            (at <= until).then_some((at, id))
        };
        let of_longest = longest.zip(second).and_then(|((_, id), (since, _))| {
            let holder = self.trainers.get(&id).filter(|trainer| trainer.is_holder)?;
            due(since, holder.progress_at, id)
        });
        let of_others = longest.into_iter().flat_map(move |(since, waiter)| {
            let others = indexes.holders.iter().filter(move |(_, id)| *id != waiter);
            others.map_while(move |(progress_at, id)| due(since, progress_at, id))
        });
        of_longest.into_iter().chain(of_others)
    }
}
