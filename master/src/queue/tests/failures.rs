//! The failure cap, and who is blamed for what.

use super::*;

/// A new trainer takes `COUNT` leases, starts the first `started` and is never heard from again.
fn die<const COUNT: usize>(table: &mut Table, started: usize) -> [Lease; COUNT] {
    let mut player = Player::new(table.now.into());
    let leases: [_; COUNT] = table.take(&mut player);
    leases[..started]
        .iter()
        .for_each(|lease| player.start(lease));
    table.beat(&mut player);
    table.sleep(TRAINER_TIMEOUT);
    leases
}

#[test]
fn a_last_task_that_reaches_the_cap_ends_the_pass_and_is_tried_in_the_next() {
    let (mut table, [mut a]) = (Table::new(20, 10), players());
    let [good] = table.take(&mut a);
    table.finish(&mut a, &good);
    for _ in 0..2 {
        assert_eq!(
            verdict(&table.spoil(&mut a, "bad checksum")),
            Verdict::Dealing
        );
    }
    let reply = table.spoil(&mut a, "bad checksum");
    assert_eq!(verdict(&reply), Verdict::PassFinished);
    let ledger = &reply.failed_passes[0];
    assert_eq!((ledger.done, ledger.failed, ledger.redealt), (10, 10, 20));
    assert_eq!(ledger.failures[0].cause, "bad checksum");
    assert_eq!(table.queues(), [20, 0, 0, 0]);
    assert!(
        table
            .notices
            .iter()
            .any(|notice| notice.warning && notice.task == Some(10))
    );
}

#[test]
fn a_timeout_can_end_the_pass() {
    let (mut table, [mut a]) = (Table::new(20, 10), players());
    let [good] = table.take(&mut a);
    table.finish(&mut a, &good);
    for _ in 0..3 {
        die::<1>(&mut table, 1);
    }
    assert_eq!(table.status().ledgers[0].failed, 10);
}

#[test]
fn a_pass_in_which_all_failed_waits_for_a_retry() {
    let settings = JobSettings {
        max_failures: Some(1),
        ..Default::default()
    };
    let (mut table, [mut a]) = (Table::with(length(20, 10), settings), players());
    table.spoil(&mut a, "no such file");
    let reply = table.spoil(&mut a, "no such file");
    assert_eq!(verdict(&reply), Verdict::AllTasksFailed);
    assert!(
        reply.explanation.contains("no such file (20 records)"),
        "{}",
        reply.explanation
    );
    table.restart(TASK_TIMEOUT);
    assert_eq!((table.status().pass, table.queues()), (0, [0, 0, 0, 20]));

    assert_eq!(
        [
            table.number(Command::RetryFailed),
            table.number(Command::RetryFailed)
        ],
        [20, 0]
    );
    assert_eq!(
        (table.queues(), table.status().failures),
        ([20, 0, 0, 0], vec![])
    );
}

#[test]
fn damage_counts_against_its_range_alone() {
    let (mut table, [mut a]) = (Table::new(10, 10), players());
    let [lease] = table.take(&mut a);
    a.damage(&lease, 4..6, "bad");
    table.beat(&mut a);
    table.spoil(&mut a, "bad");
    table.spoil(&mut a, "bad");
    assert_eq!(table.queues(), [0, 8, 0, 2]);
}

#[test]
fn progress_resets_the_count_of_failures() {
    let mut table = Table::new(10, 10);
    for number in 0..6 {
        let mut player = Player::new(number.into());
        let [lease] = table.take(&mut player);
        player.consume(&lease, number..number + 1);
        table.beat(&mut player);
        table.sleep(TRAINER_TIMEOUT);
    }
    assert_eq!(table.queues(), [4, 0, 6, 0]);
}

#[test]
fn a_timeout_does_not_count_against_a_lease_that_was_not_started() {
    let mut table = Table::new(10, 10);
    for _ in 0..6 {
        assert!(!die::<1>(&mut table, 0)[0].suspect);
    }
    assert_eq!(table.queues(), [10, 0, 0, 0]);
}

#[test]
fn a_deadly_record_takes_no_other_task_with_it() {
    let settings = JobSettings {
        max_failures: Some(1),
        ..Default::default()
    };
    let mut table = Table::with(length(30, 10), settings);
    die::<2>(&mut table, 2);
    assert_eq!(table.queues(), [30, 0, 0, 0], "either may be to blame");
    let leases = die::<3>(&mut table, 1);
    assert_eq!(leases.map(|lease| lease.suspect), [true, true, false]);
    assert_eq!(table.queues(), [20, 0, 0, 10]);
}

#[test]
fn a_retry_prefers_another_waiting_trainer() {
    let (mut table, [mut a, mut b]) = (Table::new(10, 10), players());
    let [lease] = table.take(&mut a);
    b.request.want = 1;
    table.hold(&mut b);
    a.damage(&lease, 0..10, "bad mount");
    a.block(0);
    assert_eq!(table.beat(&mut a).leases, []);
    assert_eq!(table.receive(&mut b).unwrap().leases.len(), 1);
}

#[test]
fn causes_are_bounded_in_number_and_length() {
    let settings = JobSettings {
        max_failures: Some(1),
        ..Default::default()
    };
    let (mut table, [mut a]) = (Table::with(length(100, 1), settings), players());
    table.verifies = false;
    for number in 0..40 {
        table.spoil(&mut a, &format!("{number} {}", "x".repeat(5000)));
    }
    let failures = table.status().failures;
    assert_eq!(failures.len(), limits::CAUSES + 1);
    assert_eq!(
        failures.iter().map(|failure| failure.records).sum::<u64>(),
        40
    );
    assert!(
        failures
            .iter()
            .all(|failure| failure.cause.len() <= limits::CAUSE_BYTES)
    );
    assert_eq!(
        table.notices.iter().filter(|notice| notice.warning).count(),
        limits::CAUSES
    );
}
