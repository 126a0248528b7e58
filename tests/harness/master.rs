//! A master process that can be killed and started again at the same address.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use croupier_client::{Client, JobStatus, Options};
use tempfile::TempDir;
use tokio::net::TcpSocket;

use super::{Launch, PATIENCE, Process, croupier, wait_for, wait_until};

/// A loopback port that no other test gets. It refuses connections until a server listens there.
///
/// Linux hands out no port that is bound, yet lets a server with `SO_REUSEADDR` take one that is
/// not listening.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Port {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Port(socket)
    }

    pub fn addr(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }
}

/// It runs in a folder of its own, where its state goes unless a flag says otherwise.
pub struct Master {
    process: Option<Process>,
    launch: Command,
    port: Port,
    folder: TempDir,
}

impl Master {
    /// Starts `croupier master` with these flags, and waits until it listens.
    #[track_caller]
    pub fn start(flags: &str) -> Master {
        Master::start_with(croupier(&format!("master {flags}")))
    }

    /// Likewise for a `croupier master` command with its own arguments or variables.
    #[track_caller]
    pub fn start_with(launch: Command) -> Master {
        let mut master = Master::stopped(launch);
        master.restart();
        master
    }

    /// Has its address, but does not run until [`restart`](Self::restart).
    pub fn stopped(mut launch: Command) -> Master {
        let (port, folder) = (Port::reserve(), TempDir::new().unwrap());
        launch
            .env("CROUPIER_LISTEN", port.addr())
            .current_dir(&folder);
        Master {
            process: None,
            launch,
            port,
            folder,
        }
    }

    /// Kills it if it runs, starts it with the same address and state, and waits until it listens.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        let process = self.process.insert(self.launch.start());
        wait_until("the master's address", || {
            assert!(process.is_running(), "the master has exited");
            process.stdout().ends_with('\n')
        });
    }

    /// Sends SIGKILL, and returns once it has gone.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// For signals and its log.
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the master was started")
    }

    pub fn addr(&self) -> String {
        self.port.addr()
    }

    /// Its working folder, which has `croupier-state`.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A `croupier` command that talks to this master.
    pub fn command(&self, line: &str) -> Command {
        let mut command = croupier(line);
        command.env("CROUPIER_ADDR", self.addr());
        command.env("CROUPIER_TIMEOUT", format!("{}s", PATIENCE.as_secs()));
        command
    }

    /// For a client of the job "default". Its waits end with an error once it is three minutes
    /// old, so that a hang fails its test.
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        options.addr = self.addr();
        options.job = "default".to_owned();
        options.timeout = PATIENCE;
        let made = Instant::now();
        options.interrupted = Some(Arc::new(move || made.elapsed().as_secs() >= 180));
        (options.token, options.token_file) = (None, None);
        (options.tls_ca, options.tls_cert, options.tls_key) = (None, None, None);
        options
    }

    pub fn client(&self) -> Client {
        Client::new(self.options()).unwrap()
    }

    /// The status of the job "default".
    #[track_caller]
    pub fn status(&self) -> JobStatus {
        self.client().status().unwrap()
    }

    /// Waits until the job "default" exists and meets `condition`.
    #[track_caller]
    pub fn wait_for_job(&self, what: &str, condition: impl Fn(&JobStatus) -> bool) -> JobStatus {
        let client = self.client();
        wait_for(what, || client.status().ok().filter(&condition))
    }
}
