//! A round is one attempt to compute the missing outputs, with a job of its own on the master. Only
//! the round with the highest number may publish files.
//!
//! A launcher claims a round by being the first to write its file:
//!
//! ```text
//! 1. Launchers A and B both find round 3 abandoned, and write .croupier/rounds/00004.
//! 2. A's write is first. A creates the job, marks what is done, and declares round 4 ready.
//! 3. B's claim fails. B waits until round 4 is ready, and joins it.
//! ```

use croupier_proto::Error;
use serde::{Deserialize, Serialize};

use crate::Folder;
use crate::names::{self, ROUNDS, SCHEMAS, VERDICTS};

/// A round, as stored in the folder. Different releases share folders, so keep each field's name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Round {
    /// Higher than that of any earlier round.
    pub number: u64,
    /// The round's job on the master. Only the launcher that began the round creates the job, and
    /// only once.
    pub job: String,
    /// A hash of the arguments that all launchers of the round must share.
    pub request: String,
    /// The outputs of rounds below this number are removed, because a run asked to overwrite them.
    pub since: u64,
    /// The job has been told what earlier rounds have done, so workers may start.
    pub is_ready: bool,
}

impl Round {
    pub(crate) async fn latest(folder: &impl Folder) -> Result<Option<Self>, Error> {
        loop {
            let entries = folder.list(ROUNDS).await?;
            let numbers = entries.iter().filter_map(|it| it.name.parse::<u32>().ok());
            let Some(number) = numbers.max() else {
                return Ok(None);
            };
            let name = names::of_round(ROUNDS, number.into());
            if let Some(bytes) = folder.read(&name).await? {
                let round = serde_json::from_slice::<Self>(&bytes).ok();
                let round = round.filter(|round| round.number == u64::from(number));
                return round.map(Some).ok_or_else(|| {
                    Error::BadData(format!(
                        "{}/{name} is damaged. While no run is under way, remove {ROUNDS}",
                        folder.location()
                    ))
                });
            }
        }
    }

    pub(crate) async fn is_latest(&self, folder: &impl Folder) -> Result<bool, Error> {
        Ok((Self::latest(folder).await?).is_some_and(|latest| latest.job == self.job))
    }

    /// Returns whether this is the first round with its number, and no later one has begun.
    pub(crate) async fn claim(&self, folder: &impl Folder) -> Result<bool, Error> {
        let (name, bytes) = (names::of_round(ROUNDS, self.number), self.to_bytes());
        if folder.agree(&name, &bytes).await? != bytes {
            return Ok(false);
        }
        let replaces = folder.write(&name, &bytes, false).await?;
        // A later round may have removed the file. Only otherwise does a second successful write
        // prove that the store ignores conditions.
        match (self.is_latest(folder).await?, replaces) {
            (true, true) => Err(Error::InvalidArgument(format!(
                "the store of {} ignores conditional writes (If-None-Match), without which an \
                 output could come twice. Upgrade it, or write elsewhere",
                folder.location()
            ))),
            (is_latest, _) => Ok(is_latest),
        }
    }

    pub(crate) async fn declare_ready(&mut self, folder: &impl Folder) -> Result<(), Error> {
        self.is_ready = true;
        let name = names::of_round(ROUNDS, self.number);
        folder.write(&name, &self.to_bytes(), true).await.map(drop)
    }

    /// The Arrow schema of all files: the first that anyone has proposed.
    pub(crate) async fn agree_on_schema(
        &self,
        folder: &impl Folder,
        proposal: &[u8],
    ) -> Result<Vec<u8>, Error> {
        let name = names::of_round(SCHEMAS, self.number);
        folder.agree(&name, proposal).await
    }

    /// Removes the verdicts, schemas and round files from before the previous round. The staged
    /// files of those rounds must already be swept.
    pub(crate) async fn forget_earlier(&self, folder: &impl Folder) -> Result<(), Error> {
        for within in [VERDICTS, SCHEMAS, ROUNDS] {
            for entry in folder.list(within).await? {
                if names::round_of(&entry.name).is_some_and(|round| round < self.number - 1) {
                    folder.remove(&format!("{within}/{}", entry.name)).await?;
                }
            }
        }
        Ok(())
    }

    fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("numbers and text always encode")
    }
}
