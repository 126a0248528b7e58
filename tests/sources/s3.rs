//! Data in a real S3 server.

use std::process::Command;

use croupier_proto::v1::NextRecordRequest;
use serde_json::Value;

use super::s3_server::S3;
use crate::harness::{
    Data, Finished, Launch, Master, assert_each_once, croupier, ids_by_pass, wait_for, wait_until,
};
use crate::ops::http;
use crate::ops::wire::{self, answer, assert_refused};

fn inspect(s3: &S3, args: &[&str], secret: Option<&str>) -> Finished {
    let mut command = croupier("inspect");
    command.args(args).envs(s3.variables());
    command
        .envs(secret.map(|secret| ("AWS_SECRET_ACCESS_KEY", secret)))
        .run()
}

pub fn master_on(s3: &S3, flags: &str) -> Master {
    let mut launch = croupier(&format!("master {flags}"));
    launch.envs(s3.variables());
    Master::start_with(launch)
}

pub fn trainer(s3: &S3, master: &Master, line: &str) -> Command {
    let mut command = master.command(line);
    command.envs(s3.variables());
    command
}

#[track_caller]
fn keys(s3: &S3, patterns: &[&str]) -> Vec<String> {
    let list = inspect(s3, &[&["--list"], patterns].concat(), None)
        .success()
        .stdout;
    list.lines()
        .map(|url| url.replacen("s3://data/", "", 1))
        .collect()
}

#[test]
fn patterns_folders_and_lists_find_objects_as_they_find_files() {
    let s3 = S3::start();
    let many: Vec<_> = (0..1050)
        .map(|number| format!("many/{number:04}.txt"))
        .collect();
    for (number, key) in many.iter().enumerate() {
        s3.put(key, format!("{number}\n"));
    }
    let master = master_on(&s3, "");
    let read = trainer(&s3, &master, "read s3://data/many --output hex")
        .run()
        .success();
    assert_eq!(ids_by_pass(&read.stdout)[&0], Vec::from_iter(0..1050));
    assert_eq!(keys(&s3, &["s3://data/many"]), many);
    assert_eq!(
        keys(&s3, &["s3://data/m*/104?.txt", "s3://data/many/1049.txt"]),
        many[1040..]
    );

    let odd = "set/a b+c%20[1]#é.txt";
    for key in [
        odd,
        "set/sub/d.txt",
        "set/_SUCCESS",
        "set/.hidden",
        "set/e.idx",
        "set2/f.txt",
    ] {
        s3.put(key, "line\n");
    }
    s3.put("set/empty.txt", "");
    for pattern in [
        "s3://data/set",
        "s3://data/set/",
        "s3://data/set/*",
        "s3://data/set/**/*.txt",
    ] {
        assert_eq!(
            keys(&s3, &[pattern]),
            [odd, "set/empty.txt", "set/sub/d.txt"],
            "{pattern}"
        );
    }
    for key in [odd, "set/empty.txt"] {
        assert_eq!(keys(&s3, &[&format!("s3://data/{key}")]), [key]);
    }
    s3.put("train.list", "set2/f.txt\r\ns3://data/many/0007.txt\r\n");
    assert_eq!(
        keys(&s3, &["@s3://data/train.list"]),
        ["many/0007.txt", "set2/f.txt"]
    );

    // This one is read in several ranges at once.
    s3.put(
        "set/large.txt",
        format!("{}\n", "x".repeat(999)).repeat(9000),
    );
    let output = inspect(&s3, &["s3://data/set", "--verify", "--json"], None).success();
    assert_eq!(
        serde_json::from_str::<Value>(&output.stdout).unwrap()["records"],
        9002
    );

    let fails = |pattern: &str, secret, words: &str| {
        inspect(&s3, &[pattern], secret)
            .exits(1, pattern)
            .exits(1, words);
    };
    fails("s3://data/se", None, "no data file matches");
    fails("s3://no-such-bucket/set", None, "check the bucket");
    fails("s3://data/set", Some("wrong"), "403 Forbidden");
    s3.fail_after(0);
    fails("s3://data/set", None, "cannot be reached");
}

#[test]
fn an_outage_is_waited_out_and_counts_as_no_failure() {
    let (s3, data) = (S3::start(), Data::new(6, 2000));
    for file in 0..6 {
        s3.put(
            &format!("set/{file}"),
            std::fs::read(data.file(file)).unwrap(),
        );
    }
    let master = master_on(&s3, "--max-failures 1 --data-root s3://data/set");
    let jobs = [("direct", ""), ("relayed", "--via-master")];
    for job in ["direct", "relayed", "plain"] {
        master
            .command(&format!("job submit s3://data/set --job {job}"))
            .run()
            .success();
    }
    master
        .command("job submit s3://data/ --job wide")
        .run()
        .exits(1, "root");

    s3.fail_after(300_000);
    let mut readers = jobs.map(|(job, flag)| {
        trainer(
            &s3,
            &master,
            &format!("read --output hex --job {job} {flag}"),
        )
        .start()
    });
    // A trainer speaks once the store's own retries have run out.
    wait_until("both trainers to notice", || {
        readers
            .iter()
            .all(|reader| reader.stderr().contains("cannot be reached"))
    });
    let mut rpc = wire::connect(&master);
    let mut request = NextRecordRequest {
        job: "plain".into(),
        trainer: wire::trainer_id(0),
        ..Default::default()
    };
    let mut ids = Vec::new();
    let mut read_until_refused = || loop {
        match answer(rpc.next_record(request.clone())) {
            Ok(batch) => {
                request.token = batch.token;
                ids.extend(batch.ids);
            }
            refusal => break refusal,
        }
    };
    // The master may have a chunk or two from before the outage.
    assert_refused(read_until_refused(), "UNAVAILABLE", "cannot be reached");

    s3.recover();
    for reader in &mut readers {
        assert_each_once(
            &ids_by_pass(&reader.wait().success().stdout)[&0],
            data.records(),
        );
    }
    assert_refused(read_until_refused(), "PASS_FINISHED", "pass 0");
    assert_each_once(&ids, data.records());
    for job in master.client().master_status(None).unwrap().jobs {
        assert!(
            job.failed + job.redealt == 0
                && job
                    .ledgers
                    .iter()
                    .all(|pass| pass.failed + pass.redealt == 0),
            "{job:?}"
        );
    }
}

#[test]
fn indexing_shows_its_progress_holds_up_no_job_and_is_done_once() {
    const FILE_BYTES: i64 = 1_000_000;
    let s3 = S3::start();
    let text = |line: &str| line.repeat(FILE_BYTES as usize / line.len());
    for file in 0..4 {
        s3.put(&format!("set/{file}.txt"), text("123456789\n"));
    }
    let mut master = master_on(&s3, "");
    let submit = |master: &Master, job| {
        master
            .command(&format!("job submit s3://data/set --job {job}"))
            .start()
    };

    s3.stall_after(FILE_BYTES);
    let (mut first, client) = (submit(&master, "first"), master.client());
    let progress = wait_for("the listing", || {
        client
            .master_status(None)
            .unwrap()
            .indexing
            .pop()
            .filter(|run| run.bytes > 0)
    });
    assert!(
        progress.job == "first" && progress.files == 4 && progress.bytes_done < progress.bytes,
        "{progress:?}"
    );
    assert!(
        master
            .command("status")
            .run()
            .success()
            .stdout
            .to_lowercase()
            .contains("indexing")
    );
    wait_until("the page to show it", || {
        http::get(&master.addr(), "/page.json", &[])
            .body
            .contains(r#""files":4"#)
    });
    master.command("read --length 1000").run().success();
    s3.recover();
    first.wait().success();

    // How many whole files the master fetches for a new job.
    let files_read = |master: &Master, job| {
        let before = s3.bytes_sent();
        submit(master, job).wait().success();
        (s3.bytes_sent() - before) / FILE_BYTES
    };
    assert_eq!(files_read(&master, "second"), 0);
    master.restart();
    assert_eq!(files_read(&master, "after-a-restart"), 0);
    s3.put("set/2.txt", text("1234\n"));
    assert_eq!(files_read(&master, "changed"), 1);
    let changed = client
        .master_status(Some("changed"))
        .unwrap()
        .jobs
        .remove(0);
    assert_eq!(
        changed.todo, 500_000,
        "a new version of the same size is indexed again"
    );
}

#[test]
fn a_job_whose_storage_hangs_leaves_the_master_free_to_read_for_others() {
    const CALLERS: u64 = 40;
    let (s3, data) = (S3::start(), Data::new(2, 100));
    for file in 0..CALLERS {
        s3.put(&format!("set/{file}.txt"), "line\n");
    }
    let mut launch = croupier("master --data-root s3://data --data-root");
    launch.arg(data.path()).envs(s3.variables());
    let master = Master::start_with(launch);
    master
        .command("job submit s3://data/set --records-per-task 1")
        .run()
        .success();

    s3.stall_after(0);
    let (rpc, mut hanging) = (wire::connect(&master), tokio::task::JoinSet::new());
    for number in 0..CALLERS as usize {
        let (job, trainer, mut rpc) = ("default".into(), wire::trainer_id(number), rpc.clone());
        let call = async move {
            rpc.next_record(NextRecordRequest {
                job,
                trainer,
                ..Default::default()
            })
            .await
        };
        hanging.spawn_on(call, wire::RUNTIME.handle());
    }
    master.wait_for_job("every caller's lease", |job| job.pending == CALLERS);
    let read = master
        .command("read --job other --via-master --output hex")
        .arg(data.path())
        .run()
        .success();
    assert_each_once(&ids_by_pass(&read.stdout)[&0], data.records());
    assert!(hanging.try_join_next().is_none());
}
