//! `croupier status`: where each job stands.

mod mix;
mod report;
pub mod words;

use std::time::{Duration, Instant};

use console::Term;
use croupier_client::{Client, Error, GetStatusResponse, SourceStatus};
use croupier_master::{by_mix, mix_of};
use croupier_proto::text::printable;

use self::report::Rates;
use crate::client_flags::ClientFlags;
use crate::exit::Exit;
use crate::terminal::print;

const WATCH_PERIOD: Duration = Duration::from_secs(1);

/// Show each job's pass, queues, trainers and failures
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print JSON; with --watch, one line each time
    #[arg(long)]
    json: bool,
    /// Show it again every second, with each trainer's rate
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    client: ClientFlags,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let client = Client::new(args.client.command_options())?;
    let job = args.client.job.as_deref();
    if args.watch {
        watch(&client, job, args.json)?;
    } else if args.json {
        print(serde_json::to_string_pretty(&Json::of(&fetch(&client, job)?))? + "\n")?;
    } else {
        print(report::render(&fetch(&client, job)?, &Rates::default()))?;
    }
    Ok(Exit::Done)
}

/// The status of the job called `name`, or else of the jobs of the mix with that name.
fn fetch(client: &Client, name: Option<&str>) -> Result<GetStatusResponse, Error> {
    let unknown = match client.master_status(name) {
        Err(error @ Error::UnknownJob(_)) => error,
        other => return other,
    };
    let mut status = client.master_status(None)?;
    status.jobs.retain(|job| mix_of(job) == name);
    status.indexing.clear();
    match status.jobs.is_empty() {
        true => Err(unknown),
        false => Ok(status),
    }
}

#[derive(serde::Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    status: &'a GetStatusResponse,
    mixes: Vec<JsonMix<'a>>,
}

#[derive(serde::Serialize)]
struct JsonMix<'a> {
    name: &'a str,
    sources: Vec<&'a SourceStatus>,
}

impl<'a> Json<'a> {
    fn of(status: &'a GetStatusResponse) -> Self {
        let lists = by_mix(&status.jobs, |job| job).into_iter();
        let mixes = lists.filter_map(|jobs| {
            let name = mix_of(jobs[0])?;
            let sources = jobs.iter().filter_map(|job| job.source.as_ref()).collect();
            Some(JsonMix { name, sources })
        });
        Self {
            status,
            mixes: mixes.collect(),
        }
    }
}

/// Runs until stdout is closed. Once a master has answered, an outage is shown and is no error.
fn watch(client: &Client, job: Option<&str>, json: bool) -> anyhow::Result<()> {
    let mut rates = Rates::default();
    let mut answered = false;
    loop {
        let status = match fetch(client, job) {
            Err(error @ Error::Unavailable(_)) if answered => Err(error),
            Err(error @ Error::UnknownJob(_)) => Err(error),
            status => Ok(status?),
        };
        answered = true;
        let frame = match status {
            Ok(status) if json => serde_json::to_string(&Json::of(&status))? + "\n",
            Err(error) if json => {
                format!("{}\n", serde_json::json!({ "error": error.to_string() }))
            }
            Ok(status) => {
                rates.observe(&status, Instant::now());
                as_frame(&report::render(&status, &rates))
            }
            Err(error) => as_frame(&printable(&error.to_string())),
        };
        if !print(frame)? {
            return Ok(());
        }
        std::thread::sleep(WATCH_PERIOD);
    }
}

/// On a terminal a frame replaces the last one, and is cut to the screen's height.
fn as_frame(text: &str) -> String {
    const HOME_AND_CLEAR: &str = "\x1b[H\x1b[J";
    let Some((rows, columns)) = Term::stdout().size_checked() else {
        return format!("{}\n\n", text.trim_end());
    };
    let mut frame = HOME_AND_CLEAR.to_owned();
    let mut room = usize::from(rows).saturating_sub(2);
    for line in text.lines() {
        let height = console::measure_text_width(line)
            .div_ceil(columns.into())
            .max(1);
        let Some(left) = room.checked_sub(height) else {
            return frame + "(more without --watch)\n";
        };
        room = left;
        frame += line;
        frame.push('\n');
    }
    frame
}
