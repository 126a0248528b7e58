//! Puts trainers' waits for data in words.

use croupier_proto::text::printable;
use croupier_proto::v1::{TrainerStatus, WaitStatus};

/// A trainer that waits for a smaller share of its time gets no advice.
const NOTABLE_SHARE: f64 = 0.2;
/// Every trainer waits at its start, so a shorter window says too little.
const LEAST_WINDOW_MS: u64 = 5_000;

/// Such as "62% (decoding, rank 3)". A trainer that does not report its waits gets a dash.
pub fn wait_summary(trainer: &TrainerStatus) -> String {
    let Some(waits) = &trainer.waits else {
        return "-".to_owned();
    };
    let (share, cause) = (percent(waits.share), waits.main_cause());
    match waits.slowest_rank {
        _ if waits.share < 0.01 => share,
        Some(rank) if cause != "master" => format!("{share} ({cause}, rank {rank})"),
        _ => format!("{share} ({cause})"),
    }
}

/// Who waits for data and what to try, and whether someone should look at it.
pub(super) fn advice<'a>(
    trainers: impl Iterator<Item = &'a TrainerStatus>,
) -> Option<(String, bool)> {
    let known = trainers.filter_map(|trainer| Some((&trainer.name, trainer.waits?)));
    let known: Vec<_> = known
        .filter(|(_, waits)| waits.window_ms >= LEAST_WINDOW_MS)
        .collect();
    let worst = |share: fn(&WaitStatus) -> f64| {
        let notable = (known.iter()).filter(|(_, waits)| share(waits) >= NOTABLE_SHARE);
        let (name, waits) = notable.max_by(|a, b| share(&a.1).total_cmp(&share(&b.1)))?;
        Some((printable(name), percent(share(waits)), waits))
    };
    // Slow reading is checked first: trainers that wait for the master may only be waiting for a
    // slow reader to finish.
    if let Some((who, share, waits)) = worst(|waits| waits.reading + waits.decoding) {
        let who = match waits.slowest_rank {
            Some(rank) => format!("Rank {rank} of {who}"),
            None => format!("Trainer {who}"),
        };
        let cure = match waits.reading >= waits.decoding {
            true => "reading. Try faster or nearer storage, or more read-ahead.",
            false => "decoding. Try more workers (num_workers), or a cheaper transform.",
        };
        let text = format!("{who} waits for data {share} of the time, mostly for {cure}");
        return Some((text, true));
    }
    if let Some((who, share, _)) = worst(|waits| waits.master) {
        let text = format!(
            "Trainer {who} waits {share} of the time for the master to deal records. That is usual \
             at the end of a pass. If it lasts, look for a straggler or a slow store."
        );
        return Some((text, false));
    }
    let (who, share, _) = worst(|waits| waits.other_ranks)?;
    let text = format!(
        "Rank 0 of {who} waits {share} of the time for other ranks. Look for one that is slow in \
         its training step, or stuck in a read or a transform."
    );
    Some((text, false))
}

fn percent(share: f64) -> String {
    format!("{:.0}%", (share * 100.0).clamp(0.0, 100.0))
}

#[test]
fn waits_are_put_in_words() {
    use croupier_proto::message;

    let trainer = |[reading, decoding, master, other_ranks]: [f64; 4], slowest_rank, window_ms| {
        message!(TrainerStatus {
            name: "a\n".to_owned(),
            waits: Some(message!(WaitStatus {
                share: reading + decoding + master,
                reading,
                decoding,
                master,
                other_ranks,
                slowest_rank,
                window_ms,
            })),
        })
    };
    let loader = trainer([0.1, 0.5, 0.0, 0.5], Some(3), 20_000);
    let reader = trainer([0.3, 0.0, 0.0, 0.0], None, 20_000);
    let starved = trainer([0.0, 0.0, 0.9, 0.0], None, 20_000);
    let held_up = trainer([0.0, 0.0, 0.0, 0.9], Some(1), 20_000);
    let new = trainer([1.0, 0.0, 0.0, 0.0], None, 100);
    let busy = trainer([0.1, 0.0, 0.0, 0.0], None, 20_000);
    let old = TrainerStatus::default();
    assert_eq!(
        [&loader, &starved, &held_up, &old].map(wait_summary),
        ["60% (decoding, rank 3)", "90% (master)", "0%", "-"]
    );
    assert_eq!(advice([&new, &busy, &old].into_iter()), None);
    for (trainers, words, alarming) in [
        (
            [&reader, &loader],
            "Rank 3 of a\\n waits for data 60%",
            true,
        ),
        (
            [&starved, &reader],
            "30% of the time, mostly for read",
            true,
        ),
        ([&starved, &busy], "90% of the time for the master", false),
        ([&held_up, &new], "90% of the time for other ranks", false),
    ] {
        let said = advice(trainers.into_iter()).unwrap();
        assert!(said.0.contains(words) && said.1 == alarming, "{said:?}");
    }
}
