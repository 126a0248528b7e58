//! One iteration of a Loader: the run that a driver polls, the run's steps, and their consumer.

use std::collections::BTreeMap;
use std::sync::Mutex;

use croupier_client::Position;
use croupier_loader::{Action, Consumer, Outcome, Rows, Run, Settings, Step};
use croupier_plan::{Budget, Numbers, Piece, Share, Unopened};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use super::link::PyLink;
use super::progress::{PyProgress, ShapeItems};
use super::round::PyRound;
use super::source::PyReaders;
use super::waits::PyWaitTimer;
use crate::blocking::{exception, wait};
use crate::fork::Unshared;

/// A named job's position, and the offsets that the ranks may read.
type ShareItems = (Vec<u8>, Vec<(u64, u64)>);
/// A record's key, and where the piece starts and ends in it.
type PieceItems = (u64, u64, u64);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct SettingItems {
    shape: ShapeItems,
    /// Under a budget, whether rows have sizes.
    budget: Option<bool>,
    seed: u64,
    lanes: Option<usize>,
    rounds_ahead: usize,
    skips_unread: bool,
    omits_filler: bool,
    keeps_columns: bool,
    excluded: Vec<Vec<u64>>,
    job: String,
}

/// The mutex only makes the class `Sync`. PyO3's borrow check keeps other threads out.
#[pyclass(name = "Run", module = "croupier._native")]
pub struct PyRun(Mutex<Unshared<Run>>);

impl PyRun {
    fn run(&mut self) -> PyResult<&mut Run> {
        let run = self.0.get_mut().unwrap_or_else(|it| it.into_inner());
        run.get_mut().map_err(exception)
    }
}

#[pymethods]
impl PyRun {
    #[staticmethod]
    fn begin(
        progress: &mut PyProgress,
        given: SettingItems,
        share: Option<ShareItems>,
        readers: Vec<Py<PyReaders>>,
        links: Vec<Py<PyLink>>,
        waits: &PyWaitTimer,
    ) -> PyResult<(Self, PyConsumer, u64)> {
        let settings = Settings {
            shape: given.shape.into(),
            budget: given.budget.map(|has_sizes| Budget { has_sizes }),
            seed: given.seed,
            lanes: given.lanes,
            rounds_ahead: given.rounds_ahead,
            skips_unread: given.skips_unread,
            omits_filler: given.omits_filler,
            keeps_columns: given.keeps_columns,
            excluded: given.excluded,
            job: given.job,
        };
        let begin = || {
            let share = share.map(|(position, offsets)| {
                let offsets = offsets.into_iter().map(|(start, end)| start..end).collect();
                Position::from_bytes(&position).map(|position| Share { position, offsets })
            });
            let readers = readers.iter().map(|readers| readers.get().0.get());
            let readers: Vec<_> = readers.collect::<Result<_, _>>()?;
            let links = links.iter().map(|link| link.get().0.get().cloned());
            let (links, share) = (links.collect::<Result<_, _>>()?, share.transpose()?);
            Run::begin(
                &mut progress.0,
                &settings,
                share,
                &readers,
                links,
                waits.0.clone(),
            )
        };
        let (run, consumer) = begin().map_err(exception)?;
        let seed = run.seed;
        Ok((
            Self(Unshared::new(run).into()),
            PyConsumer(Unshared::new(consumer)),
            seed,
        ))
    }

    fn order(&mut self, py: Python<'_>) -> PyResult<Option<PyRound>> {
        let run = self.run()?;
        Ok(wait(py, || run.order())?.map(PyRound))
    }

    fn decoded(
        &mut self,
        round: &mut PyRound,
        dropped: Vec<usize>,
        raised: Vec<(Vec<usize>, String)>,
        sizes: Option<Vec<u64>>,
        groups: Vec<u64>,
        bytes: u64,
    ) -> PyResult<Vec<String>> {
        let outcome = Outcome {
            dropped,
            raised,
            sizes,
            groups,
            bytes,
        };
        let run = self.run()?;
        run.decoded(&mut round.0, outcome).map_err(exception)?;
        Ok(run.take_warnings())
    }

    fn broke(&mut self, cause: String) -> PyResult<()> {
        self.run()?.broke(cause).map_err(exception)
    }

    /// The next action's name, and what goes with it.
    fn poll<'py>(&mut self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>)> {
        let nothing = || py.None().into_bound_py_any(py);
        let (name, details) = match self.run()?.poll().map_err(exception)? {
            Action::Decode => (pyo3::intern!(py, "decode"), nothing()),
            Action::Receive => (pyo3::intern!(py, "receive"), nothing()),
            Action::Send(sent) => {
                let numbers = (sent.report_bytes, sent.batch_bytes, sent.rounds_to_leave);
                (pyo3::intern!(py, "send"), numbers.into_bound_py_any(py))
            }
            Action::Raise(raised) => {
                let details = (raised.rank, raised.turn, raised.cause);
                (pyo3::intern!(py, "raise"), details.into_bound_py_any(py))
            }
            Action::Step(step) => (
                pyo3::intern!(py, "step"),
                PyStep(*step).into_bound_py_any(py),
            ),
        };
        Ok((name.clone().into_any(), details?))
    }

    fn report(&mut self) -> PyResult<&[u8]> {
        Ok(self.run()?.report())
    }

    fn received(&mut self, maximum: (u64, u64, u64), reports: Vec<Vec<u8>>) -> PyResult<Unopened> {
        let (report_bytes, batch_bytes, rounds_to_leave) = maximum;
        let maximum = Numbers {
            report_bytes,
            batch_bytes,
            rounds_to_leave,
        };
        self.run()?.received(maximum, &reports).map_err(exception)
    }

    fn take_warnings(&mut self) -> PyResult<Vec<String>> {
        Ok(self.run()?.take_warnings())
    }

    /// Lets go of what was read ahead.
    fn close(&mut self) {
        self.0.get_mut().map(Unshared::close).ok();
    }
}

#[pyclass(frozen, name = "PlannedStep", module = "croupier._native")]
pub struct PyStep(Step);

#[pyclass(frozen, get_all, name = "Dealt", module = "croupier._native")]
pub struct PyDealt {
    rounds: usize,
    rows: Vec<Vec<PieceItems>>,
    padding: usize,
    sends: BTreeMap<usize, Vec<PieceItems>>,
    senders: Vec<usize>,
    used_up: Vec<u64>,
}

#[pymethods]
impl PyStep {
    #[getter]
    fn is_last(&self) -> bool {
        self.0.is_last
    }

    #[getter]
    fn ends_early(&self) -> bool {
        self.0.ends_early
    }

    #[getter]
    fn failures(&self) -> Option<(u64, String)> {
        self.0.failures.clone()
    }

    #[getter]
    fn collate_seed(&self) -> (u64, Option<u64>) {
        self.0.collate_seed
    }

    /// Whether the step's round was expected to be a whole step. `None` if the step is not one
    /// round.
    #[getter]
    fn was_expected(&self) -> Option<bool> {
        match self.0.rows {
            Rows::Round { was_expected } => Some(was_expected),
            _ => None,
        }
    }

    #[getter]
    fn dealt(&self) -> Option<PyDealt> {
        let Rows::Dealt { rounds, dealt } = &self.0.rows else {
            return None;
        };
        let item = |piece: &Piece| (piece.key, piece.tokens.start, piece.tokens.end);
        let items = |pieces: &Vec<Piece>| pieces.iter().map(item).collect();
        Some(PyDealt {
            rounds: *rounds,
            rows: dealt.rows.iter().map(items).collect(),
            padding: dealt.padding,
            sends: (dealt.sends.iter().map(|(to, it)| (*to, items(it)))).collect(),
            senders: dealt.senders.iter().copied().collect(),
            used_up: dealt.used_up.clone(),
        })
    }
}

#[pyclass(name = "Consumer", module = "croupier._native")]
pub struct PyConsumer(Unshared<Consumer>);

#[pymethods]
impl PyConsumer {
    fn deliver(&mut self, step: &PyStep, progress: &mut PyProgress) -> PyResult<u64> {
        let consumer = self.0.get_mut();
        (consumer.and_then(|it| it.deliver(&step.0, &mut progress.0))).map_err(exception)
    }

    fn acknowledge(&mut self) -> PyResult<()> {
        self.0.get_mut().map_err(exception)?.acknowledge();
        Ok(())
    }

    fn stop(&mut self) {
        self.0.get_mut().map(Consumer::stop).ok();
    }
}
