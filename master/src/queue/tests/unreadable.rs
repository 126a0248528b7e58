//! Files that some trainers, or all, cannot open.

use super::*;
use croupier_plan::made_up_files as files;

const LONGEST_BLIP: Millis = TRAINER_TIMEOUT * SETTINGS.max_failures as Millis;

/// Two files of ten records. The second is the one in doubt.
fn two_files() -> Table {
    let files = files("/data/", &[vec![5, 5], vec![5, 5]], false);
    let plan = Plan::of_files(files, TaskSize::Chunks(1), None).unwrap();
    Table::with(plan.into(), JobSettings::default())
}

/// Takes all that it is dealt now. Returns the files that it was told others have read.
fn work(table: &mut Table, player: &mut Player, opens_second_file: bool) -> Vec<String> {
    let mut told = Vec::new();
    loop {
        player.block(0);
        let reply = table.beat(player);
        told.extend(reply.read_by_others);
        let Some(lease) = reply.leases.first() else {
            return told;
        };
        if opens_second_file || span(lease).start < 10 {
            player.consume(lease, span(lease));
        } else {
            player.exclude(lease, span(lease), "no such file", DamageKind::Unreadable);
        }
    }
}

/// The player cannot open the second file for this long.
fn keep_failing(
    table: &mut Table,
    player: &mut Player,
    duration: Millis,
    busy: &mut [&mut Player],
) {
    for _ in 0..duration / 1000 {
        work(table, player, false);
        table.live(1000, busy);
    }
}

#[test]
fn a_file_that_another_trainer_can_read_does_not_fail_and_the_first_is_told() {
    let (mut table, [mut bad, mut good]) = (two_files(), players());
    table.beat(&mut good);
    // The good trainer is alive, and too busy to ask for longer than any blip.
    keep_failing(
        &mut table,
        &mut bad,
        LONGEST_BLIP + 10_000,
        &mut [&mut good],
    );
    assert_eq!(table.queues(), [10, 0, 10, 0]);
    assert_eq!(verdict(&table.beat(&mut bad)), Verdict::NoMoreTasks);

    assert_eq!(work(&mut table, &mut good, true), [""; 0]);
    assert_eq!(table.beat(&mut bad).read_by_others, ["1"]);
    assert_eq!(table.status().ledgers[0].done, 20);
}

#[test]
fn a_file_that_comes_back_after_a_blip_does_not_fail() {
    let (mut table, [mut a]) = (two_files(), players());
    keep_failing(&mut table, &mut a, LONGEST_BLIP - 1000, &mut []);
    assert_eq!(work(&mut table, &mut a, true), [""; 0]);
    assert_eq!(table.status().ledgers[0].done, 20);
}

#[test]
fn a_file_that_is_gone_for_everyone_fails_and_the_pass_ends() {
    let (mut table, [mut a]) = (two_files(), players());
    keep_failing(&mut table, &mut a, LONGEST_BLIP - 1000, &mut []);
    table.restart(0);
    keep_failing(&mut table, &mut a, LONGEST_BLIP - 1000, &mut []);
    assert_eq!(table.queues(), [10, 0, 10, 0]);
    keep_failing(&mut table, &mut a, 4000, &mut []);
    assert_eq!(table.failed_ids(0), Vec::from_iter(10..20));
    assert_eq!(table.status().ledgers[0].failures[0].cause, "no such file");
}

#[test]
fn a_trainer_that_never_asks_again_holds_the_pass_up_only_for_the_task_timeout() {
    let (mut table, [mut a, mut idle]) = (two_files(), players());
    table.beat(&mut idle);
    keep_failing(&mut table, &mut a, TASK_TIMEOUT + 4000, &mut [&mut idle]);
    assert_eq!(table.status().ledgers[0].failed, 10);
}

#[test]
fn a_trainer_whose_trial_never_reached_it_still_gets_its_turn() {
    let (mut table, [mut bad, mut good]) = (two_files(), players());
    table.beat(&mut good);
    work(&mut table, &mut bad, false);
    good.block(0);
    for _ in 0..3 * TASK_TIMEOUT / 1400 {
        // The reply is lost.
        table.send(&mut good, false);
        for _ in 0..2 {
            table.sleep(700);
            work(&mut table, &mut bad, false);
        }
    }
    work(&mut table, &mut good, true);
    assert_eq!(table.status().ledgers[0].done, 20);
}

#[test]
fn a_file_is_unreadable_only_since_its_last_record_was_consumed() {
    let (mut table, [mut bad, mut good]) = (two_files(), players());
    let leases: [_; 3] = table.take(&mut good);
    keep_failing(&mut table, &mut bad, LONGEST_BLIP, &mut [&mut good]);
    for lease in &leases {
        good.consume(lease, span(lease));
    }
    good.request.closing = true;
    table.beat(&mut good);

    keep_failing(&mut table, &mut bad, LONGEST_BLIP - 1000, &mut []);
    assert_eq!(table.queues(), [5, 0, 15, 0]);
    keep_failing(&mut table, &mut bad, 4000, &mut []);
    assert_eq!(table.failed_ids(0), Vec::from_iter(15..20));
}
