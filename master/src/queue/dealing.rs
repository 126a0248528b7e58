//! Deals todo to the trainers that want it, and asks for the tail back when todo is empty.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use croupier_proto::limits;
use croupier_proto::v1::Lease;
use uuid::Uuid;

use super::Millis;
use super::job::{Job, Step};
use super::state::{History, LeaseChange};
use super::trainer::Trainer;

/// How long a holder has to hand back, before another is asked in its place.
const SHARE_PATIENCE: Millis = 100;

impl Job {
    /// Deals one lease to each in turn, starting with those whose callers have waited longest.
    pub(super) fn deal(&mut self, step: &mut Step) {
        if !self.state().has_todo() {
            return;
        }
        let pass = self.state().pass();
        // A trainer that has lost leases first hears of that: its caller may be stuck.
        let wanting = self.to_deal_to().into_iter().filter_map(|id| {
            let trainer = self
                .trainers
                .get(&id)
                .filter(|trainer| trainer.wants(pass) && !trainer.group)?;
            let place = (trainer.blocked_since.unwrap_or(u64::MAX), id);
            self.lost_leases(id).next().is_none().then_some(place)
        });
        let mut line: Vec<_> = wanting.collect();
        line.sort_unstable();
        let mut line: VecDeque<_> = line.into_iter().map(|(_, id)| id).collect();
        while let Some(id) = line.pop_front().filter(|_| self.state().has_todo()) {
            let Some(range) = self.choose(id, !line.is_empty()) else {
                // All that is left is what it lost. It comes last, in case the others take none.
                line.push_back(id);
                continue;
            };
            if self.grant(step, id, range).is_none() {
                continue;
            }
            while let Some(rest) = self.rest_of_stream(id, !line.is_empty())
                && self.grant(step, id, rest).is_some()
            {}
            if self.trainers[&id].wants(pass) {
                line.push_back(id);
            }
        }
    }

    /// The next range of todo, if the trainer's newest lease was full in the middle of a file that
    /// is compressed as a whole. Another trainer would have to decompress all that comes before.
    fn rest_of_stream(&mut self, trainer: Uuid, others_want: bool) -> Option<Range<u64>> {
        let known = &self.trainers[&trainer];
        let dealt = &known.request.as_ref()?.leases;
        let lease = dealt
            .last()
            .filter(|it| it.pieces.len() == limits::PIECES)?;
        if known.polled || dealt.len() >= limits::LEASES_PER_REPLY {
            return None;
        }
        let last = lease.pieces.last()?.chunk.as_ref()?;
        let rest = self.choose(trainer, others_want)?;
        if !last.streamed || rest.start != lease.span?.end {
            return None;
        }
        let next = self.order.pieces(rest.start..rest.start + 1).pop()?.chunk?;
        (next.file == last.file).then_some(rest)
    }

    /// Retries come first. One that this trainer lost is left to others, if others want work.
    fn choose(&self, trainer: Uuid, others_want: bool) -> Option<Range<u64>> {
        let suits = |history: &History| !others_want || history.lost_by != Some(trainer);
        let retries = || (self.state().retries.iter()).filter(|(_, history)| suits(history));
        let blamed = match self.died_together.is_empty() {
            true => None,
            false => retries().find(|(_, history)| history.is_blamed()),
        };
        blamed
            .or_else(|| retries().next())
            .map(|(range, _)| range)
            .or(self.state().fresh.first())
            .cloned()
    }

    /// Leases the front of `range`, unless the trainer holds all that it may. Returns the id.
    pub(super) fn grant(
        &mut self,
        step: &mut Step,
        trainer: Uuid,
        range: Range<u64>,
    ) -> Option<u64> {
        let id = self.next_lease_id(trainer)?;
        let known = &self.trainers[&trainer];
        let (request, polled) = (known.request.as_ref()?, known.polled);
        let history = self
            .state()
            .retries
            .get(&range.start)
            .copied()
            .unwrap_or_default();
        let longest = request.max_records.min(history.longest_lease());
        let range = range.start..range.end.min(range.start.saturating_add(longest));
        let lease = self.lease_message(id, range, history);
        let range = lease.span.unwrap_or_default().into();
        self.record_lease(step, trainer, id, LeaseChange::Dealt { range, polled });
        self.send_lease(step, trainer, lease);
        Some(id)
    }

    /// `None` if the trainer has no request, or holds all that it may.
    pub(super) fn next_lease_id(&self, trainer: Uuid) -> Option<u64> {
        let newest = self.trainers[&trainer].request.as_ref()?.newest;
        let last_held = self.state().leases_of(trainer).next_back();
        // The trainer's own count matters when this master started from an older or empty state.
        let last = newest.max(last_held.map_or(0, |(id, _)| id));
        (self.leases_held(trainer) < limits::LEASES)
            .then(|| self.state().leases_dealt.max(last) + 1)
    }

    fn leases_held(&self, trainer: Uuid) -> usize {
        self.state().holders.get(&trainer).map_or(0, BTreeMap::len)
    }

    /// Puts a lease that has just been dealt in its trainer's reply.
    pub(super) fn send_lease(&mut self, step: &Step, trainer: Uuid, lease: Lease) {
        let is_first = self.leases_held(trainer) == 1;
        let known = self.trainer(trainer, step.now);
        if is_first {
            known.progress_at = step.now;
        }
        known.blocked_since = None;
        known.spare = known.spare.max(u64::from(!known.polled));
        if let Some(request) = &mut known.request {
            request.want = request.want.saturating_sub(1);
            request.leases.push(lease);
        }
    }

    /// The leases after `newest`, which an earlier reply failed to bring.
    pub(super) fn undelivered(&mut self, trainer: Uuid, newest: u64) -> Vec<Lease> {
        let later = self
            .state()
            .leases_of(trainer)
            .filter(|(id, _)| *id > newest);
        if self.trainers[&trainer].group {
            let later = later.take(limits::LEASES_PER_REPLY);
            return later
                .filter_map(|(id, _)| self.group_lease(trainer, id))
                .collect();
        }
        let later = later
            .filter_map(|(id, lease)| Some((id, lease.remaining.first()?.clone(), lease.history)));
        let later: Vec<_> = later.take(limits::LEASES_PER_REPLY).collect();
        later
            .into_iter()
            .map(|(id, range, history)| self.lease_message(id, range, history))
            .collect()
    }

    /// A lease on as much of the front of `range` as one lease can hold.
    fn lease_message(&mut self, id: u64, range: Range<u64>, history: History) -> Lease {
        let pieces = self.order.pieces(range.clone());
        let end = range.start + pieces.iter().map(|piece| piece.records).sum::<u64>();
        Lease {
            id,
            pass: self.state().pass(),
            span: Some((range.start..end).into()),
            pieces,
            root: self.plan.info().root.clone(),
            retry: history.lost_by.is_some(),
            suspect: history.is_suspect(),
            ..Lease::default()
        }
    }

    /// The leases that a trainer's request lists and that it no longer holds.
    pub(super) fn lost_leases(&self, trainer: Uuid) -> impl Iterator<Item = u64> {
        let listed = self
            .trainers
            .get(&trainer)
            .and_then(|known| known.request.as_ref());
        let listed = listed
            .into_iter()
            .flat_map(|request| request.listed.iter().copied());
        listed.filter(move |&id| self.state().lease(trainer, id).is_none())
    }

    /// Asks as many holders as there are blocked callers, those with the most to spare first.
    pub(super) fn ask_to_share(&mut self, step: &Step) {
        if self.state().has_todo() || self.none_can_spare() {
            return;
        }
        let pass = self.state().pass();
        let blocked = self
            .trainers
            .values()
            .filter(|trainer| trainer.wants(pass) && trainer.blocked_since.is_some())
            .count();
        let awaited = |trainer: &&Trainer| {
            trainer
                .asked_to_share_at
                .is_some_and(|at| step.now < at + SHARE_PATIENCE)
        };
        let blocked = blocked.saturating_sub(self.trainers.values().filter(awaited).count());
        if blocked == 0 {
            return;
        }
        let holders = self
            .state()
            .holders
            .keys()
            .map(|id| (id, &self.trainers[id]));
        let able = holders.filter(|(_, trainer)| trainer.spare > 0 && trainer.request.is_some());
        let mut asked: Vec<_> = able
            .map(|(id, trainer)| (Reverse(trainer.spare), *id))
            .collect();
        asked.sort_unstable();
        asked.truncate(blocked);
        for (_, id) in &asked {
            let holder = self.trainer(*id, step.now);
            holder.asked_to_share_at = Some(step.now);
            if let Some(request) = &mut holder.request {
                request.share_with = blocked.div_ceil(asked.len()) as u32;
            }
            self.touch(step, *id);
        }
    }

    pub(super) fn none_can_spare(&self) -> bool {
        self.state()
            .holders
            .keys()
            .all(|id| self.trainers[id].spare == 0)
    }
}
