//! What both stores promise. Each case runs against each.

use croupier_master::store::{
    Backend, Contents, Embedded, Etcd, MAX_WRITE_BYTES, MAX_WRITE_OPS, Op,
};
use tempfile::TempDir;

use super::{contents, lead, options, put};
use crate::cluster::etcd::Servers;

/// Starts a master on the same state.
type Open<'a> = &'a dyn Fn() -> Box<dyn Backend>;

macro_rules! on_both_stores {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            use super::*;

            #[tokio::test]
            async fn embedded() {
                let dir = TempDir::new().unwrap();
                $case(&|| Box::new(Embedded::open(dir.path()).unwrap())).await;
            }

            #[tokio::test]
            async fn etcd() {
                let servers = Servers::start(1);
                $case(&|| Box::new(Etcd::new(options(servers.urls())).unwrap())).await;
            }
        }
    )*};
}

on_both_stores!(
    the_next_master_loads_what_was_written,
    a_deletion_takes_exactly_its_prefix,
    the_largest_writes_fit_and_load,
    a_master_that_resigned_can_lead_again,
);

async fn the_next_master_loads_what_was_written(open: Open<'_>) {
    let mut store = lead(&mut *open()).await;
    assert_eq!(store.load().await.unwrap(), contents(&[]));
    let first = vec![put("a", "1"), put("b", "2"), put("empty", "")];
    store.write(first).await.unwrap();
    store.write(vec![]).await.unwrap();
    store.write(vec![put("a", "\0\n")]).await.unwrap();
    let expected = contents(&[("a", "\0\n"), ("b", "2"), ("empty", "")]);
    assert_eq!(store.load().await.unwrap(), expected);
    store.resign().await;

    assert_eq!(lead(&mut *open()).await.load().await.unwrap(), expected);
}

async fn a_deletion_takes_exactly_its_prefix(open: Open<'_>) {
    let mut store = lead(&mut *open()).await;
    let keys = ["j", "j.", "j/", "j/1", "j/~/x", "j0", "k/1"];
    let write = keys.map(|key| put(key, "v")).into();
    store.write(write).await.unwrap();
    let delete = |prefix: &str| Op::DeletePrefix(prefix.into());
    let write = vec![delete("j/"), put("new", "v"), delete("absent")];
    store.write(write).await.unwrap();
    let left: Vec<_> = store.load().await.unwrap().into_keys().collect();
    assert_eq!(left, ["j", "j.", "j0", "k/1", "new"]);

    store.write(vec![delete("")]).await.unwrap();
    store.write(vec![put("a", "1")]).await.unwrap();
    assert_eq!(store.load().await.unwrap(), contents(&[("a", "1")]));
}

/// Many small values and then large ones, which is the worst order for a paged load.
async fn the_largest_writes_fit_and_load(open: Open<'_>) {
    let mut store = lead(&mut *open()).await;
    let mut expected = Contents::new();
    let small = [(MAX_WRITE_OPS, 8); 15].into_iter();
    let large = [(MAX_WRITE_OPS, MAX_WRITE_BYTES / MAX_WRITE_OPS)].into_iter();
    for (count, bytes) in small.chain(large).chain([(1, MAX_WRITE_BYTES); 6]) {
        let mut write = Vec::new();
        for _ in 0..count {
            let key = format!("{:064}", expected.len());
            let value = vec![expected.len() as u8; bytes];
            write.push(put(&key, value.clone()));
            expected.insert(key, value);
        }
        store.write(write).await.unwrap();
    }
    store.resign().await;

    assert!(lead(&mut *open()).await.load().await.unwrap() == expected);
}

async fn a_master_that_resigned_can_lead_again(open: Open<'_>) {
    let mut backend = open();
    let mut store = lead(&mut *backend).await;
    store.write(vec![put("a", "1")]).await.unwrap();
    let ended = store.ended();
    assert!(store.is_leading() && !ended.is_cancelled());
    store.resign().await;
    assert!(ended.is_cancelled());

    let mut store = lead(&mut *backend).await;
    assert!(store.is_leading());
    store.write(vec![put("b", "2")]).await.unwrap();
    let expected = contents(&[("a", "1"), ("b", "2")]);
    assert_eq!(store.load().await.unwrap(), expected);
}
