//! Runs the schedule of a mix, whose ranks gather reports after every round.

use std::collections::HashSet;

use croupier_plan::{
    MixAction, MixProgress, MixSchedule, Numbers, Raised, Report, Shape, Unopened, pass_seed,
    source_seed,
};
use croupier_proto::Error;

use super::consumer::Advance;
use super::supply::{Origin, Supply};
use super::{Action, Outcome, Round, Rows, Settings, SourceRecords, Step, Steps};
use crate::Readers;
use crate::stream::open_sources;

/// A rank's report, or why the rank cannot go on.
type Message = Result<Vec<u8>, String>;

pub(super) struct MixRun {
    schedule: MixSchedule,
    shape: Shape,
    seed: u64,
    source_seeds: Vec<u64>,
    /// This rank's message on the latest round, kept until the ranks have gathered it, and whether
    /// the message's size has been sent.
    message: Option<(Vec<u8>, bool)>,
    fatal: Option<Raised>,
    /// How many rounds were decoded since the last step.
    new_rounds: usize,
}

impl MixRun {
    pub fn begin(progress: &mut MixProgress, settings: &Settings) -> Result<Self, Error> {
        let Settings { shape, seed, .. } = *settings;
        let mut schedule =
            MixSchedule::begin(progress, shape, settings.lanes, settings.rounds_ahead)?;
        if settings.skips_unread {
            schedule.skip_unread();
        }
        settings
            .budget
            .inspect(|budget| schedule.use_budget(*budget));
        let names = progress.sources().iter().map(|source| source.name());
        Ok(Self {
            schedule,
            shape,
            seed,
            source_seeds: names.map(|name| source_seed(seed, name)).collect(),
            message: None,
            fatal: None,
            new_rounds: 0,
        })
    }

    pub fn supplies(
        &self,
        progress: &MixProgress,
        readers: &[&Readers],
        settings: &Settings,
    ) -> Vec<Origin> {
        let sources: Vec<_> = (progress.sources().iter().zip(readers.iter().copied())).collect();
        let streams = open_sources(
            &sources,
            &self.schedule,
            self.shape.rank,
            settings.keeps_columns,
        );
        let supplies = streams.into_iter().zip(progress.sources());
        let supplies = supplies.map(|(stream, source)| match stream {
            Some(stream) => Origin::Files(stream.into()),
            None => Origin::Numbers(source.plan().clone(), None),
        });
        supplies.collect()
    }

    fn tell(&mut self, message: Message) -> Result<(), Error> {
        if self.shape.ranks == 1 {
            return self.hear(vec![message]).map(drop);
        }
        let bytes = postcard::to_stdvec(&message).expect("bytes and text always encode");
        self.message = Some((bytes, false));
        Ok(())
    }

    fn hear(&mut self, messages: Vec<Message>) -> Result<Unopened, Error> {
        let broken = (0..).zip(&messages);
        let broken = broken.filter_map(|(rank, message)| Some((rank, message.as_ref().err()?)));
        if let Some((rank, cause)) = broken.min_by_key(|(rank, _)| *rank != self.shape.rank) {
            let (turn, cause) = (u64::MAX, cause.clone());
            self.fatal = Some(Raised { rank, turn, cause });
            return Ok(Unopened::new());
        }
        self.new_rounds += 1;
        (self.schedule).decoded(&messages.into_iter().flatten().collect::<Vec<_>>())
    }
}

impl Steps for MixRun {
    fn order(&mut self, supplies: &mut [Supply]) -> Result<Option<Round>, Error> {
        let Some(planned) = self.schedule.order() else {
            return Ok(None);
        };
        let (mut parts, mut absent) = (Vec::new(), Vec::new());
        for planned in planned {
            let mut part = SourceRecords {
                source: planned.source,
                seed: pass_seed(self.source_seeds[planned.source], planned.pass),
                keys: planned.keys,
                ids: Vec::new(),
                records: None,
                charge: Default::default(),
            };
            let offsets = planned.offsets.iter().map(|offset| *offset..offset + 1);
            supplies[part.source].fill(&mut part, planned.pass, offsets, &mut absent)?;
            parts.push(part);
        }
        Ok(Some(Round {
            parts,
            expects_whole: false,
            absent,
        }))
    }

    fn decoded(&mut self, round: &mut Round, outcome: Outcome) -> Result<(), Error> {
        let raised = outcome.raised.iter().flat_map(|(places, _)| places);
        let lost: HashSet<_> = outcome.dropped.iter().chain(raised).collect();
        let kept = (0..round.keys().count()).filter(|place| !lost.contains(place));
        let size = |place: usize| outcome.sizes.as_ref().map_or(1, |sizes| sizes[place]);
        let report = Report {
            groups: (kept
                .clone()
                .filter_map(|place| outcome.groups.get(place).copied()))
            .collect(),
            sizes: kept.map(size).collect(),
            losses: round.losses(&outcome),
        };
        self.tell(Ok(report.to_bytes()))
    }

    fn broke(&mut self, cause: String) -> Result<(), Error> {
        self.tell(Err(cause))
    }

    fn poll(&mut self) -> Result<Action, Error> {
        if let Some((bytes, is_sent)) = &mut self.message {
            return Ok(match std::mem::replace(is_sent, true) {
                true => Action::Receive,
                false => Action::Send(Numbers {
                    report_bytes: bytes.len() as u64,
                    ..Numbers::default()
                }),
            });
        }
        if let Some(fatal) = &self.fatal {
            return Ok(Action::Raise(fatal.clone()));
        }
        let (step, has_batch) = match self.schedule.poll()? {
            MixAction::Decode => return Ok(Action::Decode),
            MixAction::Raise(raised) => return Ok(Action::Raise(raised)),
            MixAction::Step(step) => (*step, true),
            MixAction::End(step) => (*step, false),
        };
        let (rounds, dealt) = (std::mem::take(&mut self.new_rounds), step.dealt);
        let seed = pass_seed(self.seed, step.progress.steps());
        let lanes = (step.progress.sources().iter().enumerate())
            .map(|(at, source)| self.schedule.walk(at).lanes(source.start().pass()));
        Ok(Action::Step(Box::new(Step {
            rows: match has_batch {
                true => Rows::Dealt { rounds, dealt },
                false => Rows::None,
            },
            is_last: step.is_last || !has_batch,
            ends_early: false,
            failures: None,
            collate_seed: (seed, Some(self.shape.rank as u64)),
            advance: Advance::Mix {
                lanes: lanes.collect(),
                progress: step.progress,
                failed: step.failed,
            },
        })))
    }

    fn report(&self) -> &[u8] {
        self.message.as_ref().map_or(&[], |(bytes, _)| bytes)
    }

    fn received(&mut self, _: Numbers, reports: &[Vec<u8>]) -> Result<Unopened, Error> {
        self.message = None;
        let unread = |_| Err("its report makes no sense; run one version on all ranks".to_owned());
        let read = |bytes: &Vec<u8>| postcard::from_bytes(bytes).unwrap_or_else(unread);
        self.hear(reports.iter().map(read).collect())
    }

    fn take_warnings(&mut self) -> Vec<String> {
        self.schedule.take_warnings()
    }
}
