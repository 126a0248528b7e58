//! Masters that keep their state in etcd.

use super::etcd::Servers;
use crate::harness::{Master, wait_for, wait_until};

pub const LEADER_KEY: &str = "/croupier/@leader";
pub const STATE_KEYS: &str = "/croupier/@state/";
/// A small job never needs more: a snapshot replaces the journal before then.
pub const MOST_KEYS: usize = 4200;
/// Longer than any test waits, so a change of leader cannot come from its expiry.
pub const ENDLESS_LEASE: &str = "--lease-ttl=10m";

pub fn on_etcd(urls: &[String], flags: &str) -> Master {
    Master::start(&format!("--etcd {} {flags}", urls.join(",")))
}

#[track_caller]
pub fn wait_for_log(master: &mut Master, text: &str) {
    wait_until(&format!("{text:?} in the master's log"), || {
        master.process().stderr().contains(text)
    });
}

/// A leader and its standby.
pub struct Pair {
    pub masters: [Master; 2],
    pub etcd: Servers,
}

impl Pair {
    pub fn start(etcd: Servers, flags: &str) -> Pair {
        let masters = [(); 2].map(|()| on_etcd(&etcd.urls(), flags));
        Pair { masters, etcd }
    }

    pub fn addr(&self) -> String {
        self.masters.each_ref().map(Master::addr).join(",")
    }

    /// Which of them etcd names as the leader.
    pub fn leader(&self) -> usize {
        wait_for("a leader", || {
            let leader = self.etcd.get(LEADER_KEY);
            self.masters
                .iter()
                .position(|master| master.addr() == leader)
        })
    }

    /// Kills the leader, and says which it was.
    pub fn kill_leader(&mut self) -> usize {
        let leader = self.leader();
        self.masters[leader].kill();
        leader
    }
}
