//! Tells whether another launcher is alive, so that a newcomer does not end its round for nothing.
//! A wrong guess can repeat work, but never loses or repeats an output.

use croupier_client::machine::Millis;
use croupier_proto::Error;

use crate::Folder;
use crate::names::BEAT;

/// How often a launcher calls [`beat`].
pub const BEAT_INTERVAL_MS: Millis = 1000;
const SILENT_AFTER_MS: Millis = 3000;

/// Shows that a launcher is alive. `now` counts from 1970.
pub async fn beat(folder: &impl Folder, now: Millis) -> Result<(), Error> {
    (folder.write(BEAT, now.to_string().as_bytes(), true).await).map(drop)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Liveness {
    Unknown,
    Silent,
    Beating,
    /// The beats have gone on for too long to be the last ones of launchers whose job is gone.
    Lasting,
}

/// Follows the beats, for as long as one round is the latest.
#[derive(Default)]
pub(crate) struct Watch {
    round: u64,
    last: Option<Millis>,
    began: Millis,
    changed: Option<Millis>,
}

impl Watch {
    pub async fn look(
        &mut self,
        folder: &impl Folder,
        round: u64,
        now: Millis,
    ) -> Result<Liveness, Error> {
        let text = String::from_utf8(folder.read(BEAT).await?.unwrap_or_default());
        let last = text.ok().and_then(|text| text.parse().ok());
        if std::mem::replace(&mut self.round, round) != round {
            (self.began, self.changed) = (now, None);
        } else if last != self.last {
            self.changed = Some(now);
        }
        self.last = last;
        // The writer's clock may be ahead, so date a beat no later than when it was first seen.
        let beaten_at = self.changed.or(last.map(|last| last.min(self.began)));
        Ok(match self.changed {
            _ if last.is_none() => Liveness::Silent,
            _ if beaten_at <= now.checked_sub(SILENT_AFTER_MS) => Liveness::Silent,
            None => Liveness::Unknown,
            Some(at) if at < self.began + SILENT_AFTER_MS => Liveness::Beating,
            Some(_) => Liveness::Lasting,
        })
    }
}
