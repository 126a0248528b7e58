//! Jobs that stand for the sources of a mix.

use croupier_client::SourceStatus;
use croupier_proto::message;

use super::*;
use crate::faults::ledger;
use crate::harness::*;

/// Does with a group what a Loader's first rank does for one source.
pub struct Source {
    ranks: Ranks,
    pub status: SourceStatus,
}

impl Source {
    pub fn join(master: &Master, job: &str, status: SourceStatus) -> Source {
        let mut options = master.options();
        (options.job, options.name) = (job.to_owned(), "rank-0".to_owned());
        let mut ranks = Ranks::join(options, false);
        let lanes = Lanes::new(&std::iter::once(0..RECORDS).collect(), LANES);
        ranks.follow(ranks.position(0, 0..0), lanes, 0);
        let mut source = Source { ranks, status };
        source.reach(0, 0, &[]);
        source
    }

    /// The first offset of each of the `damaged` passes fails.
    pub fn reach(&mut self, pass: u64, cursor: u64, damaged: &[u64]) {
        (self.status.passes, self.status.records) = (pass, pass * RECORDS + cursor);
        self.status.failed += damaged.len() as u64;
        let failure = |pass: &u64| (*pass, 0..1, "a bad checksum".to_owned());
        (self.ranks.start, self.ranks.cursor) = (self.ranks.position(pass, 0..0).into(), cursor);
        let (failed, status) = (damaged.iter().map(failure).collect(), self.status.clone());
        (self.ranks.own()).advance(self.ranks.place(), failed, Some(status));
    }
}

pub fn account(mix: &str, name: &str, weight: f64) -> SourceStatus {
    message!(SourceStatus {
        mix: mix.to_owned(),
        name: name.to_owned(),
        weight,
    })
}

fn wait_until_level(master: &Master, source: &Source, done: u64) {
    master.wait_for_job("the source's report", |job| {
        job.source.as_ref() == Some(&source.status)
            && (job.pass, job.done) == (source.status.passes, done)
    });
}

#[test]
fn the_passes_between_two_reports_are_done_but_for_their_failures() {
    let master = Master::start("");
    let mut source = Source::join(&master, "default", account("lm", "web", 0.5));
    source.reach(0, 300, &[]);
    wait_until_level(&master, &source, 300);
    source.reach(2, 10, &[1]);
    source.reach(4, 50, &[2, 4]);
    wait_until_level(&master, &source, 49);
    assert_eq!(
        [0, 1, 2, 3].map(|pass| ledger(&master, pass)),
        [(1000, 0, 0), (999, 1, 0), (999, 1, 0), (1000, 0, 0)]
    );
    assert_eq!(master.status().failed, 1);

    // A state is loaded while a later report is still unsent.
    source.reach(6, 0, &[]);
    (source.ranks.start, source.ranks.cursor) = (source.ranks.position(1, 0..0).into(), 20);
    source.ranks.link.move_to(source.ranks.place());
    source.reach(1, 30, &[]);
    wait_until_level(&master, &source, 30);
    assert_eq!(master.status().ledgers.len(), 1);
}

#[test]
fn the_account_is_not_stored_and_comes_back_after_a_restart() {
    let mut master = Master::start("");
    let mut source = Source::join(&master, "default", account("lm", "web", 0.5));
    source.reach(0, 300, &[]);
    wait_until_level(&master, &source, 300);
    master.restart();
    wait_until_level(&master, &source, 300);

    master.kill();
    drop(source);
    master.restart();
    let job = master.wait_for_job("the stored job", |job| job.done == 300);
    assert_eq!(job.source, None);
}

#[test]
fn a_long_outage_costs_only_the_older_ledgers() {
    let mut master = Master::start("");
    let mut source = Source::join(&master, "default", account("lm", "tiny", 0.5));
    source.reach(0, 300, &[]);
    wait_until_level(&master, &source, 300);
    master.kill();
    for step in 1..=10_000 {
        source.reach(step * 3, 5, &[step * 3 - 1]);
    }
    master.restart();
    wait_until_level(&master, &source, 5);
    assert_eq!(
        [0, 29_984, 29_998, 29_999].map(|pass| ledger(&master, pass)),
        [(1000, 0, 0), (999, 1, 0), (1000, 0, 0), (999, 1, 0)]
    );
    let ledgers = master.status().ledgers;
    assert!(ledgers.len() < 40, "{}", ledgers.len());
    assert!(ledgers.iter().all(|ledger| ledger.skipped == 0));
    let log = master.process().stderr();
    assert!(!log.contains("1000 records done"), "{log}");
}

#[test]
fn a_source_that_outruns_the_master_still_shows() {
    let master = Master::start("");
    let mut source = Source::join(&master, "default", account("lm", "tiny", 0.5));
    let client = master.client();
    wait_until("a late account and a late ledger", || {
        source.reach(source.status.passes + 1000, 5, &[]);
        let job = client.status().unwrap();
        job.source.is_some_and(|source| source.passes > 2000)
            && (job.ledgers.iter()).any(|ledger| ledger.pass > 2000 && ledger.done == RECORDS)
    });
}
