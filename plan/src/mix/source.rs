//! The progress of one source of a mix.

use std::collections::BTreeMap;
use std::sync::Arc;

use croupier_proto::{Error, Position, v1};
use serde::{Deserialize, Serialize};

use super::holders::Holders;
use super::named;
use super::shares::WHOLE;
use super::walk::{LaterPasses, Walk};
use crate::Plan;
use crate::lanes::{Lanes, Laying, MOST_LANES};
use crate::state::damaged_state;

/// What a source has given, over all its passes. A stored format: change no field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    /// The records that are in a row, wholly or in part.
    pub records: u64,
    /// Those records' tokens in rows, without padding, or their sizes under a budget. Zero with
    /// neither packing nor a budget.
    pub tokens: u64,
    /// The records for which the transform gave nothing.
    pub dropped: u64,
    /// The records that could not be read, or whose transform raised.
    pub failed: u64,
    /// The documents that were cut to a row's length.
    pub cut: u64,
    /// The tokens that the cut documents lost.
    pub cut_tokens: u64,
}

/// What a state holds of a source, beside its position. A stored format: change no field.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Counts {
    pub lanes: Laying,
    /// The turns below the cursor are used up, except those in `open`, which wait for a row.
    pub cursor: u64,
    pub open: Vec<u64>,
    /// By offset, how many tokens of a document are in earlier rows.
    pub begun: BTreeMap<u64, u64>,
    /// The share for which `lanes` and `credit` were worked out.
    pub share: u64,
    pub credit: i128,
    pub account: Account,
}

/// One source's data set, share and progress.
#[derive(Clone, Debug)]
pub struct Source {
    pub(super) name: Arc<str>,
    pub(super) plan: Arc<Plan>,
    pub(super) share: u64,
    /// What was used up when the lanes were laid over the rest.
    pub(super) start: Arc<Position>,
    pub(super) counts: Counts,
}

impl Source {
    pub(super) fn new(name: &str, plan: Arc<Plan>, share: u64) -> Self {
        Self {
            name: name.into(),
            start: Position::new(plan.info(), 0).into(),
            plan,
            share,
            counts: Counts::default(),
        }
    }

    /// The user's name for the source.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The source's data set.
    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// Whether the source's weight is above zero.
    pub fn is_read(&self) -> bool {
        self.share > 0
    }

    /// What was used up when the lanes were laid.
    pub fn start(&self) -> &Arc<Position> {
        &self.start
    }

    /// The turns below this are in rows, or wait for one.
    pub fn cursor(&self) -> u64 {
        self.counts.cursor
    }

    /// The lanes that the cursor counts turns in.
    pub fn lanes(&self) -> Arc<Lanes> {
        self.counts.lanes.over(&self.plan, &self.start).into()
    }

    /// What the source has given so far.
    pub fn account(&self) -> Account {
        self.counts.account
    }

    /// The source's account, as a status message of the mix named `mix`.
    pub fn status(&self, mix: &str) -> v1::SourceStatus {
        let account = self.account();
        croupier_proto::message!(v1::SourceStatus {
            mix: mix.to_owned(),
            name: self.name.to_string(),
            // Rounded, so that 0.3 reads as it was written.
            weight: (self.share as f64 / WHOLE as f64 * 1e9).round() / 1e9,
            passes: self.start.pass(),
            records: account.records,
            tokens: account.tokens,
            dropped: account.dropped,
            failed: account.failed,
            cut: account.cut,
            cut_tokens: account.cut_tokens,
        })
    }

    /// Moves the source to a saved position and counts, after checking them.
    pub(super) fn restore(&mut self, position: &[u8], counts: Counts) -> Result<(), Error> {
        let start = Position::from_bytes(position)?;
        if start.check_dataset(self.plan.info()).is_err() {
            return Err(Error::DatasetMismatch(format!(
                "{}: the state is from other data, or from another shuffle=, seed= or task size. \
                 Load it with those that saved it, or give the source a new name to start it afresh",
                named(&self.name)
            )));
        }
        let Account {
            records,
            tokens,
            dropped,
            failed,
            cut,
            cut_tokens,
        } = counts.account;
        let totals = [records, tokens, dropped, failed, cut, cut_tokens];
        let is_sound = counts.cursor <= self.plan.info().records - start.consumed()
            && counts.lanes.count() <= MOST_LANES
            && (counts.lanes.count() > 0 || counts.cursor == 0)
            && counts.open.is_sorted_by(|first, next| first < next)
            && counts.open.last().is_none_or(|last| *last < counts.cursor)
            && counts.credit.unsigned_abs() < 1 << 100
            && totals.iter().all(|total| *total < 1 << 63);
        if !is_sound {
            return Err(damaged_state());
        }
        (self.start, self.counts) = (start.into(), counts);
        Ok(())
    }

    pub(super) fn start_pass(&mut self, pass: u64) {
        self.start = Position::new(self.plan.info(), pass).into();
        self.counts.cursor = 0;
        self.counts.open.clear();
        self.counts.begun.clear();
    }

    /// Sets the source's lanes to `lane_count`. If their number changes, the lanes are laid anew
    /// over the records that are left.
    pub(super) fn choose_lanes(&mut self, lanes: Option<usize>) {
        let count = self.lane_count(lanes);
        self.counts.share = self.share;
        if count != self.counts.lanes.count() {
            self.start = self.used_up().into();
            (self.counts.lanes, self.counts.cursor) = (Laying::new(&self.plan, count), 0);
            self.counts.open.clear();
        }
    }

    /// How many lanes the source has in the next iteration: its share of the user's `lanes`, or of
    /// the default number. Without `lanes`, a saved number within a factor of two is kept.
    pub fn lane_count(&self, lanes: Option<usize>) -> usize {
        let kept = self.counts.lanes.count();
        let is_unchanged = self.counts.share == self.share && kept > 0;
        if !self.is_read() || (is_unchanged && lanes.is_none()) {
            return kept;
        }
        let all = lanes.unwrap_or_else(|| self.plan.default_lanes());
        let count = ((all as u64 * self.share + WHOLE / 2) / WHOLE).max(1) as usize;
        // Laying the lanes anew adds ranges to every later state of the pass, so a small change is
        // not worth it.
        let is_near = lanes.is_none() && count.max(kept) <= 2 * count.min(kept);
        if is_near { kept } else { count }
    }

    pub(super) fn walk(&self, holders: Holders, is_endless: bool) -> Walk {
        let later = || LaterPasses::new(self.plan.clone(), self.counts.lanes);
        Walk {
            first_pass: self.start.pass(),
            first_lanes: self.lanes(),
            open: self.counts.open.clone(),
            cursor: self.counts.cursor,
            later: is_endless.then(later),
            holders,
        }
    }

    fn used_up(&self) -> Position {
        let lanes = self.lanes();
        let mut offsets = lanes.offsets_in(0..self.counts.cursor);
        for offset in self.counts.open.iter().map(|turn| lanes.offset_of(*turn)) {
            offsets.remove(offset..offset + 1);
        }
        let mut position = Position::clone(&self.start);
        offsets.into_iter().for_each(|range| position.insert(range));
        position
    }
}
