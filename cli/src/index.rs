//! `croupier index`: saves a data set's index, which then serves as the data set.

use std::sync::Arc;

use anyhow::{Context, ensure};
use croupier_plan::{ChunkCount, Plan, TaskSize};
use croupier_records::{FileIndex, IndexWriter, Listed, Storage, in_parallel};

use crate::exit::Exit;
use crate::file_flags::FileFlags;
use crate::progress;
use crate::terminal::{self, counted};

/// Index files once, and save the index. Given as the data set, it needs no listing and no scan
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Files, folders, globs, URLs or @LIST files
    #[arg(required = true, value_name = "PATTERN")]
    patterns: Vec<String>,
    /// Where to save it. It replaces an earlier index, and can move with the files under its folder
    #[arg(long, short, value_name = "NAME.index")]
    output: String,
    #[command(flatten)]
    files: FileFlags,
}

/// Saves the whole index, or leaves an earlier one as it was.
pub fn run(args: Args) -> anyhow::Result<Exit> {
    // Fail early if the output cannot be written. The writer is not kept, because a kill during
    // the scan would leave its temporary file behind.
    drop(IndexWriter::create(&args.output)?);
    let storage = Storage::default().with_index_cache();
    let (order, format) = (args.files.order()?, args.files.format()?);
    let catalog = storage.catalog(&args.patterns, order, format.as_deref())?;
    ensure!(
        catalog.saved.is_none(),
        "{:?} is an index already; name the data's files",
        args.patterns[0]
    );
    catalog.warnings.iter().for_each(terminal::warning);
    let indexes = scan(&storage, &catalog.files, format.as_deref())?;

    // Making a plan refuses data that no job could use, such as files without records.
    let files = catalog.files.iter().cloned().zip(indexes.iter().cloned());
    let plan = Plan::of_files(files.collect(), TaskSize::Default, None)?;
    plan.warnings().iter().for_each(terminal::warning);

    let writer = IndexWriter::create(&args.output)?;
    let order = order.unwrap_or_default();
    let outside = writer.finish(&catalog, &indexes, order, format.as_deref())?;
    terminal::say(format_args!(
        "Saved the index of {} in {} to {:?}.",
        counted(plan.info().records, "record"),
        counted(plan.info().files, "file"),
        args.output
    ));
    if outside > 0 {
        terminal::say(format_args!(
            "It names {} outside its folder, which must not move.",
            counted(outside as u64, "file")
        ));
    }
    Ok(Exit::Done)
}

fn scan(
    storage: &Storage,
    files: &[Listed],
    format: Option<&str>,
) -> anyhow::Result<Vec<Arc<FileIndex>>> {
    let count = ChunkCount::new(files, format)?;
    count.warning().into_iter().for_each(terminal::warning);
    storage.forget_doubted(files);
    let sizes = files.iter().map(|file| file.size);
    let bar = progress::bytes("Indexing", sizes.fold(0, u64::saturating_add));
    let scans = in_parallel(files, |file| {
        count.begin(file);
        if !count.add(0) {
            return Ok(None);
        }
        storage.scan(file, format, &|bytes| bar.inc(bytes), &|| count.add(1))
    })?;
    ChunkCount::check(count.least())?;
    let indexes = scans.into_iter().map(|scan| Some(scan?.index));
    indexes.collect::<Option<_>>().context("indexing stopped")
}
