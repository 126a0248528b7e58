//! A named job, from which a group leases its work.

use std::thread;

use croupier_client::Client;

use super::*;
use crate::cluster::proxy::Proxy;
use crate::faults::{REST, ledger, take};
use crate::harness::*;

const STEP: u64 = 10;
/// No lease is lost to a slow machine.
const PATIENT: &str = "--trainer-timeout 1h";

impl Ranks {
    /// Lays lanes over a grant, and says whether it is all that is left. `None` after the pass.
    fn acquire(&mut self, pass: u64) -> Option<bool> {
        let grant = self.job().acquire(pass, 1).unwrap()?;
        let start = self.job().position().unwrap();
        self.follow(start, Lanes::new(&grant.offsets, LANES), 0);
        Some(grant.is_all)
    }

    /// Consumes the rest of its grant, less what others ask for.
    fn finish_grant(&mut self) -> Vec<u64> {
        let (mut ids, mut end) = (Vec::new(), self.lanes.records());
        while self.cursor < end {
            if let Some(others) = self.job().share_request() {
                let share = (end - self.cursor).div_ceil(u64::from(others) + 1);
                end = self.cursor + if others == 0 { 0 } else { share };
                self.job().keep_until(end);
            }
            ids.extend(self.consume(STEP.min(end - self.cursor)));
        }
        self.job().pause(self.cursor);
        // What it handed back is no longer its own.
        self.cursor = self.lanes.records();
        ids
    }

    fn finish_pass(&mut self, pass: u64) -> Vec<u64> {
        let mut ids = self.finish_grant();
        while self.acquire(pass).is_some() {
            ids.extend(self.finish_grant());
        }
        ids
    }
}

/// A group that holds all of pass 0, and the 100 ids that the master knows it to have consumed.
fn under_way(options: Options) -> (Ranks, Vec<u64>) {
    let mut ranks = Ranks::join(options, true);
    assert_eq!(ranks.acquire(0), Some(true));
    let ids = ranks.consume(100);
    assert_eq!(ranks.job().position().unwrap().consumed(), 100);
    (ranks, ids)
}

fn behind_a_proxy(master: &Master) -> (Proxy, Options) {
    let (proxy, mut options) = (Proxy::to(master.addr().parse().unwrap()), master.options());
    options.addr = proxy.address().to_string();
    (proxy, options)
}

#[test]
fn a_group_goes_on_where_the_last_one_closed() {
    let master = Master::start(PATIENT);
    let (mut first, mut ids) = under_way(master.options());
    ids.extend(first.consume(33));
    first.job().close().unwrap();
    let job = master.status();
    assert_eq!((job.done, job.todo, job.trainers.len()), (133, 867, 0));

    let mut second = Ranks::join(master.options(), true);
    assert_eq!(second.acquire(0), Some(true));
    ids.extend(second.finish_pass(0));
    assert_each_once(&ids, RECORDS);
    assert_each_once(&second.finish_pass(1), RECORDS);
    assert_eq!(master.status().ledgers[0].redealt, 0);
}

#[test]
fn a_group_skips_the_rest_of_a_pass_and_restores_its_job() {
    let master = Master::start(PATIENT);
    let (mut ranks, mut ids) = under_way(master.options());
    let saved = ranks.job().position().unwrap();
    ranks.consume(50);
    ranks.job().end_pass().unwrap();
    assert_eq!(ledger(&master, 0), (150, 0, 850));

    assert_eq!(ranks.job().restore(&saved), Ok(saved));
    assert_eq!(ranks.acquire(0), Some(true));
    ids.extend(ranks.finish_pass(0));
    assert_each_once(&ids, RECORDS);
}

#[test]
fn a_master_restart_repeats_nothing() {
    let mut master = Master::start(PATIENT);
    let (mut ranks, mut ids) = under_way(master.options());
    master.kill();
    ids.extend(ranks.consume(200));
    master.restart();
    assert_eq!(ranks.job().position().unwrap().consumed(), 300);
    assert_eq!(ranks.job().share_request(), None);
    ids.extend(ranks.finish_pass(0));
    assert_each_once(&ids, RECORDS);
    assert_eq!(master.status().ledgers[0].redealt, 0);
}

fn assert_shares_with(other: fn(Options) -> Vec<u64>) {
    let master = Master::start(PATIENT);
    let (mut ranks, mut ids) = under_way(master.options());
    let options = master.options();
    let other = thread::spawn(move || other(options));
    assert_eq!(wait_for("the request", || ranks.job().share_request()), 1);
    ranks.job().keep_until(550);
    master.wait_for_job("the other's records", |job| job.done > 100);
    ids.extend(ranks.consume(450));
    ranks.job().pause(550);
    while ranks.acquire(0).is_some() {
        ids.extend(ranks.finish_grant());
    }
    ids.extend(other.join().unwrap());
    assert_each_once(&ids, RECORDS);
    assert_eq!(master.status().ledgers[0].redealt, 0);
}

#[test]
fn a_group_shares_with_a_client() {
    assert_shares_with(|options| take(&Client::new(options).unwrap(), 0, REST));
}

#[test]
fn a_group_shares_with_another_group() {
    assert_shares_with(|options| Ranks::join(options, true).finish_pass(0));
}

#[test]
fn groups_and_a_client_that_race_read_each_record_once() {
    const PASSES: u64 = 4;
    let master = Master::start(PATIENT);
    let client = master.client();
    client.set_dataset(&dataset()).unwrap();
    let read = thread::scope(|scope| {
        let [first, second] = [(); 2].map(|()| {
            let mut ranks = Ranks::join(master.options(), true);
            scope.spawn(move || Vec::from_iter((0..PASSES).map(|pass| ranks.finish_pass(pass))))
        });
        let own = Vec::from_iter((0..PASSES).map(|pass| take(&client, pass, REST)));
        [own, first.join().unwrap(), second.join().unwrap()]
    });
    for pass in 0..PASSES as usize {
        let ids = read.each_ref().map(|passes| passes[pass].clone());
        assert_each_once(&ids.concat(), RECORDS);
    }
}

#[test]
fn a_paused_group_gives_up_all_but_the_batch_in_hand() {
    let master = Master::start(PATIENT);
    let (mut ranks, mut ids) = under_way(master.options());
    ranks.job().pause(100 + STEP);
    let client = master.client();
    ids.extend(take(&client, 0, 890));
    client.close().unwrap();
    assert_eq!(master.status().pending, STEP);
    ids.extend(ranks.consume(STEP));
    assert_eq!(ranks.acquire(0), None);
    assert_each_once(&ids, RECORDS);
}

#[test]
fn a_lost_lease_that_nobody_took_comes_back_unnoticed() {
    let master = Master::start("--trainer-timeout 3s");
    let (proxy, options) = behind_a_proxy(&master);
    let (mut ranks, mut ids) = under_way(options);
    proxy.cut();
    master.wait_for_job("the timeout", |job| job.pending == 0);
    ids.extend(ranks.consume(200));
    proxy.mend();
    assert_eq!(ranks.job().position().unwrap().consumed(), 300);
    assert_eq!(ranks.job().share_request(), None);
    ids.extend(ranks.finish_pass(0));
    assert_each_once(&ids, RECORDS);
}

#[test]
fn a_lost_lease_that_another_read_from_stops_the_group() {
    let master = Master::start("--trainer-timeout 3s");
    let (proxy, options) = behind_a_proxy(&master);
    let (mut ranks, mut ids) = under_way(options);
    proxy.cut();
    let client = master.client();
    ids.extend(take(&client, 0, 50));
    client.close().unwrap();
    proxy.mend();
    assert_eq!(wait_for("the news", || ranks.job().share_request()), 0);
    ids.extend(ranks.finish_pass(0));
    assert_each_once(&ids, RECORDS);
    assert_eq!(ledger(&master, 0), (RECORDS, 0, 0));
}

#[test]
fn a_restore_by_another_stops_the_group_and_voids_its_progress() {
    let master = Master::start(PATIENT);
    let (mut ranks, _) = under_way(master.options());
    master.client().restore(&ranks.position(0, 0..0)).unwrap();
    ranks.consume(20);
    assert_eq!(wait_for("the news", || ranks.job().share_request()), 0);
    assert_each_once(&ranks.finish_pass(0), RECORDS);
}

#[test]
fn a_group_that_dies_fails_no_record() {
    let master = Master::start("--trainer-timeout 3s --max-failures 1");
    let (proxy, options) = behind_a_proxy(&master);
    let (mut ranks, mut ids) = under_way(options);
    ids.extend(ranks.consume(899));
    assert_eq!(ranks.job().position().unwrap().consumed(), 999);
    proxy.cut();
    ids.extend(take(&master.client(), 0, REST));
    assert_each_once(&ids, RECORDS);
    assert_eq!(ledger(&master, 0), (RECORDS, 0, 0));
}
