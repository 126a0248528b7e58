//! Faulty files, flags and state: each gets an error that names its cause, and nothing hangs.

use std::fs;

use croupier_client::Error;

use crate::harness::*;

/// The places of the words in a chunk's header, and of the first record's length.
const SIZE: usize = 12;
const COUNT: usize = 16;
const BODY: usize = 20;

fn edit(data: &Data, file: u64, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(data.file(file)).unwrap();
    change(&mut bytes);
    fs::write(data.file(file), bytes).unwrap();
}

fn put(bytes: &mut [u8], at: usize, word: u32) {
    bytes[at..at + 4].copy_from_slice(&word.to_le_bytes());
}

/// A Go-dialect chunk of one record, with a true checksum.
fn chunk(compressor: u32, body: &[u8]) -> Vec<u8> {
    let header = [
        0x0102_0304,
        crc32fast::hash(body),
        compressor,
        body.len() as u32,
        1,
    ];
    [header.map(u32::to_le_bytes).as_flattened(), body].concat()
}

#[test]
fn a_data_set_that_cannot_be_indexed_is_refused_with_file_and_offset() {
    let master = Master::start("");
    let faults: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.truncate(500),
        |bytes| bytes.truncate(BODY - 1),
        |bytes| put(bytes, SIZE, u32::MAX),
    ];
    for fault in faults {
        let data = Data::new(2, 10);
        edit(&data, 1, fault);
        master
            .command("read")
            .arg(data.path())
            .run()
            .exits(1, "00001.recordio: at offset 0");
    }
    master
        .command("read nowhere/*.recordio")
        .run()
        .exits(1, "nowhere/*.recordio");
    master
        .command("read --length 0")
        .run()
        .exits(1, "no records");
    master
        .command("read")
        .arg(Data::new(1, 0).path())
        .run()
        .exits(1, "no records");
    assert_eq!(master.client().master_status(None).unwrap().jobs, []);
}

#[test]
fn a_faulty_last_chunk_fails_alone_and_the_pass_ends_with_status_3() {
    let master = Master::start("");
    type Harm = fn(&mut Vec<u8>);
    let faults: [(&str, Harm); 4] = [
        ("damaged", |bytes| bytes[BODY + 10] ^= 1),
        ("too-many", |bytes| put(bytes, COUNT, 11)),
        ("too-few", |bytes| put(bytes, COUNT, 9)),
        ("long-record", |bytes| *bytes = chunk(0, &[0xff; 8])),
    ];
    for (job, fault) in faults {
        let data = Data::new(3, 10);
        edit(&data, 2, fault);
        let mut read = master.command("read --chunks-per-task 3 --passes 2 --output hex --job");
        let read = read
            .args([job, data.path()])
            .run()
            .exits(3, "00002.recordio: at offset 0");
        let passes = ids_by_pass(&read.stdout);
        assert_eq!(passes.len(), 2, "{job}");
        passes.values().for_each(|ids| assert_each_once(ids, 20));
    }
}

#[test]
fn a_chunk_that_inflates_past_the_limit_fails_and_names_the_limit() {
    use std::io::Write;

    let (master, data) = (Master::start("--max-failures 1"), Data::new(2, 10));
    let mut mebibyte = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    mebibyte.write_all(&vec![0; 1 << 20]).unwrap();
    fs::write(
        data.file(1),
        chunk(2, &mebibyte.finish().unwrap().repeat(2000)),
    )
    .unwrap();
    let read = master.command("read").arg(data.path()).run();
    let read = read
        .exits(3, "00001.recordio: at offset 0")
        .exits(3, "256 MiB");
    assert_eq!(read.stdout, "pass 0: 10 records\n");
}

#[test]
fn when_all_tasks_fail_trainers_stop_and_a_retry_resumes_the_pass() {
    let (master, data) = (Master::start(""), Data::new(2, 10));
    (0..2).for_each(|file| data.damage(file));
    master
        .command("read --chunks-per-task 1")
        .arg(data.path())
        .run()
        .exits(1, "every task of pass 0");
    let answer = master.client().next_record(0);
    assert!(matches!(answer, Err(Error::AllTasksFailed(causes)) if causes.contains("checksum")));
    let status = master.command("status").run().success().stdout;
    for words in ["failed 20", "10 records in 1 range: ", "croupier job retry"] {
        assert!(status.contains(words), "{status}");
    }

    (0..2).for_each(|file| data.damage(file));
    master
        .command("job retry")
        .run()
        .exits(0, "20 failed records");
    let read = master.command("read --output hex").run().success();
    assert_each_once(&ids_by_pass(&read.stdout)[&0], 20);
}

#[test]
fn a_file_that_changed_after_indexing_is_never_misread() {
    let (master, data) = (Master::start(""), Data::new(2, 10));
    master
        .command("job submit")
        .arg(data.path())
        .run()
        .success();
    fs::copy(data.file(0), data.file(1)).unwrap();
    let read = master
        .command("read --output hex")
        .run()
        .exits(3, "00001.recordio");
    assert_each_once(&ids_by_pass(&read.stdout)[&0], 10);
}

#[test]
fn an_unknown_job_is_named() {
    let master = Master::start("");
    for line in [
        "read",
        "status",
        "job retry",
        "job skip-pass 0",
        "job position",
        "job delete",
    ] {
        master
            .command(line)
            .arg("--job=mistyped")
            .run()
            .exits(1, "mistyped");
    }
}

#[test]
fn another_data_set_under_the_same_name_is_refused_with_the_difference() {
    let master = Master::start("");
    master
        .command("job submit --length 5 --shuffle --seed 1")
        .run()
        .success();
    master
        .command("read --length 5 --shuffle --seed 2")
        .run()
        .exits(1, "seed");
}

#[test]
fn a_state_folder_that_is_in_use_or_damaged_is_refused_and_left_alone() {
    let mut master = Master::start("");
    master.command("job submit --length 5").run().success();
    let state = master.folder().join("croupier-state");
    let second = || {
        croupier("master --listen 127.0.0.1:0 --state-dir")
            .arg(&state)
            .run()
    };
    assert_eq!(second().exits(1, "croupier-state").stdout, "");

    master.kill();
    let files = fs::read_dir(&state)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let database = files
        .max_by_key(|file| file.metadata().unwrap().len())
        .unwrap();
    let whole = fs::read(&database).unwrap();
    for damaged in [whole[..whole.len() / 2].to_vec(), vec![0x55; whole.len()]] {
        fs::write(&database, &damaged).unwrap();
        second().exits(1, "croupier-state");
        assert!(fs::read(&database).unwrap() == damaged);
    }
}

#[test]
fn a_master_with_a_missing_data_root_prints_no_address() {
    let folder = tempfile::tempdir().unwrap();
    let mut master = croupier("master --listen 127.0.0.1:0 --data-root nowhere");
    let refused = master.current_dir(&folder).run().exits(1, "nowhere");
    assert_eq!(refused.stdout, "");
    assert!(!folder.path().join("croupier-state").exists());
}

#[test]
fn a_port_that_is_taken_is_named() {
    let master = Master::start("");
    croupier("master --listen")
        .arg(master.addr())
        .run()
        .exits(1, "--listen");
}

#[test]
fn commands_without_a_master_fail_with_its_address() {
    let absent = Port::reserve();
    let lines = ["status", "job retry", "read --length 1 --timeout 200ms"];
    for mut command in lines.map(|line| croupier(line).args(["--addr", &absent.addr()]).start()) {
        command.wait().exits(1, &absent.addr());
    }
}

#[test]
fn a_wrong_flag_is_a_usage_error_that_names_it() {
    let absent = Port::reserve();
    for (line, flag) in [
        ("read a --length 1", "--length"),
        (
            "read a --chunks-per-task 1 --records-per-task 1",
            "--records-per-task",
        ),
        ("read a --records-per-task 0", "--records-per-task"),
        ("read a --format xml", "--format"),
        ("read --shuffle", "--length"),
        ("read --output words", "--output"),
        ("status --timeout 0s", "--timeout"),
        ("job submit", "PATTERN"),
        ("run", "COMMAND"),
        ("run --length 1 --trainers 0", "--trainers"),
        ("master --trainer-timeout 10", "--trainer-timeout"),
        ("master --lease-ttl 2s", "--etcd"),
        ("master --advertise host", "HOST:PORT"),
    ] {
        croupier(line)
            .env("CROUPIER_ADDR", absent.addr())
            .run()
            .exits(2, flag);
    }
}
