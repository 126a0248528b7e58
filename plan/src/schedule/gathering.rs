//! Moves rows between ranks, when drops have left some ranks with too many of a step's rows.
//!
//! With three ranks and a batch size of 2:
//!
//! ```text
//!           has decoded   its batch
//! rank 0    0 3 6         0 3         sends turn 6 to rank 1
//! rank 1    4             4 6
//! rank 2    2 5           2 5
//! ```

use super::Shape;
use super::rounds::equal_run;

/// One rank's part in a step that is not exactly a round. Rows are named by their turns.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gathered {
    /// How many more of this rank's decoded rounds, oldest first, the step takes rows from.
    pub rounds: u64,
    /// The rows to pass on, by the rank that gets them.
    pub sends: Vec<(usize, Vec<u64>)>,
    /// The ranks that pass rows to this one.
    pub senders: Vec<usize>,
    /// This rank's batch, in order.
    pub rows: Vec<u64>,
    /// How many at the end of `rows` are filler.
    pub padding: usize,
}

/// Divides a step's `rows`, each given with the rank that decoded it. Every rank keeps as many of
/// its own rows as it can, and spare rows go to the ranks that are short. The batch is unsorted,
/// except that filler comes last.
pub(crate) fn gather(rows: &[(u64, u32)], shape: Shape) -> Gathered {
    let (count, ranks) = (rows.len() as u64, shape.ranks as u64);
    let due = |rank| equal_run(count, ranks, rank).count();
    let mut room: Vec<_> = (0..ranks).map(due).collect();
    let mut gathered = Gathered::default();
    let mut spare = Vec::new();
    for &(turn, holder) in rows {
        match room[holder as usize].checked_sub(1) {
            Some(less) => {
                room[holder as usize] = less;
                gathered.assign(turn, holder as usize, holder as usize, shape.rank);
            }
            None => spare.push((holder, turn)),
        }
    }
    // Sorting by holder sends each rank's spare rows to only a few other ranks.
    spare.sort_unstable();
    let short = (0..)
        .zip(room)
        .flat_map(|(rank, room)| std::iter::repeat_n(rank, room));
    for ((holder, turn), rank) in spare.into_iter().zip(short) {
        gathered.assign(turn, holder as usize, rank, shape.rank);
    }
    // A rank without a row of its own pads with a copy of another's.
    for (rank, &(turn, holder)) in (rows.len()..shape.ranks).zip(rows.iter().cycle()) {
        gathered.assign(turn, holder as usize, rank, shape.rank);
    }
    gathered.padding = count.div_ceil(ranks) as usize - due(shape.rank as u64);
    if shape.rank < rows.len() {
        gathered.rows.extend_from_within(..gathered.padding);
    }
    gathered
}

impl Gathered {
    /// Records rank `me`'s part, if any, in moving a row from `holder` to `rank`.
    fn assign(&mut self, turn: u64, holder: usize, rank: usize, me: usize) {
        if rank == me {
            self.rows.push(turn);
            if holder != me && !self.senders.contains(&holder) {
                self.senders.push(holder);
            }
        } else if holder == me {
            match self.sends.iter_mut().find(|(to, _)| *to == rank) {
                Some((_, turns)) => turns.push(turn),
                None => self.sends.push((rank, vec![turn])),
            }
        }
    }
}
