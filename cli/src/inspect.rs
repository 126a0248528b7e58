//! `croupier inspect`: what is in some files, without a master.

mod record;

use std::fs::{File, Permissions};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, ensure};
use croupier_proto::text::printable;
use croupier_records::{
    Error, FileIndex, Listed, ReadOptions, Storage, check_contents, contents_warning, in_parallel,
    without_secrets,
};
use serde_json::json;

use crate::exit::Exit;
use crate::file_flags::FileFlags;
use crate::progress;
use crate::terminal::{self, print};

/// How many of a file's errors are printed. The rest are only counted.
const MAX_ERRORS_SHOWN: usize = 10;

/// Show the format and size of record files, find damage in them, or print one record
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Files, folders, globs, URLs or @LIST files
    #[arg(required = true, value_name = "PATTERN")]
    patterns: Vec<String>,
    #[command(flatten)]
    files: FileFlags,
    /// Read every record and check every checksum
    #[arg(long)]
    verify: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print only the files' locations. Save them to a file, and use @FILE as a data set
    #[arg(long, conflicts_with_all = ["verify", "json"])]
    list: bool,
    /// With --list, do not refuse missing shards, several splits or files that may be no data
    #[arg(long, requires = "list")]
    unchecked: bool,
    /// Print the record with this id: its number in file order, from 0
    #[arg(long, value_name = "ID", conflicts_with_all = ["verify", "list"])]
    record: Option<u64>,
}

struct Report<'a> {
    file: &'a Listed,
    /// `None` if indexing failed.
    index: Option<FileIndex>,
    errors: Vec<Error>,
}

/// Reports on every file, and fails at the end if any was faulty.
pub fn run(args: Args) -> anyhow::Result<Exit> {
    let storage = Storage::default();
    let format = args.files.format()?;
    let files = if args.unchecked {
        let order = args.files.order()?.unwrap_or_default();
        let listing = storage.list_unchecked(&args.patterns, order, format.as_deref())?;
        listing.warnings.iter().for_each(terminal::warning);
        listing.files
    } else {
        args.files.list(&storage, &args.patterns)?
    };
    if args.list {
        if files.iter().any(Listed::holds_secret) {
            make_output_private()?;
        }
        print(saved_list(&files)?)?;
        return Ok(Exit::Done);
    }
    if let Some(id) = args.record {
        record::find(&storage, &files, format.as_deref(), id)?.print(args.json)?;
        return Ok(Exit::Done);
    }
    let mut reports = index(&storage, &files, format.as_deref())?;
    if args.verify {
        verify(&storage, &mut reports)?;
    }
    print(if args.json {
        as_json(&reports, args.verify)
    } else {
        as_table(&reports)
    })?;

    let indexed = indexed(&reports);
    if let Some(warning) = contents_warning(indexed.iter().copied()) {
        terminal::warning(warning);
    }
    for Report { errors, .. } in &reports {
        for error in errors.iter().take(MAX_ERRORS_SHOWN) {
            terminal::error(error);
        }
        if errors.len() > MAX_ERRORS_SHOWN {
            let more = errors.len() - MAX_ERRORS_SHOWN;
            terminal::error(format_args!("and {more} more chunks of that file"));
        }
    }
    if reports.iter().any(|report| !report.errors.is_empty()) {
        return Ok(Exit::Error);
    }
    check_contents(&indexed)?;
    if args.verify {
        terminal::say("Read every record, and found no damage.");
    }
    Ok(Exit::Done)
}

/// The location and the index of each file that has one.
fn indexed<'a>(reports: &'a [Report]) -> Vec<(&'a str, &'a FileIndex)> {
    let located = |report: &'a Report| Some((&*report.file.location, report.index.as_ref()?));
    reports.iter().filter_map(located).collect()
}

fn index<'a>(
    storage: &Storage,
    files: &'a [Listed],
    format: Option<&str>,
) -> Result<Vec<Report<'a>>, Error> {
    let bar = progress::bytes("Indexing", files.iter().map(|file| file.size).sum());
    let outcomes = in_parallel(files, |file| {
        Ok(storage.index(file, format, &|bytes| bar.inc(bytes)))
    })?;
    let report = |(file, outcome): (_, Result<_, _>)| Report {
        file,
        errors: outcome.as_ref().err().cloned().into_iter().collect(),
        index: outcome.ok(),
    };
    Ok(files.iter().zip(outcomes).map(report).collect())
}

fn verify(storage: &Storage, reports: &mut [Report]) -> Result<(), Error> {
    let mut runs = Vec::new();
    for (number, report) in reports.iter().enumerate() {
        let Some(index) = &report.index else { continue };
        let chunks_per_run = if index.streamed { usize::MAX } else { 16 };
        let starts = (0..index.chunks.len()).step_by(chunks_per_run);
        let run =
            |start: usize| start..index.chunks.len().min(start.saturating_add(chunks_per_run));
        runs.extend(starts.map(|start| (number, report.file, index, run(start))));
    }
    let bar = progress::records("Verifying", Totals::of(reports).records);
    let outcomes = in_parallel(&runs, |&(number, file, index, ref run)| {
        let errors = run.clone().filter_map(|at| {
            let chunk = &index.chunks.at(at);
            let outcome = storage.read(&file.location, file.size, &index.format, chunk);
            bar.inc(chunk.records.into());
            outcome.err()
        });
        Ok((number, errors.collect::<Vec<_>>()))
    })?;
    for (number, errors) in outcomes {
        reports[number].errors.extend(errors);
    }
    reports.iter_mut().for_each(|report| report.errors.dedup());
    Ok(())
}

struct Totals {
    records: u64,
    chunks: usize,
    bytes: u64,
}

impl Totals {
    fn of(reports: &[Report]) -> Totals {
        let indexes = || reports.iter().filter_map(|report| report.index.as_ref());
        Totals {
            records: indexes().map(FileIndex::records).sum(),
            chunks: indexes().map(|index| index.chunks.len()).sum(),
            bytes: reports.iter().map(|report| report.file.size).sum(),
        }
    }
}

/// The format's name, without its options.
fn format_name(index: &FileIndex) -> &str {
    ReadOptions::parse(&index.format).map_or(&index.format, |(name, _)| name)
}

/// Makes sure that stdout is a private file, because the list includes its URLs' signatures.
fn make_output_private() -> anyhow::Result<()> {
    let output = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    ensure!(
        output.metadata()?.is_file(),
        "this list would show the queries of its URLs, which may be signatures; \
         send it straight to a file, with `> NAME.list`"
    );
    (output.set_permissions(Permissions::from_mode(0o600)))
        .context("cannot make the list private, as its signed URLs need; save it to a new file")
}

fn saved_list(files: &[Listed]) -> anyhow::Result<String> {
    let line = |Listed { location, .. }: &Listed| {
        ensure!(
            !location.contains(char::is_control),
            "{location:?} has a control character in its name, which a list cannot hold; rename it"
        );
        Ok(format!("{location}\n"))
    };
    files.iter().map(line).collect()
}

fn as_json(reports: &[Report], verified: bool) -> String {
    let file = |Report {
                    file,
                    index,
                    errors,
                }: &Report| {
        let index = index.as_ref();
        json!({
            "location": without_secrets(&file.location),
            "bytes": file.size,
            "format": index.map(format_name),
            "chunks": index.map(|index| index.chunks.len()),
            "records": index.map(FileIndex::records),
            "errors": errors.iter().map(Error::to_string).collect::<Vec<_>>(),
        })
    };
    let Totals {
        records,
        chunks,
        bytes,
    } = Totals::of(reports);
    let files: Vec<_> = reports.iter().map(file).collect();
    let all = json!({
        "files": files, "records": records, "chunks": chunks, "bytes": bytes, "verified": verified,
    });
    format!("{all:#}\n")
}

fn as_table(reports: &[Report]) -> String {
    let row = |reports: &[Report], format: &str, name: &str| {
        let Totals {
            records,
            chunks,
            bytes,
        } = Totals::of(reports);
        format!("{records:>12} {chunks:>8} {bytes:>14}  {format:<14} {name}\n")
    };
    let mut table = format!(
        "{:>12} {:>8} {:>14}  {:<14} FILE\n",
        "RECORDS", "CHUNKS", "BYTES", "FORMAT"
    );
    for report in reports {
        let format = match &report.index {
            Some(index) if index.chunks.is_empty() => "(empty)",
            Some(index) if report.errors.is_empty() => format_name(index),
            _ => "(error)",
        };
        table += &row(
            std::slice::from_ref(report),
            format,
            &printable(&without_secrets(&report.file.location)),
        );
    }
    if reports.len() > 1 {
        table += &row(reports, "", &format!("total of {} files", reports.len()));
    }
    table
}
