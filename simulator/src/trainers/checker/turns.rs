//! Follows the messages of each stored turn: who holds which records, and which are done.

use std::ops::Range;

use croupier_master::queue::Command;
use croupier_proto::Position;
use croupier_proto::v1::{DamageKind, HeartbeatRequest, JobStatus, LeaseReport};

use super::{Checker, Ids, Lease, Retry, Violation, number_of};
use crate::trainers::counts::Count;

const WHOLE: Range<u64> = 0..u64::MAX;

pub type View = (JobStatus, Position);

pub enum Entry {
    Command(Command),
    Status(Box<JobStatus>),
    Retry(Retry),
}

/// A lease in a reply, perhaps not for the first time.
pub struct Dealt {
    pub trainer: usize,
    pub number: u64,
    pub pass: u64,
    pub offsets: Range<u64>,
    pub ids: Vec<u64>,
}

pub struct Turn {
    pub at: u64,
    pub entries: Vec<Entry>,
    pub dealt: Vec<Dealt>,
    /// The job after the turn, unless the turn stores nothing.
    pub view: Option<View>,
}

impl Lease {
    pub(super) fn ids_in(&self, offsets: Range<u64>) -> Ids {
        let placed = (self.start..).zip(&self.order);
        let within = placed.filter(|(offset, _)| offsets.contains(offset));
        within.map(|(_, id)| *id).collect()
    }

    fn held_in(&self, offsets: Range<u64>) -> Ids {
        self.ids_in(offsets) & self.held
    }
}

impl Checker {
    pub fn turn(&mut self, turn: Turn) -> Result<(), Violation> {
        if turn.at > self.now + self.rules.trainer_timeout / 2 {
            self.resumed_at = turn.at;
        }
        self.now = turn.at;
        for entry in turn.entries {
            match entry {
                Entry::Command(command) => self.hear(command)?,
                Entry::Retry(retry) => self.retried(&retry)?,
                Entry::Status(status) => self.audit(&status, Vec::new())?,
            }
        }
        let mut dealt = turn.dealt;
        dealt.retain(|lease| {
            !self.trainers[lease.trainer]
                .leases
                .contains_key(&lease.number)
        });
        let Some((status, position)) = turn.view else {
            require!(
                Stored,
                dealt.is_empty(),
                "a lease was dealt, and not stored"
            );
            return Ok(());
        };
        self.audit(&status, dealt)?;
        let consumed = self.ids_at(&position)?;
        require!(
            Ledger,
            position.pass() == self.round.pass && consumed == self.round.done | self.round.skipped,
            "the position holds {consumed:?}, and trainers reported {:?}",
            self.round.done
        );
        self.last_view = Some((status, position));
        Ok(())
    }

    fn hear(&mut self, command: Command) -> Result<(), Violation> {
        match command {
            Command::Heartbeat(trainer, heartbeat) => {
                self.heartbeat(number_of(trainer), &heartbeat)?
            }
            Command::Report(trainer, report) => {
                self.make_way(number_of(trainer), &report);
                self.report(number_of(trainer), &report)?;
            }
            Command::Disconnected(trainer, _) => {
                let known = &mut self.trainers[number_of(trainer)];
                known.disconnected_at.get_or_insert(self.now);
            }
            Command::Poll(trainer, poll) => {
                let trainer = number_of(trainer);
                let known = &mut self.trainers[trainer];
                known.polls = true;
                known.waiting_since.get_or_insert(self.now);
                let finished = LeaseReport {
                    id: poll.finished,
                    consumed: vec![WHOLE.into()],
                    ..LeaseReport::default()
                };
                self.make_way(trainer, &finished);
                self.report(trainer, &finished)?;
                if poll.closing || poll.pass > self.round.pass {
                    for at in self.leases_of(trainer) {
                        let lease = &mut self.leases[at];
                        lease.forfeited |= std::mem::take(&mut lease.held);
                    }
                }
            }
            Command::Restore(request, position) if self.restores.insert(request) => {
                let done = self.ids_at(&position)?;
                self.begin_round(position.pass(), done);
                self.restored_round = self.round();
                self.count(Count::Restores, 1);
            }
            Command::SkipPass(pass) => self.round.is_skipped = pass == self.round.pass,
            _ => {}
        }
        Ok(())
    }

    /// Reports only ever grow, so a late one says nothing new, and needs no case of its own.
    fn heartbeat(&mut self, trainer: usize, heartbeat: &HeartbeatRequest) -> Result<(), Violation> {
        let known = &mut self.trainers[trainer];
        if heartbeat.sequence >= known.sequence {
            (known.sequence, known.heard_at) = (heartbeat.sequence, self.now);
            known.waiting_since.take_if(|_| !heartbeat.blocked);
            let is_idle = heartbeat.blocked
                && heartbeat.want > 0
                && heartbeat.pass == Some(self.round.pass)
                && !heartbeat.closing;
            known.idle_since = is_idle.then(|| known.idle_since.unwrap_or(self.now));
        }
        if heartbeat.blocked {
            known.waiting_since.get_or_insert(self.now);
        }
        for report in &heartbeat.leases {
            self.make_way(trainer, report);
        }
        for report in &heartbeat.leases {
            self.report(trainer, report)?;
        }
        for at in self
            .leases_of(trainer)
            .into_iter()
            .filter(|_| heartbeat.closing)
        {
            let lease = &self.leases[at];
            let in_hand = lease.held & lease.delivered;
            self.round.count_repeats(in_hand.count());
        }
        if !heartbeat.crash.is_empty() {
            for at in self.leases_of(trainer) {
                let lease = &mut self.leases[at];
                lease.held = lease.held & lease.delivered;
                lease.forfeited |= lease.held - lease.acknowledged;
            }
            self.died(trainer);
        }
        let known = &self.trainers[trainer];
        for (number, &at) in known.leases.iter().rev() {
            let lease = &mut self.leases[at];
            if at < self.round.first_lease {
                break;
            }
            if !lease.held.any() {
                continue;
            }
            let is_listed = heartbeat.leases.iter().any(|report| report.id == *number);
            require!(
                Ledger,
                is_listed || *number > heartbeat.newest_lease,
                "trainer {trainer} has forgotten lease {number}, which holds {:?}",
                lease.held
            );
            if heartbeat.closing {
                let open = lease.delivered - lease.acknowledged;
                lease.forfeited |= std::mem::take(&mut lease.held) & open;
            }
        }
        Ok(())
    }

    fn report(&mut self, trainer: usize, report: &LeaseReport) -> Result<(), Violation> {
        let known = &self.trainers[trainer];
        let Some(&at) = known.leases.get(&report.id) else {
            return Ok(());
        };
        for span in &report.consumed {
            self.commit(at, (*span).into())?;
        }
        for damage in &report.damaged {
            let ids = self.leases[at].held_in(damage.span.unwrap_or_default().into());
            match damage.kind() {
                DamageKind::Unspecified => self.reported_damaged(at, ids)?,
                DamageKind::Unreadable => self.reported_unreadable(at, ids)?,
                DamageKind::GivenUp => self.reported_given_up(at, ids)?,
            }
        }
        self.leases[at].is_started |= report.started;
        if let Some(end) = report.keep_until {
            let ids = self.leases[at].held_in(end..u64::MAX);
            self.leases[at].held -= ids;
        }
        Ok(())
    }

    pub(super) fn deal(&mut self, dealt: Dealt) -> Result<(), Violation> {
        let Dealt {
            trainer,
            number,
            pass,
            offsets,
            ids: order,
        } = dealt;
        require!(
            PassCounter,
            pass == self.round.pass,
            "a lease of pass {pass} was dealt in pass {}",
            self.round.pass
        );
        self.learn_order(offsets.clone(), &order)?;
        let ids: Ids = order.iter().copied().collect();
        let twice = ids & (self.round.done | self.round.skipped | self.pending());
        require!(
            NoRepeat,
            !twice.any(),
            "{twice:?} were dealt while done, skipped or pending"
        );
        let given_up = ids & self.round.evidence.given_up;
        require!(
            Ledger,
            !given_up.any(),
            "{given_up:?} were given up, and are dealt without a retry"
        );
        self.round.evidence.dealt(ids);
        if self.leases_of(trainer).is_empty() {
            self.trainers[trainer].progress_at = self.now;
        }
        self.trainers[trainer]
            .leases
            .insert(number, self.leases.len());
        self.live.push(self.leases.len());
        self.leases.push(Lease {
            trainer,
            round: self.round(),
            start: offsets.start,
            order,
            ids,
            held: ids,
            delivered: Ids::NONE,
            acknowledged: Ids::NONE,
            given_up: Ids::NONE,
            is_started: false,
            forfeited: Ids::NONE,
            taken_back: Ids::NONE,
            won: Ids::NONE,
        });
        Ok(())
    }

    /// In one pass each offset is one record for good, whichever master deals it.
    fn learn_order(&mut self, offsets: Range<u64>, ids: &[u64]) -> Result<(), Violation> {
        let records = self.rules.records;
        require!(
            Sanity,
            offsets.clone().count() == ids.len() && offsets.end <= records,
            "a lease on {offsets:?} holds {ids:?}"
        );
        let entry = self.orders.entry(self.round.pass);
        let (order, placed) = entry.or_insert_with(|| (vec![None; records as usize], Ids::NONE));
        for (offset, &id) in offsets.zip(ids) {
            let record = Ids::from_iter([id]);
            let fits = match order[offset as usize].replace(id) {
                Some(known) => known == id,
                None => id < records && !(*placed & record).any(),
            };
            require!(NoLoss, fits, "record {id} has no right to offset {offset}");
            *placed |= record;
        }
        Ok(())
    }

    pub(super) fn ids_at(&self, position: &Position) -> Result<Ids, Violation> {
        let order = self.orders.get(&position.pass());
        let id_at = |offset: u64| order?.0[offset as usize];
        let ids: Option<Ids> = position.offsets().flatten().map(id_at).collect();
        // A pass that was skipped and reopened has left behind records that were never dealt.
        let ids = ids.or_else(|| {
            let is_open = |offset: &u64| !position.offsets().any(|range| range.contains(offset));
            let open = (0..self.rules.records).filter(is_open).map(id_at);
            Some(self.all - open.collect::<Option<Ids>>()?)
        });
        require!(
            NoLoss,
            ids.is_some(),
            "{position:?} holds records that were never dealt"
        );
        Ok(ids.unwrap_or_default())
    }
}
