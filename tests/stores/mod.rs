//! The two stores, through the interface that the master uses.

mod election;
mod embedded;
mod etcd;
mod names;
mod suite;

use std::time::Duration;

use croupier_master::store::{Backend, Contents, Etcd, EtcdOptions, Op, Store, StoreError};
use tokio::sync::watch;

fn put(key: &str, value: impl Into<Vec<u8>>) -> Op {
    Op::Put(key.into(), value.into())
}

fn contents(entries: &[(&str, &str)]) -> Contents {
    let entry = |&(key, value): &(&str, &str)| (key.into(), value.into());
    entries.iter().map(entry).collect()
}

/// The lease is so long that a term ends only when a test ends it.
fn options(endpoints: Vec<String>) -> EtcdOptions {
    EtcdOptions {
        endpoints,
        prefix: "/test".into(),
        lease_ttl: Duration::from_secs(600),
        advertise: "first:7070".into(),
        ..EtcdOptions::default()
    }
}

async fn soon<T>(work: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(Duration::from_secs(90), work).await;
    outcome.expect("it took too long")
}

async fn try_lead(backend: &mut dyn Backend) -> Result<Box<dyn Store>, StoreError> {
    soon(backend.lead(&watch::Sender::new(None))).await
}

async fn lead(backend: &mut dyn Backend) -> Box<dyn Store> {
    try_lead(backend).await.unwrap()
}

async fn lead_etcd(options: EtcdOptions) -> Box<dyn Store> {
    lead(&mut Etcd::new(options).unwrap()).await
}

#[track_caller]
fn assert_fatal<T>(outcome: Result<T, StoreError>, expected: &str) {
    match outcome {
        Err(StoreError::Fatal(text)) => assert!(text.contains(expected), "{text}"),
        Err(other) => panic!("not fatal: {other}"),
        Ok(_) => panic!("accepted, where the error should say {expected:?}"),
    }
}
