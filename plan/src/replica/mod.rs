//! One replica of a job whose replicas die and rejoin, such as torchft's.
//!
//! The master only deals records. What counts as consumed is what the weights are trained on. That
//! position is kept beside the weights, and a replica that *heals* copies both from another. In
//! each step every replica *claims* the offsets behind its gradient. Claims travel as gradients do,
//! so a claim counts exactly when its gradient does. Records that the master deals again are
//! filtered out here if they are trained already:
//!
//! ```text
//! step 1   A claims 0..4 and B claims 4..8. The step commits, so 0..8 is trained.
//!          B dies before it reports to the master, which deals 4..12 to A.
//! step 2   A leaves out 4..8, and claims only 8..12.
//! ```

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

/// *Strays* are records that the master counts as done, but that these weights are not trained on.
/// A replica that commits alone and dies leaves strays once. A second quorum on the same job leaves
/// strays in every pass, so this many finds are an error.
const MOST_STRAY_FINDS: u32 = 3;

/// What a replica does after a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Conclusion {
    /// The step was committed and holds records. Otherwise the optimizer must skip the step.
    pub trains: bool,
    /// Hand back all that the master has dealt.
    pub hands_back: bool,
    /// Move the master to [`Replica::position_for`], before the next step.
    pub restores: bool,
}

/// Decides which dealt records a replica trains on. It keeps their offsets, and not their data.
#[derive(Debug)]
pub struct Replica {
    plan: Arc<Plan>,
    /// What the weights are trained on, with what was dropped on the way.
    trained: Position,
    /// By number, the pass and the offsets of each batch that the master has dealt.
    batches: BTreeMap<u64, (u64, Vec<u64>)>,
    /// The pass and the offsets of each batch that the caller has had since the last step.
    in_step: Vec<(u64, RangeSet<u64>)>,
    /// The caller still holds the latest batch of `in_step`.
    has_one_in_hand: bool,
    /// The replica's weights were current in the last step, so its gradient is expected to count.
    is_active: bool,
    has_healed: bool,
    /// The replica's last step would have trained records twice, so its next step is filler.
    gives_way: bool,
    was_idle: bool,
    /// This flag and the next two go into the replica's next claim.
    wants_restore: bool,
    ends_pass: bool,
    finds_strays: bool,
    /// How often strays were found since the last pass without any, and the pass of the latest
    /// find.
    stray_finds: (u32, u64),
    tally: Option<Tally>,
}

impl Replica {
    /// A new replica's first step is filler, since only a step shows whether others are ahead.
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

    /// Whether the replica should take records from the master.
    pub fn is_active(&self) -> bool {
        self.is_active && !self.wants_restore && !self.ends_pass
    }

    /// Whether no replica had records in the last step. Waiting for records then delays nobody.
    pub fn was_idle(&self) -> bool {
        self.was_idle
    }

    /// The master has dealt batch `number`, whose records stand at `offsets` of `pass`.
    pub fn add(&mut self, number: u64, pass: u64, offsets: Vec<u64>) {
        self.batches.insert(number, (pass, offsets));
    }

    /// The batches that still have records for the caller, oldest first.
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

    /// Notes that the caller gets the due records of batch `number`, or filler if that is `None`.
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

    /// Notes that the master's position differs from the weights', and will not get there by
    /// itself.
    pub fn ask_for_restore(&mut self) {
        self.wants_restore = true;
    }

    /// Notes that the master has ended this pass, though the weights lack some offsets. If
    /// `are_failed` says that all of those failed, the pass ends here too. Otherwise they were
    /// trained into weights that are lost, and the master must be moved back.
    pub fn master_is_ahead(&mut self, are_failed: impl FnOnce(&RangeSet<u64>) -> bool) {
        self.ends_pass = are_failed(&unconsumed(&self.trained, self.plan.info()));
        (self.wants_restore, self.finds_strays) = (!self.ends_pass, !self.ends_pass);
    }

    /// Whether other weights are trained on this job too, so that restores would never end.
    pub fn has_rival(&self) -> bool {
        self.stray_finds.0 >= MOST_STRAY_FINDS
    }

    /// Where to move a master that is at `master_pass`. If the weights have just finished that
    /// pass, the master gets the pass as complete, so that it still makes the pass's ledger.
    pub fn position_for(&self, master_pass: u64) -> Position {
        if master_pass + 1 != self.trained.pass() || self.trained.consumed() > 0 {
            return self.trained.clone();
        }
        let mut complete = Position::new(self.plan.info(), master_pass);
        complete.insert(0..self.plan.info().records);
        complete
    }

    /// The replica's claim on this step, encoded as numbers.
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

    /// Ends the step. `place` is the index of this replica's claim, if its gradient counted.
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
        // After a restore all replicas sit out one step, by the end of which the master has moved.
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

    /// Whether the record needs no training. Records of any other pass count as trained.
    fn is_trained(&self, pass: u64, offset: u64) -> bool {
        pass != self.trained.pass() || self.trained.overlaps(&(offset..offset + 1))
    }
}
