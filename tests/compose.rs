//! The cluster of `docker-compose.yml`, built and run as users do.
//!
//! `./test.sh compose -- --ignored` runs it alone. Root on Debian gets stand-ins for the base
//! images, and so needs no registry, unless `BASE_IMAGE` is set.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Output, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use crate::cluster::masters::LEADER_KEY;
use crate::cluster::tally::Tally;
use crate::harness::{Launch, Master, records_of, wait_for, wait_until};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const MASTERS: [&str; 2] = ["master1", "master2"];

struct Compose {
    program: &'static [&'static str],
    project: String,
    variables: Vec<(String, String)>,
}

impl Compose {
    fn find() -> Option<Compose> {
        let works = |words: &[&str], argument| {
            let output = Command::new(words[0])
                .args(&words[1..])
                .arg(argument)
                .output();
            output.is_ok_and(|output| output.status.success())
        };
        let programs: [&[&str]; 2] = [&["docker", "compose"], &["docker-compose"]];
        let program = programs.into_iter().find(|words| works(words, "version"))?;
        works(&["docker"], "info").then(|| Compose {
            program,
            project: format!("croupier-test-{}", std::process::id()),
            variables: Vec::new(),
        })
    }

    fn set(&mut self, name: &str, value: &str) {
        self.variables.push((name.into(), value.into()));
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(self.program[0]);
        command
            .args(&self.program[1..])
            .args(["--project-name", &self.project]);
        command
            .args(arguments.split(' '))
            .envs(self.variables.clone())
            .current_dir(ROOT);
        command
    }

    #[track_caller]
    fn run(&self, arguments: &str) -> String {
        succeed(self.command(arguments).output().unwrap())
            .trim()
            .to_owned()
    }

    fn containers(&self, service: &str) -> Vec<String> {
        let project = format!("--filter=label=com.docker.compose.project={}", self.project);
        let service = format!("--filter=label=com.docker.compose.service={service}");
        docker(&["ps", "--all", "--quiet", &project, &service])
            .lines()
            .map(String::from)
            .collect()
    }

    fn container(&self, service: &str) -> String {
        self.containers(service).remove(0)
    }

    fn leader(&self) -> &'static str {
        let etcd = self.container("etcd1");
        wait_for("a leader", || {
            let address = docker(&[
                "exec",
                &etcd,
                "etcdctl",
                "get",
                "--print-value-only",
                LEADER_KEY,
            ]);
            MASTERS
                .into_iter()
                .find(|master| address.starts_with(master))
        })
    }

    fn published(&self, master: &str) -> String {
        docker(&["port", &self.container(master), "7070"])
    }
}

impl Drop for Compose {
    fn drop(&mut self) {
        if thread::panicking() {
            let _ = self.command("logs --no-color --tail=40").status();
        }
        // Untagged layers stay, as the next build's cache.
        let _ = self.command("down --volumes --timeout 1").output();
        // Compose 1 and 2 join an image's name differently.
        let [old, new] =
            ['_', '-'].map(|join| format!("--filter=reference={}{join}*", self.project));
        for image in docker(&["images", "--format={{.Repository}}", &old, &new]).lines() {
            let _ = Command::new("docker")
                .args(["rmi", "--no-prune", image])
                .output();
        }
    }
}

#[track_caller]
fn succeed(output: Output) -> String {
    assert!(
        output.status.success(),
        "{}\n{}{}",
        output.status,
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn docker(arguments: &[&str]) -> String {
    succeed(Command::new("docker").args(arguments).output().unwrap())
        .trim()
        .to_owned()
}

fn get(address: &str, path: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    write!(
        stream,
        "GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n"
    )
    .unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

/// The id of each record of the example data: one unshuffled trainer gets them in that order.
fn example_ids() -> HashMap<Vec<u8>, u64> {
    let master = Master::start("");
    let lines = master
        .command("read --output=hex")
        .arg(format!("{ROOT}/examples/data"))
        .run()
        .success()
        .stdout;
    let ids: HashMap<_, _> = records_of(&lines)
        .into_iter()
        .map(|(_, record)| record)
        .zip(0..)
        .collect();
    assert_eq!(
        ids.len(),
        lines.lines().count(),
        "two example records are alike"
    );
    ids
}

/// Counts what the trainers' containers print, until they stop.
fn follow(trainers: &[String]) -> (Arc<Mutex<Tally>>, Vec<JoinHandle<()>>) {
    let ids = Arc::new(example_ids());
    let tally = Arc::new(Mutex::new(Tally::new(ids.len() as u64)));
    let follow_one = |(number, container): (usize, &String)| {
        let mut logs = Command::new("docker");
        logs.args(["logs", "--follow", container])
            .stdout(Stdio::piped());
        let (ids, tally) = (ids.clone(), tally.clone());
        thread::spawn(move || {
            let mut logs = logs.spawn().unwrap();
            let (mut output, mut line) =
                (BufReader::new(logs.stdout.take().unwrap()), String::new());
            while output.read_line(&mut line).unwrap() > 0 {
                for (pass, record) in records_of(&line) {
                    tally.lock().unwrap().add(number, pass, ids[&record]);
                }
                line.clear();
            }
            logs.wait().unwrap();
        })
    };
    let followers = trainers.iter().enumerate().map(follow_one).collect();
    (tally, followers)
}

#[test]
#[ignore = "builds images: ./test.sh runs it after the others"]
fn the_cluster_runs_passes_and_outlives_its_containers() {
    let Some(mut compose) = Compose::find() else {
        eprintln!("SKIPPED: the compose test needs a running Docker engine and Compose");
        return;
    };
    if std::env::var_os("BASE_IMAGE").is_none() {
        let mut stand_ins = Command::new(format!("{ROOT}/deploy/stand-in-images.sh"));
        for setting in succeed(stand_ins.output().unwrap()).lines() {
            let (name, value) = setting.split_once('=').unwrap();
            compose.set(name, value);
        }
    }
    compose.set("MASTER1_PORT", "");
    compose.set("MASTER2_PORT", "");
    runs_as_shipped(&compose);
    compose.set(
        "READ_FLAGS",
        "--job faults --passes 1000000 --records-per-task 5 --output hex",
    );
    outlives_its_containers(&compose);
}

#[test]
#[ignore = "runs debootstrap: ./test.sh runs it after the others"]
fn debian_is_made_in_a_path_with_a_space_and_a_failure_shows_its_cause() {
    let system = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
    let field = |name| system.lines().find_map(|line| line.strip_prefix(name));
    let is_root = succeed(Command::new("id").arg("-u").output().unwrap()).trim() == "0";
    let (true, Some("debian"), Some(release)) = (is_root, field("ID="), field("VERSION_CODENAME="))
    else {
        eprintln!("SKIPPED: debootstrap needs root on Debian");
        return;
    };
    let folder = tempfile::TempDir::with_prefix("a space ").unwrap();
    let checkout = folder.path().join("checkout");
    std::os::unix::fs::symlink(ROOT, &checkout).unwrap();
    let debian = folder.path().join("debian");
    let bootstrap = |release| {
        let mut script = Command::new(checkout.join("deploy/bootstrap-debian.sh"));
        script.arg(release).arg(&debian).arg("bash");
        script.env("TMPDIR", folder.path());
        script
    };
    bootstrap("nonesuch").run().exits(1, "No such script");
    assert!(!debian.exists());
    succeed(bootstrap(release).output().unwrap());
    assert!(debian.join("bin/bash").exists());
}

fn runs_as_shipped(compose: &Compose) {
    assert!(compose.command("up --detach").status().unwrap().success());
    for trainer in compose.containers("trainer") {
        assert_eq!(docker(&["wait", &trainer]), "0");
    }
    let status = compose.run("exec -T master1 croupier status --timeout 1m --json");
    let status: serde_json::Value = serde_json::from_str(&status).unwrap();
    assert_eq!(status["jobs"][0]["pass"], 100, "{status}");

    for master in MASTERS {
        let address = compose.published(master);
        assert!(
            address.starts_with("127.0.0.1:") && address.lines().count() == 1,
            "{address}"
        );
        assert!(get(&address, "/healthz").starts_with("HTTP/1.1 200"));
        let page = get(&address, "/");
        assert!(
            page.starts_with("HTTP/1.1 200") && page.contains("<html"),
            "{page}"
        );
    }
    let leader = compose.published(compose.leader());
    wait_until("the page to show the job", || {
        get(&leader, "/page.json").contains("\"default\"")
    });
}

fn outlives_its_containers(compose: &Compose) {
    compose.run("up --detach --scale trainer=3");
    let trainers = compose.containers("trainer");
    assert_eq!(trainers.len(), 3);
    let (tally, followers) = follow(&trainers);
    let newest_pass = || tally.lock().unwrap().newest_pass();
    // The logs lag, so the leader is asked.
    let master_pass = |master: &str| {
        let status = compose.run(&format!(
            "exec -T {master} croupier status --timeout 1m --json --job faults"
        ));
        serde_json::from_str::<serde_json::Value>(&status).unwrap()["jobs"][0]["pass"]
            .as_u64()
            .unwrap()
    };
    let read_on = |master: &str| {
        let pass = master_pass(master);
        wait_until("a whole pass more", || newest_pass() >= pass + 2);
        pass + 2
    };
    let other = |master| MASTERS.into_iter().find(|name| *name != master).unwrap();
    wait_until("the first pass", || newest_pass() > 0);

    let killed = compose.leader();
    docker(&["kill", &compose.container(killed)]);
    read_on(other(killed));
    docker(&["start", &compose.container(killed)]);

    let cut_off = compose.leader();
    let (network, container) = (
        format!("{}_default", compose.project),
        compose.container(cut_off),
    );
    docker(&["network", "disconnect", &network, &container]);
    read_on(other(cut_off));
    docker(&[
        "network", "connect", "--alias", cut_off, &network, &container,
    ]);
    let exact_passes = read_on(cut_off);

    docker(&["kill", &trainers[0]]);
    let passes = read_on(cut_off);
    docker(&["kill", &trainers[1], &trainers[2]]);
    followers
        .into_iter()
        .for_each(|follower| follower.join().unwrap());
    let tally = tally.lock().unwrap();
    for pass in 0..passes {
        tally
            .repeats(pass, |trainer| trainer == 0 && pass >= exact_passes)
            .unwrap();
    }
}
