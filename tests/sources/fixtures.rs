//! Files from other writers give their known digests through a master and a trainer.

use std::process::Command;

use croupier_proto::Error;
use croupier_proto::v1::{NextRecordRequest, SetDatasetRequest};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::s3::{master_on, trainer};
use super::s3_server::S3;
use crate::harness::{Launch, Master, croupier, fixtures, records_of};
use crate::ops::wire::{self, answer};

fn path(entry: &Value) -> &str {
    entry["path"].as_str().unwrap()
}

/// Only this dialect cannot be recognised.
fn format(entry: &Value) -> Option<&'static str> {
    (entry["dialect"] == "mlio").then_some("mlio")
}

#[track_caller]
fn assert_digest(entry: &Value, records: &[impl AsRef<[u8]>]) {
    let mut digest = Sha256::new();
    for record in records {
        digest.update((record.as_ref().len() as u64).to_le_bytes());
        digest.update(record);
    }
    assert_eq!(entry["records"], records.len(), "{}", path(entry));
    assert_eq!(
        entry["sha256"],
        hex::encode(digest.finalize()),
        "{}",
        path(entry)
    );
}

#[track_caller]
fn assert_read(mut read: Command, entry: &Value, location: &str, job: &str) {
    read.args([
        location,
        "--output",
        "hex",
        "--job",
        &format!("{job} {}", path(entry)),
    ]);
    let output = read
        .args(format(entry).map(|format| format!("--format={format}")))
        .run()
        .success();
    assert_digest(
        entry,
        &records_of(&output.stdout)
            .into_iter()
            .map(|(_, record)| record)
            .collect::<Vec<_>>(),
    );
}

#[test]
fn from_disk_and_over_grpc() {
    let Some((folder, entries)) = fixtures("fixtures from disk and over gRPC") else {
        return;
    };
    let mut launch = croupier("master --data-root");
    launch.arg(&folder);
    let master = Master::start_with(launch);
    let mut rpc = wire::connect(&master);
    for entry in &entries {
        let location = format!("{}/{}", folder.display(), path(entry));
        assert_read(master.command("read"), entry, &location, "direct");
        assert_read(
            master.command("read --via-master"),
            entry,
            &location,
            "relayed",
        );

        let format = format(entry).unwrap_or_default().into();
        answer(rpc.set_dataset(SetDatasetRequest {
            format,
            ..wire::files(path(entry), &location)
        }))
        .unwrap();
        let mut request = NextRecordRequest {
            job: path(entry).into(),
            trainer: wire::trainer_id(0),
            ..Default::default()
        };
        let mut records = Vec::new();
        loop {
            match answer(rpc.next_record(request.clone())) {
                Ok(batch) => {
                    records.extend(batch.records);
                    request.token = batch.token;
                }
                Err(Error::PassFinished(_)) => break assert_digest(entry, &records),
                Err(error) => panic!("{location}: {error}"),
            }
        }
    }
}

#[test]
fn from_s3() {
    let Some((folder, entries)) = fixtures("fixtures from S3") else {
        return;
    };
    let s3 = S3::start();
    let master = master_on(&s3, "--data-root s3://data");
    for entry in &entries {
        let url = s3.put(
            path(entry),
            std::fs::read(folder.join(path(entry))).unwrap(),
        );
        assert_read(trainer(&s3, &master, "read"), entry, &url, "direct");
        assert_read(
            trainer(&s3, &master, "read --via-master"),
            entry,
            &url,
            "relayed",
        );
    }
}
