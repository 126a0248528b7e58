//! One replica of a job whose replicas die and rejoin, such as torchft's.
//!
//! The weights are the truth, and the master only deals. What the weights are trained on is kept
//! beside them and heals with them. Each step's claims travel as its gradients do, so a claim
//! counts exactly when its gradient does. Whatever the master deals again is filtered here.

mod claim;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use croupier_proto::{Error, Position};
use rangemap::RangeSet;

use crate::Plan;
use crate::lanes::unconsumed;
use claim::{Claim, Tally};

/// A replica that commits alone and dies leaves strays once. Another quorum does so in every pass.
const MOST_STRAY_FINDS: u32 = 3;

/// What a replica does after a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Conclusion {
    /// The step counts, and holds records. Otherwise the optimizer must not take it.
    pub trains: bool,
    /// Hand back all that the master has dealt.
    pub hands_back: bool,
    /// Move the master to [`Replica::position_for`], before the next step.
    pub restores: bool,
}

/// It holds no records, only their offsets.
#[derive(Debug)]
pub struct Replica {
    plan: Arc<Plan>,
    /// What the weights are trained on, with what was dropped on the way.
    trained: Position,
    /// By number, the pass and the offsets of each batch that the master has dealt.
    batches: BTreeMap<u64, (u64, Vec<u64>)>,
    /// The pass and the offsets of each batch that the caller has had since the last step.
    in_step: Vec<(u64, RangeSet<u64>)>,
    /// The latest of those is still in the caller's hand.
    has_one_in_hand: bool,
    /// Its weights were current in the last step, and its gradient is expected to count.
    is_active: bool,
    has_healed: bool,
    /// Its last step would have trained another replica's records again.
    gives_way: bool,
    was_idle: bool,
    /// What it will say of the master in the next step.
    wants_restore: bool,
    ends_pass: bool,
    finds_strays: bool,
    /// How often the master has counted strays, which are records that these weights do not hold,
    /// since the last pass that had none. And the latest pass in which it did.
    stray_finds: (u32, u64),
    tally: Option<Tally>,
}

impl Replica {
    /// Its first step is filler, since only a step tells it whether others are ahead.
    pub fn new(plan: Arc<Plan>) -> Self {
        Self {
            trained: Position::new(plan.info(), 0),
            plan,
            batches: BTreeMap::new(),
            in_step: Vec::new(),
            has_one_in_hand: false,
            is_active: false,
            has_healed: false,
            gives_way: false,
            was_idle: false,
            wants_restore: false,
            ends_pass: false,
            finds_strays: false,
            stray_finds: (0, 0),
            tally: None,
        }
    }

    /// What the weights are trained on.
    pub fn trained(&self) -> &Position {
        &self.trained
    }

    /// Takes the position of a checkpoint, or with `heals` that of a replica which is ahead.
    pub fn load(&mut self, trained: Position, heals: bool) -> Result<(), Error> {
        trained.check_dataset(self.plan.info())?;
        (self.trained, self.wants_restore, self.ends_pass) = (trained, false, false);
        self.finds_strays = false;
        self.has_healed |= heals;
        self.is_active &= heals;
        Ok(())
    }

    /// Whether it should take records from the master.
    pub fn is_active(&self) -> bool {
        self.is_active && !self.wants_restore && !self.ends_pass
    }

    /// Whether no replica had records in the last step, so that a wait for some delays nobody.
    pub fn was_idle(&self) -> bool {
        self.was_idle
    }

    /// The master has dealt batch `number`, whose records stand at `offsets` of `pass`.
    pub fn add(&mut self, number: u64, pass: u64, offsets: Vec<u64>) {
        self.batches.insert(number, (pass, offsets));
    }

    /// The batches that the caller is yet to have, oldest first.
    pub fn waiting(&self) -> impl Iterator<Item = u64> {
        let numbers = self.batches.keys().copied();
        numbers.filter(|number| self.due(*number).contains(&true))
    }

    /// The batch to train on next. Without one, the replica takes part with filler.
    pub fn next_batch(&self) -> Option<u64> {
        (self.waiting().next()).filter(|_| self.is_active && !self.gives_way)
    }

    /// For each record of a batch, whether it is neither trained nor in this step.
    pub fn due(&self, number: u64) -> Vec<bool> {
        let Some((pass, offsets)) = self.batches.get(&number) else {
            return Vec::new();
        };
        let is_due = |offset: &u64| {
            let is_in_step =
                |(of, offsets): &(_, RangeSet<_>)| of == pass && offsets.contains(offset);
            !self.is_trained(*pass, *offset) && !self.in_step.iter().any(is_in_step)
        };
        offsets.iter().map(is_due).collect()
    }

    /// The caller gets what is due of a batch, or filler.
    pub fn hand_out(&mut self, number: Option<u64>) {
        self.has_one_in_hand = false;
        if let Some((number, (pass, offsets))) =
            number.and_then(|it| Some((it, self.batches.get(&it)?)))
        {
            let due = offsets.iter().zip(self.due(number)).filter(|(_, due)| *due);
            let offsets = due.map(|(offset, _)| *offset..offset + 1).collect();
            self.in_step.push((*pass, offsets));
            self.has_one_in_hand = true;
        }
    }

    /// The gradients are zeroed, so only the batch in hand can still be part of this step.
    pub fn forget_gradients(&mut self) {
        let earlier = self.in_step.len() - usize::from(self.has_one_in_hand);
        self.in_step.drain(..earlier);
    }

    /// The master stands elsewhere than the weights, and will not get there by itself.
    pub fn ask_for_restore(&mut self) {
        self.wants_restore = true;
    }

    /// The master has ended this pass. `are_failed` says whether these offsets all failed there.
    /// If not, they went into weights that have died.
    pub fn master_is_ahead(&mut self, are_failed: impl FnOnce(&RangeSet<u64>) -> bool) {
        self.ends_pass = are_failed(&unconsumed(&self.trained, self.plan.info()));
        (self.wants_restore, self.finds_strays) = (!self.ends_pass, !self.ends_pass);
    }

    /// Whether other weights are trained on this job too, so that restores would never end.
    pub fn has_rival(&self) -> bool {
        self.stray_finds.0 >= MOST_STRAY_FINDS
    }

    /// Where to move a master that is at `master_pass`. One that lacks only the last reports of
    /// a pass gets all of it, so that the pass has a ledger.
    pub fn position_for(&self, master_pass: u64) -> Position {
        if master_pass + 1 != self.trained.pass() || self.trained.consumed() > 0 {
            return self.trained.clone();
        }
        let mut complete = Position::new(self.plan.info(), master_pass);
        complete.insert(0..self.plan.info().records);
        complete
    }

    /// What it says of this step, as numbers.
    pub fn claim(&self) -> Vec<i64> {
        let mut claim = Claim {
            wants_restore: self.wants_restore,
            ends_pass: self.ends_pass,
            finds_strays: self.finds_strays,
            ..Claim::default()
        };
        for (pass, offsets) in &self.in_step {
            claim.is_stale |= *pass != self.trained.pass()
                || offsets.iter().any(|range| self.trained.overlaps(range));
            claim.offsets.extend(offsets.iter().cloned());
        }
        claim.to_numbers()
    }

    /// Takes the claims of the replicas whose gradients count. Returns whether the step may commit.
    pub fn tally(&mut self, claims: &[Vec<i64>]) -> Result<bool, Error> {
        Ok(self.tally.insert(Tally::new(claims)?).repeaters.is_empty())
    }

    /// Ends the step. `place` is this replica's among the claims, if its gradient counted.
    pub fn conclude(&mut self, is_committed: bool, place: Option<usize>) -> Conclusion {
        let tally = self.tally.take().unwrap_or_default();
        (self.in_step, self.has_one_in_hand) = (Vec::new(), false);
        self.gives_way = place.is_some_and(|place| tally.repeaters.contains(&place));
        if !is_committed {
            return Conclusion::default();
        }
        if tally.finds_strays {
            let (pass, (count, latest)) = (self.trained.pass(), self.stray_finds);
            self.stray_finds = (if pass > latest + 1 { 1 } else { count + 1 }, pass);
        }
        self.finds_strays = false;
        let trains = !tally.offsets.is_empty();
        tally
            .offsets
            .into_iter()
            .for_each(|range| self.trained.insert(range));
        if tally.ends_pass || self.trained.consumed() == self.plan.info().records {
            self.trained = Position::new(self.plan.info(), self.trained.pass() + 1);
        }
        // After a restore all wait for a step, by the end of which the master has moved.
        let takes_part = place.is_some() | std::mem::take(&mut self.has_healed);
        self.is_active = takes_part && tally.restorer.is_none();
        (self.was_idle, self.wants_restore, self.ends_pass) = (!trains, false, false);
        if !self.is_active {
            self.batches.clear();
        }
        Conclusion {
            trains,
            hands_back: !self.is_active,
            restores: place.is_some() && tally.restorer == place,
        }
    }

    /// Lets go of the batches whose records are all trained, and returns them.
    pub fn take_finished(&mut self) -> Vec<u64> {
        let is_finished = |(pass, offsets): &(u64, Vec<u64>)| {
            offsets.iter().all(|offset| self.is_trained(*pass, *offset))
        };
        let finished = self.batches.iter().filter(|(_, batch)| is_finished(batch));
        let finished: Vec<_> = finished.map(|(number, _)| *number).collect();
        self.batches.retain(|number, _| !finished.contains(number));
        finished
    }

    /// Also of another pass, which is no business of these weights.
    fn is_trained(&self, pass: u64, offset: u64) -> bool {
        pass != self.trained.pass() || self.trained.overlaps(&(offset..offset + 1))
    }
}
