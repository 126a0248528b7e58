//! The agreed outcome of each upcoming record: a row, a drop, a failure or an error.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use croupier_proto::Error;

use super::exchange::{Loss, LossKind, bad_report};
use super::rounds::Rounds;
use super::{Action, unread_records};

/// An error that every rank must raise now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Raised {
    /// The rank that met the error. If several ranks met one in a round, each names itself.
    pub rank: usize,
    /// The turn of the first record that the error cost.
    pub turn: u64,
    /// The error in words.
    pub cause: String,
}

#[derive(Debug, Default)]
struct Round {
    /// For each turn of the round, whether the record gave no row. Empty if all gave a row.
    lost: Vec<bool>,
    /// The rank that has each turn's row. Filled on first use.
    holders: Vec<u32>,
}

#[derive(Debug)]
pub(super) struct Outcomes {
    rounds: Rounds,
    /// All turns below the cursor are part of a step, or gave no row.
    pub cursor: u64,
    /// The agreed rounds, from the cursor's round on.
    agreed: VecDeque<Round>,
    /// How many rows those rounds hold from the cursor on.
    pub rows: u64,
    /// Errors that have not been raised, by their first turn, with the rank that met each.
    errors: BTreeMap<u64, (usize, Loss)>,
    failures: BTreeMap<u64, Arc<str>>,
    /// Whether records that cannot be read are left out. Otherwise they are an error.
    pub skips_unread: bool,
}

impl Outcomes {
    pub fn new(rounds: Rounds) -> Self {
        Self {
            cursor: rounds.start(0),
            rounds,
            agreed: VecDeque::new(),
            rows: 0,
            errors: BTreeMap::new(),
            failures: BTreeMap::new(),
            skips_unread: false,
        }
    }

    /// Adds the next rounds, with each rank's losses in them.
    pub fn add(&mut self, rounds: Range<u64>, losses: Vec<(usize, Loss)>) -> Result<(), Error> {
        let turns = self.rounds.start(rounds.start)..self.rounds.start(rounds.end);
        let first = self.agreed.len();
        self.agreed.extend(rounds.clone().map(|_| Round::default()));
        self.rows += turns.end - turns.start;
        for (rank, loss) in losses {
            for &turn in &loss.turns {
                if !turns.contains(&turn) {
                    return Err(bad_report());
                }
                let round = self.rounds.holding(turn);
                let whole = self.rounds.whole(round);
                let lost = &mut self.agreed[first + (round - rounds.start) as usize].lost;
                lost.resize((whole.end - whole.start) as usize, false);
                let was_lost = std::mem::replace(&mut lost[(turn - whole.start) as usize], true);
                self.rows -= u64::from(!was_lost);
            }
            match (&loss.kind, loss.turns.iter().min()) {
                (LossKind::Dropped, _) | (_, None) => {}
                (kind, _) if kind.is_unread() && self.skips_unread => self.count_as_failed(&loss),
                (LossKind::Fatal, Some(&first)) => _ = self.errors.insert(first, (rank, loss)),
                (_, Some(&first)) => _ = self.errors.entry(first).or_insert((rank, loss)),
            }
        }
        Ok(())
    }

    /// How many records ahead have met an error that is yet to be raised.
    pub fn errors_ahead(&self) -> u64 {
        let errors = self.errors.values();
        errors.map(|(_, loss)| loss.turns.len() as u64).sum()
    }

    /// The error that comes before the next `rows` rows are complete, if any. One round's errors
    /// are raised as one. If all came from the user's code, their records then count as failed.
    pub fn take_error(&mut self, rows: u64, me: usize) -> Option<Action> {
        let (&first, _) = self.errors.first_key_value()?;
        let before = self.rows_ahead().take_while(|turn| *turn < first);
        if before.take(rows as usize).count() as u64 == rows {
            return None;
        }
        let together = ..self.rounds.whole(self.rounds.holding(first)).end;
        let weight = |(turn, (rank, loss)): &(&u64, &(usize, Loss))| {
            let gravity = (loss.kind != LossKind::Fatal, !loss.kind.is_unread());
            (gravity, *rank != me && !loss.kind.is_unread(), **turn)
        };
        let (&turn, (rank, loss)) = self.errors.range(together).min_by_key(weight)?;
        if loss.kind.is_unread() {
            return Some(Action::Fail(unread_records(&loss.cause)));
        }
        let (rank, cause) = (*rank, loss.cause.clone());
        if loss.kind != LossKind::Fatal {
            let later = self.errors.split_off(&together.end);
            for (_, loss) in std::mem::replace(&mut self.errors, later).into_values() {
                self.count_as_failed(&loss);
            }
        }
        Some(Action::Raise(Raised { rank, turn, cause }))
    }

    /// The turns of the cursor's round, if the cursor is at its start and every turn gave a row.
    pub fn whole_round(&self) -> Option<Range<u64>> {
        let turns = self.rounds.whole(self.rounds.holding(self.cursor));
        (self.agreed.front()?.lost.is_empty() && turns.start == self.cursor).then_some(turns)
    }

    /// The next `count` rows, each with the rank that has it.
    pub fn next_rows(&mut self, count: u64) -> Vec<(u64, u32)> {
        let first = self.rounds.holding(self.cursor);
        let mut rows = Vec::with_capacity(count as usize);
        for (number, round) in (first..).zip(&mut self.agreed) {
            if rows.len() as u64 == count {
                break;
            }
            if round.holders.is_empty() {
                round.holders = self.rounds.decoders(number);
            }
            let whole = self.rounds.whole(number);
            let turns = round.rows(whole.clone(), self.cursor);
            let held = turns.map(|turn| (turn, round.holders[(turn - whole.start) as usize]));
            rows.extend(held.take(count as usize - rows.len()));
        }
        rows
    }

    /// Moves the cursor past `rows` rows. Returns the failures on the way, by turn.
    pub fn advance(&mut self, cursor: u64, rows: u64) -> BTreeMap<u64, Arc<str>> {
        let passed = self.rounds.holding(cursor) - self.rounds.holding(self.cursor);
        self.agreed.drain(..self.agreed.len().min(passed as usize));
        self.cursor = cursor;
        self.rows -= rows;
        let later = self.failures.split_off(&cursor);
        std::mem::replace(&mut self.failures, later)
    }

    fn rows_ahead(&self) -> impl Iterator<Item = u64> {
        let rounds = (self.rounds.holding(self.cursor)..).zip(&self.agreed);
        rounds.flat_map(|(number, round)| round.rows(self.rounds.whole(number), self.cursor))
    }

    fn count_as_failed(&mut self, loss: &Loss) {
        let cause: Arc<str> = loss.cause.as_str().into();
        let failed = loss.turns.iter().map(|turn| (*turn, cause.clone()));
        self.failures.extend(failed);
    }
}

impl Round {
    /// Those of the round's `turns` that gave a row, from `cursor` on.
    fn rows(&self, turns: Range<u64>, cursor: u64) -> impl Iterator<Item = u64> {
        let gave_row =
            move |turn: &u64| self.lost.get((turn - turns.start) as usize) != Some(&true);
        (turns.start.max(cursor)..turns.end).filter(gave_row)
    }
}
