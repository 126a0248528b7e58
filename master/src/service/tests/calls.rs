//! Tasks, positions, indexing and refusals, as a gRPC caller meets them.

use croupier_proto::limits;
use croupier_records::Storage;

use super::*;
use crate::queue::tests::Table;
use croupier_plan::Plan;

#[tokio::test]
async fn a_task_is_the_same_until_it_is_finished_even_through_a_restart() {
    let store = Memory::default();
    let master = Master::start(&store, Config::default()).await;
    master.set(length(20, 10)).await.unwrap();
    let lease = master.get_task(task(TRAINER)).await.unwrap();
    master.stop().await;

    let master = Master::start(&store, Config::default()).await;
    assert_eq!(master.get_task(task(TRAINER)).await.as_ref(), Ok(&lease));
    master.finish(&lease, "out of memory").await.unwrap();
    let again = master.get_task(task(TRAINER)).await.unwrap();
    assert_eq!((again.span, again.retry), (lease.span, true));
    master.finish(&again, "").await.unwrap();
    assert!(matches!(
        master.finish(&lease, "").await,
        Err(Error::LeaseLost(_))
    ));
    assert_eq!(master.status().await.done, 10);
}

#[tokio::test]
async fn a_caller_waits_for_as_long_as_it_asked() {
    // Each poll is then held for 25 ms.
    let config = Config {
        trainer_timeout: Duration::from_millis(100),
        ..Config::default()
    };
    let master = Master::start(&Memory::default(), config).await;
    master.set(length(10, 10)).await.unwrap();
    let lease = master.get_task(task(TRAINER)).await.unwrap();
    let began = std::time::Instant::now();
    let answer = master
        .get_task(GetTaskRequest {
            wait_ms: 200,
            ..task(OTHER_TRAINER)
        })
        .await;
    assert!(matches!(answer, Err(Error::NoMoreTasks(_))) && began.elapsed().as_millis() >= 199);

    let finish = async {
        until(async || {
            master
                .status()
                .await
                .trainers
                .iter()
                .any(|trainer| trainer.waiting_for_pass == Some(1))
        })
        .await;
        master.finish(&lease, "").await.unwrap();
    };
    let (next, ()) = tokio::join!(
        master.get_task(GetTaskRequest {
            pass: 1,
            wait_ms: u32::MAX,
            ..task(OTHER_TRAINER)
        }),
        finish
    );
    assert_eq!(next.unwrap().pass, 1);
}

#[tokio::test]
async fn a_job_is_skipped_restored_retried_and_deleted() {
    let master = Master::plain().await;
    let (mut client, job) = (master.client(), || JOB.to_owned());
    master
        .set(SetDatasetRequest {
            max_failures: Some(1),
            ..length(30, 10)
        })
        .await
        .unwrap();
    master
        .finish(&master.get_task(task(TRAINER)).await.unwrap(), "")
        .await
        .unwrap();
    let position = typed(client.get_position(GetPositionRequest { job: job() }).await)
        .unwrap()
        .position;
    assert_eq!(
        typed(
            client
                .skip_pass(SkipPassRequest {
                    job: job(),
                    pass: 0
                })
                .await
        )
        .unwrap()
        .pass,
        1
    );
    let restore = RestoreRequest {
        job: job(),
        position,
        request_id: TRAINER.into(),
    };
    assert_eq!(typed(client.restore(restore).await).unwrap().pass, 0);
    assert_eq!(master.status().await.done, 10);

    master
        .finish(&master.get_task(task(TRAINER)).await.unwrap(), "bad")
        .await
        .unwrap();
    assert_eq!(
        typed(
            client
                .retry_failed(RetryFailedRequest {
                    job: job(),
                    pass: None
                })
                .await
        )
        .unwrap()
        .records,
        10
    );
    for (trainer, granted) in [(TRAINER, true), (OTHER_TRAINER, false)] {
        let request = RequestSaveModelRequest {
            job: job(),
            trainer: trainer.into(),
            duration_ms: u64::MAX,
        };
        assert_eq!(
            typed(client.request_save_model(request).await)
                .unwrap()
                .granted,
            granted
        );
    }
    for existed in [true, false] {
        assert_eq!(
            typed(client.delete_job(DeleteJobRequest { job: job() }).await)
                .unwrap()
                .existed,
            existed
        );
    }
}

#[tokio::test]
async fn bad_requests_are_refused_with_their_cause() {
    fn refused<T: std::fmt::Debug>(answer: Result<T, Error>, reason: &str, cause: &str) {
        let error = answer.unwrap_err();
        assert!(
            error.reason() == reason && error.to_string().contains(cause),
            "{error:?}"
        );
    }
    const INVALID: &str = "INVALID_ARGUMENT";
    const LIMIT: &str = "LIMIT_EXCEEDED";
    let master = Master::plain().await;
    let (long, numbers, files) = (
        || "x".repeat(limits::NAME_BYTES + 1),
        || length(10, 1),
        || folder(Path::new("/no/such/folder")),
    );
    for (request, reason, cause) in [
        (
            SetDatasetRequest {
                job: String::new(),
                ..numbers()
            },
            INVALID,
            "name is empty",
        ),
        (
            SetDatasetRequest {
                job: long(),
                ..numbers()
            },
            LIMIT,
            "job's name",
        ),
        (
            SetDatasetRequest {
                length: None,
                ..numbers()
            },
            INVALID,
            "patterns or a length",
        ),
        (
            SetDatasetRequest {
                length: Some(1),
                ..files()
            },
            INVALID,
            "not both",
        ),
        (
            SetDatasetRequest {
                format: "avro".into(),
                ..files()
            },
            INVALID,
            "avro",
        ),
        (
            SetDatasetRequest {
                task_size: Some(TaskSize::ChunksPerTask(0)),
                ..files()
            },
            INVALID,
            "at least 1",
        ),
        (
            SetDatasetRequest {
                max_failures: Some(0),
                ..numbers()
            },
            INVALID,
            "max failures",
        ),
        (
            SetDatasetRequest {
                task_timeout_ms: Some(0),
                ..numbers()
            },
            INVALID,
            "task timeout",
        ),
        (length(0, 1), "BAD_DATA", "no records"),
        (length(u64::MAX, 1), LIMIT, "records"),
        (length(limits::TASKS + 1, 1), LIMIT, "tasks"),
        (files(), INVALID, "/no/such/folder"),
    ] {
        refused(master.set(request).await, reason, cause);
    }
    refused(master.get_task(task(TRAINER)).await, "UNKNOWN_JOB", JOB);

    master.set(numbers()).await.unwrap();
    refused(master.get_task(task("me")).await, INVALID, "UUID");
    refused(
        master
            .get_task(GetTaskRequest {
                name: long(),
                ..task(TRAINER)
            })
            .await,
        LIMIT,
        "trainer's name",
    );
    refused(
        master
            .get_task(GetTaskRequest {
                pass: u64::MAX,
                ..task(TRAINER)
            })
            .await,
        LIMIT,
        "pass",
    );
    let beat = || HeartbeatRequest {
        job: JOB.into(),
        trainer: TRAINER.into(),
        ..Default::default()
    };
    let scattered = LeaseReport {
        consumed: vec![Span::default(); limits::RANGES + 1],
        ..Default::default()
    };
    for (request, cause) in [
        (
            HeartbeatRequest {
                newest_lease: u64::MAX,
                ..beat()
            },
            "newest lease",
        ),
        (
            HeartbeatRequest {
                leases: vec![LeaseReport::default(); limits::LEASES + 1],
                ..beat()
            },
            "leases",
        ),
        (
            HeartbeatRequest {
                leases: vec![scattered],
                ..beat()
            },
            "ranges",
        ),
    ] {
        refused(
            typed(master.client().heartbeat(request).await),
            LIMIT,
            cause,
        );
    }
    let restore = RestoreRequest {
        job: JOB.into(),
        position: "forged".into(),
        request_id: TRAINER.into(),
    };
    refused(
        typed(master.client().restore(restore).await),
        INVALID,
        "position",
    );
    assert_eq!(master.status().await.trainers, []);
}

#[tokio::test]
async fn a_copy_elsewhere_joins_the_job_and_is_told_its_own_root() {
    let (master, copies) = (
        Master::plain().await,
        [(); 2].map(|()| tempfile::tempdir().unwrap()),
    );
    for copy in &copies {
        write_file(&copy.path().join("a.recordio"), &[vec![1], vec![2]]);
        assert_eq!(
            master.set(folder(copy.path())).await.unwrap().root,
            format!("{}/", copy.path().display())
        );
    }
    write_file(&copies[1].path().join("b.recordio"), &[vec![3]]);
    assert!(matches!(
        master.set(folder(copies[1].path())).await,
        Err(Error::DatasetMismatch(_))
    ));
}

#[tokio::test]
async fn a_stored_plan_spares_its_files_a_scan_until_their_version_or_format_differs() {
    let (store, data) = (Memory::default(), tempfile::tempdir().unwrap());
    let path = data.path().join("a.txt");
    std::fs::write(&path, "1\n\n2\n").unwrap();
    // No scan would give this count.
    let storage = Storage::default();
    let file = storage.list(&folder(&path).patterns).unwrap().remove(0);
    let mut index = storage.index(&file, None, &|_| {}).unwrap();
    let mut chunk = index.chunks.at(0);
    chunk.records = 77;
    index.chunks = [chunk].into_iter().collect();
    let plan = Plan::of_files(
        vec![(file, index.into())],
        croupier_plan::TaskSize::Default,
        None,
    )
    .unwrap();
    store.change(|state| state.contents = Table::with(plan.into(), Default::default()).contents);

    let master = Master::start(&store, Config::default()).await;
    let records = async |job: &str, format: &str| {
        master
            .set(SetDatasetRequest {
                job: job.into(),
                format: format.into(),
                ..folder(&path)
            })
            .await
            .unwrap()
            .records
    };
    assert_eq!(
        [records("second", "").await, records("json", "jsonl").await],
        [77, 2]
    );
    std::fs::write(data.path().join("new"), "1234\n").unwrap();
    std::fs::rename(data.path().join("new"), &path).unwrap();
    assert_eq!(records("replaced", "").await, 1);
}
