use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

use super::format::VERSION;
use super::*;
use crate::queue::tests::*;
use crate::queue::{Command, JobChange, JobId, JobSettings, JobState, LeaseChange};
use crate::store::Contents;
use croupier_plan::made_up_files as files;
use croupier_plan::{Plan, TaskSize};

fn set(plan: Arc<Plan>) -> Command {
    Command::SetDataset(plan, JobSettings::default())
}

fn over_files(shapes: &[Vec<u32>]) -> Arc<Plan> {
    Arc::new(Plan::of_files(files("/data/", shapes, false), TaskSize::Chunks(1), Some(7)).unwrap())
}

fn state(queue: &Queue) -> (JobId, BTreeMap<JobId, JobState>) {
    let (created, jobs) = queue.stored();
    (
        created,
        jobs.into_iter()
            .map(|(id, job)| (id, job.clone()))
            .collect(),
    )
}

fn load(contents: &Contents) -> Result<Loaded, LoadError> {
    Journal::load(contents, CRAMPED, SETTINGS, 0)
}

fn written_bytes(writes: &[Write]) -> usize {
    let size = |op: &Op| match op {
        Op::Put(key, value) => key.len() + value.len(),
        Op::DeletePrefix(prefix) => prefix.len(),
    };
    writes.iter().flatten().map(size).sum()
}

/// Creates, works on and deletes jobs, with `after` each commit.
fn history(table: &mut Table, mut after: impl FnMut(&mut Table)) {
    let [mut a] = players();
    table.number(set(over_files(&vec![vec![3, 4]; 10])));
    after(table);
    for round in 0..12 {
        let [lease] = table.take(&mut a);
        after(table);
        match round % 4 {
            0 => (0..5).for_each(|job| {
                _ = table.submit(&job.to_string(), set(over_files(&[vec![1; 20]])))
            }),
            1 => (0..5).for_each(|job| _ = table.submit(&job.to_string(), Command::Delete)),
            2 => [set(length(1, 1)), Command::Delete]
                .into_iter()
                .for_each(|command| _ = table.submit("brief", command)),
            _ => a.damage(&lease, span(&lease).start..span(&lease).start + 1, "bad"),
        }
        table.finish(&mut a, &lease);
        after(table);
    }
}

/// Has a snapshot, entries after it, and plans.
fn lived_in() -> Contents {
    let mut table = Table::empty(CRAMPED);
    history(&mut table, |_| {});
    while table.journal.head.entries < 2 {
        table
            .ask(Command::RequestSaveModel(Uuid::nil(), 5))
            .unwrap();
    }
    assert!(table.journal.head.generation > 0);
    table.contents
}

#[test]
fn a_crash_after_any_write_leaves_the_old_state_or_the_new_and_no_orphan() {
    let mut table = Table::empty(CRAMPED);
    let mut before = (table.contents.clone(), state(&table.queue));
    let mut crashes_with_orphans = [0, 0];
    history(&mut table, |table| {
        let after = (table.contents.clone(), state(&table.queue));
        let mut contents = before.0.clone();
        for write in &table.writes {
            apply(&mut contents, write);
            let committed = contents[HEAD] != before.0[HEAD];
            let recovered = Table::load(contents.clone(), CRAMPED, table.now);
            crashes_with_orphans[usize::from(committed)] +=
                usize::from(recovered.contents != contents);
            assert_eq!(
                &(recovered.contents, state(&recovered.queue)),
                if committed { &after } else { &before }
            );
        }
        before = after;
    });
    assert!(
        table.journal.head.generation > 3 && crashes_with_orphans.iter().all(|&count| count > 3)
    );
}

#[test]
fn deleted_jobs_and_old_generations_leave_no_key() {
    let contents = lived_in();
    let generation = Head::decode(&contents[HEAD]).unwrap().0.generation;
    let live = [
        HEAD.to_owned(),
        "plan/0/".to_owned(),
        format!("snapshot/{generation}/"),
        format!("journal/{generation}/"),
    ];
    assert!(
        contents
            .keys()
            .all(|key| live.iter().any(|prefix| key.starts_with(prefix))),
        "{:?}",
        contents.keys()
    );
}

#[test]
fn every_missing_cut_or_altered_value_is_refused() {
    let contents = lived_in();
    for (key, value) in &contents {
        let flipped =
            (0..value.len()).map(|at| [&value[..at], &[value[at] ^ 1], &value[at + 1..]].concat());
        for altered in flipped
            .chain([value[..value.len() - 1].to_vec(), Vec::new()])
            .map(Some)
            .chain([None])
        {
            let mut damaged = contents.clone();
            damaged.remove(key);
            damaged.extend(altered.map(|value| (key.clone(), value)));
            let is_refused = match load(&damaged) {
                Err(LoadError::Newer(_)) => key == HEAD,
                loaded => loaded.is_err(),
            };
            assert!(is_refused, "{key}");
        }
    }
}

#[test]
fn a_foreign_key_and_a_value_under_another_key_are_refused() {
    let mut contents = lived_in();
    contents.insert("plan/07/0\n".to_owned(), Vec::new());
    assert!(
        load(&contents)
            .unwrap_err()
            .to_string()
            .contains("plan/07/0\\n is not a key")
    );

    let mut table = Table::empty(Layout::default());
    table.number(set(length(5, 1)));
    table.ask_job("other", set(length(5, 5))).unwrap();
    let mut contents = table.contents;
    contents.insert("plan/0/0".to_owned(), contents["plan/1/0"].clone());
    assert!(
        load(&contents)
            .unwrap_err()
            .to_string()
            .contains("plan/0/ fails its checksum")
    );
}

#[test]
fn a_newer_version_is_refused() {
    let contents = [(
        HEAD.to_owned(),
        [b"CRPS", &[VERSION + 1][..], b"anything"].concat(),
    )]
    .into();
    assert_eq!(load(&contents).unwrap_err(), LoadError::Newer(VERSION + 1));
}

/// It is encoded as just its bytes, as a tuple is.
struct Verbatim<'a>(&'a [u8]);

impl serde::Serialize for Verbatim<'_> {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeTuple;
        let mut tuple = out.serialize_tuple(self.0.len())?;
        (self.0.iter()).try_for_each(|byte| tuple.serialize_element(byte))?;
        tuple.end()
    }
}

/// The store of a job of ten records, with `value` in place and a checksum that fits it.
fn forged(value: Value, content: &impl serde::Serialize, head: Head) -> Contents {
    let mut table = Table::empty(Layout::default());
    table.number(set(length(10, 10)));
    table.contents.extend([
        (value.key(0), value.seal(content)),
        (HEAD.to_owned(), head.encode()),
    ]);
    table.contents
}

#[test]
fn impossible_changes_are_refused_without_a_panic() {
    let lease = |id, change| {
        Change::Job(
            0,
            JobChange::Lease {
                trainer: Uuid::nil(),
                id,
                change,
            },
        )
    };
    let deal = |id, start, end| {
        lease(
            id,
            LeaseChange::Dealt {
                range: start..end,
                polled: false,
            },
        )
    };
    let restore = |pass, start, end| {
        Change::Job(
            0,
            JobChange::Restored {
                request: Uuid::nil(),
                pass,
                consumed: vec![0..1, start..end],
                at: 0,
            },
        )
    };
    let create = |job, name: &str, records| Change::Created {
        job,
        name: name.to_owned(),
        records,
        settings: JobSettings::default(),
        at: 0,
    };
    let replay = |changes: &[Change]| {
        load(&forged(
            Value::Entry(0, 1),
            &changes,
            Head {
                generation: 0,
                entries: 2,
            },
        ))
    };
    assert!(replay(&[deal(1, 0, 5), restore(3, 4, 6)]).is_ok());
    for changes in [
        vec![deal(1, 5, 5)],
        vec![deal(1, 7, 3)],
        vec![deal(1, 0, 11)],
        vec![deal(1, 0, 5), deal(2, 4, 6)],
        vec![deal(1, 0, 5), deal(1, 5, 6)],
        vec![deal(1, 0, 5), lease(1, LeaseChange::Consumed(2..2))],
        vec![deal(u64::MAX, 0, 5)],
        vec![lease(1, LeaseChange::Started)],
        vec![restore(0, 6, 4)],
        vec![restore(u64::MAX, 4, 6)],
        vec![create(1, "empty", 0)],
        vec![create(0, "again", 10)],
        vec![create(1, JOB, 10)],
        vec![create(1, "without a plan", 10)],
        vec![Change::Deleted(5)],
        vec![Change::Job(5, JobChange::FailedRetried)],
    ] {
        assert!(
            matches!(replay(&changes), Err(LoadError::Damaged(_))),
            "{changes:?}"
        );
    }
}

#[test]
fn an_impossible_snapshot_is_refused_without_a_panic() {
    let sound = JobState::new(JOB.to_owned(), 10, JobSettings::default(), 0);
    let head = Head {
        generation: 1,
        entries: 0,
    };
    let snapshot = |state: &JobState| (1_u64, BTreeMap::from([(0_u64, state.clone())]));
    let loads =
        |state: &JobState| load(&forged(Value::Snapshot(1), &snapshot(state), head)).is_ok();
    assert!(loads(&sound));
    assert!(!loads(&JobState {
        skipped: 1,
        ..sound.clone()
    }));
    assert!(!loads(&JobState {
        fresh: std::iter::once(0..u64::MAX).collect(),
        ..sound.clone()
    }));
    assert!(!loads(&JobState::new(
        JOB.to_owned(),
        11,
        JobSettings::default(),
        0
    )));

    // These bytes turn todo from 0..10 into 10..10.
    let mut bytes = postcard::to_stdvec(&snapshot(&sound)).unwrap();
    let todo = bytes
        .windows(3)
        .rposition(|window| window == [1, 0, 10])
        .unwrap();
    let load_bytes = |bytes: &[u8]| load(&forged(Value::Snapshot(1), &Verbatim(bytes), head));
    assert!(load_bytes(&bytes).is_ok());
    bytes[todo + 1] = 10;
    let error = load_bytes(&bytes).unwrap_err();
    assert!(error.to_string().contains("cannot be decoded"), "{error}");
}

#[test]
fn the_bytes_of_a_change_and_the_number_of_keys_do_not_grow_with_the_job() {
    const TASKS: usize = 5000;
    let cost = |records| {
        let (mut table, [mut a]) = (Table::empty(Layout::default()), players());
        table.verifies = false;
        table.number(set(length(records, 1)));
        let (mut bytes, mut most_keys) = (0, 0);
        for _ in 0..TASKS {
            let [lease] = table.take(&mut a);
            a.consume(&lease, span(&lease));
            assert_eq!(table.writes.len(), 1);
            bytes += written_bytes(&table.writes);
            most_keys = most_keys.max(table.contents.len());
        }
        assert!(
            table.journal.head.generation > 0 && most_keys < 4000,
            "{most_keys} keys"
        );
        bytes / TASKS
    };
    let (small, large) = (cost(10_000), cost(100_000_000));
    assert!(
        large <= small + 1 && large < 120,
        "{small} and {large} bytes a task"
    );
}

#[test]
fn a_million_tasks_in_a_hundred_thousand_files_fit_the_limits_of_a_write() {
    let plan = over_files(&vec![vec![1; 10]; 100_000]);
    assert_eq!((plan.info().files, plan.info().tasks), (100_000, 1_000_000));
    let mut table = Table::empty(Layout::default());
    table.verifies = false;
    table.number(set(plan.clone()));
    assert!(table.writes.len() > 1);
    table.restart(0);
    assert_eq!(table.queue.plans().next().unwrap().info(), plan.info());
    table.ask(Command::Delete).unwrap();
    assert!(table.contents.keys().all(|key| !key.starts_with("plan/")));
}

/// `version-1.txt` must never change: every later version has to open it.
#[test]
fn the_state_that_version_1_wrote_still_loads() {
    let unhex = |hex: &str| {
        (0..hex.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
            .collect()
    };
    let lines = include_str!("version-1.txt")
        .lines()
        .map(|line| line.split_once(' ').unwrap());
    let contents = lines
        .map(|(key, hex)| (key.to_owned(), unhex(hex)))
        .collect();
    let mut table = Table::load(contents, CRAMPED, 2_000_000);
    let status = table.status();
    assert_eq!(
        (
            status.pass,
            status.ledgers[0].skipped,
            status.failures[0].cause.as_str()
        ),
        (1, 70, "bad")
    );
    assert_eq!(table.queues(), [62, 4, 1, 3]);
    let mut a = Player::new(1);
    a.request.pass = Some(1);
    let leases = table.beat(&mut a).leases;
    assert_eq!(
        leases.iter().map(ids).collect::<Vec<_>>(),
        [[28, 30], [15, 16]]
    );
    assert_eq!(table.queue.plans().count(), 2);

    // The first write migrates it, and nothing of version 1 is left but the plans.
    assert_eq!(table.contents[HEAD][4], 1);
    let failed = table.failed(1).unwrap();
    let before = table.status();
    table.number(Command::RetryFailed(None));
    assert_eq!((table.contents[HEAD][4], failed.len()), (VERSION, 3));
    table.restart(0);
    assert_eq!(table.queues(), [65, 4, 1, 0]);
    assert_eq!(table.status().ledgers, before.ledgers);
}
