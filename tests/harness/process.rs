//! Child processes that never outlive their test.

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use super::wait_for;

/// The command under test, with `line` split at spaces as its first arguments.
pub fn croupier(line: &str) -> Command {
    let mut command = clean(env!("CARGO_BIN_EXE_croupier"));
    command.args(line.split_whitespace());
    command
}

/// Any program, without input or the user's settings for Croupier and object stores.
///
/// It caches no index, so that no test depends on another, unless [`Launch::caching_in`] says so.
pub fn clean(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::null());
    for (name, _) in std::env::vars_os() {
        let is_under = |prefix: &str| name.as_encoded_bytes().starts_with(prefix.as_bytes());
        if ["CROUPIER_", "AWS_", "AZURE_", "GOOGLE_"]
            .into_iter()
            .any(is_under)
        {
            command.env_remove(name);
        }
    }
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache");
    command.env("CROUPIER_CACHE_DIR", cache);
    command.env("CROUPIER_INDEX_CACHE", "off");
    command
}

/// Ways to start a [`Command`].
pub trait Launch {
    /// Lets it cache indexes, as it does by default, with this as its cache folder.
    fn caching_in(&mut self, folder: impl AsRef<Path>) -> &mut Self;

    /// Starts it, and captures its output.
    fn start(&mut self) -> Process;

    /// Starts it with stdout in a pipe that nobody reads until [`Process::release`] or
    /// [`Process::wait`]. A reader with more than 64 KiB to print is thus held in mid-task.
    fn start_held(&mut self) -> Process;

    /// Runs it to its end.
    #[track_caller]
    fn run(&mut self) -> Finished {
        self.start().wait()
    }
}

impl Launch for Command {
    fn caching_in(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        self.env_remove("CROUPIER_INDEX_CACHE")
            .env("CROUPIER_CACHE_DIR", folder.as_ref())
    }

    fn start(&mut self) -> Process {
        Process::spawn(self, false)
    }

    fn start_held(&mut self) -> Process {
        Process::spawn(self, true)
    }
}

/// Killed when dropped. If the test has failed, the end of its stderr is then shown.
pub struct Process {
    child: Child,
    label: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    copier: Option<JoinHandle<()>>,
}

impl Process {
    fn spawn(command: &mut Command, held: bool) -> Process {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let into = |file: &NamedTempFile| Stdio::from(file.as_file().try_clone().unwrap());
        command.stdout(if held { Stdio::piped() } else { into(&stdout) });
        let label = format!(
            "{:?} {:?}",
            command.get_program(),
            command.get_args().collect::<Vec<_>>()
        );
        let child = command.stderr(into(&stderr)).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {label}: {error}"));
        Process {
            child,
            label,
            stdout,
            stderr,
            copier: None,
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "{} has already ended", self.label);
        kill(self.pid(), signal).unwrap();
    }

    /// Lets a held process's output flow.
    pub fn release(&mut self) {
        if let Some(mut pipe) = self.child.stdout.take() {
            let mut file = self.stdout.as_file().try_clone().unwrap();
            self.copier = Some(thread::spawn(move || {
                std::io::copy(&mut pipe, &mut file).unwrap();
            }));
        }
    }

    /// Takes a held process's pipe, to read or close it by hand.
    pub fn take_pipe(&mut self) -> impl Read + use<> {
        self.child.stdout.take().expect("the process is held")
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    /// Sends SIGKILL, and returns once it has gone.
    #[track_caller]
    pub fn kill(&mut self) -> Finished {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        self.wait()
    }

    #[track_caller]
    pub fn wait(&mut self) -> Finished {
        self.release();
        let status = wait_for(&format!("the end of {}", self.label), || {
            self.child.try_wait().unwrap()
        });
        if let Some(copier) = self.copier.take() {
            copier.join().unwrap();
        }
        Finished {
            code: status.code(),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("--- stderr of {}\n{}", self.label, tail(&self.stderr()));
        }
    }
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

fn tail(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(30)..].join("\n")
}

/// What a process left.
pub struct Finished {
    /// `None` if a signal killed it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn success(self) -> Finished {
        self.exits(0, "")
    }

    /// Checks the exit status, and that stderr has `words` and no panic.
    #[track_caller]
    pub fn exits(self, code: i32, words: &str) -> Finished {
        assert!(
            self.code == Some(code)
                && self.stderr.contains(words)
                && !self.stderr.contains("panicked"),
            "expected status {code} and {words:?}, but got {:?} and:\n{}",
            self.code,
            tail(&self.stderr)
        );
        self
    }
}
