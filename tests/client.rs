//! The Rust `Client` against a real master.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use croupier_client::{Client, Dataset, Error, OnFailure, Options, Position};
use parking_lot::Mutex;

use crate::harness::*;

fn client_with(master: &Master, change: impl FnOnce(&mut Options)) -> Client {
    let mut options = master.options();
    change(&mut options);
    Client::new(options).unwrap()
}

/// The ids of the next `count` records, or of the rest of the pass.
fn take(client: &Client, pass: u64, count: usize) -> Vec<u64> {
    client
        .records(pass)
        .take(count)
        .map(|record| record.unwrap().id)
        .collect()
}

const REST: usize = usize::MAX;

#[test]
fn next_record_answers_with_typed_errors() {
    let master = Master::start("");
    let (holder, other) = (master.client(), master.client());
    assert_eq!(holder.set_dataset(&Dataset::length(1)).unwrap(), 0);
    assert_eq!(holder.next_record(0).unwrap().id, 0);
    assert!(matches!(other.next_record(0), Err(Error::NoMoreTasks(_))));
    assert!(matches!(
        other.next_record(1),
        Err(Error::PassNotStarted(_))
    ));
    holder.commit().unwrap();
    assert!(matches!(holder.next_record(0), Err(Error::PassFinished(_))));
    assert_eq!(other.set_dataset(&Dataset::length(1)).unwrap(), 1);
}

#[test]
fn batches_carry_their_ids_and_end_with_a_short_one() {
    let (master, data) = (Master::start(""), Data::new(3, 10));
    let client = master.client();
    client.set_dataset(&data.dataset().shuffled(3)).unwrap();
    let mut passes = Vec::new();
    for pass in client.passes(2).map(Result::unwrap) {
        let batches: Vec<_> = client.batches(pass, 8).map(Result::unwrap).collect();
        assert_eq!(
            batches.iter().map(|batch| batch.len()).collect::<Vec<_>>(),
            [8, 8, 8, 6]
        );
        for (id, record) in batches
            .iter()
            .flat_map(|batch| batch.ids().iter().zip(batch.records()))
        {
            assert_eq!(*record, format!("{id:0100}"));
        }
        passes.push(pass);
    }
    assert_eq!(passes, [0, 1]);
}

#[test]
fn a_trainer_that_breaks_out_goes_on_where_it_stopped() {
    let master = Master::start("");
    let client = master.client();
    client.set_dataset(&Dataset::length(100)).unwrap();
    let mut ids = take(&client, 0, 10);
    ids.extend(client.batches(0, 7).next().unwrap().unwrap().ids());
    ids.extend(take(&client, 0, REST));
    assert!(ids.into_iter().eq(0..100));
}

#[test]
fn closing_acknowledges_the_record_in_hand_and_dropping_does_not() {
    let master = Master::start("--max-failures 1");
    let closed = master.client();
    closed.set_dataset(&Dataset::length(100)).unwrap();
    take(&closed, 0, 10);
    closed.close().unwrap();
    assert!(matches!(closed.next_record(0), Err(Error::Closed(_))));
    let job = master.status();
    assert_eq!((job.done, job.todo, job.redealt), (10, 90, 0));

    assert_eq!(take(&master.client(), 0, 3), [10, 11, 12]);
    master.wait_for_job("the hand-back", |job| job.pending == 0);
    assert!(take(&master.client(), 0, REST).into_iter().eq(12..100));
}

#[test]
fn explicit_commits_come_from_any_thread_in_any_order() {
    let master = Master::start("");
    let client = client_with(&master, |options| options.auto_commit = false);
    client.set_dataset(&Dataset::length(40)).unwrap();
    let batches: Vec<_> = client.batches(0, 10).map(Result::unwrap).collect();
    assert_eq!((batches.len(), master.status().done), (4, 0));
    thread::scope(|scope| {
        for number in [3, 0, 2, 3] {
            let (client, batch) = (&client, &batches[number]);
            scope.spawn(move || client.commit_batch(batch).unwrap());
        }
    });
    assert_eq!(master.status().done, 30);
    assert!(matches!(client.close(), Err(Error::PassStalled(_))));
    assert_eq!(take(&master.client(), 0, REST), batches[1].ids());
}

#[test]
fn a_position_resumes_exactly_on_another_number_of_trainers() {
    let (master, data) = (Master::start(""), Data::new(5, 400));
    let dataset = data.dataset().shuffled(7);
    let trainers = [(); 4].map(|()| master.client());
    trainers[0].set_dataset(&dataset).unwrap();
    let before = trainers
        .each_ref()
        .map(|trainer| take(trainer, 0, 37))
        .concat();
    trainers[1..]
        .iter()
        .for_each(|trainer| assert!(trainer.commit().unwrap()));
    let position = Position::from_bytes(&trainers[0].position().unwrap().to_bytes()).unwrap();
    assert_eq!((position.pass(), position.consumed()), (0, 4 * 37));

    let finish = |trainers: &[Client]| {
        assert_eq!(trainers[0].restore(&position).unwrap(), 0);
        let after: Vec<_> = thread::scope(|scope| {
            let threads: Vec<_> = trainers
                .iter()
                .map(|trainer| scope.spawn(|| take(trainer, 0, REST)))
                .collect();
            threads
                .into_iter()
                .flat_map(|thread| thread.join().unwrap())
                .collect()
        });
        assert_each_once(&[&before[..], &after].concat(), data.records());
    };
    // Backwards, while the old trainers still hold leases; then on a master that never saw them.
    take(&trainers[0], 0, 20);
    finish(&trainers[..1]);
    let empty = Master::start("");
    empty.client().set_dataset(&dataset).unwrap();
    finish(&[(); 3].map(|()| empty.client()));
}

#[test]
fn a_new_client_restores_and_reads_while_a_finished_one_stands_by() {
    let master = Master::start("");
    let first = master.client();
    first.set_dataset(&Dataset::length(10)).unwrap();
    take(&first, 0, 4);
    let position = first.position().unwrap();
    take(&first, 0, REST);

    let second = master.client();
    second.restore(&position).unwrap();
    assert!(take(&second, 0, REST).into_iter().eq(4..10));
}

#[test]
fn trainers_that_all_wait_for_a_later_pass_are_told_of_skip_pass() {
    let master = Master::start("--trainer-timeout 2s");
    let client = master.client();
    client.set_dataset(&Dataset::length(10)).unwrap();
    take(&client, 0, 4);
    let answer = client.records(1).next().unwrap();
    assert!(matches!(answer, Err(Error::PassStalled(text)) if text.contains("skip_pass(0)")));
    assert_eq!(client.skip_pass(0).unwrap(), 1);
    assert_each_once(&take(&client, 1, REST), 10);
    assert_eq!(master.status().ledgers[0].skipped, 6);
}

#[test]
fn the_timeout_names_every_address_and_one_live_address_is_enough() {
    let (master, absent) = (Master::start(""), [Port::reserve(), Port::reserve()]);
    let addrs = absent.each_ref().map(Port::addr);
    let lost = client_with(&master, |options| {
        options.addr = addrs.join(",");
        options.timeout = Duration::from_millis(300);
    });
    for error in [lost.status().unwrap_err(), lost.next_record(0).unwrap_err()] {
        assert!(
            matches!(&error, Error::Unavailable(text) if addrs.iter().all(|addr| text.contains(addr))),
            "{error}"
        );
    }
    let found = client_with(&master, |options| {
        options.addr = format!("{},{}", addrs[0], master.addr())
    });
    assert_eq!(found.set_dataset(&Dataset::length(1)).unwrap(), 0);
}

#[test]
fn a_trainer_with_a_bad_mount_stops_and_fails_no_task() {
    let (master, data) = (Master::start("--max-failures 1"), Data::new(3, 10));
    master.client().set_dataset(&data.dataset()).unwrap();
    let elsewhere = master.folder().join("unmounted");
    let moves = (0..3).map(|file| (data.file(file), elsewhere.with_extension(file.to_string())));
    moves
        .clone()
        .for_each(|(from, to)| std::fs::rename(from, to).unwrap());
    master.command("read").run().exits(1, data.path());
    let job = master.status();
    assert_eq!((job.todo, job.failed), (30, 0));
    moves.for_each(|(to, from)| std::fs::rename(from, to).unwrap());
    assert_each_once(&take(&master.client(), 0, REST), 30);
}

#[test]
fn failed_tasks_are_an_error_or_on_request_a_warning() {
    let (master, data) = (Master::start(""), Data::new(2, 10));
    data.damage(1);
    let warnings = Arc::new(Mutex::new(String::new()));
    let heard = warnings.clone();
    let lenient = client_with(&master, |options| {
        options.on_failure = OnFailure::Warn;
        options.on_warning = Some(Arc::new(move |text| heard.lock().push_str(text)));
    });
    lenient.set_dataset(&data.dataset()).unwrap();
    assert_each_once(&take(&lenient, 0, REST), 10);
    assert!(
        warnings
            .lock()
            .contains("pass 0 ended with 10 failed records")
    );
    lenient.close().unwrap();

    let strict = master.client();
    let answers: Vec<_> = strict.records(1).take(11).collect();
    assert!(answers[..10].iter().all(Result::is_ok));
    assert!(
        matches!(&answers[10], Err(Error::TasksFailed(text)) if text.contains("00001.recordio"))
    );
}

#[test]
fn jobs_in_one_process_do_not_disturb_each_other() {
    let master = Master::start("");
    let [train, test] =
        ["train", "test"].map(|job| client_with(&master, |options| options.job = job.to_owned()));
    train.set_dataset(&Dataset::length(20)).unwrap();
    test.set_dataset(&Dataset::length(5)).unwrap();
    let start = take(&train, 0, 8);
    assert_each_once(&take(&test, 0, REST), 5);
    drop(test);
    assert_each_once(&[start, take(&train, 0, REST)].concat(), 20);
}
