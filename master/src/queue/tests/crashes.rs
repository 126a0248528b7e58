//! Trainers that die, and the records that are blamed for it.

use super::*;

const CAP: u32 = SETTINGS.max_failures;

/// A new trainer reads lease after lease, as a client does, until it meets a record that `kills`
/// or the pass ends. It reports only what it must, which is the worst case. Returns whether it died.
fn run(table: &mut Table, kills: impl Fn(u64) -> bool, by_exception: bool) -> bool {
    let mut player = Player::new(table.now.into());
    loop {
        player.request.want = 1;
        let Some(lease) = table.beat(&mut player).leases.pop() else {
            return false;
        };
        if lease.retry {
            player.start(&lease);
            table.beat(&mut player);
        }
        let Some(deadly) = span(&lease).find(|&offset| kills(offset)) else {
            player.consume(&lease, span(&lease));
            continue;
        };
        if by_exception {
            player.consume(&lease, span(&lease).start..deadly);
            player.keep_until(&lease, deadly + 1);
            (player.request.closing, player.request.crash) = (true, "ValueError".to_owned());
            table.beat(&mut player);
        }
        table.sleep(TRAINER_TIMEOUT);
        return true;
    }
}

fn crashes_in_a_pass(table: &mut Table, kills: impl Fn(u64) -> bool, by_exception: bool) -> u32 {
    table.verifies = false;
    let mut crashes = 0;
    while run(table, &kills, by_exception) {
        crashes += 1;
        assert!(crashes < 100);
        table.restart(0);
        table.verifies = false;
    }
    crashes
}

#[test]
fn a_record_that_kills_its_trainer_fails_alone() {
    for deadly in [0, 1234, 4999] {
        let mut table = Table::new(5000, 1000);
        let crashes = crashes_in_a_pass(&mut table, |offset| offset == deadly, false);
        assert_eq!(crashes, CAP + 4);
        assert_eq!(table.failed_ids(0), [deadly]);
        assert_eq!(table.status().ledgers[0].done, 4999);
    }
}

#[test]
fn an_exception_with_one_record_in_hand_needs_no_narrowing() {
    let mut table = Table::new(5000, 1000);
    assert_eq!(
        crashes_in_a_pass(&mut table, |offset| offset == 1234, true),
        CAP
    );
    let failed = table.failed(0).unwrap();
    assert_eq!((failed.len(), failed[0].id), (1, 1234));
    assert!(failed[0].cause.contains("ValueError"));
}

#[test]
fn deadly_neighbours_fail_without_the_record_between_them() {
    let mut table = Table::new(20, 10);
    crashes_in_a_pass(&mut table, |offset| matches!(offset, 3 | 5), false);
    assert_eq!(table.failed_ids(0), [3, 5]);
}

#[test]
fn trainers_that_die_on_anything_cost_one_record_for_each_cap_of_deaths() {
    for by_exception in [false, true] {
        let mut table = Table::new(1000, 1000);
        for deaths in 1..=20 {
            assert!(run(&mut table, |_| true, by_exception));
            assert!(table.status().failed <= (deaths / CAP).into());
        }
        assert!(table.status().failed > 0);
    }
}

#[test]
fn a_death_does_not_count_against_a_lease_that_was_not_started() {
    let mut table = Table::new(10, 10);
    for number in 0..8 {
        let [lease] = table.take(&mut Player::new(number));
        assert!(!lease.suspect && span(&lease) == (0..10));
        table.sleep(TRAINER_TIMEOUT);
    }
    assert_eq!(table.queues(), [10, 0, 0, 0]);
}

#[test]
fn trainers_that_have_closed_do_not_count_towards_the_limit() {
    let mut table = Table::new(10, 10);
    let mut visit = |number: usize, closing| {
        let mut player = Player::new(number as u128);
        player.request.closing = closing;
        table.submit(JOB, player.heartbeat(false))
    };
    (0..limits::TRAINERS).for_each(|number| _ = visit(number, true));
    table.tick();
    let [_] = table.take(&mut Player::new(u128::MAX));
}

/// A new worker takes all that it is dealt, and only then works on it, at once. A deadly record
/// ends it before it commits any. Returns how many records it had in flight, if it died.
fn run_pipeline(table: &mut Table, deadly: u64) -> Option<u64> {
    let mut player = Player::new(table.now.into());
    while table.status().pass == 0 {
        player.request.want = 64;
        let leases = table.beat(&mut player).leases;
        leases.iter().for_each(|lease| player.start(lease));
        player.request.want = 0;
        table.beat(&mut player);
        if leases.iter().any(|lease| span(lease).contains(&deadly)) {
            table.sleep(TRAINER_TIMEOUT);
            return Some(leases.iter().flat_map(span).count() as u64);
        }
        (leases.iter()).for_each(|lease| player.consume(lease, span(lease)));
        table.beat(&mut player);
    }
    None
}

#[test]
fn a_deadly_record_among_hundreds_in_flight_is_found_in_a_few_crashes() {
    for (records, per_task, most) in [(256, 4, CAP + 3), (256, 256, CAP + 3), (4096, 64, CAP + 4)] {
        for deadly in [0, 101, 255] {
            let mut table = Table::new(records, per_task);
            table.verifies = false;
            let crashes = std::iter::from_fn(|| run_pipeline(&mut table, deadly)).take(99);
            let crashes = crashes.count() as u32;
            assert!(crashes <= most, "{crashes} crashes among {records}");
            assert_eq!(table.failed_ids(0), [deadly]);
            assert_eq!(table.status().ledgers[0].done, records - 1);
        }
    }
}

#[test]
fn the_other_suspects_are_dealt_together_once_the_culprit_has_failed() {
    let mut table = Table::new(256, 256);
    while table.status().failed == 0 {
        run_pipeline(&mut table, 0).unwrap();
    }
    let mut player = Player::new(1);
    player.request.want = 64;
    let leases = table.beat(&mut player).leases;
    assert!(leases.iter().all(|lease| !lease.suspect));
    assert_eq!(table.queues(), [0, 255, 0, 1]);
}

#[test]
fn a_worker_that_holds_suspects_is_still_dealt_other_records() {
    let mut table = Table::new(10_000, 4);
    table.verifies = false;
    let in_flight = [(); 4].map(|()| run_pipeline(&mut table, 0).unwrap());
    assert!(
        in_flight.iter().all(|records| *records > 250),
        "{in_flight:?}"
    );
}

#[test]
fn processed_records_are_dealt_again_and_never_blamed() {
    let mut table = Table::new(10, 10);
    for death in 0..3 * CAP {
        let mut player = Player::new(death.into());
        player.request.want = 1;
        let lease = table.beat(&mut player).leases.remove(0);
        assert_eq!(span(&lease), 0..10);
        player.process(&lease, 0..10);
        table.beat(&mut player);
        assert_eq!((table.status().pending, table.status().processed), (10, 10));
        table.sleep(TRAINER_TIMEOUT);
    }
    assert_eq!((table.status().todo, table.failed_ids(0)), (10, vec![]));
}
