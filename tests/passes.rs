//! Whole passes with nothing going wrong: each record once, whoever reads it.

use std::sync::Barrier;
use std::thread;

use croupier_client::Dataset;
use sha2::{Digest, Sha256};

use crate::harness::*;

#[test]
fn one_unshuffled_trainer_gets_the_records_in_file_order() {
    let (master, data) = (Master::start(""), Data::new(3, 11_000));
    let read = master
        .command("read --output lines")
        .arg(data.path())
        .run()
        .success();
    let ids = read.stdout.lines().map(|line| line.parse::<u64>().unwrap());
    assert!(ids.eq(0..data.records()));
}

#[test]
fn files_from_other_writers_give_their_known_digests() {
    let Some((folder, entries)) = fixtures("other writers' files through a master") else {
        return;
    };
    let master = Master::start("");
    for entry in entries {
        let path = entry["path"].as_str().unwrap();
        let mut read = master.command("read --output hex --job");
        read.arg(path).arg(folder.join(path));
        if entry["dialect"] == "mlio" {
            read.arg("--format=mlio");
        }
        let mut digest = Sha256::new();
        for (_, record) in records_of(&read.run().success().stdout) {
            digest.update((record.len() as u64).to_le_bytes());
            digest.update(record);
        }
        assert_eq!(entry["sha256"], hex::encode(digest.finalize()), "{path}");
    }
}

#[test]
fn four_trainers_read_each_record_once_in_each_of_three_shuffled_passes() {
    for (files, records_per_file) in [(8, 500), (1, 2000), (1, 3)] {
        let (master, data) = (Master::start(""), Data::new(files, records_per_file));
        let start = |_| {
            master
                .command("read --shuffle --passes 3 --output hex")
                .arg(data.path())
                .start_held()
        };
        let mut trainers = [(); 4].map(start);
        if data.records() > 3 {
            master.wait_for_job("all trainers", |job| job.trainers.len() == 4);
        }
        trainers.iter_mut().for_each(Process::release);
        let passes = ids_by_pass(
            &trainers
                .map(|mut trainer| trainer.wait().success().stdout)
                .concat(),
        );
        assert!(passes.keys().copied().eq(0..3));
        passes
            .values()
            .for_each(|ids| assert_each_once(ids, data.records()));
    }
}

#[test]
fn the_order_depends_on_the_pass_and_the_seed() {
    let master = Master::start("");
    let read = |seed| {
        let line = format!(
            "read --length 500 --shuffle --seed {seed} --job {seed} --passes 2 --output hex"
        );
        ids_by_pass(&master.command(&line).run().success().stdout)
    };
    let (one, two) = (read(1), read(2));
    assert_each_once(&one[&1], 500);
    assert!(!one[&0].is_sorted() && one[&0] != one[&1] && one[&0] != two[&0]);
}

#[test]
fn four_trainers_share_one_chunk() {
    let (master, data) = (Master::start(""), Data::new(1, 2000));
    let all_have_a_record = Barrier::new(4);
    let train = || {
        let client = master.client();
        client.set_dataset(&data.dataset()).unwrap();
        assert_eq!(client.dataset().unwrap().chunks, 1);
        let mut records = client.records(0).map(|record| record.unwrap().id);
        let first = records.next();
        all_have_a_record.wait();
        [first.unwrap()]
            .into_iter()
            .chain(records)
            .collect::<Vec<_>>()
    };
    let ids = thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(train))
            .map(|trainer| trainer.join().unwrap())
    });
    assert_each_once(&ids.concat(), data.records());
}

#[test]
fn the_others_take_over_a_slow_trainers_unread_records() {
    let master = Master::start("");
    let slow = master.client();
    let mut dataset = Dataset::length(4000);
    dataset.records_per_task = Some(4000);
    slow.set_dataset(&dataset).unwrap();
    let mut slow_ids = vec![slow.next_record(0).unwrap().id];
    assert_eq!(master.status().pending, 4000);

    // The slow trainer takes one record for every ten of each other trainer.
    let (step, steps) = std::sync::mpsc::channel();
    let fast_ids = thread::scope(|scope| {
        let fast = [step.clone(), step.clone(), step].map(|step| {
            let client = master.client();
            scope.spawn(move || {
                let ids = client.records(0).map(|record| record.unwrap().id);
                ids.inspect(|_| step.send(()).unwrap()).collect::<Vec<_>>()
            })
        });
        let mut records = slow.records(0).map(|record| record.unwrap().id);
        let mut seen = 0;
        while seen + slow_ids.len() < 3600 {
            steps
                .recv_timeout(PATIENCE)
                .expect("the slow trainer shares");
            seen += 1;
            if seen % 30 == 0 {
                slow_ids.extend(records.next());
            }
        }
        slow_ids.extend(records);
        fast.map(|trainer| trainer.join().unwrap()).concat()
    });
    assert_each_once(&[slow_ids, fast_ids].concat(), 4000);
    assert_eq!(master.status().ledgers[0].redealt, 0);
}

#[test]
fn a_trainer_that_starts_during_pass_2_joins_pass_2() {
    let (master, data) = (Master::start(""), Data::new(2, 100));
    let first = master.client();
    first.set_dataset(&data.dataset()).unwrap();
    for pass in 0..2 {
        assert_eq!(first.records(pass).map(Result::unwrap).count(), 200);
    }
    let mut ids = vec![first.next_record(2).unwrap().id];
    let mut late = master
        .command("read --passes 3 --output hex")
        .arg(data.path())
        .start();
    wait_until("the late trainer's records", || !late.stdout().is_empty());
    ids.extend(first.records(2).map(|record| record.unwrap().id));

    let passes = ids_by_pass(&late.wait().success().stdout);
    assert!(passes.keys().eq(&[2]));
    assert_each_once(&[&ids[..], &passes[&2]].concat(), 200);
}

#[test]
fn a_rerun_past_the_end_says_that_it_read_nothing() {
    let master = Master::start("");
    let read = || master.command("read --length 7 --passes 2").run();
    assert_eq!(
        read().success().stdout,
        "pass 0: 7 records\npass 1: 7 records\n"
    );
    assert_eq!(read().exits(0, "warning").stdout, "");
}

#[test]
fn empty_records_and_empty_files_are_valid() {
    let (master, data) = (Master::start(""), Data::new(0, 0));
    std::fs::write(data.file(0), "").unwrap();
    std::fs::write(format!("{}/blank.txt", data.path()), "\na\n\n").unwrap();
    let read = master
        .command("read --output hex")
        .arg(data.path())
        .run()
        .success();
    assert_eq!(read.stdout, "0\t\n0\t61\n0\t\n");
}
