//! The streams of a mix, which share one budget and one set of threads.

use std::sync::Arc;

use croupier_plan::{MixSchedule, Source};

use super::{Queue, Readers, RecordStream, Wanted};
use croupier_client::read_ahead::ReaderThreads;

/// Opens a stream of `rank`'s records for each source that has files. The budget is split among the
/// sources in proportion to the memory that their lanes need. Dropping one stream stops them all.
pub fn open_sources(
    sources: &[(&Source, &Readers)],
    schedule: &MixSchedule,
    rank: usize,
    keeps_columns: bool,
) -> Vec<Option<RecordStream>> {
    let has_files = |source: &Source| source.plan().info().files > 0;
    let lanes = sources.iter().enumerate().map(|(at, (source, _))| {
        schedule.walk(at).lanes_of(rank) * usize::from(has_files(source) && source.is_read())
    });
    let lanes: Vec<_> = lanes.collect();
    let need = |((source, _), lanes): (&(&Source, _), &usize)| {
        source.plan().lane_bytes().saturating_mul(*lanes as u64)
    };
    let needs: Vec<_> = sources.iter().zip(&lanes).map(need).collect();
    let all_needs = needs.iter().copied().fold(1, u64::saturating_add);
    // The allocator keeps what each thread has freed, so many threads would outgrow the budget.
    let threads = Arc::<ReaderThreads>::default();
    let queues = sources
        .iter()
        .zip(&needs)
        .map(|((source, readers), &need)| {
            let budget = readers.budget_bytes(all_needs) as u128 * u128::from(need);
            let budget = (budget / u128::from(all_needs)) as usize;
            let parts = all_needs.div_ceil(need.max(1)) as usize;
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
