//! Lets each job do only a few costly things at once, so that its callers queue behind each other
//! and not in front of other jobs.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

#[derive(Clone)]
pub(super) struct JobLimiter {
    at_once: usize,
    by_job: Arc<Mutex<HashMap<String, Weak<Semaphore>>>>,
}

impl JobLimiter {
    pub fn new(at_once: usize) -> Self {
        Self {
            at_once,
            by_job: Arc::default(),
        }
    }

    /// The permit is held until the result is dropped.
    pub async fn acquire(&self, job: &str) -> impl Send + use<> {
        self.semaphore(job).acquire_owned().await
    }

    fn semaphore(&self, job: &str) -> Arc<Semaphore> {
        let mut by_job = self.by_job.lock();
        if let Some(in_use) = by_job.get(job).and_then(Weak::upgrade) {
            return in_use;
        }
        // Sweeping unused semaphores only when the map is full keeps the average cost constant.
        if by_job.len() == by_job.capacity() {
            by_job.retain(|_, semaphore| semaphore.strong_count() > 0);
        }
        let fresh = Arc::new(Semaphore::new(self.at_once));
        by_job.insert(job.to_owned(), Arc::downgrade(&fresh));
        fresh
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn names_that_are_no_longer_used_are_forgotten() {
        let limiter = JobLimiter::new(1);
        let _held = limiter.acquire("busy").await;
        for number in 0..10_000 {
            limiter.acquire(&number.to_string()).await;
        }
        assert!(limiter.by_job.lock().len() < 100);
        assert_eq!(limiter.semaphore("busy").available_permits(), 0);
    }
}
