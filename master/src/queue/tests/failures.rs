//! The failure cap, and who is blamed for what.

use super::*;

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
    assert_eq!((ledger.done, ledger.failed, ledger.redealt), (10, 10, 0));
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
            table.number(Command::RetryFailed(None)),
            table.number(Command::RetryFailed(None))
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
    let (mut table, [mut a]) = (Table::new(10, 10), players());
    for number in 0..6 {
        let [lease] = table.take(&mut a);
        a.consume(&lease, number..number + 1);
        a.damage(&lease, number + 1..10, "a bad sector");
        table.beat(&mut a);
    }
    assert_eq!(table.queues(), [4, 0, 6, 0]);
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
