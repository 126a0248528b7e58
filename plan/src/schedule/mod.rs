//! One rank's way through a pass, step by step.
//!
//! A step holds the next `ranks × batch_size` records that gave a row, in the order of their turns.
//! So a step's rows depend only on the data and the seed. The *driver*, which is the code that
//! decodes and communicates, calls [`Schedule::poll`], does the action, and reports the result.
//!
//! With two ranks, two lanes and a batch size of 2, rank 0 decodes the even turns and rank 1 the
//! odd turns. If the transform drops turn 1, steps no longer match rounds (see `rounds.rs`):
//!
//! ```text
//!          turns      rank 0   rank 1
//! step 0   0 2 3 4    0 2      3 4       rank 0 sends turn 4 to rank 1
//! step 1   5 6 7 8    6 8      5 7
//! ```

mod exchange;
mod gathering;
mod outcomes;
mod rounds;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use croupier_proto::v1::{Failure, Ledger};
use croupier_proto::{Error, limits, message};
use rangemap::RangeMap;

use exchange::{Exchange, read_report};
pub use exchange::{Loss, LossKind, Numbers, Unopened};
pub(crate) use exchange::{bad_report, unopened};
pub use gathering::Gathered;
pub(crate) use gathering::gather;
use outcomes::Outcomes;
pub use outcomes::Raised;
pub use rounds::Rounds;
pub(crate) use rounds::equal_run;

/// A transform that has dropped this many records and kept none may have forgotten to return.
pub(crate) const SUSPICIOUS_DROPS: u64 = 10_000;
/// A filter may drop the last few records of a resumed pass, but hardly this many.
pub(crate) const DROPS_BEYOND_CHANCE: u64 = 1000;

/// The error for records that cannot be read, unless the user has chosen to go on without them.
pub(crate) fn unread_records(cause: &str) -> Error {
    Error::TasksFailed(format!(
        "records of this step cannot be read: {cause}. Put a good copy in place and resume, or \
         pass on_failure=\"warn\" to go on without them"
    ))
}

/// The warning for records that cannot be read, if the user has chosen to go on without them.
pub(crate) fn skipped_records(cause: &str) -> String {
    format!("records are left out, and counted as failed: {cause}")
}

/// The ranks that step together, and this rank's place among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The number of ranks.
    pub ranks: usize,
    /// This rank's number.
    pub rank: usize,
    /// Each rank's rows in a step.
    pub batch_size: u64,
    /// Whether rows that do not fill a step are left out.
    pub drop_last: bool,
}

impl Shape {
    /// The rows of a full step, on all ranks.
    pub fn step_rows(&self) -> u64 {
        self.batch_size
            .saturating_mul(self.ranks as u64)
            .min(limits::RECORDS)
    }

    /// The steps that `rows` make.
    pub fn steps(&self, rows: u64) -> u64 {
        match self.drop_last {
            true => rows / self.step_rows(),
            false => rows.div_ceil(self.step_rows()),
        }
    }
}

/// What the driver must do next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Decode this rank's share of the next round, and call [`Schedule::decoded`].
    Decode,
    /// Start an all-reduce that takes the maximum of these numbers over the ranks.
    Send(Numbers),
    /// Wait for the oldest all-reduce, and call [`Schedule::received`].
    Receive,
    /// Raise this error. Polling again goes on without its records, or repeats a fatal error.
    Raise(Raised),
    /// Raise this error on all ranks. The iteration cannot go on.
    Fail(Error),
    /// Give the caller a batch.
    Step(Step),
    /// Nothing is left. The step has no rows, but may move past records that gave none.
    End(Step),
}

/// One step, as one rank takes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Step {
    /// `None` if the batch is this rank's oldest decoded round, as it is.
    pub gathered: Option<Gathered>,
    /// The turn at which the next step starts.
    pub cursor: u64,
    /// No step follows.
    pub is_last: bool,
    /// The offsets that failed since the previous step, with their causes.
    pub failed: Vec<(Range<u64>, String)>,
}

/// Decides what one rank decodes, exchanges and trains on. The rows' data stays with the driver.
#[derive(Debug)]
pub struct Schedule {
    shape: Shape,
    rounds: Rounds,
    /// How many rounds these ranks read. Any later rounds were left to other trainers.
    end: u64,
    exchange: Exchange,
    outcomes: Outcomes,
    /// How many decoded rounds have gone into steps, wholly or in part.
    opened: u64,
    /// How many rounds may still be decoded ahead before the next step.
    may_decode_ahead: u64,
    /// So far, each step is exactly a round.
    is_aligned: bool,
    drops: u64,
    has_rows: bool,
    /// A pass that ends with this many drops and no row at all is an error.
    pub(crate) fatal_drops: u64,
    reported_causes: BTreeSet<String>,
    warnings: Vec<String>,
    /// How many records have failed for each cause.
    failed: BTreeMap<String, u64>,
}

impl Schedule {
    pub(crate) fn new(rounds: Rounds, shape: Shape) -> Self {
        Self {
            shape,
            end: rounds.count(),
            exchange: Exchange::default(),
            outcomes: Outcomes::new(rounds.clone()),
            opened: 0,
            may_decode_ahead: 1,
            is_aligned: rounds.start(0) == rounds.whole(0).start,
            drops: 0,
            has_rows: false,
            fatal_drops: u64::MAX,
            reported_causes: BTreeSet::new(),
            warnings: Vec::new(),
            failed: BTreeMap::new(),
            rounds,
        }
    }

    /// Goes on without records that cannot be read, and warns of them.
    pub fn skip_unread(&mut self) {
        self.outcomes.skips_unread = true;
    }

    /// The warnings for the user that have arisen since the last call.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    /// Which rank decodes which record.
    pub fn rounds(&self) -> &Rounds {
        &self.rounds
    }

    /// The turn at which the schedule ends, if later turns were left to other trainers.
    pub fn early_end(&self) -> Option<u64> {
        (self.end < self.rounds.count()).then(|| self.rounds.start(self.end))
    }

    /// Whether `round` is read at all.
    pub fn reads(&self, round: u64) -> bool {
        round < self.end
    }

    /// Whether each step so far was exactly one round. All ranks get the same answer.
    pub fn is_aligned(&self) -> bool {
        self.is_aligned
    }

    /// Whether `round` is expected to be exactly one step, so that a worker may collate it.
    pub fn expects_whole(&self, round: u64) -> bool {
        self.is_aligned && self.makes_a_step(&self.rounds.whole(round))
    }

    /// The next thing to do.
    pub fn poll(&mut self) -> Action {
        if let Some(numbers) = self.exchange.send(self.end) {
            return Action::Send(numbers);
        }
        let size = self.shape.step_rows();
        let least = if self.shape.drop_last { size } else { 1 };
        let unknown = self.rounds.start(self.end) - self.rounds.start(self.exchange.agreed);
        let (rows, errors) = (self.outcomes.rows, self.outcomes.errors_ahead());
        let most = rows + errors + unknown;
        if most < least {
            return self.end();
        }
        if let Some(error) = self.outcomes.take_error(size, self.shape.rank) {
            return error;
        }
        // A step carries `is_last`, so the ranks must also know whether another step follows.
        let is_last = most < size + least;
        let is_known = unknown == 0 || (rows >= size && (is_last || rows + errors >= size + least));
        if !is_known {
            return match self.exchange.report() {
                Some(_) => Action::Receive,
                None => Action::Decode,
            };
        }
        let front = self.rounds.holding(self.outcomes.cursor);
        let goal = self.end.min(front + self.exchange.rounds_ahead());
        if self.shape.ranks > 1 && self.may_decode_ahead > 0 && self.exchange.decoded < goal {
            self.may_decode_ahead -= 1;
            return Action::Decode;
        }
        Action::Step(self.step(rows.min(size), is_last))
    }

    /// Takes this rank's losses in the round that it has just decoded.
    pub fn decoded(&mut self, mut losses: Vec<Loss>, batch_bytes: u64) -> Result<(), Error> {
        for loss in losses
            .iter_mut()
            .filter(|loss| loss.kind == LossKind::Fatal)
        {
            // The rank may have no record in this round, but its error must still reach the others.
            loss.turns = vec![self.rounds.start(self.exchange.decoded)];
        }
        self.exchange.add_round(losses, batch_bytes);
        if self.shape.ranks > 1 {
            return Ok(());
        }
        let (rounds, numbers, losses) = self.exchange.agree_alone();
        self.agree(
            rounds,
            numbers,
            losses.into_iter().map(|loss| (0, loss)).collect(),
        )
    }

    /// This rank's losses in the oldest block under way. The ranks gather these reports if the
    /// maximum of `report_bytes` is above zero.
    pub fn report(&self) -> &[u8] {
        self.exchange.report().unwrap_or_default()
    }

    /// Takes the result of the oldest all-reduce, and each rank's report if reports were gathered.
    /// Returns the files that a rank could not open, each with that rank and the cause.
    pub fn received(
        &mut self,
        maximum: Numbers,
        reports: &[impl AsRef<[u8]>],
    ) -> Result<Unopened, Error> {
        let mut losses = Vec::new();
        for (rank, report) in reports.iter().enumerate() {
            losses.extend(std::iter::repeat(rank).zip(read_report(report.as_ref())?));
        }
        let unopened = unopened(losses.iter().map(|(rank, loss)| (*rank, loss)));
        let rounds = self.exchange.receive(maximum);
        self.agree(rounds, maximum, losses)?;
        Ok(unopened)
    }

    /// Proposes to split the undecoded rounds equally between these ranks and `others` more
    /// trainers. If `others` is 0, proposes to give up all of those rounds.
    pub fn share_with(&mut self, others: u32) {
        let rest = self.end - self.exchange.decoded;
        let kept = if others == 0 {
            0
        } else {
            rest.div_ceil(u64::from(others) + 1)
        };
        self.exchange.next.rounds_to_leave = self.rounds.count() - self.end + rest - kept;
    }

    /// The account of the records that have failed so far, if any have.
    pub fn failures(&self, pass: u64) -> Option<Ledger> {
        let failures = self.failed.iter().map(|(cause, records)| {
            message!(Failure {
                cause: cause.clone(),
                records: *records,
            })
        });
        let failed = self.failed.values().sum();
        (failed > 0).then(|| {
            message!(Ledger {
                pass,
                failed,
                failures: failures.collect()
            })
        })
    }

    fn agree(
        &mut self,
        rounds: Range<u64>,
        maximum: Numbers,
        losses: Vec<(usize, Loss)>,
    ) -> Result<(), Error> {
        self.is_aligned &= losses.is_empty();
        let drops = losses
            .iter()
            .filter(|(_, loss)| loss.kind == LossKind::Dropped);
        let was_suspicious = self.drops >= SUSPICIOUS_DROPS;
        self.drops += drops.map(|(_, loss)| loss.turns.len() as u64).sum::<u64>();
        for (_, loss) in &losses {
            let is_skipped = loss.kind.is_unread() && self.outcomes.skips_unread;
            let has_room = self.reported_causes.len() < limits::CAUSES;
            if is_skipped && has_room && self.reported_causes.insert(loss.cause.clone()) {
                self.warnings.push(skipped_records(&loss.cause));
            }
        }
        self.outcomes.add(rounds, losses)?;
        self.has_rows |= self.outcomes.rows > 0;
        if !self.has_rows && !was_suspicious && self.drops >= SUSPICIOUS_DROPS {
            self.warnings.push(format!(
                "the transform has returned None for the first {SUSPICIOUS_DROPS} records, which \
                 drops them, or they are excluded"
            ));
        }
        let kept = self.rounds.count().saturating_sub(maximum.rounds_to_leave);
        self.end = self.end.min(kept.max(self.exchange.decoded));
        Ok(())
    }

    /// Whether rows for all of these turns give each rank a batch with no filler.
    fn makes_a_step(&self, turns: &Range<u64>) -> bool {
        let rows = turns.end - turns.start;
        rows == self.shape.step_rows()
            || (!self.shape.drop_last && rows.is_multiple_of(self.shape.ranks as u64))
    }

    fn step(&mut self, rows: u64, is_last: bool) -> Step {
        let front = self.rounds.holding(self.outcomes.cursor);
        let whole = self.outcomes.whole_round().filter(|turns| {
            front == self.opened && turns.end - turns.start == rows && self.makes_a_step(turns)
        });
        let (mut cursor, mut gathered) = match whole {
            Some(turns) => (turns.end, None),
            None => {
                let rows = self.outcomes.next_rows(rows);
                let mut gathered = gather(&rows, self.shape);
                let real = gathered.rows.len() - gathered.padding;
                let lanes = self.rounds.lanes();
                gathered.rows[..real].sort_unstable_by_key(|&turn| lanes.locate(turn));
                (rows[rows.len() - 1].0 + 1, Some(gathered))
            }
        };
        let opened = self.rounds.holding(cursor - 1) + 1;
        let newly_opened = opened - std::mem::replace(&mut self.opened, opened);
        if let Some(gathered) = &mut gathered {
            gathered.rounds = newly_opened;
        }
        self.may_decode_ahead = newly_opened + 1;
        if is_last && !self.shape.drop_last {
            cursor = self.rounds.start(self.end);
        }
        Step {
            gathered,
            cursor,
            is_last,
            failed: self.advance(cursor, rows),
        }
    }

    fn end(&mut self) -> Action {
        if self.has_rows || self.drops < self.fatal_drops || self.early_end().is_some() {
            return Action::End(self.pass_the_rest());
        }
        Action::Fail(Error::BadData(format!(
            "the transform returned None for all {} records, which drops them, so the pass has \
             no batch; return the row",
            self.drops
        )))
    }

    /// A step without rows, which moves the cursor to the next row. If no row is left, the cursor
    /// moves past all agreed rounds, unless an error is still to be raised.
    fn pass_the_rest(&mut self) -> Step {
        let cursor = match self.outcomes.next_rows(self.outcomes.rows.min(1)).first() {
            Some((turn, _)) => *turn,
            None if self.outcomes.errors_ahead() > 0 => self.outcomes.cursor,
            None => self.rounds.start(self.exchange.agreed),
        };
        Step {
            gathered: None,
            cursor,
            is_last: true,
            failed: self.advance(cursor, 0),
        }
    }

    fn advance(&mut self, cursor: u64, rows: u64) -> Vec<(Range<u64>, String)> {
        let mut ranges = RangeMap::new();
        for (turn, cause) in self.outcomes.advance(cursor, rows) {
            let offset = self.rounds.lanes().offset_of(turn);
            ranges.insert(offset..offset + 1, cause);
        }
        let failed = ranges
            .into_iter()
            .map(|(range, cause)| (range, cause.to_string()));
        let failed: Vec<_> = failed.collect();
        for (range, cause) in &failed {
            let is_kept = self.failed.len() < limits::CAUSES || self.failed.contains_key(cause);
            let cause = if is_kept { cause } else { "other causes" };
            *self.failed.entry(cause.to_owned()).or_default() += range.end - range.start;
        }
        failed
    }
}
