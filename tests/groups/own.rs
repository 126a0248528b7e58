//! A job that only shows its group's progress.

use std::sync::{Arc, mpsc};

use croupier_client::Error;

use super::*;
use crate::faults::{failed_ids, ledger, take};
use crate::harness::*;

impl Ranks {
    /// Lays lanes over all of `pass` but its first `consumed` offsets.
    fn begin(&mut self, pass: u64, consumed: u64, cursor: u64) {
        let rest = std::iter::once(consumed..RECORDS).collect();
        let start = self.position(pass, 0..consumed);
        self.follow(start, Lanes::new(&rest, LANES), cursor);
    }
}

#[test]
fn progress_shows_in_status_and_ledgers() {
    let master = Master::start("");
    let mut ranks = Ranks::join(master.options(), false);
    ranks.begin(0, 0, 0);
    ranks.cursor = 6;
    let damaged = ranks.lanes.offset_of(5);
    let failed = vec![(0, damaged..damaged + 1, "a bad checksum".to_owned())];
    ranks.own().advance(ranks.place(), failed, None);
    ranks.consume(294);
    let job = master.wait_for_job("the report", |job| {
        job.done == 299 && job.trainers.len() == 1
    });
    assert_eq!((job.todo, job.pending, job.failed), (0, 700, 1));
    assert_eq!(job.failures[0].cause, "a bad checksum");
    assert_eq!(failed_ids(&master.client(), 0), ranks.ids(5..6));

    ranks.consume(700);
    ranks.link.end_pass().unwrap();
    ranks.begin(1, 0, 0);
    ranks.consume(400);
    ranks.link.end_pass().unwrap();
    master.wait_for_job("two ledgers", |job| job.pass == 2);
    assert_eq!(ledger(&master, 0), (999, 1, 0));
    assert_eq!(ledger(&master, 1), (400, 0, 600));

    drop(ranks);
    wait_until("the job's removal", || {
        matches!(master.client().status(), Err(Error::UnknownJob(_)))
    });
}

#[test]
fn the_job_follows_a_restored_position_forwards_and_back() {
    let master = Master::start("");
    let mut ranks = Ranks::join(master.options(), false);
    for (pass, consumed, cursor) in [(3, 200, 50), (3, 200, 10), (3, 0, 0), (1, 30, 500)] {
        ranks.begin(pass, consumed, cursor);
        ranks.consume(20);
        master.wait_for_job("the move", |job| {
            (job.pass, job.done) == (pass, consumed + cursor + 20)
        });
    }

    let (position, reader) = (master.client().position().unwrap(), Master::start(""));
    let client = reader.client();
    client.set_dataset(&dataset()).unwrap();
    client.restore(&position).unwrap();
    let (mut rest, mut expected) = (take(&client, 1, usize::MAX), ranks.consume(450));
    rest.sort_unstable();
    expected.sort_unstable();
    assert_eq!(rest, expected);
}

#[test]
fn training_goes_on_without_the_master_which_then_catches_up() {
    let mut master = Master::start("");
    let mut ranks = Ranks::join(master.options(), false);
    ranks.begin(0, 0, 0);
    ranks.consume(100);
    master.wait_for_job("the report", |job| job.done == 100);

    master.kill();
    for (pass, count) in [(1, 900), (2, 250)] {
        ranks.consume(count);
        ranks.link.end_pass().unwrap();
        ranks.begin(pass, 0, 0);
    }
    ranks.consume(40);
    master.restart();
    master.wait_for_job("the reports", |job| (job.pass, job.done) == (2, 40));
    assert_eq!(ledger(&master, 0), (1000, 0, 0));
    assert_eq!(ledger(&master, 1), (250, 0, 750));
}

#[test]
fn a_deleted_job_brings_one_warning_and_no_error() {
    let (master, (sender, warnings)) = (Master::start(""), mpsc::channel());
    let mut options = master.options();
    options.on_warning = Some(Arc::new(move |text| sender.send(text.to_owned()).unwrap()));
    let mut ranks = Ranks::join(options, false);
    ranks.begin(0, 0, 0);
    assert_eq!(master.client().delete_job(), Ok(true));
    let warning = wait_for("the warning", || {
        ranks.consume(0);
        warnings.try_recv().ok()
    });
    assert!(warning.contains("training goes on"), "{warning}");
    ranks.consume(RECORDS);
    ranks.link.end_pass().unwrap();
    ranks.link.close().unwrap();
    assert_eq!(warnings.try_recv().ok(), None);
}
