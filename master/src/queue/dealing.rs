//! Deals todo to the trainers that want leases. Once todo is empty, asks holders to share.
//!
//! Only a holder knows which records it has delivered, so the master never cuts the end off a lease
//! by itself. The master asks, and the holder hands back offsets that it will not deliver.
//!
//! ```text
//! todo is 0..300, in tasks of 100. A is blocked and wants two leases, and B wants one.
//! dealing  A gets 0..100, B gets 100..200, A gets 200..300
//! sharing  C blocks, and todo is empty. A can spare 150 records and B 60, so A is asked.
//!          If A hands back 250..300, that range is todo again, and C gets it.
//! ```

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use croupier_proto::limits;
use croupier_proto::v1::Lease;
use uuid::Uuid;

use super::change::LeaseChange;
use super::history::{Company, History};
use super::job::{Context, Job};
use super::types::Millis;

/// How long a holder has to hand records back, before another holder is asked instead.
const SHARE_TIMEOUT_MS: Millis = 100;

impl Job {
    /// Deals one lease to each trainer in turn, starting with the one that has been blocked
    /// longest.
    pub(super) fn deal(&mut self, cx: &mut Context) {
        if !self.state().has_todo() {
            return;
        }
        let (pass, max_failures) = (self.state().pass(), self.max_failures(cx));
        let mut line = VecDeque::from(self.ready_for_lease(false));
        let mut has_suspects = !line.is_empty() && self.suspects().next().is_some();
        while let Some(id) = line.pop_front().filter(|_| self.state().has_todo()) {
            let hand = self.trainers[&id].hand();
            let takes = |company| hand.takes(company, max_failures);
            let mut suspect = None;
            if has_suspects && takes(Company::NoOtherSuspect) {
                has_suspects = self.suspects().next().is_some();
                let fitting = (self.suspects()).filter(|(_, it)| takes(it.company(max_failures)));
                // The range with the most crashes goes first: finding the culprit clears the rest.
                let chosen = fitting.min_by_key(|(_, history)| Reverse(history.crashes));
                suspect = chosen.map(|(range, _)| range.clone());
            }
            if suspect.is_none() && !(takes(Company::Any) && self.choose(id, false).is_some()) {
                continue;
            }
            let Some(range) = suspect.or_else(|| self.choose(id, !line.is_empty())) else {
                // Only ranges that this trainer lost are left. It goes to the back of the line, and
                // gets them if the others do not.
                line.push_back(id);
                continue;
            };
            if self.grant(cx, id, range).is_none() {
                continue;
            }
            while let Some(rest) = self.rest_of_stream(id, !line.is_empty())
                && self.grant(cx, id, rest).is_some()
            {}
            if self.trainers[&id].wants(pass) {
                line.push_back(id);
            }
        }
    }

    /// The trainers that can be dealt a lease now, longest blocked first. `groups` selects either
    /// groups of ranks or single trainers.
    pub(super) fn ready_for_lease(&self, groups: bool) -> Vec<Uuid> {
        let wanting = self.trainers.wanting(self.state().pass(), groups);
        // A trainer that has lost leases gets no new one until it is told: its caller may be stuck.
        wanting
            .filter(|&id| self.lost_leases(id).next().is_none())
            .collect()
    }

    /// The next range of todo, if the trainer's newest lease hit the chunk limit in the middle of a
    /// file that is compressed as a whole. The same trainer should go on, because any other would
    /// have to decompress the file from its start.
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

    /// The next range of todo that is not a suspect, retries first. If `others_want` work, skips
    /// the ranges that this trainer lost.
    fn choose(&self, trainer: Uuid, others_want: bool) -> Option<Range<u64>> {
        let suits = |history: &History| {
            !history.is_suspect() && (!others_want || history.lost_by != Some(trainer))
        };
        let retry = (self.state().retries.iter()).find(|(_, history)| suits(history));
        (retry.map(|(range, _)| range).or(self.state().fresh.first())).cloned()
    }

    fn suspects(&self) -> impl Iterator<Item = (&Range<u64>, &History)> {
        (self.state().retries.iter()).filter(|(_, history)| history.is_suspect())
    }

    /// The `Company` of the least restricted range in todo. `None` if there is nothing to deal.
    pub(super) fn easiest_todo(&self, cx: &Context) -> Option<Company> {
        if self.choose(Uuid::nil(), false).is_some() {
            return Some(Company::Any);
        }
        let companies =
            (self.suspects()).map(|(_, history)| history.company(self.max_failures(cx)));
        companies.min()
    }

    /// Leases the front of `range`, and returns the lease's id. `None` if the trainer has no
    /// request, or is at its limit of leases.
    pub(super) fn grant(
        &mut self,
        cx: &mut Context,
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
        self.record_lease(cx, trainer, id, LeaseChange::Dealt { range, polled });
        self.send_lease(cx, trainer, lease);
        Some(id)
    }

    /// The id for the trainer's next lease. `None` if it has no request, or is at its limit.
    pub(super) fn next_lease_id(&self, trainer: Uuid) -> Option<u64> {
        let newest = self.trainers[&trainer].request.as_ref()?.newest;
        let last_held = self.state().leases_of(trainer).next_back();
        // If this master started from an older or empty state, the trainer may have seen higher ids
        // than the master remembers.
        let last = newest.max(last_held.map_or(0, |(id, _)| id));
        (self.leases_held(trainer) < limits::LEASES)
            .then(|| self.state().leases_dealt.max(last) + 1)
    }

    fn leases_held(&self, trainer: Uuid) -> usize {
        self.state().holders.get(&trainer).map_or(0, BTreeMap::len)
    }

    /// Puts a lease that has just been dealt in its trainer's reply.
    pub(super) fn send_lease(&mut self, cx: &Context, trainer: Uuid, lease: Lease) {
        let is_first = self.leases_held(trainer) == 1;
        self.trainers.update(trainer, |known| {
            if is_first {
                known.progress_at = cx.now;
            }
            known.blocked_since = None;
            known.spare = known.spare.max(u64::from(!known.polled));
            if let Some(request) = &mut known.request {
                request.want = request.want.saturating_sub(1);
                request.leases.push(lease);
            }
        });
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

    /// What is left of a lease, in the form that a group gets.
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

    /// Asks one holder to share for each blocked caller. Holders with the most to spare come first.
    pub(super) fn ask_to_share(&mut self, cx: &Context) {
        if self.state().has_todo() {
            return;
        }
        let indexes = self.trainers.indexes();
        let recently = (cx.now + 1).saturating_sub(SHARE_TIMEOUT_MS)..;
        let awaited = indexes
            .asked_to_share
            .range(recently)
            .map(|(_, ids)| ids.len());
        let blocked = indexes.blocked_wanting.count(self.state().pass());
        let blocked = blocked.saturating_sub(awaited.sum());
        let asked: Vec<_> = indexes.sparing.get(true).take(blocked).collect();
        for &(_, id) in &asked {
            self.trainers.update(id, |holder| {
                holder.asked_to_share_at = Some(cx.now);
                if let Some(request) = &mut holder.request {
                    request.share_with = blocked.div_ceil(asked.len()) as u32;
                }
            });
        }
    }
}
