//! The streams of a mix, which share one budget.

use std::sync::Arc;

use croupier_plan::{MixSchedule, Source};

use super::{Queue, Readers, RecordStream, Wanted};

/// What an open lane takes beside its chunks, for its decoder and its buffers. Up to half of the
/// budget is kept for that.
const LANE_BYTES: usize = 2 << 20;

/// A stream of all that `rank` holds of each source that has files. Each source comes with its
/// readers, and gets as much of `budget_bytes` as it has of the rank's lanes.
pub fn open_sources(
    sources: &[(&Source, &Readers)],
    schedule: &MixSchedule,
    rank: usize,
    budget_bytes: usize,
) -> Vec<Option<RecordStream>> {
    let has_files = |source: &Source| source.plan().info().files > 0;
    let lanes = sources.iter().enumerate().map(|(at, (source, _))| {
        schedule.walk(at).lanes_of(rank) * usize::from(has_files(source) && source.is_read())
    });
    let lanes: Vec<_> = lanes.collect();
    let all_lanes: usize = lanes.iter().sum();
    let budget_bytes = budget_bytes - (all_lanes * LANE_BYTES).min(budget_bytes / 2);
    let open = |(at, (source, readers)): (usize, &(&Source, &Readers))| {
        has_files(source).then(|| {
            let places = schedule.walk(at).clone().held_by(rank);
            let wanted = places.map(|place| Wanted {
                lane: place.lane,
                pass: place.pass,
                offsets: place.offset..place.offset + 1,
            });
            let lanes = lanes[at].max(1);
            let parts = all_lanes.div_ceil(lanes).max(1);
            let budget = budget_bytes / all_lanes.max(lanes) * lanes;
            readers.source.files.storage.expect_streams(all_lanes);
            let queue = Queue::new(readers.source.clone(), source.plan().clone(), budget, parts);
            readers.stream(Arc::new(queue), wanted, lanes)
        })
    };
    sources.iter().enumerate().map(open).collect()
}
