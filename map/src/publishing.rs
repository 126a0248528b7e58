//! From a staged file to a published one.
//!
//! A worker stages its file before it checks that its round is the latest, and a new round is
//! claimed before its launcher *sweeps* away the staged files. So every later sweep sees a file
//! that passed the check. Worker and sweep then race to write the file's *verdict*, and both obey
//! the first one written. Once the verdict is to publish, anyone may publish the file, at any time
//! and more than once, since it has one name and one content.
//!
//! A worker of round 1 has committed ids 60..100 and passed the check, when round 2 sweeps:
//!
//! ```text
//! first to write   verdict    the staged file             ids 60..100 in round 2
//! the worker       publish    either of them renames it   done
//! the sweep        discard    either of them removes it   dealt again
//! ```

use croupier_proto::Error;

use crate::names::STAGED;
use crate::{Folder, OutputName, Round};

const PUBLISH: &[u8] = b"publish";
const PUBLISH_WITHOUT_ROWS: &[u8] = b"publish without rows";
const DISCARD: &[u8] = b"discard";

/// Commits the records of a staged file, and publishes the file if that was their first commit.
/// Otherwise the file is removed, and a later round deals again any record left without output.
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

/// Settles the staged files of rounds up to `last`. Afterwards those rounds can publish no more.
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
