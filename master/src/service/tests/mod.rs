//! A whole master on loopback, over a store that a test can stall or take away.

mod calls;
mod driving;
mod memory;
mod records;

use std::path::Path;
use std::time::Duration;

use croupier_proto::Error;
use croupier_proto::protocol::{Numbered, numbered};
use croupier_proto::v1::master_client::MasterClient;
use croupier_proto::v1::set_dataset_request::TaskSize;
use croupier_proto::v1::*;
use croupier_records::{Compression, Writer};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;
use tonic::{Response, Status};

use self::memory::Memory;
use crate::server::{Config, ServeError, serve};

const JOB: &str = "train";
const TRAINER: &str = "00000000-0000-4000-8000-000000000001";
const OTHER_TRAINER: &str = "00000000-0000-4000-8000-000000000002";

fn typed<T>(answer: Result<Response<T>, Status>) -> Result<T, Error> {
    answer.map(Response::into_inner).map_err(Error::from)
}

fn length(records: u64, per_task: u64) -> SetDatasetRequest {
    let task_size = Some(TaskSize::RecordsPerTask(per_task));
    SetDatasetRequest {
        job: JOB.into(),
        length: Some(records),
        task_size,
        ..Default::default()
    }
}

fn folder(path: &Path) -> SetDatasetRequest {
    SetDatasetRequest {
        job: JOB.into(),
        patterns: vec![path.display().to_string()],
        ..Default::default()
    }
}

fn task(trainer: &str) -> GetTaskRequest {
    GetTaskRequest {
        job: JOB.into(),
        trainer: trainer.into(),
        ..Default::default()
    }
}

fn write_file(path: &Path, records: &[Vec<u8>]) {
    let mut writer = Writer::create(path, Compression::None).unwrap();
    records
        .iter()
        .for_each(|record| writer.write(record).unwrap());
    writer.finish().unwrap();
}

fn damage(path: &Path) {
    let mut bytes = std::fs::read(path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(path, bytes).unwrap();
}

struct Master {
    channel: Channel,
    shutdown: CancellationToken,
    served: JoinHandle<Result<(), ServeError>>,
}

impl Master {
    async fn start(store: &Memory, config: Config) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let channel = Channel::from_shared(format!("http://{}", listener.local_addr().unwrap()))
            .unwrap()
            .connect_lazy();
        let shutdown = CancellationToken::new();
        let served = tokio::spawn(serve(
            listener,
            Box::new(store.clone()),
            config,
            shutdown.clone(),
        ));
        Self {
            channel,
            shutdown,
            served,
        }
    }

    async fn plain() -> Self {
        Self::start(&Memory::default(), Config::default()).await
    }

    async fn rooted(root: &Path) -> Self {
        Self::start(
            &Memory::default(),
            Config {
                data_roots: vec![root.display().to_string()],
                ..Config::default()
            },
        )
        .await
    }

    async fn stop(self) {
        self.shutdown.cancel();
        self.served.await.unwrap().unwrap();
    }

    fn client(&self) -> MasterClient<Numbered> {
        MasterClient::new(numbered(self.channel.clone()))
    }

    async fn set(&self, request: SetDatasetRequest) -> Result<DatasetInfo, Error> {
        typed(self.client().set_dataset(request).await).map(|response| response.dataset.unwrap())
    }

    async fn get_task(&self, request: GetTaskRequest) -> Result<Lease, Error> {
        typed(self.client().get_task(request).await).map(|response| response.lease.unwrap())
    }

    async fn finish(&self, lease: &Lease, failure: &str) -> Result<(), Error> {
        let request = FinishTaskRequest {
            job: JOB.into(),
            trainer: TRAINER.into(),
            lease: lease.id,
            failure: failure.into(),
        };
        typed(self.client().finish_task(request).await).map(drop)
    }

    async fn status(&self) -> JobStatus {
        typed(
            self.client()
                .get_status(GetStatusRequest { job: JOB.into() })
                .await,
        )
        .unwrap()
        .jobs
        .remove(0)
    }
}

async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait)
        .await
        .expect("it never happened");
}
