//! The trainers of a run.

use std::sync::Arc;

use croupier_client::Options;

use crate::exit::Exit;
use crate::stop::Stop;

/// What the trainers of a run have in common.
pub struct Team {
    pub trainers: u16,
    pub passes: u64,
    /// For a client of the private master.
    pub options: Options,
    pub stop: Arc<Stop>,
}

impl Team {
    /// Runs `trainer` for each rank, on a thread of its own, and returns the worst outcome.
    pub fn each(
        &self,
        trainer: impl Fn(u16) -> anyhow::Result<Exit> + Sync,
    ) -> anyhow::Result<Exit> {
        std::thread::scope(|scope| {
            let trainer = &trainer;
            let start = |rank| scope.spawn(move || trainer(rank));
            let threads: Vec<_> = (0..self.trainers).map(start).collect();
            threads.into_iter().try_fold(Exit::Done, |worst, thread| {
                let exit = thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                Ok(worst.max(exit?))
            })
        })
    }
}
