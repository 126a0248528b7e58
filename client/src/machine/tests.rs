//! The machine against a scripted master. The simulator runs it against the real one.

use std::ops::Range;

use bytes::Bytes;
use croupier_proto::message;
use croupier_proto::v1::{
    Chunk, HeartbeatRequest, HeartbeatResponse, Lease, Piece, Span, Standing, Uncounted,
};

use super::*;

const CHUNK_RECORDS: u64 = 10;
const RECORD_BYTES: usize = 1000;

fn machine(auto_commit: bool, shuffle: bool, read_ahead_bytes: usize) -> Machine {
    let mut machine = Machine::new(Settings {
        job: "job".into(),
        trainer: Uuid::from_u128(7),
        name: String::new(),
        auto_commit,
        read_ahead_bytes,
    });
    machine.set_dataset(message!(DatasetInfo {
        shuffle,
        files: 1,
        fingerprint: "f".into(),
    }));
    assert!(take(&mut machine, 1).is_none());
    machine
}

/// A lease on whole chunks, whose offsets are their ids.
fn lease(id: u64, offsets: Range<u64>) -> Lease {
    let piece = |first_id| Piece {
        chunk: Some(Chunk {
            offset: first_id,
            size: CHUNK_RECORDS * RECORD_BYTES as u64,
            ..Default::default()
        }),
        first_id,
        chunk_records: CHUNK_RECORDS,
        records: CHUNK_RECORDS,
        ..Default::default()
    };
    Lease {
        id,
        span: Some(offsets.clone().into()),
        pieces: offsets.step_by(CHUNK_RECORDS as usize).map(piece).collect(),
        ..Default::default()
    }
}

fn says(verdict: Verdict) -> HeartbeatResponse {
    HeartbeatResponse {
        standing: Some(Standing {
            verdict: verdict.into(),
            ..Default::default()
        }),
        ..Default::default()
    }
}

fn exchange(machine: &mut Machine, response: HeartbeatResponse) -> HeartbeatRequest {
    let request = machine.heartbeat(0);
    machine.answered(request.sequence, Ok(response));
    request
}

fn report(machine: &mut Machine) -> HeartbeatRequest {
    exchange(machine, says(Verdict::Dealing))
}

fn deal(machine: &mut Machine, leases: Vec<Lease>) {
    exchange(
        machine,
        HeartbeatResponse {
            leases,
            ..says(Verdict::Dealing)
        },
    );
}

/// Reads all that the machine asks for, and returns those chunks.
fn read(machine: &mut Machine) -> Vec<std::sync::Weak<Slot>> {
    std::iter::from_fn(|| {
        let slot = machine.next_read()?;
        let records = vec![Bytes::from(vec![0; RECORD_BYTES]); CHUNK_RECORDS as usize];
        machine.read_done(&slot, Ok(Records::List(records)));
        Some(Arc::downgrade(&slot))
    })
    .collect()
}

fn take(machine: &mut Machine, size: usize) -> Option<Batch> {
    match machine.take(0, &mut Call::new(0, size, Wait::Fill)) {
        Ok(Attempt::Batch(batch)) => Some(batch),
        _ => None,
    }
}

fn spans(ranges: &[(u64, u64)]) -> Vec<Span> {
    ranges
        .iter()
        .map(|&(start, end)| Span { start, end })
        .collect()
}

#[test]
fn only_coming_back_acknowledges() {
    let mut machine = machine(true, false, usize::MAX);
    deal(&mut machine, vec![lease(1, 0..20)]);
    read(&mut machine);
    assert_eq!(take(&mut machine, 3).unwrap().ids(), [0, 1, 2]);
    assert_eq!(report(&mut machine).leases[0].consumed, []);
    assert_eq!(machine.take_ready(0, |id, _| id), Some(3));
    machine.close();
    let last = report(&mut machine);
    assert!(last.closing);
    assert_eq!(last.leases[0].consumed, spans(&[(0, 3)]));
}

#[test]
fn explicit_commits_come_in_any_order_and_the_last_is_urgent() {
    let mut machine = machine(false, false, usize::MAX);
    deal(&mut machine, vec![lease(1, 0..10)]);
    read(&mut machine);
    let batches = [4, 3, 3].map(|size| take(&mut machine, size).unwrap());
    machine.ack(&batches[2]).unwrap();
    machine.ack(&batches[0]).unwrap();
    let request = exchange(&mut machine, says(Verdict::NoMoreTasks));
    assert_eq!(request.leases[0].consumed, spans(&[(0, 4), (7, 10)]));
    assert!(!machine.is_urgent());
    machine.ack(&batches[1]).unwrap();
    assert!(machine.is_urgent());
    assert!(machine.awaits_own_commits(), "the master has not heard yet");
    assert_eq!(report(&mut machine).leases[0].consumed, spans(&[(0, 10)]));
    assert!(!machine.holds_leases());
}

#[test]
fn a_damaged_chunk_is_reported_and_its_neighbours_are_delivered() {
    let mut machine = machine(true, false, usize::MAX);
    deal(&mut machine, vec![lease(1, 0..30)]);
    let first = machine.next_read().unwrap();
    machine.read_done(&first, Ok(Records::Numbers));
    let second = machine.next_read().unwrap();
    machine.read_done(&second, Err(ReadFailure::Damage("bad".into())));
    read(&mut machine);
    let batch = take(&mut machine, 20).unwrap();
    assert_eq!(batch.spans, [(1, 0..10), (1, 20..30)]);
    machine.come_back();
    let report = report(&mut machine).leases.remove(0);
    assert_eq!(report.consumed, spans(&[(0, 10), (20, 30)]));
    assert_eq!(report.damaged[0].span, Some((10..20).into()));
}

#[test]
fn a_lost_lease_leaves_the_batch_being_filled_and_stops_read_ahead() {
    let mut machine = machine(true, false, usize::MAX);
    deal(&mut machine, vec![lease(1, 0..10)]);
    read(&mut machine);
    assert!(take(&mut machine, 15).is_none());
    exchange(
        &mut machine,
        HeartbeatResponse {
            lost: vec![1],
            ..says(Verdict::Dealing)
        },
    );
    assert_eq!(report(&mut machine).want, 0);
    assert!(take(&mut machine, 15).is_none());
    deal(&mut machine, vec![lease(2, 50..70)]);
    read(&mut machine);
    assert_eq!(
        take(&mut machine, 15).unwrap().ids(),
        Vec::from_iter(50..65)
    );
}

#[test]
fn sharing_hands_back_the_end_and_keeps_the_next_batch() {
    let mut machine = machine(true, false, usize::MAX);
    deal(&mut machine, vec![lease(1, 0..30), lease(2, 30..40)]);
    read(&mut machine);
    take(&mut machine, 8).unwrap();
    let share = |share_with| HeartbeatResponse {
        share_with,
        ..says(Verdict::NoMoreTasks)
    };
    assert_eq!(exchange(&mut machine, share(1)).spare, 16);
    let after = exchange(&mut machine, share(100));
    assert_eq!(
        [after.leases[0].keep_until, after.leases[1].keep_until],
        [Some(24), Some(30)]
    );
    let last = report(&mut machine);
    assert_eq!(
        (last.leases[0].keep_until, last.spare, last.want),
        (Some(16), 0, 0)
    );
}

#[test]
fn an_overtaken_answer_and_an_old_verdict_are_ignored() {
    let mut machine = machine(true, false, usize::MAX);
    let overtaken = machine.heartbeat(0);
    exchange(&mut machine, says(Verdict::PassFinished));
    machine.answered(
        overtaken.sequence,
        Ok(HeartbeatResponse {
            leases: vec![lease(1, 0..10)],
            ..says(Verdict::Dealing)
        }),
    );
    assert!(!machine.holds_leases());
    let mut call = Call::new(0, 1, Wait::Any);
    assert!(matches!(machine.take(0, &mut call), Ok(Attempt::Pending)));
    assert!(exchange(&mut machine, says(Verdict::PassFinished)).blocked);
    assert!(matches!(machine.take(0, &mut call), Ok(Attempt::Over)));
}

#[test]
fn a_lease_that_is_dealt_again_is_read_once_the_master_knows_of_its_start() {
    let mut machine = machine(true, false, usize::MAX);
    let again = Lease {
        retry: true,
        ..lease(1, 0..10)
    };
    deal(&mut machine, vec![again]);
    read(&mut machine);
    assert!(take(&mut machine, 5).is_none());
    assert!(report(&mut machine).leases[0].started);
    assert_eq!(take(&mut machine, 5).unwrap().ids(), Vec::from_iter(0..5));
}

#[test]
fn a_batch_of_a_lost_lease_is_still_committed_and_gets_its_verdict() {
    let mut machine = machine(false, false, usize::MAX);
    deal(&mut machine, vec![lease(1, 0..10)]);
    read(&mut machine);
    let batch = take(&mut machine, 6).unwrap();
    let lost = HeartbeatResponse {
        lost: vec![1],
        ..says(Verdict::Dealing)
    };
    exchange(&mut machine, lost);
    machine.ack(&batch).unwrap();
    let partly = HeartbeatResponse {
        uncounted: vec![Uncounted {
            lease: 1,
            spans: spans(&[(0, 2)]),
        }],
        ..says(Verdict::Dealing)
    };
    let request = exchange(&mut machine, partly);
    assert_eq!(request.leases[0].consumed, spans(&[(0, 6)]));
    assert_eq!(machine.uncounted(&batch), [0, 1]);
    assert!(machine.take_uncounted() && !machine.holds_leases());
}

#[test]
fn interleaving_keeps_each_order_and_stays_within_any_budget() {
    let chunk_bytes = CHUNK_RECORDS as usize * (RECORD_BYTES + size_of::<Bytes>());
    for chunks in [0, 1, 3, 100] {
        let mut machine = machine(true, true, chunks * chunk_bytes);
        deal(
            &mut machine,
            (0..8).map(|n| lease(n + 1, n * 30..n * 30 + 30)).collect(),
        );
        let (mut ids, mut loaded) = (Vec::new(), Vec::new());
        for _ in 0..1000 {
            loaded.extend(read(&mut machine));
            assert!(loaded.iter().filter(|slot| slot.strong_count() > 0).count() <= chunks + 1);
            ids.extend(machine.take_ready(0, |id, _| id));
        }
        assert_eq!(loaded.len(), 24, "each chunk is read once");
        assert!(chunks < 3 || !ids.is_sorted());
        ids.sort_by_key(|id| id / 30);
        assert_eq!(ids, Vec::from_iter(0..240));
    }
}

#[test]
fn a_malformed_lease_is_an_error() {
    let mut machine = machine(true, false, usize::MAX);
    let mut beyond_its_chunk = lease(1, 0..10);
    beyond_its_chunk.pieces[0].first_slot = u64::MAX;
    let mut call = Call::new(0, 1, Wait::Any);
    machine.take(0, &mut call).unwrap();
    deal(&mut machine, vec![beyond_its_chunk]);
    assert!(matches!(
        machine.take(0, &mut call),
        Err(Error::Internal(_))
    ));
}

#[test]
fn a_caller_waits_for_withheld_suspects_but_not_for_ever() {
    let mut machine = machine(false, false, usize::MAX);
    deal(&mut machine, vec![lease(1, 0..10)]);
    read(&mut machine);
    take(&mut machine, 10).unwrap();
    let mut call = Call::new(0, 4, Wait::Fill);
    machine.take(0, &mut call).unwrap();
    let mut withheld = says(Verdict::NoMoreTasks);
    withheld.standing.as_mut().unwrap().withheld = true;
    exchange(&mut machine, withheld);
    assert!(matches!(
        machine.take(9000, &mut call),
        Ok(Attempt::Pending)
    ));
    assert!(matches!(machine.take(10_000, &mut call), Ok(Attempt::Over)));
}

#[test]
fn only_records_in_hand_can_be_given_up() {
    let mut machine = machine(true, false, usize::MAX);
    deal(&mut machine, vec![lease(1, 0..20)]);
    read(&mut machine);
    take(&mut machine, 4).unwrap();
    take(&mut machine, 4).unwrap();
    for id in [3, 8, 99] {
        assert!(machine.give_up(&[5, id], "bad").is_err());
    }
    machine.give_up(&[6, 5], "bad").unwrap();
    machine.come_back();
    let told = report(&mut machine).leases.remove(0);
    assert_eq!(told.consumed, spans(&[(0, 5), (7, 8)]));
    let damaged: Vec<_> = told.damaged.iter().map(|d| d.span.unwrap()).collect();
    assert_eq!(damaged, spans(&[(5, 7)]));
    assert_eq!(report(&mut machine).leases[0].damaged, []);
}

#[test]
fn a_trainer_stops_only_if_it_still_cannot_open_what_another_has_read() {
    for is_back in [true, false] {
        let mut machine = machine(true, false, usize::MAX);
        deal(&mut machine, vec![lease(1, 0..10)]);
        let fail_read = |machine: &mut Machine| {
            let slot = machine.next_read().unwrap();
            machine.read_done(&slot, Err(ReadFailure::Unreadable("no such file".into())));
        };
        fail_read(&mut machine);
        let response = HeartbeatResponse {
            read_by_others: vec![String::new()],
            ..says(Verdict::PassFinished)
        };
        exchange(&mut machine, response);
        match is_back {
            true => assert_eq!(read(&mut machine).len(), 1),
            false => fail_read(&mut machine),
        }
        let step = machine.take(0, &mut Call::new(0, 1, Wait::Any));
        assert_eq!(step.is_ok(), is_back, "{step:?}");
    }
}

#[test]
fn a_trial_opens_its_file_even_if_the_chunk_is_in_memory() {
    let mut machine = machine(true, false, usize::MAX);
    let one_record = |id, retry| {
        let mut whole = lease(id, 0..CHUNK_RECORDS);
        (whole.pieces[0].first_slot, whole.pieces[0].records) = (id, 1);
        Lease {
            span: Some((id..id + 1).into()),
            retry,
            ..whole
        }
    };
    for (id, retry, reads) in [(1, false, 1), (2, false, 0), (3, true, 1)] {
        deal(&mut machine, vec![one_record(id, retry)]);
        assert_eq!(read(&mut machine).len(), reads);
    }
}
