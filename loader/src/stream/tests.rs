//! Streams over real files.

use std::fs;
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use croupier_plan::{Lanes, PassOrder, Progress, Shape, TaskSize};
use croupier_records::Storage;
use flate2::{Compression, write::GzEncoder};
use tempfile::TempDir;

use super::*;

/// Files of lines, each of which starts with its id.
struct Data {
    folder: TempDir,
    plan: Arc<Plan>,
    width: usize,
}

fn line(id: u64, width: usize) -> String {
    format!("{id:08}{}", "x".repeat(width - 8))
}

impl Data {
    fn new(files: u64, lines: u64, width: usize, extension: &str, seed: Option<u64>) -> Self {
        Self::of_sizes((0..files).map(|_| lines), width, extension, seed)
    }

    fn of_sizes(
        sizes: impl Iterator<Item = u64>,
        width: usize,
        extension: &str,
        seed: Option<u64>,
    ) -> Self {
        let (folder, mut next_id) = (tempfile::tempdir().unwrap(), 0);
        for (file, lines) in sizes.enumerate() {
            let ids = next_id..next_id + lines;
            next_id = ids.end;
            let mut bytes = Vec::new();
            ids.for_each(|id| writeln!(bytes, "{}", line(id, width)).unwrap());
            if extension.ends_with("gz") {
                let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
                encoder.write_all(&bytes).unwrap();
                bytes = encoder.finish().unwrap();
            }
            fs::write(folder.path().join(format!("{file:03}.{extension}")), bytes).unwrap();
        }
        let storage = Storage::default();
        let listed = storage.list(&[folder.path().display().to_string()]);
        let indexed = listed.unwrap().into_iter().map(|file| {
            let index = storage.index(&file, Some("lines"), &|_| {}).unwrap();
            (file, Arc::new(index))
        });
        let plan = Arc::new(Plan::of_files(indexed.collect(), TaskSize::Default, seed).unwrap());
        Self {
            folder,
            plan,
            width,
        }
    }

    fn path(&self, file: usize) -> PathBuf {
        self.folder.path().join(self.plan.file_name(file).unwrap())
    }

    fn records(&self) -> usize {
        self.plan.info().records as usize
    }

    fn bytes(&self) -> u64 {
        (self.records() * (self.width + 1)) as u64
    }

    /// Each turn of each of `passes`, a record at a time.
    fn turns(&self, lanes: usize, passes: Range<u64>) -> impl Iterator<Item = Wanted> + use<> {
        let records = self.plan.info().records;
        let lanes = Arc::new(Lanes::new(&std::iter::once(0..records).collect(), lanes));
        passes.flat_map(move |pass| {
            let lanes = lanes.clone();
            (0..records).map(move |turn| Wanted {
                lane: lanes.locate(turn).0,
                pass,
                offsets: lanes.offset_of(turn)..lanes.offset_of(turn) + 1,
            })
        })
    }

    /// What the Loader's schedule has one rank read, with batches of 4.
    fn share(&self, rank: usize, ranks: usize) -> Vec<Wanted> {
        let shape = Shape {
            ranks,
            rank,
            batch_size: 4,
            drop_last: false,
        };
        let schedule = Progress::new(self.plan.clone())
            .begin(shape, None, None)
            .unwrap();
        let rounds = schedule.rounds();
        let mut wanted = Vec::new();
        for run in (0..rounds.count()).flat_map(|round| rounds.share(round, rank)) {
            let offsets = rounds.lanes().offsets(&run);
            wanted.extend(offsets.map(|offsets| Wanted {
                lane: run.lane,
                pass: 0,
                offsets,
            }));
        }
        wanted
    }

    fn open(&self, options: &Options, lanes: usize, budget_bytes: usize) -> RecordStream {
        let readers = Readers::new(options).unwrap();
        readers.open(
            self.plan.clone(),
            self.turns(lanes, 0..1),
            lanes,
            budget_bytes,
            false,
        )
    }

    /// Takes all of `wanted` from `stream`, and checks each id and record.
    fn check(&self, stream: &mut RecordStream, wanted: impl Iterator<Item = Wanted>) {
        let ids = wanted.flat_map(|wanted| {
            let mut order = PassOrder::new(self.plan.clone(), wanted.pass);
            wanted.offsets.map(move |offset| order.id_at(offset))
        });
        for ids in ids.collect::<Vec<_>>().chunks(37) {
            let fetched = stream.take(ids.len()).unwrap();
            assert_eq!((&fetched.ids[..], &fetched.unread[..]), (ids, &[][..]));
            for (&id, record) in ids.iter().zip(&fetched.records) {
                assert_eq!(record.bytes(), line(id, self.width).as_bytes());
            }
        }
    }
}

fn options(timeout: Duration) -> Options {
    let mut options = Options::default();
    options.timeout = timeout;
    options.on_warning = Some(Arc::new(|_| {}));
    options
}

fn interrupted_by_warnings(timeout: Duration) -> Options {
    let warned = Arc::new(AtomicBool::new(false));
    let (set, get) = (warned.clone(), warned);
    let mut options = Options::default();
    options.timeout = timeout;
    options.on_warning = Some(Arc::new(move |_| set.store(true, Relaxed)));
    options.interrupted = Some(Arc::new(move || get.swap(false, Relaxed)));
    options
}

#[test]
fn each_chunk_is_read_once_however_many_lanes_and_tasks_share_it() {
    for (files, lanes, seed) in [
        (1, 64, Some(1)),
        (3, 7, None),
        (40, 1, Some(2)),
        (90, 7, Some(3)),
    ] {
        let data = Data::new(files, 100, 50, "txt", seed);
        let mut stream = data.open(&Options::default(), lanes, usize::MAX);
        data.check(&mut stream, data.turns(lanes, 0..1));
        assert_eq!(stream.bytes_read(), data.bytes(), "{files} files");
        assert!(matches!(stream.take(1), Err(Error::InvalidArgument(_))));
    }
}

#[test]
fn an_endless_schedule_may_skip_records_and_span_chunks() {
    let data = Data::new(20, 50, 20, "txt", Some(1));
    let readers = Readers::new(&Options::default()).unwrap();
    let sparse = || data.turns(5, 0..u64::MAX).step_by(3);
    let whole = || {
        (0..).map(|pass| Wanted {
            lane: 0,
            pass,
            offsets: 7..1000,
        })
    };
    let mut first = readers.open(data.plan.clone(), sparse(), 5, 1 << 20, false);
    let mut second = readers.open(data.plan.clone(), whole(), 1, 0, false);
    data.check(&mut first, sparse().take(1500));
    data.check(&mut second, whole().take(3));
}

#[test]
fn chunks_that_do_not_fit_are_read_in_slices_within_the_budget() {
    let data = Data::new(128, 96, 400, "txt", Some(1));
    let chunk_bytes = 40_000;
    for (chunks, most_reads) in [(8, 14), (32, 4), (70, 1)] {
        let mut stream = data.open(&Options::default(), 64, chunks * chunk_bytes);
        data.check(&mut stream, data.turns(64, 0..1));
        let (peak, read) = (stream.peak_bytes(), stream.bytes_read());
        assert!(peak <= chunks * chunk_bytes, "{chunks}: {peak}");
        assert!(read <= most_reads * data.bytes(), "{chunks}: {read}");
    }
}

#[test]
fn lanes_that_end_their_chunks_in_one_take_keep_within_the_budget() {
    let (data, budget) = (Data::new(32, 96, 400, "txt", Some(1)), 10 * 41_000);
    let mut stream = data.open(&Options::default(), 8, budget);
    data.check(&mut stream, data.turns(8, 0..1));
    assert!(stream.peak_bytes() <= budget, "{}", stream.peak_bytes());
    assert_eq!(stream.bytes_read(), data.bytes());
}

#[test]
fn up_to_16_ranks_decompress_64_gzip_files_at_most_twice() {
    // Files of one to three chunks. Their sizes differ, so nearly all lanes begin inside one.
    let sizes = (0..64).map(|file| 40 + file * 37 % 90);
    let data = Data::of_sizes(sizes, 20_000, "txt.gz", Some(1));
    assert!(data.plan.info().chunks >= 128);
    for ranks in [3, 13, 16] {
        let (mut decompressed, budget_bytes) = (0, (128 << 20) / ranks);
        for rank in 0..ranks {
            let readers = Readers::new(&Options::default()).unwrap();
            let wanted = data.share(rank, ranks).into_iter();
            let lanes = data.plan.default_lanes().div_ceil(ranks) + 1;
            let mut stream = readers.open(
                data.plan.clone(),
                wanted.clone(),
                lanes,
                budget_bytes,
                false,
            );
            data.check(&mut stream, wanted);
            decompressed += readers.source.files.storage.bytes_decompressed();
        }
        let allowed = data.bytes()..=2 * data.bytes();
        assert!(allowed.contains(&decompressed), "{ranks}: {decompressed}");
    }
}

#[test]
fn a_fresh_pass_decompresses_nothing_to_reach_its_lanes_and_closes_its_files() {
    let sizes = (0..130).map(|file| 3 + file % 3);
    let data = Data::of_sizes(sizes, 600_000, "txt.gz", Some(1));
    let (readers, wanted) = (Readers::new(&Options::default()).unwrap(), data.share(0, 1));
    let storage = &readers.source.files.storage;
    let first = wanted[..64].iter().cloned();
    let mut stream = readers.open(
        data.plan.clone(),
        Vec::from_iter(first.clone()).into_iter(),
        64,
        0,
        false,
    );
    data.check(&mut stream, first);
    assert!(storage.bytes_decompressed() <= 64 * 1_300_000);

    let readers = Readers::new(&Options::default()).unwrap();
    let mut stream = readers.open(
        data.plan.clone(),
        wanted.clone().into_iter(),
        64,
        1 << 28,
        false,
    );
    data.check(&mut stream, wanted.into_iter());
    // Only those that stand inside a file are left, one for each lane at most.
    assert!(readers.source.files.storage.decoder_memory() <= 64 * (256 << 10));
}

#[test]
fn damage_is_read_three_times_before_it_counts() {
    let data = Data::new(1, 10, 20, "txt", None);
    fs::write(data.path(0), [b'?'; 210]).unwrap();
    let mut stream = data.open(&Options::default(), 5, usize::MAX);
    let unread = stream.take(10).unwrap().unread;
    assert_eq!(
        unread.iter().flat_map(|unread| unread.rows.clone()).count(),
        10
    );
    assert_eq!(stream.bytes_read(), 3 * data.bytes());
}

#[test]
fn a_missing_file_is_given_up_after_the_timeout_or_30_seconds() {
    let data = Data::new(20, 10, 20, "txt", None);
    let missing = data.plan.locate(0).unwrap().0;
    fs::remove_file(data.path(0)).unwrap();
    // The file has been away for so many seconds. Any further wait is told of, and interrupted.
    for (timeout, away, waits) in [
        (600, 0, true),
        (600, 30, false),
        (20, 0, true),
        (20, 20, false),
    ] {
        let readers = Readers::new(&interrupted_by_warnings(Duration::from_secs(timeout))).unwrap();
        let since = Instant::now() - Duration::from_secs(away);
        readers
            .source
            .unreadable_since
            .lock()
            .insert(missing.clone(), since);
        let mut stream = readers.open(data.plan.clone(), data.turns(1, 0..1), 1, 0, false);
        match stream.take(10) {
            Ok(fetched) if !waits => {
                assert_eq!(fetched.unread[0].unopened.as_ref(), Some(&missing))
            }
            Err(Error::Interrupted(_)) if waits => {}
            other => panic!("timeout {timeout}, away {away}: {other:?}"),
        }
    }
}

#[test]
fn a_file_that_stays_away_is_named_after_one_wait() {
    let data = Data::new(20, 10, 20, "txt", None);
    let missing = data.plan.locate(0).unwrap().0;
    fs::remove_file(data.path(0)).unwrap();
    let (timeout, began) = (Duration::from_millis(250), Instant::now());
    let readers = Readers::new(&options(timeout)).unwrap();
    let mut stream = readers.open(data.plan.clone(), data.turns(1, 0..1), 1, 0, false);
    let unread = stream.take(1).unwrap().unread.remove(0);
    assert!(began.elapsed() >= timeout);
    assert_eq!(
        (unread.rows, unread.unopened.as_ref()),
        (0..1, Some(&missing))
    );
    assert!(unread.cause.contains(&missing), "{}", unread.cause);
    assert!(
        !readers.source.still_waits_for(&missing),
        "later passes would wait again"
    );
}

#[test]
fn damaged_and_missing_files_leave_their_rows_empty() {
    let data = Data::new(20, 10, 20, "txt", None);
    fs::write(data.path(1), [b'?'; 210]).unwrap();
    fs::remove_file(data.path(3)).unwrap();
    let mut stream = data.open(&options(Duration::ZERO), 1, usize::MAX);
    let fetched = stream.take(200).unwrap();
    assert_eq!(fetched.ids, Vec::from_iter(0..200));
    let missing = data.plan.locate(30).unwrap().0;
    let mut rows = Vec::new();
    for unread in &fetched.unread {
        assert_eq!(
            unread.unopened.as_ref(),
            (unread.rows.start >= 30).then_some(&missing)
        );
        rows.extend(unread.rows.clone());
    }
    assert_eq!(rows, Vec::from_iter((10..20).chain(30..40)));
    assert!((0..200).all(|row| fetched.records[row].bytes().is_empty() == rows.contains(&row)));
}

#[test]
fn a_missing_file_is_waited_for_and_an_interrupt_loses_nothing() {
    let data = Data::new(20, 10, 20, "txt", None);
    let away = data.folder.path().join("away");
    fs::rename(data.path(1), &away).unwrap();
    let options = interrupted_by_warnings(Duration::from_secs(600));
    let mut stream = data.open(&options, 1, usize::MAX);
    assert!(matches!(stream.take(50), Err(Error::Interrupted(_))));
    fs::rename(away, data.path(1)).unwrap();
    assert_eq!(stream.take(4).unwrap().ids, [0, 1, 2, 3]);
    data.check(&mut stream, data.turns(1, 0..1).skip(4));
}

#[test]
fn a_bad_mount_and_a_long_outage_are_errors_that_can_pass() {
    let data = Data::new(20, 10, 20, "txt", None);
    let elsewhere = tempfile::tempdir().unwrap();
    let (here, away) = (data.folder.path(), elsewhere.path().join("away"));
    let mut stream = data.open(&options(Duration::ZERO), 1, 0);
    for (turns, reason) in [(0..10, "BAD_DATA"), (10..200, "UNAVAILABLE")] {
        fs::rename(here, &away).unwrap();
        assert_eq!(stream.take(1).unwrap_err().reason(), reason);
        fs::rename(&away, here).unwrap();
        data.check(
            &mut stream,
            data.turns(1, 0..1).take(turns.end).skip(turns.start),
        );
    }
}
