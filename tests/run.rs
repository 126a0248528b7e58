//! `croupier run`: its built-in readers, and the care of its children.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::kill;
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::harness::*;

/// A run of a shell script, in which `$1` is the `croupier` command.
fn run_script(flags: &str, folder: &TempDir, script: &str) -> Command {
    let path = folder.path().join("my trainer");
    // A file that this process has had open for writing may be refused as "busy" when executed.
    let write = ["-c", r#"printf '#!/bin/sh\n%s\n' "$0" > "$1""#, script];
    clean("sh").args(write).arg(&path).run().success();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    let mut run = croupier(&format!("run {flags} --"));
    run.arg(path).arg(env!("CARGO_BIN_EXE_croupier"));
    run.current_dir(folder).env("TMPDIR", folder.path());
    run
}

fn folder() -> TempDir {
    TempDir::with_prefix("a run ").unwrap()
}

fn ledgers(run: &Finished) -> Vec<&str> {
    run.stdout
        .lines()
        .map(|line| line.split(", in ").next().unwrap())
        .collect()
}

#[test]
fn the_readmes_first_command_prints_each_ledger() {
    let readme = include_str!("../README.md");
    let line = readme
        .lines()
        .find_map(|line| line.strip_prefix("cargo run -- "));
    let run = croupier(line.unwrap())
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .run()
        .success();
    assert_eq!(ledgers(&run).len(), 3);
    for ledger in ledgers(&run) {
        assert!(readme.contains(ledger), "{ledger}");
    }
}

#[test]
fn trainers_that_leave_passes_unread_cause_a_warning() {
    let run = |script| run_script("--length 5 --passes 2", &folder(), script).run();
    run(r#""$1" read --passes 1"#).exits(0, "only at pass 1 of 2");
    assert!(!run(r#""$1" read"#).success().stderr.contains("warning"));
}

#[test]
fn failed_tasks_give_status_3_and_no_task_done_gives_1() {
    let data = Data::new(2, 10);
    let run = || croupier("run --trainers 3 --data").arg(data.path()).run();
    data.damage(1);
    let some = run().exits(3, "00001.recordio");
    assert!(some.stdout.contains("10 done") && some.stdout.contains("10 failed"));

    // The trainers here take no notice of the failure.
    let folder = folder();
    run_script("", &folder, r#""$1" read "$2" || true"#)
        .arg(data.path())
        .run()
        .exits(3, "10 failed");
    data.damage(0);
    run().exits(1, "every task");
}

#[test]
fn a_state_folder_carries_one_run_into_the_next() {
    let state = folder();
    let run = |passes| {
        croupier("run --length 9 --passes")
            .args([passes, "--state-dir"])
            .arg(state.path())
            .run()
    };
    assert_eq!(ledgers(&run("2").success()).len(), 2);
    assert_eq!(
        ledgers(&run("3").success()),
        ["pass 2: 9 done, 0 dealt again, 0 failed, 0 skipped"]
    );
}

#[test]
fn children_share_the_job_and_one_pipe() {
    let data = Data::new(4, 2000);
    let mut run = croupier("run --trainers 3 --passes 2 --shuffle --job mine --data");
    run.args([
        data.path(),
        "--",
        env!("CARGO_BIN_EXE_croupier"),
        "read",
        "--output=hex",
    ]);
    let passes = ids_by_pass(
        &run.env("CROUPIER_TLS_CA", "absent.pem")
            .start_held()
            .wait()
            .success()
            .stdout,
    );
    assert_eq!(passes.len(), 2);
    passes
        .values()
        .for_each(|ids| assert_each_once(ids, data.records()));
}

#[test]
fn children_get_the_environment_and_their_arguments_as_they_are() {
    let folder = folder();
    let script = r#"echo "$MASTER_PORT $RANK $LOCAL_RANK $WORLD_SIZE $MASTER_ADDR $PYTHONUNBUFFERED $CROUPIER_JOB $MINE $2""#;
    let mut run = run_script("--trainers 2", &folder, script);
    let run = run
        .arg("a  b; $HOME *")
        .env("MINE", "kept")
        .env_remove("PYTHONUNBUFFERED")
        .run()
        .success();
    let mut lines: Vec<_> = run.stdout.lines().collect();
    lines.sort();
    let port: u16 = lines[0].split(' ').next().unwrap().parse().unwrap();
    assert_eq!(
        lines,
        [0, 1].map(|rank| format!("{port} {rank} {rank} 2 127.0.0.1 1 default kept a  b; $HOME *"))
    );
    assert_eq!(
        fs::read_dir(&folder).unwrap().count(),
        1,
        "the state is removed"
    );
}

#[test]
fn a_missing_program_is_reported_before_anything_starts() {
    let state = folder().path().join("state");
    let mut run = croupier("run --state-dir");
    run.arg(&state)
        .args(["--", "python train.py"])
        .run()
        .exits(1, "\"python train.py\"");
    assert!(!state.exists());
}

#[test]
fn a_failed_trainer_is_restarted_and_one_that_is_given_up_on_shows_in_the_status() {
    let script = r#"echo >> "tries $RANK"
        [ "$RANK" = 1 ] && [ "$(wc -l < "tries 1")" -le 2 ] && kill -KILL $$
        exec "$1" read --output hex"#;
    for (restarts, status, words) in [(2, 0, "restart 2 of 2"), (1, 1, "giving up")] {
        let folder = folder();
        let flags = format!("--length 100 --trainers 2 --max-restarts {restarts}");
        let run = run_script(&flags, &folder, script)
            .run()
            .exits(status, words);
        assert!(run.stderr.contains("trainer 1"));
        assert_each_once(&ids_by_pass(&run.stdout)[&0], 100);
        let tries = |rank| {
            fs::read(folder.path().join(format!("tries {rank}")))
                .unwrap()
                .len()
        };
        assert_eq!([tries(0), tries(1)], [1, restarts + 1]);
    }
}

/// The process ids that a run's trainers print, once there are `count`.
fn printed_pids(run: &Process, count: usize) -> Vec<Pid> {
    wait_until("the trainers", || run.stdout().lines().count() == count);
    run.stdout()
        .lines()
        .map(|pid| Pid::from_raw(pid.parse().unwrap()))
        .collect()
}

#[test]
fn ctrl_c_leaves_no_child_grandchild_or_state_behind() {
    let folder = folder();
    let mut run = run_script(
        "--trainers 2 --max-restarts 5",
        &folder,
        "sleep 200 & echo $!; echo $$; wait",
    )
    .start();
    let pids = printed_pids(&run, 4);
    run.signal(Signal::SIGINT);
    run.wait().exits(130, "");
    assert!(pids.into_iter().all(|pid| kill(pid, None).is_err()));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_second_signal_kills_a_trainer_that_ignores_the_first() {
    let folder = folder();
    let script =
        "trap 'echo ignored >&2' TERM; echo $$; for i in $(seq 200); do sleep 1 & wait; done";
    let mut run = run_script("", &folder, script).start();
    let trainer = printed_pids(&run, 1)[0];
    run.signal(Signal::SIGTERM);
    wait_until("the first signal", || run.stderr().contains("ignored"));
    run.signal(Signal::SIGINT);
    run.wait().exits(143, "");
    assert!(kill(trainer, None).is_err());
}

#[test]
fn trainers_die_with_a_run_that_is_killed() {
    let folder = folder();
    let mut run = run_script("", &folder, "echo $$; exec sleep 200").start();
    let trainer = printed_pids(&run, 1)[0];
    run.kill();
    // It may linger as a zombie, which has no program.
    wait_until("the trainer's end", || {
        !Path::new(&format!("/proc/{trainer}/exe")).exists()
    });
}

#[test]
fn ctrl_c_stops_the_built_in_readers() {
    let mut run = croupier("run --length 1000 --trainers 2 --passes 1000000000").start();
    wait_until("a pass", || !run.stdout().is_empty());
    run.signal(Signal::SIGINT);
    run.wait().exits(130, "");
}
