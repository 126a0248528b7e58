//! Giving records up, listing the failed ones, and dealing them again.

use super::*;

/// A job of 20 records whose pass 0 has ended with records 3 and 4 given up.
fn ended_with_failures() -> (Table, Player) {
    let (mut table, [mut a]) = (Table::new(20, 20), players());
    let [lease] = table.take(&mut a);
    a.exclude(&lease, 3..4, "not an image", DamageKind::GivenUp);
    a.exclude(&lease, 4..5, "too large", DamageKind::GivenUp);
    a.consume(&lease, 0..3);
    a.consume(&lease, 5..20);
    assert_eq!(verdict(&table.beat(&mut a)), Verdict::PassFinished);
    (table, a)
}

fn refusal(table: &mut Table, pass: u64) -> String {
    let answer = table.ask(Command::RetryFailed(Some(pass)));
    answer.unwrap_err().to_string()
}

#[test]
fn a_pass_that_has_ended_is_opened_again_for_exactly_its_failures() {
    for pass in [None, Some(0)] {
        let (mut table, mut a) = ended_with_failures();
        table.restart(0);
        let failed = table.failed(0).unwrap().into_iter();
        let failed: Vec<_> = failed.map(|record| (record.id, record.cause)).collect();
        assert_eq!(
            failed,
            [(3, "not an image".into()), (4, "too large".into())]
        );

        assert_eq!(table.number(Command::RetryFailed(pass)), 2);
        assert_eq!(table.number(Command::RetryFailed(pass)), 0);
        assert_eq!((table.status().pass, table.queues()), (0, [2, 0, 18, 0]));
        let [lease] = table.take(&mut a);
        assert_eq!(ids(&lease), [3, 4]);
        table.finish(&mut a, &lease);
        let ledgers = table.status().ledgers;
        assert_eq!(
            (ledgers.len(), ledgers[0].done, ledgers[0].failed),
            (1, 20, 0)
        );
    }
}

#[test]
fn what_was_skipped_stays_skipped() {
    let (mut table, [mut a]) = (Table::new(20, 10), players());
    let [lease] = table.take(&mut a);
    a.exclude(&lease, 0..2, "bad", DamageKind::GivenUp);
    table.beat(&mut a);
    table.number(Command::SkipPass(0));
    table.beat(&mut a);
    assert_eq!(table.number(Command::RetryFailed(Some(0))), 2);
    let [lease] = table.take(&mut a);
    table.finish(&mut a, &lease);
    let ledger = table.status().ledgers.remove(0);
    assert_eq!((ledger.done, ledger.failed, ledger.skipped), (2, 0, 18));
}

#[test]
fn later_work_prevents_a_retry_and_is_named() {
    let (mut table, mut a) = ended_with_failures();
    assert!(refusal(&mut table, 2).contains("has not started"));
    a.request.pass = Some(1);
    table.beat(&mut a);
    assert!(refusal(&mut table, 0).contains("has asked for pass 1"));
    let [lease] = table.take(&mut a);
    assert!(refusal(&mut table, 0).contains("records of pass 1 have been dealt"));
    assert_eq!(table.number(Command::RetryFailed(None)), 0);
    table.finish(&mut a, &lease);
    assert!(refusal(&mut table, 0).contains("has gone on to pass 2"));
    assert_eq!(table.failed_ids(0), [3, 4]);
}

#[test]
fn a_long_shuffled_list_comes_in_pages() {
    let plan = Plan::of_length(30_000, TaskSize::Records(25_000), Some(1)).unwrap();
    let (mut table, [mut a]) = (Table::with(plan.into(), JobSettings::default()), players());
    let leases: [_; 2] = table.take(&mut a);
    let long = leases.iter().max_by_key(|lease| ids(lease).len()).unwrap();
    a.exclude(long, span(long), "bad", DamageKind::GivenUp);
    table.beat(&mut a);
    assert_eq!(table.failed_ids(0), ids(long));
}

#[test]
fn the_lists_of_old_passes_make_way_for_new_ones() {
    let (mut table, [mut a]) = (Table::new(1001, 1001), players());
    table.verifies = false;
    for pass in 0..2 {
        a.request.pass = Some(pass);
        let [lease] = table.take(&mut a);
        for offset in 0..1000 {
            let cause = format!("{offset} {}", "x".repeat(500));
            a.exclude(&lease, offset..offset + 1, &cause, DamageKind::GivenUp);
        }
        a.consume(&lease, 1000..1001);
        table.beat(&mut a);
    }
    assert!(table.failed(1).unwrap()[999].cause.starts_with("999 x"));
    assert!(table.failed(0).unwrap_err().to_string().contains("too old"));
}
