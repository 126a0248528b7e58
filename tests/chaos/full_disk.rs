//! The disk under the embedded store fills up.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::cluster::data::one_record_chunks;
use crate::cluster::trainers::{RECORDS, Trainers};
use crate::harness::{Launch, Master, Process, croupier, wait_for, wait_until};

const COMPLAINT: &str = "is full";

/// A small file system, mounted in a namespace of its own so that it needs no root.
struct SmallDisk {
    path: PathBuf,
    _holder: Process,
    _mount_point: TempDir,
}

impl SmallDisk {
    fn mount() -> Option<SmallDisk> {
        let mount_point = TempDir::new().unwrap();
        let script = r#"mount -t tmpfs -o size=16m none "$0" && echo mounted && exec cat"#;
        let mut unshare = Command::new("unshare");
        unshare
            .args(["--map-root-user", "--mount", "sh", "-c", script])
            .arg(mount_point.path());
        Command::new("unshare").arg("--version").output().ok()?;
        let mut holder = unshare.stdin(Stdio::piped()).start();
        let outcome = || match holder.stdout().is_empty() {
            true => (!holder.is_running()).then_some(false),
            false => Some(true),
        };
        wait_for("the mount", outcome).then_some(())?;
        let path = format!(
            "/proc/{}/root{}",
            holder.pid(),
            mount_point.path().display()
        )
        .into();
        Some(SmallDisk {
            path,
            _holder: holder,
            _mount_point: mount_point,
        })
    }

    fn fill(&self) {
        let mut junk = File::create(self.path.join("junk")).unwrap();
        let refusal = io::copy(&mut io::repeat(1), &mut junk).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::StorageFull);
    }

    fn make_room(&self) {
        fs::remove_file(self.path.join("junk")).unwrap();
    }
}

#[test]
fn a_full_disk_pauses_the_job_and_loses_nothing() {
    let Some(disk) = SmallDisk::mount() else {
        let notice = b"SKIPPED: a full disk needs `unshare --map-root-user --mount`\n";
        io::stderr().write_all(notice).unwrap();
        return;
    };
    let mut command = croupier("master --state-dir");
    command.arg(disk.path.join("state"));
    let mut master = Master::start_with(command);
    let mut trainers = Trainers::start(&master.addr());
    let files = TempDir::new().unwrap();
    one_record_chunks(files.path(), 1, 50_000);
    for crashes in [false, true] {
        let complaints = master.process().stderr().matches(COMPLAINT).count();
        disk.fill();
        let goal = trainers.deliveries() + RECORDS;
        trainers.allow(goal);
        // The trainers' small writes may fit in pages that the store has freed. This plan cannot.
        let mut submit = master.command(&format!("job submit --timeout 2m --job {crashes}"));
        let mut submit = submit.arg(files.path()).start();
        wait_until("a complaint", || {
            master.process().stderr().matches(COMPLAINT).count() > complaints
        });
        if crashes {
            master.restart();
        }
        disk.make_room();
        trainers.read_until(goal);
        submit.wait().success();
    }
    trainers.finish();
}
