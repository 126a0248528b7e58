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
        assert_eq!(crashes, CAP + 3);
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
fn of_several_open_suspects_one_is_blamed_unless_the_caller_has_gone_on() {
    let settings = JobSettings {
        max_failures: Some(1),
        ..Default::default()
    };
    for (reading, failed) in [(None, vec![1]), (Some(1), vec![1]), (Some(2), vec![])] {
        let mut table = Table::with(length(10, 10), settings);
        (0..3).for_each(|_| assert!(run(&mut table, |_| true, false)));
        let mut player = Player::new(1);
        let leases: [_; 2] = table.take(&mut player);
        leases.iter().for_each(|lease| player.start(lease));
        player.request.reading_alone = reading.map(|at| leases.get(at).map_or(0, |lease| lease.id));
        table.beat(&mut player);
        table.sleep(TRAINER_TIMEOUT);
        assert_eq!(table.failed_ids(0), failed);
    }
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

#[test]
fn a_caller_that_fetches_ahead_of_its_work_loses_only_the_deadly_record() {
    for ahead in 1..4 {
        let mut table = Table::new(20, 20);
        (0..3).for_each(|_| assert!(run(&mut table, |_| true, false)));
        for life in 0..20 {
            let (mut player, mut open) = (Player::new(life), std::collections::VecDeque::new());
            while table.status().pass == 0 {
                player.request.want = 1;
                let fetched = table.beat(&mut player).leases.pop();
                if let Some(lease) = &fetched {
                    player.start(lease);
                    player.request.reading_alone = Some(lease.id);
                    open.push_back(lease.clone());
                    table.beat(&mut player);
                }
                if open.len() > ahead || fetched.is_none() {
                    match open.pop_front().filter(|lease| span(lease).start != 5) {
                        Some(lease) => drop(table.finish(&mut player, &lease)),
                        None => break,
                    }
                }
            }
            table.sleep(TRAINER_TIMEOUT);
        }
        assert_eq!((table.status().pass, table.failed_ids(0)), (1, vec![5]));
    }
}
