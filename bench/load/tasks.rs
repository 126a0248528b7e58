//! Trainers that do no work, so that only dealing and finishing tasks takes time.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use croupier_client::{Client, Dataset, Error};
use croupier_proto::v1::master_client::MasterClient;
use croupier_proto::v1::{FinishTaskRequest, GetTaskRequest};
use serde_json::json;
use tokio::task::JoinSet;

use crate::{announce_start, check_once_each, join, on_each};

const TRAINERS: usize = 64;

#[derive(clap::Args)]
pub struct Args {
    addr: String,
    /// Tasks in a pass. Each is one record.
    tasks: u64,
    #[arg(long, default_value_t = 1)]
    passes: u64,
    /// Files with a record in each chunk. Without them, the data set is a length.
    #[arg(long)]
    files: Option<String>,
    /// Call GetTask and FinishTask for each task, in place of the client library.
    #[arg(long, conflicts_with = "passes")]
    plain_calls: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let mut dataset = match &args.files {
        Some(files) => Dataset::files([files]),
        None => Dataset::length(args.tasks),
    };
    dataset.records_per_task = Some(1);
    let trainers = if args.plain_calls { 1 } else { TRAINERS };
    let clients = join(&args.addr, &dataset, trainers)?;
    let job = clients[0].status()?.name;

    announce_start();
    let began = Instant::now();
    let numbers = if args.plain_calls {
        call_for_each(&args.addr, &job)?
    } else {
        on_each(&clients, |_, client| read(client, args))?.concat()
    };
    let (count, seconds) = (args.tasks * args.passes, began.elapsed().as_secs_f64());
    println!("{}", json!({"count": count, "seconds": seconds}));

    ensure!(clients[0].status()?.pass == args.passes, "a pass is open");
    check_once_each(numbers, count)
}

/// Numbers the records on through the passes.
fn read(client: &Client, args: &Args) -> Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for pass in client.passes(args.passes) {
        let pass = pass?;
        for record in client.records(pass) {
            numbers.push(pass * args.tasks + record?.id);
        }
    }
    Ok(numbers)
}

#[tokio::main(flavor = "current_thread")]
async fn call_for_each(addr: &str, job: &str) -> Result<Vec<u64>> {
    let trainers = (0..TRAINERS).map(|_| poll(format!("http://{addr}"), job.to_owned()));
    let results = trainers.collect::<JoinSet<_>>().join_all().await;
    Ok(results.into_iter().collect::<Result<Vec<_>>>()?.concat())
}

async fn poll(url: String, job: String) -> Result<Vec<u64>> {
    let mut master = MasterClient::connect(url).await?;
    let trainer = uuid::Uuid::new_v4().to_string();
    let mut numbers = Vec::new();
    loop {
        let get = GetTaskRequest {
            job: job.clone(),
            trainer: trainer.clone(),
            wait_ms: 1000,
            ..Default::default()
        };
        let lease = match master.get_task(get).await.map_err(Error::from) {
            Ok(reply) => reply.into_inner().lease.context("no lease")?,
            Err(Error::NoMoreTasks(_)) => continue,
            Err(Error::PassFinished(_)) => return Ok(numbers),
            Err(error) => return Err(error.into()),
        };
        numbers.push(lease.span.context("no span")?.start);
        let finish = FinishTaskRequest {
            job: job.clone(),
            trainer: trainer.clone(),
            lease: lease.id,
            failure: String::new(),
        };
        master.finish_task(finish).await?;
    }
}
