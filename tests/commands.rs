//! `job`, `status` and `completions`, the variables, and the service as `grpcurl` sees it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};

use croupier_client::{Client, Dataset};
use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn a_job_is_submitted_skipped_and_deleted() {
    let master = Master::start("");
    let job = |line: &str| master.command(&format!("job {line} --job a")).run();
    job("submit --length 9").exits(0, "at pass 0, with 9 records");
    job("skip-pass").exits(0, "at pass 1");
    job("skip-pass 0").exits(0, "at pass 1");
    job("submit --length 9").exits(0, "at pass 1");
    let status = || master.command("status").run().success().stdout;
    assert!(status().contains("pass 0: 0 done, 0 dealt again, 0 failed, 9 skipped"));
    job("delete").success();
    assert_eq!(status(), "The master has no jobs.\n");
    job("submit --length 3").exits(0, "at pass 0");
}

#[test]
fn a_saved_position_resumes_on_an_empty_master_and_another_mount() {
    let (old, data) = (Master::start(""), Data::new(3, 100));
    let client = old.client();
    client.set_dataset(&data.dataset().shuffled(0)).unwrap();
    client.skip_pass(0).unwrap();
    let before: Vec<_> = client
        .records(1)
        .take(70)
        .map(|record| record.unwrap().id)
        .collect();
    client.close().unwrap();
    let saved = old.folder().join("my position");
    old.command("job position")
        .arg(&saved)
        .run()
        .exits(0, "70 records consumed");
    assert_eq!(
        old.command("job position").output().unwrap().stdout,
        fs::read(&saved).unwrap()
    );

    let (new, copy) = (Master::start(""), Data::new(3, 100));
    let restore = || {
        new.command("job restore")
            .stdin(File::open(&saved).unwrap())
            .run()
    };
    restore().exits(1, "croupier job submit");
    new.command("job submit --shuffle")
        .arg(copy.path())
        .run()
        .success();
    for _ in 0..2 {
        restore().exits(0, "at pass 1");
        let read = new.command("read --passes 2 --output hex").run().success();
        assert_each_once(&[&before[..], &ids_by_pass(&read.stdout)[&1]].concat(), 300);
    }

    new.command("job submit --job other --length 300")
        .run()
        .success();
    new.command("job restore --job other")
        .arg(&saved)
        .run()
        .exits(1, "data set");
    new.command("job restore")
        .arg(data.file(0))
        .run()
        .exits(1, "00000.recordio");
}

#[test]
fn status_says_what_the_pass_waits_for_and_keeps_names_as_text() {
    let master = Master::start("");
    let status = |flags: &str| {
        master
            .command("status")
            .args(flags.split_whitespace())
            .run()
            .success()
            .stdout
    };
    let mut options = master.options();
    options.name = "red\x1b[31m\nname".to_owned();
    let client = Client::new(options).unwrap();
    master
        .command("job submit --job b --length 1")
        .run()
        .success();
    assert!(status("").contains("Waiting for a trainer to read pass 0. None is connected."));

    client.set_dataset(&Dataset::length(10)).unwrap();
    assert_eq!(client.records(0).take(4).count(), 4);
    client.commit().unwrap();
    let text = status("--job default");
    assert!(
        text.contains("done 4, failed 0") && text.contains("red\\u{1b}[31m\\nname"),
        "{text}"
    );
    assert!(!text.contains('\x1b') && !text.contains("Job b"), "{text}");
    let all: Value = serde_json::from_str(&status("--json")).unwrap();
    assert_eq!(
        (&all["jobs"][0]["name"], &all["jobs"][1]["done"]),
        (&json!("b"), &json!(4))
    );
}

#[test]
fn watching_follows_a_job_through_an_outage_until_nobody_reads() {
    let mut master = Master::start("");
    master.command("job submit --length 5").run().success();
    let mut watch = master
        .command("status --watch --json --timeout 3s")
        .start_held();
    let lines = BufReader::new(watch.take_pipe()).lines().take(60);
    let mut frames = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    assert_eq!(frames.next().unwrap()["jobs"][0]["pass"], 0);
    master.kill();
    assert!(frames.any(|frame| frame["error"].is_string()));
    master.restart();
    master.command("read").run().success();
    assert!(frames.any(|frame| frame["jobs"][0]["pass"] == 1));
    drop(frames);
    watch.wait().success();
}

#[test]
fn progress_shows_on_a_terminal_only() {
    let line = "run --length 20000 --passes 2";
    assert!(!croupier(line).run().success().stderr.contains("Reading"));

    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut command = croupier(line);
    command
        .env("TERM", "xterm")
        .stdout(std::process::Stdio::null());
    let mut run = command.stderr(terminal.slave).spawn().unwrap();
    let screen = std::io::BufReader::new(File::from(terminal.master));
    let mut screen = screen.bytes().map_while(Result::ok);
    drop(command);
    let mut shown = Vec::new();
    assert!(screen.any(|byte| {
        shown.push(byte);
        shown.ends_with(b"/40,000 records")
    }));
    assert!(run.wait().unwrap().success());
}

#[test]
fn variables_stand_in_for_flags() {
    let master = Master::start("");
    let variables = [
        ("JOB", "a"),
        ("LENGTH", "50"),
        ("SHUFFLE", "1"),
        ("PASSES", "2"),
        ("OUTPUT", "hex"),
    ];
    let variables = variables.map(|(name, value)| (format!("CROUPIER_{name}"), value));
    let passes = ids_by_pass(
        &master
            .command("read")
            .envs(variables)
            .run()
            .success()
            .stdout,
    );
    assert!(passes[&1].len() == 50 && !passes[&1].is_sorted());
    assert_eq!(
        master.client().master_status(Some("a")).unwrap().jobs[0].pass,
        2
    );
}

#[test]
fn variables_yield_to_flags_and_leave_other_commands_alone() {
    let unused = Port::reserve();
    let etcd = format!("http://{}", unused.addr());
    let mut launch = croupier("master --state-dir here");
    launch
        .env("CROUPIER_ETCD", etcd)
        .env("CROUPIER_LEASE_TTL", "2s")
        .env("CROUPIER_MAX_FAILURES", "");
    let (master, data) = (Master::start_with(launch), Data::new(1, 6));
    let run = |line: &str, variables: &[(&str, &str)]| {
        let mut command = master.command(line);
        command
            .envs(variables.iter().copied())
            .current_dir(data.path())
            .run()
            .success()
            .stdout
    };
    let stale = [
        ("CROUPIER_LENGTH", "99"),
        ("CROUPIER_CHUNKS_PER_TASK", "1"),
        ("CROUPIER_JOB", ""),
    ];
    run("job submit . --records-per-task 2", &stale);
    assert_eq!(master.status().dataset.unwrap().tasks, 3);
    assert_eq!(
        run(
            "read",
            &[("CROUPIER_SHUFFLE", "true"), ("CROUPIER_FORMAT", "lines")]
        ),
        "pass 0: 6 records\n"
    );

    let state = master.folder().join("here");
    let others = [
        ("CROUPIER_STATE_DIR", state.to_str().unwrap()),
        ("CROUPIER_TLS_CA", "absent.pem"),
        ("CROUPIER_OUTPUT", "hex"),
    ];
    assert!(run("run --data .", &others).starts_with("pass 0: 6 done"));
    run("convert . --output copy", &others);
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = croupier("completions").arg(shell).run().success().stdout;
        assert!(script.contains("skip-pass") && script.contains("records-per-task"));
    }
}

#[test]
fn grpcurl_takes_a_task_and_finishes_it() {
    let master = Master::start("");
    let call = |method: &str, request: &Value| {
        clean("grpcurl")
            .args([
                "-plaintext",
                "-d",
                &request.to_string(),
                &master.addr(),
                method,
            ])
            .run()
    };
    let ask = |method: &str, request: &Value| -> Value {
        serde_json::from_str(&call(method, request).success().stdout).unwrap()
    };
    master
        .command("job submit --length 10 --records-per-task 10")
        .run()
        .success();
    assert_eq!(
        ask("grpc.health.v1.Health/Check", &json!({}))["status"],
        "SERVING"
    );

    let mut request = json!({"job": "default", "trainer": "0b0f7f0e-5c1d-4a57-9d6b-3f2a8c9e1d44"});
    let take = request.clone();
    let lease = &ask("croupier.v1.Master/GetTask", &take)["lease"];
    assert_eq!(
        (&lease["span"]["end"], master.status().pending),
        (&json!("10"), 10)
    );
    request["lease"] = lease["id"].clone();
    ask("croupier.v1.Master/FinishTask", &request);
    assert_eq!(master.status().ledgers[0].done, 10);
    assert!(
        call("croupier.v1.Master/GetTask", &take)
            .stderr
            .contains("PASS_FINISHED")
    );
}
