//! Where a Loader stands, under either schedule.

use std::sync::Arc;

use croupier_plan::{MixProgress, Plan, Shape};
use croupier_proto::Error;
use croupier_proto::v1::SourceStatus;

use crate::Place;

/// A Loader's progress, which is the same on all ranks.
#[derive(Clone, Debug)]
pub enum Progress {
    /// One data set, each of whose records gives a row.
    Pass(croupier_plan::Progress),
    /// A mix, or one packed data set.
    Mix(MixProgress),
}

macro_rules! either {
    ($progress:expr, $it:ident => $value:expr) => {
        match $progress {
            Progress::Pass($it) => $value,
            Progress::Mix($it) => $value,
        }
    };
}

impl Progress {
    /// Reads a saved state of the same data. Returns its progress, and the names of its sources
    /// that this mix lacks.
    pub fn load(
        &self,
        bytes: &[u8],
        step: u64,
        shape: Shape,
    ) -> Result<(Self, Vec<String>), Error> {
        match self {
            Self::Pass(pass) => {
                let plan = pass.plan().clone();
                let loaded = croupier_plan::Progress::from_bytes(plan, bytes, step, shape)?;
                Ok((Self::Pass(loaded), Vec::new()))
            }
            Self::Mix(mix) => (mix.load(bytes)).map(|(mix, missing)| (Self::Mix(mix), missing)),
        }
    }

    /// The progress as bytes, for a saved state.
    pub fn to_bytes(&self) -> Vec<u8> {
        either!(self, it => it.to_bytes())
    }

    /// The pass that is under way, or about to begin. A mix stays in pass 0.
    pub fn pass(&self) -> u64 {
        either!(self, it => it.pass())
    }

    /// The steps of that pass so far.
    pub fn step(&self) -> u64 {
        either!(self, it => it.step())
    }

    /// The steps of all passes so far.
    pub fn steps(&self) -> u64 {
        either!(self, it => it.steps())
    }

    /// Whether an iteration has begun a pass that the next one would skip.
    pub fn is_begun(&self) -> bool {
        either!(self, it => it.is_begun())
    }

    /// Stores the transforms' seed. Returns the previous seed if that was different.
    pub fn replace_seed(&mut self, seed: u64) -> Option<u64> {
        either!(self, it => it.replace_seed(seed))
    }

    /// Moves to the start of the next pass.
    pub fn end_pass(&mut self) {
        either!(self, it => it.end_pass());
    }

    /// Has the next iteration read `pass`: from its start, unless a loaded state stands in it.
    pub fn set_epoch(&mut self, pass: u64) -> Result<(), Error> {
        either!(self, it => it.set_epoch(pass))
    }

    /// The progress of a Loader that neither mixes nor packs. Fails for any other.
    pub fn of_pass(&mut self) -> Result<&mut croupier_plan::Progress, Error> {
        match self {
            Self::Pass(pass) => Ok(pass),
            Self::Mix(_) => Err(Error::Internal("a mix has no single pass".to_owned())),
        }
    }

    /// Each source's data set.
    pub fn plans(&self) -> Vec<Arc<Plan>> {
        match self {
            Self::Pass(pass) => vec![pass.plan().clone()],
            Self::Mix(mix) => mix.sources().iter().map(|it| it.plan().clone()).collect(),
        }
    }

    /// How many lanes the next iteration has, in all sources. `chosen` is the user's choice.
    pub fn lane_count(&self, chosen: Option<usize>) -> usize {
        match self {
            Self::Pass(pass) => pass.lane_count(chosen),
            Self::Mix(mix) => {
                let read = mix.sources().iter().filter(|it| it.is_read());
                read.map(|source| source.lane_count(chosen)).sum()
            }
        }
    }

    /// Where each source stands.
    pub fn places(&self) -> Vec<Place> {
        match self {
            Self::Pass(pass) => vec![Place {
                start: pass.start().clone().into(),
                lanes: pass.lanes(),
                cursor: pass.cursor(),
            }],
            Self::Mix(mix) => {
                let place = |source: &croupier_plan::Source| Place {
                    start: source.start().clone(),
                    lanes: source.lanes(),
                    cursor: source.cursor(),
                };
                mix.sources().iter().map(place).collect()
            }
        }
    }

    /// What each source of a mix has given.
    pub fn accounts(&self) -> Vec<SourceStatus> {
        match self {
            Self::Pass(_) => Vec::new(),
            Self::Mix(mix) => mix.sources().iter().map(|it| it.status("")).collect(),
        }
    }
}
