//! Groups of ranks, which take all of todo as one lease.

use super::*;

fn group(number: u128) -> Player {
    let mut group = Player::new(number);
    group.request.group = true;
    group
}

fn spans(lease: &Lease) -> Vec<(u64, u64)> {
    let spans = lease.spans.iter();
    spans.map(|span| (span.start, span.end)).collect()
}

#[test]
fn a_group_gets_all_of_todo_and_hands_back_any_spans() {
    let (mut table, [mut other], mut ranks) = (Table::new(100, 10), players(), group(9));
    table.take::<1>(&mut other);
    let [lease] = table.take(&mut ranks);
    assert_eq!((spans(&lease), lease.regained), (vec![(10, 100)], false));
    ranks.request.leases[0].handed_back = vec![(20..30).into(), (55..70).into()];
    table.beat(&mut ranks);
    table.restart(0);
    let [lease] = table.take(&mut group(10));
    assert_eq!(spans(&lease), [(20, 30), (55, 70)]);
    assert_eq!(table.status().redealt, 0);
}

#[test]
fn a_lease_whose_reply_was_lost_comes_again_whole() {
    let mut table = Table::new(100, 10);
    let dealt = table.take::<1>(&mut group(1));
    table.restart(0);
    assert_eq!(table.take(&mut group(1)), dealt);
}

#[test]
fn only_the_group_that_lost_a_lease_regains_it() {
    for (next, is_regained) in [(1, true), (2, false)] {
        let mut table = Table::new(100, 10);
        table.take::<1>(&mut group(1));
        table.sleep(2 * TRAINER_TIMEOUT);
        let [lease] = table.take(&mut group(next));
        assert_eq!(spans(&lease), [(0, 100)]);
        assert_eq!(lease.regained, is_regained);
    }
}

#[test]
fn deaths_of_groups_make_no_record_suspect() {
    let mut table = Table::new(1, 1);
    for number in 10..20 {
        let mut ranks = group(number);
        let [lease] = table.take(&mut ranks);
        ranks.start(&lease);
        if number % 2 == 1 {
            (ranks.request.closing, ranks.request.crash) = (true, "an exception".to_owned());
        }
        table.beat(&mut ranks);
        table.sleep(2 * TRAINER_TIMEOUT);
    }
    let [lease] = table.take(&mut Player::new(1));
    assert!(lease.retry && !lease.suspect);
}
