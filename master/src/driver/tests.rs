//! Large plans, one turn at a time.

use std::sync::Arc;

use async_trait::async_trait;
use croupier_proto::Error;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::Envelope;
use super::term::Term;
use crate::queue::tests::{SETTINGS, apply};
use crate::queue::{Command, JobSettings, Reply};
use crate::store::{Contents, Op, Store, StoreError, Write};
use croupier_plan::made_up_files as files;
use croupier_plan::{Plan, TaskSize};

type Answer = oneshot::Receiver<Result<Reply, Error>>;

/// Keeps every write that it was given.
#[derive(Clone, Default)]
struct Log(Arc<parking_lot::Mutex<Vec<Write>>>);

impl Log {
    fn contents(&self) -> Contents {
        let mut contents = Contents::new();
        for write in self.0.lock().iter() {
            apply(&mut contents, write);
        }
        contents
    }

    fn pages_of(&self, job: u64) -> usize {
        let prefix = format!("plan/{job}/");
        let keys = self.contents().into_keys();
        keys.filter(|key| key.starts_with(&prefix)).count()
    }

    fn plan_pages_written(&self) -> usize {
        let is_page = |op: &&Op| matches!(op, Op::Put(key, _) if key.starts_with("plan/"));
        self.0.lock().iter().flatten().filter(is_page).count()
    }

    /// The number of jobs that a master would find if this one died now.
    async fn jobs_after_a_crash(&self) -> (usize, Log) {
        let mut copy = Log::default();
        copy.0.lock().clone_from(&self.0.lock());
        let log = copy.clone();
        let term = Term::begin(&mut copy, SETTINGS).await.unwrap();
        (term.queue().plans().count(), log)
    }
}

#[async_trait]
impl Store for Log {
    async fn load(&mut self) -> Result<Contents, StoreError> {
        Ok(self.contents())
    }

    async fn write(&mut self, write: Write) -> Result<(), StoreError> {
        self.0.lock().push(write);
        Ok(())
    }

    fn is_leading(&self) -> bool {
        true
    }

    fn ended(&self) -> CancellationToken {
        CancellationToken::new()
    }

    async fn resign(self: Box<Self>) {}
}

/// It takes four writes and more than ten pages.
fn large() -> Command {
    let plan = Plan::of_files(
        files("/data/", &[[1, 1 << 28].repeat(400_000)], false),
        TaskSize::Default,
        None,
    );
    Command::SetDataset(Arc::new(plan.unwrap()), JobSettings::default())
}

fn small() -> Command {
    let plan = Plan::of_length(10, TaskSize::Default, None).unwrap();
    Command::SetDataset(Arc::new(plan), JobSettings::default())
}

async fn turn<const N: usize>(term: &mut Term<'_>, commands: [(&str, Command); N]) -> [Answer; N] {
    let mut batch = Vec::new();
    let answers = commands.map(|(job, command)| {
        let (replier, answer) = oneshot::channel();
        batch.push(Envelope {
            job: job.to_owned(),
            command,
            replier,
        });
        answer
    });
    term.turn(&mut batch).await.unwrap();
    answers
}

async fn outcome(term: &mut Term<'_>, mut answer: Answer) -> Result<Reply, Error> {
    loop {
        if let Ok(reply) = answer.try_recv() {
            return reply;
        }
        term.next_turn().await.unwrap();
        turn(term, []).await;
    }
}

#[tokio::test]
async fn other_jobs_are_served_between_the_writes_of_a_large_plan() {
    let (log, large) = (Log::default(), large());
    let mut store = log.clone();
    let mut term = Term::begin(&mut store, SETTINGS).await.unwrap();
    let [first, second] = turn(&mut term, [("big", large.clone()), ("big", large.clone())]).await;
    let [third, rival] = turn(&mut term, [("big", large), ("big", small())]).await;
    while log.pages_of(0) == 0 {
        term.next_turn().await.unwrap();
        turn(&mut term, []).await;
    }

    let (mut others, mut pages) = (0, log.pages_of(0));
    while first.is_empty() {
        let (jobs, after) = log.jobs_after_a_crash().await;
        assert_eq!((jobs, after.pages_of(0)), (others, 0));
        let [mut other] = turn(&mut term, [(&format!("other {others}"), small())]).await;
        assert!(matches!(other.try_recv(), Ok(Ok(Reply::Pass(0)))));
        others += 1;
        let before = std::mem::replace(&mut pages, log.pages_of(0));
        assert!(pages - before <= 5, "{before} pages, then {pages}");
    }
    assert!(others >= 3, "only {others} turns came between the writes");

    for answer in [first, second, third] {
        let reply = outcome(&mut term, answer).await;
        assert!(matches!(reply, Ok(Reply::Pass(0))));
    }
    let refusal = outcome(&mut term, rival).await;
    assert!(matches!(refusal, Err(Error::DatasetMismatch(_))));
    assert_eq!(log.plan_pages_written(), pages + others);
    assert_eq!(log.jobs_after_a_crash().await.0, others + 1);
}

#[tokio::test]
async fn a_large_plan_is_removed_in_parts_after_its_job() {
    let log = Log::default();
    let mut store = log.clone();
    let mut term = Term::begin(&mut store, SETTINGS).await.unwrap();
    let [created] = turn(&mut term, [("big", large())]).await;
    outcome(&mut term, created).await.unwrap();
    let all = log.pages_of(0);

    let [mut deleted] = turn(&mut term, [("big", Command::Delete)]).await;
    assert!(matches!(deleted.try_recv(), Ok(Ok(Reply::Done))));
    let mut counts = vec![all, log.pages_of(0)];
    while log.pages_of(0) > 0 {
        let (jobs, after) = log.jobs_after_a_crash().await;
        assert_eq!((jobs, after.pages_of(0)), (0, 0));
        term.next_turn().await.unwrap();
        turn(&mut term, []).await;
        counts.push(log.pages_of(0));
    }
    assert!(all > 11, "{all}");
    let is_gradual = counts.windows(2).all(|pair| pair[0] - pair[1] <= 11);
    assert!(is_gradual, "{counts:?}");
}
