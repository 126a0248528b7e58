//! Says how each trainer is doing, and what a pass is waiting for.

use std::time::Duration;

use croupier_proto::text::printable;
use croupier_proto::v1::{Failure, JobStatus, Ledger, TrainerStatus};

use super::rates::Meter;
use super::waits::advice;

/// A trainer is shown as silent after this long, which is three missed heartbeats.
pub(super) const SILENT_MS: u64 = 3_000;
/// The status names a holder that has consumed nothing for this long.
const IDLE_MS: u64 = 30_000;
/// A rate over less time than this says too little to compare.
const COMPARABLE_SECONDS: f64 = 5.0;

/// How a trainer is doing, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Condition {
    Silent,
    /// Holds records, and consumes them at under half the median rate of the active trainers.
    Straggler,
    Working,
    Waiting,
    /// Holds no records, and asks for none.
    Idle,
}

impl Condition {
    pub const ALL: [Self; 5] = [
        Self::Silent,
        Self::Straggler,
        Self::Working,
        Self::Waiting,
        Self::Idle,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Silent => "silent",
            Self::Straggler => "straggler",
            Self::Working => "working",
            Self::Waiting => "waiting",
            Self::Idle => "idle",
        }
    }
}

pub(super) fn conditions(trainers: &[TrainerStatus], meters: &[Meter]) -> Vec<Condition> {
    let comparable = |meter: &Meter| {
        meter
            .rate()
            .filter(|_| meter.seconds() >= COMPARABLE_SECONDS)
    };
    let mut rates: Vec<_> = meters
        .iter()
        .filter_map(comparable)
        .filter(|rate| *rate > 0.0)
        .collect();
    rates.sort_by(f64::total_cmp);
    let median = rates.get(rates.len() / 2).copied().unwrap_or(0.0);
    let condition = |(trainer, meter): (&TrainerStatus, &Meter)| match trainer {
        _ if trainer.silent_ms >= SILENT_MS => Condition::Silent,
        _ if trainer.waiting_for_pass.is_some() => Condition::Waiting,
        _ if trainer.pending == 0 => Condition::Idle,
        _ if comparable(meter).is_some_and(|rate| rate < median / 2.0) => Condition::Straggler,
        _ => Condition::Working,
    };
    trainers.iter().zip(meters).map(condition).collect()
}

/// The ledger of the pass that has just ended, if nothing says that the job is to have another.
pub fn last_pass(job: &JobStatus) -> Option<&Ledger> {
    let is_untouched = job.pending + job.done + job.failed + job.suspects == 0;
    let has_been_left = job.passes.is_none() && job.trainers.is_empty() && is_untouched;
    let ledger = job.ledgers.last();
    ledger.filter(|ledger| (job.finished || has_been_left) && ledger.pass + 1 == job.pass)
}

/// What the pass is waiting for, and whether someone should look at it.
pub fn waiting_for(job: &JobStatus) -> (String, bool) {
    let ended = last_pass(job);
    if job.finished || ended.is_some() {
        let passes = format!("{} pass{}", job.pass, if job.pass == 1 { "" } else { "es" });
        let mut text = match job.finished {
            true => format!("Finished after {passes}."),
            false => format!("Finished {passes}. No trainer has begun another."),
        };
        let failed = ended.map_or(0, |ledger| ledger.failed);
        if failed > 0 {
            text += &format!(
                " The last went without {}.",
                counted(failed, "failed record")
            );
        }
        return (text, failed > 0);
    }
    let (text, alarming) = hold_up(job);
    if job.suspects == 0 {
        return (text, alarming);
    }
    let suspects = counted(job.suspects, "record");
    let text = format!(
        "{text} Trainers died with {suspects} in hand. These suspects are dealt in small lots, \
         until they are done or one fails."
    );
    (text, true)
}

fn hold_up(job: &JobStatus) -> (String, bool) {
    let pass = job.pass;
    // Suspects come in small lots, so trainers wait for them however fast the storage is.
    let advised = || job.trainers.iter().filter(|_| job.suspects == 0);
    if job.todo + job.pending + job.done == 0 {
        return (
            "Every task failed. Mend the cause and run `croupier job retry --job NAME`, or run \
             `croupier job skip-pass --job NAME`."
                .to_owned(),
            true,
        );
    }
    if job.trainers.is_empty() {
        return (
            format!("Waiting for a trainer to read pass {pass}. None is connected."),
            job.done > 0,
        );
    }
    if job
        .trainers
        .iter()
        .all(|trainer| trainer.waiting_for_pass > Some(pass))
    {
        let advice = "Read it to its end, or run `croupier job skip-pass --job NAME`.";
        return (
            format!(
                "Every trainer waits for a later pass, but pass {pass} is unfinished. {advice}"
            ),
            true,
        );
    }
    let holders: Vec<_> = job
        .trainers
        .iter()
        .filter(|trainer| trainer.pending > 0)
        .collect();
    let Some(idlest) = holders.iter().max_by_key(|trainer| trainer.idle_ms) else {
        return (
            format!("Waiting for a trainer to ask for records of pass {pass}."),
            false,
        );
    };
    let waiting = |trainer: &TrainerStatus| trainer.waiting_for_pass.is_some();
    let one_of = |trainer: &TrainerStatus, like_it: usize| match like_it {
        1 => printable(&trainer.name),
        _ => format!(
            "{} (one of {})",
            printable(&trainer.name),
            counted(like_it as u64, "such trainer")
        ),
    };
    let silent: Vec<_> = holders
        .iter()
        .filter(|trainer| trainer.silent_ms >= SILENT_MS)
        .collect();
    if let Some(worst) = silent.iter().max_by_key(|trainer| trainer.silent_ms) {
        let (who, held, time) = (
            one_of(worst, silent.len()),
            counted(worst.pending, "record"),
            span(worst.silent_ms),
        );
        let text = format!(
            "Waiting for {who}, which holds {held} and has been silent for {time}. They are dealt again if it times out."
        );
        return (text, true);
    }
    // A source with a small share rests for most of the time.
    let may_rest = job
        .source
        .as_ref()
        .is_some_and(|source| source.weight < 1.0);
    if idlest.idle_ms >= IDLE_MS && !may_rest {
        let who = one_of(
            idlest,
            holders
                .iter()
                .filter(|trainer| trainer.idle_ms >= IDLE_MS)
                .count(),
        );
        let (held, time) = (counted(idlest.pending, "record"), span(idlest.idle_ms));
        let what = if waiting(idlest) {
            "committed"
        } else {
            "consumed"
        };
        let text = format!(
            "Waiting for {who}, which is alive and holds {held}, but has {what} none for {time}."
        );
        return with_waits((text, true), advised());
    }
    let readers = counted(holders.len() as u64, "trainer");
    let said = match job.todo {
        0 => (
            format!(
                "All is dealt. Waiting for {readers} to finish {}.",
                counted(job.pending, "record")
            ),
            false,
        ),
        todo => (
            format!(
                "Dealing to {readers}, with {} still to deal.",
                counted(todo, "record")
            ),
            false,
        ),
    };
    with_waits(said, advised())
}

/// Appends advice to `said` if one of the `trainers` spends much of its time waiting for data.
fn with_waits<'a>(
    said: (String, bool),
    trainers: impl Iterator<Item = &'a TrainerStatus>,
) -> (String, bool) {
    match advice(trainers.filter(|trainer| trainer.silent_ms < SILENT_MS)) {
        Some((text, alarming)) => (format!("{} {text}", said.0), said.1 || alarming),
        None => said,
    }
}

/// How the mix of these `jobs` is doing, and whether someone should look at it. One process
/// reports for all its sources, so any sign of life counts for the whole mix.
pub fn mix_activity(jobs: &[&JobStatus]) -> (String, bool) {
    let trainers = || jobs.iter().flat_map(|job| &job.trainers);
    let Some(trainer) = mix_trainer(jobs) else {
        return ("No trainer is connected.".to_owned(), true);
    };
    let who = printable(&trainer.name);
    let idle_ms = trainers().map(|trainer| trainer.idle_ms).min().unwrap_or(0);
    let said = if trainer.silent_ms >= SILENT_MS {
        let time = span(trainer.silent_ms);
        (
            format!("Waiting for {who}, which has been silent for {time}."),
            true,
        )
    } else if idle_ms >= IDLE_MS {
        let time = span(idle_ms);
        (
            format!("Waiting for {who}, which is alive, but has read from no source for {time}."),
            true,
        )
    } else {
        (format!("Being read by {who}."), false)
    };
    with_waits(said, trainers())
}

/// The Loader of the mix of these `jobs`, as last heard from.
pub fn mix_trainer<'a>(jobs: &[&'a JobStatus]) -> Option<&'a TrainerStatus> {
    let trainers = jobs.iter().flat_map(|job| &job.trainers);
    trainers.min_by_key(|trainer| trainer.silent_ms)
}

/// The current pass and its failures. If it has none, the latest pass that had any.
pub fn latest_failures(job: &JobStatus) -> (u64, &[Failure]) {
    match job.ledgers.iter().rfind(|ledger| ledger.failed > 0) {
        Some(ledger) if job.failures.is_empty() => (ledger.pass, &ledger.failures),
        _ => (job.pass, &job.failures),
    }
}

fn counted(count: u64, noun: &str) -> String {
    let mut digits = count.to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    format!("{digits} {noun}{}", if count == 1 { "" } else { "s" })
}

fn span(millis: u64) -> String {
    humantime::format_duration(Duration::from_secs(millis / 1000)).to_string()
}

#[cfg(test)]
mod tests {
    use croupier_proto::message;
    use croupier_proto::v1::{SourceStatus, WaitStatus};

    use super::super::rates::Mark;
    use super::*;

    fn holder(name: &str) -> TrainerStatus {
        message!(TrainerStatus {
            name: name.into(),
            pending: 1200,
        })
    }

    fn meter(seconds: f64, count: u64) -> Meter {
        let mut meter = Meter::new(Mark { at: 0.0, count: 0 });
        meter.add(Mark { at: seconds, count });
        meter
    }

    #[test]
    fn a_straggler_is_slow_beside_its_peers() {
        use Condition::*;
        let blocked = message!(TrainerStatus {
            waiting_for_pass: Some(0),
        });
        let silent = message!(TrainerStatus {
            silent_ms: 4000,
            ..holder("")
        });
        let trainers = [
            holder(""),
            holder(""),
            holder(""),
            holder(""),
            blocked,
            silent,
        ];
        let meters = [
            meter(10.0, 100),
            meter(10.0, 60),
            meter(10.0, 20),
            meter(1.0, 0),
            meter(10.0, 0),
            meter(10.0, 0),
        ];
        assert_eq!(
            conditions(&trainers, &meters),
            [Working, Working, Straggler, Working, Waiting, Silent]
        );
        // All pause together to validate.
        assert_eq!(
            conditions(&trainers[..2], &[meter(10.0, 0); 2]),
            [Working, Working]
        );
    }

    #[test]
    fn a_resting_source_is_no_alarm_but_a_resting_mix_is() {
        let source = |weight, idle_ms, silent_ms| {
            message!(JobStatus {
                pending: 1200,
                source: Some(message!(SourceStatus { weight })),
                trainers: vec![message!(TrainerStatus {
                    idle_ms,
                    silent_ms,
                    ..holder("a")
                })],
            })
        };
        let (busy, resting) = (source(0.9, 10, 0), source(0.0001, 61_000, 0));
        let silent = source(0.1, 4000, 4000);
        assert!(!waiting_for(&resting).1);
        assert!(waiting_for(&source(1.0, 61_000, 0)).1);
        for (jobs, words, alarming) in [
            ([&resting, &busy], "Being read by a", false),
            ([&silent, &busy], "Being read by a", false),
            ([&resting, &resting], "no source for 1m 1s", true),
            ([&silent, &silent], "silent for 4s", true),
            ([&JobStatus::default(); 2], "No trainer", true),
        ] {
            let said = mix_activity(&jobs);
            assert!(said.0.contains(words) && said.1 == alarming, "{said:?}");
        }
    }

    #[test]
    fn a_wait_for_suspects_is_not_blamed_on_storage() {
        let said = |suspects| {
            let waits = message!(WaitStatus {
                reading: 0.9,
                window_ms: 20_000,
            });
            let trainer = message!(TrainerStatus {
                waits: Some(waits),
                ..holder("a")
            });
            let job = message!(JobStatus {
                pending: 1200,
                suspects,
                trainers: vec![trainer],
            });
            waiting_for(&job).0
        };
        assert!(said(0).contains("storage"));
        assert!(!said(100).contains("storage") && said(100).contains("suspects"));
    }

    #[test]
    fn each_kind_of_wait_is_put_in_words() {
        let check = |todo, trainers: &[TrainerStatus], words: &str, alarming| {
            let pending = trainers.iter().map(|trainer| trainer.pending).sum();
            let said = waiting_for(&message!(JobStatus {
                todo,
                pending,
                trainers: trainers.into(),
            }));
            assert!(said.0.contains(words) && said.1 == alarming, "{said:?}");
        };
        let ahead = message!(TrainerStatus {
            waiting_for_pass: Some(1),
        });
        let stuck = message!(TrainerStatus {
            idle_ms: 61_000,
            ..holder("b\n")
        });
        let silent = message!(TrainerStatus {
            silent_ms: 4_000,
            ..holder("c")
        });
        check(0, &[], "Every task failed", true);
        check(5, &[], "None is connected", false);
        check(
            5,
            &[TrainerStatus::default()],
            "to ask for records of pass 0",
            false,
        );
        check(5, &[ahead], "skip-pass", true);
        check(
            1_234_567,
            &[holder("a")],
            "Dealing to 1 trainer, with 1,234,567 records",
            false,
        );
        check(
            0,
            &[holder("a"), holder("b")],
            "2 trainers to finish 2,400 records",
            false,
        );
        check(
            0,
            &[holder("a"), stuck],
            "b\\n, which is alive and holds 1,200 records, but has consumed none for 1m 1s",
            true,
        );
        check(
            0,
            &[silent.clone(), silent],
            "c (one of 2 such trainers), which holds 1,200 records and has been silent for 4s",
            true,
        );
    }
}
