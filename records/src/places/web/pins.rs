//! The commits that branches and tags were found at.
//!
//! A data set may name a repository's files one by one, and all must come from one commit.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::hub_path::HubPath;
use crate::error::Result;
use crate::sync::Mutex;

/// A pin holds until it has gone unused for this long.
const IDLE_TIME: Duration = Duration::from_secs(30);

/// The commit, and when it was last used.
type Pin = Arc<Mutex<Option<(String, Instant)>>>;

#[derive(Default)]
pub(super) struct Pins(Mutex<HashMap<(String, String), Pin>>);

impl Pins {
    /// Does `work` on `place` at its commit, which `look_up` finds if it is not known.
    pub fn at_commit<T>(
        &self,
        place: &HubPath,
        look_up: impl FnOnce() -> Result<String>,
        work: impl FnOnce(&HubPath) -> Result<T>,
    ) -> Result<T> {
        if place.is_pinned() {
            return work(place);
        }
        let pin = self.pin(place);
        let revision = match &mut *pin.lock() {
            Some((commit, _)) => commit.clone(),
            none => none.insert((look_up()?, Instant::now())).0.clone(),
        };
        let pinned = HubPath {
            revision,
            ..place.clone()
        };
        let outcome = work(&pinned);
        *pin.lock() = Some((pinned.revision, Instant::now()));
        outcome
    }

    fn pin(&self, place: &HubPath) -> Pin {
        let mut pins = self.0.lock();
        let is_recent =
            |pin: &Pin| (pin.lock().as_ref()).is_some_and(|(_, used)| used.elapsed() < IDLE_TIME);
        pins.retain(|_, pin| Arc::strong_count(pin) > 1 || is_recent(pin));
        let key = (place.repository.clone(), place.revision.clone());
        pins.entry(key).or_default().clone()
    }
}
