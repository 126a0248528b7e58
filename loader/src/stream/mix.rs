//! The streams of a mix, which share one budget and one set of threads.

use std::sync::Arc;

use croupier_plan::{MixSchedule, Source};

use super::{Queue, Readers, RecordStream, Wanted};
use croupier_client::read_ahead::ReaderThreads;

/// What an open lane takes beside its chunks, for its decoder and its buffers. Up to half of the
/// budget is kept for that.
const LANE_BYTES: usize = 2 << 20;

/// A stream of all that `rank` holds of each source that has files. Each source comes with its
/// readers, and gets as much of `budget_bytes` as it has of the rank's lanes. Dropping one stream
/// stops them all.
pub fn open_sources(
    sources: &[(&Source, &Readers)],
    schedule: &MixSchedule,
    rank: usize,
    budget_bytes: usize,
    keeps_columns: bool,
) -> Vec<Option<RecordStream>> {
    let has_files = |source: &Source| source.plan().info().files > 0;
    let lanes = sources.iter().enumerate().map(|(at, (source, _))| {
        schedule.walk(at).lanes_of(rank) * usize::from(has_files(source) && source.is_read())
    });
    let lanes: Vec<_> = lanes.collect();
    let all_lanes: usize = lanes.iter().sum();
    let budget_bytes = budget_bytes - (all_lanes * LANE_BYTES).min(budget_bytes / 2);
    // The allocator keeps what each thread has freed, so many threads would outgrow the budget.
    let threads = Arc::<ReaderThreads>::default();
    let queues = sources
        .iter()
        .zip(&lanes)
        .map(|((source, readers), &lanes)| {
            let lanes = lanes.max(1);
            let (budget, parts) = (
                budget_bytes / all_lanes.max(1) * lanes,
                all_lanes.div_ceil(lanes),
            );
            readers.source.files.storage.expect_streams(all_lanes);
            let (files, plan) = (readers.source.clone(), source.plan().clone());
            Arc::new(Queue::new(
                files,
                plan,
                threads.clone(),
                budget,
                parts.max(1),
                keeps_columns,
            ))
        });
    let queues: Arc<[_]> = queues.collect();
    let open = |(at, (source, readers)): (usize, &(&Source, &Readers))| {
        has_files(source).then(|| {
            let places = schedule.walk(at).clone().held_by(rank);
            let wanted = places.map(|place| Wanted {
                lane: place.lane,
                pass: place.pass,
                offsets: place.offset..place.offset + 1,
            });
            readers.stream(queues.clone(), at, wanted, lanes[at].max(1))
        })
    };
    sources.iter().enumerate().map(open).collect()
}
