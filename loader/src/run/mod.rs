//! One iteration of one rank. The *driver*, in Python, calls [`Run::poll`], does the action that it
//! returns, and reports the result. The protocol is the same for a single pass and for a mix.

mod consumer;
mod mix;
mod pass;
mod supply;

use std::sync::Arc;

use croupier_plan::{
    Budget, Cause, Dealt, Loss, LossKind, Numbers, Raised, Shape, Share, Unopened,
};
use croupier_proto::Error;

use self::consumer::Advance;
pub use self::consumer::Consumer;
use self::mix::MixRun;
use self::pass::PassRun;
use self::supply::Supply;
use crate::batch::Record;
use crate::stream::Charge;
use crate::{Link, Progress, RankWaits, Readers};

/// What an iteration is made with. All but the rank and `keeps_columns` is the same on all ranks.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The ranks and their batches.
    pub shape: Shape,
    /// If set, the shape's `batch_size` is each rank's budget.
    pub budget: Option<Budget>,
    /// The Loader's seed.
    pub seed: u64,
    /// The number of lanes, if the user has chosen one.
    pub lanes: Option<usize>,
    /// How many rounds may be ordered before the first of them is decoded.
    pub rounds_ahead: usize,
    /// Whether records that cannot be read are left out, with a warning.
    pub skips_unread: bool,
    /// Whether a batch that has real rows comes without its filler.
    pub omits_filler: bool,
    /// Whether tables are read as columns, since nobody will ask for their rows.
    pub keeps_columns: bool,
    /// For each source, the sorted ids of the records that are passed over.
    pub excluded: Vec<Vec<u64>>,
    /// The name of the Loader's job.
    pub job: String,
}

/// What the driver must do next.
#[derive(Debug)]
pub enum Action {
    /// Decode the oldest round that [`Run::order`] gave, and call [`Run::decoded`].
    Decode,
    /// Start an all-reduce that takes the maximum of these over the ranks.
    Send(Numbers),
    /// Wait for the oldest all-reduce, and call [`Run::received`].
    Receive,
    /// Raise this error. The next poll goes on without the failed records, or raises the error
    /// again.
    Raise(Raised),
    /// Make the batch, if the step has one. Call [`Consumer::deliver`] when the caller takes the
    /// step.
    Step(Box<Step>),
}

/// One step, as one rank takes it.
#[derive(Debug)]
pub struct Step {
    /// Where the step's batch comes from.
    pub rows: Rows,
    /// No step follows.
    pub is_last: bool,
    /// The rest of the pass was left to other trainers.
    pub ends_early: bool,
    /// In the last step: how many records of the pass have failed, and a summary for people.
    pub failures: Option<(u64, String)>,
    /// Seeds the random draws of collating: a seed, and a number to mix with it. Without the
    /// number, the first row's id is used.
    pub collate_seed: (u64, Option<u64>),
    advance: Advance,
}

/// The rows of a step.
#[derive(Debug)]
pub enum Rows {
    /// The pass is over. The step only passes records that gave no row.
    None,
    /// Exactly the oldest decoded round, on each rank.
    Round {
        /// Every earlier step was a whole round too, so each rank [expected](Round::expects_whole)
        /// this one to be.
        was_expected: bool,
    },
    /// Single rows or pieces, some of which may come from other ranks.
    Dealt {
        /// How many more of the decoded rounds the step draws on, oldest first.
        rounds: usize,
        /// This rank's part.
        dealt: Dealt,
    },
}

/// One rank's records of a round, without those that are excluded or could not be read.
#[derive(Debug)]
pub struct Round {
    /// The records, by source and pass. A record's *place* is its index through all parts in order.
    pub parts: Vec<SourceRecords>,
    /// Whether the round is expected to be exactly one step, so that it may be collated at once.
    pub expects_whole: bool,
    /// The records that are excluded, or could not be read.
    absent: Vec<Loss>,
}

/// The records of one source and pass.
#[derive(Debug)]
pub struct SourceRecords {
    /// The source's number.
    pub source: usize,
    /// The seed of that pass.
    pub seed: u64,
    /// A key for each record, which names the record in steps and errors.
    pub keys: Vec<u64>,
    /// The records' ids.
    pub ids: Vec<u64>,
    /// `None` for a map-style data set.
    pub records: Option<Vec<Record>>,
    charge: Charge,
}

/// What came of decoding a round.
#[derive(Debug, Default)]
pub struct Outcome {
    /// The places of the records that the transform dropped.
    pub dropped: Vec<usize>,
    /// For each error, the places of the records that it cost, and the error in words.
    pub raised: Vec<(Vec<usize>, String)>,
    /// With packing or a budget, the size of the record at each place.
    pub sizes: Option<Vec<u64>>,
    /// With a budget, the group of the record at each place.
    pub groups: Vec<u64>,
    /// About how much memory the round's rows take.
    pub bytes: u64,
}

impl Round {
    /// Each record's key, by its place.
    pub fn keys(&self) -> impl Iterator<Item = u64> {
        self.parts.iter().flat_map(|part| &part.keys).copied()
    }

    fn losses(&mut self, outcome: &Outcome) -> Vec<Loss> {
        let mut losses = std::mem::take(&mut self.absent);
        if outcome.dropped.is_empty() && outcome.raised.is_empty() {
            return losses;
        }
        let keys: Vec<_> = self.keys().collect();
        let loss = |kind, places: &[usize], cause: &str| Loss {
            kind,
            cause: cause.to_owned(),
            turns: (places.iter().filter_map(|at| keys.get(*at).copied())).collect(),
        };
        if !outcome.dropped.is_empty() {
            losses.push(loss(LossKind::Dropped, &outcome.dropped, ""));
        }
        let raised = outcome.raised.iter();
        losses.extend(raised.map(|(places, cause)| loss(LossKind::Raised, places, cause)));
        losses
    }
}

/// A schedule, as the protocol sees it.
trait Steps: Send {
    fn order(&mut self, supplies: &mut [Supply]) -> Result<Option<Round>, Error>;
    fn decoded(&mut self, round: &mut Round, outcome: Outcome) -> Result<(), Error>;
    fn broke(&mut self, cause: String) -> Result<(), Error>;
    fn poll(&mut self) -> Result<Action, Error>;
    fn report(&self) -> &[u8];
    fn received(&mut self, maximum: Numbers, reports: &[Vec<u8>]) -> Result<Unopened, Error>;
    fn take_warnings(&mut self) -> Vec<String>;
}

/// Reads the records that the schedule names, and tells the driver what to do with them. A run may
/// work ahead of the caller, on another thread.
pub struct Run {
    steps: Box<dyn Steps>,
    supplies: Vec<Supply>,
    omits_filler: bool,
    waits: Arc<RankWaits>,
    /// The seed for random draws that belong to the whole iteration.
    pub seed: u64,
}

impl Run {
    /// Begins at `progress`, and reads the rest of the pass, or a named job's `share` of that rest.
    /// `readers` has an item for each source. So does `links`, on the rank that reports.
    pub fn begin(
        progress: &mut Progress,
        settings: &Settings,
        share: Option<Share>,
        readers: &[&Readers],
        links: Vec<Arc<Link>>,
        waits: Arc<RankWaits>,
    ) -> Result<(Self, Consumer), Error> {
        let mut consumer = Consumer::new(settings.job.clone(), links);
        let (steps, supplies, seed): (Box<dyn Steps>, _, _) = match progress {
            Progress::Pass(pass) => {
                let run = PassRun::begin(pass, settings, share, consumer.sharer())?;
                let supply = run.supply(pass.plan(), readers[0], settings);
                let seed = run.seed;
                (Box::new(run), vec![supply], seed)
            }
            Progress::Mix(mix) => {
                let run = MixRun::begin(mix, settings)?;
                let supplies = run.supplies(mix, readers, settings);
                let seed = croupier_plan::pass_seed(settings.seed, mix.steps());
                (Box::new(run), supplies, seed)
            }
        };
        let supplies = supplies.into_iter().zip(&settings.excluded);
        let supplies: Vec<_> = supplies
            .map(|(it, ids)| Supply::new(it, ids.clone()))
            .collect();
        consumer.begin(progress, supplies.iter().find_map(Supply::threads));
        let run = Self {
            steps,
            supplies,
            omits_filler: settings.omits_filler,
            waits,
            seed,
        };
        Ok((run, consumer))
    }

    /// Waits for this rank's records of the next round, if one is planned.
    pub fn order(&mut self) -> Result<Option<Round>, Error> {
        self.waits.set(Cause::Reading, true);
        let round = self.steps.order(&mut self.supplies);
        self.waits.set(Cause::Reading, false);
        round
    }

    /// Takes what came of the oldest round.
    pub fn decoded(&mut self, round: &mut Round, outcome: Outcome) -> Result<(), Error> {
        self.steps.decoded(round, outcome)
    }

    /// Replaces [`decoded`](Self::decoded) when this rank cannot go on. All ranks then raise.
    pub fn broke(&mut self, cause: String) -> Result<(), Error> {
        self.steps.broke(cause)
    }

    /// The next thing to do. An error comes on all ranks, and ends the iteration.
    pub fn poll(&mut self) -> Result<Action, Error> {
        let mut action = self.steps.poll()?;
        if let Action::Step(step) = &mut action
            && let Rows::Dealt { dealt, .. } = &mut step.rows
            && self.omits_filler
            && dealt.padding < dealt.rows.len()
        {
            let real = dealt.rows.len() - std::mem::take(&mut dealt.padding);
            dealt.rows.truncate(real);
        }
        Ok(action)
    }

    /// This rank's report, for the ranks to gather if the maximum has `report_bytes`.
    pub fn report(&self) -> &[u8] {
        self.steps.report()
    }

    /// Takes the result of the oldest all-reduce, and each rank's report if there are any. Returns
    /// the files that a rank could not open, each with that rank and its cause.
    pub fn received(&mut self, maximum: Numbers, reports: &[Vec<u8>]) -> Result<Unopened, Error> {
        self.steps.received(maximum, reports)
    }

    /// The warnings for the user since the last call.
    pub fn take_warnings(&mut self) -> Vec<String> {
        self.steps.take_warnings()
    }
}
