//! All that a seed fixes before the run: the data, the settings, and how often each fault strikes.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use croupier_master::journal::Layout;
use croupier_master::queue::{Command, JobSettings, Millis, Settings};
use croupier_plan::{Plan, TaskSize};
use croupier_proto::v1::Chunk;
use croupier_records::{FileIndex, Listed};

use crate::rng::Rng;
use crate::trainers::checker::{Ids, Rules};

pub const JOB: &str = "train";
pub const MASTERS: usize = 2;
const CHUNK_BYTES: u64 = 100;

/// Chances, per mille, during the storm. Many are zero, so that no fault always hides another.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rates {
    /// For each event: a crash, a freeze, a cut, a change of leader or an operator's command,
    /// or a fault of the storage.
    pub injected_fault: u64,
    pub loss: u64,
    pub delay: u64,
    pub repeat: u64,
    /// For each step of a trainer.
    pub trainer_crash: u64,
    /// For each write.
    pub store_fault: u64,
    pub passing_damage: u64,
    /// That a peer which joins cannot read some of the files.
    pub blind: u64,
    /// That a peer which joins dies on whatever it gets first.
    pub frail: u64,
    /// That a caller does something other than read on.
    pub random_action: u64,
}

#[derive(Debug)]
pub struct Scenario {
    pub rules: Rules,
    pub task_size: TaskSize,
    pub shuffle: Option<u64>,
    /// The ids in each chunk of each file. A length has no files.
    pub files: Vec<Vec<Range<u64>>>,
    /// Whether the job, rather than the master, sets the task timeout and the cap.
    pub job_overrides: bool,
    pub layout: Layout,
    /// Whether a master's clock can stand still, so that it answers after its term.
    pub clocks_stop: bool,
    /// Their chunks can never be read.
    pub damaged: Ids,
    /// Their files are gone for everybody.
    pub gone: Ids,
    /// Callers give them up.
    pub rejected: Ids,
    pub peers: usize,
    /// Shares of the peers, per mille.
    pub pollers: u64,
    pub explicit_commits: u64,
    /// The share of those with explicit commits that take all they can, and work on it later.
    pub pipelines: u64,
    pub longest_work: Millis,
    pub longest_read: Millis,
    pub longest_write: Millis,
    pub longest_flight: Millis,
    /// The storm lasts for this many events.
    pub storm: u64,
    pub rates: Rates,
}

impl Scenario {
    pub fn new(rng: &mut Rng) -> Self {
        let most = rng.pick(&[4, 16, 40, 40, Ids::CAPACITY]);
        let records = rng.within(1..=most);
        let files = match rng.one_in(4) {
            true => Vec::new(),
            false => cut_into_files(rng, records),
        };
        let task_size = match rng.within(0..=3) {
            0 => TaskSize::Default,
            1 if !files.is_empty() => TaskSize::Chunks(rng.within(1..=4)),
            _ => TaskSize::Records(rng.within(records.div_ceil(24)..=records.div_ceil(2))),
        };
        let mut some_ids = |one_in| -> Ids {
            let count = u64::from(rng.one_in(one_in)) * rng.within(1..=2);
            (0..count).map(|_| rng.roll() % records).collect()
        };
        let (damaged, deadly) = (some_ids(3), some_ids(4));
        let (gone, rejected) = (some_ids(6), some_ids(6));
        let trainer_timeout = rng.pick(&[1000, 2000, 3200, 10_000]);
        let explicit_commits = rng.pick(&[0, 0, 400, 1000]);
        let max_failures = rng.pick(&[1, 2, 3, 3]);
        let mut rate = |most| u64::from(!rng.one_in(3)) * rng.within(1..=most);
        let rates = Rates {
            injected_fault: 1 + rate(40),
            loss: rate(120),
            delay: rate(120),
            repeat: rate(300),
            trainer_crash: rate(8),
            store_fault: rate(50),
            passing_damage: rate(400),
            blind: rate(500),
            frail: rate(300),
            random_action: rate(400),
        };
        Self {
            rules: Rules {
                records,
                has_bytes: !files.is_empty(),
                trainer_timeout,
                task_timeout: trainer_timeout * rng.within(2..=6) / 2,
                max_failures,
                deadly,
            },
            task_size,
            shuffle: rng.one_in(2).then(|| rng.roll()),
            files,
            job_overrides: rng.one_in(3),
            layout: Layout {
                page_bytes: rng.pick(&[24, 64, 400, 250 << 10]),
                write_ops: rng.pick(&[1, 3, 8, 100]),
                journal_bytes: rng.pick(&[0, 2000, 8000, 20_000]),
                journal_ratio: rng.pick(&[0, 3]),
            },
            clocks_stop: rng.one_in(3),
            damaged,
            gone,
            rejected,
            peers: rng.within(1..=4) as usize,
            pollers: rng.pick(&[0, 0, 0, 300, 300, 900]),
            explicit_commits,
            pipelines: rng.pick(&[0, 500, 1000]),
            longest_work: trainer_timeout / rng.pick(&[500, 50, 20, 6]),
            longest_read: rng.pick(&[2, 20, 100]),
            longest_write: rng.pick(&[1, 4]),
            longest_flight: rng.pick(&[1, 5, 25]),
            storm: rng.within(100..=1800),
            rates,
        }
    }

    pub fn settings(&self) -> Settings {
        let rules = &self.rules;
        let (task_timeout, max_failures) = match self.job_overrides {
            true => (1, 1),
            false => (rules.task_timeout, rules.max_failures),
        };
        Settings {
            trainer_timeout: rules.trainer_timeout,
            task_timeout,
            max_failures,
        }
    }

    pub fn set_dataset(&self, plan: &Arc<Plan>) -> Command {
        let settings = JobSettings {
            task_timeout: self.job_overrides.then_some(self.rules.task_timeout),
            max_failures: self.job_overrides.then_some(self.rules.max_failures),
            temporary: false,
        };
        Command::SetDataset(plan.clone(), settings)
    }

    pub fn plan(&self) -> Arc<Plan> {
        let files = self.files.iter().enumerate().map(index).collect();
        let plan = match self.files.is_empty() {
            true => Plan::of_length(self.rules.records, self.task_size, self.shuffle),
            false => Plan::of_files(files, self.task_size, self.shuffle),
        };
        Arc::new(plan.expect("the data set has records"))
    }

    /// The ids in each file.
    pub fn ids_by_file(&self) -> Vec<Ids> {
        let ids = |chunks: &Vec<Range<u64>>| chunks.iter().cloned().flatten().collect();
        self.files.iter().map(ids).collect()
    }

    /// The ids in the file that holds a chunk.
    pub fn file_of(&self, chunk: &Chunk) -> Ids {
        self.chunks_beside(chunk)
            .iter()
            .cloned()
            .flatten()
            .collect()
    }

    /// Finds a chunk as a reader would, by its file and offset.
    pub fn ids_in(&self, chunk: &Chunk) -> Range<u64> {
        self.chunks_beside(chunk)[(chunk.offset / CHUNK_BYTES) as usize].clone()
    }

    fn chunks_beside(&self, chunk: &Chunk) -> &[Range<u64>] {
        let file: usize = chunk.file.parse().expect("files are named by number");
        &self.files[file]
    }

    pub fn bytes_of(id: u64) -> Bytes {
        Bytes::copy_from_slice(&id.to_le_bytes())
    }
}

fn cut_into_files(rng: &mut Rng, records: u64) -> Vec<Vec<Range<u64>>> {
    let largest = records.div_ceil(rng.pick(&[1, 4, 12]));
    let (mut files, mut start) = (vec![Vec::new()], 0);
    while start < records {
        // Some files stay empty.
        while rng.one_in(4) {
            files.push(Vec::new());
        }
        let end = records.min(start + rng.within(1..=largest));
        files.last_mut().expect("there is one").push(start..end);
        start = end;
    }
    files
}

fn index((number, chunks): (usize, &Vec<Range<u64>>)) -> (Listed, Arc<FileIndex>) {
    let listed = Listed {
        location: format!("/data/{number}"),
        size: chunks.len() as u64 * CHUNK_BYTES,
        version: String::new(),
    };
    let chunks = (0..).zip(chunks).map(|(at, ids)| croupier_records::Chunk {
        offset: at * CHUNK_BYTES,
        size: CHUNK_BYTES,
        records: (ids.end - ids.start) as u32,
        digest: ids.start as u32,
        checksum: None,
        hint: None,
    });
    let index = FileIndex {
        format: "recordio".to_owned(),
        streamed: number % 3 == 1,
        chunks: chunks.collect(),
        findings: Default::default(),
    };
    (listed, Arc::new(index))
}
