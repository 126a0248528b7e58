//! A real S3 server on loopback, behind a relay that can cut it off or stall it.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

const PORT_FLAGS: [&str; 8] = [
    "filer.port",
    "s3.port",
    "filer.port.grpc",
    "s3.port.grpc",
    "master.port",
    "master.port.grpc",
    "volume.port",
    "volume.port.grpc",
];
const IDENTITIES: &str = r#"{"identities": [{"name": "test", "actions": ["Read", "List"],
    "credentials": [{"accessKey": "test-key", "secretKey": "test-secret"}]}]}"#;

/// SeaweedFS, with one bucket: `data`.
pub struct S3 {
    server: Child,
    ports: [u16; 8],
    folder: TempDir,
    relay_port: u16,
    link: Arc<Link>,
}

struct Link {
    sent: AtomicI64,
    /// The fault begins once the server has sent this many bytes.
    fault_at: AtomicI64,
    /// Whether the fault holds answers back, rather than cutting them.
    stalls: AtomicBool,
}

impl S3 {
    pub fn start() -> S3 {
        // Another process can take a port between our choice and the server's start.
        (0..5)
            .find_map(|_| S3::try_start())
            .expect("SeaweedFS keeps exiting")
    }

    fn try_start() -> Option<S3> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("s3.json"), IDENTITIES).unwrap();
        let port = |listener: &TcpListener| listener.local_addr().unwrap().port();
        let listen = || TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = listen();
        let ports = PORT_FLAGS.map(|_| listen()).each_ref().map(port);
        let server = Command::new("weed")
            .args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"])
            .args([
                "-master.telemetry=false",
                "-master.peers=none",
                "-master.volumeSizeLimitMB=64",
            ])
            .args([
                "-volume.minFreeSpace=0",
                "-volume.max=32",
                "-filer.localSocket=filer.sock",
            ])
            .args([
                "-s3",
                "-s3.config=s3.json",
                "-s3.port.iceberg=0",
                "-s3.localSocket=s3.sock",
            ])
            .args(
                PORT_FLAGS
                    .iter()
                    .zip(ports)
                    .map(|(flag, port)| format!("-{flag}={port}")),
            )
            .current_dir(&folder)
            .env("TMPDIR", folder.path())
            .stdout(Stdio::null())
            .stderr(std::fs::File::create(folder.path().join("log")).unwrap())
            .spawn()
            .expect("`weed` is needed; ./test.sh fetches it");
        let link = Arc::new(Link {
            sent: 0.into(),
            fault_at: i64::MAX.into(),
            stalls: false.into(),
        });
        let mut s3 = S3 {
            server,
            ports,
            folder,
            relay_port: port(&relay),
            link: link.clone(),
        };
        thread::spawn(move || link.relay(&relay, ports[1]));

        let deadline = Instant::now() + Duration::from_secs(180);
        while s3.try_put(".ready", b"yes").is_err()
            || TcpStream::connect(("127.0.0.1", ports[1])).is_err()
        {
            if s3.server.try_wait().unwrap().is_some() {
                eprintln!("{}", s3.log());
                return None;
            }
            assert!(
                Instant::now() < deadline,
                "SeaweedFS did not start: {}",
                s3.log()
            );
            thread::sleep(Duration::from_millis(100));
        }
        Some(s3)
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// An explicit endpoint and keys, so that nothing asks a metadata service.
    pub fn variables(&self) -> [(&'static str, String); 6] {
        let endpoint = format!("http://127.0.0.1:{}", self.relay_port);
        [
            ("AWS_ENDPOINT_URL", endpoint.clone()),
            ("AWS_ENDPOINT_URL_S3", endpoint),
            ("AWS_ACCESS_KEY_ID", "test-key".into()),
            ("AWS_SECRET_ACCESS_KEY", "test-secret".into()),
            ("AWS_REGION", "us-east-1".into()),
            ("NO_PROXY", "127.0.0.1".into()),
        ]
    }

    /// Stores an object through the filer, which needs no signature. Returns its URL.
    pub fn put(&self, key: &str, bytes: impl AsRef<[u8]>) -> String {
        self.try_put(key, bytes.as_ref()).unwrap();
        format!("s3://data/{key}")
    }

    fn try_put(&self, key: &str, bytes: &[u8]) -> io::Result<()> {
        let escape = |byte| {
            if byte == b'/' {
                "/".into()
            } else {
                format!("%{byte:02X}")
            }
        };
        let (path, length) = (key.bytes().map(escape).collect::<String>(), bytes.len());
        let head = format!("PUT /buckets/data/{path} HTTP/1.0\r\nContent-Length: {length}\r\n\r\n");
        let mut filer = TcpStream::connect(("127.0.0.1", self.ports[0]))?;
        filer.set_read_timeout(Some(Duration::from_secs(60)))?;
        filer.write_all(&[head.as_bytes(), bytes].concat())?;
        let mut answer = String::new();
        filer.read_to_string(&mut answer)?;
        if answer.starts_with("HTTP/1.0 20") {
            Ok(())
        } else {
            Err(io::Error::other(answer))
        }
    }

    /// Cuts every connection, in mid-answer, once the server has sent this many more bytes.
    pub fn fail_after(&self, bytes: i64) {
        self.link.fault_at.store(self.bytes_sent() + bytes, SeqCst);
    }

    /// Likewise, but the connections stay open and silent.
    pub fn stall_after(&self, bytes: i64) {
        self.link.stalls.store(true, SeqCst);
        self.fail_after(bytes);
    }

    pub fn recover(&self) {
        self.link.fault_at.store(i64::MAX, SeqCst);
    }

    pub fn bytes_sent(&self) -> i64 {
        self.link.sent.load(SeqCst)
    }
}

impl Link {
    /// Counts `bytes`, and says whether they get through. A stall is waited out.
    fn passes(&self, bytes: usize) -> bool {
        let sent = self.sent.fetch_add(bytes as i64, SeqCst);
        let is_down = || sent >= self.fault_at.load(SeqCst);
        while is_down() && self.stalls.load(SeqCst) {
            thread::sleep(Duration::from_millis(10));
        }
        !is_down()
    }

    fn relay(self: Arc<Self>, listener: &TcpListener, port: u16) {
        for mut client in listener.incoming().flatten() {
            let Ok(mut server) = TcpStream::connect(("127.0.0.1", port)) else {
                continue;
            };
            let _ = (client.set_nodelay(true), server.set_nodelay(true));
            let (mut requests, mut upstream) =
                (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || {
                let _ = io::copy(&mut requests, &mut upstream);
                upstream.shutdown(Shutdown::Both)
            });
            let link = self.clone();
            thread::spawn(move || {
                let mut buffer = [0; 16 << 10];
                while let Ok(length @ 1..) = server.read(&mut buffer)
                    && link.passes(length)
                    && client.write_all(&buffer[..length]).is_ok()
                {}
                client.shutdown(Shutdown::Both)
            });
        }
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        self.recover();
        let _ = (self.server.kill(), self.server.wait());
        // No flag moves these sockets into our folder.
        for (flag, port) in PORT_FLAGS.iter().zip(self.ports) {
            if let Some(part) = flag.strip_suffix(".port.grpc") {
                let _ = std::fs::remove_file(format!("/tmp/seaweedfs-{part}-grpc-{port}.sock"));
            }
        }
    }
}
