//! Chooses the lease that the next record comes from.

use croupier_proto::mix;
use croupier_proto::v1::Verdict;

use super::{Machine, Millis};

/// How many leases of shuffled files are read at once. Each holds a run of its files, so this
/// many runs meet in a batch.
const WIDTH: usize = 16;
/// How long a suspect record waits for the caller's open batches, and others for its commit.
const COMMIT_WAIT_MS: Millis = 10_000;

#[derive(Debug)]
pub(super) struct Mix {
    /// Places in the machine's leases. Empty when it must be worked out again.
    pub members: Vec<usize>,
    /// No more leases will join, so draw by size: then all end together, and the last batches
    /// are mixed as well as the first.
    is_last: bool,
    /// The suspect lease that is read by itself.
    pub alone: Option<u64>,
    /// That lease holds one record, so nothing else should be in hand with it.
    is_lone_record: bool,
    commits_awaited_since: Option<Millis>,
    /// The caller commits only after it is given more, so waiting for that is in vain.
    commits_lag: bool,
    /// Nothing is delivered until the master has stored this heartbeat.
    barrier: u64,
    seed: u64,
    draws: u64,
}

impl Mix {
    pub fn new(seed: u64) -> Self {
        Self {
            members: Vec::new(),
            is_last: false,
            alone: None,
            is_lone_record: false,
            commits_awaited_since: None,
            commits_lag: false,
            barrier: 0,
            seed,
            draws: 0,
        }
    }

    /// Counts the time that [`Lack::Commits`] has lasted. Returns whether to wait on.
    pub fn waits_for_commits(&mut self, now: Millis) -> bool {
        if now >= *self.commits_awaited_since.get_or_insert(now) + COMMIT_WAIT_MS {
            self.commits_lag = true;
        }
        !self.commits_lag
    }

    /// The master would not wait as long, and took the open records away.
    pub fn stop_any_wait_for_commits(&mut self) {
        self.commits_lag |= self.commits_awaited_since.is_some();
    }
}

/// Why there is no record to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lack {
    /// No lease has any left.
    Starved,
    /// A read or a confirmation is under way.
    Coming,
    /// The next one may not share a batch with those gathered.
    Boundary,
    /// The caller's open batches come first, so that a death is blamed on the right record.
    Commits,
}

impl Machine {
    pub(super) fn width(&self) -> usize {
        // A shuffled length is permuted as a whole, so each lease is already a fair sample.
        let runs = self
            .dataset
            .as_ref()
            .is_some_and(|dataset| dataset.shuffle && dataset.files > 0);
        if runs { WIDTH } else { 1 }
    }

    /// The place of a lease whose next record is read.
    #[inline]
    pub(super) fn choose(&mut self) -> Result<usize, Lack> {
        if self.mix.members.is_empty() {
            self.remix()?;
        }
        if self.confirmed < self.mix.barrier {
            return Err(Lack::Coming);
        }
        let drawn = self.draw();
        let chosen = if self.leases[drawn].is_ready() {
            drawn
        } else {
            self.instead_of(drawn)?
        };
        // A draw that must wait stands, so that the mix does not favour what is read first.
        self.mix.draws += 1;
        Ok(chosen)
    }

    #[inline]
    fn draw(&self) -> usize {
        let members = &self.mix.members;
        if let [only] = members[..] {
            return only;
        }
        let below = |count: u64| {
            ((u128::from(mix(self.mix.seed, self.mix.draws)) * u128::from(count)) >> 64) as u64
        };
        if !self.mix.is_last {
            return members[below(members.len() as u64) as usize];
        }
        let sizes = || members.iter().map(|&at| self.leases[at].untaken);
        let (drawn, mut passed) = (below(sizes().sum()), 0);
        let before = sizes().filter(|size| {
            passed += size;
            passed <= drawn
        });
        members[before.count()]
    }

    /// Waits for the lease that was drawn, unless its chunk must first be made room for.
    #[cold]
    fn instead_of(&mut self, drawn: usize) -> Result<usize, Lack> {
        let Some(slot) = self.leases[drawn]
            .next_chunk()
            .filter(|slot| !slot.is_begun())
            .cloned()
        else {
            return Err(Lack::Coming);
        };
        if !self.chunks.has_room_for(&slot) {
            let mut members = self.mix.members.iter().copied();
            if let Some(ready) = members.clone().find(|&at| self.leases[at].is_ready()) {
                return Ok(ready);
            }
            if members.any(|at| {
                self.leases[at]
                    .next_chunk()
                    .is_some_and(|slot| slot.is_begun())
            }) {
                return Err(Lack::Coming);
            }
        }
        self.needed = Some(slot);
        self.wakes.readers = true;
        Err(Lack::Coming)
    }

    #[cold]
    fn remix(&mut self) -> Result<(), Lack> {
        let unread: Vec<_> = (0..self.leases.len())
            .filter(|&at| self.leases[at].untaken > 0)
            .collect();
        let window = &unread[..unread.len().min(self.width())];
        let suspect = window.iter().copied().find(|&at| self.leases[at].suspect);
        let alone = suspect.map(|at| self.leases[at].id);
        if alone != self.mix.alone {
            if !self.gathered.is_empty() {
                return Err(Lack::Boundary);
            }
            let is_lone_record = suspect.is_some_and(|at| self.leases[at].is_lone_suspect());
            let must_be_alone = is_lone_record || self.mix.is_lone_record;
            if must_be_alone && !self.mix.commits_lag && self.has_open_records() {
                return Err(Lack::Commits);
            }
            self.mix.is_lone_record = is_lone_record;
            self.mix.commits_awaited_since = None;
            // The master blames a death on what it believes was being read.
            self.mix.alone = alone;
            self.mix.barrier = self.flush();
        }
        let members = suspect.map_or_else(|| window.to_vec(), |at| vec![at]);
        for &at in &members {
            if self.leases[at].retry && !self.leases[at].started {
                self.leases[at].started = true;
                self.mix.barrier = self.flush();
            }
        }
        let dealing = self
            .seen
            .is_some_and(|seen| seen.verdict() == Verdict::Dealing);
        self.mix.is_last = unread.len() == members.len() && !dealing;
        self.mix.members = members;
        if unread.is_empty() {
            Err(Lack::Starved)
        } else {
            Ok(())
        }
    }
}
