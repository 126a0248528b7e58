//! `croupier master`: serves jobs until a signal stops it.

use std::net::{TcpListener, ToSocketAddrs};
use std::time::Duration;

use anyhow::Context;
use croupier_master::Config;
use croupier_master::store::Backend;
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;

use crate::access_flags::AccessFlags;
use crate::client_flags::positive_duration;
use crate::exit::Exit;
use crate::stop::Stop;
use crate::store_flags::StoreFlags;
use crate::{logging, terminal};

/// Serve jobs to trainers. Prints its address once it listens
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Where to listen. Port 0 takes any free port
    #[arg(long, env = "CROUPIER_LISTEN", value_name = "ADDR")]
    #[arg(default_value = "127.0.0.1:7070")]
    listen: String,
    /// How to write the log. CROUPIER_LOG sets its level
    #[arg(
        long,
        env = "CROUPIER_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    log_format: logging::Format,
    #[command(flatten)]
    dealing: DealingFlags,
    #[command(flatten)]
    store: StoreFlags,
    #[command(flatten)]
    access: AccessFlags,
}

/// The settings that `master` and `run` share.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Dealing")]
pub struct DealingFlags {
    /// Deal a trainer's records again once it has been silent for this long
    #[arg(long, env = "CROUPIER_TRAINER_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "10s", value_parser = positive_duration)]
    trainer_timeout: Duration,
    /// Deal a trainer's records again once it has consumed none for this long while another waits
    #[arg(long, env = "CROUPIER_TASK_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "20m", value_parser = positive_duration)]
    task_timeout: Duration,
    /// Leave records out of a pass once they have failed N times in a row
    #[arg(long, env = "CROUPIER_MAX_FAILURES", value_name = "N")]
    #[arg(default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    max_failures: u32,
    /// Use only files under this folder or URL, and serve their records over gRPC. Repeatable
    #[arg(long, env = "CROUPIER_DATA_ROOT", value_name = "DIR")]
    data_root: Vec<String>,
}

impl DealingFlags {
    pub fn config(self) -> Config {
        let mut config = Config::default();
        config.trainer_timeout = self.trainer_timeout;
        config.task_timeout = self.task_timeout;
        config.max_failures = self.max_failures;
        config.data_roots = self.data_root;
        config
    }
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let format = args.log_format;
    logging::start(LevelFilter::INFO, format);
    match serve_until_stopped(args) {
        Err(error) if format == logging::Format::Json => {
            tracing::error!("{error:#}");
            Ok(Exit::Error)
        }
        outcome => outcome.map(|()| Exit::Done),
    }
}

fn serve_until_stopped(args: Args) -> anyhow::Result<()> {
    let shutdown = CancellationToken::new();
    let on_signal = shutdown.clone();
    Stop::on_signals()?.then(move |_| on_signal.cancel())?;

    let mut config = args.dealing.config();
    args.access.apply(&mut config)?;
    let listener = listen(&args.listen)
        .with_context(|| format!("cannot listen on {:?}; check --listen", args.listen))?;
    let address = listener.local_addr()?;
    args.access.check_exposure(address, &config)?;
    config.check()?;
    let open = || {
        let backend = args.store.open(address)?;
        terminal::print(format!("{address}\n"))?;
        Ok(backend)
    };
    serve(listener, open, config, shutdown)
}

/// Listens with room for a large job's trainers, which all connect at once after a restart.
pub fn listen(address: impl ToSocketAddrs) -> std::io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    nix::sys::socket::listen(&listener, nix::sys::socket::Backlog::MAXCONN)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Runs a master, on the store that `open` gives, until `shutdown` is cancelled.
pub fn serve(
    listener: TcpListener,
    open: impl FnOnce() -> anyhow::Result<Box<dyn Backend>>,
    config: Config,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        Ok(croupier_master::serve(listener, open()?, config, shutdown).await?)
    });
    // Indexing may be under way, and nobody needs its result.
    runtime.shutdown_background();
    outcome
}
