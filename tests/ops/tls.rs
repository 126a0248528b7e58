//! TLS and client certificates, with the Rust client, the command and another implementation.

use std::path::PathBuf;
use std::process::Command;

use croupier_client::{Client, Dataset};
use tempfile::TempDir;

use super::access::TOKEN;
use super::http;
use super::wire::assert_refused;
use crate::cluster::masters::wait_for_log;
use crate::harness::{Launch, Master, assert_each_once, clean, croupier, ids_by_pass, wait_until};

/// `NAME.pem` and `NAME.key` for `ca`, `master` and `client`, by the manual's recipe. Those for
/// `stranger` are self-signed, and those for `plain` are what `openssl req -x509` makes unasked.
struct Certificates(TempDir);

impl Certificates {
    fn new() -> Certificates {
        let manual = include_str!("../../docs/operating/security.md");
        let (_, section) = manual.split_once("### Making certificates").unwrap();
        let recipe = section
            .split("```")
            .nth(1)
            .unwrap()
            .strip_prefix("sh")
            .unwrap();
        let others = "new stranger -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1\n\
                      new plain";
        let folder = TempDir::new().unwrap();
        clean("bash")
            .args(["-euc", &format!("{recipe}{others}")])
            .current_dir(&folder)
            .run()
            .success();
        Certificates(folder)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn master(&self, flags: &[(&str, &str)]) -> Command {
        let mut launch = croupier("master");
        for (flag, file) in [("--tls-cert", "master.pem"), ("--tls-key", "master.key")]
            .iter()
            .chain(flags)
        {
            launch.arg(flag).arg(self.file(file));
        }
        launch
    }

    fn command(&self, master: &Master, line: &str) -> Command {
        let mut command = master.command(line);
        command.current_dir(&self.0);
        command
    }

    /// The status code that curl gets.
    fn curl(&self, master: &Master, path: &str, flags: &str) -> String {
        let mut curl = clean("curl");
        curl.args(
            "-q --silent --noproxy * --output /dev/null --write-out %{http_code} --cacert ca.pem"
                .split(' '),
        );
        curl.args(flags.split_whitespace())
            .arg(format!("https://{}{path}", master.addr()));
        curl.current_dir(&self.0).run().stdout
    }
}

#[test]
fn tls_serves_clients_that_trust_the_master() {
    let certificates = Certificates::new();
    let mut launch = certificates.master(&[]);
    launch.env("CROUPIER_TOKEN", TOKEN);
    let master = Master::start_with(launch);
    let command = |line: &str| {
        certificates
            .command(&master, line)
            .env("CROUPIER_TOKEN", TOKEN)
            .run()
    };

    let read = command("read --length 50 --output hex --tls-ca ca.pem").success();
    assert_each_once(&ids_by_pass(&read.stdout)[&0], 50);
    let mut options = master.options();
    options.tls_ca = Some(certificates.file("ca.pem"));
    assert_refused(
        Client::new(options.clone()).unwrap().status(),
        "UNAUTHENTICATED",
        "needs a token",
    );
    options.token = Some(TOKEN.into());
    assert_eq!(
        Client::new(options)
            .unwrap()
            .records(1)
            .map(Result::unwrap)
            .count(),
        50
    );

    command("status").exits(1, "needs TLS");
    command("status --tls-ca stranger.pem").exits(1, "certificate");
    for version in ["--http1.1", "--http2"] {
        assert_eq!(certificates.curl(&master, "/metrics", version), "401");
        assert_eq!(
            certificates.curl(
                &master,
                "/metrics",
                &format!("{version} --oauth2-bearer {TOKEN}")
            ),
            "200"
        );
    }
    let plain = http::get(&master.addr(), "/", &[]);
    assert!(
        plain.status == 403 && !plain.headers.contains("www-authenticate"),
        "{plain:?}"
    );
}

#[test]
fn client_certificates_guard_all_but_the_probes() {
    let certificates = Certificates::new();
    let master = Master::start_with(certificates.master(&[("--tls-client-ca", "ca.pem")]));
    let command = |line: &str| {
        certificates
            .command(&master, &format!("{line} --tls-ca ca.pem"))
            .run()
    };

    let mut options = master.options();
    options.tls_ca = Some(certificates.file("ca.pem"));
    assert_refused(
        Client::new(options.clone()).unwrap().status(),
        "UNAUTHENTICATED",
        "client certificate",
    );
    (options.tls_cert, options.tls_key) = (
        Some(certificates.file("client.pem")),
        Some(certificates.file("client.key")),
    );
    Client::new(options)
        .unwrap()
        .set_dataset(&Dataset::length(50))
        .unwrap();

    command("read").exits(1, "needs a client certificate");
    command("job delete --tls-cert stranger.pem --tls-key stranger.key").exits(1, "TLS failed");
    let read = command("read --output hex --tls-cert client.pem --tls-key client.key").success();
    assert_each_once(&ids_by_pass(&read.stdout)[&0], 50);

    assert_eq!(certificates.curl(&master, "/metrics", ""), "403");
    assert_eq!(
        certificates.curl(
            &master,
            "/metrics",
            "--cert stranger.pem --key stranger.key"
        ),
        "000"
    );
    assert_eq!(
        certificates.curl(&master, "/metrics", "--cert client.pem --key client.key"),
        "200"
    );
    assert_eq!(certificates.curl(&master, "/healthz", ""), "200");
    wait_until("readiness in plain text", || {
        http::get(&master.addr(), "/readyz", &[]).status == 200
    });
}

#[test]
fn an_authoritys_certificate_in_place_of_a_peers_is_refused_with_the_cure() {
    const CURE: &str = "-addext basicConstraints=CA:FALSE";
    let certificates = Certificates::new();
    let mut launch = croupier("master --tls-cert");
    launch.arg(certificates.file("plain.pem"));
    launch.arg("--tls-key").arg(certificates.file("plain.key"));
    let plain = Master::start_with(launch);
    let mut status = certificates.command(&plain, "status --tls-ca plain.pem");
    status.run().exits(1, CURE);

    // The handshake fails before it matters that this server is no etcd.
    let mut launch = croupier(&format!("master --etcd {} --etcd-cacert", plain.addr()));
    launch.arg(certificates.file("plain.pem"));
    wait_for_log(&mut Master::start_with(launch), CURE);

    let mut master = Master::start_with(certificates.master(&[("--tls-client-ca", "plain.pem")]));
    let line = "status --tls-ca ca.pem --tls-cert plain.pem --tls-key plain.key";
    certificates
        .command(&master, line)
        .run()
        .exits(1, "TLS failed");
    wait_for_log(&mut master, CURE);
}

#[test]
fn unusable_files_are_named_at_the_start() {
    let certificates = Certificates::new();
    for (flags, code, words) in [
        (
            "--tls-cert absent.pem --tls-key master.key",
            1,
            "absent.pem",
        ),
        (
            "--tls-cert master.key --tls-key master.key",
            1,
            "master.key as a PEM certificate",
        ),
        (
            "--tls-cert master.pem --tls-key master.pem",
            1,
            "master.pem as an unencrypted PEM key",
        ),
        (
            "--tls-cert master.pem --tls-key client.key",
            1,
            "client.key as the key of master.pem",
        ),
        (
            "--tls-cert master.pem --tls-key master.key --tls-client-ca ca.key",
            1,
            "ca.key",
        ),
        ("--tls-cert master.pem", 2, "--tls-key"),
        ("--tls-client-ca ca.pem", 2, "--tls-cert"),
    ] {
        croupier(&format!("master --listen 127.0.0.1:0 {flags}"))
            .current_dir(&certificates.0)
            .run()
            .exits(code, words);
    }
}
