//! While its store holds a master up, each thing that an operator looks at says why.

use super::http;
use super::monitoring::metrics_with;
use super::page::show;
use crate::cluster::etcd::Servers;
use crate::cluster::masters::on_etcd;
use crate::harness::{Launch, Master, clean, wait_until};

fn wait_for_readiness(master: &Master, code: u16, words: &str) {
    wait_until(words, || {
        let answer = http::get(&master.addr(), "/readyz", &[]);
        (answer.status, answer.body.trim()) == (code, words)
    });
}

/// `brief` is what the open probe says, and `detail` what the page and the command add.
fn assert_explained(master: &Master, brief: &str, detail: &str) {
    wait_for_readiness(master, 503, brief);
    assert_eq!(http::get(&master.addr(), "/healthz", &[]).status, 200);
    let mut status = master.command("status --timeout 1s");
    status.run().exits(1, "stalled for").exits(1, detail);
    show(master).wait_for_text("#trouble", detail);
    let metrics = http::get(&master.addr(), "/metrics", &[]).body;
    let seconds = |line: &str| {
        line.strip_prefix("croupier_store_stalled_seconds ")?
            .parse()
            .ok()
    };
    assert!(metrics.lines().find_map(seconds) >= Some(1.0), "{metrics}");
}

#[test]
fn an_etcd_that_is_full_or_down_is_named_until_it_is_back() {
    let mut etcd = Servers::with_flags(1, &["--quota-backend-bytes=4000000"]);
    let master = on_etcd(&etcd.urls(), "");
    master.command("job submit --length 5").run().success();

    etcd.fill();
    let mut reader = master.command("read").start();
    assert_explained(&master, "leader, stalled: etcd is full", "alarm disarm");
    etcd.make_room();
    assert_eq!(reader.wait().success().stdout, "pass 0: 5 records\n");
    wait_for_readiness(&master, 200, "leader");

    etcd.kill_all();
    let brief = "no leader, stalled: etcd is out of reach";
    assert_explained(&master, brief, &etcd.url(0));
    etcd.start_all();
    wait_for_readiness(&master, 200, "leader");
    metrics_with(&master, "croupier_store_stalled_seconds 0.0");
    assert_eq!(master.status().pass, 1);
}

#[test]
fn a_disk_that_takes_no_more_is_named_until_it_has_room() {
    // A limit on the size of files refuses writes as a quota does, once its signal is ignored.
    let mut launch = clean("sh");
    launch.args(["-c", r#"trap "" XFSZ; exec "$0" master"#]);
    launch.arg(env!("CARGO_BIN_EXE_croupier"));
    let mut master = Master::start_with(launch);
    master.command("job submit --length 5").run().success();
    let pid = master.process().pid().to_string();
    let limit = |size| clean("prlimit").args(["--pid", &pid, size]).run().success();

    limit("--fsize=0:");
    let mut reader = master.command("read").start();
    assert_explained(&master, "leader, stalled: the disk is full", "make room");
    limit("--fsize=unlimited:");
    assert_eq!(reader.wait().success().stdout, "pass 0: 5 records\n");
    wait_for_readiness(&master, 200, "leader");
}
