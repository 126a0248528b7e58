//! Which commit of a record counts, and what its trainer is told.

use super::*;

/// The offsets that a reply says do not count.
fn uncounted(reply: &HeartbeatResponse) -> Vec<(u64, u64)> {
    let spans = reply.uncounted.iter().flat_map(|lease| &lease.spans);
    spans.map(|span| (span.start, span.end)).collect()
}

/// A trainer has lost its lease on the first ten of twenty records, and has not heard of that.
fn timed_out() -> (Table, Player, Lease) {
    let (mut table, mut late) = (Table::new(20, 10), Player::new(1));
    let [lease] = table.take(&mut late);
    table.sleep(TRAINER_TIMEOUT);
    assert_eq!(table.queues(), [20, 0, 0, 0]);
    (table, late, lease)
}

#[test]
fn a_late_report_counts_for_what_nobody_has_committed() {
    let (mut table, mut late, lease) = timed_out();
    table.restart(0);
    assert_eq!(uncounted(&table.finish(&mut late, &lease)), []);
    assert_eq!(table.queues(), [10, 0, 10, 0]);
    assert_eq!(table.status().redealt, 0);
}

#[test]
fn of_two_commits_the_first_counts_record_by_record() {
    let ((mut table, mut late, lost), mut other) = (timed_out(), Player::new(2));
    let [again] = table.take(&mut other);
    other.consume(&again, 0..4);
    assert_eq!(uncounted(&table.beat(&mut other)), []);
    late.consume(&lost, 0..7);
    assert_eq!(uncounted(&table.beat(&mut late)), [(0, 4)]);
    other.consume(&again, 4..9);
    let reply = table.beat(&mut other);
    assert_eq!(
        (uncounted(&reply), reply.lost),
        (vec![(4, 7)], vec![again.id])
    );
    assert_eq!(table.queues(), [11, 0, 9, 0]);
    assert_eq!(table.status().redealt, 7);
}

#[test]
fn a_commit_whose_answer_was_lost_gets_the_same_answer_after_the_pass() {
    let (mut table, mut player) = (Table::new(10, 10), Player::new(1));
    let [lease] = table.take(&mut player);
    player.consume(&lease, 0..10);
    table.send(&mut player, false);
    table.restart(0);
    assert_eq!(table.status().pass, 1);
    assert_eq!(uncounted(&table.beat(&mut player)), []);
}

#[test]
fn no_commit_counts_after_a_restore_or_the_end_of_its_pass() {
    for restores in [true, false] {
        let (mut table, mut late, lease) = timed_out();
        let command = match restores {
            true => Command::Restore(Uuid::nil(), table.position()),
            false => Command::SkipPass(0),
        };
        table.number(command);
        assert_eq!(uncounted(&table.finish(&mut late, &lease)), [(0, 10)]);
        assert_eq!(table.queues(), [20, 0, 0, 0]);
    }
}

#[test]
fn a_late_commit_takes_a_record_off_the_failed_list() {
    let ((mut table, mut late, lease), mut other) = (timed_out(), Player::new(2));
    let [again] = table.take(&mut other);
    other.exclude(&again, 0..10, "rejected", DamageKind::GivenUp);
    table.beat(&mut other);
    late.consume(&lease, 0..9);
    assert_eq!(uncounted(&table.beat(&mut late)), []);
    assert_eq!(
        (table.queues(), table.failed_ids(0)),
        ([10, 0, 9, 1], vec![9])
    );
}

#[test]
fn only_what_a_dead_trainer_had_been_given_counts_as_dealt_again() {
    let (mut table, mut player) = (Table::new(20_000, 4000), Player::new(1));
    table.take::<4>(&mut player);
    (player.request.leases[0].in_hand, player.request.pace) = (200, Some(56));
    table.beat(&mut player);
    table.sleep(TRAINER_TIMEOUT);
    assert_eq!(table.status().redealt, 256);
}

#[test]
fn a_job_is_finished_after_its_passes_until_more_is_dealt() {
    let (mut table, mut player) = (Table::new(10, 10), Player::new(1));
    table.ask(Command::SetPasses(1)).unwrap();
    let [lease] = table.take(&mut player);
    assert!(!table.status().finished);
    table.finish(&mut player, &lease);
    table.restart(0);
    assert!(table.status().finished);
    player.request.pass = Some(1);
    let [_] = table.take(&mut player);
    assert!(!table.status().finished);
}

fn poll(table: &mut Table, caller: u128, connection: u64) -> Result<Reply, Error> {
    let poll = Poll {
        max_records: 10,
        connection,
        ..Poll::default()
    };
    table.ask(Command::Poll(Uuid::from_u128(caller), poll))
}

/// Whether caller 1 still has its lease, once another has waited for it for two trainer timeouts.
fn keeps_its_lease(table: &mut Table) -> bool {
    (0..2 * TRAINER_TIMEOUT / 1000).all(|_| {
        table.sleep(1000);
        poll(table, 2, 9).is_err()
    })
}

#[test]
fn a_caller_whose_connection_has_ended_loses_its_lease_only_to_one_that_waits() {
    let mut table = Table::new(10, 10);
    poll(&mut table, 1, 1).unwrap();
    assert!(keeps_its_lease(&mut table));
    table.sleep(TRAINER_TIMEOUT);
    (table.ask(Command::Disconnected(Uuid::from_u128(1), 1))).unwrap();
    table.sleep(3 * TRAINER_TIMEOUT);
    assert_eq!(table.queues(), [0, 10, 0, 0]);
    assert!(!keeps_its_lease(&mut table));
}

#[test]
fn a_caller_with_a_connection_for_each_call_keeps_its_lease() {
    for calls in [1, 2] {
        let mut table = Table::new(10, 10);
        for connection in 1..=calls {
            poll(&mut table, 1, connection).unwrap();
            (table.ask(Command::Disconnected(Uuid::from_u128(1), connection))).unwrap();
        }
        assert!(keeps_its_lease(&mut table));
    }
}
