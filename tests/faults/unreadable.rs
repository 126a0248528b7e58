//! Files that one trainer cannot open, and files that nobody can.

use std::fs::{self, Permissions};
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use croupier_client::{Client, Error};
use tempfile::TempDir;

use super::{REST, failed_ids, ids, ledger, take};
use crate::harness::*;

const NOBODY: u32 = 65534;

/// Reads until all of `wanted` has come. The last record stays in hand, so the pass goes on.
fn take_until_all_of(client: &Client, wanted: Range<u64>) -> Vec<u64> {
    let (mut read, mut missing) = (Vec::new(), wanted.end - wanted.start);
    let mut records = client.records(0);
    while missing > 0 {
        let id = records.next().expect("more records").unwrap().id;
        missing -= u64::from(wanted.contains(&id));
        read.push(id);
    }
    read
}

#[test]
fn a_trainer_that_may_not_open_half_the_files_stops_and_fails_none() {
    let master = Master::start("--max-failures 1 --insecure");
    let data = Data::new(8, 12_500);
    if fs::metadata(data.path()).unwrap().uid() != 0 {
        // Written past the test runner's capture, so that it shows.
        let notice = b"SKIPPED: a trainer of another user, as only root can start one\n";
        return std::io::stderr().write_all(notice).unwrap();
    }
    // The checkout may be closed to other users. A child makes the copy, since a file that this
    // process has open for writing could be inherited by another test's, and then cannot be run.
    let programs = TempDir::new().unwrap();
    let program = programs.path().join("croupier");
    clean("cp")
        .arg(env!("CARGO_BIN_EXE_croupier"))
        .arg(&program)
        .run()
        .success();
    for path in [programs.path(), &program, data.path().as_ref()] {
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }
    for file in 0..8 {
        let mode = if (2..6).contains(&file) { 0o600 } else { 0o644 };
        fs::set_permissions(data.file(file), Permissions::from_mode(mode)).unwrap();
    }

    let healthy = master.client();
    healthy.set_dataset(&data.dataset()).unwrap();
    let mut read = take(&healthy, 0, 1);
    let mut barred = clean(program);
    barred.args(["read", "--output=hex", "--addr", &master.addr()]);
    let mut barred = barred.uid(NOBODY).gid(NOBODY).start();
    wait_until("a closed file to be met", || {
        barred.stderr().contains("Permission denied")
    });

    read.extend(take_until_all_of(&healthy, 25_000..75_000));
    let barred = barred.wait().exits(1, "Permission denied");
    let last_words = barred.stderr.lines().last().unwrap();
    assert!(
        (2..6).any(|file| last_words.contains(data.file(file).to_str().unwrap())),
        "{last_words}"
    );
    read.extend(take(&healthy, 0, REST));
    assert_each_once(&[read, ids(&barred.stdout)].concat(), data.records());
    assert_eq!(ledger(&master, 0), (data.records(), 0, 0));
}

#[test]
fn a_trainer_whose_own_copy_lacks_a_file_stops_and_fails_none() {
    let master = Master::start("--max-failures 1");
    let (data, copy) = (Data::new(16, 1000), Data::new(16, 1000));
    let (mut options, warned) = (master.options(), Arc::new(AtomicBool::new(false)));
    let warning = warned.clone();
    options.on_warning = Some(Arc::new(move |text| {
        warning.fetch_or(text.contains("00014.recordio"), SeqCst);
    }));
    let (healthy, lacking) = (master.client(), Client::new(options).unwrap());
    healthy.set_dataset(&data.dataset()).unwrap();
    lacking.set_dataset(&copy.dataset()).unwrap();
    fs::remove_file(copy.file(14)).unwrap();

    let mut read = take(&healthy, 0, 1);
    thread::scope(|scope| {
        let stopping = scope.spawn(|| {
            let mut read = Vec::new();
            for record in lacking.records(0) {
                match record {
                    Ok(record) => read.push(record.id),
                    Err(error) => return (read, error),
                }
            }
            panic!("the pass ended without an error");
        });
        wait_until("the missing file to be met", || {
            warned.load(SeqCst) || stopping.is_finished()
        });
        read.extend(take_until_all_of(&healthy, 14_000..15_000));
        let (theirs, error) = stopping.join().unwrap();
        assert!(
            matches!(&error, Error::BadData(text) if text.contains("00014.recordio")),
            "{error:?}"
        );
        read.extend(theirs);
    });
    read.extend(take(&healthy, 0, REST));
    assert_each_once(&read, data.records());
    assert_eq!(ledger(&master, 0), (data.records(), 0, 0));
}

#[test]
fn a_file_that_is_away_for_a_moment_is_read_when_it_is_back() {
    let (master, data) = (Master::start(""), Data::new(3, 100));
    master.client().set_dataset(&data.dataset()).unwrap();
    let away = master.folder().join("away");
    fs::rename(data.file(1), &away).unwrap();
    let mut reader = master.command("read --output hex").start();
    wait_until("a failed try", || reader.stderr().contains(".recordio"));
    master.wait_for_job("the other files", |job| job.done == 200);
    fs::rename(away, data.file(1)).unwrap();
    assert_each_once(&ids(&reader.wait().success().stdout), 300);
    assert_eq!(ledger(&master, 0), (300, 0, 0));
}

#[test]
fn a_file_that_is_gone_for_everyone_fails_and_the_pass_ends() {
    let master = Master::start("--trainer-timeout 3s --max-failures 1");
    let (client, data) = (master.client(), Data::new(4, 100));
    client.set_dataset(&data.dataset()).unwrap();
    fs::remove_file(data.file(3)).unwrap();
    let readers = [(); 2].map(|()| master.command("read --output hex").start());
    let output = readers.map(|mut reader| reader.wait().exits(3, "00003.recordio").stdout);
    assert_each_once(&ids(&output.concat()), 300);
    assert_eq!(ledger(&master, 0), (300, 100, 0));
    assert!(failed_ids(&client, 0).into_iter().eq(300..400));
}
