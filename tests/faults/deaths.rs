//! Rust trainers that panic or leave. The Python tests have those that are killed by a record.

use std::thread;

use croupier_client::{Dataset, Error};
use croupier_proto::limits;
use croupier_proto::v1::HeartbeatRequest;

use super::{REST, ledger, take};
use crate::harness::*;
use crate::ops::wire::{self, answer, call_many, heartbeat, numbers};

#[test]
fn a_record_that_makes_trainers_panic_fails_alone() {
    const DEADLY: u64 = 1234;
    for size in [1, 32] {
        let master = Master::start("--trainer-timeout 1h");
        master.client().set_dataset(&Dataset::length(5000)).unwrap();
        let mut finished = Vec::new();
        let mut train = || {
            let client = master.client();
            for batch in client.batches(0, size) {
                let batch = match batch {
                    Err(Error::TasksFailed(_)) => break,
                    batch => batch.unwrap(),
                };
                assert!(!batch.ids().contains(&DEADLY), "this panic is on purpose");
                finished.extend_from_slice(batch.ids());
            }
        };
        let mut panics = 0;
        while thread::scope(|scope| scope.spawn(&mut train).join()).is_err() {
            panics += 1;
            assert!(panics <= 6, "in batches of {size}");
            master.wait_for_job("the hand-back", |job| job.pending == 0);
        }
        assert!(panics >= 3, "{panics} in batches of {size}");
        assert_each_once(&[&finished[..], &[DEADLY]].concat(), 5000);
        assert_eq!(ledger(&master, 0), (4999, 1, 0));
        let failed = master.client().failed(0).unwrap();
        assert!(
            failed[0].id == DEADLY && failed[0].cause.contains("panic"),
            "{failed:?}"
        );
    }
}

#[test]
fn trainers_that_are_dropped_or_aborted_blame_nothing() {
    let master = Master::start("--max-failures 1 --trainer-timeout 1h");
    master.client().set_dataset(&Dataset::length(100)).unwrap();
    for round in 0..10 {
        let client = master.client();
        assert_eq!(take(&client, 0, 1), [0]);
        if round % 2 == 0 {
            client.abort();
        }
        drop(client);
        master.wait_for_job("the hand-back", |job| job.pending == 0);
    }
    assert_each_once(&take(&master.client(), 0, REST), 100);
}

#[test]
fn closed_trainers_do_not_count_towards_the_limit() {
    let master = Master::start("--trainer-timeout 1h");
    let mut rpc = wire::connect(&master);
    answer(rpc.set_dataset(numbers("default", 100, 10))).unwrap();
    call_many(&rpc, limits::TRAINERS + 1, |mut rpc, number| async move {
        let closing = HeartbeatRequest {
            want: 0,
            closing: true,
            ..heartbeat("default", number, "")
        };
        rpc.heartbeat(closing).await
    });
    assert_each_once(&take(&master.client(), 0, REST), 100);
}
