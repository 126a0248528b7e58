//! Cached and saved indexes, through real masters and commands.

use std::fs::{self, File};

use croupier_client::Dataset;
use tempfile::tempdir;

use super::s3::{master_on, trainer};
use super::s3_server::S3;
use crate::faults::bucket::{Bucket, URL};
use crate::harness::{Data, Launch, Master, assert_each_once, croupier, ids_by_pass, wait_for};

#[test]
fn a_master_restarted_halfway_reads_the_rest_and_then_nothing() {
    const FILES: i64 = 48;
    const FILE_BYTES: i64 = 500_000;
    let (s3, cache) = (S3::start(), tempdir().unwrap());
    let line = format!("{:099}\n", 0);
    for file in 0..FILES {
        s3.put(
            &format!("set/{file}.txt"),
            line.repeat(FILE_BYTES as usize / 100),
        );
    }
    let start = || {
        let mut launch = croupier("master");
        launch.envs(s3.variables()).caching_in(&cache);
        Master::start_with(launch)
    };
    let submit = |master: &Master| master.command("job submit s3://data/set").start();

    let first = start();
    s3.stall_after(32 * FILE_BYTES);
    let (caller, client) = (submit(&first), first.client());
    let done = wait_for("some files", || {
        let run = client.master_status(None).unwrap().indexing.pop()?;
        Some(run.files_done as i64).filter(|done| *done >= 12)
    });
    drop((caller, first));
    s3.recover();

    let bytes_for_a_new_master = || {
        let (master, before) = (start(), s3.bytes_sent());
        submit(&master).wait().success();
        assert_eq!(master.status().todo as i64, FILES * FILE_BYTES / 100);
        s3.bytes_sent() - before
    };
    // The answers' headers, and the ends of the cut ones, come to less than four files.
    assert!(bytes_for_a_new_master() < (FILES - done + 4) * FILE_BYTES);
    assert!(bytes_for_a_new_master() < FILES * FILE_BYTES / 100);
}

#[test]
fn a_change_that_keeps_the_version_fails_one_job_and_not_the_next() {
    for how in ["", "--via-master"] {
        let (data, cache) = (Data::new(2, 10), tempdir().unwrap());
        let bucket = Bucket::serve(&data);
        let mut launch = croupier("master --data-root s3://data");
        launch.envs(bucket.variables()).caching_in(&cache);
        let master = Master::start_with(launch);
        // The trainer does not share the master's cache.
        let read = |job| {
            let mut read = master.command(&format!("read {URL} {how} --output hex --job {job}"));
            read.envs(bucket.variables()).run()
        };
        let mut submit = master.command(&format!("job submit {URL} --job before"));
        submit.run().success();
        fs::copy(data.file(0), data.file(1)).unwrap();
        read("stale").exits(3, "00001.recordio");
        assert_eq!(read("after").success().stdout.lines().count(), 20);
    }
}

#[test]
fn a_saved_index_is_the_same_data_set_on_disk_moved_and_in_a_bucket() {
    let (data, s3) = (Data::new(3, 100), S3::start());
    let mut index = croupier("index . --output train.index");
    index.current_dir(data.path());
    index.run().exits(0, "300 records in 3 files");
    index.run().exits(0, "300 records in 3 files");

    let moved = tempdir().unwrap();
    for entry in fs::read_dir(data.path()).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        fs::copy(entry.path(), moved.path().join(&name)).unwrap();
        s3.put(&format!("copy/{name}"), fs::read(entry.path()).unwrap());
    }
    // A listing or a scan would stumble over these.
    fs::write(moved.path().join("later.recordio"), "not records").unwrap();
    s3.put("copy/later.recordio", "not records");

    let master = master_on(&s3, "");
    master.client().set_dataset(&data.dataset()).unwrap();
    let on_disk = format!("{}/train.index", moved.path().display());
    for (job, index) in [
        ("disk", &*on_disk),
        ("bucket", "s3://data/copy/train.index"),
    ] {
        // Only the same data set may join a job.
        master
            .client()
            .set_dataset(&Dataset::files([index]))
            .unwrap();
        let mut read = trainer(&s3, &master, &format!("read --output hex --job {job}"));
        let read = read.arg(index).run().success();
        assert_each_once(&ids_by_pass(&read.stdout)[&0], data.records());
    }
}

#[test]
fn the_commands_take_the_format_from_a_saved_index_and_verify_against_it() {
    let (data, cache) = (tempdir().unwrap(), tempdir().unwrap());
    let run = |line: &str| croupier(line).caching_in(&cache).current_dir(&data).run();
    fs::write(data.path().join("a.csv"), "1\n2\n").unwrap();
    run("index a.csv --format lines --output a.idx").exits(1, "end it with .index");
    run("index a.csv --format lines --output none/a.index").exits(1, "none/a.index");
    run("index a.csv --format lines --output a.index").success();
    run("index a.index --output b.index").exits(1, "an index already");
    run("inspect a.index --verify").exits(0, "found no damage");
    run("inspect a.index --format jsonl").exits(1, "saved with format lines");
    run("convert a.index --output out").exits(0, "2 records");
    fs::write(data.path().join("a.csv"), "3\n4\n").unwrap();
    run("inspect a.index --verify").exits(1, "`croupier index` again");
    run("index a.csv --format lines --output a.index").success();
    run("inspect a.index --verify").success();
}

#[test]
fn the_cache_can_be_turned_off() {
    let (data, cache) = (Data::new(1, 1), tempdir().unwrap());
    let mut index = croupier("index . --output a.index");
    index.current_dir(data.path()).caching_in(&cache);
    for (setting, is_cached) in [("off", false), ("", true)] {
        index.env("CROUPIER_INDEX_CACHE", setting).run().success();
        assert_eq!(cache.path().join("indexes").exists(), is_cached);
    }
}

#[test]
fn sizes_that_cannot_fit_are_refused_before_any_scan() {
    // A scan would refuse the first zero byte of these sparse files, in other words.
    let data = tempdir().unwrap();
    for number in 0..4500 {
        let file = File::create(data.path().join(format!("{number}.txt"))).unwrap();
        file.set_len(8 << 40).unwrap();
    }
    let master = Master::start("");
    for line in ["job submit .", "index . --output a.index"] {
        let refusal = master.command(line).current_dir(&data).run();
        refusal.exits(1, "split it into several data sets");
    }
}
