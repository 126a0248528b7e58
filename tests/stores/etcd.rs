//! An etcd that loses answers, loses members, fills up or asks for credentials.

use std::time::Duration;

use croupier_master::store::{Etcd, EtcdOptions, MAX_WRITE_BYTES, Op, StoreError};

use super::{assert_fatal, contents, lead_etcd, options, put, soon, try_lead};
use crate::cluster::etcd::Servers;
use crate::cluster::masters::{ENDLESS_LEASE, LEADER_KEY, on_etcd, wait_for_log};
use crate::cluster::proxy::Proxy;
use crate::harness::Port;

#[tokio::test]
async fn a_write_whose_reply_is_lost_takes_effect_once() {
    let servers = Servers::start(1);
    let proxy = Proxy::to(servers.address(0));
    let mut store = lead_etcd(options(vec![proxy.url()])).await;
    let before = servers.revision();
    proxy.lose_replies();
    soon(store.write(vec![put("a", "1")])).await.unwrap();
    assert_eq!(servers.revision(), before + 1);
    store.write(vec![put("b", "2")]).await.unwrap();
    let expected = contents(&[("a", "1"), ("b", "2")]);
    assert_eq!(store.load().await.unwrap(), expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_try_that_arrives_after_later_writes_changes_nothing() {
    let servers = Servers::start(1);
    let proxy = Proxy::to(servers.address(0));
    let mut store = lead_etcd(options(vec![proxy.url()])).await;
    proxy.hold_requests();
    soon(store.write(vec![put("a", "old")])).await.unwrap();
    store.write(vec![put("a", "new")]).await.unwrap();
    proxy.deliver_late();
    assert_eq!(store.load().await.unwrap(), contents(&[("a", "new")]));
}

#[tokio::test]
async fn a_write_that_is_given_up_ends_the_term() {
    let servers = Servers::start(1);
    let proxy = Proxy::to(servers.address(0));
    let mut store = lead_etcd(options(vec![proxy.url()])).await;
    proxy.lose_replies();
    let given_up = tokio::time::timeout(Duration::ZERO, store.write(vec![put("a", "1")])).await;
    assert!(given_up.is_err());
    let next = store.write(vec![put("b", "2")]).await;
    assert!(matches!(next, Err(StoreError::TermEnded(_))));
}

#[tokio::test]
async fn writes_go_on_through_the_loss_of_each_member_and_of_all() {
    let mut servers = Servers::start(3);
    let mut urls = servers.urls();
    let nobody = Port::reserve();
    urls.insert(0, nobody.addr());
    let mut store = lead_etcd(options(urls)).await;
    for member in 0..3 {
        servers.kill(member);
        let write = store.write(vec![put(&member.to_string(), "")]);
        soon(write).await.unwrap();
        servers.start_all();
    }
    servers.kill_all();
    let restart = tokio::task::spawn_blocking(move || {
        servers.start_all();
        servers
    });
    soon(store.write(vec![put("all", "")])).await.unwrap();
    let _servers = restart.await.unwrap();
    let keys: Vec<_> = store.load().await.unwrap().into_keys().collect();
    assert_eq!(keys, ["0", "1", "2", "all"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn large_values_behind_many_small_ones_load_without_a_warning() {
    let servers = Servers::start(1);
    let under_default = EtcdOptions {
        prefix: "/croupier".into(),
        ..options(servers.urls())
    };
    let mut master = on_etcd(&servers.urls(), ENDLESS_LEASE);
    wait_for_log(&mut master, "this master leads");
    master.kill();
    servers.ctl(&["del", LEADER_KEY]);
    // Orphans are loaded like any other key, and need no data files. The pages exceed 64 MiB.
    let mut store = lead_etcd(under_default).await;
    for first in [0, 80] {
        let entries = (first..first + 80).map(|entry| put(&format!("journal/9/{entry}/0"), ""));
        store.write(entries.collect()).await.unwrap();
    }
    for page in 0..280 {
        let page = put(&format!("plan/9/{page}"), vec![0; 250 << 10]);
        store.write(vec![page]).await.unwrap();
    }
    store.resign().await;
    master.restart();
    wait_for_log(&mut master, "this master leads");
    let log = master.process().stderr();
    assert!(!log.contains("cannot be used"), "{log}");
}

#[tokio::test]
async fn limits_below_the_defaults_are_named() {
    let servers = Servers::with_flags(1, &["--max-request-bytes=9999", "--max-txn-ops=9"]);
    let many = (0..20).map(|n| Op::DeletePrefix(format!("{n}/"))).collect();
    let large = |bytes| vec![put("a", vec![0; bytes])];
    for write in [many, large(20_000), large(MAX_WRITE_BYTES)] {
        let mut store = lead_etcd(options(servers.urls())).await;
        assert_fatal(soon(store.write(write)).await, "--max-request-bytes");
    }
}

#[tokio::test]
async fn a_user_needs_only_its_prefix_and_outlasts_its_token() {
    let servers = Servers::with_flags(1, &["--bcrypt-cost=4"]);
    let as_user = |password: &str, prefix: &str| EtcdOptions {
        user: Some(("croupier".into(), password.into())),
        prefix: prefix.into(),
        ..options(servers.urls())
    };
    let mut store = lead_etcd(as_user("secret", "/test")).await;
    for command in [
        "user add root:root",
        "user grant-role root root",
        "user add croupier:secret",
        "role add croupier",
        "role grant-permission croupier --prefix readwrite /test/",
        "user grant-role croupier croupier",
        "auth enable",
    ] {
        servers.ctl(&command.split(' ').collect::<Vec<_>>());
    }
    soon(store.write(vec![put("a", "1")])).await.unwrap();
    // Turning authentication off and on voids every token.
    servers.ctl(&["--user=root:root", "auth", "disable"]);
    servers.ctl(&["auth", "enable"]);
    soon(store.write(vec![put("b", "2")])).await.unwrap();
    store.resign().await;
    let mut store = lead_etcd(as_user("secret", "/test")).await;
    assert_eq!(store.load().await.unwrap().len(), 2);

    for (options, advice) in [
        (as_user("wrong", "/test"), "Check --etcd-user"),
        (as_user("secret", "/other"), "readwrite permission"),
        (options(servers.urls()), "Give --etcd-user"),
    ] {
        assert_fatal(try_lead(&mut Etcd::new(options).unwrap()).await, advice);
    }
}

#[test]
fn bad_options_name_their_flag() {
    let refused = |change: &dyn Fn(&mut EtcdOptions), expected| {
        let mut options = options(vec!["https://127.0.0.1:1".into()]);
        change(&mut options);
        assert_fatal(Etcd::new(options), expected);
    };
    for url in [
        "", "ftp://a", "http://", "a b", "a:port", "a:99999", "a:1/v3", "u:p@a:1",
    ] {
        refused(&|options| options.endpoints = vec![url.into()], "--etcd ");
    }
    for prefix in ["", "/a/@state"] {
        refused(&|options| options.prefix = prefix.into(), "--etcd-prefix");
    }
    for ttl in [0, 1500, u64::MAX].map(Duration::from_millis) {
        refused(&|options| options.lease_ttl = ttl, "--lease-ttl");
    }
    for file in ["absent.pem", "Cargo.toml"] {
        refused(
            &|options| options.ca_file = Some(file.into()),
            "--etcd-cacert",
        );
    }
}
