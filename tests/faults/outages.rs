//! An object store that refuses or fails. Every master here would fail a chunk at its first fault.

use std::process::Command;

use croupier_proto::v1::NextRecordRequest;

use super::bucket::{Bucket, Refusal, URL};
use super::{ids, ledger};
use crate::harness::*;
use crate::ops::wire::{self, answer, assert_refused};

const FORBIDDEN: Refusal = Refusal::of_all("403 Forbidden", "AccessDenied");
const SLOW_DOWN: Refusal = Refusal::of_all("503 Service Unavailable", "SlowDown");
const EXPIRED: Refusal = Refusal::of_all("400 Bad Request", "ExpiredToken");

/// A master whose job "default" is the bucket's data.
fn master_on(bucket: &Bucket, flags: &str) -> Master {
    let mut launch = croupier(&format!(
        "master --max-failures 1 --data-root {URL} {flags}"
    ));
    launch.envs(bucket.variables());
    let master = Master::start_with(launch);
    master.command(&format!("job submit {URL}")).run().success();
    master
}

fn reader(master: &Master, bucket: &Bucket, flags: &str) -> Command {
    let mut command = master.command(&format!("read --output hex {flags}"));
    command.envs(bucket.variables());
    command
}

/// Checks that a healthy trainer gets all the records that are not in `read`.
#[track_caller]
fn assert_rest_comes(master: &Master, bucket: &Bucket, data: &Data, mut read: Vec<u64>) {
    let job = master.status();
    assert_eq!((job.pass, job.failed), (0, 0));
    read.extend(ids(&reader(master, bucket, "").run().success().stdout));
    assert_each_once(&read, data.records());
    assert_eq!(ledger(master, 0), (data.records(), 0, 0));
}

/// Has a trainer meet the refusal several times, and then lifts it.
fn assert_waited_out(refusal: Refusal, flags: &str) {
    let data = Data::new(4, 1000);
    let bucket = Bucket::serve(&data);
    let master = master_on(&bucket, "");
    bucket.refuse(refusal);
    let mut trainer = reader(&master, &bucket, flags).start();
    wait_until("several refusals", || {
        assert!(trainer.is_running(), "the trainer did not wait");
        bucket.refused() >= 6
    });
    bucket.recover();
    assert_each_once(&ids(&trainer.wait().success().stdout), data.records());
    assert_eq!(ledger(&master, 0), (data.records(), 0, 0));
}

#[test]
fn an_object_that_is_forbidden_for_a_moment_is_waited_for() {
    assert_waited_out(
        Refusal {
            key: "00002.recordio",
            ..FORBIDDEN
        },
        "",
    );
}

#[test]
fn a_trainer_waits_for_the_masters_expired_credentials_to_be_renewed() {
    assert_waited_out(EXPIRED, "--via-master");
}

#[test]
fn an_outage_that_outlasts_the_timeout_stops_the_trainer_and_fails_nothing() {
    let data = Data::new(4, 1000);
    let bucket = Bucket::serve(&data);
    let master = master_on(&bucket, "");
    bucket.refuse(Refusal {
        key: "00002.recordio",
        ..SLOW_DOWN
    });
    let stopped = reader(&master, &bucket, "--timeout 3s")
        .run()
        .exits(1, "00002.recordio");
    assert_eq!(master.status().pending, 0);
    bucket.recover();
    assert_rest_comes(&master, &bucket, &data, ids(&stopped.stdout));
}

#[test]
fn the_masters_expired_credentials_are_an_outage_for_all_who_read_through_it() {
    let data = Data::new(4, 1000);
    let bucket = Bucket::serve(&data);
    let master = master_on(&bucket, "");
    bucket.refuse(EXPIRED);
    let stopped = reader(&master, &bucket, "--via-master --timeout 3s")
        .run()
        .exits(1, ".recordio");

    let mut rpc = wire::connect(&master);
    let mut request = NextRecordRequest {
        job: "default".into(),
        trainer: wire::trainer_id(0),
        ..Default::default()
    };
    for _ in 0..3 {
        assert_refused(
            answer(rpc.next_record(request.clone())),
            "UNAVAILABLE",
            ".recordio",
        );
    }
    request.closing = true;
    answer(rpc.next_record(request)).unwrap();

    bucket.recover();
    assert_rest_comes(&master, &bucket, &data, ids(&stopped.stdout));
}

#[test]
fn a_trainer_that_may_head_objects_but_not_get_them_stops_and_fails_nothing() {
    let data = Data::new(4, 1000);
    let (bucket, without_key) = (Bucket::serve(&data), Bucket::serve(&data));
    let master = master_on(&bucket, "");
    without_key.refuse(Refusal {
        method: "GET",
        key: ".recordio",
        ..FORBIDDEN
    });
    let stopped = reader(&master, &without_key, "--timeout 3s")
        .run()
        .exits(1, ".recordio")
        .exits(1, "403");
    assert_eq!(stopped.stdout, "");
    assert_rest_comes(&master, &bucket, &data, Vec::new());
}

#[test]
fn an_object_that_is_deleted_fails_for_direct_and_relayed_trainers_alike() {
    for flags in ["", "--via-master"] {
        let data = Data::new(3, 100);
        let bucket = Bucket::serve(&data);
        let master = master_on(&bucket, "--trainer-timeout 3s");
        std::fs::remove_file(data.file(2)).unwrap();
        let read = reader(&master, &bucket, flags)
            .run()
            .exits(3, "00002.recordio");
        assert_each_once(&ids(&read.stdout), 200);
        assert_eq!(ledger(&master, 0), (200, 100, 0));
    }
}
