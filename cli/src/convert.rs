//! `croupier convert`: lines of text, or any record file, into RecordIO files.

mod output;
mod shards;
mod shuffle;

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::num::NonZeroU64;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use croupier_records::{
    Compression, DatasetColumns, ErrorKind, FileIndex, Listed, MAX_FILES, Storage, check_contents,
    common_kind, contents_warning, in_parallel,
};
use encoding_rs_io::DecodeReaderBytes;

use self::output::Output;
use self::shards::Shards;
use self::shuffle::Shuffler;
use crate::exit::Exit;
use crate::file_flags::FileFlags;
use crate::progress;
use crate::terminal::{self, counted};

/// How many bytes of records `--shuffle` holds in memory.
const SHUFFLE_BYTES: usize = 128 << 20;

/// Turn lines of text, or any record files, into RecordIO files
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Files, folders, globs, URLs or @LIST files, taken in file order; or - for standard input
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<String>,
    /// Write PREFIX-00000.recordio, PREFIX-00001.recordio and so on
    #[arg(long, value_name = "PREFIX")]
    output: String,
    /// Put exactly N records in every file but the last [default: all in one file]
    #[arg(long, value_name = "N", conflicts_with = "files")]
    records_per_file: Option<NonZeroU64>,
    /// Spread the records evenly over N files, or fewer if there are too few records
    #[arg(long, value_name = "N")]
    files: Option<NonZeroU64>,
    /// How to compress each chunk: snappy, gzip or none
    #[arg(long, default_value = "snappy")]
    compression: Compression,
    /// Write the records in a random order. It takes room beside the output for all of them
    #[arg(long)]
    shuffle: bool,
    /// Which random order [default: 0]
    #[arg(long, requires = "shuffle")]
    seed: Option<u64>,
    #[command(flatten)]
    reading: FileFlags,
    /// Replace all the files of an earlier run with this PREFIX
    #[arg(long)]
    overwrite: bool,
}

type Indexed = (Listed, FileIndex);

/// Converts everything, or leaves no file under a final name.
pub fn run(args: Args) -> anyhow::Result<Exit> {
    let storage = Storage::default();
    let from_stdin = args.inputs == ["-"];
    let files = if from_stdin {
        Vec::new()
    } else {
        args.reading.list(&storage, &args.inputs)?
    };
    let output = Output::begin(&args.output, args.overwrite, &files)?;
    let format = args.reading.format()?;
    let format = format.as_deref();
    let mut inputs = if from_stdin {
        let text = spool(&storage, io::stdin(), &output.scratch("stdin.txt"))?;
        index(&storage, vec![text], format, &output).context("cannot read standard input")?
    } else {
        index(&storage, files.clone(), format, &output)?
    };
    // Take columns from the folder names of the user's files, not those of their UTF-8 copies.
    let locations = || files.iter().map(|file| file.location.as_str());
    let columns = DatasetColumns::of(locations(), inputs.iter().map(|(_, index)| index))?;
    for (location, (_, index)) in locations().chain([""]).zip(&mut inputs) {
        index.format = columns.format_of(location, &index.format);
    }
    let named = files.iter().zip(&inputs);
    let named = named.map(|(file, (_, index))| (file.location.as_str(), index));
    let copies = inputs.iter().skip(files.len());
    let copies = copies.map(|(_, index)| ("standard input", index));
    check_contents(&named.chain(copies).collect::<Vec<_>>())?;

    let total = inputs.iter().map(|(_, index)| index.records()).sum();
    ensure!(
        total > 0,
        "the input has no records, so no file was written"
    );
    let counts = records_in_each_file(total, &args)?;
    let located = || (inputs.iter()).map(|(file, index)| (&file.location, index));
    if let Some(warning) = contents_warning(located()) {
        terminal::warning(warning);
    }
    let mut shards = Shards::new(&output, common_kind(located())?, args.compression, &counts);
    if args.shuffle {
        let seed = args.seed.unwrap_or_default();
        let mut shuffler = Shuffler::new(output.scratch("pile"), SHUFFLE_BYTES, seed);
        read(&storage, &inputs, "Shuffling", |record| {
            shuffler.add(record)
        })?;
        let bar = progress::records("Writing", total);
        shuffler.finish(&mut |record| shards.write(record).inspect(|()| bar.inc(1)))?;
    } else {
        read(&storage, &inputs, "Converting", |record| {
            shards.write(record)
        })?;
    }

    let names = output.publish(counts.len())?;
    let files = match &names[..] {
        [first, .., last] => format!("{} files, {first:?} to {last:?}", names.len()),
        _ => format!("{:?}", names[0]),
    };
    terminal::say(format_args!(
        "Wrote {} to {files}.",
        counted(total, "record")
    ));
    Ok(Exit::Done)
}

/// Gives all records to `take`, in file order.
fn read(
    storage: &Storage,
    inputs: &[Indexed],
    activity: &'static str,
    mut take: impl FnMut(&[u8]) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let total = inputs.iter().map(|(_, index)| index.records()).sum();
    let bar = progress::records(activity, total);
    for (file, index) in inputs {
        for chunk in index.chunks.iter() {
            let block = storage.read(&file.location, file.size, &index.format, &chunk)?;
            block.iter().try_for_each(&mut take)?;
            bar.inc(chunk.records.into());
        }
    }
    Ok(())
}

/// How many records each output file gets. No file is empty.
fn records_in_each_file(total: u64, args: &Args) -> anyhow::Result<Vec<u64>> {
    let files = match args.records_per_file {
        Some(size) => total.div_ceil(size.get()),
        None => args.files.map_or(1, NonZeroU64::get).min(total),
    };
    ensure!(
        files <= MAX_FILES as u64,
        "that makes {files} files, and a data set is limited to {MAX_FILES}; \
         raise --records-per-file, or lower --files"
    );
    let count = |number| match args.records_per_file {
        Some(size) => size.get().min(total - number * size.get()),
        None => total / files + u64::from(number < total % files),
    };
    Ok((0..files).map(count).collect())
}

fn index(
    storage: &Storage,
    files: Vec<Listed>,
    format: Option<&str>,
    output: &Output,
) -> anyhow::Result<Vec<Indexed>> {
    let bar = progress::bytes("Indexing", files.iter().map(|file| file.size).sum());
    // UTF-16 is tried only if indexing fails, since a TFRecord can start like a byte-order mark.
    let outcomes = in_parallel(&files, |file| {
        match storage.index(file, format, &|bytes| bar.inc(bytes)) {
            Err(error) if error.kind() == ErrorKind::Invalid && is_utf_16(&file.location) => {
                Ok(Err(error))
            }
            outcome => outcome.map(Ok),
        }
    })?;
    let retry_as_utf_8 = |(number, (file, outcome)): (usize, (Listed, Result<FileIndex, _>))| {
        let refusal = match outcome {
            Ok(index) => return Ok((file, index)),
            Err(refusal) => refusal,
        };
        check_utf_16(&file.location)?;
        let extension = Path::new(&file.location).extension().unwrap_or_default();
        let path = output.scratch(&format!("utf-8-{number}.{}", extension.display()));
        let text = spool(
            storage,
            DecodeReaderBytes::new(File::open(&file.location)?),
            &path,
        )?;
        // On failure report the first error, which names the user's file rather than the copy.
        let index = storage.index(&text, format, &|_| {}).map_err(|_| refusal)?;
        Ok((text, index))
    };
    files
        .into_iter()
        .zip(outcomes)
        .enumerate()
        .map(retry_as_utf_8)
        .collect()
}

fn is_utf_16(location: &str) -> bool {
    let mut head = [0; 4];
    let read = File::open(location).and_then(|mut file| file.read(&mut head));
    match head {
        [0xff, 0xfe, 0, 0] => read.is_ok_and(|length| length == 2),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => true,
        _ => false,
    }
}

/// Refuses what the decoder would replace with U+FFFD. The file starts with a byte-order mark.
fn check_utf_16(location: &str) -> anyhow::Result<()> {
    let mut bytes = BufReader::new(File::open(location)?).bytes();
    let (mut is_big_endian, mut awaits_low_half) = (None, false);
    for offset in (0_u64..).step_by(2) {
        let is_sound = match [bytes.next().transpose()?, bytes.next().transpose()?] {
            [None, _] if !awaits_low_half => break,
            [Some(first), Some(second)] => {
                let is_big_endian = *is_big_endian.get_or_insert(first == 0xfe);
                let upper = if is_big_endian { first } else { second };
                let is_high_half = (0xd8..0xdc).contains(&upper);
                std::mem::replace(&mut awaits_low_half, is_high_half)
                    == (0xdc..0xe0).contains(&upper)
            }
            _ => false,
        };
        ensure!(
            is_sound,
            "{location:?} has malformed UTF-16 at offset {offset}; \
             correct it, or drop such characters with `iconv -c -f UTF-16 -t UTF-8`"
        );
    }
    Ok(())
}

/// Saves a stream to a file, since its records are counted before they are read.
fn spool(storage: &Storage, mut stream: impl Read, path: &Path) -> anyhow::Result<Listed> {
    let copied = File::create(path).and_then(|mut file| io::copy(&mut stream, &mut file));
    copied.with_context(|| format!("cannot copy the input to {path:?}"))?;
    let listed = storage.list(&[path.to_string_lossy().into_owned()])?.pop();
    listed.ok_or_else(|| anyhow!("{path:?} has vanished"))
}
