//! Enough of S3 to serve a folder on loopback, and to refuse as a real server will not on demand.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use parking_lot::Mutex;

use crate::harness::Data;

/// Where the files of the [`Data`] appear.
pub const URL: &str = "s3://data/set";

#[derive(Clone, Copy)]
pub struct Refusal {
    pub status: &'static str,
    pub code: &'static str,
    /// It meets the requests whose first line starts with this...
    pub method: &'static str,
    /// ...and has this in it.
    pub key: &'static str,
}

impl Refusal {
    pub const fn of_all(status: &'static str, code: &'static str) -> Refusal {
        Refusal {
            status,
            code,
            method: "",
            key: "",
        }
    }
}

/// One endpoint. Two of them on the same data are two views of one store.
pub struct Bucket {
    endpoint: String,
    server: Arc<Server>,
}

struct Server {
    folder: PathBuf,
    refusal: Mutex<Option<Refusal>>,
    refused: AtomicUsize,
}

impl Bucket {
    pub fn serve(data: &Data) -> Bucket {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let server = Arc::new(Server {
            folder: data.path().into(),
            refusal: Mutex::new(None),
            refused: AtomicUsize::new(0),
        });
        let serving = server.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = serving.clone();
                thread::spawn(move || server.answer(&stream));
            }
        });
        Bucket { endpoint, server }
    }

    /// An explicit endpoint and keys, so that nothing asks a metadata service.
    pub fn variables(&self) -> [(&'static str, &str); 6] {
        [
            ("AWS_ENDPOINT_URL", &self.endpoint),
            ("AWS_ENDPOINT_URL_S3", &self.endpoint),
            ("AWS_ACCESS_KEY_ID", "test-key"),
            ("AWS_SECRET_ACCESS_KEY", "test-secret"),
            ("AWS_REGION", "us-east-1"),
            ("NO_PROXY", "127.0.0.1"),
        ]
    }

    pub fn refuse(&self, refusal: Refusal) {
        *self.server.refusal.lock() = Some(refusal);
    }

    pub fn recover(&self) {
        *self.server.refusal.lock() = None;
    }

    /// How many requests it has refused.
    pub fn refused(&self) -> usize {
        self.server.refused.load(SeqCst)
    }
}

/// A status, further header lines, and a body.
type Answer = (&'static str, String, Vec<u8>);

impl Server {
    fn answer(&self, mut stream: &TcpStream) -> io::Result<()> {
        let lines = BufReader::new(stream).lines().map_while(Result::ok);
        let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let Some(line) = request.first() else {
            return Ok(());
        };
        let refusal = *self.refusal.lock();
        let refusal =
            refusal.filter(|rule| line.starts_with(rule.method) && line.contains(rule.key));
        let target = line.split(' ').nth(1).unwrap_or_default();
        let (status, headers, body) = if let Some(Refusal { status, code, .. }) = refusal {
            self.refused.fetch_add(1, SeqCst);
            error(status, code)
        } else if target.contains("list-type=2") {
            self.list()?
        } else {
            let range = request
                .iter()
                .find_map(|line| line.strip_prefix("range: bytes="));
            self.get(target, range)
        };
        let length = body.len();
        let head = format!(
            "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n"
        );
        let body = if line.starts_with("HEAD") {
            &[][..]
        } else {
            &body
        };
        stream.write_all(&[head.as_bytes(), body].concat())
    }

    fn list(&self) -> io::Result<Answer> {
        let mut objects = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            objects.push(format!(
                "<Contents><Key>set/{}</Key><Size>{}</Size><ETag>\"1\"</ETag>\
                 <LastModified>2020-01-01T00:00:00Z</LastModified></Contents>",
                entry.file_name().display(),
                entry.metadata()?.len()
            ));
        }
        objects.sort();
        let body = format!("<ListBucketResult>{}</ListBucketResult>", objects.concat());
        Ok(("200 OK", String::new(), body.into()))
    }

    fn get(&self, target: &str, range: Option<&str>) -> Answer {
        let name = target.strip_prefix("/data/set/");
        let Some(bytes) = name.and_then(|name| fs::read(self.folder.join(name)).ok()) else {
            return error("404 Not Found", "NoSuchKey");
        };
        let headers = "ETag: \"1\"\r\nLast-Modified: Wed, 01 Jan 2020 00:00:00 GMT\r\n";
        let Some((first, last)) = range.and_then(|range| range.split_once('-')) else {
            return ("200 OK", headers.into(), bytes);
        };
        let (size, first) = (bytes.len(), first.parse::<usize>().unwrap());
        let last = last.parse().unwrap_or(size).min(size - 1);
        let headers = format!("{headers}Content-Range: bytes {first}-{last}/{size}\r\n");
        ("206 Partial Content", headers, bytes[first..=last].into())
    }
}

fn error(status: &'static str, code: &str) -> Answer {
    let body = format!("<Error><Code>{code}</Code></Error>");
    (status, String::new(), body.into())
}
