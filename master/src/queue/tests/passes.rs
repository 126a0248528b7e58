//! The four queues, the pass counter, and what a trainer is told.

use super::*;

#[test]
fn records_move_from_todo_through_pending_to_done() {
    let (mut table, [mut a]) = (Table::new(25, 10), players());
    assert_eq!(table.queues(), [25, 0, 0, 0]);
    let [first, second] = table.take(&mut a);
    assert_eq!([span(&first), span(&second)], [0..10, 10..20]);
    assert_eq!(table.queues(), [5, 20, 0, 0]);
    a.consume(&second, 12..15);
    table.finish(&mut a, &first);
    assert_eq!(table.queues(), [5, 7, 13, 0]);
    assert_eq!(table.status().trainers[0].consumed, 13);
}

#[test]
fn the_last_report_ends_the_pass_once_and_for_good() {
    let (mut table, [mut a]) = (Table::new(10, 10), players());
    let [lease] = table.take(&mut a);
    table.sleep(250);
    a.consume(&lease, 0..10);
    let mut retry = a.clone();
    assert_eq!(verdict(&table.beat(&mut a)), Verdict::PassFinished);
    table.restart(0);
    assert_eq!(verdict(&table.beat(&mut retry)), Verdict::PassFinished);

    let status = table.status();
    assert_eq!((status.pass, status.todo, status.ledgers.len()), (1, 10, 1));
    assert_eq!(
        (status.ledgers[0].done, status.ledgers[0].duration_ms),
        (10, 250)
    );
}

#[test]
fn a_waiting_trainer_is_woken_when_the_pass_ends() {
    let (mut table, [mut a, mut behind, mut ahead]) = (Table::new(10, 10), players());
    let [lease] = table.take(&mut a);
    behind.block(0);
    ahead.block(1);
    assert_eq!(verdict(&table.beat(&mut behind)), Verdict::NoMoreTasks);
    assert_eq!(verdict(&table.beat(&mut ahead)), Verdict::PassNotStarted);
    table.hold(&mut behind);
    table.hold(&mut ahead);

    table.finish(&mut a, &lease);
    assert_eq!(
        verdict(&table.receive(&mut behind).unwrap()),
        Verdict::PassFinished
    );
    assert_eq!(table.receive(&mut ahead).unwrap().leases[0].pass, 1);
}

#[test]
fn a_heartbeat_is_held_for_under_a_second() {
    let (mut table, [mut a]) = (Table::new(10, 10), players());
    table.hold(&mut a);
    table.sleep(799);
    assert_eq!(table.receive(&mut a), None);
    table.sleep(1);
    assert_eq!(verdict(&table.receive(&mut a).unwrap()), Verdict::Dealing);
}

#[test]
fn trainers_that_all_wait_for_a_later_pass_are_told_to_skip() {
    let (mut table, [mut a, mut b]) = (Table::new(10, 5), players());
    a.block(1);
    table.live(2 * TRAINER_TIMEOUT, &mut [&mut a, &mut b]);
    assert_eq!(
        verdict(&table.beat(&mut a)),
        Verdict::PassNotStarted,
        "b may still finish it"
    );
    b.block(1);
    table.live(TRAINER_TIMEOUT, &mut [&mut a, &mut b]);
    assert_eq!(verdict(&table.beat(&mut a)), Verdict::PassNotStarted);
    table.sleep(1000);
    let reply = table.beat(&mut a);
    assert_eq!(verdict(&reply), Verdict::PassStalled);
    assert!(
        reply.explanation.contains("skip_pass(0)"),
        "{}",
        reply.explanation
    );
}

#[test]
fn skipping_counts_the_rest_and_can_be_repeated() {
    let (mut table, [mut a]) = (Table::new(30, 10), players());
    let [lease] = table.take(&mut a);
    a.consume(&lease, 0..4);
    table.beat(&mut a);
    assert!(matches!(
        table.ask(Command::SkipPass(1)),
        Err(Error::PassNotStarted(_))
    ));
    assert_eq!(
        [
            table.number(Command::SkipPass(0)),
            table.number(Command::SkipPass(0))
        ],
        [1, 1]
    );
    assert_eq!(table.beat(&mut a).lost, [lease.id]);
    let ledger = &table.status().ledgers[0];
    assert_eq!((ledger.done, ledger.skipped), (4, 26));
}

#[test]
fn only_recent_ledgers_are_kept() {
    let mut table = Table::new(1, 1);
    table.verifies = false;
    for pass in 0..limits::LEDGERS as u64 + 5 {
        table.number(Command::SkipPass(pass));
    }
    let ledgers = table.status().ledgers;
    assert_eq!((ledgers.len(), ledgers[0].pass), (limits::LEDGERS, 5));
}

#[test]
fn a_blocked_caller_gets_the_tail_of_another() {
    let (mut table, [mut slow, mut fast]) = (Table::new(100, 100), players());
    let [lease] = table.take(&mut slow);
    slow.request.spare = 90;
    table.hold(&mut slow);
    fast.request.want = 1;
    table.beat(&mut fast);
    assert_eq!(
        table.receive(&mut slow),
        None,
        "read-ahead takes nothing from others"
    );

    fast.block(0);
    table.hold(&mut fast);
    assert_eq!(table.receive(&mut slow).unwrap().share_with, 1);
    slow.keep_until(&lease, 55);
    table.beat(&mut slow);
    let tail = &table.receive(&mut fast).unwrap().leases[0];
    assert_eq!((span(tail), tail.retry), (55..100, false));
    assert_eq!(
        (table.queues(), table.status().redealt),
        ([0, 100, 0, 0], 0)
    );
}

#[test]
fn one_blocked_caller_disturbs_a_second_holder_only_if_the_first_stays_silent() {
    let (mut table, [mut most, mut less, mut idle]) = (Table::new(200, 100), players());
    let ([_], [_]) = (table.take(&mut most), table.take(&mut less));
    for (holder, spare) in [(&mut most, 90), (&mut less, 80)] {
        holder.request.spare = spare;
        table.hold(holder);
    }
    idle.block(0);
    table.hold(&mut idle);
    assert_eq!(table.receive(&mut most).unwrap().share_with, 1);
    assert_eq!(table.receive(&mut less), None);
    table.sleep(800);
    assert_eq!(table.receive(&mut less).unwrap().share_with, 1);
}

#[test]
fn a_holder_with_nothing_to_spare_is_left_alone() {
    let (mut table, [mut a, mut b]) = (Table::new(2, 2), players());
    table.take::<1>(&mut a);
    b.block(0);
    table.hold(&mut a);
    assert_eq!(verdict(&table.beat(&mut b)), Verdict::NoMoreTasks);
    assert_eq!(table.receive(&mut a), None);
}

#[test]
fn a_caller_is_told_when_only_commits_are_awaited() {
    let (mut table, [mut a, mut b]) = (Table::new(20, 10), players());
    let ([_], [of_b]) = (table.take(&mut a), table.take(&mut b));
    let awaits_commits = |table: &mut Table, player: &mut Player| {
        table.beat(player).standing.unwrap().awaits_commits
    };
    a.block(0);
    b.block(0);
    assert!(!awaits_commits(&mut table, &mut a) && !awaits_commits(&mut table, &mut b));
    table.live(TRAINER_TIMEOUT, &mut [&mut a, &mut b]);
    assert!(awaits_commits(&mut table, &mut a) && awaits_commits(&mut table, &mut b));
    table.finish(&mut b, &of_b);
    table.restart(0);
    assert!(awaits_commits(&mut table, &mut a), "the rest are its own");
    assert!(!awaits_commits(&mut table, &mut b));
}
