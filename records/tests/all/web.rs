//! Files on web servers, good and bad.

mod outages;

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use croupier_records::ErrorKind::*;
use croupier_records::{Fault, Storage};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::mock_web::{Answer, Request, Server};
use crate::samples::*;

const LINES: &[u8] = b"one\ntwo\n";

fn assert_reads_lines(url: &str) {
    assert_eq!(read_path(url, None), Ok(records(&["one", "two"])), "{url}");
}

#[test]
fn every_format_is_read_by_ranges_and_without_a_token() {
    let test = "web::every_format_is_read_by_ranges_and_without_a_token";
    let Some(server) = Server::alone(test, &[("HF_TOKEN", "secret")]) else {
        return;
    };
    for kind in KINDS {
        let expected = kind.fit(numbered(7, 50));
        server.serve(kind.encode(&expected).bytes, 1);
        assert_eq!(
            read_path(&format!("{}/a b", server.url), kind.flag()),
            Ok(expected)
        );
    }
    server.serve("", 1);
    assert_eq!(read_path(&format!("{}/a b", server.url), None), Ok(vec![]));
    for Request {
        method,
        path,
        headers,
        ..
    } in server.requests()
    {
        assert_eq!((&*method, &*path), ("GET", "/a%20b"));
        assert_eq!(headers["accept-encoding"], "identity");
        assert!(headers.contains_key("range") && !headers.contains_key("authorization"));
    }
}

#[test]
fn a_poor_server_gives_the_records_or_the_cause() {
    let Some(server) = Server::alone("web::a_poor_server_gives_the_records_or_the_cause", &[])
    else {
        return;
    };
    let expected = numbered(3, 600_000);
    let file = Kind::Lines.encode(&expected).bytes;
    server.answer(move |request| match &*request.path {
        "/whole.txt" => Answer::new(200, &*file),
        "/chunked.txt" => Answer::new(
            200,
            [
                format!("{:x}\r\n", file.len()).as_bytes(),
                &file,
                b"\r\n0\r\n\r\n",
            ]
            .concat(),
        )
        .without("content-length")
        .with("transfer-encoding", "chunked"),
        "/stingy.txt" => {
            let (first, mut less) = (
                request.headers["range"][6..].split('-').next().unwrap(),
                request.clone(),
            );
            let last = first.parse::<usize>().unwrap() + 300_000;
            less.headers
                .insert("range".into(), format!("bytes={first}-{last}"));
            Answer::file(&less, &file, 1)
        }
        "/large.txt" => Answer::new(200, LINES).with("content-length", 1 << 30),
        "/endless.txt" => Answer::new(200, LINES)
            .without("content-length")
            .with("connection", "close"),
        "/unsized.txt" => Answer::new(206, LINES).with("content-range", "bytes 0-7/*"),
        "/shifted.txt" => Answer::new(206, LINES).with("content-range", "bytes 1-8/9"),
        "/page.txt" => Answer::new(200, "\n<!DOCTYPE html>").with("content-type", "text/html"),
        "/ftp.txt" => Answer::redirect("ftp://127.0.0.1/a"),
        _ => Answer::redirect("/circle.txt"),
    });
    let read = |name| read_path(&format!("{}/{name}.txt", server.url), None);
    for name in ["whole", "chunked", "stingy"] {
        assert!(read(name).unwrap() == expected, "{name}");
    }
    for (name, cause) in [
        ("large", "ignores range requests"),
        ("endless", "length"),
        ("unsized", "length"),
        ("shifted", "another range"),
        ("page", "a web page"),
        ("ftp", "to ftp://"),
        ("circle", "redirects do not end"),
    ] {
        assert_fails(read(name), Refused, &[name, cause]);
    }
}

#[test]
fn a_version_is_the_tag_or_the_date_or_empty() {
    let Some(server) = Server::alone("web::a_version_is_the_tag_or_the_date_or_empty", &[]) else {
        return;
    };
    let version = |without: &'static [&str]| {
        server.answer(move |request| {
            without
                .iter()
                .fold(Answer::file(request, LINES, 7), |answer, name| {
                    answer.without(name)
                })
        });
        index(&format!("{}/a.txt", server.url), None)
            .unwrap()
            .0
            .version
    };
    assert_eq!(version(&[]), "\"7\"");
    assert!(version(&["etag"]).contains("Jan 2026"));
    assert_eq!(version(&["etag", "last-modified"]), "");
}

#[test]
fn only_wrong_bytes_count_as_damage() {
    let Some(server) = Server::alone("web::only_wrong_bytes_count_as_damage", &[]) else {
        return;
    };
    let (url, other) = (
        format!("{}/a.txt", server.url),
        format!("{}/b.txt", server.url),
    );
    server.serve(LINES, 1);
    let (storage, (file, index)) = (Storage::default(), index(&url, None).unwrap());
    type Case = (fn(&Request) -> Answer, Fault);
    let cases: [Case; 8] = [
        (|_| Answer::new(503, ""), Fault::Outage),
        (|_| Answer::new(403, ""), Fault::Outage),
        (
            |_| Answer::new(200, "<html>Log in").with("content-type", "text/html"),
            Fault::Outage,
        ),
        (
            |_| {
                Answer::new(200, "one")
                    .with("content-length", 8)
                    .with("connection", "close")
            },
            Fault::Outage,
        ),
        (|_| Answer::new(404, ""), Fault::Unreadable),
        (
            |request| Answer::file(request, b"one\n", 2),
            Fault::Unreadable,
        ),
        (|request| Answer::file(request, b"", 2), Fault::Unreadable),
        (
            |request| Answer::file(request, b"one\nTWO\n", 2),
            Fault::Damage,
        ),
    ];
    for (answer, fault) in cases {
        server.answer(move |request| match &*request.path {
            "/a.txt" => answer(request),
            _ => Answer::file(request, LINES, 1),
        });
        let error = read_chunk(&storage, &file, &index, 0).unwrap_err();
        assert_eq!(storage.fault(&error, [other.clone()]), fault, "{error}");
    }
    server.answer(|_| Answer::new(404, ""));
    let error = read_chunk(&storage, &file, &index, 0).unwrap_err();
    assert_eq!(storage.fault(&error, [other]), Fault::Mount);

    let count = AtomicUsize::new(0);
    server.answer(move |request| match count.fetch_add(1, SeqCst) {
        0 => Answer::new(502, ""),
        1 => Answer::new(200, "one")
            .with("content-length", 8)
            .with("connection", "close"),
        _ => Answer::file(request, LINES, 1),
    });
    assert_eq!(
        read_chunk(&storage, &file, &index, 0),
        Ok(records(&["one", "two"]))
    );
}

#[test]
fn a_query_is_no_glob_and_is_never_shown() {
    let Some(server) = Server::alone("web::a_query_is_no_glob_and_is_never_shown", &[]) else {
        return;
    };
    server.answer(|request| match (&*request.path, &*request.query) {
        ("/a.txt" | "/a.odd", "sig=secret%2F*.gz") => Answer::file(request, LINES, 1),
        ("/b.txt", _) => Answer::new(403, "secret"),
        ("/c.txt", _) => Answer::new(200, "").with("content-length", "secret"),
        _ => Answer::new(404, "secret"),
    });
    assert_reads_lines(&format!("{}/a.txt?sig=secret/*.gz#part", server.url));
    let signed = ["a.odd", "b.txt", "c.txt", "d.txt"]
        .map(|name| format!("{}/{name}?sig=secret/*.gz", server.url));
    for url in signed
        .iter()
        .chain([&server.url.replace("//", "//me:secret@")])
    {
        let message = read_path(url, None).unwrap_err().to_string();
        assert!(
            message.contains(&server.url) && !message.contains("secret"),
            "{message}"
        );
    }
    for (glob, kind) in [
        ("*.txt", Invalid),
        ("d/", Invalid),
        ("a-?.txt", Unopenable),
        ("[0-3].txt", Unopenable),
    ] {
        assert_fails(
            read_path(&format!("{}/{glob}", server.url), None),
            kind,
            &["cannot be listed", "@LIST"],
        );
    }
}

#[test]
fn a_signed_list_names_files_in_its_own_folder() {
    let Some(server) = Server::alone("web::a_signed_list_names_files_in_its_own_folder", &[])
    else {
        return;
    };
    server.serve("a.txt\n", 1);
    let files = Storage::default().list(&[format!("@{}/d/train.list?sig=x/y", server.url)]);
    let locations: Vec<_> = files.unwrap().into_iter().map(|it| it.location).collect();
    assert_eq!(locations, [format!("{}/d/a.txt", server.url)]);
}

#[test]
fn no_url_or_redirect_leaves_the_roots() {
    let Some(server) = Server::alone("web::no_url_or_redirect_leaves_the_roots", &[]) else {
        return;
    };
    let (url, other) = (&server.url, Server::start());
    other.serve(LINES, 1);
    let away = format!("{}/a.txt?secret", other.url);
    server.answer(move |request| match &*request.path {
        "/data/near.txt" => Answer::redirect("a.txt"),
        "/data/up.txt" => Answer::redirect("../private.txt"),
        "/data/away.txt" => Answer::redirect(&away),
        _ => Answer::file(request, LINES, 1),
    });
    let storage = Storage::with_roots(&[format!("{url}/data")]).unwrap();
    let list = |path: &str| storage.list(&[format!("{url}/{path}")]);
    for path in ["data/a.txt", "data/near.txt", "data/a.txt?up=/../"] {
        list(path).unwrap();
    }
    let climbs = [
        "..",
        "%2e%2E",
        ".\t.",
        "..%2fx",
        "..%5cx",
        "%252e%252e",
        "..;",
        "x\\..\\..",
    ];
    let climbs = climbs.map(|climb| format!("data/{climb}/private.txt"));
    let others = [
        "data2/private.txt",
        "private.txt?/data/",
        "data/up.txt",
        "data/away.txt",
    ];
    for path in climbs.iter().map(String::as_str).chain(others) {
        assert_fails(list(path), Forbidden, &["--data-root"]);
        assert!(!storage.can_open(&format!("{url}/{path}")));
    }
    assert!(
        server
            .requests()
            .iter()
            .all(|request| !request.path.contains("private"))
    );
    assert_fails(storage.list(&["hf://datasets/o/n".into()]), Forbidden, &[]);
    assert!(other.requests().is_empty());

    let away = format!("{url}/data/away.txt");
    let (file, index) = index(&away, None).unwrap();
    assert_fails(
        read_chunk(&storage, &file, &index, 0),
        Forbidden,
        &[&other.url],
    );
    let wider = Storage::with_roots(&[format!("{url}/data/"), other.url]).unwrap();
    read_chunk(&wider, &file, &index, 0).unwrap();
    assert_fails(
        Storage::with_roots(&[format!("{url}/?a")]),
        Invalid,
        &["query"],
    );
}

#[test]
fn tls_needs_a_trusted_certificate_and_is_never_left() {
    let test = "web::tls_needs_a_trusted_certificate_and_is_never_left";
    let path = std::env::var("PATH").unwrap();
    let Some(plain) = Server::alone(test, &[("SSL_CERT_FILE", "~/trusted.pem"), ("PATH", &path)])
    else {
        return;
    };
    plain.serve(LINES, 1);
    #[allow(deprecated, reason = "the alternative, aws-lc, needs cmake")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let [trusted, stranger] = ["trusted", "stranger"].map(|name| {
        let home = std::env::home_dir().unwrap();
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key \
             -out {name}.pem -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
        );
        let made = Command::new("openssl").args(arguments.split(' ')).current_dir(&home).output();
        assert!(made.unwrap().status.success());
        let chain = vec![CertificateDer::from_pem_file(home.join(format!("{name}.pem"))).unwrap()];
        let key = PrivateKeyDer::from_pem_file(home.join(format!("{name}.key"))).unwrap();
        let config = rustls::ServerConfig::builder_with_provider(provider.clone());
 let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        Server::with_tls(config.with_single_cert(chain, key).unwrap())
    });
    trusted.serve(LINES, 1);
    assert_reads_lines(&format!("{}/a.txt", trusted.url));
    assert_fails(
        read_path(&format!("{}/a.txt", stranger.url), None),
        Refused,
        &["not trusted", "SSL_CERT_FILE"],
    );
    let down = format!("{}/a.txt", plain.url);
    trusted.answer(move |_| Answer::redirect(&down));
    assert_fails(
        read_path(&format!("{}/a.txt", trusted.url), None),
        Refused,
        &["to http://"],
    );
    assert!(plain.requests().is_empty());
}

#[test]
fn recordio_headers_are_fetched_side_by_side() {
    let Some(server) = Server::alone("web::recordio_headers_are_fetched_side_by_side", &[]) else {
        return;
    };
    let bytes = paddle(Dialect::GoPlain, &numbered(1, 270_000)).repeat(65);
    let folder = tempfile::tempdir().unwrap();
    let expected = index(&put(&folder, "a", &bytes), None).unwrap().1;
    // Past the first chunk, nothing is answered until sixteen requests wait.
    let gate = Arc::new((Mutex::new(0), Condvar::new()));
    server.answer(move |request| {
        if request
            .headers
            .get("range")
            .is_some_and(|range| !range.starts_with("bytes=0-"))
        {
            *gate.0.lock().unwrap() += 1;
            gate.1.notify_all();
            let waited = gate.1.wait_timeout_while(
                gate.0.lock().unwrap(),
                Duration::from_secs(20),
                |count| *count < 16,
            );
            if waited.unwrap().1.timed_out() {
                return Answer::new(400, "");
            }
        }
        Answer::file(request, &bytes, 1)
    });
    assert_eq!(index("s3://bucket/a", None).unwrap().1, expected);
}
