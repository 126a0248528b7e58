//! A group of ranks as one trainer, against a real master. The Python tests have real ranks.

mod named;
mod own;
mod plans;
pub mod sources;

use std::ops::Range;
use std::sync::Arc;

use croupier_client::{Dataset, Options, Position};
use croupier_loader::named_job::NamedJob;
use croupier_loader::{Link, OwnJob, Place, RankWaits};
use croupier_plan::{Lanes, PassOrder, Plan};

const RECORDS: u64 = 1000;
const LANES: usize = 7;

fn dataset() -> Dataset {
    let mut dataset = Dataset::length(RECORDS).shuffled(1);
    dataset.records_per_task = Some(10);
    dataset
}

/// Does with a group what a Loader's first rank does.
struct Ranks {
    link: Link,
    plan: Arc<Plan>,
    pass: u64,
    start: Arc<Position>,
    lanes: Arc<Lanes>,
    cursor: u64,
}

impl Ranks {
    fn join(options: Options, is_shared: bool) -> Ranks {
        let mut dataset = dataset();
        dataset.temporary = !is_shared;
        let link = Link::new(options, &dataset, RankWaits::new(0).into()).unwrap();
        let plan = Arc::new(link.client().plan().unwrap());
        Ranks {
            start: Position::new(plan.info(), 0).into(),
            plan,
            link,
            pass: 0,
            lanes: Lanes::new(&Default::default(), 1).into(),
            cursor: 0,
        }
    }

    fn position(&self, pass: u64, consumed: Range<u64>) -> Position {
        let mut position = Position::new(self.plan.info(), pass);
        position.insert(consumed);
        position
    }

    fn follow(&mut self, start: Position, lanes: Lanes, cursor: u64) {
        (self.pass, self.lanes, self.cursor) = (start.pass(), lanes.into(), cursor);
        self.start = start.into();
        self.link.move_to(self.place());
    }

    fn place(&self) -> Place {
        Place {
            start: self.start.clone(),
            lanes: self.lanes.clone(),
            cursor: self.cursor,
        }
    }

    fn job(&self) -> &NamedJob {
        self.link.named().unwrap()
    }

    fn own(&self) -> &OwnJob {
        match &self.link {
            Link::Own(job) => job,
            Link::Named(_) => panic!("the job is a named one"),
        }
    }

    fn ids(&self, turns: Range<u64>) -> Vec<u64> {
        let mut order = PassOrder::new(self.plan.clone(), self.pass);
        let offsets = turns.map(|turn| self.lanes.offset_of(turn));
        offsets.map(|offset| order.id_at(offset)).collect()
    }

    /// Consumes the next `count` records, and returns their ids.
    fn consume(&mut self, count: u64) -> Vec<u64> {
        self.cursor += count;
        match &self.link {
            Link::Own(job) => job.advance(self.place(), Vec::new(), None),
            Link::Named(job) => job.advance(self.cursor, Vec::new()),
        }
        self.ids(self.cursor - count..self.cursor)
    }
}
