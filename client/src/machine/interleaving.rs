//! Interleaves the records of several leases: chooses the lease that the next record comes from.
//!
//! Each record comes from a lease drawn at random, so that a batch mixes many parts of the files.
//! With three leases that have 60, 30 and 10 records left, the chances are:
//!
//! ```text
//! while more leases may come     1/3   1/3   1/3
//! once no more will come         60%   30%   10%    so that all three end together
//! ```

use croupier_proto::mix;
use croupier_proto::v1::{DatasetInfo, Verdict};

use super::leases::Leases;
use super::link::Link;
use super::reading::Reading;

/// How many leases of shuffled files are read at once. Each covers one stretch of the files, so a
/// batch draws on this many stretches.
const WIDTH: usize = 16;

/// Why there is no record to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NoRecord {
    /// No lease has records left.
    Starved,
    /// A chunk is still being read, or the master has yet to confirm a heartbeat.
    NotReady,
}

#[derive(Debug)]
pub(super) struct Interleaver {
    /// How many leases are read at once.
    width: usize,
    /// The indexes of the leases being read. Empty when they must be chosen again.
    members: Vec<usize>,
    /// Set once no more leases will join. Drawing in proportion to what each has left makes all
    /// end together, so the last batches are as well shuffled as the first.
    draws_by_size: bool,
    /// Nothing is delivered until the master has stored this heartbeat.
    barrier: u64,
    seed: u64,
    draws: u64,
}

impl Interleaver {
    pub fn new(seed: u64) -> Self {
        Self {
            width: 1,
            members: Vec::new(),
            draws_by_size: false,
            barrier: 0,
            seed,
            draws: 0,
        }
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn set_width_for(&mut self, dataset: &DatasetInfo) {
        // A shuffled length is permuted as a whole, so each lease is already a fair sample.
        let has_runs = dataset.shuffle && dataset.files > 0;
        self.width = if has_runs { WIDTH } else { 1 };
    }

    #[inline]
    pub fn has_one_member(&self) -> bool {
        self.members.len() == 1
    }

    /// Makes the next draw choose afresh which leases are read.
    pub fn reset(&mut self) {
        self.members.clear();
    }

    /// The index of a lease whose next record is in memory.
    #[inline]
    pub fn choose(
        &mut self,
        leases: &mut Leases,
        reading: &mut Reading,
        link: &mut Link,
    ) -> Result<usize, NoRecord> {
        if self.members.is_empty() {
            self.choose_members(leases, link)?;
        }
        if link.confirmed() < self.barrier {
            return Err(NoRecord::NotReady);
        }
        let drawn = self.draw(leases);
        let chosen = if leases[drawn].is_ready() {
            drawn
        } else {
            self.wait_or_substitute(drawn, leases, reading)?
        };
        // A draw that must wait is repeated, or the order would favour the chunks that load first.
        self.draws += 1;
        Ok(chosen)
    }

    #[inline]
    fn draw(&self, leases: &Leases) -> usize {
        let members = &self.members;
        if let [only] = members[..] {
            return only;
        }
        let below = |count: u64| {
            ((u128::from(mix(self.seed, self.draws)) * u128::from(count)) >> 64) as u64
        };
        if !self.draws_by_size {
            return members[below(members.len() as u64) as usize];
        }
        let sizes = || members.iter().map(|&at| leases[at].untaken);
        let (drawn, mut passed) = (below(sizes().sum()), 0);
        let before = sizes().filter(|size| {
            passed += size;
            passed <= drawn
        });
        members[before.count()]
    }

    /// Waits for the drawn lease's chunk. If there is no memory for that chunk yet, picks a lease
    /// that is ready instead, because only taking records frees memory.
    #[cold]
    fn wait_or_substitute(
        &self,
        drawn: usize,
        leases: &Leases,
        reading: &mut Reading,
    ) -> Result<usize, NoRecord> {
        let Some(slot) = leases[drawn].next_chunk().filter(|slot| !slot.is_begun()) else {
            return Err(NoRecord::NotReady);
        };
        if !reading.chunks.has_room_for(slot) {
            let mut members = self.members.iter().copied();
            if let Some(ready) = members.clone().find(|&at| leases[at].is_ready()) {
                return Ok(ready);
            }
            if members.any(|at| leases[at].next_chunk().is_some_and(|slot| slot.is_begun())) {
                return Err(NoRecord::NotReady);
            }
        }
        reading.set_needed(Some(slot.clone()));
        Err(NoRecord::NotReady)
    }

    #[cold]
    fn choose_members(&mut self, leases: &mut Leases, link: &mut Link) -> Result<(), NoRecord> {
        let runs = leases.runs().take(self.width);
        let members: Vec<_> = runs.map(|run| run.start).collect();
        // If this trainer dies, the master suspects only the leases that it knows were started. So
        // the start of a lease that is dealt again is stored before any delivery.
        for &at in &members {
            if leases[at].retry && !leases[at].started {
                leases[at].started = true;
                self.barrier = link.flush();
            }
        }
        let unread = leases.unread().count();
        self.draws_by_size = unread == members.len() && !link.last_saw(Verdict::Dealing);
        self.members = members;
        if unread == 0 {
            Err(NoRecord::Starved)
        } else {
            Ok(())
        }
    }
}
