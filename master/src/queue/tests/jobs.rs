//! Creating, joining, restoring and removing jobs, and the grant to save the model.

use super::*;
use croupier_plan::made_up_files as files;

fn set(plan: Arc<Plan>) -> Command {
    Command::SetDataset(plan, JobSettings::default())
}

fn shuffled_files(root: &str, seed: u64) -> Arc<Plan> {
    let files = files(root, &[vec![7, 3, 9], vec![], vec![5, 6]], false);
    Arc::new(Plan::of_files(files, TaskSize::Chunks(2), Some(seed)).unwrap())
}

fn restore(call: u128, position: &Position) -> Command {
    Command::Restore(Uuid::from_u128(call), position.clone())
}

fn may_save(table: &mut Table, trainer: u128, duration: Millis) -> bool {
    matches!(
        table.ask(Command::RequestSaveModel(
            Uuid::from_u128(trainer),
            duration
        )),
        Ok(Reply::Granted(true))
    )
}

#[test]
fn the_same_data_set_joins_and_another_is_refused() {
    let mut table = Table::with(shuffled_files("/here/", 1), JobSettings::default());
    table.number(Command::SkipPass(0));
    assert_eq!(table.number(set(shuffled_files("/mounted/there/", 1))), 1);
    assert!(table.writes.is_empty());
    let Err(Error::DatasetMismatch(why)) = table.ask(set(shuffled_files("/here/", 2))) else {
        panic!()
    };
    assert!(why.contains("seed 1, not shuffle with seed 2"), "{why}");
}

#[test]
fn joining_changes_only_the_settings_that_it_names() {
    let first = JobSettings {
        task_timeout: Some(5),
        max_failures: Some(9),
        temporary: false,
    };
    let mut table = Table::with(length(10, 10), first);
    table.number(Command::SetDataset(
        length(10, 10),
        JobSettings {
            task_timeout: None,
            max_failures: Some(1),
            temporary: true,
        },
    ));
    assert_eq!(
        table.queue.stored().1[&0].settings,
        JobSettings {
            max_failures: Some(1),
            ..first
        }
    );
}

#[test]
fn jobs_are_apart_and_are_listed_by_name() {
    let mut table = Table::new(10, 10);
    table.ask_job("eval", set(length(5, 5))).unwrap();
    table.number(Command::SkipPass(0));
    let Ok(Reply::Status(jobs)) = table.ask_job("", Command::Status) else {
        panic!()
    };
    assert_eq!(
        jobs.iter()
            .map(|job| (&*job.name, job.pass))
            .collect::<Vec<_>>(),
        [("eval", 0), (JOB, 1)]
    );
}

#[test]
fn deleting_a_job_tells_those_who_wait() {
    let (mut table, [mut a]) = (Table::new(10, 10), players());
    a.request.fingerprint = table.beat(&mut a).dataset.unwrap().fingerprint;
    table.hold(&mut a);
    table.ask(Command::Delete).unwrap();
    assert!(matches!(
        table.try_receive(&mut a),
        Some(Err(Error::UnknownJob(_)))
    ));

    table.number(set(length(11, 10)));
    table.send(&mut a, false);
    assert!(matches!(
        table.try_receive(&mut a),
        Some(Err(Error::DatasetMismatch(_)))
    ));
}

#[test]
fn a_lease_from_a_deleted_job_means_nothing_to_its_successor() {
    let (mut table, [mut a]) = (Table::new(30, 10), players());
    let [old] = table.take(&mut a);
    table.ask(Command::Delete).unwrap();
    table.number(set(length(30, 10)));
    assert_eq!(table.finish(&mut a, &old).lost, [old.id]);
    let [new] = table.take(&mut a);
    assert_eq!(span(&new), 0..10);
}

#[test]
fn a_temporary_job_goes_once_it_is_abandoned() {
    let temporary = JobSettings {
        temporary: true,
        ..Default::default()
    };
    let (mut table, [mut a]) = (Table::with(length(10, 10), temporary), players());
    table.live(2 * TASK_TIMEOUT, &mut [&mut a]);
    table.sleep(TASK_TIMEOUT - 1);
    assert!(table.ask(Command::Status).is_ok());
    table.sleep(1);
    assert!(matches!(
        table.ask(Command::Status),
        Err(Error::UnknownJob(_))
    ));
}

#[test]
fn a_position_restored_elsewhere_deals_exactly_the_rest() {
    let (mut table, [mut a, mut b]) = (
        Table::with(shuffled_files("/here/", 1), JobSettings::default()),
        players(),
    );
    table.number(Command::SkipPass(0));
    (a.request.pass, b.request.pass) = (Some(1), Some(1));
    let mut seen = Vec::new();
    for lease in table.take::<2>(&mut a) {
        a.consume(&lease, span(&lease).start + 1..span(&lease).start + 4);
        seen.extend(&ids(&lease)[1..4]);
    }
    table.beat(&mut a);
    let position = table.position();

    let mut other = Table::with(shuffled_files("/there/", 1), JobSettings::default());
    assert_eq!(other.number(restore(1, &position)), 1);
    while other.status().pass == 1 {
        let [lease] = other.take(&mut b);
        seen.extend(ids(&lease));
        other.finish(&mut b, &lease);
    }
    seen.sort_unstable();
    assert_eq!(seen, (0..30).collect::<Vec<_>>());
}

#[test]
fn a_retried_restore_rewinds_once_and_a_second_call_again() {
    let (mut table, [mut a]) = (Table::new(30, 10), players());
    let start = table.position();
    let [revoked] = table.take(&mut a);
    table.number(restore(1, &start));
    assert_eq!(table.finish(&mut a, &revoked).lost, [revoked.id]);
    let [lease] = table.take(&mut a);
    table.finish(&mut a, &lease);
    table.restart(0);
    table.number(restore(1, &start));
    assert_eq!(table.queues(), [20, 0, 10, 0]);
    table.number(restore(2, &start));
    assert_eq!(table.queues(), [30, 0, 0, 0]);
}

#[test]
fn a_restore_backwards_forgets_later_ledgers_and_one_at_the_end_starts_the_next_pass() {
    let mut table = Table::new(10, 10);
    let mut end_of_first = table.position();
    end_of_first.insert(0..10);
    (0..3).for_each(|pass| _ = table.number(Command::SkipPass(pass)));
    assert_eq!(table.number(restore(1, &end_of_first)), 1);
    let ledgers = table.status().ledgers;
    assert_eq!((ledgers.len(), ledgers[0].done), (1, 10));
}

#[test]
fn a_position_of_another_data_set_is_refused() {
    let position = Table::new(10, 5).position();
    assert!(matches!(
        Table::new(10, 10).ask(restore(1, &position)),
        Err(Error::DatasetMismatch(_))
    ));
}

#[test]
fn grants_to_save_never_overlap() {
    let mut table = Table::new(10, 10);
    assert!(may_save(&mut table, 1, 5000) && !may_save(&mut table, 2, 5000));
    table.sleep(1000);
    assert!(
        may_save(&mut table, 1, 1),
        "a retry is granted, and does not shorten the period"
    );
    table.sleep(3999);
    assert!(!may_save(&mut table, 2, 5000));
    table.sleep(1);
    assert!(may_save(&mut table, 2, 5000));
}

#[test]
fn a_grant_to_save_outlasts_a_restart_unless_it_had_ended() {
    let mut table = Table::new(10, 10);
    assert!(may_save(&mut table, 1, 5000));
    table.restart(0);
    table.sleep(4999);
    assert!(!may_save(&mut table, 2, 5000));
    table.sleep(1);
    table.restart(0);
    assert!(may_save(&mut table, 2, 5000));
}
