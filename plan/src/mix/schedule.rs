//! One rank's way through a mix, step by step.
//!
//! Records are decoded in *rounds*, each about what one step needs. After each round the ranks
//! gather each other's reports. How records fall into rounds changes no row. All that decides it is
//! the same on every rank, so they make the same calls in the same order.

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

/// Beyond two steps' rows, a round has at most this many of a source's records for each rank. It
/// bounds the memory that a wrong guess of their sizes can take.
const SPARE_RECORDS: u64 = 512;

/// What the driver must do next.
#[derive(Clone, Debug)]
pub enum MixAction {
    /// Decode the oldest order, gather all ranks' reports, and call [`MixSchedule::decoded`].
    Decode,
    /// Raise this error, whose `turn` is a record's key. Polling again goes on without the record.
    Raise(Raised),
    /// Give the caller a batch.
    Step(Box<MixStep>),
    /// The pass is over. The step has no rows, and may pass records that gave none.
    End(Box<MixStep>),
}

/// One step, as one rank takes it.
#[derive(Clone, Debug)]
pub struct MixStep {
    /// Its rows.
    pub dealt: Dealt,
    /// Where the Loader stands after it.
    pub progress: MixProgress,
    /// No step follows.
    pub is_last: bool,
    /// For each source, the pass, the offsets and the cause of what failed on the way.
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
    /// Where they stand in the pass's order.
    pub offsets: Vec<u64>,
}

/// Says what one rank decodes, exchanges and trains on. It holds no rows.
#[derive(Debug)]
pub struct MixSchedule {
    /// Under a budget, its `batch_size` is each rank's budget.
    shape: Shape,
    budget: Option<Budget>,
    /// After the latest step that was built.
    progress: MixProgress,
    feeds: Vec<Feed>,
    chooser: Chooser,
    /// The complete rows of the next step, and the one in the making.
    rows: Vec<Vec<Piece>>,
    row: Row,
    /// Built, and not yet polled.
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
    /// Begins an iteration at `progress`. `lanes` is the user's choice. Up to `rounds_ahead` can be
    /// ordered before the first of them is decoded; all ranks must give the same.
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

    /// Takes the shape's `batch_size` for each rank's budget. Call it before the first poll.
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

    /// Takes each rank's [`Report`] on the oldest order. Returns the files that a rank could not
    /// open, each with that rank and its cause.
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

    /// What the user should know, since this was last called.
    pub fn take_warnings(&mut self) -> Vec<String> {
        let feeds = self.feeds.iter_mut();
        feeds.flat_map(|feed| feed.warnings.drain(..)).collect()
    }

    /// A step of a pass says whether it is the last, so what follows it must be known too.
    fn knows_next_action(&self) -> bool {
        match self.actions.front() {
            Some(Ok(MixAction::Step(_))) => self.progress.is_endless || self.actions.len() > 1,
            other => other.is_some(),
        }
    }

    /// Makes a row, or under a budget a step, or finds out why not. Returns false if that takes more records.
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

    /// Each further round stocks the sources for one more step.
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
