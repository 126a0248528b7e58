//! Past each limit, the caller gets a refusal that names it.

use croupier_proto::v1::*;
use croupier_proto::{Error, Position, limits};

use super::wire::{self, answer, assert_refused, call_many, heartbeat, numbers, trainer_id};
use crate::harness::{Launch, Master};

#[track_caller]
fn assert_limit<T>(outcome: Result<T, Error>, what: &str, limit: impl ToString) {
    let error = outcome.err().expect("a refusal");
    let said = error.to_string();
    assert!(
        error.reason() == "LIMIT_EXCEEDED"
            && said.contains(what)
            && said.contains(&limit.to_string()),
        "{error:?}"
    );
}

#[test]
fn oversized_requests_are_refused_by_name() {
    let master = Master::start("");
    let mut rpc = wire::connect(&master);
    let (longest, too_long) = (
        "n".repeat(limits::NAME_BYTES),
        "n".repeat(limits::NAME_BYTES + 1),
    );
    let dataset = answer(rpc.set_dataset(numbers(&longest, 1 << 20, 10)))
        .unwrap()
        .dataset
        .unwrap();
    answer(rpc.heartbeat(heartbeat(&longest, 0, &longest))).unwrap();

    master
        .command("job submit --length 1 --job")
        .arg(&too_long)
        .run()
        .exits(1, "limit of 256");
    assert_limit(
        answer(rpc.heartbeat(heartbeat(&longest, 0, &too_long))),
        "trainer's name",
        limits::NAME_BYTES,
    );
    assert_limit(
        answer(rpc.set_dataset(numbers("a", limits::RECORDS + 1, 1 << 40))),
        "records",
        limits::RECORDS,
    );
    assert_limit(
        answer(rpc.set_dataset(numbers("a", limits::TASKS + 1, 1))),
        "tasks",
        limits::TASKS,
    );
    let patterns = vec!["a".to_owned(); croupier_records::MAX_FILES + 1];
    let request = SetDatasetRequest {
        patterns,
        ..wire::files("a", "")
    };
    assert_limit(
        answer(rpc.set_dataset(request)),
        "patterns",
        croupier_records::MAX_FILES,
    );
    let request = wire::files("a", &"a".repeat(limits::REQUEST_BYTES));
    assert_limit(
        answer(rpc.set_dataset(request)),
        "message",
        limits::REQUEST_BYTES,
    );
    let request = wire::files("a", &"{a,b}*".repeat(100_000));
    assert_limit(
        answer(rpc.set_dataset(request)),
        "pattern",
        limits::PATTERN_BYTES,
    );

    let beat = heartbeat(&longest, 0, "");
    let request = HeartbeatRequest {
        pass: Some(u64::MAX),
        ..beat.clone()
    };
    assert_limit(answer(rpc.heartbeat(request)), "the pass", limits::COUNTER);
    let request = HeartbeatRequest {
        leases: vec![LeaseReport::default(); limits::LEASES + 1],
        ..beat.clone()
    };
    assert_limit(answer(rpc.heartbeat(request)), "leases", limits::LEASES);
    let report = LeaseReport {
        consumed: vec![Span::default(); limits::RANGES + 1],
        ..Default::default()
    };
    assert_limit(
        answer(rpc.heartbeat(HeartbeatRequest {
            leases: vec![report],
            ..beat
        })),
        "ranges",
        limits::RANGES,
    );

    let mut position = Position::new(&dataset, 0);
    (0..=limits::RANGES as u64).for_each(|at| position.insert(2 * at..2 * at + 1));
    let request = RestoreRequest {
        job: longest,
        position: position.to_bytes().into(),
        request_id: trainer_id(1),
    };
    assert_limit(
        answer(rpc.restore(request)),
        "ranges in the position",
        limits::RANGES,
    );
    assert_eq!(
        answer(rpc.get_status(GetStatusRequest::default()))
            .unwrap()
            .jobs
            .len(),
        1
    );
}

#[test]
fn a_master_takes_only_so_many_jobs() {
    let master = Master::start("");
    let mut rpc = wire::connect(&master);
    call_many(&rpc, limits::JOBS, |mut rpc, number| async move {
        rpc.set_dataset(numbers(&number.to_string(), 5, 5)).await
    });
    assert_limit(
        answer(rpc.set_dataset(numbers("one more", 5, 5))),
        "jobs",
        limits::JOBS,
    );
    master.command("read --job 7").run().success();
    master.command("job delete --job 7").run().success();
    answer(rpc.set_dataset(numbers("one more", 5, 5))).unwrap();
}

#[test]
fn a_job_takes_only_so_many_trainers() {
    let master = Master::start("--trainer-timeout 1h");
    let mut rpc = wire::connect(&master);
    answer(rpc.set_dataset(numbers("full", 5, 5))).unwrap();
    call_many(&rpc, limits::TRAINERS, |mut rpc, number| async move {
        rpc.heartbeat(heartbeat("full", number, "")).await
    });
    assert_limit(
        answer(rpc.heartbeat(heartbeat("full", limits::TRAINERS, ""))),
        "trainers",
        limits::TRAINERS,
    );
    answer(rpc.heartbeat(heartbeat("full", 0, ""))).unwrap();
    master.command("read --length 100").run().success();
}

#[test]
fn a_trainer_holds_only_so_many_leases() {
    let master = Master::start("--trainer-timeout 1h");
    let mut rpc = wire::connect(&master);
    answer(rpc.set_dataset(numbers("default", 100_000, 1))).unwrap();
    let mut request = HeartbeatRequest {
        want: u32::MAX,
        blocked: true,
        ..heartbeat("default", 0, "")
    };
    let refusal = loop {
        match answer(rpc.heartbeat(request.clone())) {
            Ok(reply) => {
                assert!((1..=limits::LEASES_PER_REPLY).contains(&reply.leases.len()));
                request.newest_lease = reply.leases.last().unwrap().id;
                request
                    .leases
                    .extend(reply.leases.iter().map(|lease| LeaseReport {
                        id: lease.id,
                        ..Default::default()
                    }));
            }
            refusal => break refusal,
        }
    };
    assert_limit(refusal, "leases", limits::LEASES);
    assert_eq!(master.status().pending, limits::LEASES as u64);
}

#[test]
fn failure_texts_and_ledgers_are_bounded() {
    let master = Master::start("--max-failures 1");
    let mut rpc = wire::connect(&master);
    let (job, trainer) = ("default".to_owned(), trainer_id(0));
    answer(rpc.set_dataset(numbers(&job, 100, 1))).unwrap();
    for number in 0..40 {
        let ask = GetTaskRequest {
            job: job.clone(),
            trainer: trainer.clone(),
            ..Default::default()
        };
        let lease = answer(rpc.get_task(ask)).unwrap().lease.unwrap().id;
        let failure = format!("{number} {}", "é".repeat(50_000));
        answer(rpc.finish_task(FinishTaskRequest {
            job: job.clone(),
            trainer: trainer.clone(),
            lease,
            failure,
        }))
        .unwrap();
    }
    let failures = master.status().failures;
    assert_eq!(failures.len(), limits::CAUSES + 1);
    assert_eq!(
        failures.iter().map(|failure| failure.records).sum::<u64>(),
        40
    );
    assert!(
        failures
            .iter()
            .all(|failure| failure.cause.len() <= limits::CAUSE_BYTES)
    );

    for pass in 0..limits::LEDGERS as u64 + 5 {
        answer(rpc.skip_pass(SkipPassRequest {
            job: job.clone(),
            pass,
        }))
        .unwrap();
    }
    let ledgers = master.status().ledgers;
    assert_eq!((ledgers.len(), ledgers[0].pass), (limits::LEDGERS, 5));
    let request = GetTaskRequest {
        job,
        trainer: "x".repeat(1 << 20),
        ..Default::default()
    };
    assert_refused(answer(rpc.get_task(request)), "INVALID_ARGUMENT", "UUID");
}

#[test]
fn the_manual_lists_each_limit() {
    let manual = include_str!("../../docs/reference/limits.md").replace(',', "");
    let counts = [
        limits::JOBS,
        limits::TRAINERS,
        limits::CHUNKS,
        limits::LEASES,
        limits::RANGES,
        limits::CAUSES,
    ];
    let sizes = [
        limits::NAME_BYTES,
        limits::PATTERN_BYTES,
        limits::CAUSE_BYTES,
        limits::LEDGERS,
        limits::TASKS as usize,
    ];
    for limit in counts.iter().chain(&sizes) {
        assert!(manual.contains(&format!("| {limit} ")), "{limit}");
    }
}
