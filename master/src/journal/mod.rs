//! Turns the queue's changes into writes, and a store's contents back into a queue. Like the queue,
//! this module has no clock, socket or file.
//!
//! | Key | Holds |
//! |---|---|
//! | `head` | `CRPS`, the format version, the current generation and its number of entries |
//! | `plan/JOB/PAGE` | A job's files and their chunks, written once |
//! | `snapshot/GENERATION/PAGE` | All jobs' queues and ledgers. Generation 0 has none |
//! | `journal/GENERATION/ENTRY/PAGE` | The changes of one commit since that snapshot |
//!
//! Keys hold numbers, never a user's text. A value is postcard, followed by a CRC-32 of its key's
//! prefix and its bytes. Values are cut into pages of 250 KiB, and one write holds at most 1 MiB
//! and 100 operations.
//!
//! A commit is a list of writes, to be made in order: first pages that nothing refers to yet, then
//! the head, which is the commit point, then deletions. A crash between two writes leaves the old
//! state or the new, and at worst *orphans*: unreachable pages, which the next leader deletes.
//!
//! ```text
//! The head is at generation 2, with 5 entries. The next commit is one of these:
//! an entry    put journal/2/5/0; put head (2, 6)
//! a snapshot  put snapshot/3/0;  put head (3, 0); delete snapshot/2/ and journal/2/
//! ```
//!
//! A commit is a snapshot once the journal exceeds both 1 MiB and three times the last snapshot,
//! counting 256 bytes extra for each entry. That keeps the bytes written for each change flat, and
//! a small job's journal within about 4,000 keys.
//!
//! A plan of over about 1 MiB is not part of a commit. `driver::backlog` stores it beforehand.

mod format;
mod load;

use std::collections::BTreeSet;

pub use self::format::LoadError;
use self::format::{HEAD, Head, Value};
pub use self::load::Loaded;
use crate::queue::{Change, JobId, Output, Queue};
use crate::store::{MAX_WRITE_BYTES, MAX_WRITE_OPS, Op, Write};
use croupier_plan::Plan;

/// Added to each entry's size, so that many tiny entries also trigger a snapshot.
const ENTRY_OVERHEAD_BYTES: usize = 256;

/// A cheap estimate of a plan's stored size. The true size is known only after encoding.
fn rough_bytes(plan: &Plan) -> u64 {
    plan.info().chunks * 16 + plan.info().files * 256
}

/// Whether a plan is likely to take several writes, and so to hold up a commit.
pub(crate) fn is_large(plan: &Plan) -> bool {
    rough_bytes(plan) > MAX_WRITE_BYTES as u64
}

/// How the state is cut into pages and writes. State written with one layout loads with any other.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The most bytes under one key, except the head.
    pub page_bytes: usize,
    /// The most operations in one write.
    pub write_ops: usize,
    /// A snapshot replaces the journal once that has outgrown this many bytes...
    pub journal_bytes: usize,
    /// ...and this many times the last snapshot, which keeps the cost of a change flat.
    pub journal_ratio: usize,
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            page_bytes: 250 << 10,
            write_ops: MAX_WRITE_OPS,
            journal_bytes: 1 << 20,
            journal_ratio: 3,
        }
    }
}

/// Tracks the stored head and the journal's size, for one term of leadership.
#[derive(Debug)]
pub struct Journal {
    layout: Layout,
    head: Head,
    snapshot_bytes: usize,
    journal_bytes: usize,
}

impl Journal {
    /// The writes that store `output`, which `queue` has just given. Usually there is one, or none.
    ///
    /// Unless all of them are made, the journal and the queue must be loaded afresh.
    pub fn commit(&mut self, queue: &Queue, output: &Output) -> Vec<Write> {
        self.commit_leaving(queue, output, &[])
    }

    /// Like `commit`, but the plans of the deleted jobs in `left` stay in the store as orphans.
    pub(crate) fn commit_leaving(
        &mut self,
        queue: &Queue,
        output: &Output,
        left: &[JobId],
    ) -> Vec<Write> {
        if output.changes.is_empty() && !output.needs_snapshot {
            return Vec::new();
        }
        let deleted = output.changes.iter().filter_map(|change| match change {
            Change::Deleted(job) if !left.contains(job) => Some(*job),
            _ => None,
        });
        let mut deleted: BTreeSet<_> = deleted.collect();
        let mut ops = Vec::new();
        for (job, plan) in &output.plans {
            // A job that came and went within one commit needs no plan.
            if !deleted.remove(job) {
                self.layout.put(&mut ops, Value::Plan(*job), &plan.stored());
            }
        }
        let mut obsolete: Vec<_> = deleted
            .into_iter()
            .map(|job| Value::Plan(job).prefix())
            .collect();

        let Head {
            generation,
            entries,
        } = self.head;
        let room = self
            .layout
            .journal_bytes
            .max(self.snapshot_bytes * self.layout.journal_ratio);
        if self.journal_bytes > room || output.needs_snapshot {
            self.head = Head {
                generation: generation + 1,
                entries: 0,
            };
            self.snapshot_bytes =
                self.layout
                    .put(&mut ops, Value::Snapshot(generation + 1), &queue.stored());
            self.journal_bytes = 0;
            obsolete.extend([
                Value::Snapshot(generation).prefix(),
                format::journal_prefix(generation),
            ]);
        } else {
            let bytes =
                self.layout
                    .put(&mut ops, Value::Entry(generation, entries), &output.changes);
            self.journal_bytes += bytes + ENTRY_OVERHEAD_BYTES;
            self.head.entries += 1;
        }
        ops.push(Op::Put(HEAD.to_owned(), self.head.encode()));
        ops.extend(obsolete.into_iter().map(Op::DeletePrefix));
        self.layout.pack(ops)
    }
}

impl Layout {
    /// The writes that store a plan ahead of its job. Commits may come between them.
    pub(crate) fn store_plan(&self, job: JobId, plan: &Plan) -> Vec<Write> {
        let mut ops = Vec::new();
        self.put(&mut ops, Value::Plan(job), &plan.stored());
        self.pack(ops)
    }

    /// The writes that remove a deleted job's plan, about ten pages at a time.
    pub(crate) fn remove_plan(&self, job: JobId, plan: &Plan) -> Vec<Write> {
        let value = Value::Plan(job);
        let pages = rough_bytes(plan) as usize / self.page_bytes.max(1);
        // The key of page 12 is also the prefix of pages 120 to 129.
        let tens = (1..=pages / 10).rev().map(|page| value.key(page));
        let prefixes = tens.chain([value.prefix()]);
        prefixes
            .map(|prefix| vec![Op::DeletePrefix(prefix)])
            .collect()
    }

    /// Returns how many bytes the pages hold.
    fn put(&self, ops: &mut Vec<Op>, value: Value, content: &impl serde::Serialize) -> usize {
        let bytes = value.seal(content);
        let pages = bytes.chunks(self.page_bytes.clamp(1, MAX_WRITE_BYTES));
        ops.extend(
            pages
                .enumerate()
                .map(|(page, bytes)| Op::Put(value.key(page), bytes.to_vec())),
        );
        bytes.len()
    }

    /// Groups `ops`, in their order, into as few writes as the limits allow.
    fn pack(&self, ops: impl IntoIterator<Item = Op>) -> Vec<Write> {
        let mut writes: Vec<Write> = Vec::new();
        let mut bytes = 0;
        for op in ops {
            let size = match &op {
                Op::Put(_, value) => value.len(),
                Op::DeletePrefix(_) => 0,
            };
            bytes += size;
            match writes.last_mut() {
                Some(write) if write.len() < self.write_ops && bytes <= MAX_WRITE_BYTES => {
                    write.push(op)
                }
                _ => {
                    writes.push(vec![op]);
                    bytes = size;
                }
            }
        }
        writes
    }
}

#[cfg(test)]
mod tests;
