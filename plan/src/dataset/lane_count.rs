//! How many lanes suit a data set.

use croupier_records::most_open_at_once;

use super::Plan;

/// Enough for a batch to mix well, and few enough for one rank to hold them all open.
const USUAL_LANES: u64 = 64;
const LANES_PER_RANK: u64 = 4;
/// Half the default read-ahead, which leaves room for each lane's next chunk.
const OPEN_CHUNK_BYTES: u64 = 128 << 20;

impl Plan {
    /// The number of lanes for a run that starts on `ranks`, unless the user chooses.
    ///
    /// For shuffled files it is the same on up to 16 ranks, so that they get the same rows.
    pub fn default_lanes(&self, ranks: usize) -> usize {
        let info = self.info();
        if info.files == 0 {
            return 1;
        }
        if !info.shuffle {
            return ranks;
        }
        let indexes = || self.recipe.files.iter().map(|file| &file.index);
        let chunks = indexes().flat_map(|index| &index.chunks);
        let bytes = chunks.fold(0, |bytes, chunk| chunk.size.saturating_add(bytes));
        let mut lanes = match ranks as u64 * LANES_PER_RANK {
            many if many > USUAL_LANES => many,
            _ if bytes <= OPEN_CHUNK_BYTES => USUAL_LANES,
            _ => (OPEN_CHUNK_BYTES / bytes.div_ceil(info.chunks)).clamp(1, USUAL_LANES),
        };
        // A lane that starts inside such a file must first decompress all that comes before it.
        let long_streams = indexes().filter(|index| index.streamed && index.chunks.len() > 1);
        let streams: Vec<_> = long_streams.map(|index| index.records()).collect();
        let records: u64 = streams.iter().sum();
        if 2 * records > info.records {
            // So there is a lane for each file, apart from those that are far smaller.
            let least = records / streams.len() as u64 / 4;
            lanes = lanes.min(indexes().filter(|index| index.records() >= least).count() as u64);
        }
        // A lane is read by one rank, or by two neighbours.
        let sharing_ranks = if lanes > USUAL_LANES { ranks / 2 } else { 1 };
        let fitting = indexes().filter_map(|index| most_open_at_once(index)).min();
        fitting.map_or(lanes as usize, |fitting| {
            (lanes as usize).min(fitting * sharing_ranks)
        })
    }
}
