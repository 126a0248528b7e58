//! How many lanes suit a data set, and how much memory they take. Neither depends on the ranks.

use croupier_records::decoder_bytes;

use super::Plan;

/// With half as many lanes, a model that trains on sorted classes ends three points worse. Twice as
/// many gain nothing, and each lane is one more chunk to read at the start.
const USUAL_LANES: u64 = 256;
/// Data this small is soon in memory as a whole, so its lanes cost nothing.
const SMALL_DATA_BYTES: u64 = 256 << 20;
/// Streamed files get fewer lanes, since on a resume each lane decompresses its file up to its
/// place.
const LANES_OF_STREAMS: u64 = 64;
/// The memory that all lanes together may take. A rank that reads every lane then still has room in
/// its budget for the next chunks.
const ALL_LANES_BYTES: u64 = 1792 << 20;

impl Plan {
    /// The number of lanes, unless the user chooses.
    pub fn default_lanes(&self) -> usize {
        if self.info.files == 0 || !self.info.shuffle || self.has_whole_files() {
            return 1;
        }
        let most = match self.usual_stream_records() {
            // A lane that starts inside such a file must first decompress all that comes before it.
            // So there is a lane for each file, apart from those that are far smaller.
            Some(records) => {
                let files = self.indexes().filter(|it| it.records() >= records / 4);
                LANES_OF_STREAMS.min(files.count() as u64)
            }
            None if self.chunk_bytes() <= SMALL_DATA_BYTES => return USUAL_LANES as usize,
            None => USUAL_LANES,
        };
        // With a power of two, the usual numbers of ranks share no lane.
        let fitting = 1 << (ALL_LANES_BYTES / self.lane_bytes()).max(1).ilog2();
        most.min(fitting) as usize
    }

    /// About how much memory an open lane takes: a chunk, and a decoder's window.
    pub fn lane_bytes(&self) -> u64 {
        let decoder = self.indexes().map(decoder_bytes).max().unwrap_or(0);
        (self.chunk_bytes() / self.info.chunks.max(1)).saturating_add(decoder.max(1))
    }

    /// The average number of records in a long streamed file, which can be read only from its
    /// start. `None` unless such files hold most of the records.
    pub(crate) fn usual_stream_records(&self) -> Option<u64> {
        let streams = (self.indexes()).filter(|it| it.streamed && it.chunks.len() > 1);
        let (files, records) = streams.fold((0, 0), |sum, it| (sum.0 + 1, sum.1 + it.records()));
        (2 * records > self.info.records).then(|| records / files)
    }

    fn chunk_bytes(&self) -> u64 {
        (self.indexes()).fold(0, |sum, it| it.chunks.size().saturating_add(sum))
    }
}
