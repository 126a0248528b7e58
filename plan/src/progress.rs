//! A Loader's progress: what its saved state holds, and where its next iteration starts.

use std::sync::Arc;

use croupier_proto::{Error, Position, limits};
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use crate::Plan;
use crate::lanes::{Lanes, Laying, MOST_LANES, unconsumed};
use crate::schedule::{DROPS_BEYOND_CHANCE, Rounds, Schedule, Shape};
use crate::state::{Kind, damaged_state, seal, unseal};

/// The part of a named job's pass that its master has given to the ranks.
#[derive(Clone, Debug)]
pub struct Share {
    /// What all the job's trainers have consumed.
    pub position: Position,
    /// What the ranks may read.
    pub offsets: RangeSet<u64>,
}

/// What a state holds beside its position. A stored format: change no field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Counts {
    lanes: Laying,
    /// The turns below the cursor are consumed.
    cursor: u64,
    /// The size of a round, and a turn at which a round starts. With these two, a resumed run gives
    /// each rank the same rows as an unbroken run, even after drops.
    round_size: u64,
    round_origin: u64,
    /// The steps of all passes.
    steps: u64,
    /// The seed of the transforms. The data set's fingerprint covers the seed only with `shuffle`.
    seed: Option<u64>,
}

/// How far a Loader that neither mixes nor packs has read. All ranks hold the same value.
#[derive(Clone, Debug)]
pub struct Progress {
    plan: Arc<Plan>,
    /// What was consumed when the lanes were laid over the rest.
    start: Position,
    counts: Counts,
    /// The steps of this pass.
    step: u64,
    /// An iteration has begun here, and no state was loaded since.
    is_begun: bool,
    /// Lanes over only this Loader's share, if other trainers of a named job read part of the rest.
    partial: Option<Arc<Lanes>>,
}

impl Progress {
    /// The start of pass 0.
    pub fn new(plan: Arc<Plan>) -> Self {
        Self {
            start: Position::new(plan.info(), 0),
            plan,
            counts: Counts::default(),
            step: 0,
            is_begun: false,
            partial: None,
        }
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote, or the bare position of a version 1 state.
    pub fn from_bytes(
        plan: Arc<Plan>,
        bytes: &[u8],
        step: u64,
        shape: Shape,
    ) -> Result<Self, Error> {
        let (counts, position) = match unseal(Kind::Pass, bytes)? {
            None => (None, bytes),
            Some(body) => {
                let parts = postcard::take_from_bytes(body);
                let (counts, position) = parts.map_err(|_| damaged_state())?;
                (Some(counts), position)
            }
        };
        let start = Position::from_bytes(position)?;
        start.check_dataset(plan.info()).map_err(|error| {
            Error::DatasetMismatch(format!(
                "{error}. To go on with the new data, do not load the Loader's state, and call \
                 set_epoch({}) to start a pass over it",
                start.pass() + u64::from(step > 0)
            ))
        })?;
        let full_passes = start
            .pass()
            .saturating_mul(shape.steps(plan.info().records));
        let counts = counts.unwrap_or(Counts {
            steps: full_passes.saturating_add(step),
            ..Counts::default()
        });
        let left = plan.info().records - start.consumed();
        let has_lanes = counts.lanes.count() > 0 || counts.cursor == 0;
        if counts.cursor > left || counts.lanes.count() > MOST_LANES || !has_lanes {
            return Err(damaged_state());
        }
        let mut progress = Self {
            start,
            counts,
            step,
            ..Self::new(plan)
        };
        if counts.cursor == left {
            progress.end_pass();
        }
        Ok(progress)
    }

    /// The saved state. Its size does not grow with the batch size, the lanes or the drops.
    pub fn to_bytes(&self) -> Vec<u8> {
        if self.partial.is_some() {
            let mut relaid = self.clone();
            relaid.lay_anew(self.position());
            return relaid.to_bytes();
        }
        let mut body = postcard::to_stdvec(&self.counts).expect("numbers always encode");
        body.extend(self.start.to_bytes());
        seal(Kind::Pass, &body)
    }

    /// The data set.
    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// The pass that is under way, or about to begin.
    pub fn pass(&self) -> u64 {
        self.start.pass()
    }

    /// The steps of the current pass so far.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// The steps of all passes so far.
    pub fn steps(&self) -> u64 {
        self.counts.steps
    }

    /// Whether an iteration has begun this pass, and has not come to its end.
    pub fn is_begun(&self) -> bool {
        self.is_begun
    }

    /// What was consumed when the lanes were laid.
    pub fn start(&self) -> &Position {
        &self.start
    }

    /// The turns below this are consumed.
    pub fn cursor(&self) -> u64 {
        self.counts.cursor
    }

    /// All that is consumed.
    pub fn position(&self) -> Position {
        let mut position = self.start.clone();
        for offsets in self.lanes().offsets_in(0..self.counts.cursor) {
            position.insert(offsets);
        }
        position
    }

    /// Stores the transforms' seed. Returns the previous seed if that was different.
    pub fn replace_seed(&mut self, seed: u64) -> Option<u64> {
        self.counts.seed.replace(seed).filter(|old| *old != seed)
    }

    /// Moves to the start of the next pass.
    pub fn end_pass(&mut self) {
        self.start_pass(self.pass() + 1);
    }

    /// Makes the next iteration read `pass` from its start. A state that was just loaded in the
    /// middle of `pass` keeps its place.
    pub fn set_epoch(&mut self, pass: u64) -> Result<(), Error> {
        limits::check("the pass", pass, limits::COUNTER)?;
        if pass != self.pass() || self.is_begun {
            self.start_pass(pass);
        }
        Ok(())
    }

    /// The start of this pass over another data set, with the same count of steps.
    pub fn on(&self, plan: Arc<Plan>) -> Self {
        let mut moved = Self::new(plan);
        moved.start_pass(self.pass());
        (moved.counts.steps, moved.counts.seed) = (self.counts.steps, self.counts.seed);
        moved
    }

    /// Moves to a named job's `position`. If the ranks are there already, their lanes are kept.
    pub fn follow(&mut self, position: Position) {
        if position != self.position() {
            self.step *= u64::from(position.pass() == self.pass());
            self.lay_anew(position);
        }
    }

    /// Begins to read from here: all the rest, or a `share` of it. `lanes` is the user's choice.
    pub fn begin(
        &mut self,
        shape: Shape,
        lanes: Option<usize>,
        share: Option<Share>,
    ) -> Result<Schedule, Error> {
        let count = self.lane_count(lanes);
        limits::check("lanes", count, MOST_LANES)?;
        if count != self.counts.lanes.count() || self.partial.is_some() {
            self.lay_anew(self.position());
            self.counts.lanes = Laying::new(&self.plan, count);
        }
        let is_shared = share.is_some();
        if let Some(Share { position, offsets }) = share {
            self.follow(position);
            if offsets != unconsumed(&self.position(), self.plan.info()) {
                self.lay_anew(self.position());
                self.partial = Some(Arc::new(Lanes::new(&offsets, count)));
            }
        }
        let (lanes, counts) = (self.lanes(), &mut self.counts);
        if counts.round_size != shape.step_rows() {
            (counts.round_size, counts.round_origin) = (shape.step_rows(), counts.cursor);
        }
        // A state saved with another global batch size may count too many steps. The steps so far
        // and those to come must fit in one pass.
        let to_come = shape.steps(lanes.records() - counts.cursor);
        self.step = self
            .step
            .min(shape.steps(self.plan.info().records) - to_come);
        self.is_begun = true;
        let is_whole_pass = lanes.records() - counts.cursor == self.plan.info().records;
        let rounds = Rounds::new(
            lanes,
            shape.ranks,
            counts.round_size,
            counts.round_origin,
            counts.cursor,
        );
        let mut schedule = Schedule::new(rounds, shape);
        // Other trainers of a shared job may have had all the records that the filter keeps.
        if is_whole_pass || !is_shared {
            schedule.fatal_drops = if is_whole_pass {
                1
            } else {
                DROPS_BEYOND_CHANCE
            };
        }
        Ok(schedule)
    }

    /// How many lanes the next iteration has: the user's choice, the state's, or the default.
    pub fn lane_count(&self, chosen: Option<usize>) -> usize {
        let kept = Some(self.counts.lanes.count()).filter(|lanes| *lanes > 0);
        (chosen.or(kept)).unwrap_or_else(|| self.plan.default_lanes())
    }

    /// Marks the turns below `cursor` as consumed, and counts `steps` more steps.
    pub fn advance(&mut self, cursor: u64, steps: u64) {
        self.counts.cursor = cursor;
        self.counts.steps = self.counts.steps.saturating_add(steps);
        self.step += steps;
    }

    /// The lanes that the cursor counts turns in.
    pub fn lanes(&self) -> Arc<Lanes> {
        let lay = || self.counts.lanes.over(&self.plan, &self.start).into();
        self.partial.clone().unwrap_or_else(lay)
    }

    fn start_pass(&mut self, pass: u64) {
        self.lay_anew(Position::new(self.plan.info(), pass));
        (self.step, self.is_begun) = (0, false);
    }

    fn lay_anew(&mut self, start: Position) {
        (self.start, self.partial) = (start, None);
        self.counts = Counts {
            lanes: self.counts.lanes,
            steps: self.counts.steps,
            seed: self.counts.seed,
            ..Counts::default()
        };
    }
}
