//! From a staged file to a published one.
//!
//! A worker stages its file before it checks that its round is the latest, and a round exists before
//! it sweeps. So a file that passes the check is seen by every later sweep. Worker and sweep then
//! race to write its *verdict*, and both obey the first. A file that is to be published may be
//! published by anyone, at any time and more than once: it has one name and one content.

use croupier_proto::Error;

use crate::names::STAGED;
use crate::{Folder, OutputName, Round};

const PUBLISH: &[u8] = b"publish";
const PUBLISH_WITHOUT_ROWS: &[u8] = b"publish without rows";
const DISCARD: &[u8] = b"discard";

/// Commits the records of a file that is staged, and publishes it if that was their first commit.
/// Otherwise a later round deals what the master takes for done.
pub async fn publish(
    folder: &impl Folder,
    round: &Round,
    name: OutputName,
    has_rows: bool,
    commit: impl AsyncFnOnce() -> Result<bool, Error>,
) -> Result<(), Error> {
    let has_won = match commit().await {
        Err(Error::UnknownJob(_) | Error::DatasetMismatch(_)) => false,
        outcome => outcome?,
    };
    if !has_won || !round.is_latest(folder).await? {
        return folder.remove(&name.staged()).await;
    }
    let proposal = match has_rows {
        true => PUBLISH,
        false => PUBLISH_WITHOUT_ROWS,
    };
    if settle(folder, name, proposal).await? {
        folder.remove(&name.verdict()).await?;
    }
    Ok(())
}

/// Afterwards, no file of a round up to `last` can appear that is not published yet.
pub(crate) async fn sweep(folder: &impl Folder, last: u64) -> Result<(), Error> {
    for entry in folder.list(STAGED).await? {
        if let Some(name) = OutputName::parse(&entry.name).filter(|name| name.round <= last) {
            settle(folder, name, DISCARD).await?;
        }
    }
    Ok(())
}

/// Carries out the first verdict on a file, and returns whether that is to publish it.
async fn settle(folder: &impl Folder, name: OutputName, proposal: &[u8]) -> Result<bool, Error> {
    let (verdict, staged) = (
        folder.agree(&name.verdict(), proposal).await?,
        name.staged(),
    );
    if ![PUBLISH, PUBLISH_WITHOUT_ROWS].contains(&&*verdict) {
        return folder.remove(&staged).await.map(|()| false);
    }
    let published = name.published(verdict == PUBLISH);
    folder.rename(&staged, &published).await.map(|_| true)
}
