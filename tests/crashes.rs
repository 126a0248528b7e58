//! Trainers and masters that are killed, frozen or stopped in mid-work.

use std::collections::HashSet;
use std::io::{BufRead, BufReader};
use std::time::Duration;

use croupier_client::{Dataset, JobStatus};

use crate::harness::*;

const READ: &str = "read --shuffle --records-per-task 2000 --output hex";

fn is_mid_task(job: &JobStatus) -> bool {
    job.done > 0 && job.pending > 0
}

/// A reader that has printed and reported some records, and is stuck on its full pipe.
fn stuck_reader(master: &Master, data: &Data) -> Process {
    let reader = master.command(READ).arg(data.path()).start_held();
    master.wait_for_job("progress in a task", is_mid_task);
    reader
}

fn ids(output: &str) -> Vec<u64> {
    ids_by_pass(output).remove(&0).unwrap_or_default()
}

#[test]
fn only_a_killed_trainers_unreported_records_repeat() {
    let (master, data) = (Master::start("--trainer-timeout 3s"), Data::new(2, 2000));
    let victim = ids(&stuck_reader(&master, &data).kill().stdout);
    let reported = master
        .wait_for_job("the timeout", |job| job.pending == 0)
        .done as usize;
    let heir = ids(&master.command(READ).arg(data.path()).run().success().stdout);

    let again = repeats(&[&victim[..], &heir].concat(), data.records());
    assert_eq!(
        HashSet::<_>::from_iter(&again),
        HashSet::from_iter(&victim[reported..])
    );
    assert!(master.status().ledgers[0].redealt > 0);
}

#[test]
fn a_frozen_trainer_loses_its_leases_and_goes_on_once_thawed() {
    let (master, data) = (Master::start("--trainer-timeout 3s"), Data::new(2, 2000));
    let mut frozen = stuck_reader(&master, &data);
    frozen.signal(Signal::SIGSTOP);
    let reported = master
        .wait_for_job("the timeout", |job| job.pending == 0)
        .done as usize;
    let heir = ids(&master.command(READ).arg(data.path()).run().success().stdout);
    frozen.signal(Signal::SIGCONT);
    let thawed = ids(&frozen.wait().success().stdout);

    assert_each_once(&[&thawed[..reported], &heir].concat(), data.records());
    assert_eq!((master.status().pass, master.status().done), (1, 0));
}

#[test]
fn a_live_trainer_that_consumes_nothing_yields_to_one_that_waits() {
    let master = Master::start("--task-timeout 1s");
    let idle = master.client();
    idle.set_dataset(&Dataset::length(50)).unwrap();
    idle.next_record(0).unwrap();
    let other = master.command("read --output hex").run().success();
    assert!(repeats(&ids(&other.stdout), 50).is_empty());
    assert!(master.status().ledgers[0].redealt > 0);
}

#[test]
fn a_pass_ends_when_its_last_pending_task_times_out_at_the_failure_cap() {
    let master = Master::start("--task-timeout 1s --max-failures 1");
    let stuck = master.client();
    stuck.set_dataset(&Dataset::length(10)).unwrap();
    assert_eq!(stuck.records(0).take(10).count(), 10);
    master.wait_for_job("the report", |job| job.done == 9);
    // It takes two timeouts to narrow the blame down, and the third counts.
    let _also_stuck = [(); 2].map(|()| {
        let next = master.client();
        assert_eq!(next.records(0).next().unwrap().unwrap().id, 9);
        next
    });
    master.command("read").run().exits(3, "task timeout");
    let ledger = &master.status().ledgers[0];
    assert_eq!((ledger.done, ledger.failed), (9, 1));
}

#[test]
fn a_master_killed_in_mid_pass_loses_and_repeats_nothing() {
    let (mut master, data) = (Master::start(""), Data::new(4, 2000));
    let mut trainers = [(); 3].map(|()| {
        master
            .command(READ)
            .args(["--passes=2", data.path()])
            .start_held()
    });
    let before = master.wait_for_job("three busy trainers", |job| {
        is_mid_task(job) && job.trainers.len() == 3
    });
    master.kill();
    // One works on while the master is away, and two still hold their tasks when it is back.
    trainers[0].release();
    master.restart();
    assert!(master.status().done >= before.done);
    trainers.iter_mut().for_each(Process::release);

    let passes = ids_by_pass(
        &trainers
            .map(|mut trainer| trainer.wait().success().stdout)
            .concat(),
    );
    assert!(passes.keys().copied().eq(0..2));
    passes
        .values()
        .for_each(|ids| assert_each_once(ids, data.records()));
}

#[test]
fn a_master_killed_on_either_side_of_a_pass_boundary_advances_once() {
    let mut master = Master::start("");
    let client = master.client();
    client
        .set_dataset(&Dataset::length(100).shuffled(1))
        .unwrap();
    for pass in 0..2 {
        let ids: Vec<_> = client
            .records(pass)
            .take(100)
            .map(|record| record.unwrap().id)
            .collect();
        assert_each_once(&ids, 100);
        // The last record is in hand, so the pass is not over yet.
        master.restart();
        assert_eq!(master.status().pass, pass);
        assert!(client.records(pass).next().is_none());
        master.restart();
        assert_eq!(master.status().pass, pass + 1);
    }
}

#[test]
fn trainers_outlast_a_master_that_is_killed_again_and_again_among_short_passes() {
    let mut master = Master::start("");
    let read = "read --length 40 --shuffle --passes 40 --output hex";
    let trainers = [(); 3].map(|()| master.command(read).start());
    for pass in [1, 8, 16, 24] {
        master.wait_for_job("another pass", |job| job.pass >= pass);
        master.restart();
    }
    let passes = ids_by_pass(
        &trainers
            .map(|mut trainer| trainer.wait().success().stdout)
            .concat(),
    );
    assert!(passes.keys().copied().eq(0..40));
    passes.values().for_each(|ids| assert_each_once(ids, 40));
}

#[test]
fn a_trainer_waits_for_a_master_that_is_not_up_yet() {
    let mut master = Master::stopped(croupier("master"));
    let mut reader = master.command("read --length 5").start();
    wait_until("word of the absent master", || {
        reader.stderr().contains(&master.addr())
    });
    master.restart();
    assert_eq!(reader.wait().success().stdout, "pass 0: 5 records\n");
}

#[test]
fn a_signalled_reader_hands_the_rest_back_with_no_repeat() {
    for (signal, status) in [(Signal::SIGTERM, 143), (Signal::SIGINT, 130)] {
        let (master, data) = (Master::start("--trainer-timeout 1h"), Data::new(2, 10_000));
        let mut reader = stuck_reader(&master, &data);
        reader.signal(signal);
        let first = ids(&reader.wait().exits(status, "").stdout);
        let job = master.status();
        assert_eq!(
            (job.done, job.pending, job.redealt),
            (first.len() as u64, 0, 0)
        );
        let rest = ids(&master.command(READ).arg(data.path()).run().success().stdout);
        assert_each_once(&[first, rest].concat(), data.records());
    }
}

#[test]
fn a_signal_also_ends_a_reader_whose_pipe_stays_full() {
    let (master, data) = (Master::start("--trainer-timeout 1h"), Data::new(1, 2000));
    let mut reader = stuck_reader(&master, &data);
    reader.signal(Signal::SIGTERM);
    wait_until("the reader's end", || !reader.is_running());
    let first = ids(&reader.wait().exits(143, "").stdout);
    let rest = ids(&master.command(READ).arg(data.path()).run().success().stdout);
    assert!(repeats(&[first, rest].concat(), data.records()).len() <= 256);
}

#[test]
fn what_a_reader_could_not_write_is_not_acknowledged() {
    let (master, data) = (Master::start("--trainer-timeout 1h"), Data::new(1, 4000));
    let mut reader = master.command(READ).arg(data.path()).start_held();
    assert!(BufReader::new(reader.take_pipe()).lines().next().is_some());
    assert_eq!(reader.wait().success().stderr, "");
    // A line has 203 bytes, the pipe took 64 KiB, and we took 8 KiB out of it.
    let after_pipe = master.status();
    assert!(after_pipe.pending == 0 && after_pipe.done * 203 <= 72 << 10);

    let full_disk = std::fs::File::create("/dev/full").unwrap();
    let output = master
        .command(READ)
        .arg(data.path())
        .stdout(full_disk)
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("standard output"));
    assert_eq!(
        (master.status().done, master.status().pending),
        (after_pipe.done, 0)
    );
}

#[test]
fn a_signalled_master_exits_cleanly_and_keeps_its_jobs() {
    let mut master = Master::start("");
    master.command("read --length 5").run().success();
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        master.process().signal(signal);
        assert_eq!(
            master.process().wait().success().stdout,
            master.addr() + "\n"
        );
        master.restart();
        assert_eq!(master.status().pass, 1);
    }
}

#[test]
fn grants_to_save_the_model_do_not_overlap_across_a_restart() {
    let mut master = Master::start("");
    let (holder, other) = (master.client(), master.client());
    holder.set_dataset(&Dataset::length(5)).unwrap();
    let hour = Duration::from_secs(3600);
    assert!(holder.request_save_model(hour).unwrap());
    assert!(!other.request_save_model(hour).unwrap());
    master.restart();
    assert!(!other.request_save_model(hour).unwrap());
    assert!(holder.request_save_model(hour).unwrap());
}

#[test]
fn a_grant_to_save_the_model_lapses() {
    let master = Master::start("");
    let (holder, other) = (master.client(), master.client());
    holder.set_dataset(&Dataset::length(5)).unwrap();
    let (period, asked) = (Duration::from_millis(500), std::time::Instant::now());
    assert!(holder.request_save_model(period).unwrap());
    wait_until("the next grant", || {
        other.request_save_model(period).unwrap()
    });
    assert!(asked.elapsed() >= period - Duration::from_millis(2));
}
