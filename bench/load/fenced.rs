//! The rate that a master would reach with one etcd transaction for each change.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use etcd_client::{Client, Compare, CompareOp, Txn, TxnOp};
use serde_json::json;

const VALUE_BYTES: usize = 200;
const PERIOD: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    etcd: String,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: &Args) -> Result<()> {
    let mut etcd = Client::connect([&args.etcd], None).await?;
    let leader = format!("/fenced/{}", uuid::Uuid::new_v4());
    let elected = etcd.put(&*leader, "", None).await?;
    let revision = elected.header().context("no header")?.revision();
    crate::announce_start();
    let (began, mut count) = (Instant::now(), 0);
    while began.elapsed() < PERIOD {
        let fence = Compare::create_revision(&*leader, CompareOp::Equal, revision);
        let put = TxnOp::put("/fenced/value", [0; VALUE_BYTES], None);
        let answer = etcd.txn(Txn::new().when([fence]).and_then([put])).await?;
        ensure!(answer.succeeded(), "the fence did not hold");
        count += 1;
    }
    let seconds = began.elapsed().as_secs_f64();
    println!("{}", json!({"count": count, "seconds": seconds}));
    Ok(())
}
