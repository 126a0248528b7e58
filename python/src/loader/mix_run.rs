//! One mix's schedule at work: it fetches the records that the schedule names, and passes on its steps.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Mutex;

use croupier_client::{Error, RecordStream, open_sources};
use croupier_plan::{
    Loss, LossKind, MixAction, MixProgress, MixSchedule, MixStep, Part, PassOrder, Piece, Report,
    Unopened, pass_seed, source_seed,
};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::link::PyLink;
use super::mix_progress::PyMixProgress;
use super::progress::ShapeItems;
use super::run::without_unread;
use super::source::PyReaders;
use super::waits::{PyWaitTimer, reading};
use crate::blocking::{exception, wait};
use crate::fork::Unshared;

/// The source, its pass's seed, the keys, the ids, and the records unless they are the ids.
type PartItems<'py> = (
    usize,
    u64,
    Vec<u64>,
    Vec<u64>,
    Option<Vec<Bound<'py, PyBytes>>>,
);
/// A record's key, and where the piece starts and ends in it.
type PieceItems = (u64, u64, u64);
/// The rows, the padding, the pieces to send to each rank, the senders, and the keys that are used up.
type DealtItems = (
    Vec<Vec<PieceItems>>,
    usize,
    BTreeMap<usize, Vec<PieceItems>>,
    BTreeSet<usize>,
    Vec<u64>,
);

#[pyclass(name = "MixRun", module = "croupier._native")]
pub struct PyMixRun {
    schedule: MixSchedule,
    start: MixProgress,
    seed: u64,
    /// By source. A map-style one has none.
    streams: Mutex<Unshared<Vec<Option<RecordStream>>>>,
    /// By source: the latest pass of a map-style one, and its order.
    orders: BTreeMap<usize, (u64, PassOrder)>,
    /// For each round that is ordered and not decoded, the records that could not be read.
    unread: VecDeque<Vec<Loss>>,
    /// The mix's name, and each source's link, if this rank reports to a master.
    links: (String, Vec<Py<PyLink>>),
    polled: Option<Box<MixStep>>,
    /// Delivered, and not yet reported.
    in_hand: Option<Box<MixStep>>,
}

#[pymethods]
impl PyMixRun {
    #[new]
    fn new(
        progress: &mut PyMixProgress,
        shape: ShapeItems,
        seed: u64,
        lanes: Option<usize>,
        rounds_ahead: usize,
        readers: Vec<Py<PyReaders>>,
        links: (String, Vec<Py<PyLink>>),
    ) -> PyResult<Self> {
        let (progress, shape) = (&mut progress.0, shape.into());
        let schedule =
            MixSchedule::begin(progress, shape, lanes, rounds_ahead).map_err(exception)?;
        for (source, link) in progress.sources().iter().zip(&links.1) {
            let start = (**source.start()).clone();
            (link.get().group()?).follow(start, source.lanes(), source.cursor());
        }
        let sources = progress.sources().iter().zip(&readers);
        let sources = sources.map(|(source, readers)| Ok((source, readers.get().readers.get()?)));
        let sources: Vec<_> = sources.collect::<Result<_, Error>>().map_err(exception)?;
        let budget = readers.first().map_or(0, |each| each.get().budget_bytes);
        let streams = open_sources(&sources, &schedule, shape.rank, budget);
        let run = Self {
            schedule,
            start: progress.clone(),
            seed,
            streams: Unshared::new(streams).into(),
            orders: BTreeMap::new(),
            unread: VecDeque::new(),
            links,
            polled: None,
            in_hand: None,
        };
        run.report_sources(progress, Vec::new())?;
        Ok(run)
    }

    fn skip_unread(&mut self) {
        self.schedule.skip_unread();
    }

    /// The seed for what is random in the next step as a whole.
    #[getter]
    fn step_seed(&self) -> u64 {
        let polled = self.polled.as_ref();
        pass_seed(
            self.seed,
            polled.map_or(&self.start, |step| &step.progress).steps(),
        )
    }

    /// This rank's records of the next round, without those that could not be read.
    fn order<'py>(
        &mut self,
        py: Python<'py>,
        waits: &PyWaitTimer,
    ) -> PyResult<Option<Vec<PartItems<'py>>>> {
        let Some(parts) = self.schedule.order() else {
            return Ok(None);
        };
        let mut losses = Vec::new();
        let parts = parts
            .into_iter()
            .map(|part| self.fetch(py, part, &mut losses, waits));
        let parts = parts.collect::<PyResult<_>>()?;
        self.unread.push_back(losses);
        Ok(Some(parts))
    }

    /// This rank's report on the oldest order: the keys that raised, and the sizes of the others.
    fn report(&mut self, sizes: Vec<u64>, raised: Vec<(Vec<u64>, String)>) -> Vec<u8> {
        let mut losses = self.unread.pop_front().unwrap_or_default();
        let kind = || LossKind::Raised;
        losses.extend((raised.into_iter()).map(|(turns, cause)| Loss {
            kind: kind(),
            cause,
            turns,
        }));
        Report { sizes, losses }.to_bytes()
    }

    /// Takes all ranks' reports. Returns the files that a rank could not open, each with that rank
    /// and its cause.
    fn decoded(&mut self, reports: Vec<Vec<u8>>) -> PyResult<Unopened> {
        self.schedule.decoded(&reports).map_err(exception)
    }

    /// The next action's name, what goes with it, and any warnings.
    fn poll<'py>(
        &mut self,
        py: Python<'py>,
    ) -> PyResult<(&'static str, Bound<'py, PyAny>, Vec<String>)> {
        let action = self.schedule.poll().map_err(exception)?;
        let warnings = self.schedule.take_warnings();
        let (name, mut step) = match action {
            MixAction::Decode => return Ok(("decode", py.None().into_bound(py), warnings)),
            MixAction::Raise(raised) => {
                let details = (raised.rank, raised.turn, raised.cause);
                return Ok(("raise", details.into_bound_py_any(py)?, warnings));
            }
            MixAction::Step(step) => ("step", step),
            MixAction::End(step) => ("end", step),
        };
        let dealt = std::mem::take(&mut step.dealt);
        let sends = dealt.sends.iter().map(|(rank, sent)| (*rank, items(sent)));
        let dealt: DealtItems = (
            dealt.rows.iter().map(|row| items(row)).collect(),
            dealt.padding,
            sends.collect(),
            dealt.senders,
            dealt.used_up,
        );
        let details = (step.is_last, dealt);
        self.polled = Some(step);
        Ok((name, details.into_bound_py_any(py)?, warnings))
    }

    /// The caller has what the last poll gave.
    fn deliver(&mut self, progress: &mut PyMixProgress) {
        if let Some(step) = self.polled.take() {
            progress.0 = step.progress.clone();
            self.in_hand = Some(step);
        }
    }

    /// What was delivered is consumed.
    fn acknowledge(&mut self) -> PyResult<()> {
        let in_hand = self.in_hand.take();
        in_hand.map_or(Ok(()), |step| {
            self.report_sources(&step.progress, step.failed)
        })
    }

    /// No more steps follow, so the records that were read ahead can go.
    fn stop(&mut self) {
        if let Ok(streams) = self.streams.get_mut() {
            streams.close();
        }
    }
}

impl PyMixRun {
    fn fetch<'py>(
        &mut self,
        py: Python<'py>,
        mut part: Part,
        losses: &mut Vec<Loss>,
        waits: &PyWaitTimer,
    ) -> PyResult<PartItems<'py>> {
        let (at, source) = (part.source, &self.start.sources()[part.source]);
        let seed = pass_seed(source_seed(self.seed, source.name()), part.pass);
        let streams = self.streams.get_mut();
        let streams = streams.unwrap_or_else(|poisoned| poisoned.into_inner());
        if let Some(stream) = &mut streams.get_mut().map_err(exception)?[at] {
            let mut fetched = wait(py, || reading(&waits.0, || stream.take(part.keys.len())))?;
            losses.extend(without_unread(&mut fetched, &mut part.keys));
            let records = fetched.records.iter().map(|each| PyBytes::new(py, each));
            return Ok((at, seed, part.keys, fetched.ids, Some(records.collect())));
        }
        let fresh = || (part.pass, PassOrder::new(source.plan().clone(), part.pass));
        let order = self.orders.entry(at).or_insert_with(fresh);
        if order.0 != part.pass {
            *order = fresh();
        }
        let ids = part.offsets.iter().map(|offset| order.1.id_at(*offset));
        Ok((at, seed, part.keys, ids.collect(), None))
    }

    fn report_sources(
        &self,
        progress: &MixProgress,
        mut failed: Vec<Vec<(u64, std::ops::Range<u64>, String)>>,
    ) -> PyResult<()> {
        let (mix, links) = &self.links;
        for (at, (source, link)) in progress.sources().iter().zip(links).enumerate() {
            let lanes = self.schedule.walk(at).lanes(source.start().pass());
            let failed = failed.get_mut(at).map(std::mem::take).unwrap_or_default();
            let (group, status) = (link.get().group()?, source.status(mix));
            group.report_source(source.start(), lanes, source.cursor(), failed, status);
        }
        Ok(())
    }
}

fn items(pieces: &[Piece]) -> Vec<PieceItems> {
    let item = |piece: &Piece| (piece.key, piece.tokens.start, piece.tokens.end);
    pieces.iter().map(item).collect()
}
