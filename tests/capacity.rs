//! Large jobs fit an etcd with default limits, and no key stays longer than it is needed.

use std::collections::BTreeSet;

use croupier_client::Position;
use tempfile::TempDir;

use crate::cluster::data::{DISTINCT_FILES, one_record_chunks};
use crate::cluster::etcd::Servers;
use crate::cluster::masters::{ENDLESS_LEASE, LEADER_KEY, MOST_KEYS, Pair, STATE_KEYS, on_etcd};
use crate::cluster::proxy::Proxy;
use crate::cluster::trainers::{client, client_of, numbers};
use crate::harness::{Launch, Signal, wait_until};

fn survives_a_failover(files: u64, records_per_file: u64) {
    let data = TempDir::new().unwrap();
    let dataset = one_record_chunks(data.path(), files, records_per_file);
    let mut pair = Pair::start(Servers::start(1), ENDLESS_LEASE);
    let trainer = client(&pair.addr());
    trainer.set_dataset(&dataset).unwrap();
    let info = trainer.dataset().unwrap();
    assert_eq!((info.files, info.tasks), (files, files * records_per_file));

    let mut seen = BTreeSet::new();
    let mut read = |count| {
        for record in trainer.records(0).take(count).map(Result::unwrap) {
            let original = record.id % (DISTINCT_FILES * records_per_file);
            assert_eq!(*record.data, original.to_le_bytes());
            assert!(seen.insert(record.id), "record {} came twice", record.id);
        }
    };
    read(500);
    let leader = pair.leader();
    pair.masters[leader].process().signal(Signal::SIGTERM);
    pair.masters[leader].process().wait().success();
    read(500);
    trainer.commit().unwrap();
    let status = trainer.status().unwrap();
    assert_eq!((status.done, status.dataset), (1000, Some(info)));

    assert!(trainer.delete_job().unwrap());
    wait_until("the plan to go", || plans(&pair.etcd) == 0);
}

/// How many jobs have a plan in etcd, whole or in part.
fn plans(etcd: &Servers) -> usize {
    let keys = etcd.keys(&format!("{STATE_KEYS}plan/"));
    keys.iter()
        .map(|key| key.rsplit_once('/').unwrap().0)
        .collect::<BTreeSet<_>>()
        .len()
}

#[test]
fn a_million_tasks() {
    survives_a_failover(100, 10_000);
}

#[test]
fn a_hundred_thousand_files() {
    survives_a_failover(100_000, 1);
}

#[test]
fn a_crash_while_a_job_is_being_stored_leaves_no_key_behind() {
    let data = TempDir::new().unwrap();
    let dataset = one_record_chunks(data.path(), 30, 10_000);
    let etcd = Servers::start(1);
    let proxy = Proxy::to(etcd.address(0));
    let mut master = on_etcd(&[proxy.url()], ENDLESS_LEASE);
    let other = client_of(&master.addr(), "other");
    other.set_dataset(&numbers(10, 1)).unwrap();

    // Room for one write of the plan, and not for two.
    proxy.cut_after(1_200_000);
    let submit = master.command("job submit").args(&dataset.patterns).start();
    wait_until("the cut", || proxy.is_cut());
    master.kill();
    drop(submit);
    wait_until("a part of the plan", || plans(&etcd) == 2);

    proxy.mend();
    etcd.ctl(&["del", LEADER_KEY]);
    master.restart();
    let jobs = other.master_status(None).unwrap().jobs;
    assert_eq!(
        jobs.iter().map(|job| &job.name).collect::<Vec<_>>(),
        ["other"]
    );
    assert_eq!(plans(&etcd), 1);
}

#[test]
fn the_count_of_keys_stays_level() {
    let etcd = Servers::start(1);
    let master = on_etcd(&etcd.urls(), ENDLESS_LEASE);
    let trainer = client(&master.addr());
    trainer.set_dataset(&numbers(20_000, 10)).unwrap();
    // Each snapshot starts a generation, and must take the last one's keys with it.
    let mut generation = 0;
    for pass in 0..1000 {
        // A position full of gaps makes a large entry, so that snapshots come soon.
        let mut position = Position::new(&trainer.dataset().unwrap(), pass);
        (0..10_000).for_each(|half| position.insert(2 * half..2 * half + 1));
        assert_eq!(trainer.restore(&position), Ok(pass));
        assert_eq!(
            trainer.records(pass).take(50).map(Result::unwrap).count(),
            50
        );
        let keys = etcd.keys(STATE_KEYS);
        assert!(
            keys.len() < MOST_KEYS,
            "{} keys after pass {pass}",
            keys.len()
        );
        let generations: BTreeSet<u64> = keys.iter().filter_map(|key| generation_of(key)).collect();
        assert_eq!(generations.len(), 1, "{generations:?}");
        generation = generations.into_iter().sum();
        if generation >= 2 {
            break;
        }
    }
    assert!(generation >= 2);
}

fn generation_of(key: &str) -> Option<u64> {
    let mut parts = key.strip_prefix(STATE_KEYS)?.split('/');
    parts
        .next()
        .filter(|kind| ["snapshot", "journal"].contains(kind))?;
    parts.next()?.parse().ok()
}
