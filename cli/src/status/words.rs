//! A job's state in sentences.

use std::time::Duration;

use croupier_client::{DatasetInfo, JobStatus, Ledger, TrainerStatus};
use croupier_proto::text::printable;

use crate::terminal::counted;

/// Heartbeats and progress come every second, so a longer gap is worth a mention.
const NOTABLE_MS: u64 = 3000;

pub fn duration(ms: u64) -> String {
    match ms {
        0..1000 => format!("{ms}ms"),
        1000..60_000 => format!("{:.1}s", ms as f64 / 1000.0),
        _ => humantime::format_duration(Duration::from_secs(ms / 1000)).to_string(),
    }
}

pub fn dataset(info: &DatasetInfo) -> String {
    let mut text = counted(info.records, "record");
    if info.files > 0 {
        text += &format!(" in {}", counted(info.files, "file"));
    }
    text += &format!(", {}", counted(info.tasks, "task"));
    if info.shuffle {
        text += &format!(", shuffled with seed {}", info.seed);
    }
    text
}

pub fn ledger(ledger: &Ledger) -> String {
    let Ledger {
        pass,
        done,
        redealt,
        failed,
        skipped,
        ..
    } = ledger;
    let took = duration(ledger.duration_ms);
    format!(
        "pass {pass}: {done} done, {redealt} dealt again, {failed} failed, {skipped} skipped, in {took}"
    )
}

/// What must happen for the pass to end.
pub fn waiting_for(job: &JobStatus) -> String {
    let trainers = &job.trainers;
    let is_ahead = |trainer: &TrainerStatus| trainer.waiting_for_pass > Some(job.pass);
    if job.todo == 0 && job.pending == 0 {
        return "you: every task failed. Mend the cause and run `croupier job retry`, \
                or `croupier job skip-pass`"
            .to_owned();
    }
    if trainers.is_empty() {
        return "a trainer to connect".to_owned();
    }
    if trainers.iter().all(is_ahead) {
        return "a trainer to finish it, but all have gone on to a later pass. \
                `croupier job skip-pass` ends it"
            .to_owned();
    }
    let holders = || trainers.iter().filter(|trainer| trainer.pending > 0);
    let slowest =
        holders().max_by_key(|trainer| (trainer.silent_ms >= NOTABLE_MS, trainer.idle_ms));
    match slowest {
        None => format!(
            "a trainer to ask for the {} left",
            counted(job.todo, "record")
        ),
        Some(_) if job.todo > 0 && holders().any(|trainer| trainer.idle_ms < NOTABLE_MS) => {
            let left = counted(job.todo + job.pending, "more record");
            format!(
                "{} to read {left}",
                counted(trainers.len() as u64, "trainer")
            )
        }
        Some(trainer) => match holders().count() as u64 - 1 {
            0 => holder(trainer),
            others => format!(
                "{}; and {}",
                holder(trainer),
                counted(others, "other trainer")
            ),
        },
    }
}

fn holder(trainer: &TrainerStatus) -> String {
    let held = counted(trainer.pending, "record");
    let text = format!("{}, which holds {held}", printable(&trainer.name));
    if trainer.silent_ms >= NOTABLE_MS {
        format!(
            "{text} and has been silent for {}",
            duration(trainer.silent_ms)
        )
    } else if trainer.idle_ms >= NOTABLE_MS {
        format!(
            "{text} and has consumed none for {}",
            duration(trainer.idle_ms)
        )
    } else {
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_wait_is_told_apart() {
        let trainer = |name: &str, pending, silent_ms, idle_ms, waiting_for_pass| TrainerStatus {
            name: name.to_owned(),
            pending,
            silent_ms,
            idle_ms,
            waiting_for_pass,
            ..Default::default()
        };
        let busy = || trainer("busy", 5, 0, 0, None);
        for (todo, trainers, expected) in [
            (0, vec![], "every task failed"),
            (9, vec![], "a trainer to connect"),
            (9, vec![trainer("a", 0, 0, 0, Some(1))], "later pass"),
            (
                9,
                vec![trainer("a", 0, 0, 0, None)],
                "ask for the 9 records left",
            ),
            (9, vec![busy()], "1 trainer to read 14 more records"),
            (0, vec![busy()], "busy, which holds 5 records"),
            (
                9,
                vec![trainer("a", 1, 0, 60_500, None)],
                "consumed none for 1m",
            ),
            (
                0,
                vec![busy(), trainer("a\n", 1, 4000, 0, None)],
                "a\\n, which holds 1 record and has been silent for 4.0s; and 1 other",
            ),
        ] {
            let pending = trainers.iter().map(|trainer| trainer.pending).sum();
            let said = waiting_for(&JobStatus {
                todo,
                pending,
                trainers,
                ..Default::default()
            });
            assert!(said.contains(expected), "{said}");
        }
    }
}
