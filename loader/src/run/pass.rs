//! Runs the schedule of one pass of one data set. A record's key is its turn.

use std::sync::Arc;

use croupier_plan::{
    Dealt, Gathered, Loss, LossKind, Numbers, Piece, Plan, Progress, Schedule, Share, Unopened,
    pass_seed,
};
use croupier_proto::Error;

use super::consumer::{Advance, Sharer};
use super::supply::{Origin, Supply};
use super::{Action, Outcome, Round, Rows, Settings, SourceRecords, Step, Steps};
use crate::Readers;
use crate::stream::Wanted;

pub(super) struct PassRun {
    schedule: Schedule,
    rank: usize,
    pass: u64,
    pub seed: u64,
    rounds_ordered: u64,
    sharer: Sharer,
    /// Where the master was last told that the ranks stop.
    early_end: Option<u64>,
    is_sharing: bool,
}

impl PassRun {
    pub fn begin(
        progress: &mut Progress,
        settings: &Settings,
        share: Option<Share>,
        sharer: Sharer,
    ) -> Result<Self, Error> {
        let mut schedule = progress.begin(settings.shape, settings.lanes, share)?;
        if settings.skips_unread {
            schedule.skip_unread();
        }
        Ok(Self {
            schedule,
            rank: settings.shape.rank,
            pass: progress.pass(),
            seed: pass_seed(settings.seed, progress.pass()),
            rounds_ordered: 0,
            sharer,
            early_end: None,
            is_sharing: false,
        })
    }

    pub fn supply(&self, plan: &Arc<Plan>, readers: &Readers, settings: &Settings) -> Origin {
        if plan.info().files == 0 {
            return Origin::Numbers(plan.clone(), None);
        }
        let (rounds, rank, pass) = (self.schedule.rounds().clone(), self.rank, self.pass);
        // A rank's run of a round may begin and end inside a lane.
        let all_lanes = rounds.lanes().count();
        let lanes = all_lanes.min(all_lanes.div_ceil(settings.shape.ranks) + 1);
        let wanted = (0..rounds.count()).flat_map(move |round| {
            let mut wanted = Vec::new();
            for run in rounds.share(round, rank) {
                let (lane, offsets) = (run.lane, rounds.lanes().offsets(&run));
                wanted.extend(offsets.map(|offsets| Wanted {
                    lane,
                    pass,
                    offsets,
                }));
            }
            wanted
        });
        let budget = readers.budget_bytes(plan.lane_bytes().saturating_mul(lanes as u64));
        let columns = settings.keeps_columns;
        Origin::Files((readers.open(plan.clone(), wanted, lanes, budget, columns)).into())
    }

    /// Passes the master's request for a share to the schedule, and the ranks' answer back.
    fn share_if_asked(&mut self) {
        self.sharer.with_job(|job| {
            let early_end = self.schedule.early_end();
            if let Some(turn) = early_end.filter(|_| early_end != self.early_end) {
                job.keep_until(turn);
                (self.early_end, self.is_sharing) = (early_end, false);
            }
            if let Some(others) = job.share_request().filter(|_| !self.is_sharing) {
                self.schedule.share_with(others);
                self.is_sharing = true;
            }
        });
    }
}

impl Steps for PassRun {
    fn order(&mut self, supplies: &mut [Supply]) -> Result<Option<Round>, Error> {
        let (number, rounds) = (self.rounds_ordered, self.schedule.rounds());
        if !self.schedule.reads(number) {
            return Ok(None);
        }
        let (lanes, share) = (rounds.lanes(), rounds.share(number, self.rank));
        let mut part = SourceRecords {
            source: 0,
            seed: self.seed,
            keys: Vec::new(),
            ids: Vec::new(),
            records: None,
            charge: Default::default(),
        };
        for run in &share {
            (part.keys).extend(run.places.clone().map(|place| lanes.turn(run.lane, place)));
        }
        let (offsets, mut absent) = (share.iter().flat_map(|run| lanes.offsets(run)), Vec::new());
        supplies[0].fill(&mut part, self.pass, offsets, &mut absent)?;
        self.rounds_ordered += 1;
        Ok(Some(Round {
            parts: vec![part],
            expects_whole: absent.is_empty() && self.schedule.expects_whole(number),
            absent,
        }))
    }

    fn decoded(&mut self, round: &mut Round, outcome: Outcome) -> Result<(), Error> {
        self.schedule.decoded(round.losses(&outcome), outcome.bytes)
    }

    fn broke(&mut self, cause: String) -> Result<(), Error> {
        let (kind, turns) = (LossKind::Fatal, Vec::new());
        self.schedule.decoded(vec![Loss { kind, cause, turns }], 0)
    }

    fn poll(&mut self) -> Result<Action, Error> {
        use croupier_plan::Action as Planned;
        self.share_if_asked();
        let (mut step, has_batch) = match self.schedule.poll() {
            Planned::Decode => return Ok(Action::Decode),
            Planned::Send(numbers) => return Ok(Action::Send(numbers)),
            Planned::Receive => return Ok(Action::Receive),
            Planned::Raise(raised) => return Ok(Action::Raise(raised)),
            Planned::Fail(error) => return Err(error),
            Planned::Step(step) => (step, true),
            Planned::End(step) => (step, false),
        };
        let was_expected = self.schedule.is_aligned();
        let failures = step.is_last.then(|| self.schedule.failures(self.pass));
        Ok(Action::Step(Box::new(Step {
            rows: match step.gathered.take() {
                Some(gathered) => dealt(gathered),
                None if has_batch => Rows::Round { was_expected },
                None => Rows::None,
            },
            is_last: step.is_last,
            ends_early: self.schedule.early_end().is_some(),
            failures: failures
                .flatten()
                .map(|it| (it.failed, it.failure_summary())),
            collate_seed: (self.seed, None),
            advance: Advance::Pass {
                cursor: step.cursor,
                failed: step.failed,
            },
        })))
    }

    fn report(&self) -> &[u8] {
        self.schedule.report()
    }

    fn received(&mut self, maximum: Numbers, reports: &[Vec<u8>]) -> Result<Unopened, Error> {
        self.schedule.received(maximum, reports)
    }

    fn take_warnings(&mut self) -> Vec<String> {
        self.schedule.take_warnings()
    }
}

fn dealt(gathered: Gathered) -> Rows {
    let whole = |turns: &[u64]| turns.iter().map(|key| Piece::whole(*key)).collect();
    let sent = gathered.sends.iter().flat_map(|(_, turns)| turns);
    let dealt = Dealt {
        rows: gathered.rows.chunks(1).map(whole).collect(),
        padding: gathered.padding,
        used_up: gathered.rows.iter().chain(sent).copied().collect(),
        sends: (gathered.sends.iter().map(|(to, turns)| (*to, whole(turns)))).collect(),
        senders: gathered.senders.into_iter().collect(),
    };
    let rounds = gathered.rounds as usize;
    Rows::Dealt { rounds, dealt }
}
