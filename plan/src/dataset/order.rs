//! One pass's order: which records stand at which offsets.

use std::ops::Range;
use std::sync::Arc;

use croupier_proto::v1::Piece;
use croupier_proto::{Permutation, limits, mix};

use super::{Plan, Tasks};

/// What each derived key permutes.
const TASKS: u64 = 0;
const CHUNKS: u64 = 1;
const RECORDS: u64 = 2;

/// The part of one chunk that lies in a task.
#[derive(Debug)]
struct Segment {
    offset: u64,
    chunk: usize,
    slots: Range<u64>,
}

/// Maps a pass's offsets to records. All that it keeps is a cache.
#[derive(Debug)]
pub struct PassOrder {
    plan: Arc<Plan>,
    key: Option<u64>,
    tasks: Permutation,
    /// Where each uneven task ends, in this pass's order, as far as has been needed.
    ends: Vec<u64>,
    /// The offsets and segments of the task that was looked at last.
    current: (Range<u64>, Vec<Segment>),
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
            ends: Vec::new(),
            current: (0..0, Vec::new()),
        }
    }

    /// The records at the front of `offsets`, as many as one lease can hold: it ends with its
    /// task. The offsets must lie in the data set.
    pub fn pieces(&mut self, offsets: Range<u64>) -> Vec<Piece> {
        if !self.current.0.contains(&offsets.start) {
            let (task, start) = self.task_at(offsets.start);
            self.current = self.lay_out(task, start);
        }
        let segments = &self.current.1;
        let first = segments.partition_point(|segment| segment.offset <= offsets.start) - 1;
        let within = segments[first..]
            .iter()
            .take_while(|segment| segment.offset < offsets.end);
        let to_piece = |segment: &Segment| {
            let start = segment.slots.start + offsets.start.saturating_sub(segment.offset);
            let end = segment
                .slots
                .end
                .min(segment.slots.start + (offsets.end - segment.offset));
            self.plan.piece(
                segment.chunk,
                start..end,
                self.key_for(RECORDS, segment.chunk as u64),
            )
        };
        within.take(limits::PIECES).map(to_piece).collect()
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
        let mut end = self.ends.last().copied().unwrap_or(0);
        while end <= offset {
            let slots = self.plan.tasks.slots(self.tasks.at(self.ends.len() as u64));
            end += slots.end - slots.start;
            self.ends.push(end);
        }
        let place = self.ends.partition_point(|&end| end <= offset);
        (
            self.tasks.at(place as u64),
            place.checked_sub(1).map_or(0, |before| self.ends[before]),
        )
    }

    fn lay_out(&self, task: u64, start: u64) -> (Range<u64>, Vec<Segment>) {
        let slots = self.plan.tasks.slots(task);
        let chunks = self.plan.chunk_number(slots.start)..self.plan.chunk_number(slots.end - 1) + 1;
        let streamed = |chunk| {
            self.plan
                .chunk(chunk)
                .is_some_and(|(file, ..)| file.index.streamed)
        };
        let key = self
            .key_for(CHUNKS, task)
            .filter(|_| chunks.len() > 1 && !chunks.clone().any(streamed));
        let order = Permutation::new(chunks.len() as u64, key);
        let mut end = start;
        let segments = (0..chunks.len() as u64).map(|place| {
            let chunk = chunks.start + order.at(place) as usize;
            let ids = self.plan.ids_of(chunk);
            let slots = ids.start.max(slots.start)..ids.end.min(slots.end);
            let offset = end;
            end += slots.end - slots.start;
            Segment {
                offset,
                chunk,
                slots,
            }
        });
        let segments = segments.collect();
        (start..end, segments)
    }
}
