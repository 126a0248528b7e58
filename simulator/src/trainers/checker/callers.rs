//! What callers were handed, what they acknowledged, and what they were told.

use croupier_proto::v1::Ledger;

use super::{Checker, Ids, Property, Trainer, Violation};
use crate::trainers::counts::Count;

/// The records of one delivery, by lease.
#[derive(Debug, Default)]
pub struct Receipt(pub(super) Vec<(usize, Ids)>);

/// What must hold once a trainer's commit returns.
#[derive(Debug)]
pub struct Promise {
    trainer: usize,
    round: usize,
    acknowledged: Vec<(usize, Ids)>,
}

impl Checker {
    pub fn joined(&mut self) {
        self.trainers.push(Trainer::default());
    }

    pub fn found_damaged(&mut self, trainer: usize, ids: Ids) {
        self.trainers[trainer].damaged |= ids;
        self.round.doomed |= ids;
    }

    pub fn could_not_open(&mut self, trainer: usize, file: Ids) {
        self.trainers[trainer].unreadable |= file;
        self.round.doomed |= file;
    }

    /// The caller gives up every copy of these records that it has in hand.
    pub fn gave_up(&mut self, trainer: usize, ids: Ids) {
        for &at in &self.trainers[trainer].received {
            let lease = &mut self.leases[at];
            lease.given_up |= (lease.delivered - lease.acknowledged) & ids;
        }
        self.round.doomed |= ids;
    }

    /// The records of a delivery that its caller has given up.
    pub fn given_up_in(&self, receipt: &Receipt) -> Ids {
        let parts = receipt.0.iter();
        parts.fold(Ids::NONE, |all, &(at, ids)| {
            all | (ids & self.leases[at].given_up)
        })
    }

    pub fn received(&mut self, trainer: usize, number: u64) -> Result<(), Violation> {
        let known = &mut self.trainers[trainer];
        let Some(&at) = known.leases.get(&number) else {
            let text = format!("trainer {trainer} got lease {number}, which was never stored");
            return Err(Property::Stored.broken(text));
        };
        if known.received.last() < Some(&at) {
            known.received.push(at);
        }
        Ok(())
    }

    pub fn delivered<'a>(
        &mut self,
        trainer: usize,
        pass: u64,
        records: impl Iterator<Item = (u64, &'a [u8])>,
    ) -> Result<Receipt, Violation> {
        let mut receipt = Receipt::default();
        for (id, bytes) in records {
            let expected = id.to_le_bytes();
            let expected = if self.rules.has_bytes {
                &expected[..]
            } else {
                &[]
            };
            require!(Bytes, bytes == expected, "record {id} came as {bytes:?}");
            let record = Ids::from_iter([id]);
            let at = self.source_of(trainer, pass, record)?;
            self.check_repeat(at, record)?;
            self.leases[at].delivered |= record;
            if (record & self.rules.deadly).any() && self.leases[at].round == self.round() {
                self.killed_by(record)?;
            }
            receipt.0.push((at, record));
        }
        self.count(Count::Deliveries, receipt.0.len() as u64);
        Ok(receipt)
    }

    pub fn acknowledged(&mut self, receipt: &Receipt) {
        for &(at, ids) in &receipt.0 {
            self.leases[at].acknowledged |= ids;
        }
    }

    pub fn commit_begins(&self, trainer: usize) -> Promise {
        let leases = self.leases_of(trainer).into_iter();
        Promise {
            trainer,
            round: self.round(),
            acknowledged: leases
                .map(|at| (at, self.leases[at].acknowledged))
                .collect(),
        }
    }

    pub fn commit_returns(&mut self, promise: Promise) -> Result<(), Violation> {
        let Promise {
            trainer,
            round,
            acknowledged,
        } = promise;
        self.trainers[trainer].knows_round = round;
        for (at, ids) in acknowledged {
            let pending = ids & self.leases[at].held;
            require!(
                Stored,
                !pending.any(),
                "trainer {trainer}'s commit returned while {pending:?} are pending"
            );
        }
        Ok(())
    }

    /// A caller that began to ask in round `since` hears that `pass` is finished.
    pub fn told_finished(
        &self,
        trainer: usize,
        pass: u64,
        since: usize,
        warnings: &[Ledger],
    ) -> Result<(), Violation> {
        require!(
            PassCounter,
            self.passes[since..].iter().any(|&later| later > pass),
            "trainer {trainer} was told that pass {pass} is finished, and it is not"
        );
        let mut ledgers = self
            .last_view
            .iter()
            .flat_map(|(status, _)| &status.ledgers);
        let ledger = ledgers.find(|ledger| ledger.pass == pass && self.restored_round <= since);
        require!(
            Ledger,
            ledger.is_none_or(|ledger| ledger.failed == 0 || warnings.contains(ledger)),
            "trainer {trainer} left pass {pass} with no warning of {ledger:?}"
        );
        Ok(())
    }

    /// The latest lease with this record that has reached the trainer.
    fn source_of(&self, trainer: usize, pass: u64, record: Ids) -> Result<usize, Violation> {
        let known = &self.trainers[trainer];
        let mut received = known.received.iter().copied();
        let found = received.rfind(|&at| {
            let lease = &self.leases[at];
            (lease.ids & record).any() && self.passes[lease.round] == pass
        });
        let found = found.filter(|&at| self.leases[at].round >= known.knows_round);
        found.ok_or_else(|| {
            Property::NoRepeat.broken(format!(
                "trainer {trainer} got {record:?} in pass {pass}, and knows that it has no lease on it"
            ))
        })
    }

    /// Of two leases that deliver a record in one round, the earlier must have forfeited it.
    fn check_repeat(&mut self, at: usize, record: Ids) -> Result<(), Violation> {
        let (round, trainer) = (self.leases[at].round, self.leases[at].trainer);
        let first = self.leases.partition_point(|lease| lease.round < round);
        let mut repeats = false;
        let same_round = (first..).zip(&self.leases[first..]);
        for (other, lease) in same_round.take_while(|(_, lease)| lease.round == round) {
            if (lease.delivered & record).any() {
                repeats = true;
                let is_forfeited = (self.leases[other.min(at)].forfeited & record).any();
                require!(
                    NoRepeat,
                    other != at && is_forfeited,
                    "trainer {trainer} got {record:?} after trainer {}, and neither lost its lease",
                    lease.trainer
                );
            }
        }
        self.count(Count::Repeats, repeats.into());
        Ok(())
    }
}
