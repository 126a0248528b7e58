//! A run's copies of the user's program. Each leads a process group, so that the processes it
//! starts end with it.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::team::Team;
use crate::exit::Exit;
use crate::stop::Stop;
use crate::terminal;

/// The time between asking a trainer to stop and killing it.
const GRACE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);
/// Variables that trainers must not inherit: they turn on TLS, which the private master lacks.
const TLS_VARIABLES: [&str; 3] = [
    "CROUPIER_TLS_CA",
    "CROUPIER_TLS_CLIENT_CERT",
    "CROUPIER_TLS_CLIENT_KEY",
];

pub struct Program {
    path: PathBuf,
    arguments: Vec<OsString>,
    max_restarts: u32,
}

impl Program {
    /// `None` if the command is empty.
    pub fn find(command: Vec<OsString>, max_restarts: u32) -> anyhow::Result<Option<Program>> {
        let Some((name, arguments)) = command.split_first() else {
            return Ok(None);
        };
        let path = which::which(name).map_err(|_| {
            anyhow!(
                "cannot find an executable program {name:?}; check PATH, and give each argument \
                 as a word of its own, since no shell is used"
            )
        })?;
        Ok(Some(Program {
            path,
            arguments: arguments.to_vec(),
            max_restarts,
        }))
    }

    fn command(&self, team: &Team, rank: u16, torch_port: u16) -> Command {
        let mut command = Command::new(&self.path);
        command
            .args(&self.arguments)
            .env("CROUPIER_ADDR", &team.options.addr)
            .env("CROUPIER_JOB", &team.options.job)
            .env("CROUPIER_PASSES", team.passes.to_string())
            .env("RANK", rank.to_string())
            .env("LOCAL_RANK", rank.to_string())
            .env("WORLD_SIZE", team.trainers.to_string())
            .env("LOCAL_WORLD_SIZE", team.trainers.to_string())
            .env("MASTER_ADDR", "127.0.0.1")
            .env("MASTER_PORT", torch_port.to_string())
            .env("PYTHONUNBUFFERED", "1")
            .process_group(0);
        for name in TLS_VARIABLES {
            command.env_remove(name);
        }
        // A group in the background is suspended when it reads the terminal.
        if io::stdin().is_terminal() {
            command.stdin(Stdio::null());
        }
        #[cfg(target_os = "linux")]
        die_with_this_thread(&mut command);
        command
    }
}

/// Has the kernel kill the trainer if the run is ended by SIGKILL, which allows no cleanup.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn die_with_this_thread(command: &mut Command) {
    // SAFETY: the hook makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) };
}

/// A trainer that fails for good does not stop the others, which take over its records.
pub fn run(team: &Team, program: &Program) -> anyhow::Result<Exit> {
    // Adopt orphaned processes, because a container may have no init process to reap them.
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_child_subreaper(true);
    let torch_port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    team.each(|rank| {
        let mut command = program.command(team, rank, torch_port);
        let mut restarts = 0;
        while team.stop.signal().is_none() {
            let child = command
                .spawn()
                .with_context(|| format!("cannot start {:?}", program.path))?;
            let status = Group::led_by(child, &team.stop).wait()?;
            let failure = format!("trainer {rank} ended with {status}");
            match status.code() {
                _ if team.stop.signal().is_some() => break,
                Some(0) => break,
                Some(code) if code == i32::from(Exit::FailedTasks.status()) => {
                    return Ok(Exit::FailedTasks);
                }
                _ if restarts == program.max_restarts => {
                    terminal::error(format_args!(
                        "{failure}; giving up on it (--max-restarts is {restarts})"
                    ));
                    return Ok(Exit::Error);
                }
                _ => restarts += 1,
            }
            terminal::warning(format_args!(
                "{failure}; restart {restarts} of {}",
                program.max_restarts
            ));
        }
        Ok(Exit::Done)
    })
}

struct Group<'a> {
    leader: Child,
    id: Pid,
    stop: &'a Stop,
    asked_to_stop: Option<Instant>,
}

impl<'a> Group<'a> {
    fn led_by(leader: Child, stop: &'a Stop) -> Self {
        let id = Pid::from_raw(leader.id().cast_signed());
        Group {
            leader,
            id,
            stop,
            asked_to_stop: None,
        }
    }

    /// Returns the leader's status, once the whole group has gone.
    fn wait(mut self) -> io::Result<ExitStatus> {
        let status = loop {
            if let Some(status) = self.leader.try_wait()? {
                break status;
            }
            if let Some(signal) = self.stop.signal() {
                self.ask_to_stop(signal.try_into()?);
            }
            thread::sleep(POLL);
        };
        // A process that not even SIGKILL ends must not hold up the run.
        while self.has_members() && self.ask_to_stop(Signal::SIGTERM) < GRACE * 2 {
            thread::sleep(POLL);
        }
        Ok(status)
    }

    /// Sends `signal` the first time, and SIGKILL after `GRACE` or a second signal to the run.
    /// Returns the time since the first call.
    fn ask_to_stop(&mut self, signal: Signal) -> Duration {
        let asked = self.asked_to_stop.get_or_insert_with(|| {
            let _ = killpg(self.id, signal);
            Instant::now()
        });
        if asked.elapsed() > GRACE || self.stop.is_repeated() {
            let _ = killpg(self.id, Signal::SIGKILL);
        }
        asked.elapsed()
    }

    fn has_members(&self) -> bool {
        let any_member = Pid::from_raw(-self.id.as_raw());
        let collect = || waitpid(any_member, Some(WaitPidFlag::WNOHANG));
        while collect().is_ok_and(|status| status != WaitStatus::StillAlive) {}
        killpg(self.id, None).is_ok()
    }
}
