//! Progress in records, the two timeouts, and requests that are lost, late or repeated.

use super::*;

#[test]
fn only_what_a_dead_trainer_had_not_reported_is_dealt_again() {
    let (mut table, [mut a, mut b]) = (Table::new(10, 10), players());
    let [lease] = table.take(&mut a);
    a.consume(&lease, 0..6);
    table.beat(&mut a);
    table.sleep(TRAINER_TIMEOUT - 1);
    assert_eq!(table.queues(), [0, 4, 6, 0]);
    table.sleep(1);
    assert_eq!(
        table.notices.last().unwrap().trainer.as_deref(),
        Some("trainer 1")
    );
    let [again] = table.take(&mut b);
    assert_eq!(
        (span(&again), again.retry, table.status().redealt),
        (6..10, true, 4)
    );
}

#[test]
fn a_trainer_that_closes_hands_back_without_a_failure() {
    let (mut table, [mut a, mut b]) = (Table::new(10, 10), players());
    let [lease] = table.take(&mut a);
    a.consume(&lease, 0..3);
    a.request.closing = true;
    table.beat(&mut a);
    assert_eq!(table.status().trainers, []);
    let [rest] = table.take(&mut b);
    assert_eq!(
        (span(&rest), rest.retry, table.status().redealt),
        (3..10, false, 0)
    );
}

#[test]
fn a_stuck_trainer_loses_its_leases_only_while_another_waits() {
    let (mut table, [mut stuck, mut other]) = (Table::new(10, 10), players());
    let [lease] = table.take(&mut stuck);
    table.live(2 * TASK_TIMEOUT, &mut [&mut stuck, &mut other]);
    assert_eq!(stuck.hand.len(), 1, "all were pausing");

    other.block(0);
    table.beat(&mut other);
    table.live(TASK_TIMEOUT - 1000, &mut [&mut stuck, &mut other]);
    assert_eq!(stuck.hand.len(), 1);
    table.sleep(1000);
    stuck.request.want = 1;
    let reply = table.beat(&mut stuck);
    assert_eq!((reply.lost, reply.leases), (vec![lease.id], vec![]));
    assert_eq!(span(&table.beat(&mut other).leases[0]), 0..10);
}

#[test]
fn a_slow_trainer_keeps_its_leases() {
    let (mut table, [mut slow, mut other]) = (Table::new(10, 10), players());
    let [lease] = table.take(&mut slow);
    other.block(0);
    for offset in 0..4 {
        table.live(TASK_TIMEOUT - 2000, &mut [&mut slow, &mut other]);
        slow.consume(&lease, offset..offset + 1);
    }
    assert_eq!((slow.hand.len(), other.hand.len()), (1, 0));
}

#[test]
fn a_job_can_set_its_own_task_timeout() {
    let settings = JobSettings {
        task_timeout: Some(3000),
        ..Default::default()
    };
    let (mut table, [mut stuck, mut other]) = (Table::with(length(10, 10), settings), players());
    table.take::<1>(&mut stuck);
    other.block(0);
    table.live(4000, &mut [&mut stuck, &mut other]);
    assert_eq!((stuck.hand.len(), other.hand.len()), (0, 1));
}

#[test]
fn pending_tasks_stay_with_their_trainers_through_a_restart() {
    let (mut table, [mut a, mut gone]) = (Table::new(30, 10), players());
    let ([lease], [_]) = (table.take(&mut a), table.take(&mut gone));
    table.restart(100 * TRAINER_TIMEOUT);
    table.sleep(TRAINER_TIMEOUT - 1);
    assert_eq!(table.finish(&mut a, &lease).lost, [0; 0]);
    assert_eq!(table.queues(), [10, 10, 10, 0]);
    table.sleep(1);
    assert_eq!(table.queues(), [20, 0, 10, 0]);
}

#[test]
fn timeouts_start_afresh_after_a_stall() {
    let (mut table, [mut a]) = (Table::new(10, 10), players());
    table.take::<1>(&mut a);
    table.now += 5 * TRAINER_TIMEOUT;
    table.queue.resume(table.now);
    table.sleep(TRAINER_TIMEOUT - 1);
    assert_eq!(table.queues(), [0, 10, 0, 0]);
    table.sleep(1);
    assert_eq!(table.queues(), [10, 0, 0, 0]);
}

#[test]
fn a_lost_reply_brings_the_same_leases_again() {
    let (mut table, [mut a]) = (Table::new(50, 10), players());
    let lost: [_; 2] = table.take(&mut a.clone());
    a.request.sequence += 1;
    assert_eq!(table.take(&mut a.clone()), lost);
    table.restart(0);
    assert_eq!(table.take(&mut a), lost);
    assert_eq!(table.queues(), [30, 20, 0, 0]);
}

#[test]
fn a_repeated_report_changes_nothing() {
    let (mut table, [mut a]) = (Table::new(10, 10), players());
    let [lease] = table.take(&mut a);
    a.consume(&lease, 0..3);
    a.damage(&lease, 3..5, "bad");
    a.keep_until(&lease, 8);
    table.beat(&mut a);
    assert!(!table.writes.is_empty());
    table.beat(&mut a);
    assert!(table.writes.is_empty());
    assert_eq!(table.queues(), [4, 3, 3, 0]);
}

#[test]
fn a_late_heartbeat_takes_nothing_back_and_gets_nothing() {
    let (mut table, [mut a]) = (Table::new(30, 10), players());
    a.request.want = 1;
    let late = a.heartbeat(false);
    table.take::<1>(&mut a);
    a.request.closing = true;
    table.beat(&mut a);
    assert!(matches!(table.ask(late), Err(Error::Unavailable(_))));
    assert_eq!(table.queues(), [30, 0, 0, 0]);
}

#[test]
fn a_new_heartbeat_releases_the_held_one() {
    let (mut table, [mut a]) = (Table::new(10, 10), players());
    table.hold(&mut a);
    let held = a.ticket;
    table.beat(&mut a);
    assert!(matches!(
        table.reply(held),
        Some(Err(Error::Unavailable(_)))
    ));
}

#[test]
fn a_lease_that_its_trainer_no_longer_lists_is_taken_back() {
    let (mut table, [mut a]) = (Table::new(20, 10), players());
    table.take::<2>(&mut a);
    a.request.leases.remove(0);
    table.beat(&mut a);
    assert_eq!(table.queues(), [10, 10, 0, 0]);
}

#[test]
fn a_report_reaches_only_its_own_lease() {
    let (mut table, [mut a, mut b]) = (Table::new(30, 10), players());
    let ([of_a], [of_b]) = (table.take(&mut a), table.take(&mut b));
    let consumed = [(5, u64::MAX), (3, 3), (4, 1)]
        .map(|(start, end)| (start..end).into())
        .to_vec();
    a.request.leases = [of_a.id, of_b.id]
        .map(|id| LeaseReport {
            id,
            consumed: consumed.clone(),
            ..Default::default()
        })
        .to_vec();
    assert_eq!(table.beat(&mut a).lost, [of_b.id]);
    assert_eq!(table.queues(), [10, 15, 5, 0]);
}

#[test]
fn a_trainer_holds_no_more_than_the_limit_of_leases() {
    let (mut table, [mut a]) = (Table::new(10_000, 1), players());
    table.verifies = false;
    while a.hand.len() < limits::LEASES {
        a.request.want = u32::MAX;
        assert_eq!(table.beat(&mut a).leases.len(), limits::LEASES_PER_REPLY);
    }
    a.block(0);
    table.send(&mut a, false);
    assert!(matches!(
        table.try_receive(&mut a),
        Some(Err(Error::LimitExceeded(_)))
    ));
}
