//! Makes one source's records into steps that fit a budget.

use std::ops::Range;

use croupier_proto::mix;

use super::{Feed, Halt};
use crate::mix::budget::{Cut, Limits, MOST_WINDOW_RECORDS, Measured, cut};
use crate::mix::packing::Piece;

/// What a feed keeps between steps. It can be rebuilt from the window, so it is not saved.
#[derive(Debug, Default)]
pub(super) struct Stock {
    /// The window's full steps. The next one is last.
    steps: Vec<Cut>,
    /// While the window is being filled: the size to reach.
    goal: Option<u64>,
    /// The size that the latest filling had to reach.
    reached: u64,
}

impl Feed {
    /// The rows of the source's next step. `seed` shuffles a window's steps.
    pub fn take_step(&mut self, limits: Limits, seed: u64) -> Result<Vec<Vec<Piece>>, Halt> {
        while self.open_records_left() > 0 {
            self.take()?;
        }
        let step = loop {
            if self.stock.steps.is_empty() && self.stock.goal.is_none() {
                self.stock.steps = self.full_steps(limits, seed);
                self.stock.goal = self.stock.steps.is_empty().then_some(limits.least);
            }
            self.fill_window(limits, seed)?;
            let fullest = || {
                self.steps(limits, seed)
                    .into_iter()
                    .max_by_key(|it| it.numbers.len())
            };
            match (self.stock.steps.is_empty().then(fullest).flatten())
                .or_else(|| self.stock.steps.pop())
            {
                Some(step) => break step,
                None => self.end_pass()?,
            }
        };
        let rows = self.take_rows(step.numbers);
        if self.window.is_empty() && self.is_all_taken() && self.walk.end().is_none() {
            self.end_pass()?;
        }
        Ok(rows)
    }

    /// The records to decode next, so that the next window is ready by the time that steps have
    /// taken `size` more out of this window.
    pub fn plan_window(&mut self, limits: Limits, size: u64) -> Range<u64> {
        let window = (self.stock.goal.unwrap_or(self.stock.reached)).max(limits.least);
        let missing = (window + size).saturating_sub(self.window_size());
        let wanted = self
            .supply
            .shortfall(self.open_records_left(), missing, limits.step);
        // Small rounds keep all workers busy.
        let most = self.supply.records_for(2 * limits.step, limits.step);
        self.plan_records(wanted.min(most).min(MOST_WINDOW_RECORDS as u64) * size.min(1))
    }

    /// How many of the records in a loaded state's window are not decoded again yet.
    fn open_records_left(&self) -> u64 {
        (self.walk.open.len() as u64).saturating_sub(self.supply.taken)
    }

    fn window_size(&self) -> u64 {
        self.window.iter().map(|it| it.size()).sum()
    }

    fn fill_window(&mut self, limits: Limits, seed: u64) -> Result<(), Halt> {
        let has_room =
            |feed: &Self| feed.window.len() < MOST_WINDOW_RECORDS && !feed.is_all_taken();
        while let Some(goal) = self.stock.goal {
            let mut size = self.window_size();
            while size < goal && has_room(self) {
                let before = self.window.len();
                self.take()?;
                size += self.window.get(before).map_or(0, |it| it.size());
            }
            (self.stock.steps, self.stock.reached) = (self.full_steps(limits, seed), goal);
            let grows = self.stock.steps.is_empty() && goal < limits.most && has_room(self);
            self.stock.goal = grows.then_some(limits.most.min(2 * goal));
        }
        Ok(())
    }

    /// The window's steps, in an order that follows from their records alone.
    fn steps(&self, limits: Limits, seed: u64) -> Vec<Cut> {
        let records = self.window.iter().map(|it| Measured {
            number: it.number,
            size: it.size(),
            group: it.group,
        });
        let mut steps = cut(records.collect(), limits.step);
        steps.sort_by_cached_key(|step| {
            let place = self.walk.place(step.numbers[0]);
            mix(mix(seed, place.pass), place.offset)
        });
        steps
    }

    fn full_steps(&self, limits: Limits, seed: u64) -> Vec<Cut> {
        let steps = self.steps(limits, seed).into_iter();
        steps.filter(|step| step.is_full).collect()
    }

    fn take_rows(&mut self, mut numbers: Vec<u64>) -> Vec<Vec<Piece>> {
        numbers.sort_unstable();
        let account = &mut self.source.counts.account;
        account.records += numbers.len() as u64;
        self.window.retain(|document| {
            let is_taken = numbers.binary_search(&document.number).is_ok();
            account.tokens += document.size() * u64::from(is_taken);
            !is_taken
        });
        let row = |number: &u64| {
            vec![Piece {
                source: self.place.0,
                holder: self.walk.holder(*number),
                ..Piece::whole(self.key(*number))
            }]
        };
        numbers.iter().map(row).collect()
    }
}
