//! State and positions that earlier versions wrote, state that must be refused, and backups.
//!
//! Each folder `tests/data/state-vN` stays as it is for good. It holds one job in the middle of
//! pass 1: as `state.redb`, as the keys under `etcd/`, and as a `position`. `unread.txt` lists
//! the ids that were still to come. From version 2 on, two more jobs have had faults: one before
//! the snapshot, and one after it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use croupier_client::{Client, Dataset, Position};
use croupier_master::store::{Backend, Contents, Embedded, Op};
use tempfile::TempDir;

use crate::cluster::data::one_record_chunks;
use crate::cluster::etcd::Servers;
use crate::cluster::masters::{STATE_KEYS, on_etcd};
use crate::cluster::trainers::{client, client_of, numbers};
use crate::harness::{Data, Launch, Master, assert_each_once, croupier};

const VERSIONS: [u8; 3] = [1, 2, 3];
const RECORDS: u64 = 60;
const FAULTY_JOBS: [&str; 2] = ["faults-in-snapshot", "faults-in-journal"];
/// The stored state has leases of a trainer that is long gone.
const QUICK_TIMEOUT: &str = "--trainer-timeout=3s";

fn folder(version: u8) -> PathBuf {
    format!("{}/tests/data/state-v{version}", env!("CARGO_MANIFEST_DIR")).into()
}

/// The stored job's data set, in a new place.
fn dataset(dir: &Path) -> Dataset {
    let mut dataset = one_record_chunks(dir, 3, RECORDS / 3);
    dataset.chunks_per_task = Some(7);
    dataset
}

fn files_under(dir: &Path) -> Contents {
    let mut contents = Contents::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            let inner = files_under(&entry.path()).into_iter();
            contents.extend(inner.map(|(key, value)| (format!("{name}/{key}"), value)));
        } else {
            contents.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    contents
}

fn put_in_etcd(etcd: &Servers, contents: &Contents) {
    etcd.ctl(&["del", "--prefix", STATE_KEYS]);
    for (key, value) in contents {
        etcd.put(&format!("{STATE_KEYS}{key}"), value);
    }
}

#[tokio::main(flavor = "current_thread")]
async fn put_in_folder(dir: &Path, contents: Contents) {
    let mut embedded = Embedded::open(dir).unwrap();
    let mut store = embedded.lead(&Default::default()).await.unwrap();
    let write = contents.into_iter().map(|(key, value)| Op::Put(key, value));
    store.write(write.collect()).await.unwrap();
    store.resign().await;
}

fn read_ids(trainer: &Client, pass: u64, count: usize) -> Vec<u64> {
    trainer
        .records(pass)
        .take(count)
        .map(|record| record.unwrap().id)
        .collect()
}

/// Leaves a job with a retried pass, failed records, a suspect one and an unreadable file.
fn suffer_faults(master: &Master, job: &str) {
    let (trainer, data) = (client_of(&master.addr(), job), Data::new(2, 5));
    trainer.set_dataset(&data.dataset()).unwrap();
    read_ids(&trainer, 0, 10);
    trainer.fail(&[9], "given up").unwrap();
    assert_eq!(trainer.retry_failed_in(0), Ok(1));
    assert_eq!(read_ids(&trainer, 0, 1), [9]);
    trainer.fail(&[9], "given up").unwrap();
    trainer.close().unwrap();

    fs::remove_file(data.file(0)).unwrap();
    let trainer = client_of(&master.addr(), job);
    assert_eq!(read_ids(&trainer, 1, 1), [5]);
    trainer.fail(&[5], "given up").unwrap();
    assert_eq!(read_ids(&trainer, 1, 1), [6]);
    trainer.crash("a crash");
}

fn assert_faults_are_kept(master: &Master, job: &str) {
    let client = client_of(&master.addr(), job);
    for (pass, id) in [(0, 9), (1, 5)] {
        let failed = client.failed(pass).unwrap();
        let failed = Vec::from_iter(failed.iter().map(|record| (record.id, &*record.cause)));
        assert_eq!(failed, [(id, "given up")]);
    }
    let status = client.status().unwrap();
    assert_eq!((status.pass, status.todo + status.pending), (1, 9));
}

fn assert_goes_on(master: &Master, version: u8, position: Option<Position>) {
    let data = TempDir::new().unwrap();
    let trainer = client(&master.addr());
    let pass = trainer.set_dataset(&dataset(data.path())).unwrap();
    match position {
        Some(position) => assert_eq!(trainer.restore(&position), Ok(1)),
        None => {
            let done = trainer.status().unwrap().ledgers[0].done;
            assert_eq!((pass, done), (1, RECORDS));
            if version >= 2 {
                FAULTY_JOBS
                    .iter()
                    .for_each(|job| assert_faults_are_kept(master, job));
            }
        }
    }
    let mut ids = read_ids(&trainer, 1, usize::MAX);
    ids.sort();
    let unread = fs::read_to_string(folder(version).join("unread.txt")).unwrap();
    assert_eq!(
        ids,
        Vec::from_iter(unread.lines().map(|id| id.parse::<u64>().unwrap()))
    );
    assert_each_once(&read_ids(&trainer, 2, usize::MAX), RECORDS);
}

#[test]
fn the_state_folder_of_every_version_opens() {
    for version in VERSIONS {
        let mut master = Master::stopped(croupier(&format!("master {QUICK_TIMEOUT}")));
        let state = master.folder().join("croupier-state");
        fs::create_dir(&state).unwrap();
        fs::copy(folder(version).join("state.redb"), state.join("state.redb")).unwrap();
        master.restart();
        assert_goes_on(&master, version, None);
    }
}

#[test]
fn the_etcd_keys_of_every_version_open() {
    for version in VERSIONS {
        let etcd = Servers::start(1);
        put_in_etcd(&etcd, &files_under(&folder(version).join("etcd")));
        assert_goes_on(&on_etcd(&etcd.urls(), QUICK_TIMEOUT), version, None);
    }
}

#[test]
fn the_position_of_every_version_restores() {
    for version in VERSIONS {
        let position = Position::from_bytes(&fs::read(folder(version).join("position")).unwrap());
        assert_goes_on(&Master::start(""), version, Some(position.unwrap()));
    }
}

/// The stored state with one fault each, and what the refusal must say.
fn spoiled_states() -> Vec<(Contents, &'static str)> {
    let whole = files_under(&folder(VERSIONS[0]).join("etcd"));
    let spoil = |change: &dyn Fn(&mut Contents), words| {
        let mut contents = whole.clone();
        change(&mut contents);
        (contents, words)
    };
    let mut states = vec![spoil(
        &|state| state.get_mut("head").unwrap()[4] = 200,
        "format version 200",
    )];
    for key in ["head", "plan/0/0", "snapshot/1/0", "journal/1/0/0"] {
        states.push(spoil(
            &|state| state.get_mut(key).unwrap()[6] ^= 1,
            "is damaged",
        ));
        states.push(spoil(
            &|state| drop(state.remove(key).unwrap()),
            "is damaged",
        ));
    }
    states
}

#[test]
fn a_newer_or_damaged_state_folder_is_refused_and_untouched() {
    for (contents, words) in spoiled_states() {
        let dir = TempDir::new().unwrap();
        put_in_folder(dir.path(), contents);
        let before = files_under(dir.path());
        croupier("master --listen 127.0.0.1:0 --state-dir")
            .arg(dir.path())
            .run()
            .exits(1, words);
        assert!(files_under(dir.path()) == before);
    }
}

#[test]
fn newer_or_damaged_keys_in_etcd_are_refused_and_untouched() {
    let etcd = Servers::start(1);
    for (contents, words) in spoiled_states() {
        put_in_etcd(&etcd, &contents);
        let before = etcd.dump("/");
        croupier("master --listen 127.0.0.1:0 --etcd")
            .arg(etcd.url(0))
            .run()
            .exits(1, words);
        assert_eq!(etcd.dump("/"), before);
    }
}

#[test]
fn a_backup_of_etcd_brings_back_the_job_as_it_was() {
    let mut etcd = Servers::start(1);
    let mut master = on_etcd(&etcd.urls(), "--lease-ttl=3s");
    let trainer = client(&master.addr());
    trainer.set_dataset(&numbers(RECORDS, 7)).unwrap();
    let mut ids = read_ids(&trainer, 0, 25);
    trainer.close().unwrap();
    etcd.ctl(&["snapshot", "save", "backup.db"]);
    assert_eq!(client(&master.addr()).skip_pass(0), Ok(1));

    master.kill();
    etcd.restore("backup.db");
    master.restart();
    ids.extend(read_ids(&client(&master.addr()), 0, usize::MAX));
    assert_each_once(&ids, RECORDS);
}

#[test]
#[ignore = "writes the test data of a new format version, once that is added to VERSIONS"]
fn write_the_newest_version() {
    let folder = folder(*VERSIONS.last().unwrap());
    fs::create_dir(&folder).expect("a version's test data is never written again");
    let (etcd, data) = (Servers::start(1), TempDir::new().unwrap());
    let mut master = on_etcd(&etcd.urls(), "--trainer-timeout=1h");
    let (trainer, mut dataset) = (client(&master.addr()), dataset(data.path()));
    (dataset.task_timeout, dataset.max_failures) = (Some(Duration::from_secs(600)), Some(5));
    trainer.set_dataset(&dataset).unwrap();
    read_ids(&trainer, 0, usize::MAX);
    let mut read = read_ids(&trainer, 1, 5);
    trainer.restore(&trainer.position().unwrap()).unwrap();
    read.extend(read_ids(&trainer, 1, 5));
    trainer.request_save_model(Duration::from_secs(60)).unwrap();
    suffer_faults(&master, FAULTY_JOBS[0]);

    // Enough traffic for a snapshot, and then a journal with several kinds of change.
    let passing = client_of(&master.addr(), &"x".repeat(200));
    while etcd.keys(&format!("{STATE_KEYS}snapshot/")).is_empty() {
        passing.set_dataset(&numbers(1, 1)).unwrap();
        passing.delete_job().unwrap();
    }
    read.extend(read_ids(&trainer, 1, 13));
    suffer_faults(&master, FAULTY_JOBS[1]);
    client_of(&master.addr(), "numbers")
        .set_dataset(&numbers(10, 3))
        .unwrap();
    fs::write(
        folder.join("position"),
        trainer.position().unwrap().to_bytes(),
    )
    .unwrap();
    master.kill();

    let unread = (0..RECORDS)
        .filter(|id| !read.contains(id))
        .map(|id| format!("{id}\n"));
    fs::write(folder.join("unread.txt"), String::from_iter(unread)).unwrap();
    for key in etcd.keys(STATE_KEYS) {
        let file = folder.join("etcd").join(&key[STATE_KEYS.len()..]);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, etcd.value(&key)).unwrap();
    }
    let state = TempDir::new().unwrap();
    put_in_folder(state.path(), files_under(&folder.join("etcd")));
    fs::copy(state.path().join("state.redb"), folder.join("state.redb")).unwrap();
}
