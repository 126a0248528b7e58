//! One rank's way through a mix, step by step.
//!
//! Records are decoded in *rounds*, each about what one step needs. After each round the ranks
//! gather each other's reports. How records fall into rounds changes no row. Every rank plans the
//! rounds from the same numbers, so all ranks make the same collective calls in the same order.

use std::collections::VecDeque;
use std::iter::repeat;
use std::ops::Range;
use std::sync::Arc;

use croupier_proto::Error;

use super::budget::{Budget, Limits};
use super::dealing::{Dealt, deal_packed, deal_unpacked};
use super::feed::{Feed, Halt, Row};
use super::packing::{Packing, Piece};
use super::progress::MixProgress;
use super::shares::Chooser;
use super::supply::{Outcomes, Report};
use super::walk::Walk;
use crate::schedule::{Raised, Shape, Unopened, bad_report, unopened};

/// A round takes from a source at most two steps' rows, plus this many records for each rank. That
/// bounds the memory that a wrong guess of the records' sizes can take.
const SPARE_RECORDS: u64 = 512;

/// What the driver must do next.
#[derive(Clone, Debug)]
pub enum MixAction {
    /// Decode the oldest round from [`MixSchedule::order`], gather all ranks' reports, and call
    /// [`MixSchedule::decoded`].
    Decode,
    /// Raise this error, whose `turn` is a record's key. Polling again goes on without the record.
    Raise(Raised),
    /// Give the caller a batch.
    Step(Box<MixStep>),
    /// The pass is over. The step has no rows, but may move past records that gave none.
    End(Box<MixStep>),
}

/// One step, as one rank takes it.
#[derive(Clone, Debug)]
pub struct MixStep {
    /// This rank's rows, and the pieces that it sends and receives.
    pub dealt: Dealt,
    /// The Loader's progress after the step.
    pub progress: MixProgress,
    /// No step follows.
    pub is_last: bool,
    /// For each source, the records that failed since the previous step: pass, offsets and cause.
    pub failed: Vec<Vec<(u64, Range<u64>, String)>>,
}

/// One rank's records of one source and pass, in a round.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceOffsets {
    /// The source's place among the sorted names.
    pub source: usize,
    /// The source's pass.
    pub pass: u64,
    /// The records' keys.
    pub keys: Vec<u64>,
    /// The records' offsets in the pass's order.
    pub offsets: Vec<u64>,
}

/// Decides what one rank decodes, exchanges and trains on. The rows' data stays with the driver.
#[derive(Debug)]
pub struct MixSchedule {
    /// Under a budget, `shape.batch_size` is each rank's budget.
    shape: Shape,
    budget: Option<Budget>,
    /// The progress after the latest step that was built.
    progress: MixProgress,
    feeds: Vec<Feed>,
    chooser: Chooser,
    /// The complete rows of the next step, and the one in the making.
    rows: Vec<Vec<Piece>>,
    row: Row,
    /// The actions that are built, and that `poll` has not returned yet.
    actions: VecDeque<Result<MixAction, Error>>,
    /// The rounds that are planned and not decoded, each as the numbers of every source's records.
    rounds: VecDeque<Vec<Range<u64>>>,
    rounds_ordered: usize,
    rounds_ahead: usize,
    has_decoded: bool,
    /// Under a budget, a round is decoded after each step, so that a new window causes no wait.
    may_decode_ahead: bool,
}

impl MixSchedule {
    /// Begins an iteration at `progress`. `lanes` is the user's choice. Up to `rounds_ahead` rounds
    /// can be ordered before the first is decoded. All ranks must pass the same `rounds_ahead`.
    pub fn begin(
        progress: &mut MixProgress,
        shape: Shape,
        lanes: Option<usize>,
        rounds_ahead: usize,
    ) -> Result<Self, Error> {
        let walks = progress.begin(shape.ranks, lanes)?;
        let (sources, packing) = (&progress.sources, progress.packing);
        let feeds = sources.iter().zip(walks).enumerate();
        let feeds = feeds.map(|(place, (source, walk))| {
            Feed::new((place, sources.len()), source.clone(), packing, walk)
        });
        let shares = sources.iter().map(|source| source.share).collect();
        let credits = sources.iter().map(|source| source.counts.credit).collect();
        Ok(Self {
            shape,
            budget: None,
            progress: progress.clone(),
            feeds: feeds.collect(),
            chooser: Chooser::new(shares, credits),
            rows: Vec::new(),
            row: Row::default(),
            actions: VecDeque::new(),
            rounds: VecDeque::new(),
            rounds_ordered: 0,
            rounds_ahead: rounds_ahead.max(1),
            has_decoded: false,
            may_decode_ahead: false,
        })
    }

    /// Treats the shape's `batch_size` as each rank's budget. Call this before the first poll.
    pub fn use_budget(&mut self, budget: Budget) {
        self.budget = Some(budget);
    }

    /// Goes on without records that cannot be read, and warns of them.
    pub fn skip_unread(&mut self) {
        (self.feeds.iter_mut()).for_each(|feed| feed.skips_unread = true);
    }

    /// The records of `source`, and who reads them.
    pub fn walk(&self, source: usize) -> &Arc<Walk> {
        &self.feeds[source].walk
    }

    /// The next thing to do. An error says that a source cannot go on.
    pub fn poll(&mut self) -> Result<MixAction, Error> {
        while !self.knows_next_action() && self.build() {}
        self.plan_rounds();
        let is_stocking = self.rounds.len() >= self.rounds_ahead && self.may_decode_ahead;
        if !self.knows_next_action() || is_stocking {
            self.may_decode_ahead = false;
            return Ok(MixAction::Decode);
        }
        self.may_decode_ahead =
            self.budget.is_some() && matches!(self.actions[0], Ok(MixAction::Step(_)));
        let mut action = match &self.actions[0] {
            Ok(MixAction::End(_)) | Err(_) => return self.actions[0].clone(),
            _ => self.actions.pop_front().unwrap_or(Ok(MixAction::Decode))?,
        };
        if let (MixAction::Step(step), Some(Ok(MixAction::End(end)))) =
            (&mut action, self.actions.front_mut())
        {
            // The caller may never ask for more, so the last step passes all that is left.
            (step.is_last, step.progress) = (true, end.progress.clone());
            let failed = step.failed.iter_mut().zip(&mut end.failed);
            failed.for_each(|(before, after)| before.append(after));
        }
        Ok(action)
    }

    /// This rank's records of the next round, if one is planned.
    pub fn order(&mut self) -> Option<Vec<SourceOffsets>> {
        let round = self.rounds.get(self.rounds_ordered)?;
        self.rounds_ordered += 1;
        let mut parts: Vec<SourceOffsets> = Vec::new();
        for (source, (feed, numbers)) in self.feeds.iter().zip(round).enumerate() {
            let is_held = |number: &u64| feed.walk.holder(*number) == self.shape.rank;
            for number in numbers.clone().filter(is_held) {
                let (place, key) = (feed.walk.place(number), feed.key(number));
                match parts.last_mut() {
                    Some(part) if (part.source, part.pass) == (source, place.pass) => {
                        part.keys.push(key);
                        part.offsets.push(place.offset);
                    }
                    _ => parts.push(SourceOffsets {
                        source,
                        pass: place.pass,
                        keys: vec![key],
                        offsets: vec![place.offset],
                    }),
                }
            }
        }
        Some(parts)
    }

    /// Takes each rank's [`Report`] on the oldest ordered round. Returns the files that a rank
    /// could not open, each with that rank and the cause.
    pub fn decoded(&mut self, reports: &[Vec<u8>]) -> Result<Unopened, Error> {
        let reports = reports.iter().map(|report| Report::from_bytes(report));
        let reports: Vec<_> = reports.collect::<Result<_, _>>()?;
        let losses = reports.iter().enumerate();
        let unopened = unopened(losses.flat_map(|(rank, report)| repeat(rank).zip(&report.losses)));
        self.rounds_ordered = self.rounds_ordered.checked_sub(1).ok_or_else(bad_report)?;
        let round = self.rounds.pop_front().unwrap_or_default();
        let mut reports: Vec<_> = reports.into_iter().map(Outcomes::new).collect();
        for (feed, numbers) in self.feeds.iter_mut().zip(round) {
            for number in numbers {
                let report = reports.get_mut(feed.walk.holder(number));
                let outcome = report.ok_or_else(bad_report)?.next(feed.key(number))?;
                feed.supply.push(outcome);
            }
        }
        self.has_decoded = true;
        Ok(unopened)
    }

    /// The warnings for the user that have arisen since the last call.
    pub fn take_warnings(&mut self) -> Vec<String> {
        let feeds = self.feeds.iter_mut();
        feeds.flat_map(|feed| feed.warnings.drain(..)).collect()
    }

    /// Unless the mix is endless, a step carries `is_last`, so it waits until the next action is
    /// known.
    fn knows_next_action(&self) -> bool {
        match self.actions.front() {
            Some(Ok(MixAction::Step(_))) => self.progress.is_endless || self.actions.len() > 1,
            other => other.is_some(),
        }
    }

    /// Builds one row, or under a budget one step, or queues the error or end that prevents it.
    /// Returns false if more records must be decoded first.
    fn build(&mut self) -> bool {
        let row_length = self.progress.packing.unwrap_or(Packing::NONE).length;
        let source = self.chooser.choose(row_length);
        let built = match self.limits_of(source) {
            None => (self.feeds[source].fill(&mut self.row)).map(|()| self.end_row(source)),
            Some(limits) => self.build_step(source, limits),
        };
        match built {
            Ok(()) => {}
            Err(Halt::NeedsRecords) => return false,
            Err(Halt::Raised(raised)) => self.actions.push_back(Ok(MixAction::Raise(raised))),
            Err(Halt::Failed(error)) => self.actions.push_back(Err(error)),
            Err(Halt::Ended) => self.end_pass(),
        }
        true
    }

    fn limits_of(&self, source: usize) -> Option<Limits> {
        let share = self.progress.sources[source].share;
        Some(self.budget?.limits(self.shape.step_rows(), share))
    }

    fn build_step(&mut self, source: usize, limits: Limits) -> Result<(), Halt> {
        self.rows = self.feeds[source].take_step(limits, self.progress.seed())?;
        self.chooser.charge(source, self.rows.len() as u64);
        self.end_step();
        Ok(())
    }

    fn end_row(&mut self, source: usize) {
        let row = std::mem::take(&mut self.row);
        self.chooser.charge(source, row.tokens);
        self.rows.push(row.pieces);
        if self.rows.len() as u64 == self.shape.step_rows() {
            self.end_step();
        }
    }

    fn end_step(&mut self) {
        self.progress.count_step();
        self.catch_up();
        let step = self.step();
        self.actions.push_back(Ok(MixAction::Step(step)));
    }

    fn end_pass(&mut self) {
        if self.row.tokens > 0 {
            self.end_row(0);
        }
        if !self.rows.is_empty() && !self.shape.drop_last {
            self.end_step();
        }
        // Rows that are left out are not counted as given.
        let given = self.progress.sources[0].account();
        self.rows.clear();
        self.catch_up();
        let account = &mut self.progress.sources[0].counts.account;
        (account.records, account.tokens) = (given.records, given.tokens);
        let end = self.step();
        self.actions.push_back(Ok(MixAction::End(end)));
    }

    fn catch_up(&mut self) {
        self.progress.sources = self.feeds.iter().map(Feed::standing).collect();
        for (source, credit) in self.progress.sources.iter_mut().zip(&self.chooser.credits) {
            source.counts.credit = *credit;
        }
    }

    fn step(&mut self) -> Box<MixStep> {
        let rows = std::mem::take(&mut self.rows);
        let mut failed = Vec::new();
        for feed in &mut self.feeds {
            let passes = std::mem::take(&mut feed.failed)
                .into_iter()
                .flat_map(|(pass, ranges)| {
                    let ranges = ranges.into_iter();
                    ranges.map(move |(offsets, cause)| (pass, offsets, cause.to_string()))
                });
            failed.push(passes.collect());
        }
        Box::new(MixStep {
            dealt: match self.progress.packing {
                Some(_) => deal_packed(&rows, self.shape),
                None => deal_unpacked(&rows, self.shape),
            },
            progress: self.progress.clone(),
            is_last: false,
            failed,
        })
    }

    /// Plans rounds until `rounds_ahead` are pending. Each further round supplies one more step.
    fn plan_rounds(&mut self) {
        // Nothing says how large the records are until some are decoded.
        let ahead = if self.has_decoded {
            self.rounds_ahead
        } else {
            1
        };
        let step_rows = self.shape.step_rows();
        let most = 2 * step_rows + SPARE_RECORDS * self.shape.ranks as u64;
        for steps in self.rounds.len() + 1..=ahead {
            let rows = step_rows.saturating_mul(steps as u64);
            let round = (0..self.feeds.len()).map(|at| {
                let rows = self.chooser.rows_of(at, rows);
                match self.limits_of(at) {
                    None => self.feeds[at].plan(rows, most),
                    Some(limits) => self.feeds[at].plan_window(limits, rows),
                }
            });
            let round: Vec<_> = round.collect();
            if round.iter().any(|numbers| !numbers.is_empty()) {
                self.rounds.push_back(round);
            }
        }
    }
}
