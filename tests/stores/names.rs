//! A name with two addresses, of which the first is of no use: for etcd and for masters.

use std::io::{ErrorKind, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

use tempfile::NamedTempFile;

use crate::cluster::etcd::Servers;
use crate::cluster::masters::wait_for_log;
use crate::cluster::proxy::Proxy;
use crate::harness::{Launch, Master, clean, wait_for};

#[derive(Clone, Copy)]
enum First {
    /// Connections to it are never completed, as to a host that is down.
    Unreachable,
    /// It accepts connections and says nothing, as a stopped process does.
    Frozen,
}

/// Only its second address leads to the server.
struct Name {
    hosts: NamedTempFile,
    second: Proxy,
    _first: (TcpListener, Vec<TcpStream>),
}

impl Name {
    fn of(server: SocketAddr, first: First) -> Name {
        let (listener, second) = wait_for("a port that is free on both addresses", || {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let port = listener.local_addr().unwrap().port();
            Some((listener, TcpListener::bind(("127.0.0.2", port)).ok()?))
        });
        let waiting = match first {
            First::Unreachable => fill_backlog(&listener),
            First::Frozen => Vec::new(),
        };
        let second = Proxy::on(second);
        second.serve(server);
        let mut hosts = NamedTempFile::new().unwrap();
        writeln!(hosts, "127.0.0.1 pair.test\n127.0.0.2 pair.test").unwrap();
        Name {
            hosts,
            second,
            _first: (listener, waiting),
        }
    }

    /// A `croupier` command whose last argument is this name. Only it sees the hosts file.
    fn croupier(&self, line: &str) -> Command {
        let mut command = clean("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c"]);
        command.arg(r#"mount --bind "$0" /etc/hosts && exec "$@""#);
        command.arg(self.hosts.path());
        command.arg(env!("CARGO_BIN_EXE_croupier"));
        command.args(line.split(' '));
        command.arg(format!("pair.test:{}", self.second.address().port()));
        command
    }
}

/// Says that the test is skipped, where a process cannot have a hosts file of its own.
fn lacks_unshare() -> bool {
    let mut unshare = clean("unshare");
    let outcome = unshare
        .args(["--map-root-user", "--mount", "true"])
        .output();
    let lacks = !outcome.is_ok_and(|output| output.status.success());
    if lacks {
        let notice =
            b"SKIPPED: a name with two addresses needs `unshare --map-root-user --mount`\n";
        std::io::stderr().write_all(notice).unwrap();
    }
    lacks
}

fn fill_backlog(listener: &TcpListener) -> Vec<TcpStream> {
    nix::sys::socket::listen(listener, nix::sys::socket::Backlog::new(1).unwrap()).unwrap();
    let (address, mut waiting) = (listener.local_addr().unwrap(), Vec::new());
    loop {
        match TcpStream::connect_timeout(&address, Duration::from_millis(500)) {
            Ok(stream) => waiting.push(stream),
            Err(error) if error.kind() == ErrorKind::TimedOut => return waiting,
            Err(error) => panic!("cannot fill the backlog: {error}"),
        }
    }
}

#[test]
fn a_master_tries_every_address_of_etcds_name() {
    if lacks_unshare() {
        return;
    }
    let etcd = Servers::start(1);
    for (prefix, first) in [("/a", First::Unreachable), ("/b", First::Frozen)] {
        let name = Name::of(etcd.address(0), first);
        let launch = name.croupier(&format!("master --etcd-prefix {prefix} --etcd"));
        wait_for_log(&mut Master::start_with(launch), "this master leads");
    }
}

#[test]
fn a_client_tries_every_address_of_a_masters_name() {
    if lacks_unshare() {
        return;
    }
    let master = Master::start("");
    for first in [First::Unreachable, First::Frozen] {
        let name = Name::of(master.addr().parse().unwrap(), first);
        name.croupier("status --timeout 1m --addr").run().success();
    }
}
