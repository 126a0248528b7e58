//! What `NextRecord` promises to callers that have neither the files nor the library.

use std::fs;

use croupier_proto::Error;
use croupier_proto::v1::{NextRecordRequest, NextRecordResponse, ReadChunkRequest};

use crate::harness::{Data, Launch, Master, assert_each_once, croupier, wait_until};
use crate::ops::wire::{self, Rpc, answer, assert_refused};

fn serving(data: &Data, master_flags: &str, data_flags: &str) -> Master {
    let mut launch = croupier(&format!("master {master_flags} --data-root"));
    launch.arg(data.path());
    let master = Master::start_with(launch);
    master
        .command(&format!("job submit {data_flags}"))
        .arg(data.path())
        .run()
        .success();
    master
}

struct Caller {
    rpc: Rpc,
    request: NextRecordRequest,
}

impl Caller {
    fn new(master: &Master, number: usize) -> Caller {
        let (job, trainer) = ("default".into(), wire::trainer_id(number));
        Caller {
            rpc: wire::connect(master),
            request: NextRecordRequest {
                job,
                trainer,
                max_records: 30,
                ..Default::default()
            },
        }
    }

    /// As if the reply were lost: the next call echoes the old token.
    fn peek(&mut self) -> Result<NextRecordResponse, Error> {
        answer(self.rpc.next_record(self.request.clone()))
    }

    fn next(&mut self) -> Result<Vec<u64>, Error> {
        let batch = self.peek()?;
        let contents: Vec<u64> = batch
            .records
            .iter()
            .map(|record| str::from_utf8(record).unwrap().parse().unwrap())
            .collect();
        assert_eq!(contents, batch.ids);
        self.request.token = batch.token;
        Ok(batch.ids)
    }

    /// The ids up to the first error, and that error's reason.
    fn rest(&mut self) -> (Vec<u64>, &'static str) {
        let mut ids = Vec::new();
        loop {
            match self.next() {
                Ok(batch) => ids.extend(batch),
                Err(error) => return (ids, error.reason()),
            }
        }
    }
}

#[test]
fn lost_replies_and_a_killed_master_lose_and_repeat_nothing() {
    let data = Data::new(3, 100);
    let mut master = serving(&data, "", "--shuffle");
    let (mut caller, mut ids) = (Caller::new(&master, 0), Vec::new());
    for call in 0.. {
        let lost = caller.peek();
        if call % 4 == 1 {
            master.restart();
            caller.rpc = wire::connect(&master);
        }
        assert_eq!(caller.peek(), lost);
        let Ok(batch) = caller.next() else { break };
        assert_eq!(
            master.status().done,
            ids.len() as u64,
            "only an echoed token acknowledges"
        );
        ids.extend(batch);
    }
    assert_each_once(&ids, data.records());
    assert!(!ids.is_sorted());
    assert_refused(caller.peek(), "PASS_FINISHED", "pass 0");
    caller.request.pass = 2;
    assert_refused(caller.peek(), "PASS_NOT_STARTED", "pass 2");
}

#[test]
fn only_the_task_timeout_applies() {
    let data = Data::new(1, 100);
    let master = serving(&data, "--trainer-timeout 100ms --task-timeout 1h", "");
    let (mut quiet, mut other) = (Caller::new(&master, 0), Caller::new(&master, 1));
    let held = quiet.next().unwrap();
    let (mut ids, reason) = other.rest();
    assert_eq!(reason, "NO_MORE_TASKS");
    other.request.wait_ms = 1000;
    assert_refused(other.peek(), "NO_MORE_TASKS", "may come back");
    assert_eq!(
        master.status().pending,
        held.len() as u64,
        "ten trainer timeouts cost it nothing"
    );

    let (client, mut dataset) = (master.client(), data.dataset());
    dataset.task_timeout = Some(std::time::Duration::from_millis(500));
    client.set_dataset(&dataset).unwrap();
    other.request.wait_ms = 60_000;
    let (taken_over, reason) = other.rest();
    assert_eq!((&taken_over, reason), (&held, "PASS_FINISHED"));
    ids.extend(taken_over);
    assert_each_once(&ids, data.records());

    // Its late token acknowledges nothing of the next pass.
    quiet.request.pass = 1;
    quiet.peek().unwrap();
    assert_eq!(master.status().done, 0);
}

#[test]
fn a_caller_that_closes_hands_back_what_it_has_not_acknowledged() {
    let data = Data::new(1, 100);
    let master = serving(&data, "", "");
    let mut leaver = Caller::new(&master, 0);
    let mut ids = leaver.next().unwrap();
    leaver.peek().unwrap();
    leaver.request.closing = true;
    assert!(leaver.peek().unwrap().ids.is_empty());
    ids.extend(Caller::new(&master, 1).rest().0);
    assert_each_once(&ids, data.records());
    assert_eq!(master.status().ledgers[0].redealt, 0);
}

#[test]
fn damage_costs_its_chunk_and_is_never_silent() {
    let data = Data::new(3, 100);
    data.damage(1);
    let master = serving(&data, "", "");
    let (mut ids, reason) = Caller::new(&master, 0).rest();
    ids.sort();
    assert_eq!(
        (ids, reason),
        ((0..100).chain(200..300).collect(), "PASS_FINISHED")
    );
    let ledger = master.status().ledgers.remove(0);
    assert!(
        ledger.failed == 100 && ledger.failures[0].cause.contains("00001.recordio"),
        "{ledger:?}"
    );

    let ruined = Data::new(1, 10);
    ruined.damage(0);
    assert_refused(
        Caller::new(&serving(&ruined, "", ""), 0).peek(),
        "ALL_TASKS_FAILED",
        "00000.recordio",
    );
}

#[test]
fn batches_fit_grpcs_usual_limit() {
    let data = Data::new(0, 0);
    fs::write(
        format!("{}/wide.txt", data.path()),
        format!("{}\n", "0".repeat(900_000)).repeat(10),
    )
    .unwrap();
    let master = serving(&data, "", "--records-per-task 10");
    let mut caller = Caller::new(&master, 0);
    caller.rpc = Rpc::new(croupier_proto::protocol::numbered(wire::channel(&master)));
    let mut sizes = Vec::new();
    while let Ok(batch) = caller.peek() {
        caller.request.token = batch.token;
        sizes.push(batch.records.len());
    }
    assert_eq!(sizes, [3, 3, 3, 1]);
}

#[test]
fn files_are_served_only_from_under_a_data_root() {
    let (data, elsewhere) = (Data::new(1, 10), Data::new(0, 0));
    let mut open = Master::start("");
    open.command("job submit").arg(data.path()).run().success();
    assert_refused(
        Caller::new(&open, 0).peek(),
        "PERMISSION_DENIED",
        "--data-root",
    );
    let chunk = ReadChunkRequest {
        job: "default".into(),
        ..Default::default()
    };
    assert_refused(
        answer(wire::connect(&open).read_chunk(chunk)),
        "PERMISSION_DENIED",
        "--data-root",
    );
    open.command("read --via-master")
        .run()
        .exits(1, "--data-root");

    // The job is older than the root, which does not cover it.
    open.kill();
    let mut launch = croupier("master --data-root");
    launch
        .arg(elsewhere.path())
        .arg("--state-dir")
        .arg(open.folder().join("croupier-state"));
    let narrowed = Master::start_with(launch);
    assert_refused(
        Caller::new(&narrowed, 0).peek(),
        "PERMISSION_DENIED",
        "root",
    );
    narrowed.command("read --via-master").run().exits(1, "root");
    wait_until("all to be handed back", || narrowed.status().todo == 10);
}

#[test]
fn the_batch_of_a_caller_whose_connection_is_gone_goes_to_one_that_waits() {
    let data = Data::new(1, 100);
    let master = serving(&data, "--trainer-timeout 1s", "");
    let mut caller = Caller::new(&master, 1);
    // A connection that ends with its only call is taken for one of grpcurl's.
    caller.peek().unwrap();
    let lost = caller.next().unwrap();
    drop(caller);
    let mut heir = Caller::new(&master, 2);
    heir.request.wait_ms = 60_000;
    let (ids, reason) = heir.rest();
    assert!(!lost.is_empty() && reason == "PASS_FINISHED", "{reason}");
    assert_each_once(&ids, 100);
}
