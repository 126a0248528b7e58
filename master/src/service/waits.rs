//! Measures how long callers of `NextRecord` wait for data. They send no heartbeats, so all their
//! time inside a call counts as waiting.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use croupier_plan::{Cause, WaitMeter};
use croupier_proto::v1::JobStatus;
use croupier_records::sync::Mutex;
use uuid::Uuid;

/// The most callers that are timed.
const CALLERS: usize = 50_000;
/// A caller that stays away for this long is forgotten.
const FORGET_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub(super) struct Waits {
    began: Instant,
    callers: Arc<Mutex<HashMap<Key, Caller>>>,
}

/// The job and the trainer.
type Key = (String, Uuid);

#[derive(Default)]
struct Caller {
    meter: WaitMeter,
    seen: Duration,
}

/// A call under way. Its wait ends when it is dropped.
pub(super) struct Call<'a> {
    waits: &'a Waits,
    key: Key,
}

impl Waits {
    pub fn new() -> Self {
        Self {
            began: Instant::now(),
            callers: Arc::default(),
        }
    }

    /// `None` if there are too many callers.
    pub fn begin(&self, job: &str, trainer: Uuid) -> Option<Call<'_>> {
        let (key, mut callers) = ((job.to_owned(), trainer), self.callers.lock());
        if callers.len() >= CALLERS && !callers.contains_key(&key) {
            return None;
        }
        let meter = &mut callers.entry(key.clone()).or_default().meter;
        meter.begin(self.began.elapsed(), Cause::Master);
        Some(Call { waits: self, key })
    }

    /// Fills in `waits` for the trainers of `jobs` that call `NextRecord`. The status page calls
    /// this about once a second, so it also forgets the callers that have gone.
    pub fn add_to(&self, jobs: &mut [JobStatus]) {
        let mut callers = self.callers.lock();
        let now = self.began.elapsed();
        callers
            .retain(|_, caller| caller.meter.cause().is_some() || now < caller.seen + FORGET_AFTER);
        if callers.is_empty() {
            return;
        }
        for job in jobs {
            for trainer in job.trainers.iter_mut().filter(|it| it.waits.is_none()) {
                let id = Uuid::try_parse(&trainer.id).ok();
                let caller = id.and_then(|id| callers.get_mut(&(job.name.clone(), id)));
                trainer.waits = caller.and_then(|caller| caller.meter.status(now));
            }
        }
    }
}

impl Call<'_> {
    /// Attributes the rest of the call's wait to `cause`.
    pub fn switch(&self, cause: Cause) {
        self.update(|meter, now| meter.switch(now, cause));
    }

    fn update(&self, change: impl FnOnce(&mut WaitMeter, Duration)) {
        if let Some(caller) = self.waits.callers.lock().get_mut(&self.key) {
            caller.seen = self.waits.began.elapsed();
            change(&mut caller.meter, caller.seen);
        }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.update(WaitMeter::end);
    }
}
