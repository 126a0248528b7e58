//! One schedule at work: it fetches the records that the schedule names, and passes on its steps.

use std::collections::VecDeque;
use std::ops::Range;

use croupier_client::{Fetched, Position, RecordStream, Wanted};
use croupier_plan::{
    Action, Loss, LossKind, Numbers, PassOrder, Rounds, Schedule, Share, Unopened, pass_seed,
};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::link::PyLink;
use super::progress::{PyProgress, ShapeItems};
use super::source::PyReaders;
use super::waits::{PyWaitTimer, reading};
use crate::blocking::{exception, wait};
use crate::fork::Unshared;
use crate::values::unpack_row;

/// The turns, the ids, the records unless they are the ids, whether those are unpacked rows, and
/// whether to collate them.
type Order<'py> = (
    Vec<u64>,
    Vec<u64>,
    Option<Vec<Bound<'py, PyAny>>>,
    bool,
    bool,
);
/// A named job's position, and the offsets that the ranks may read.
type ShareItems = (Vec<u8>, Vec<(u64, u64)>);

enum Records {
    Files(Box<Unshared<RecordStream>>),
    Numbers(PassOrder),
}

/// Progress that is not yet passed on: a cursor, and the failures before it.
#[derive(Default)]
struct Unreported {
    cursor: u64,
    failed: Vec<(Range<u64>, String)>,
}

#[pyclass(name = "Run", module = "croupier._native")]
pub struct PyRun {
    schedule: Schedule,
    rank: usize,
    pass: u64,
    #[pyo3(get)]
    pass_seed: u64,
    records: std::sync::Mutex<Records>,
    link: Option<Py<PyLink>>,
    rounds_ordered: u64,
    /// For each round that is ordered and not decoded, the records that could not be read.
    unread: VecDeque<Vec<Loss>>,
    planned: Unreported,
    delivered: Unreported,
    /// Where the master was last told that the ranks stop.
    early_end: Option<u64>,
    is_sharing: bool,
}

#[pymethods]
impl PyRun {
    #[new]
    fn new(
        progress: &mut PyProgress,
        shape: ShapeItems,
        seed: u64,
        lanes: Option<usize>,
        share: Option<ShareItems>,
        readers: &PyReaders,
        link: Option<Py<PyLink>>,
    ) -> PyResult<Self> {
        let (progress, shape) = (&mut progress.0, shape.into());
        let share = share.map(|(position, offsets)| {
            let offsets = offsets.into_iter().map(|(start, end)| start..end).collect();
            Position::from_bytes(&position).map(|position| Share { position, offsets })
        });
        let share = share.transpose().map_err(exception)?;
        let schedule = progress.begin(shape, lanes, share).map_err(exception)?;
        let (plan, pass, rounds) = (progress.plan().clone(), progress.pass(), schedule.rounds());
        if let Some(link) = &link {
            let (start, lanes) = (progress.start().clone(), rounds.lanes().clone());
            link.get().group()?.follow(start, lanes, progress.cursor());
        }
        let records = if plan.info().files == 0 {
            Records::Numbers(PassOrder::new(plan, pass))
        } else {
            let wanted = wanted(rounds.clone(), shape.rank, pass);
            let lanes = rounds.lanes().count().div_ceil(shape.ranks) + 1;
            let (budget, readers) = (
                readers.budget_bytes,
                readers.readers.get().map_err(exception)?,
            );
            Records::Files(Unshared::new(readers.open(plan, wanted, lanes, budget)).into())
        };
        let start = || Unreported {
            cursor: progress.cursor(),
            failed: Vec::new(),
        };
        Ok(Self {
            schedule,
            rank: shape.rank,
            pass,
            pass_seed: pass_seed(seed, pass),
            records: records.into(),
            link,
            rounds_ordered: 0,
            unread: VecDeque::new(),
            planned: start(),
            delivered: start(),
            early_end: None,
            is_sharing: false,
        })
    }

    fn skip_unread(&mut self) {
        self.schedule.skip_unread();
    }

    fn take_warnings(&mut self) -> Vec<String> {
        self.schedule.take_warnings()
    }

    /// This rank's records of the next round, without those that could not be read.
    fn order<'py>(
        &mut self,
        py: Python<'py>,
        waits: &PyWaitTimer,
        mut unpacks: bool,
    ) -> PyResult<Option<Order<'py>>> {
        let round = self.rounds_ordered;
        if !self.schedule.reads(round) {
            return Ok(None);
        }
        let lanes = self.schedule.rounds().lanes();
        let share = self.schedule.rounds().share(round, self.rank);
        let mut turns = Vec::new();
        for run in &share {
            turns.extend(run.places.clone().map(|place| lanes.turn(run.lane, place)));
        }
        let (mut ids, mut records, mut losses) = (Vec::new(), None, Vec::new());
        match self
            .records
            .get_mut()
            .unwrap_or_else(|poisoned| poisoned.into_inner())
        {
            Records::Numbers(order) => {
                for offsets in share.iter().flat_map(|run| lanes.offsets(run)) {
                    order.push_ids(offsets, &mut ids);
                }
            }
            Records::Files(stream) => {
                let take = || stream.get_mut()?.take(turns.len());
                let mut fetched = wait(py, || reading(&waits.0, take))?;
                losses = without_unread(&mut fetched, &mut turns);
                records = if unpacks {
                    unpacked(py, &fetched)?
                } else {
                    None
                };
                unpacks = records.is_some();
                let copies = fetched
                    .records
                    .iter()
                    .map(|it| PyBytes::new(py, it).into_any());
                records.get_or_insert_with(|| copies.collect());
                ids = fetched.ids;
            }
        }
        let collate = losses.is_empty() && self.schedule.expects_whole(round);
        self.unread.push_back(losses);
        self.rounds_ordered += 1;
        Ok(Some((turns, ids, records, unpacks, collate)))
    }

    /// The oldest order is decoded, apart from these turns.
    fn decoded(
        &mut self,
        dropped: Vec<u64>,
        raised: Vec<(Vec<u64>, String)>,
        batch_bytes: u64,
    ) -> PyResult<()> {
        let mut losses = self.unread.pop_front().unwrap_or_default();
        let loss = |kind, turns, cause| Loss { kind, cause, turns };
        if !dropped.is_empty() {
            losses.push(loss(LossKind::Dropped, dropped, String::new()));
        }
        let raised = raised.into_iter();
        losses.extend(raised.map(|(turns, cause)| loss(LossKind::Raised, turns, cause)));
        self.schedule
            .decoded(losses, batch_bytes)
            .map_err(exception)
    }

    /// In place of [`decoded`](Self::decoded): this rank cannot go on.
    fn broke(&mut self, cause: String) -> PyResult<()> {
        let (kind, turns) = (LossKind::Fatal, Vec::new());
        let losses = vec![Loss { kind, cause, turns }];
        self.schedule.decoded(losses, 0).map_err(exception)
    }

    /// The next action's name, and what goes with it.
    fn poll<'py>(&mut self, py: Python<'py>) -> PyResult<(&'static str, Bound<'py, PyAny>)> {
        self.share_if_asked()?;
        let nothing = || py.None().into_bound(py);
        let (name, step) = match self.schedule.poll() {
            Action::Decode => return Ok(("decode", nothing())),
            Action::Receive => return Ok(("receive", nothing())),
            Action::Send(sent) => {
                let numbers = (sent.report_bytes, sent.batch_bytes, sent.rounds_to_leave);
                return Ok(("send", numbers.into_bound_py_any(py)?));
            }
            Action::Raise(raised) => {
                let details = (raised.rank, raised.turn, raised.cause);
                return Ok(("raise", details.into_bound_py_any(py)?));
            }
            Action::Fail(error) => return Err(exception(error)),
            Action::Step(step) => ("step", step),
            Action::End(step) => ("end", step),
        };
        self.planned.cursor = step.cursor;
        self.planned.failed.extend(step.failed);
        let gathered = step.gathered.map(|part| {
            (
                part.rounds,
                part.sends,
                part.senders,
                part.rows,
                part.padding,
            )
        });
        Ok((name, (step.is_last, gathered).into_bound_py_any(py)?))
    }

    fn report(&self) -> &[u8] {
        self.schedule.report()
    }

    /// Returns the files that a rank could not open, each with that rank and its cause.
    fn received(&mut self, maximum: (u64, u64, u64), reports: Vec<Vec<u8>>) -> PyResult<Unopened> {
        let (report_bytes, batch_bytes, rounds_to_leave) = maximum;
        let maximum = Numbers {
            report_bytes,
            batch_bytes,
            rounds_to_leave,
        };
        self.schedule.received(maximum, &reports).map_err(exception)
    }

    /// The caller has what the last poll gave: `steps` is 1 for a batch, and 0 for the end.
    /// Returns how many records failed on the way.
    fn deliver(&mut self, progress: &mut PyProgress, steps: u64) -> u64 {
        let failed = self.planned.failed.iter();
        let failed = failed.map(|(offsets, _)| offsets.end - offsets.start).sum();
        progress.0.advance(self.planned.cursor, steps);
        self.delivered.cursor = self.planned.cursor;
        self.delivered.failed.append(&mut self.planned.failed);
        failed
    }

    /// What was delivered is consumed.
    fn acknowledge(&mut self) -> PyResult<()> {
        let failed = std::mem::take(&mut self.delivered.failed);
        if let Some(link) = &self.link {
            link.get().group()?.advance(self.delivered.cursor, failed);
        }
        Ok(())
    }

    /// No more steps follow, so the records that were read ahead can go, and others may have them.
    fn stop(&mut self) {
        if let Ok(Records::Files(stream)) = self.records.get_mut() {
            stream.close();
        }
        if let Some(Ok(group)) = self.link.as_ref().map(|link| link.get().group()) {
            group.pause(self.delivered.cursor);
        }
    }

    #[getter]
    fn is_aligned(&self) -> bool {
        self.schedule.is_aligned()
    }

    #[getter]
    fn ends_early(&self) -> bool {
        self.schedule.early_end().is_some()
    }

    /// How many records have failed, and that in words.
    fn failures(&self) -> Option<(u64, String)> {
        let ledger = self.schedule.failures(self.pass)?;
        Some((ledger.failed, ledger.failure_summary()))
    }
}

impl PyRun {
    /// Passes the master's request for a share to the schedule, and the ranks' answer back.
    fn share_if_asked(&mut self) -> PyResult<()> {
        let Some(link) = &self.link else {
            return Ok(());
        };
        let group = link.get().group()?;
        if let Some(turn) = self
            .schedule
            .early_end()
            .filter(|end| Some(*end) != self.early_end)
        {
            group.keep_until(turn);
            (self.early_end, self.is_sharing) = (Some(turn), false);
        }
        if let Some(others) = group.share_request().filter(|_| !self.is_sharing) {
            self.schedule.share_with(others);
            self.is_sharing = true;
        }
        Ok(())
    }
}

/// All that `rank` will read, in order.
fn wanted(rounds: Rounds, rank: usize, pass: u64) -> impl Iterator<Item = Wanted> {
    (0..rounds.count()).flat_map(move |round| {
        let mut wanted = Vec::new();
        for run in rounds.share(round, rank) {
            let (lane, offsets) = (run.lane, rounds.lanes().offsets(&run));
            wanted.extend(offsets.map(|offsets| Wanted {
                lane,
                pass,
                offsets,
            }));
        }
        wanted
    })
}

/// The rows, straight from their chunks. `None` if one is bad: Python then finds out which.
fn unpacked<'py>(py: Python<'py>, fetched: &Fetched) -> PyResult<Option<Vec<Bound<'py, PyAny>>>> {
    let rows = fetched.records.iter().map(|record| unpack_row(py, record));
    match rows.collect::<PyResult<_>>() {
        Err(error) if error.is_instance_of::<PyException>(py) => Ok(None),
        rows => rows.map(Some),
    }
}

/// Takes the records that could not be read out of `fetched` and `turns`.
pub(super) fn without_unread(fetched: &mut Fetched, turns: &mut Vec<u64>) -> Vec<Loss> {
    let mut unread = std::mem::take(&mut fetched.unread);
    unread.sort_by_key(|unread| std::cmp::Reverse(unread.rows.start));
    let losses = unread.into_iter().map(|unread| {
        fetched.ids.drain(unread.rows.clone());
        fetched.records.drain(unread.rows.clone());
        Loss {
            kind: unread
                .unopened
                .map_or(LossKind::Damaged, LossKind::Unopened),
            cause: unread.cause,
            turns: turns.drain(unread.rows).collect(),
        }
    });
    losses.collect()
}
