//! Looks ahead through what is wanted, and finds the chunks that hold it.
//!
//! A lane reads through a *window* on one chunk, and a *run* is a stretch of one window. With
//! chunks of 100 records and no shuffle:
//!
//! ```text
//! wanted              runs                        request
//! lane 0,  90..110    window A, places 90..100    chunk 0
//!                     window B, places 0..10      chunk 1
//! lane 1, 500..520    window C, places 0..20      chunk 5
//! lane 0, 110..130    window B, places 10..30     none: the window is still open
//! ```

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use croupier_plan::PassOrder;
use croupier_proto::v1::Piece;
use croupier_proto::{Error, Permutation};

use super::queue::Queue;
use croupier_client::read_ahead::{CHUNKS_AHEAD, Slot};

/// About how many steps' records are in memory at once.
const STEPS_IN_HAND: u64 = 3;
/// A stream may queue one run for each such amount of its budget, within the limits below. That
/// bounds the memory of the runs when a rank has many streams.
const BUDGET_BYTES_PER_RUN: usize = 1 << 10;
const MIN_RUNS_AHEAD: usize = 1 << 10;
const MAX_RUNS_AHEAD: usize = 1 << 16;

/// Records that will be taken one after another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wanted {
    /// The lane that the records lie in.
    pub lane: usize,
    /// The records' pass.
    pub pass: u64,
    /// Where the records stand in the pass's order.
    pub offsets: Range<u64>,
}

/// One lane's hold on a chunk, or on a slice of one.
struct Window {
    /// `None` once the window is free to be used again.
    slot: Option<Arc<Slot>>,
    order: Permutation,
    /// A reference count: one for each run in the window, and one until the lane has moved past it.
    users: usize,
    /// The place after the window's last record.
    end: u64,
    /// The budget has no room for two such chunks in each lane.
    is_crowded: bool,
}

/// Consecutive places in the order of a window's chunk.
struct Run {
    window: usize,
    places: Range<u64>,
}

/// How far ahead a lane has been looked at.
#[derive(Default)]
struct Cursor {
    window: Option<usize>,
    /// The window's offsets, and the place of the first in its chunk's order.
    offsets: Range<u64>,
    first_place: u64,
    /// The rest of the lane's task, from `pieces_offset` on. `PassOrder` keeps only one task.
    pieces: VecDeque<Piece>,
    pieces_offset: u64,
}

impl Cursor {
    /// The records from `offset` on, as far as they lie in one chunk and one task.
    fn piece_at(&mut self, offset: u64, order: &mut PassOrder, records: u64) -> Option<Piece> {
        while let Some(piece) = self.pieces.front()
            && !(self.pieces_offset..self.pieces_offset + piece.records).contains(&offset)
        {
            self.pieces_offset += piece.records;
            self.pieces.pop_front();
        }
        if self.pieces.is_empty() && offset < records {
            (self.pieces, self.pieces_offset) = (order.pieces(offset..records).into(), offset);
        }
        let mut piece = self.pieces.front()?.clone();
        piece.first_slot += offset - self.pieces_offset;
        piece.records -= offset - self.pieces_offset;
        Some(piece)
    }
}

/// Turns wanted offsets into requests for chunks.
///
/// Runs on the caller's thread, and takes a lock only for each chunk, not for each record.
pub(super) struct Lookahead {
    queue: Arc<Queue>,
    wanted: Box<dyn Iterator<Item = Wanted> + Send>,
    /// The part of the last item of `wanted` that is not yet among the runs.
    rest: Option<Wanted>,
    pass: Option<(u64, PassOrder)>,
    /// By lane.
    cursors: Vec<Cursor>,
    expected_lanes: usize,
    /// How many cursors have a window.
    open_lanes: usize,
    windows: Vec<Window>,
    free_windows: Vec<usize>,
    runs: VecDeque<Run>,
    /// The chunks whose last records were taken, and not copied. They count against the budget
    /// until their batch is made.
    pub spent: Vec<Arc<Slot>>,
    most_runs: usize,
    has_measured: bool,
}

impl Lookahead {
    pub fn new(
        queue: Arc<Queue>,
        wanted: impl Iterator<Item = Wanted> + Send + 'static,
        lanes: usize,
    ) -> Self {
        let budget = queue.state.lock().chunks.budget();
        Self {
            queue,
            wanted: Box::new(wanted.fuse()),
            rest: None,
            pass: None,
            cursors: Vec::new(),
            expected_lanes: lanes,
            open_lanes: 0,
            windows: Vec::new(),
            free_windows: Vec::new(),
            runs: VecDeque::new(),
            spent: Vec::new(),
            most_runs: (budget / BUDGET_BYTES_PER_RUN).clamp(MIN_RUNS_AHEAD, MAX_RUNS_AHEAD),
            has_measured: false,
        }
    }

    /// The next records: their chunk, the chunk's order, and their places in that order.
    #[inline]
    pub fn front(&self) -> Option<(&Arc<Slot>, &Permutation, Range<u64>)> {
        let run = self.runs.front()?;
        let window = &self.windows[run.window];
        Some((window.slot.as_ref()?, &window.order, run.places.clone()))
    }

    /// Whether the first `count` records that `front` gave must be copied. Steps that are made
    /// ahead would otherwise keep the old chunk in memory, beside the lane's next one.
    #[inline]
    pub fn is_near_crowded_end(&self, count: u64) -> bool {
        self.runs.front().is_some_and(|run| {
            let window = &self.windows[run.window];
            window.is_crowded && window.end - run.places.start <= count * STEPS_IN_HAND
        })
    }

    /// Passes `count` of the records that [`front`](Self::front) gave.
    #[inline]
    pub fn advance(&mut self, count: u64) {
        let Some(run) = self.runs.front_mut() else {
            return;
        };
        run.places.start += count;
        if run.places.is_empty() {
            let window = run.window;
            self.runs.pop_front();
            self.release(window);
        }
    }

    /// Looks as far ahead as is useful. Fails only if that leaves no record to take.
    pub fn extend(&mut self) -> Result<(), Error> {
        // Until one chunk is read, nothing says whether the others will fit as a whole.
        self.has_measured = self.has_measured || self.queue.state.lock().chunks.has_measured();
        while self.runs.is_empty() || self.may_look_further() {
            let Some(mut wanted) = self.rest.take().or_else(|| self.wanted.next()) else {
                self.close_lanes();
                break;
            };
            if wanted.offsets.is_empty() {
                continue;
            }
            let is_in_data_set = self.add_run(&mut wanted).is_some();
            self.rest = Some(wanted).filter(|rest| !rest.offsets.is_empty());
            if !is_in_data_set {
                break;
            }
        }
        if self.runs.is_empty() {
            let why = "more records were taken than are wanted and in the data set";
            return Err(Error::InvalidArgument(why.to_owned()));
        }
        Ok(())
    }

    #[inline]
    fn may_look_further(&self) -> bool {
        let windows = self.windows.len() - self.free_windows.len();
        self.has_measured
            && self.runs.len() < self.most_runs
            && windows < self.open_lanes + CHUNKS_AHEAD
    }

    /// Moves the front of `wanted`, as far as it lies in one window, to the runs.
    #[inline]
    fn add_run(&mut self, wanted: &mut Wanted) -> Option<()> {
        let (lane, start) = (wanted.lane, wanted.offsets.start);
        if self
            .pass
            .as_ref()
            .is_none_or(|(pass, _)| *pass != wanted.pass)
        {
            self.begin_pass(wanted.pass);
        }
        if !(self.cursors.get(lane)).is_some_and(|cursor| cursor.offsets.contains(&start)) {
            self.open_window(lane, start)?;
        }
        let cursor = &self.cursors[lane];
        let (window, end) = (cursor.window?, wanted.offsets.end.min(cursor.offsets.end));
        let place = cursor.first_place + (start - cursor.offsets.start);
        let places = place..place + (end - start);
        self.runs.push_back(Run { window, places });
        self.windows[window].users += 1;
        wanted.offsets.start = end;
        if end == cursor.offsets.end {
            self.close_window(lane);
        }
        Some(())
    }

    #[cold]
    fn begin_pass(&mut self, pass: u64) {
        self.close_lanes();
        self.queue.state.lock().chunks.forget_recent();
        self.pass = Some((pass, PassOrder::new(self.queue.plan.clone(), pass)));
    }

    fn close_lanes(&mut self) {
        (0..self.cursors.len()).for_each(|lane| self.close_window(lane));
        self.cursors.clear();
    }

    #[cold]
    fn open_window(&mut self, lane: usize, offset: u64) -> Option<()> {
        if self.cursors.len() <= lane {
            self.cursors.resize_with(lane + 1, Cursor::default);
        }
        self.close_window(lane);
        let (cursor, (_, order)) = (&mut self.cursors[lane], self.pass.as_mut()?);
        let piece = cursor.piece_at(offset, order, self.queue.plan.info().records)?;
        let (order, first_place) = (piece.order(), piece.first_slot);
        self.open_lanes += 1;
        let lanes = self.expected_lanes.max(self.open_lanes);
        self.queue.source.files.storage.expect_streams(lanes);
        let (slot, records) = self.queue.request(piece, lanes);
        let window = Window {
            is_crowded: self.queue.is_crowded_by(&slot, lanes),
            end: first_place + records,
            slot: Some(slot),
            order,
            users: 1,
        };
        let number = self.free_windows.pop().unwrap_or(self.windows.len());
        match self.windows.get_mut(number) {
            Some(free) => *free = window,
            None => self.windows.push(window),
        }
        cursor.window = Some(number);
        (cursor.offsets, cursor.first_place) = (offset..offset + records, first_place);
        Some(())
    }

    fn close_window(&mut self, lane: usize) {
        let cursor = &mut self.cursors[lane];
        cursor.offsets = 0..0;
        if let Some(window) = cursor.window.take() {
            self.open_lanes -= 1;
            self.release(window);
        }
    }

    #[inline]
    fn release(&mut self, number: usize) {
        let window = &mut self.windows[number];
        window.users -= 1;
        if window.users == 0 {
            let slot = window.slot.take();
            self.spent.extend(slot.filter(|_| !window.is_crowded));
            self.free_windows.push(number);
            self.queue.threads.wake();
        }
    }
}
