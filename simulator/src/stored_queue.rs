//! A master without elections: the real queue and journal, on a store that never fails.

use croupier_master::journal::{Journal, Layout};
use croupier_master::queue::{Millis, Output, Queue, Settings};
use croupier_master::store::{Contents, Op};

pub const SETTINGS: Settings = Settings {
    trainer_timeout: 1000,
    task_timeout: 3000,
    max_failures: 3,
};

pub struct StoredQueue {
    pub queue: Queue,
    journal: Journal,
    contents: Contents,
}

impl StoredQueue {
    pub fn load(contents: Contents, now: Millis) -> Self {
        let loaded = Journal::load(&contents, Layout::default(), SETTINGS, now).unwrap();
        Self {
            queue: loaded.queue,
            journal: loaded.journal,
            contents,
        }
    }

    pub fn restart(&mut self, now: Millis) {
        *self = Self::load(std::mem::take(&mut self.contents), now);
    }

    /// Applies the rules, and stores what they changed.
    pub fn tick(&mut self, now: Millis) -> Output {
        let output = self.queue.tick(now);
        let writes = self.journal.commit(&self.queue, &output);
        for op in writes.into_iter().flatten() {
            match op {
                Op::Put(key, value) => drop(self.contents.insert(key, value)),
                Op::DeletePrefix(prefix) => {
                    self.contents.retain(|key, _| !key.starts_with(&prefix))
                }
            }
        }
        output
    }
}
