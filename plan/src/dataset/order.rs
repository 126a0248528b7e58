//! One pass's order: which records stand at which offsets.
//!
//! A shuffle permutes the tasks, the chunks in each task, and the records in each chunk. For 10
//! records in chunks of 2 and tasks of 4, one pass's order might be:
//!
//! ```text
//! task      1           2       0
//! offset    0 1  2 3    4 5     6 7  8 9
//! id        7 6  4 5    9 8     0 1  3 2
//! ```
//!
//! Each permutation is computed from the seed and the pass's number, so no order is stored.

use std::ops::Range;
use std::sync::Arc;

use croupier_proto::v1::Piece;
use croupier_proto::{Permutation, limits, mix};

use super::{Plan, Tasks};

/// What each derived key permutes.
const TASKS: u64 = 0;
const CHUNKS: u64 = 1;
const RECORDS: u64 = 2;
const FILES: u64 = 3;

/// Where tasks differ in size, the start offset is cached for one task in this many.
const MARK_STRIDE: u64 = 16;

/// Maps a pass's offsets to records. Its methods take `&mut self` only to fill caches.
#[derive(Debug)]
pub struct PassOrder {
    plan: Arc<Plan>,
    key: Option<u64>,
    tasks: Permutation,
    /// The start offset of every `MARK_STRIDE`th task in the pass's order, as far as was needed.
    marks: Vec<u64>,
    /// The offsets of the task that was looked at last, and its pieces, each with its first offset.
    current: (Range<u64>, Vec<(u64, Piece)>),
}

impl PassOrder {
    /// The order of `pass`.
    pub fn new(plan: Arc<Plan>, pass: u64) -> Self {
        let key = plan.recipe.seed.map(|seed| mix(mix(seed, 0), pass));
        let tasks = Permutation::new(plan.tasks.count(), key.map(|key| mix(key, TASKS)));
        Self {
            plan,
            key,
            tasks,
            marks: vec![0],
            current: (0..0, Vec::new()),
        }
    }

    /// The records at the front of `offsets`, as many as one lease (a master's loan to a trainer)
    /// can hold. A lease never goes past the end of a task. The offsets must lie in the data set.
    pub fn pieces(&mut self, offsets: Range<u64>) -> Vec<Piece> {
        if !self.current.0.contains(&offsets.start) {
            let (task, start) = self.task_at(offsets.start);
            self.current = self.lay_out(task, start);
        }
        let pieces = &self.current.1;
        let first = pieces.partition_point(|(start, _)| *start <= offsets.start) - 1;
        let within = pieces[first..].iter().take_while(|it| it.0 < offsets.end);
        let cut = |(start, piece): &(u64, Piece)| {
            let skipped = offsets.start.saturating_sub(*start);
            Piece {
                first_slot: piece.first_slot + skipped,
                records: piece.records.min(offsets.end - start) - skipped,
                ..piece.clone()
            }
        };
        within.take(limits::PIECES).map(cut).collect()
    }

    /// The first offset from this one on at which a task starts, or the pass ends.
    pub(crate) fn next_task_start(&mut self, offset: u64) -> u64 {
        let (task, start) = self.task_at(offset);
        let slots = self.plan.tasks.slots(task);
        start + (slots.end - slots.start) * u64::from(start < offset)
    }

    /// The id of the record at `offset`, which must lie in the data set.
    pub fn id_at(&mut self, offset: u64) -> u64 {
        let piece = &self.pieces(offset..offset + 1)[0];
        piece.first_id + piece.order().at(piece.first_slot)
    }

    /// Appends the ids of the records at `offsets`, which must lie in the data set.
    pub fn push_ids(&mut self, mut offsets: Range<u64>, ids: &mut Vec<u64>) {
        while !offsets.is_empty() {
            for piece in self.pieces(offsets.clone()) {
                let (order, slots) = (piece.order(), piece.first_slot..);
                let slots = slots.take(piece.records as usize);
                ids.extend(slots.map(|slot| piece.first_id + order.at(slot)));
                offsets.start += piece.records;
            }
        }
    }

    fn key_for(&self, purpose: u64, number: u64) -> Option<u64> {
        self.key.map(|key| mix(mix(key, purpose), number))
    }

    /// The task that holds `offset`, and the offset at which it starts.
    fn task_at(&mut self, offset: u64) -> (u64, u64) {
        if let Tasks::Even { size, records } = self.plan.tasks {
            let count = self.plan.tasks.count();
            let shortfall = count * size - records;
            let after_short_task = (self.tasks.place_of(count - 1) + 1) * size - shortfall;
            let shift = if offset < after_short_task {
                0
            } else {
                shortfall
            };
            let place = (offset + shift) / size;
            return (self.tasks.at(place), place * size - shift);
        }
        let mark = self.marks.partition_point(|&start| start <= offset) - 1;
        let (mut place, mut start) = (mark as u64 * MARK_STRIDE, self.marks[mark]);
        loop {
            let task = self.tasks.at(place);
            let slots = self.plan.tasks.slots(task);
            if offset - start < slots.end - slots.start {
                return (task, start);
            }
            (place, start) = (place + 1, start + (slots.end - slots.start));
            if place == self.marks.len() as u64 * MARK_STRIDE {
                self.marks.push(start);
            }
        }
    }

    fn lay_out(&self, task: u64, start: u64) -> (Range<u64>, Vec<(u64, Piece)>) {
        let (plan, slots) = (&self.plan, self.plan.tasks.slots(task));
        if plan.has_whole_files() {
            // One permutation of all files mixes a folder's classes as no shuffle of tasks can.
            let files = Permutation::new(plan.info.records, self.key_for(FILES, 0));
            let pieces = slots
                .clone()
                .map(|slot| plan.piece(files.at(slot) as usize, None, None));
            let end = start + (slots.end - slots.start);
            return (start..end, (start..).zip(pieces).collect());
        }
        let chunks = plan.chunk_number(slots.start)..plan.chunk_number(slots.end - 1) + 1;
        let is_shuffled = chunks.len() > 1 && !chunks.clone().any(|it| plan.is_streamed(it));
        let key = self.key_for(CHUNKS, task).filter(|_| is_shuffled);
        let order = Permutation::new(chunks.len() as u64, key);
        let mut end = start;
        let pieces = (0..chunks.len() as u64).map(|place| {
            let chunk = chunks.start + order.at(place) as usize;
            let piece = plan.piece(chunk, Some(&slots), self.key_for(RECORDS, chunk as u64));
            end += piece.records;
            (end - piece.records, piece)
        });
        let pieces = pieces.collect();
        (start..end, pieces)
    }
}
