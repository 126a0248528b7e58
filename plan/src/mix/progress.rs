//! The progress of a Loader that mixes or packs. Its state names records and counts, never tokens.
//!
//! A saved state is the tag `CRPM`, a postcard body and the body's CRC-32 (see `state.rs`). The
//! body holds the step counts, the seed and the row's length, and for each source, by name:
//!
//! | Field | Holds |
//! |---|---|
//! | `position`, `lanes` | The position at which the lanes were cut, and their number |
//! | `cursor` | The first turn that is not taken |
//! | `open` | The turns before the cursor whose documents still wait for a row |
//! | `begun` | How many tokens of each split document are in earlier rows |
//! | `share`, `credit` | The source's weight, and how far the source is behind it |
//! | `account` | The counts that `loader.sources` shows |
//! | `is_in_mix` | False for a source that has left the mix, whose state is carried along |
//!
//! A change of weights or of the row's length clears all credits, so no source comes in a burst.

use std::collections::BTreeMap;
use std::sync::Arc;

use croupier_proto::{Error, limits};
use serde::{Deserialize, Serialize};

use super::holders::Holders;
use super::packing::Packing;
use super::shares::shares;
use super::source::{Counts, Source};
use super::walk::Walk;
use crate::Plan;
use crate::lanes::MOST_LANES;
use crate::state::{Kind, damaged_state, seal, unseal};

/// A stored format, as are its parts: change no field.
#[derive(Serialize, Deserialize)]
struct StoredMix {
    totals: Totals,
    sources: BTreeMap<String, Saved>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Totals {
    /// `steps` counts the steps of all passes, and `step` those of this pass. A mix has one pass.
    steps: u64,
    step: u64,
    /// The seed of the transforms.
    seed: Option<u64>,
    /// The length of a row, for which the credits were worked out.
    row_length: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Saved {
    position: Vec<u8>,
    counts: Counts,
    is_in_mix: bool,
}

/// How far a mix or a packed data set has been read. All ranks hold the same value.
#[derive(Clone, Debug)]
pub struct MixProgress {
    /// Sorted by name, so that the order in which the user lists them does not matter.
    pub(super) sources: Vec<Source>,
    /// Sources that have left the mix. A source that comes back resumes where it was.
    absent: Arc<BTreeMap<String, Saved>>,
    pub(super) packing: Option<Packing>,
    pub(super) is_endless: bool,
    totals: Totals,
    /// An iteration has begun this pass, and no state was loaded since.
    is_begun: bool,
}

impl MixProgress {
    /// The start of an endless mix of these named and weighted data sets.
    pub fn of_mix(
        mut sources: Vec<(String, f64, Arc<Plan>)>,
        packing: Option<Packing>,
    ) -> Result<Self, Error> {
        sources.sort_by(|first, second| first.0.cmp(&second.0));
        let weights: Vec<_> = sources.iter().map(|each| (&*each.0, each.1)).collect();
        let sources = sources.iter().zip(shares(&weights)?);
        let sources =
            sources.map(|((name, _, plan), share)| Source::new(name, plan.clone(), share));
        Ok(Self {
            sources: sources.collect(),
            absent: Arc::default(),
            packing,
            is_endless: true,
            totals: Totals::default(),
            is_begun: false,
        })
    }

    /// Refuses the weights that [`of_mix`](Self::of_mix) would, before any file is indexed.
    pub fn check_weights(weights: &[(&str, f64)]) -> Result<(), Error> {
        shares(weights).map(drop)
    }

    /// The start of a single data set that is packed or has a budget. Unlike a mix, it is not
    /// endless.
    pub fn of_one(name: String, plan: Arc<Plan>, packing: Option<Packing>) -> Result<Self, Error> {
        let mut progress = Self::of_mix(vec![(name, 1.0, plan)], packing)?;
        progress.is_endless = false;
        Ok(progress)
    }

    /// Returns this mix at the state in `bytes`, and the names of the state's sources that this mix
    /// lacks. Empty `bytes` mean the start.
    pub fn load(&self, bytes: &[u8]) -> Result<(Self, Vec<String>), Error> {
        let mut state = StoredMix {
            totals: Totals::default(),
            sources: BTreeMap::new(),
        };
        if !bytes.is_empty() {
            let body = unseal(Kind::Mix, bytes)?.ok_or_else(|| Kind::Pass.refusal())?;
            state = postcard::from_bytes(body).map_err(|_| damaged_state())?;
        }
        let mut sources = Vec::new();
        for source in &self.sources {
            let mut source = Source::new(&source.name, source.plan.clone(), source.share);
            if let Some(saved) = state.sources.remove(&*source.name) {
                source.restore(&saved.position, saved.counts)?;
            }
            sources.push(source);
        }
        let mut missing = Vec::new();
        for (name, saved) in &mut state.sources {
            missing.extend(std::mem::take(&mut saved.is_in_mix).then(|| name.clone()));
        }
        let loaded = Self {
            sources,
            absent: state.sources.into(),
            totals: state.totals,
            is_begun: false,
            ..*self
        };
        Ok((loaded, missing))
    }

    /// A blob of about a hundred bytes for each source, and a few for each open document.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut sources = BTreeMap::clone(&self.absent);
        sources.extend(self.sources.iter().map(|source| {
            let saved = Saved {
                position: source.start.to_bytes(),
                counts: source.counts.clone(),
                is_in_mix: true,
            };
            (source.name.to_string(), saved)
        }));
        let totals = self.totals;
        let body = postcard::to_stdvec(&StoredMix { totals, sources });
        seal(Kind::Mix, &body.expect("numbers and text always encode"))
    }

    /// The sources, sorted by name.
    pub fn sources(&self) -> &[Source] {
        &self.sources
    }

    /// The pass of one packed data set. A mix stays in pass 0.
    pub fn pass(&self) -> u64 {
        match self.is_endless {
            true => 0,
            false => self.sources[0].start.pass(),
        }
    }

    /// The steps of the current pass so far.
    pub fn step(&self) -> u64 {
        self.totals.step
    }

    /// The steps of all passes so far.
    pub fn steps(&self) -> u64 {
        self.totals.steps
    }

    /// Whether an iteration has begun the current pass, whose rest the next iteration would skip.
    /// Always false for a mix, which just goes on.
    pub fn is_begun(&self) -> bool {
        self.is_begun
    }

    /// Stores the transforms' seed. Returns the previous seed if that was different.
    pub fn replace_seed(&mut self, seed: u64) -> Option<u64> {
        self.totals.seed.replace(seed).filter(|old| *old != seed)
    }

    /// Moves one packed data set to the start of its next pass.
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

    /// Lays the lanes for an iteration on `ranks`, and returns each source's records from here on.
    pub(super) fn begin(&mut self, ranks: usize, lanes: Option<usize>) -> Result<Vec<Walk>, Error> {
        limits::check("lanes", lanes.unwrap_or(1), MOST_LANES)?;
        let row_length = self.packing.unwrap_or(Packing::NONE).length;
        // Credits from other weights or another row length are cleared, or a source that was behind
        // would come in a burst.
        let is_changed = std::mem::replace(&mut self.totals.row_length, row_length) != row_length
            || (self.sources.iter()).any(|source| source.counts.share != source.share);
        for source in &mut self.sources {
            source.counts.credit *= i128::from(!is_changed);
            source.choose_lanes(lanes);
        }
        self.is_begun = !self.is_endless;

        let has_files = |source: &&Source| source.plan.info().files > 0;
        let total: u64 = (self.sources.iter().filter(has_files).map(|each| each.share)).sum();
        let (ranks, mut end) = (ranks as u64, 0);
        let walks = (0..).zip(&self.sources).map(|(first, source)| {
            let holders = if has_files(&source) && source.is_read() {
                end += source.share;
                let span = end - source.share..end;
                Holders::ByLane { ranks, span, total }
            } else {
                Holders::InTurn { ranks, first }
            };
            source.walk(holders, self.is_endless)
        });
        Ok(walks.collect())
    }

    pub(super) fn seed(&self) -> u64 {
        self.totals.seed.unwrap_or(0)
    }

    pub(super) fn count_step(&mut self) {
        self.totals.step = self.totals.step.saturating_add(1);
        self.totals.steps = self.totals.steps.saturating_add(1);
    }

    fn start_pass(&mut self, pass: u64) {
        if !self.is_endless {
            self.sources[0].start_pass(pass);
            (self.totals.step, self.is_begun) = (0, false);
        }
    }
}
