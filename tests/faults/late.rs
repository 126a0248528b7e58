//! Trainers that are cut off or slow, and commit what was taken from them.

use std::thread;

use croupier_client::{Batch, Client, Dataset, Options};

use super::{REST, ledger, take};
use crate::cluster::proxy::Proxy;
use crate::harness::*;

fn worker(addr: String) -> Client {
    let mut options = Options::default();
    (options.addr, options.job, options.auto_commit) = (addr, "default".into(), false);
    Client::new(options).unwrap()
}

fn next_batch(client: &Client, size: usize) -> Batch {
    client.batches(0, size).next().unwrap().unwrap()
}

#[test]
fn what_a_trainer_read_while_it_was_cut_off_does_not_repeat() {
    let master = Master::start("--trainer-timeout 1s");
    let proxy = Proxy::to(master.addr().parse().unwrap());
    let client = Client::connect(proxy.address().to_string(), "default").unwrap();
    client.set_dataset(&Dataset::length(12_000)).unwrap();
    let mut read = take(&client, 0, 1);
    proxy.cut();
    master.wait_for_job("the timeout", |job| job.pending == 0);
    while let Some(id) = client.take_ready(0, |id, _| id) {
        read.push(id);
    }
    assert!(read.len() > 1);
    proxy.mend();
    assert!(client.commit().unwrap());
    read.extend(take(&client, 0, REST));
    assert_each_once(&read, 12_000);
    assert_eq!(master.status().ledgers[0].redealt, 0);
}

#[test]
fn of_two_workers_with_one_batch_only_the_first_to_commit_is_told_yes() {
    for slow_is_first in [true, false] {
        let master = Master::start("--task-timeout 1s");
        let (slow, other) = (worker(master.addr()), worker(master.addr()));
        slow.set_dataset(&Dataset::length(4)).unwrap();
        let mut holders = [&slow, &other].map(|client| (client, next_batch(client, 4)));
        assert_eq!(holders[0].1.ids(), holders[1].1.ids());
        holders.rotate_left(usize::from(!slow_is_first));
        let [(first, winning), (second, losing)] = &holders;
        assert!(first.commit_batch(winning).unwrap());
        assert!(!second.commit_batch(losing).unwrap());
        assert_eq!(second.uncounted(losing), [0, 1, 2, 3]);
        assert_eq!(ledger(&master, 0), (4, 0, 0));
    }
}

#[test]
fn workers_that_race_are_told_yes_once_for_each_record() {
    let master = Master::start("--task-timeout 1s");
    master.client().set_dataset(&Dataset::length(400)).unwrap();
    let stuck = worker(master.addr());
    let held = next_batch(&stuck, 400);
    let work = || {
        let (client, mut counted) = (worker(master.addr()), Vec::<u64>::new());
        for batch in client.batches(0, 7) {
            let batch = batch.unwrap();
            client.commit_batch(&batch).unwrap();
            let uncounted = client.uncounted(&batch);
            counted.extend(batch.ids().iter().filter(|id| !uncounted.contains(id)));
        }
        counted
    };
    let counted = thread::scope(|scope| {
        let others = [scope.spawn(work), scope.spawn(work)];
        master.wait_for_job("another's commit", |job| job.done > 0 || job.pass > 0);
        assert!(!stuck.commit_batch(&held).unwrap());
        let uncounted = stuck.uncounted(&held);
        let ids = held.ids().iter().copied();
        let mut counted: Vec<u64> = ids.filter(|id| !uncounted.contains(id)).collect();
        counted.extend(others.into_iter().flat_map(|other| other.join().unwrap()));
        counted
    });
    assert_each_once(&counted, 400);
}
