//! gRPC without the client library, which would never send most of these requests.

use std::sync::LazyLock;

use croupier_proto::Error;
use croupier_proto::protocol::{Numbered, numbered};
use croupier_proto::v1::master_client::MasterClient;
use croupier_proto::v1::set_dataset_request::TaskSize;
use croupier_proto::v1::{HeartbeatRequest, SetDatasetRequest};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use tonic::transport::{Channel, Endpoint};
use tonic::{Response, Status};

use crate::harness::{Master, PATIENCE, wait_until};

pub type Rpc = MasterClient<Numbered>;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub fn channel(master: &Master) -> Channel {
    let endpoint = Endpoint::from_shared(format!("http://{}", master.addr())).unwrap();
    RUNTIME
        .block_on(endpoint.timeout(PATIENCE).connect())
        .unwrap()
}

/// Returns once the master leads, since nothing here tries again.
pub fn connect(master: &Master) -> Rpc {
    wait_until("the master to lead", || {
        super::http::get(&master.addr(), "/readyz", &[]).body == "leader\n"
    });
    Rpc::new(numbered(channel(master))).max_decoding_message_size(usize::MAX)
}

pub fn answer<T>(call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T, Error> {
    RUNTIME
        .block_on(call)
        .map(Response::into_inner)
        .map_err(Error::from)
}

/// Makes `count` calls, many at a time. All must succeed.
pub fn call_many<T: Send + 'static, F>(rpc: &Rpc, count: usize, call: impl Fn(Rpc, usize) -> F)
where
    F: Future<Output = Result<Response<T>, Status>> + Send + 'static,
{
    RUNTIME.block_on(async {
        for first in (0..count).step_by(1000) {
            let calls: JoinSet<_> = (first..count.min(first + 1000))
                .map(|number| call(rpc.clone(), number))
                .collect();
            for outcome in calls.join_all().await {
                outcome.unwrap();
            }
        }
    });
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T, Error>, reason: &str, words: &str) {
    let error = outcome.err().expect("a refusal");
    assert!(
        error.reason() == reason && error.to_string().contains(words),
        "{error:?}"
    );
}

pub fn trainer_id(number: usize) -> String {
    format!("00000000-0000-4000-8000-{number:012}")
}

pub fn numbers(job: &str, length: u64, records_per_task: u64) -> SetDatasetRequest {
    let task_size = Some(TaskSize::RecordsPerTask(records_per_task));
    SetDatasetRequest {
        job: job.into(),
        length: Some(length),
        task_size,
        ..Default::default()
    }
}

pub fn files(job: &str, pattern: &str) -> SetDatasetRequest {
    SetDatasetRequest {
        job: job.into(),
        patterns: vec![pattern.into()],
        ..Default::default()
    }
}

/// Asks for one lease of pass 0.
pub fn heartbeat(job: &str, trainer: usize, name: &str) -> HeartbeatRequest {
    let (job, name) = (job.into(), name.into());
    HeartbeatRequest {
        job,
        name,
        trainer: trainer_id(trainer),
        pass: Some(0),
        want: 1,
        ..Default::default()
    }
}
