//! The token, what a master needs beyond loopback, and data roots.

use std::fs;
use std::os::unix::fs::symlink;

use base64::prelude::{BASE64_STANDARD, Engine};
use croupier_client::{Client, Dataset};
use tempfile::TempDir;

use super::http;
use super::wire::{self, answer, assert_refused};
use crate::harness::{
    Data, Launch, Master, assert_each_once, clean, croupier, ids_by_pass, wait_for, wait_until,
};

pub const TOKEN: &str = "0pen-sesame";
pub const BEARER: &str = "Authorization: Bearer 0pen-sesame";

pub fn with_token(flags: &str) -> Master {
    let mut launch = croupier(&format!("master {flags}"));
    launch.env("CROUPIER_TOKEN", TOKEN);
    Master::start_with(launch)
}

#[test]
fn the_token_guards_grpc_and_is_never_logged() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("token");
    fs::write(&file, format!("{TOKEN}\r\n")).unwrap();
    let mut launch = croupier("master --token-file");
    launch.arg(&file).env("CROUPIER_LOG", "trace");
    let mut master = Master::start_with(launch);

    // These would wait for 90 seconds if they took a refusal for an outage.
    master
        .command("read --length 5")
        .run()
        .exits(1, "needs a token");
    master
        .command("status")
        .env("CROUPIER_TOKEN", "0pen-sesam")
        .run()
        .exits(1, "not this master's");
    assert_refused(
        master.client().set_dataset(&Dataset::length(5)),
        "UNAUTHENTICATED",
        "CROUPIER_TOKEN",
    );

    let read = master
        .command("read --length 5 --output hex")
        .env("CROUPIER_TOKEN", TOKEN)
        .run()
        .success();
    assert_each_once(&ids_by_pass(&read.stdout)[&0], 5);
    master
        .command("status --token-file")
        .arg(&file)
        .run()
        .success();
    assert_refused(master.client().delete_job(), "UNAUTHENTICATED", "");
    let mut options = master.options();
    options.token = Some(TOKEN.into());
    assert_eq!(Client::new(options).unwrap().status().unwrap().pass, 1);

    let grpcurl = |args: &[&str]| {
        clean("grpcurl")
            .args(["-plaintext", &master.addr()])
            .args(args)
            .run()
    };
    grpcurl(&["list"]).exits(1, "needs a token");
    let password = BASE64_STANDARD.encode(format!("me:{TOKEN}"));
    for header in [BEARER, &format!("Authorization: Basic {password}")] {
        assert_eq!(http::get(&master.addr(), "/", &[header]).status, 200);
    }
    let log = master.process().stderr();
    assert!(
        log.contains("no_token") && !log.contains("0pen-sesam") && !log.contains(&password),
        "{log}"
    );
}

#[test]
fn the_token_guards_every_page_but_the_probes() {
    let master = with_token("");
    let get = |path, headers: &[&str]| http::get(&master.addr(), path, headers);
    for path in [
        "/",
        "/page.json",
        "/page.js",
        "/metrics",
        "/healthz/../metrics",
        "/?token=0pen-sesame",
        "/other",
    ] {
        for headers in [&[][..], &["Authorization: Bearer wrong"]] {
            let answer = get(path, headers);
            assert!(
                answer.status == 401 && answer.headers.contains("www-authenticate: basic"),
                "{path}: {answer:?}"
            );
        }
    }
    assert_eq!(get("/other", &[BEARER]).status, 404);
    assert!(
        get("/metrics", &[BEARER])
            .body
            .contains("croupier_refusals_total{reason=\"wrong_token\"} 7\n")
    );
    assert_eq!(get("/healthz", &[]).status, 200);
    wait_until("readiness", || get("/readyz", &[]).status == 200);
    let mut health = tonic_health::pb::health_client::HealthClient::new(wire::channel(&master));
    let serving = answer(health.check(tonic_health::pb::HealthCheckRequest::default())).unwrap();
    assert_eq!(serving.status().as_str_name(), "SERVING");
}

#[test]
fn a_token_that_cannot_be_used_stops_the_master() {
    let folder = TempDir::new().unwrap();
    let start = || {
        croupier("master --listen 127.0.0.1:0 --token-file token")
            .current_dir(&folder)
            .run()
    };
    start().exits(1, "cannot read the token file");
    for (content, words) in [
        ("\n", "is empty"),
        ("secret\nsecret", "one line"),
        ("secreté", "ASCII"),
    ] {
        fs::write(folder.path().join("token"), content).unwrap();
        assert!(!start().exits(1, words).stderr.contains("secret"));
    }
}

#[test]
fn beyond_loopback_a_master_needs_a_guard_and_a_root() {
    // The folder is empty, so the masters that do start have nothing to give away.
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("root")).unwrap();
    let start = |flags: &str, token: &str| {
        let mut launch = croupier(&format!("master --listen 0.0.0.0:0 {flags}"));
        launch
            .env("CROUPIER_TOKEN", token)
            .current_dir(&folder)
            .start()
    };
    let both = start("", "")
        .wait()
        .exits(1, "--insecure")
        .exits(1, "--data-root");
    assert_eq!(both.stdout, "");
    start("--data-root root", "")
        .wait()
        .exits(1, "needs a token");
    start("--insecure", "")
        .wait()
        .exits(1, "needs a --data-root");
    start("", TOKEN).wait().exits(1, "needs a --data-root");
    assert!(!folder.path().join("croupier-state").exists());

    for (flags, token, status) in [
        ("--data-root root", TOKEN, 401),
        ("--data-root root --insecure", "", 200),
    ] {
        let master = start(flags, token);
        let addr = wait_for("its address", || {
            Some(
                master
                    .stdout()
                    .strip_suffix('\n')?
                    .replace("0.0.0.0", "127.0.0.1"),
            )
        });
        assert_eq!(
            http::get(&addr, "/metrics", &["Host: master1:7070"]).status,
            status
        );
        assert_eq!(
            master.stderr().contains("anyone who reaches"),
            token.is_empty()
        );
    }
}

#[test]
fn a_web_site_cannot_use_an_open_master_on_loopback() {
    let master = Master::start("");
    master.client().set_dataset(&Dataset::length(5)).unwrap();
    assert_eq!(
        http::get(&master.addr(), "/page.json", &["Host: rebound.test:7070"]).status,
        403
    );
    assert_eq!(
        http::get(&master.addr(), "/page.json", &["Host: localhost:7070"]).status,
        200
    );

    // What a form or a fetch could send: a well-formed DeleteJob over HTTP/1.1.
    let (path, message) = (
        "/croupier.v1.Master/DeleteJob",
        b"\0\0\0\0\x09\x0a\x07default",
    );
    for kind in ["Content-Type: text/plain", "Content-Type: application/grpc"] {
        assert_eq!(
            http::send(&master.addr(), "POST", path, &[kind], message)
                .unwrap()
                .status,
            404
        );
    }
    assert_eq!(master.status().todo, 5);
}

#[test]
fn nothing_reaches_outside_the_data_root() {
    let (outside, folder) = (Data::new(1, 3), TempDir::new().unwrap());
    let (root, secret) = (folder.path().join("root"), outside.file(0));
    let sibling = folder.path().join("root2");
    for made in [&root.join("sub"), &sibling] {
        fs::create_dir_all(made).unwrap();
    }
    for copy in [root.join("own.recordio"), sibling.join("near.recordio")] {
        fs::copy(&secret, copy).unwrap();
    }
    symlink(&secret, root.join("sub/link.recordio")).unwrap();
    symlink(outside.path(), root.join("door")).unwrap();
    fs::write(root.join("saved.list"), secret.to_str().unwrap()).unwrap();
    let mut launch = croupier("master --data-root");
    launch.arg(&root);
    let master = Master::start_with(launch);

    let (mut rpc, root) = (wire::connect(&master), root.display());
    for pattern in [
        outside.path().to_owned(),
        format!("{}/absent", outside.path()),
        format!("{root}2/near.recordio"),
        format!("{root}*/near.recordio"),
        format!("{root}/../root2/near.recordio"),
        format!("{root}/sub/../../root2/*"),
        format!("{root}/sub"),
        format!("{root}/sub/link.recordio"),
        format!("{root}/door/*"),
        format!("@{root}/saved.list"),
        format!("@{}", secret.display()),
    ] {
        let outcome = answer(rpc.set_dataset(wire::files("default", &pattern)));
        assert_eq!(
            outcome.map_err(|error| error.reason()).err(),
            Some("PERMISSION_DENIED"),
            "{pattern}"
        );
    }

    // The same bytes, so that only the root stands in the way.
    let own = format!("{root}/own.recordio");
    answer(rpc.set_dataset(wire::files("default", &own))).unwrap();
    fs::remove_file(&own).unwrap();
    symlink(&secret, &own).unwrap();
    let request = croupier_proto::v1::NextRecordRequest {
        job: "default".into(),
        trainer: wire::trainer_id(0),
        ..Default::default()
    };
    assert_refused(answer(rpc.next_record(request)), "PERMISSION_DENIED", "");
}
