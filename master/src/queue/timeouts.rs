//! All that happens because time passes.

use uuid::Uuid;

use super::Millis;
use super::blame::Death;
use super::job::{Job, Step};
use super::state::JobChange;
use super::trainer::Trainer;

const SILENT: &str = "its trainer died or fell silent while reading it";
const STUCK: &str = "its trainer consumed nothing for the task timeout while another waited";

impl Job {
    pub(super) fn expire(&mut self, step: &mut Step) {
        if self.attention.next_timeout <= step.now {
            self.time_out_trainers(step);
        }
        if self.grant_ends_at().is_some_and(|end| end <= step.now) {
            self.record(step, JobChange::SaveGrant(None));
        }
    }

    fn time_out_trainers(&mut self, step: &mut Step) {
        self.remove_silent(step);
        let timeouts = self.task_timeouts(step).filter(|(_, at)| *at <= step.now);
        for id in timeouts.map(|(id, _)| id).collect::<Vec<_>>() {
            self.revoke(step, id, Death::TimedOut, STUCK);
        }
        // A caller without heartbeats was kept only for the lease that it may just have lost.
        self.remove_silent(step);
        let timeouts = self.silences(step).chain(self.task_timeouts(step));
        self.attention.next_timeout = timeouts.map(|(_, at)| at).min().unwrap_or(Millis::MAX);
    }

    fn remove_silent(&mut self, step: &mut Step) {
        let silent = |(id, at): (Uuid, Millis)| {
            (at <= step.now && self.trainers[&id].request.is_none()).then_some(id)
        };
        for id in self.silences(step).filter_map(silent).collect::<Vec<_>>() {
            self.revoke(step, id, Death::TimedOut, SILENT);
            self.trainers.remove(&id);
        }
    }

    pub(super) fn next_deadline(&mut self, step: &Step) -> Option<Millis> {
        let holds = self.next_hold_ends_at().into_iter();
        let timeouts = Some(self.attention.next_timeout)
            .filter(|at| *at < Millis::MAX && !self.trainers.is_empty());
        // These two only change an answer, so once they have passed there is nothing to wake for.
        let answers = [self.stalls_at(step), self.stalemate_at(step)]
            .into_iter()
            .flatten();
        let others = [
            self.grant_ends_at(),
            self.abandoned_at(step),
            self.next_trial_at(step),
        ]
        .into_iter()
        .flatten();
        holds
            .chain(timeouts)
            .chain(answers.filter(|at| *at > step.now))
            .chain(others)
            .min()
    }

    pub(super) fn resume(&mut self, now: Millis) {
        self.heard_at = now;
        self.granted_at = now;
        for trainer in self.trainers.values_mut() {
            trainer.heard_at = now;
            trainer.progress_at = now;
        }
        for file in self.unreadable.values_mut() {
            file.restart(now);
        }
        self.restart_waits(now);
    }

    pub(super) fn restart_waits(&mut self, now: Millis) {
        for since in self
            .trainers
            .values_mut()
            .filter_map(|trainer| trainer.blocked_since.as_mut())
        {
            *since = now;
        }
    }

    pub(super) fn grant_ends_at(&self) -> Option<Millis> {
        self.state()
            .save_grant
            .map(|grant| self.granted_at.saturating_add(grant.duration))
    }

    /// When a temporary job is removed, unless a trainer is heard from.
    pub(super) fn abandoned_at(&self, step: &Step) -> Option<Millis> {
        let patience = self.task_timeout(step).max(step.settings.trainer_timeout);
        self.state()
            .settings
            .temporary
            .then(|| self.heard_at.saturating_add(patience))
    }

    /// When all live trainers will have waited for a later pass for a whole trainer timeout.
    pub(super) fn stalls_at(&self, step: &Step) -> Option<Millis> {
        let live = self.trainers.values().filter(|trainer| !trainer.closed);
        all_blocked_for_a_timeout(live, step, |asked| asked > self.state().pass())
    }

    /// When all holders will have waited for each other's commits for a whole trainer timeout.
    pub(super) fn stalemate_at(&self, step: &Step) -> Option<Millis> {
        let holders = self.state().holders.keys().map(|id| &self.trainers[id]);
        all_blocked_for_a_timeout(holders, step, |asked| asked == self.state().pass())
    }

    pub(super) fn task_timeout(&self, step: &Step) -> Millis {
        self.state()
            .settings
            .task_timeout
            .unwrap_or(step.settings.task_timeout)
    }

    /// When each trainer will count as gone, unless its request is still held.
    fn silences(&self, step: &Step) -> impl Iterator<Item = (Uuid, Millis)> {
        let timeout = step.settings.trainer_timeout;
        let can_expire = |id: &Uuid, trainer: &Trainer| {
            !(trainer.polled && self.state().holders.contains_key(id))
        };
        let trainers = self
            .trainers
            .iter()
            .filter(move |(id, trainer)| can_expire(id, trainer));
        trainers.map(move |(id, trainer)| (*id, trainer.heard_at.saturating_add(timeout)))
    }

    /// When each holder will have consumed nothing, with another waiting, for the task timeout.
    /// Both must last that long, or the first trainer back from a shared pause would rob the rest.
    fn task_timeouts(&self, step: &Step) -> impl Iterator<Item = (Uuid, Millis)> {
        let (pass, timeout) = (self.state().pass(), self.task_timeout(step));
        let waiting = || {
            let for_this_work = self
                .trainers
                .iter()
                .filter(move |(_, trainer)| trainer.pass >= Some(pass));
            for_this_work.filter_map(|(id, trainer)| Some((trainer.blocked_since?, *id)))
        };
        let longest = waiting().min();
        let second = longest.and_then(|first| waiting().filter(|other| *other != first).min());
        let holders = longest
            .into_iter()
            .flat_map(|_| self.state().holders.keys());
        holders.filter_map(move |&id| {
            let (since, _) = longest.filter(|(_, waiter)| *waiter != id).or(second)?;
            Some((
                id,
                since
                    .max(self.trainers[&id].progress_at)
                    .saturating_add(timeout),
            ))
        })
    }
}

fn all_blocked_for_a_timeout<'a>(
    mut trainers: impl Iterator<Item = &'a Trainer>,
    step: &Step,
    on_pass: impl Fn(u64) -> bool,
) -> Option<Millis> {
    let latest = trainers.try_fold(None, |latest, trainer| {
        let since = trainer
            .blocked_since
            .filter(|_| trainer.pass.is_some_and(&on_pass))?;
        Some(latest.max(Some(since)))
    });
    Some(latest??.saturating_add(step.settings.trainer_timeout))
}
