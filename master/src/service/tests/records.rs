//! `NextRecord` and `ReadChunk`.

use bytes::Bytes;
use tempfile::TempDir;

use super::*;

/// Files of one chunk each, unless they are large. Record `id` is `size` bytes of value `id`.
fn data(files: u8, records_each: u8, size: usize) -> TempDir {
    let data = tempfile::tempdir().unwrap();
    for file in 0..files {
        let records: Vec<_> = (0..records_each)
            .map(|number| vec![file * records_each + number; size])
            .collect();
        write_file(&data.path().join(format!("{file}.recordio")), &records);
    }
    data
}

fn one_task(data: &TempDir) -> SetDatasetRequest {
    SetDatasetRequest {
        task_size: Some(TaskSize::ChunksPerTask(100)),
        ..folder(data.path())
    }
}

fn after(token: u64) -> NextRecordRequest {
    NextRecordRequest {
        job: JOB.into(),
        trainer: TRAINER.into(),
        token,
        ..Default::default()
    }
}

impl Master {
    async fn next(&self, request: NextRecordRequest) -> Result<NextRecordResponse, Error> {
        typed(self.client().next_record(request).await)
    }

    /// Each batch's ids, to the end of the pass. Every call is made twice.
    async fn read_pass(&self, max_records: u32) -> Vec<Vec<u64>> {
        let (mut batches, mut token) = (Vec::new(), 0);
        loop {
            let request = NextRecordRequest {
                max_records,
                wait_ms: 60_000,
                ..after(token)
            };
            let answer = self.next(request.clone()).await;
            assert!(
                answer == self.next(request).await,
                "a retry got another answer"
            );
            let batch = match answer {
                Err(Error::PassFinished(_)) => return batches,
                answer => answer.unwrap(),
            };
            assert_eq!(batch.records.len(), batch.ids.len());
            assert!(
                batch
                    .records
                    .iter()
                    .zip(&batch.ids)
                    .all(|(record, id)| record.last().is_none_or(|byte| u64::from(*byte) == *id))
            );
            token = batch.token;
            batches.push(batch.ids);
        }
    }
}

#[tokio::test]
async fn shuffled_records_come_once_each_with_their_ids() {
    let data = data(3, 20, 5);
    let master = Master::rooted(data.path()).await;
    master
        .set(SetDatasetRequest {
            shuffle: true,
            ..one_task(&data)
        })
        .await
        .unwrap();
    let batches = master.read_pass(25).await;
    assert_eq!(
        batches.iter().map(Vec::len).collect::<Vec<_>>(),
        [25, 25, 10]
    );
    let mut ids = batches.concat();
    assert!(!ids.is_sorted());
    ids.sort_unstable();
    assert_eq!(ids, (0..60).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_batch_ends_before_three_mebibytes_and_the_rest_is_not_lost() {
    let data = data(1, 5, 1 << 20);
    let master = Master::rooted(data.path()).await;
    master.set(one_task(&data)).await.unwrap();
    assert_eq!(master.read_pass(0).await, [vec![0, 1], vec![2, 3], vec![4]]);
    assert_eq!(master.status().await.ledgers[0].redealt, 0);
}

#[tokio::test]
async fn damaged_and_missing_chunks_fail_alone() {
    let data = data(5, 2, 5);
    let config = Config {
        data_roots: vec![data.path().display().to_string()],
        // A missing file fails once it has been away for three of these.
        trainer_timeout: Duration::from_millis(500),
        ..Config::default()
    };
    let master = Master::start(&Memory::default(), config).await;
    master.set(one_task(&data)).await.unwrap();
    damage(&data.path().join("1.recordio"));
    std::fs::remove_file(data.path().join("3.recordio")).unwrap();
    assert_eq!(master.read_pass(0).await.concat(), [0, 1, 4, 5, 8, 9]);
    let ledger = master.status().await.ledgers.remove(0);
    assert_eq!(
        (ledger.done, ledger.failed, ledger.failures.len()),
        (6, 4, 2)
    );
    assert!(
        ledger.failures[0].cause.contains("1.recordio"),
        "{ledger:?}"
    );
}

#[tokio::test]
async fn a_master_that_can_open_nothing_fails_nothing() {
    let data = data(1, 2, 5);
    let master = Master::rooted(data.path()).await;
    master
        .set(SetDatasetRequest {
            max_failures: Some(1),
            ..one_task(&data)
        })
        .await
        .unwrap();
    let (mounted, away) = (data.path().join("0.recordio"), data.path().join("away"));
    std::fs::rename(&mounted, &away).unwrap();
    assert!(matches!(
        master.next(after(0)).await,
        Err(Error::BadData(_))
    ));
    assert_eq!(master.status().await.todo, 2);
    std::fs::rename(&away, &mounted).unwrap();
    assert_eq!(master.read_pass(0).await, [[0, 1]]);
}

#[tokio::test]
async fn without_a_data_root_only_lengths_are_served() {
    let (master, data) = (Master::plain().await, data(1, 2, 5));
    master.set(one_task(&data)).await.unwrap();
    assert!(matches!(
        master.next(after(0)).await,
        Err(Error::PermissionDenied(_))
    ));
    let chunk = master
        .client()
        .read_chunk(ReadChunkRequest {
            job: JOB.into(),
            ..Default::default()
        })
        .await;
    assert!(matches!(typed(chunk), Err(Error::PermissionDenied(_))));
    assert_eq!(master.status().await.pending, 0);

    let master = Master::plain().await;
    master.set(length(1_000_000, 1_000_000)).await.unwrap();
    let first = master.next(after(0)).await.unwrap();
    assert_eq!(
        (first.ids, first.records),
        ((0..256).collect(), vec![Bytes::new(); 256])
    );
    master
        .next(NextRecordRequest {
            closing: true,
            ..after(first.token)
        })
        .await
        .unwrap();
    assert_eq!(master.status().await.done, 256);
}

#[tokio::test]
async fn files_outside_the_root_are_refused() {
    let (inside, outside) = (data(1, 1, 1), data(1, 1, 1));
    let master = Master::rooted(inside.path()).await;
    assert!(matches!(
        master.set(folder(outside.path())).await,
        Err(Error::PermissionDenied(_))
    ));
}

#[tokio::test]
async fn a_chunk_is_read_from_where_the_caller_stands() {
    let data = data(2, 3, 1);
    let master = Master::rooted(data.path()).await;
    master.set(one_task(&data)).await.unwrap();
    let digest = master
        .get_task(task(TRAINER))
        .await
        .unwrap()
        .pieces
        .remove(1)
        .chunk
        .unwrap()
        .digest;
    let read = async |first_id, digest, skip| {
        typed(
            master
                .client()
                .read_chunk(ReadChunkRequest {
                    job: JOB.into(),
                    first_id,
                    digest,
                    skip,
                })
                .await,
        )
    };
    assert_eq!(read(3, digest, 1).await.unwrap().records.concat(), [4, 5]);
    assert!(matches!(
        read(3, digest, 3).await,
        Err(Error::InvalidArgument(_))
    ));
    for (first_id, digest) in [(3, !digest), (4, digest), (u64::MAX, digest)] {
        assert!(matches!(
            read(first_id, digest, 0).await,
            Err(Error::DatasetMismatch(_))
        ));
    }
}
