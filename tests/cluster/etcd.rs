//! A real etcd cluster on loopback, whose members can be killed, frozen and restarted.

use std::io::{Seek, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

use crate::harness::{Launch, Port, Process, Signal, wait_for, wait_until};

pub struct Servers {
    members: Vec<Member>,
    flags: Vec<String>,
    has_tls: bool,
    dir: TempDir,
}

struct Member {
    process: Option<Process>,
    client: Port,
    peer: Port,
}

impl Servers {
    /// Starts a cluster with etcd's default limits and timeouts.
    pub fn start(size: usize) -> Servers {
        Servers::with_flags(size, &[])
    }

    pub fn with_flags(size: usize, flags: &[&str]) -> Servers {
        let mut servers = Servers::plan(size);
        servers.flags.extend(flags.iter().map(|&flag| flag.into()));
        servers.start_all();
        servers
    }

    /// One member that demands a client certificate. See [`Servers::file`] for `ca.pem`,
    /// `client.pem` and `client.key`, and for `stranger.pem`, an authority that signed nothing.
    pub fn with_tls() -> Servers {
        let mut servers = Servers::plan(1);
        let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
                      -addext subjectAltName=IP:127.0.0.1";
        for (name, extra) in [
            ("ca", ""),
            ("stranger", ""),
            ("server", signed),
            ("client", signed),
        ] {
            let arguments = format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
                 -subj /CN={name} -keyout {name}.key -out {name}.pem {extra}"
            );
            let mut openssl = Command::new("openssl");
            openssl.args(arguments.split_whitespace());
            openssl.current_dir(&servers.dir).run().success();
        }
        servers.has_tls = true;
        servers.flags = ["--cert-file=server.pem", "--key-file=server.key"]
            .into_iter()
            .chain(["--trusted-ca-file=ca.pem", "--client-cert-auth"])
            .map(String::from)
            .collect();
        servers.start_all();
        servers
    }

    fn plan(size: usize) -> Servers {
        let member = |_| Member {
            process: None,
            client: Port::reserve(),
            peer: Port::reserve(),
        };
        Servers {
            members: (0..size).map(member).collect(),
            flags: Vec::new(),
            has_tls: false,
            dir: TempDir::new().unwrap(),
        }
    }

    pub fn file(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn address(&self, member: usize) -> SocketAddr {
        self.members[member].client.addr().parse().unwrap()
    }

    pub fn url(&self, member: usize) -> String {
        let scheme = if self.has_tls { "https" } else { "http" };
        format!("{scheme}://{}", self.address(member))
    }

    pub fn urls(&self) -> Vec<String> {
        (0..self.members.len()).map(|at| self.url(at)).collect()
    }

    /// Starts the members that are down, and waits until all of them serve.
    pub fn start_all(&mut self) {
        (0..self.members.len()).for_each(|member| self.start_member(member));
        let is_healthy = || self.try_ctl(&["endpoint", "health"], b"").status.success();
        wait_until("etcd to start", is_healthy);
    }

    /// Starts a member if it is down, and does not wait for it.
    pub fn start_member(&mut self, member: usize) {
        if self.members[member].process.is_none() {
            self.members[member].process = Some(self.spawn(member));
        }
    }

    fn spawn(&self, member: usize) -> Process {
        let (url, peer) = (self.url(member), self.members[member].peer.addr());
        Command::new("etcd")
            .current_dir(self.dir.path())
            .env("ETCD_UNSUPPORTED_ARCH", "arm64")
            .arg(format!("--name=m{member}"))
            .arg(format!("--data-dir=m{member}"))
            .arg(format!("--listen-client-urls={url}"))
            .arg(format!("--advertise-client-urls={url}"))
            .arg(format!("--listen-peer-urls=http://{peer}"))
            .args(self.membership(member))
            .args(&self.flags)
            .start()
    }

    fn membership(&self, member: usize) -> [String; 2] {
        let peers = self.members.iter().enumerate();
        let peers: Vec<_> = peers
            .map(|(at, member)| format!("m{at}=http://{}", member.peer.addr()))
            .collect();
        let peer = self.members[member].peer.addr();
        [
            format!("--initial-advertise-peer-urls=http://{peer}"),
            format!("--initial-cluster={}", peers.join(",")),
        ]
    }

    pub fn kill(&mut self, member: usize) {
        self.members[member].process = None;
    }

    pub fn kill_all(&mut self) {
        (0..self.members.len()).for_each(|member| self.kill(member));
    }

    pub fn signal(&mut self, member: usize, signal: Signal) {
        self.members[member]
            .process
            .as_mut()
            .unwrap()
            .signal(signal);
    }

    /// The member that leads etcd itself.
    pub fn leader(&self) -> usize {
        let leads = |member: &&serde_json::Value| {
            member["Status"]["leader"] == member["Status"]["header"]["member_id"]
        };
        wait_for("etcd to elect a leader", || {
            let statuses = self.json(&["endpoint", "status"]);
            let leader = statuses.as_array()?.iter().find(leads)?;
            self.urls()
                .iter()
                .position(|url| leader["Endpoint"] == **url)
        })
    }

    /// A key's value as text, which is empty if there is none.
    pub fn get(&self, key: &str) -> String {
        String::from_utf8(self.value(key)).unwrap()
    }

    pub fn value(&self, key: &str) -> Vec<u8> {
        let mut line = succeed(self.try_ctl(&["get", "--print-value-only", key], b""));
        line.pop();
        line
    }

    /// The keys under a prefix, with their values and the revisions that wrote them.
    pub fn dump(&self, prefix: &str) -> serde_json::Value {
        self.json(&["get", "--prefix", prefix])["kvs"].take()
    }

    /// Stops a cluster of one, and brings it back from `etcdctl snapshot save`'s file.
    pub fn restore(&mut self, snapshot: &str) {
        self.kill_all();
        std::fs::remove_dir_all(self.file("m0")).unwrap();
        // etcd 3.5 moved this command to a program of its own.
        let has_etcdutl = Command::new("etcdutl").arg("version").output().is_ok();
        let mut restore = Command::new(if has_etcdutl { "etcdutl" } else { "etcdctl" });
        restore.args([
            "snapshot",
            "restore",
            snapshot,
            "--name=m0",
            "--data-dir=m0",
        ]);
        restore
            .args(self.membership(0))
            .current_dir(self.dir.path());
        restore.run().success();
        self.start_all();
    }

    /// Rises with every change to any key.
    pub fn revision(&self) -> u64 {
        let answer = self.json(&["get", "any"]);
        answer["header"]["revision"].as_u64().unwrap()
    }

    pub fn keys(&self, prefix: &str) -> Vec<String> {
        let keys = self.ctl(&["get", "--prefix", "--keys-only", prefix]);
        keys.split_whitespace().map(String::from).collect()
    }

    pub fn put(&self, key: &str, value: &[u8]) {
        succeed(self.try_ctl(&["put", key], value));
    }

    /// Writes until etcd has reached its quota.
    pub fn fill(&self) {
        let junk = vec![b'x'; 1 << 19];
        wait_until("etcd to fill up", || {
            let output = self.try_ctl(&["put", "/junk"], &junk);
            String::from_utf8_lossy(&output.stderr).contains("space exceeded")
        });
    }

    /// The cure for a full etcd, as the master's log and the manual give it.
    pub fn make_room(&self) {
        self.ctl(&["compact", "--physical", &self.revision().to_string()]);
        self.ctl(&["defrag", "--cluster"]);
        self.ctl(&["alarm", "disarm"]);
    }

    pub fn json(&self, arguments: &[&str]) -> serde_json::Value {
        serde_json::from_str(&self.ctl(&[arguments, &["--write-out=json"]].concat())).unwrap()
    }

    /// Runs `etcdctl` against the members that are up.
    pub fn ctl(&self, arguments: &[&str]) -> String {
        String::from_utf8_lossy(&succeed(self.try_ctl(arguments, b""))).into_owned()
    }

    fn try_ctl(&self, arguments: &[&str], input: &[u8]) -> Output {
        let up = (0..self.members.len()).filter(|&at| self.members[at].process.is_some());
        let urls: Vec<_> = up.map(|member| self.url(member)).collect();
        let mut etcdctl = Command::new("etcdctl");
        if self.has_tls {
            etcdctl.args(["--cacert=ca.pem", "--cert=client.pem", "--key=client.key"]);
        }
        let mut stdin = tempfile::tempfile().unwrap();
        stdin
            .write_all(input)
            .and_then(|()| stdin.rewind())
            .unwrap();
        etcdctl
            .current_dir(self.dir.path())
            .arg(format!("--endpoints={}", urls.join(",")))
            .args(["--dial-timeout=30s", "--command-timeout=30s"])
            .args(arguments)
            .stdin(stdin)
            .output()
            .expect("etcdctl is not on PATH: ./test.sh fetches it")
    }
}

#[track_caller]
fn succeed(output: Output) -> Vec<u8> {
    assert!(
        output.status.success(),
        "etcdctl: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}
