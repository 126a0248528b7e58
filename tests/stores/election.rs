//! One leader at a time, and nothing written by any other.

use std::time::Duration;

use croupier_master::store::{Backend, Etcd, EtcdOptions, Store, StoreError};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::{contents, lead, lead_etcd, options, put, soon};
use crate::cluster::etcd::Servers;
use crate::cluster::proxy::Proxy;

/// Starts a second master, and returns once it names the first.
async fn standby(servers: &Servers) -> JoinHandle<Box<dyn Store>> {
    let options = EtcdOptions {
        advertise: "second:7070".into(),
        ..options(servers.urls())
    };
    let (hint, mut hints) = watch::channel(None);
    let mut etcd = Etcd::new(options).unwrap();
    let standby = tokio::spawn(async move { etcd.lead(&hint).await.unwrap() });
    let names_first = hints.wait_for(|leader| leader.as_deref() == Some("first:7070"));
    soon(names_first).await.unwrap();
    standby
}

fn short_lease(endpoints: Vec<String>) -> EtcdOptions {
    EtcdOptions {
        lease_ttl: Duration::from_secs(5),
        ..options(endpoints)
    }
}

#[tokio::test]
async fn a_standby_leads_once_the_leader_resigns() {
    let servers = Servers::start(1);
    let mut first = lead_etcd(options(servers.urls())).await;
    let second = standby(&servers).await;
    first.write(vec![put("a", "1")]).await.unwrap();
    assert!(!second.is_finished());
    first.resign().await;
    let mut second = soon(second).await.unwrap();
    assert_eq!(second.load().await.unwrap(), contents(&[("a", "1")]));
}

#[tokio::test]
async fn masters_that_start_together_take_turns() {
    let servers = Servers::start(1);
    let mut masters = tokio::task::JoinSet::new();
    for _ in 0..6 {
        let options = options(servers.urls());
        masters.spawn(async move {
            let mut store = lead_etcd(options).await;
            let seen = store.load().await.unwrap().len();
            store.write(vec![put(&seen.to_string(), "")]).await.unwrap();
            store.resign().await;
            seen
        });
    }
    let mut seen = soon(masters.join_all()).await;
    seen.sort();
    assert_eq!(seen, [0, 1, 2, 3, 4, 5]);
}

#[tokio::test]
async fn a_leader_that_does_not_know_it_was_replaced_reads_and_writes_nothing() {
    let servers = Servers::start(1);
    for tries_to_write in [true, false] {
        let mut old = lead_etcd(options(servers.urls())).await;
        servers.ctl(&["del", "/test/@leader"]);
        assert!(old.is_leading());
        let refusal = match tries_to_write {
            true => old.write(vec![put("a", "stale")]).await,
            false => old.load().await.map(drop),
        };
        assert!(matches!(refusal, Err(StoreError::TermEnded(_))));
        assert!(!old.is_leading());
    }
    assert_eq!(servers.keys("/test/@state/"), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_leader_notices_that_its_lease_or_its_key_is_gone() {
    let servers = Servers::start(1);
    // Renewed every 4 s, so an end within 15 s is no expiry.
    let options = EtcdOptions {
        lease_ttl: Duration::from_secs(20),
        ..options(servers.urls())
    };
    let mut etcd = Etcd::new(options).unwrap();
    for revokes in [true, false] {
        let mut store = lead(&mut etcd).await;
        let lease = &servers.json(&["get", "/test/@leader"])["kvs"][0]["lease"];
        match revokes {
            true => servers.ctl(&["lease", "revoke", &format!("{:x}", lease.as_u64().unwrap())]),
            false => servers.ctl(&["del", "/test/@leader"]),
        };
        soon(store.ended().cancelled()).await;
        let cause = store.write(vec![]).await.unwrap_err().to_string();
        assert!(cause.contains("no longer names this master"), "{cause}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_is_cut_off_stops_before_the_next_one_starts() {
    let servers = Servers::start(1);
    let proxy = Proxy::to(servers.address(0));
    let mut etcd = Etcd::new(short_lease(vec![proxy.url()])).unwrap();
    let mut first = lead(&mut etcd).await;
    let second = standby(&servers).await;
    proxy.cut();
    let ended = first.ended();
    let stale = tokio::spawn(async move { first.write(vec![put("a", "stale")]).await });
    let mut second = soon(second).await.unwrap();
    assert!(ended.is_cancelled());
    assert!(matches!(stale.await, Ok(Err(StoreError::TermEnded(_)))));

    second.write(vec![put("a", "new")]).await.unwrap();
    proxy.deliver_late();
    second.resign().await;
    proxy.mend();
    let state = lead(&mut etcd).await.load().await.unwrap();
    assert_eq!(state, contents(&[("a", "new")]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_member_does_not_cost_an_idle_leader_its_term() {
    let mut servers = Servers::start(3);
    let follower = (servers.leader() + 1) % 3;
    let mut urls = servers.urls();
    urls.rotate_left(follower);
    let mut store = lead_etcd(short_lease(urls)).await;
    servers.signal(follower, crate::harness::Signal::SIGSTOP);
    // Longer than the lease, which only a renewal through another member can outlast.
    tokio::time::sleep(Duration::from_secs(7)).await;
    assert!(store.is_leading());
    store.write(vec![put("a", "1")]).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_connection_to_the_only_url_does_not_cost_an_idle_leader_its_term() {
    let servers = Servers::start(1);
    let proxy = Proxy::to(servers.address(0));
    let mut store = lead_etcd(short_lease(vec![proxy.url()])).await;
    proxy.hold_requests();
    // Longer than the lease, which only a renewal over a new connection can outlast.
    tokio::time::sleep(Duration::from_secs(7)).await;
    assert!(store.is_leading());
    store.write(vec![put("a", "1")]).await.unwrap();
}

#[tokio::test]
async fn prefixes_that_overlap_share_neither_state_nor_leader() {
    let servers = Servers::start(1);
    let under = |prefix: &str| EtcdOptions {
        prefix: prefix.into(),
        ..options(servers.urls())
    };
    let mut stores = Vec::new();
    for prefix in ["/", "/a", "/ab", "/a/state", "/a/b/", "a"] {
        let mut store = lead_etcd(under(prefix)).await;
        store.write(vec![put("owner", prefix)]).await.unwrap();
        stores.push((prefix, store));
    }
    for (prefix, mut store) in stores {
        assert_eq!(store.load().await.unwrap(), contents(&[("owner", prefix)]));
        store.resign().await;
    }
    let state = lead_etcd(under("/a/")).await.load().await.unwrap();
    assert_eq!(state, contents(&[("owner", "/a")]));
}
