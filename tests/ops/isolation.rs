//! A client that floods, stalls or talks nonsense harms no other job.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use croupier_proto::message;
use croupier_proto::protocol;
use croupier_proto::v1::*;
use croupier_proto::{Position, mix};
use tokio::task::JoinSet;

use super::access::{BEARER, TOKEN, with_token};
use super::http;
use super::wire::{
    self, RUNTIME, answer, assert_refused, call_many, heartbeat, numbers, trainer_id,
};
use crate::harness::{Launch, Master, PATIENCE, assert_each_once, clean, ids_by_pass, wait_until};

/// Reads passes of a job of its own, which needs hundreds of answers, and none of it is dealt twice.
#[track_caller]
fn assert_another_job_is_served(master: &Master) {
    let mut read =
        master.command("read --length 2000 --records-per-task 20 --passes 3 --output hex");
    let passes = ids_by_pass(&read.env("CROUPIER_TOKEN", TOKEN).run().success().stdout);
    (0..3).for_each(|pass| assert_each_once(&passes[&pass], 2000));
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [
        &(payload.len() as u32).to_be_bytes()[1..],
        &[kind, flags],
        &stream.to_be_bytes(),
        payload,
    ]
    .concat()
}

/// The bytes that open an HTTP/2 connection and begin a call with `body`.
fn call_bytes(method: &str, body: &[u8], complete: bool) -> Vec<u8> {
    let path = format!("/croupier.v1.Master/{method}");
    let mut headers = Vec::new();
    for (name, value) in [
        (":method", "POST"),
        (":scheme", "http"),
        (":path", &path),
        ("content-type", "application/grpc"),
        (protocol::KEY, &protocol::NUMBER.to_string()),
    ] {
        headers.extend(
            [
                &[0, name.len() as u8],
                name.as_bytes(),
                &[value.len() as u8],
                value.as_bytes(),
            ]
            .concat(),
        );
    }
    let (preface, settings) = (
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
        frame(4, 0, 0, b""),
    );
    [
        preface,
        settings,
        frame(1, 4, 1, &headers),
        frame(0, complete.into(), 1, body),
    ]
    .concat()
}

fn send(master: &Master, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(master.addr()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    // The master may hang up before it has read all of this.
    let _ = stream.write_all(bytes);
    stream
}

#[test]
fn a_flood_of_costly_calls_delays_only_its_own_job() {
    let master = Master::start("--trainer-timeout 1h");
    let mut rpc = wire::connect(&master);
    answer(rpc.set_dataset(numbers("noisy", 1 << 20, 1))).unwrap();
    call_many(&rpc, 2000, |mut rpc, number| async move {
        rpc.heartbeat(heartbeat("noisy", number, "")).await
    });

    // Each call describes 2,000 trainers.
    const CALLERS: u64 = 1000;
    let mut other = wire::connect(&master);
    let (answered, mut flood) = (Arc::new(AtomicU64::new(0)), JoinSet::new());
    for _ in 0..CALLERS {
        let (mut rpc, answered) = (rpc.clone(), answered.clone());
        let call = async move {
            let reply = rpc
                .get_status(GetStatusRequest {
                    job: "noisy".into(),
                })
                .await;
            answered.fetch_add(reply.is_ok().into(), Relaxed);
        };
        flood.spawn_on(call, RUNTIME.handle());
    }
    wait_until("the flood's first answers", || answered.load(Relaxed) > 10);

    // Counted by the master, in the flood's own calls, so that the machine's speed does not matter.
    for number in 0..5 {
        answer(other.set_dataset(numbers(&number.to_string(), 5, 5))).unwrap();
    }
    let metrics = http::get(&master.addr(), "/metrics", &[]).body;
    let went_first = metrics.lines().find_map(|line| {
        line.strip_prefix(r#"croupier_calls_total{method="GetStatus",code="Ok"} "#)
    });
    assert!(
        went_first.unwrap().parse::<u64>().unwrap() < CALLERS / 2,
        "{went_first:?} of the flood's calls went first"
    );
}

#[test]
fn clients_that_stall_hold_nothing_up() {
    let master = Master::start("");
    let promise_of_15_mib = call_bytes("Heartbeat", &[0, 0, 0xf0, 0, 0, 1, 2, 3], false);
    let unread_answer = call_bytes("GetStatus", &[0; 5], true);
    let openings = [
        &b""[..],
        b"GET / HTTP/1.1\r\nHost: loc",
        &promise_of_15_mib,
        &unread_answer,
    ];
    let stalled: Vec<_> = openings
        .iter()
        .cycle()
        .take(100)
        .map(|bytes| send(&master, bytes))
        .collect();
    assert_another_job_is_served(&master);
    drop(stalled);
}

#[test]
fn strangers_cannot_keep_connections_or_use_up_descriptors() {
    let mut launch = clean("sh");
    launch.args([
        "-c",
        r#"ulimit -n 100 && exec "$0" master"#,
        env!("CARGO_BIN_EXE_croupier"),
    ]);
    launch.env("CROUPIER_TOKEN", TOKEN);
    let mut master = Master::start_with(launch);
    let mut options = master.options();
    options.token = Some(TOKEN.into());
    let client = croupier_client::Client::new(options).unwrap();
    let data = crate::harness::Data::new(2, 10);
    client.master_status(None).unwrap();

    let without_token = call_bytes("GetStatus", &[0; 5], true);
    let strangers: Vec<_> = [&b""[..], &without_token]
        .iter()
        .cycle()
        .take(120)
        .map(|bytes| send(&master, bytes))
        .collect();
    client.set_dataset(&data.dataset()).unwrap();
    for mut stranger in strangers {
        let closed = stranger.read_to_end(&mut Vec::new());
        assert!(
            closed
                .as_ref()
                .err()
                .is_none_or(|error| error.kind() == std::io::ErrorKind::ConnectionReset),
            "{closed:?}"
        );
    }
    assert_eq!(client.records(0).map(Result::unwrap).count(), 20);
    assert!(
        http::get(&master.addr(), "/metrics", &[BEARER])
            .body
            .contains("too_many_connections")
    );
    let log = master.process().stderr();
    assert!(
        !log.contains("cannot accept") && log.lines().count() < 20,
        "{log}"
    );
}

#[test]
fn malformed_requests_are_refused_without_a_panic() {
    const METHODS: [&str; 7] = [
        "SetDataset",
        "GetTask",
        "FinishTask",
        "NextRecord",
        "Heartbeat",
        "ReadChunk",
        "Restore",
    ];
    let mut master = Master::start("");
    let mut rpc = wire::connect(&master);
    let noise = |seed: u64| {
        (0..seed % 60)
            .map(|at| mix(seed, at) as u8)
            .collect::<Vec<_>>()
    };
    for seed in 0..70 {
        let framed = [&[0, 0, 0, 0, noise(seed).len() as u8], &noise(seed)[..]].concat();
        for bytes in [
            noise(seed),
            call_bytes(METHODS[seed as usize % 7], &noise(seed), true),
        ] {
            send(&master, &bytes);
        }
        // Wait for the headers of this answer, so that the request was surely decoded.
        let (mut stream, mut head) = (
            send(
                &master,
                &call_bytes(METHODS[seed as usize % 7], &framed, true),
            ),
            [0; 9],
        );
        while head[3] != 1 {
            stream.read_exact(&mut head).unwrap();
            stream
                .read_exact(&mut vec![0; u16::from_be_bytes([head[1], head[2]]).into()])
                .unwrap();
        }
    }

    // Well-formed, with numbers that no client would send.
    const ODD: [u64; 6] = [0, 1, 7, 1 << 53, u64::MAX - 1, u64::MAX];
    answer(rpc.set_dataset(numbers("odd", 1000, 10))).unwrap();
    for seed in 0..120 {
        let pick = |field: u64| ODD[(mix(seed, field) % 6) as usize];
        let (job, trainer, span) = ("odd".to_owned(), trainer_id(0), |at| Span {
            start: pick(at),
            end: pick(at + 1),
        });
        let held = answer(rpc.heartbeat(heartbeat(&job, 0, "")))
            .unwrap()
            .leases
            .first()
            .map_or(0, |lease| lease.id);
        let damaged = vec![Damage {
            span: (seed % 2 == 0).then(|| span(0)),
            cause: String::new(),
            kind: (pick(1) % 4) as i32,
        }];
        let report = LeaseReport {
            id: held,
            started: true,
            consumed: vec![span(2)],
            damaged,
            keep_until: Some(pick(4)),
            read: seed % 3 == 0,
            processed: vec![span(1)],
            handed_back: vec![span(3)],
            finished: false,
            lost: seed % 5 == 0,
            in_hand: pick(8),
        };
        let (leases, pass, newest_lease, spare) = (
            vec![report.clone(), report],
            Some(pick(5)),
            pick(6),
            pick(7),
        );
        let seen = Some(Standing {
            pass: pick(8),
            verdict: pick(9) as i32,
            ..Default::default()
        });
        let beat = HeartbeatRequest {
            leases,
            pass,
            newest_lease,
            spare,
            seen,
            want: pick(10) as u32,
            ..heartbeat(&job, 0, "")
        };
        let next = NextRecordRequest {
            job: job.clone(),
            trainer: trainer_id(1),
            pass: pick(0),
            token: pick(1),
            ..Default::default()
        };
        let outcomes = [
            answer(rpc.heartbeat(beat)).err(),
            answer(rpc.next_record(next)).err(),
            answer(rpc.request_save_model(RequestSaveModelRequest {
                job,
                trainer,
                duration_ms: pick(0),
            }))
            .err(),
            answer(rpc.set_dataset(SetDatasetRequest {
                task_timeout_ms: Some(pick(2)),
                temporary: true,
                ..numbers(&format!("{seed}"), pick(0), pick(1))
            }))
            .err(),
        ];
        for error in outcomes.into_iter().flatten() {
            assert!(
                !["INTERNAL", "UNAVAILABLE"].contains(&error.reason()),
                "seed {seed}: {error:?}"
            );
        }
    }
    assert_another_job_is_served(&master);
    assert!(!master.process().stderr().contains("panicked"));
    master.restart();
    assert_eq!(master.status().pass, 3, "all that was stored loads again");
}

#[test]
fn a_forged_position_moves_only_the_job_that_it_fits() {
    let master = Master::start("");
    let mut rpc = wire::connect(&master);
    let dataset = answer(rpc.set_dataset(numbers("forged", 1 << 20, 10)))
        .unwrap()
        .dataset
        .unwrap();
    let mut calls = 0;
    let mut restore = |position: Vec<u8>| {
        calls += 1;
        answer(rpc.restore(RestoreRequest {
            job: "forged".into(),
            position: position.into(),
            request_id: trainer_id(calls),
        }))
    };
    let longer = message!(DatasetInfo {
        records: u64::MAX,
        ..dataset.clone()
    });
    let mut beyond_the_end = Position::new(&longer, 0);
    beyond_the_end.insert(5..u64::MAX);
    let other = message!(DatasetInfo {
        fingerprint: "other".into(),
        ..dataset.clone()
    });
    assert_refused(
        restore(beyond_the_end.to_bytes()),
        "DATASET_MISMATCH",
        "records",
    );
    assert_refused(
        restore(Position::new(&other, 0).to_bytes()),
        "DATASET_MISMATCH",
        "another data set",
    );
    assert_refused(
        restore(Position::new(&dataset, u64::MAX).to_bytes()),
        "LIMIT_EXCEEDED",
        "pass",
    );
    assert_refused(restore(vec![0xff; 1 << 20]), "INVALID_ARGUMENT", "position");

    let mut shredded = Position::new(&dataset, 1 << 53);
    (0..croupier_proto::limits::RANGES as u64).for_each(|at| shredded.insert(2 * at..2 * at + 1));
    assert_eq!(restore(shredded.to_bytes()).unwrap().pass, 1 << 53);
    assert_another_job_is_served(&master);
}

#[test]
fn oversized_headers_are_refused() {
    let master = with_token("");
    let header = format!("Authorization: Bearer {}", "x".repeat(200_000));
    let answer = http::send(&master.addr(), "GET", "/", &[&header], b"");
    assert!(
        answer.as_ref().map_or(true, |answer| answer.status == 431),
        "{answer:?}"
    );
    assert_another_job_is_served(&master);
}
