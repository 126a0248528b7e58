//! Listing and indexing while a server or a store is down.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use croupier_records::ErrorKind::Unavailable;
use croupier_records::Storage;

use crate::mock_web::{Answer, Request, Server};
use crate::samples::assert_fails;

const LONG: Duration = Duration::from_secs(3600);

/// As a web server, S3 and the Hub would give the one file `d/a.txt`.
fn serve(request: &Request, bytes: &[u8]) -> Answer {
    let size = bytes.len();
    if request.query.contains("list-type") {
        let about = format!("<Size>{size}</Size><LastModified>2026-01-05T10:00:00Z</LastModified>");
        return Answer::new(
            200,
            format!("<R><Contents><Key>d/a.txt</Key>{about}</Contents></R>"),
        );
    }
    if request.path.starts_with("/api") {
        let entry = format!(r#"[{{"type": "file", "path": "d/a.txt", "size": {size}}}]"#);
        return Answer::new(200, entry);
    }
    Answer::file(request, bytes, 1).with("x-repo-commit", "0".repeat(40))
}

/// A storage that warns, and so ends the outage, only after a request's own tries have failed.
fn during_outage(
    server: &Server,
    status: u16,
    hits: fn(&Request) -> bool,
) -> (Storage, Arc<AtomicBool>) {
    let has_warned = Arc::new(AtomicBool::new(false));
    let (is_over, warned) = (has_warned.clone(), has_warned.clone());
    let bytes = format!("{}\n", "x".repeat(9999)).repeat(300);
    server.answer(
        move |request| match is_over.load(SeqCst) || !hits(request) {
            true => serve(request, bytes.as_bytes()),
            false => Answer::new(status, ""),
        },
    );
    let storage = Storage::default().with_patience(LONG, move |warning| {
        assert!(warning.starts_with("waiting for storage: ") && warning.contains("answered 50"));
        warned.store(true, SeqCst);
    });
    (storage, has_warned)
}

#[test]
fn listing_and_indexing_wait_out_an_outage() {
    let Some(server) = Server::alone("web::outages::listing_and_indexing_wait_out_an_outage", &[])
    else {
        return;
    };
    let url = format!("{}/d/a.txt", server.url);
    for (pattern, status) in [
        (&*url, 503),
        ("s3://b/d/", 503),
        ("hf://datasets/o/n/d/", 502),
    ] {
        let (storage, has_warned) = during_outage(&server, status, |_| true);
        let file = storage.list(&[pattern.to_owned()]).unwrap().remove(0);
        assert!(has_warned.load(SeqCst), "{pattern}");

        let is_in_mid_file = |it: &Request| {
            it.headers
                .get("range")
                .is_some_and(|it| !it.contains("=0-"))
        };
        let (indexer, has_warned) = during_outage(&server, status, is_in_mid_file);
        let index = indexer.index(&file, None, &|_| {}).unwrap();
        assert!(has_warned.load(SeqCst), "{pattern}");
        assert_eq!(index, storage.index(&file, None, &|_| {}).unwrap());
        assert_eq!(index.records(), 300);
    }
}

#[test]
fn a_wait_ends_at_its_timeout_or_when_stopped() {
    let Some(server) = Server::alone(
        "web::outages::a_wait_ends_at_its_timeout_or_when_stopped",
        &[],
    ) else {
        return;
    };
    server.answer(|_| Answer::new(503, ""));
    let patterns = [format!("{}/a.txt", server.url)];
    let hasty = Storage::default().with_patience(Duration::from_secs(2), |_| {});
    assert_fails(hasty.list(&patterns), Unavailable, &["503"]);

    // A rate limit is waited for even past the timeout.
    server.answer(|_| Answer::new(429, "").with("retry-after", 200));
    let (warn, warnings) = mpsc::channel();
    let storage = Storage::default()
        .with_patience(Duration::ZERO, move |it| warn.send(it.to_owned()).unwrap());
    std::thread::scope(|scope| {
        let listing = scope.spawn(|| storage.list(&patterns));
        let warning = warnings.recv_timeout(Duration::from_secs(120));
        storage.stop_waiting();
        assert!(warning.unwrap().contains("rate of requests"));
        assert_fails(listing.join().unwrap(), Unavailable, &["rate of requests"]);
    });
}

#[test]
fn a_host_that_has_never_answered_is_not_waited_for() {
    let Some(server) = Server::alone(
        "web::outages::a_host_that_has_never_answered_is_not_waited_for",
        &[],
    ) else {
        return;
    };
    // A port that is bound, and that nobody listens on.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    server.serve("a\n", 1);
    let patterns = [
        server.url,
        format!("http://{}", closed.local_addr().unwrap()),
    ];
    let storage = Storage::default().with_patience(LONG, |warning| panic!("{warning}"));
    let listing = storage.list(&patterns.map(|origin| format!("{origin}/a.txt")));
    assert_fails(
        listing,
        Unavailable,
        &["cannot be reached", "check the URL"],
    );
}
