//! Web servers on loopback, whose answers a test decides and whose requests it can count.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use crate::alone::{alone, assert_passes, is_alone};
use crate::samples::text;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub query: String,
    pub headers: HashMap<String, String>,
}

pub struct Answer {
    pub status: u16,
    pub headers: HashMap<&'static str, String>,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Answer {
        let (headers, body) = (HashMap::new(), body.into());
        let length = body.len();
        Answer {
            status,
            headers,
            body,
        }
        .with("content-length", length)
    }

    pub fn redirect(to: impl ToString) -> Answer {
        Answer::new(302, "").with("location", to)
    }

    /// As a good server gives a file.
    pub fn file(request: &Request, bytes: &[u8], version: usize) -> Answer {
        let size = bytes.len();
        let range = request.headers.get("range").map(|range| {
            let (first, last) = range["bytes=".len()..].split_once('-').unwrap();
            first.parse().unwrap()..size.min(last.parse::<usize>().unwrap() + 1)
        });
        let answer = match range {
            None => Answer::new(200, bytes),
            Some(range) if range.is_empty() => {
                Answer::new(416, "").with("content-range", format!("bytes */{size}"))
            }
            Some(range) => Answer::new(206, &bytes[range.clone()]).with(
                "content-range",
                format!("bytes {}-{}/{size}", range.start, range.end - 1),
            ),
        };
        (answer.with("etag", format!("\"{version}\"")))
            .with("last-modified", "Mon, 05 Jan 2026 10:00:00 GMT")
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Answer {
        self.headers.insert(name, value.to_string());
        self
    }

    pub fn without(mut self, name: &str) -> Answer {
        self.headers.remove(name);
        self
    }
}

type Handler = Arc<dyn Fn(&Request) -> Answer + Send + Sync>;

#[derive(Clone)]
pub struct Server {
    pub url: String,
    handler: Arc<Mutex<Handler>>,
    requests: Arc<Mutex<Vec<Request>>>,
    sent: Arc<AtomicUsize>,
}

impl Server {
    /// Runs a test again in a process of its own, where this returns the server that S3 and the Hub
    /// are set to. `HOME` is an empty folder, which `~` in a variable's value stands for, as
    /// `$SERVER` does for the server.
    pub fn alone(test: &str, variables: &[(&str, &str)]) -> Option<Server> {
        if is_alone() {
            let socket = std::io::stdin().as_fd().try_clone_to_owned().unwrap();
            return Some(Server::on(socket.into(), None));
        }
        let (listener, folder) = (listen(), tempfile::tempdir().unwrap());
        let url = format!("http://{}", listener.local_addr().unwrap());
        let home = text(&folder);
        let mut command = alone(test);
        command.stdin(OwnedFd::from(listener)).env("HOME", &home);
        command.envs([
            ("HF_ENDPOINT", &*url),
            ("AWS_ENDPOINT_URL", &url),
            ("AWS_SKIP_SIGNATURE", "true"),
        ]);
        command.envs(
            variables
                .iter()
                .map(|(name, value)| (name, value.replace('~', &home).replace("$SERVER", &url))),
        );
        assert_passes(command.output().unwrap());
        None
    }

    pub fn start() -> Server {
        Server::on(listen(), None)
    }

    pub fn with_tls(config: rustls::ServerConfig) -> Server {
        Server::on(listen(), Some(Arc::new(config)))
    }

    fn on(listener: TcpListener, tls: Option<Arc<rustls::ServerConfig>>) -> Server {
        let scheme = if tls.is_some() { "https" } else { "http" };
        let server = Server {
            url: format!("{scheme}://{}", listener.local_addr().unwrap()),
            handler: Arc::new(Mutex::new(Arc::new(|_| Answer::new(404, "")))),
            requests: Arc::default(),
            sent: Arc::default(),
        };
        let served = server.clone();
        std::thread::spawn(move || {
            for peer in listener.incoming().flatten() {
                let (server, tls) = (served.clone(), tls.clone());
                let _ = peer.set_nodelay(true);
                std::thread::spawn(move || match tls.map(rustls::ServerConnection::new) {
                    Some(tls) => server.converse(rustls::StreamOwned::new(tls.unwrap(), peer)),
                    None => server.converse(peer),
                });
            }
        });
        server
    }

    pub fn answer(&self, handler: impl Fn(&Request) -> Answer + Send + Sync + 'static) {
        *self.handler.lock().unwrap() = Arc::new(handler);
    }

    /// Gives this file under every name.
    pub fn serve(&self, bytes: impl Into<Vec<u8>>, version: usize) {
        let bytes = bytes.into();
        self.answer(move |request| Answer::file(request, &bytes, version));
    }

    /// The requests since the last call.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }

    /// The bytes sent since the last call, headers included.
    pub fn sent(&self) -> usize {
        self.sent.swap(0, SeqCst)
    }

    fn converse(&self, peer: impl Read + Write) -> Option<()> {
        let mut peer = BufReader::new(peer);
        loop {
            let lines = (&mut peer).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let words: Vec<_> = head.first()?.split(' ').collect();
            let (path, query) = words[1].split_once('?').unwrap_or((words[1], ""));
            let headers = head.iter().filter_map(|line| line.split_once(": "));
            let request = Request {
                method: words[0].to_owned(),
                path: path.to_owned(),
                query: query.to_owned(),
                headers: headers
                    .map(|(name, value)| (name.to_owned(), value.to_owned()))
                    .collect(),
            };
            let length =
                (request.headers.get("content-length")).map_or(0, |it| it.parse().unwrap());
            peer.read_exact(&mut vec![0; length]).ok()?;
            self.requests.lock().unwrap().push(request.clone());
            let handler = self.handler.lock().unwrap().clone();
            let Answer {
                status,
                headers,
                body,
            } = handler(&request);
            let mut bytes = format!("HTTP/1.1 {status} \r\n").into_bytes();
            for (name, value) in &headers {
                write!(bytes, "{name}: {value}\r\n").unwrap();
            }
            bytes.extend(b"\r\n");
            if request.method != "HEAD" {
                bytes.extend_from_slice(&body);
            }
            self.sent.fetch_add(bytes.len(), SeqCst);
            peer.get_mut().write_all(&bytes).ok()?;
            peer.get_mut().flush().ok()?;
            if headers.contains_key("connection") {
                return None;
            }
        }
    }
}

fn listen() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

/// The running test once more, with the same variables, from a shell that first does `prelude`.
pub fn another_process(prelude: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", &format!("{prelude}\nexec \"$0\" \"$@\"")])
        .args(std::env::args());
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}
